"""Where a platform or a file system lacks something, rlx refuses or goes on, and says which."""

import errno
import fcntl
import sys
from pathlib import Path

import pytest

import rlx
from rlx.compiler import backends
from rlx.runs.folder import RunFolder
from rlx.sweeps import pool
from rlx.utils import locks, machine
from tests.helpers import assert_same_run, logged_step, record, resume, small, train, wait_for


@pytest.mark.parametrize(
    "number", [errno.ENOSYS, pytest.param(errno.ENOLCK, marks=pytest.mark.slow)]
)
def test_without_flock_a_run_goes_on_and_leaves_no_lock_behind(number, monkeypatch, capsys):
    def flock(*_):
        raise OSError(number, "no locks here")

    monkeypatch.setattr(fcntl, "flock", flock)
    locks._say_unlocked.cache_clear()
    folder, statuses = RunFolder(Path("run")), set()

    def watch(row):
        statuses.add(folder.status(folder.record()))
        return row["step"] < 100

    rlx.train(*small("sac"), "hydra.run.dir=run", callback=watch)
    assert statuses == {"running"}
    Path("run/.lock").write_text("1\nanother-node\n")  # As filelock's own fallback would leave it.
    resume("run")
    assert capsys.readouterr().err.count("has no locks") == 1
    assert_same_run("run", train("sac", folder="whole").path)


@pytest.mark.parametrize("key", ["env.workers", "ray.actors"])
def test_windows_refuses_what_needs_posix(key, monkeypatch, tmp_path):
    monkeypatch.setattr("rlx.utils.processes.is_posix", bool)
    with pytest.raises(rlx.UsageError, match=f"{key} needs Linux or macOS"):
        train("dqn", f"{key}=1")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_without_signals_a_sweep_still_has_its_jobs_save(monkeypatch):
    from rlx.config.compose import TrainCommand
    from rlx.sweeps.task import Task

    monkeypatch.setattr(pool, "is_posix", bool)
    monkeypatch.setenv("TOY_PAUSE", "0.05")
    job = TrainCommand(small("sac", "env.wrappers=[tests.toys:Slow] log.every=20")).job()
    message = Task.of(job, "0", "", "g").message(Path.cwd(), {"command": "", "module_folders": []})
    worker = pool.Worker("0", message, {})
    wait_for(lambda: logged_step("0") >= 20, worker._process)
    worker._process.terminate = None  # It would kill outright there.
    worker.stop()
    assert (worker.outcome(), record("0")["status"]) == ("stopped", "stopped")


def test_arm_processors_are_told_apart(monkeypatch):
    monkeypatch.setattr(machine, "CPU_INFO", Path("cpuinfo"))
    monkeypatch.setattr(sys, "platform", "linux")
    names = set()
    for part in ("0xd0c", "0xd40"):
        Path("cpuinfo").write_text(f"processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: {part}\n")
        names.add(machine.cpu_name().partition(", ")[2])
    assert names == {"implementer 0x41, part 0xd0c", "implementer 0x41, part 0xd40"}


@pytest.mark.skipif(not backends.has_cpp_compiler(), reason="needs a C++ compiler")
def test_on_macos_a_compiler_without_openmp_is_named(monkeypatch):
    Path("cxx").write_text(f'#!/bin/sh\nexec {backends._compiler()} $FLAGS "$@"\n')
    Path("cxx").chmod(0o755)
    monkeypatch.setenv("CXX", str(Path("cxx").absolute()))
    monkeypatch.setattr(backends, "sys", type("sys", (), {"platform": "darwin"}))
    assert not backends.lacks_openmp()
    monkeypatch.setenv("FLAGS", "-nostdinc")
    with pytest.raises(rlx.UsageError, match=r"cannot be met: the C\+\+ compiler lacks OpenMP"):
        train("sac", "compile=true")
