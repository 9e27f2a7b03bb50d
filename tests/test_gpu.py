"""`make test-gpu`, the most telling first. Without CUDA these fail: nothing has been shown.

RLX_TEST_DEVICE=cpu runs them on the CPU, with steps run node by node in place of graphs.
"""

import gc
import os
import subprocess

import psutil
import pytest
import torch

import rlx
from rlx.agents.sac import SAC
from rlx.compiler import backends
from rlx.compiler.cuda_graphs import CudaGraphs
from rlx.compiler.steps import Compiler, step, without_copy
from rlx.jobs.runtime import attach_all, torch_settings
from rlx.utils.transfers import all_to_device
from tests.compiler.test_steps import OPTIONS, moving_rates, run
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

DEVICE = os.environ.get("RLX_TEST_DEVICE", "cuda")
ON_DEVICE = f"device={DEVICE}"
MAIN = ["sac", "ppo", "dqn"]
OTHERS = [algo for algo in RECIPES if algo not in MAIN]
only_cuda = pytest.mark.skipif(DEVICE == "cpu", reason="it checks CUDA itself")


@pytest.fixture(autouse=True)
def _device(monkeypatch):
    if DEVICE == "cpu":
        monkeypatch.setattr(backends, "cpp", backends.interpret)
    else:
        assert torch.cuda.is_available(), f"torch {torch.__version__} sees no CUDA device"


def backend():
    return backends.interpret if DEVICE == "cpu" else CudaGraphs()


def check_graphs(algo, options):
    arguments = small(algo, options)
    assert_close(run(arguments, backend(), DEVICE), run(arguments, device=DEVICE), tolerance=1e-4)


def check_resume(algo, compiled, options=""):
    options = f"{ON_DEVICE} compile={compiled} {options}"
    train(algo, options, stop_at=100)
    assert_same_run(resume("run").path, train(algo, options, folder="unbroken").path)
    assert (record("run")["compile"], record("run")["eager_steps"]) == (compiled, [])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("algo", MAIN)
def test_it_trains_and_resumes_exactly(algo, compiled):
    check_resume(algo, compiled)


@pytest.mark.parametrize("algo", MAIN)
def test_graphs_equal_eager_steps(algo):
    check_graphs(algo, moving_rates(algo))


@pytest.mark.parametrize(
    ("settings", "least"),
    [
        ("algo=sac env=Pendulum steps=8000", -400),
        ("algo=ppo env=CartPole steps=60000", 400),
        ("algo=ppo_parallel env=TensorCartPole env.num_envs=4096 steps=4000000", 400),
    ],
)
def test_a_compiled_run_learns(settings, least):
    options = f"{settings} {ON_DEVICE} compile=true wandb.mode=disabled hydra.run.dir=run"
    subprocess.run([*RLX, "train", *options.split()], check=True)
    assert (rows("run")[-1]["eval/return"] > least, record("run")["eager_steps"]) == (True, [])


TENSOR_ENVS = [
    ("ppo", "env=TensorCartPole"),
    ("sac", "env=TensorPendulum algo.update_every=2"),  # Its chunks have a single step.
]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("algo", "env"), TENSOR_ENVS)
def test_a_tensor_env_trains_and_resumes_exactly(algo, env, compiled):
    check_resume(algo, compiled, env)


@pytest.mark.parametrize(("algo", "env"), TENSOR_ENVS)
def test_graphs_with_a_tensor_env_equal_eager_steps(algo, env):
    check_graphs(algo, env)


@only_cuda
@pytest.mark.parametrize(("algo", "env"), TENSOR_ENVS)
def test_an_iteration_on_a_tensor_env_never_waits_for_the_gpu(algo, env):
    with built(small(algo, env), DEVICE) as parts:
        attach_all(Compiler(backend(), device=torch.device(DEVICE)), parts.learner)
        while parts.learner.clock.step < 60:
            parts.learner.run_iteration()
        torch.cuda.set_sync_debug_mode("error")
        try:
            parts.learner.run_iteration()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert parts.envs.obs_tensors["obs"].is_cuda


def test_mujoco_trains_and_resumes_exactly():
    check_resume("sac", True, "env=HalfCheetah model.hidden=[256,256] algo.batch_size=256")


def test_a_second_run_in_one_process_is_untouched_by_the_first():
    arguments = small("sac", ON_DEVICE, "compile=true")
    for folder in ("first", "second"):
        rlx.train(*arguments, f"hydra.run.dir={folder}", callback=lambda row: gc.collect() >= 0)
    assert_same_run("second", "first")


