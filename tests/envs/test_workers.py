"""Envs in worker processes give what they give in process, and fail as clearly."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import rlx
from tests.helpers import (
    assert_same_run,
    logged_step,
    process,
    record,
    resume,
    small,
    train,
    wait_for,
)

slow = pytest.mark.slow
FAULTY = "env=tests.toys:Faulty env.workers=1 checkpoint.every=50"


def workers(parent=None):
    children = psutil.Process(parent).children(recursive=True)
    return [child for child in children if "worker_main" in " ".join(child.cmdline())]


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("ppo", "env=tests.toys:Walk env.wrappers=[tests.toys:Curriculum]"),
        ("sac", "env=HalfCheetah log.info=x_velocity"),
        ("dqn", "buffer=her env=tests.toys:BitFlip env.kwargs.bits=3"),
        ("r2d1", "env=tests.games:Dot env.kwargs.masked=true"),
    ],
)
@slow
def test_a_run_is_the_same_with_any_number_of_workers_also_across_resumes(algo, options):
    train(algo, options, "env.num_envs=3 env.workers=2", stop_at=1)
    resume("run", "env.workers=0", stop_at=120)
    resume("run", "env.workers=1")
    assert workers() == []
    assert_same_run("run", train(algo, options, "env.num_envs=3", folder="local").path)


def test_an_exception_in_a_worker_keeps_its_type_traceback_and_env():
    with pytest.raises(ZeroDivisionError) as caught:
        train("sac", FAULTY, "env.kwargs={fault:raises,at:3}")
    located, remote = caught.value.__notes__
    assert (located.startswith("Raised by env 0 "), "toys.py" in remote) == (True, True)
    assert workers() == []


@slow
def test_a_worker_that_dies_is_named_and_the_run_resumes(monkeypatch):
    options = FAULTY, "env.kwargs={fault:die_7,at:70}"
    with pytest.raises(rlx.RunError, match=r"process of envs 0 to 1 .* died with status 7"):
        train("sac", *options)
    monkeypatch.setenv("TOY_MENDED", "1")
    resume("run", "env.workers=0")
    assert_same_run("run", train("sac", *options, "env.workers=0", folder="unbroken").path)


def test_more_workers_than_envs_are_refused():
    with pytest.raises(rlx.UsageError, match=r"3 workers needs an env, and env\.num_envs is 2"):
        train("sac", "env.workers=3")


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_every_process_saves_and_a_kill_leaves_no_orphan(number, monkeypatch):
    options = "env.wrappers=[tests.toys:Slow] env.workers=2 steps=600"
    monkeypatch.setenv("TOY_PAUSE", "0.01")
    with process("train", *small("sac", options), "hydra.run.dir=run") as child:
        wait_for(lambda: logged_step("run") >= 60, child)
        found = workers(child.pid)
        for pid in [child.pid, *(worker.pid for worker in found if number != signal.SIGKILL)]:
            os.kill(pid, number)
        assert child.wait() == (-number if number == signal.SIGKILL else 128 + number)
    alive = psutil.wait_procs(found, timeout=5)[1]
    assert (len(found), [w for w in alive if w.status() != psutil.STATUS_ZOMBIE]) == (2, [])
    assert record("run")["status"] == ("running" if number == signal.SIGKILL else "stopped")
    monkeypatch.delenv("TOY_PAUSE")
    assert_same_run(resume("run").path, train("sac", options, folder="unbroken").path)


SCRIPT = """
import gymnasium as gym, rlx, sys
from tests.toys import Spaces

class Mine(Spaces):
    pass

class Wrap(gym.Wrapper):
    pass

gym.register("Mine-v0", Mine)
for number, name in enumerate(["__main__:Mine", "Mine-v0"]):
    run = rlx.train(*sys.argv[1:], f"env={name}", f"hydra.run.dir={number}")
    assert run.status == "finished"
"""


@slow
def test_envs_that_a_script_defines_or_registers_reach_the_workers():
    Path("script.py").write_text(SCRIPT)
    arguments = small("sac", "env= env.workers=2 env.wrappers=[__main__:Wrap] steps=40")
    subprocess.run([sys.executable, "script.py", *arguments], check=True)
