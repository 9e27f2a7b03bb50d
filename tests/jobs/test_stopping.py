"""The ordinary ways in which a run is stopped, loses its console, hangs or crashes."""

import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.helpers import (
    RLX,
    assert_same_run,
    logged_step,
    process,
    record,
    resume,
    saved,
    small,
    train,
    wait_for,
)

pytestmark = pytest.mark.extended
slow = pytest.mark.slow
PACED = "env.wrappers=[tests.toys:Slow] log.every=20"
STUCK = "env.wrappers=[tests.toys:Stuck] env.num_envs=1"
LOG = Path("process.log")


def command(*options):
    return ["train", *small("sac", *options), "hydra.run.dir=run"]


def assert_saved_and_resumes_exactly(monkeypatch):
    assert record("run")["status"] == "stopped"
    assert 20 <= saved("run")["step"] == record("run")["step"] < 240
    monkeypatch.delenv("TOY_PAUSE")
    assert_same_run(resume("run").path, train("sac", PACED, folder="whole").path)


@slow
def test_a_ctrl_c_that_arrives_twice_saves(monkeypatch):
    monkeypatch.setenv("TOY_PAUSE", "0.05")
    with process(*command(PACED)) as child:
        wait_for(lambda: logged_step("run") >= 20, child)
        for _ in range(2):
            child.send_signal(signal.SIGINT)
            time.sleep(0.02)
        assert child.wait(60) == 130
    assert_saved_and_resumes_exactly(monkeypatch)


def test_a_copy_of_ctrl_c_that_comes_during_a_long_call_into_c_is_still_a_copy():
    program = """
import ctypes, signal, threading
from rlx.utils.signals import catching_signals
with catching_signals() as stop:
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    signal.raise_signal(signal.SIGINT)
    ctypes.CDLL(None).usleep(700_000)
print(len(stop.received))
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"2\n"


@slow
@pytest.mark.skipif(not shutil.which("timeout"), reason="needs coreutils")
def test_one_ctrl_c_under_timeout_saves(monkeypatch):
    monkeypatch.setenv("TOY_PAUSE", "0.05")
    arguments = ["timeout", "300", *RLX, *command(PACED)]
    with subprocess.Popen(arguments, start_new_session=True) as child:
        wait_for(lambda: logged_step("run") >= 20, child)
        os.killpg(child.pid, signal.SIGINT)
    assert_saved_and_resumes_exactly(monkeypatch)


@pytest.mark.parametrize(
    "options", ["", *(pytest.param(o, marks=slow) for o in ("env.workers=1", "wandb.mode=offline"))]
)
def test_a_closed_pipe_drops_only_the_console(options):
    arguments = [*RLX, *command("env.wrappers=[tests.toys:Chatty]", options)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        child.stdout.readline()
        child.stdout.close()
    assert (child.returncode, record("run")["status"], logged_step("run")) == (0, "finished", 240)


@slow
def test_a_closed_terminal_saves(monkeypatch):
    monkeypatch.setenv("TOY_PAUSE", "0.05")
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    without_nohup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen([*RLX, *command(PACED)], **streams, preexec_fn=without_nohup) as child:
        os.close(theirs)
        wait_for(lambda: logged_step("run") >= 20, child)
        os.close(ours)
        child.send_signal(signal.SIGHUP)
    assert child.returncode == 128 + signal.SIGHUP
    assert_saved_and_resumes_exactly(monkeypatch)


def test_under_nohup_a_hangup_stops_nothing():
    import rlx

    usual = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        run = rlx.train(*command()[1:], callback=lambda row: signal.raise_signal(signal.SIGHUP))
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert run.status == "finished"


@slow
@pytest.mark.parametrize(("how", "workers"), [("gil", 0), ("c", 0), ("gil", 1)])
def test_a_run_that_hangs_says_where_and_a_second_ctrl_c_ends_it(how, workers, monkeypatch):
    monkeypatch.setenv("TOY_STUCK", how)
    with process(*command(STUCK, f"env.workers={workers}")) as child:
        wait_for(Path("stuck").exists, child)
        child.send_signal(signal.SIGINT)
        wait_for(lambda: 'toys.py", line' in LOG.read_text(), child, 30)
        assert "after SIGINT, the run has not reached a point where it can save" in LOG.read_text()
        child.send_signal(signal.SIGINT)
        assert child.wait(10) in (130, -signal.SIGKILL)


@slow
def test_a_worker_that_is_deadlocked_in_c_ends_after_its_run_is_killed(monkeypatch):
    monkeypatch.setenv("TOY_STUCK", "gil")
    with process(*command(STUCK, "env.workers=1")) as child:
        wait_for(Path("stuck").exists, child)
        others = psutil.Process(child.pid).children(recursive=True)
        assert any("worker_main" in " ".join(other.cmdline()) for other in others)
    alive = psutil.wait_procs(others, timeout=15)[1]
    assert [other for other in alive if other.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=slow)])
def test_a_crash_in_native_code_prints_the_python_traceback(workers, monkeypatch):
    monkeypatch.setenv("TOY_STUCK", "segfault")
    with process(*command(STUCK, f"env.workers={workers}")) as child:
        assert child.wait(60) != 0
    assert "Segmentation fault" in LOG.read_text()
    assert 'toys.py", line' in LOG.read_text()