class Steps:
    @step
    def scale(self, x):
        return x * torch.tensor([1.0, 2.0], device=x.device)

    @step
    def double(self, x):
        return 2 * x

    @step
    def select(self, x):
        return x[x > 0].sum()

    @step
    def add_a_cpu_draw(self, x):
        return x + torch.rand(())


def captured():
    steps, compiler = Steps(), Compiler(backend())
    compiler.attach(steps)
    return steps, compiler


def test_a_constant_made_in_a_step_outlives_later_allocations():
    (steps, compiler), ones = captured(), torch.ones(2, device=DEVICE)
    steps.scale(ones)
    gc.collect()
    others = [torch.full((2,), 99.0, device=DEVICE) for _ in range(1000)]
    assert (steps.scale(ones).tolist(), compiler.eager, len(others)) == ([1, 2], set(), 1000)


def test_an_argument_is_read_again_whoever_changed_it():
    (steps, compiler), x = captured(), torch.ones(2, device=DEVICE)
    results = []
    for _ in range(3):
        results.append(steps.scale(without_copy(steps.double)(x)).tolist())
        x += 1
    assert (results, compiler.eager) == ([[2, 4], [4, 8], [6, 12]], set())


@only_cuda
@pytest.mark.parametrize("name", ["select", "add_a_cpu_draw"])
def test_a_step_that_no_graph_can_hold_stays_eager_and_spoils_nothing(name):
    (steps, compiler), x = captured(), torch.ones(2, device=DEVICE)
    getattr(steps, name)(x)
    assert (compiler.eager, steps.double(x).tolist()) == ({name}, [2, 2])
    assert torch.rand(2, device=DEVICE).isfinite().all()
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


class LateSAC(SAC):
    def update(self, batch):
        self.total = getattr(self, "total", 0) + batch.reward
        return super().update(batch)


def test_a_tensor_made_after_init_resumes_on_the_device():
    check_resume("sac", False, "algo._target_=tests.test_gpu:LateSAC")


@only_cuda
def test_uploads_that_nothing_waits_for_keep_their_values():
    source, busy = torch.zeros(100_000), torch.ones(4096, 4096, device=DEVICE)
    uploads = []
    for number in range(20):
        busy @ busy  # So that the host is far ahead.
        uploads.append(all_to_device({"x": source.fill_(number)}, torch.device(DEVICE))["x"])
    assert [upload.unique().tolist() for upload in uploads] == [[number] for number in range(20)]


@only_cuda
def test_a_step_of_sac_waits_for_the_gpu_only_to_read_its_action():
    options = "env.num_envs=1 algo.update_every=1 env.max_episode_steps=200"
    with built(small("sac", options), DEVICE) as parts:
        Compiler(backend()).attach(parts.learner.agent)
        while parts.learner.clock.step < 30:
            parts.learner.run_iteration()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with pytest.warns(UserWarning) as warned:
                parts.learner.run_iteration()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("synchroniz" in str(warning.message) for warning in warned) == 1


@only_cuda
def test_replay_lives_on_the_device_when_it_fits(monkeypatch):
    def home():
        with built(small("sac"), "cuda") as parts:
            return parts.learner.buffer.storage.gather(["obs"], torch.arange(1).numpy())["obs"]

    assert home().is_cuda
    on_device = train("sac", "device=cuda", folder="device")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    assert home().is_cpu
    assert_same_run(train("sac", "device=cuda", folder="host").path, on_device.path)


def test_a_buffer_on_the_host_takes_no_memory_until_it_is_filled():
    with torch_settings(torch.device(DEVICE)):
        before = psutil.Process().memory_info().rss
        buffer = torch.empty(500_000_000, dtype=torch.uint8)
        assert psutil.Process().memory_info().rss - before < len(buffer) / 10


def test_a_checkpoint_goes_on_where_there_is_no_gpu():
    train("sac", ON_DEVICE, stop_at=100)
    for command in ("eval", "resume"):
        hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        subprocess.run([*RLX, command, "run"], env=hidden, check=True)
    assert (record("run")["device"], rows("run")[-1]["step"]) == ("cpu", 240)


@pytest.mark.parametrize("algo", OTHERS)
def test_each_other_recipes_graphs_equal_its_eager_steps(algo):
    check_graphs(algo, moving_rates(algo))


@pytest.mark.parametrize(("algo", "options"), OPTIONS, ids=map(str, range(len(OPTIONS))))
def test_graphs_equal_eager_steps_with_options(algo, options):
    check_graphs(algo, options)


@pytest.mark.parametrize("algo", OTHERS)
@pytest.mark.parametrize("compiled", [True, False])
def test_each_other_recipe_trains_and_resumes_exactly(algo, compiled):
    check_resume(algo, compiled)
