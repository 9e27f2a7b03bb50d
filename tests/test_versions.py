"""What compiling does differently in each torch. `make test-versions` repeats these."""

import signal
import subprocess
from pathlib import Path

import pytest
import torch

from tests.compiler.test_native import compiled
from tests.helpers import RLX, assert_same_run, logged_step, process, record, small, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.versions]
WIDE = "env=HalfCheetah model.hidden=[192,192] algo.batch_size=64 threads=2"


@pytest.mark.parametrize(
    ("algo", "options"), [("sac", WIDE), ("ppo", "env=HalfCheetah"), ("dqn", "")]
)
def test_a_compiled_run_is_killed_and_resumes_exactly(algo, options, monkeypatch, tmp_path):
    for name in ("RLX_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    paced = "env.wrappers=[tests.toys:Slow] steps=600 checkpoint.every=100"
    arguments = ["train", *small(algo, options, paced, "compile=true wandb.mode=offline")]
    monkeypatch.setenv("TOY_PAUSE", "0.01")
    with process(*arguments, "hydra.run.dir=run") as child:
        wait_for(lambda: logged_step("run") >= 180, child)
    assert child.returncode == -signal.SIGKILL
    assert "failed" not in Path("process.log").read_text()
    monkeypatch.delenv("TOY_PAUSE")
    for command in (["resume", "run"], [*arguments, "hydra.run.dir=whole"]):
        subprocess.run([*RLX, *command], check=True)
    assert (record("run")["compile"], record("run")["eager_steps"]) == (True, [])
    assert record("run")["resumes"][0]["step"] >= 100
    assert_same_run("run", "whole")
    assert Path("run/curve.png").exists()


def test_compiled_draws_come_in_the_eager_order():
    """Inductor in torch 2.11 would move each draw to where it is used."""

    def function(x):
        first, second = torch.rand(4), torch.rand(4)
        return (x @ second).exp() @ x + first

    (run, compiler), x = compiled(function), torch.eye(4)
    run(x)
    torch.manual_seed(0)
    actual = run(x)
    torch.manual_seed(0)
    torch.testing.assert_close(actual, function(x))
    assert compiler.eager == set()
