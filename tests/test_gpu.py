"""`make test-gpu`. Without CUDA these fail rather than skip: nothing has been shown."""

import os
import subprocess

import pytest
import torch

from rlx.core import backends
from tests.core.test_steps import OPTIONS, moving_rates, run
from tests.helpers import (
    RECIPES,
    RLX,
    assert_close,
    assert_same_run,
    built,
    record,
    resume,
    rows,
    small,
    train,
)

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _needs_cuda():
    assert torch.cuda.is_available(), f"torch {torch.__version__} sees no CUDA device"


@pytest.mark.parametrize(("algo", "options"), [(a, moving_rates(a)) for a in RECIPES] + OPTIONS)
def test_cuda_graphs_equal_eager_steps(algo, options):
    arguments = small(algo, options)
    graphed, eager = run(arguments, backends.cuda_graph, "cuda"), run(arguments, device="cuda")
    assert_close(graphed, eager, tolerance=1e-4)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("algo", RECIPES)
def test_it_trains_and_resumes_exactly(algo, compiled):
    options = f"device=cuda compile={compiled}"
    train(algo, options, stop_at=100)
    assert_same_run(resume("run").path, train(algo, options, folder="unbroken").path)
    assert (record("run")["compile"], record("run")["eager_steps"]) == (compiled, [])


def test_replay_lives_on_the_device_when_it_fits(monkeypatch):
    def home():
        with built(small("sac"), "cuda") as parts:
            return parts.learner.buffer.table.gather(["obs"], torch.arange(1).numpy())["obs"]

    assert home().is_cuda
    on_device = train("sac", "device=cuda", folder="device")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    assert home().is_cpu
    assert_same_run(train("sac", "device=cuda", folder="host").path, on_device.path)


def test_a_gpu_checkpoint_goes_on_where_there_is_no_gpu():
    train("sac", "device=cuda", stop_at=100)
    for command in ("eval", "resume"):
        hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        subprocess.run([*RLX, command, "run"], env=hidden, check=True)
    assert (record("run")["device"], rows("run")[-1]["step"]) == ("cpu", 240)
