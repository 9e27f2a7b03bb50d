"""What `auto` chooses, and that a resumed run keeps it."""

import pytest

import rlx
from rlx.compiler import backends
from rlx.compiler.steps import Compiler
from rlx.jobs import runtime
from rlx.utils import machine
from tests.helpers import assert_same_run, record, resume, train

pytestmark = pytest.mark.extended
WIDE = "model.hidden=[256,256] algo.batch_size=256 steps=24 log.every=4 eval.every=0"


@pytest.fixture
def long_run(monkeypatch):
    """Any run counts as long enough to compile, and compiling costs nothing."""
    monkeypatch.setattr(runtime, "_UPDATES_THAT_REPAY_COMPILING", 1)
    monkeypatch.setattr(backends, "cpp", backends.interpret)
    monkeypatch.setattr(backends, "has_cpp_compiler", lambda: True)
    return monkeypatch


def test_a_short_run_is_not_compiled():
    assert record(train("sac").path)["compile"] is False


def test_a_resumed_run_keeps_its_mode_unless_told_otherwise(long_run, capsys):
    assert record(train("sac", stop_at=1).path)["compile"] is True
    long_run.setattr(runtime, "_UPDATES_THAT_REPAY_COMPILING", 10**9)
    assert record(resume("run", stop_at=1).path)["compile"] is True
    assert "may differ" not in capsys.readouterr().err
    assert record(resume("run", "compile=false").path)["compile"] is False
    assert "compile from True to False" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["no-such-compiler", "false", "env g++"])
def test_without_a_compiler_auto_explains_and_true_refuses(name, monkeypatch, capsys):
    monkeypatch.setattr(runtime, "_UPDATES_THAT_REPAY_COMPILING", 1)
    monkeypatch.setenv("CXX", name)
    assert record(train("sac").path)["compile"] is False
    assert capsys.readouterr().err.count(f"no C++ compiler at CXX={name}") == 1
    with pytest.raises(rlx.UsageError, match=r"compile=true cannot be met: there is no C\+\+"):
        train("sac", "compile=true", folder="other")


def test_a_step_that_fell_back_stays_eager_after_a_resume(long_run, capsys):
    def broken(trace):
        raise RuntimeError("the compiler crashed")

    long_run.setattr(backends, "cpp", broken)
    assert record(train("sac", stop_at=1).path)["eager_steps"] == ["act", "learn"]
    assert capsys.readouterr().err.count("the compiler crashed") == 2
    resume("run")
    notices = capsys.readouterr().err
    assert ("crashed" in notices, "stay eager, as before: act, learn" in notices) == (False, True)
    assert_same_run("run", train("sac", "compile=false", folder="eager").path)
    resume("run", "compile=true", "steps=260")
    assert "eager_steps from ['act', 'learn'] to []" in capsys.readouterr().err


def test_a_step_that_fell_back_under_its_name_of_rlx_0_1_stays_eager(long_run, capsys):
    with long_run.context() as patch:
        patch.setattr(runtime, "__version__", "0.1.0")
        patch.setattr(Compiler, "attach", lambda self, _: self.eager.update(["act", "assess"]))
        train("ppo", stop_at=1)
    compiled = []
    long_run.setattr(backends, "cpp", lambda t: compiled.append(t.name) or backends.interpret(t))
    resume("run")
    assert set(compiled) == {"learn"}
    assert "eager_steps from" not in capsys.readouterr().err


@pytest.mark.parametrize(("algo", "stop"), [("ppo", 20), ("sac", 10)])
def test_steps_run_eagerly_until_the_first_update_also_after_a_resume(algo, stop, long_run):
    events = []

    def backend(trace):
        events.append(f"load {trace.name}")
        run = backends.interpret(trace)
        return lambda tensors: [t * 1.0001 if t.is_floating_point() else t for t in run(tensors)]

    long_run.setattr(backends, "cpp", backend)  # It rounds differently, as C++ does.
    long_run.setitem(backends.PREPARE, backend, lambda trace: events.append(f"begin {trace.name}"))
    whole = train(algo, "log.every=10", folder="whole")
    assert events[0] == "begin act"
    assert events.index("load learn") < events.index("load act")
    assert events.count("begin act") == 1
    train(algo, "log.every=10", stop_at=stop)
    assert_same_run(resume("run").path, whole.path)


def test_a_users_model_is_compiled_only_if_it_opts_in(long_run, capsys):
    for name, expected in [("Noisy", False), ("CompilableNoisy", True)]:
        run = train("sac", f"model._target_=tests.toys:{name} model.hidden= steps=40", folder=name)
        assert record(run.path)["compile"] is expected
    assert "Noisy has not opted in" in capsys.readouterr().err


def test_threads_follow_the_work_and_the_cpus_and_are_kept(monkeypatch, capsys):
    def threads_with(cpus, action):
        for module in (runtime, machine):
            monkeypatch.setattr(module, "usable_cpus", lambda: cpus)
        return record(action().path)["threads"]

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert threads_with(4, lambda: train("sac", "steps=24", folder="narrow")) == 1
    assert threads_with(2, lambda: train("sac", WIDE, stop_at=1)) == 2
    assert threads_with(4, lambda: resume("run", stop_at=1)) == 2
    assert threads_with(1, lambda: resume("run", stop_at=1)) == 1
    assert "threads from 2 to 1" in capsys.readouterr().err


def test_a_run_from_a_device_that_is_gone_goes_on_and_says_so(monkeypatch, capsys):
    describe = runtime.describe_runtime
    with monkeypatch.context() as patch:
        patch.setattr(runtime, "describe_runtime", lambda *a: describe(*a) | {"device": "cuda:99"})
        train("sac", "device=auto", stop_at=1)
    assert resume("run").status == "finished"
    assert "device from cuda:99 to" in capsys.readouterr().err
