PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: train test test-extended test-learning test-slow test-gpu test-slurm test-versions offline-kit bench bench-offline lint format

train: ARGS ?= algo=sac env=HalfCheetah steps=50_000 eval.every=5000 eval.episodes=5
train: $(VENV)/.has-core
	$(BIN)/rlx train $(ARGS)

test: $(VENV)/.has-dev
	$(BIN)/pytest -q -n 2 --dist worksteal $(ARGS)

test-extended: $(VENV)/.has-dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'extended and not slow and not gpu' $(ARGS)

test-learning: $(VENV)/.has-dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m learning $(ARGS)

test-slow: $(VENV)/.has-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

test-gpu: $(VENV)/.has-dev
	$(BIN)/pytest -m gpu $(ARGS)

# As root, with slurm-wlm, munge and iproute2 installed. Its Slurm sees no network but loopback.
# The second address is for getaddrinfo, which with 127.0.0.1 alone finds no IPv4.
test-slurm: $(VENV)/.has-dev
	unshare --net --uts sh -c 'hostname localhost && ip link set lo up && \
		ip address add 127.0.0.2/8 dev lo && exec $(BIN)/pytest -m slurm tests/sweeps $(ARGS)'

test-versions:
	$(PYTHON) scripts/check_versions.py --environments $(VENV)/versions $(ARGS)

# make offline-kit KIT_PYTHON=3.13
KIT_PYTHON ?= 3.12
offline-kit:
	$(PYTHON) scripts/offline_kit.py --python $(KIT_PYTHON) $(ARGS)

# make bench DEVICE=cuda, or PEERS="sbx rltools rejax". With ARGS, it leaves out the busy processes.
DEVICE ?= cpu
bench: $(VENV)/.has-bench $(PEERS:%=$(VENV)/peers/%/.ready)
	$(BIN)/python scripts/bench.py --device $(DEVICE) \
		$(foreach peer,$(PEERS),--$(peer) $(VENV)/peers/$(peer)/bin/python) $(ARGS)
	$(if $(filter cpu,$(DEVICE)),$(if $(ARGS),,$(BIN)/python scripts/bench_load.py))

bench-offline: $(VENV)/.has-core $(VENV)/peers/d3rlpy/.ready
	$(BIN)/python scripts/bench_offline.py --d3rlpy $(VENV)/peers/d3rlpy/bin/python $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.has-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# .has-core is rlx itself; .has-NAME adds the extra NAME.
.PRECIOUS: $(VENV)/.has-%
$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.$(if $(filter core,$*),,[$*])'
	@touch $@

# Each peer has its own environment: RLtools' MKL cannot share one with torch's.
NEEDS_sbx := sbx-rl $(if $(filter cpu,$(DEVICE)),,'jax[cuda12]')
NEEDS_rejax := rejax gymnax $(if $(filter cpu,$(DEVICE)),,'jax[cuda12]')
NEEDS_rltools := 'rltools[mkl]'
NEEDS_d3rlpy := d3rlpy
$(VENV)/peers/%/.ready: constraints.txt
	$(if $(NEEDS_$*),,$(error PEERS may name sbx, rltools and rejax))
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -c constraints.txt 'gymnasium[mujoco]' $(NEEDS_$*)
	@touch $@
