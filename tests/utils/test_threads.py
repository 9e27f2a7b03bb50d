"""A run beside busy processes: fewer threads, and the same result."""

import itertools
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import torch

from rlx.compiler.native.source import _for_any_thread_count
from rlx.utils import threads as load
from rlx.utils.machine import allowed_cpus
from tests.compiler.test_native import compiled, needs_compiler, threads  # noqa: F401
from tests.helpers import assert_same_run, record, train

WIDE = "env=HalfCheetah model.hidden=[256,256] algo.batch_size=256 threads=2 steps=120"


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def free_cores(monkeypatch):
    """Sets what the load seems to be, in place of this machine's."""
    monkeypatch.setattr(load, "_SECONDS_BETWEEN_CHECKS", 0.003)

    def follow(values):
        monkeypatch.setattr(load.FreeCores, "since_last_call", lambda _: next(values))

    return follow


@pytest.mark.parametrize(
    "options",
    [
        "compile=false",
        pytest.param("compile=true", marks=needs_compiler),
        pytest.param("compile=true model.layer_norm=true threads=4", marks=needs_compiler),
        pytest.param(
            "compile=true env=tests.games:Dot env.kwargs.continuous=true",
            marks=needs_compiler,
            id="images",
        ),
    ],
)
@pytest.mark.slow
def test_a_runs_result_does_not_depend_on_the_load(options, free_cores):
    free_cores(itertools.repeat(64))
    idle = train("sac", WIDE, options, folder="idle")
    free_cores(itertools.cycle([1, 1, 64, 3, 2, 1, 64]))
    assert_same_run(train("sac", WIDE, options).path, idle.path)
    assert record("run")["eager_steps"] == []


@needs_compiler
def test_a_compiled_step_gives_the_same_bits_on_any_number_of_threads(threads, monkeypatch):  # noqa: F811
    def function(x, index):
        sums = x.square().sum(), x.var(), x.sum(0), (x @ x).softmax(1).log().mean()
        return *sums, torch.zeros(4, 256).index_put_((index,), x, accumulate=True)

    threads(3)
    torch.manual_seed(0)
    (run, compiler), inputs = compiled(function), (torch.randn(256, 256) / 4, torch.arange(256) % 4)
    answers = []
    for limit in (3, 2, 1):
        monkeypatch.setattr(load.thread_limit, "value", limit)
        answers.append(run(*inputs))
    assert compiler.eager == set()
    for answer in answers:
        torch.testing.assert_close(answer, answers[0], rtol=0, atol=0)
    torch.testing.assert_close(answers[0], function(*inputs), rtol=1e-4, atol=1e-4)


def test_only_regions_that_share_a_sum_lose_their_threads():
    region = "#pragma omp parallel num_threads({})\n{{ {} }}\n".format
    source = region(4, "out[x] = 1;") + region(4, "sums[tid] = own;")
    expected = region("std::min(4, thread_limit)", "out[x] = 1;") + region(1, "sums[tid] = own;")
    assert _for_any_thread_count(source) == expected


@pytest.mark.parametrize(
    ("free", "uses_torch", "limit", "sleeps"),
    [(7.9, True, 8, False), (6.5, False, 6, False), (6.5, True, 6, True), (0.4, False, 1, True)],
)
def test_threads_follow_the_free_cores(free, uses_torch, limit, sleeps, free_cores, monkeypatch):
    switched = []
    monkeypatch.setattr(load._SleepingWaits, "switch", lambda _, is_on: switched.append(is_on))
    free_cores(itertools.repeat(free))
    with load.adapting_to_load(8, lambda: uses_torch):
        wait_until(lambda: switched)
        assert (load.thread_limit.value, switched[0]) == (limit, sleeps)
    assert (load.thread_limit.value > 1000, switched[-1]) == (True, False)


@pytest.mark.skipif(len(allowed_cpus()) > 8, reason="it would take every core of a large machine")
def test_busy_processes_leave_no_free_core():
    with ExitStack() as running:
        for _ in allowed_cpus():
            busy = subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"])
            running.enter_context(busy)
            running.callback(busy.kill)
        free = load.FreeCores()
        time.sleep(0.5)
        assert free.since_last_call() < 1


def test_threads_that_were_started_before_the_run_flush_denormals_too(threads):  # noqa: F811
    threads(2)
    tiny = torch.full((1_000_000,), 1e-30)
    load._share_float_mode(2)
    assert (tiny * 1e-10).all()
    torch.set_flush_denormal(True)
    with load.adapting_to_load(2, bool):
        flushed = tiny * 1e-10
    assert not flushed.view(torch.int32).any()
    assert (tiny * 1e-10).all()
