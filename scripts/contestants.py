"""One measurement of `make bench`: contestants.py NAME ALGO THREADS DEVICE prints two times.

It runs in the contestant's own environment, so it imports nothing else of rlx's.
"""

import importlib
import importlib.util
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any


@dataclass(frozen=True)
class Workload:
    env: str
    timed_from: int  # Env steps.
    timed_steps: dict[str, int]  # For each contestant that has the algorithm, some seconds' worth.
    rlx: str
    sb3: dict[str, Any]  # Also SBX's.
    gigaflop: float | None = None  # Of dense matrix products in a step, where those are the limit.


WORKLOADS = {
    "sac": Workload(
        "HalfCheetah-v5",
        timed_from=2000,
        timed_steps={"rlx": 2000, "sb3": 600, "sbx": 1000, "rltools": 1000},
        rlx="model.hidden=[256,256] algo.batch_size=256 algo.learning_starts=1800",
        sb3={"batch_size": 256, "learning_starts": 1800, "policy_kwargs": {"net_arch": [256, 256]}},
        gigaflop=0.59,
    ),
    "ppo": Workload(
        "HalfCheetah-v5",
        timed_from=2 * 2048,
        timed_steps={"rlx": 30 * 2048, "sb3": 4 * 2048, "sbx": 4 * 2048, "rltools": 20 * 2048},
        rlx="model.hidden=[64,64] algo.rollout_steps=2048 algo.batch_size=64 algo.epochs=10",
        sb3={"n_steps": 2048, "batch_size": 64, "n_epochs": 10},
    ),
    "dqn": Workload(
        "CartPole-v1",
        timed_from=5000,
        timed_steps={"rlx": 100_000, "sb3": 10_000, "sbx": 10_000},
        # Both explore 5% of the time while timed, and neither uses double Q, which SB3 lacks.
        rlx="model.hidden=[64,64] algo.batch_size=64 algo.update_every=4 algo.double=false "
        "algo.lr=1e-4 algo.learning_starts=1000 algo.target_every=2500 "
        "algo.epsilon=linear:1:0.05:2000",
        sb3={
            "batch_size": 64,
            "train_freq": 4,
            "learning_starts": 1000,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
}


def time_rlx(
    algo: str, threads: int | str, device: str, start: int, stop: int
) -> tuple[float, float]:
    import rlx

    workload, seen = WORKLOADS[algo], {}

    def note_time(row: dict[str, float]) -> None:
        seen[int(row["step"])] = time.time()

    with tempfile.TemporaryDirectory() as folder:
        rlx.train(
            *f"algo={algo} env={workload.env} preset=none {workload.rlx} steps={stop}".split(),
            *f"device={device} threads={threads} compile=true eval.every=0".split(),
            f"wandb.mode={'offline' if importlib.util.find_spec('wandb') else 'disabled'}",
            f"hydra.run.dir={folder}/run",
            callback=note_time,
        )
    return seen[start], seen[stop]


def time_baselines(
    package: str, algo: str, threads: int, device: str, start: int, stop: int
) -> tuple[float, float]:
    if package == "sbx":  # XLA takes as many threads as it has cores.
        os.environ["JAX_PLATFORMS"] = device.partition(":")[0]
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
        device = "cpu"  # Of its buffers.
    importlib.import_module("torch").set_num_threads(threads)
    workload = WORKLOADS[algo]
    exploration = {"exploration_fraction": 2000 / start} if algo == "dqn" else {}
    model = getattr(importlib.import_module(package), algo.upper())(
        "MlpPolicy", workload.env, device=device, seed=0, verbose=1, **workload.sb3, **exploration
    )
    model.learn(start)
    model.exploration_schedule = lambda _: 0.05
    began = time.time()
    model.learn(stop - start, reset_num_timesteps=False)
    return began, time.time()


def time_rltools(
    algo: str, threads: int, device: str, start: int, stop: int
) -> tuple[float, float]:
    os.environ["MKL_NUM_THREADS"] = str(threads)
    gym, rltools = map(importlib.import_module, ("gymnasium", "rltools"))
    make_env = partial(gym.make, WORKLOADS[algo].env)
    common = {"enable_evaluation": False, "OPTIMIZER_ALPHA": 3e-4, "interface_name": "rlx_bench"}
    if algo == "sac":
        sides = {f"{n}_{k}": 256 for n in ("ACTOR", "CRITIC") for k in ("BATCH_SIZE", "HIDDEN_DIM")}
        module = rltools.SAC(make_env, STEP_LIMIT=stop, N_WARMUP_STEPS=1800, **sides, **common)
        stride = 1
    else:
        tanh = {f"{name}_ACTIVATION_FUNCTION": "TANH" for name in ("ACTOR", "CRITIC")}
        rollout = {"N_ENVIRONMENTS": 1, "ON_POLICY_RUNNER_STEPS_PER_ENV": 2048, "BATCH_SIZE": 64}
        module = rltools.PPO(
            make_env, TOTAL_STEP_LIMIT=stop, N_EPOCHS=10, **rollout, **tanh, **common
        )
        stride = 2048
    state = module.State(0)
    for step in range(0, stop, stride):
        if step == start:
            began = time.time()
        state.step()
    return began, time.time()


CONTESTANTS: dict[str, Callable[..., tuple[float, float]]] = {
    "rlx": time_rlx,
    "sb3": partial(time_baselines, "stable_baselines3"),
    "sbx": partial(time_baselines, "sbx"),
    "rltools": time_rltools,
}

if __name__ == "__main__":
    name, algo, threads, device = sys.argv[1:]
    count = threads if threads == "auto" else int(threads)  # Only rlx has `auto`.
    start = WORKLOADS[algo].timed_from
    stop = start + WORKLOADS[algo].timed_steps[name]
    print(
        "\nTIMES",
        json.dumps(CONTESTANTS[name](algo, count, device, start, stop)),
        flush=True,
    )
