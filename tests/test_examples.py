"""The examples in the docs run, with all that rlx promises code from outside the package."""

import subprocess

import pytest

import rlx
from rlx.compiler import backends
from tests.helpers import RLX, ROOT, assert_same_run, record, resume, rows, saved, train

EXAMPLES = ROOT / "docs" / "examples"
REINFORCE = f"--config-dir={EXAMPLES}", "algo=reinforce", "env=CartPole", "wandb.mode=disabled"


def reinforce(folder, options, **kwargs):
    return rlx.train(*REINFORCE, *options.split(), f"hydra.run.dir={folder}", **kwargs)


@pytest.mark.slow
def test_an_outside_algorithm_resumes_sweeps_and_traces(cli, monkeypatch):
    options = "steps=300 algo.rollout_steps=50 log.every=100 eval.episodes=1"
    reinforce("eager", options, callback=lambda row: False)
    resume("eager")
    monkeypatch.setattr(backends, "cpp", backends.interpret)
    monkeypatch.setattr(backends, "has_cpp_compiler", lambda: True)
    reinforce("traced", f"{options} compile=true")
    assert (record("traced")["compile"], record("traced")["eager_steps"]) == (True, [])
    assert_same_run("eager", "traced")
    assert cli("train -m", [*REINFORCE], options, "hydra.sweep.dir=s")[0] == 0
    assert_same_run("eager", "s/0")
    assert rlx.load("s/0").act([0, 0, 0, 0]) in (0, 1)
    subprocess.run([*RLX, "train", "--config-dir=eager", "--config-name=config"], check=True)
    assert "reinforce" in cli(f"list algos --config-dir={EXAMPLES}")[1]


@pytest.mark.slow
@pytest.mark.parametrize(("options", "learns"), [("", True), ("algo.gamma=0", False)])
def test_the_outside_algorithm_learns(options, learns):
    run = reinforce("run", f"steps=100_000 compile=true {options}")
    assert (rows(run.path)[-1]["eval/return"] > 200) == learns
    assert record("run")["eager_steps"] == []


def test_an_outside_env_keeps_its_curriculum_across_a_resume(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    train("sac", "env=corridor:Corridor", stop_at=1)
    assert_same_run(resume("run").path, train("sac", "env=corridor:Corridor", folder="whole").path)
    assert saved("run")["env"]["env#0"]["reach"] > 1


def minimal_ddpg(folder, options, **kwargs):
    arguments = f"--config-dir={EXAMPLES}", "algo=minimal_ddpg", "env=Pendulum", *options.split()
    return rlx.train(*arguments, "wandb.mode=disabled", f"hydra.run.dir={folder}", **kwargs)


def test_the_off_policy_example_resumes_exactly():
    options = "steps=60 algo.learning_starts=20 algo.batch_size=8 log.every=30 eval.every=0"
    assert minimal_ddpg("run", options, callback=lambda row: False).step == 30
    assert_same_run(resume("run").path, minimal_ddpg("whole", options).path)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "learns"), [("", True), ("algo.gamma=0", False)])
def test_the_off_policy_example_learns(options, learns):
    run = minimal_ddpg("run", f"steps=20_000 compile=true {options}")
    assert (rows(run.path)[-1]["eval/return"] > -250) == learns
    assert record("run")["eager_steps"] == []
