"""Real processes, stopped by real signals."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

import rlx
from rlx.compiler.backends import has_cpp_compiler
from tests.helpers import (
    RECIPES,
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

PACED = "env.wrappers=[tests.toys:Slow]"
LONG = f"{PACED} steps=1200 checkpoint.every=90 eval.every=200 log.every=20"
slow = pytest.mark.slow
compiled = [slow, pytest.mark.skipif(not has_cpp_compiler(), reason="needs a C++ compiler")]
BATCHED = "env.wrappers=[] steps=6000 eval.every=1000"  # They are not paced.
BACKENDS = [
    ("dqn", "env.backend=native"),
    ("dqn", "env=ALE/Breakout-v5 env.backend=native steps=900 model.vision.channels=[2,2,2]"),
    ("sac", "env=Hopper env.backend=envpool"),
    ("ppo", "env=tests.batches:registered"),
    ("dqn", "env=tests.batches:Saved env.max_episode_steps=null"),
    ("sac", "env=TensorPendulum"),
]
KILLED = [
    *(pytest.param(algo, f"{BATCHED} {options}", marks=slow) for algo, options in BACKENDS),
    pytest.param("ppo", f"{BATCHED} env=TensorCartPole compile=true steps=40000", marks=compiled),
    *(pytest.param(algo, "", marks=[] if algo == "sac" else slow) for algo in RECIPES),
    pytest.param(
        "sac",
        "compile=true env=HalfCheetah model.hidden=[192,192] algo.batch_size=64 threads=2",
        marks=compiled,
        id="sac-compiled",
    ),
    pytest.param(
        "ppo",
        "compile=true env=HalfCheetah algo.normalize_reward=true",
        marks=compiled,
        id="ppo-compiled",
    ),
]


def freeze_during_a_save(child):
    """Stop the process where a checkpoint is half written."""
    while True:
        wait_for(lambda: any(Path("run/checkpoints").glob(".*.partial")), child)
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        newest = saved("run")["step"]
        unfinished = Path("run/checkpoints").glob(".*.partial")
        if any(int(path.name.split(".")[1]) > newest for path in unfinished):
            return
        child.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(("algo", "options"), KILLED)
def test_a_run_killed_at_random_moments_and_during_a_save_ends_unchanged(
    algo, options, monkeypatch
):
    arguments = [*small(algo, LONG, options), "hydra.run.dir=run"]
    chance = random.Random(algo + options)
    monkeypatch.setenv("TOY_PAUSE", "0.0005")
    # Before the first checkpoint; after the ring has wrapped; and then inside a save.
    for step, in_a_save in [(20, False), (chance.randrange(200, 500), False), (700, True)]:
        with process("train", *arguments) as child:
            wait_for(lambda step=step: logged_step("run") >= step, child)
            if in_a_save:
                freeze_during_a_save(child)
            else:
                time.sleep(chance.uniform(0, 0.02))
        assert child.returncode == -signal.SIGKILL
    monkeypatch.delenv("TOY_PAUSE")
    subprocess.run([*RLX, "resume", "run"], check=True, capture_output=True)
    assert not list(Path("run").rglob(".*.partial"))
    assert (record("run")["compile"], record("run")["eager_steps"]) == ("compile" in options, [])
    assert_same_run("run", train(algo, LONG, options, folder="unbroken").path)


@pytest.mark.parametrize(
    "name", ["SIGTERM", *(pytest.param(n, marks=slow) for n in ("SIGINT", "SIGUSR1", "SIGUSR2"))]
)
def test_a_signal_to_the_group_saves_and_a_second_process_is_refused(name, monkeypatch):
    monkeypatch.setenv("TOY_PAUSE", "0.02")
    with process("train", *small("sac", PACED, "log.every=20"), "hydra.run.dir=run") as child:
        wait_for(lambda: logged_step("run") >= 40, child)
        with pytest.raises(rlx.UsageError, match="Another process is training"):
            resume("run")
        os.killpg(child.pid, getattr(signal, name))
        assert child.wait(60) == 128 + getattr(signal, name)
    assert f"rlx resume {Path('run').absolute()}" in Path("process.log").read_text()
    assert record("run")["status"] == "stopped"
    assert saved("run")["step"] == record("run")["step"] >= 40
    monkeypatch.delenv("TOY_PAUSE")
    assert_same_run(resume("run").path, train("sac", PACED, "log.every=20", folder="whole").path)


def test_a_second_ctrl_c_exits_at_once(monkeypatch):
    monkeypatch.setenv("TOY_PAUSE", "1000")
    log = Path("process.log")
    alone = "env.num_envs=1 eval.every=0"  # So that no check of two instances waits for the env.
    with process("train", *small("sac", PACED, alone), "hydra.run.dir=run") as child:
        wait_for(lambda: "Training" in log.read_text(), child)
        time.sleep(0.3)
        child.send_signal(signal.SIGINT)
        wait_for(lambda: "Ctrl-C again" in log.read_text(), child)
        child.send_signal(signal.SIGINT)
        assert child.wait(10) == 130


def test_ctrl_c_in_python_saves_and_then_interrupts_the_caller():
    def interrupt(row):
        signal.raise_signal(signal.SIGINT)

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        rlx.train(*small("sac"), "hydra.run.dir=run", callback=interrupt)
    assert (saved("run")["step"], signal.getsignal(signal.SIGINT)) == (60, handler)


def test_an_evaluation_cut_short_by_a_signal_is_made_up_for(monkeypatch):
    from rlx.collect.eval_policy import AgentEvalPolicy

    with monkeypatch.context() as patch:
        patch.setattr(AgentEvalPolicy, "reset", lambda *_: signal.raise_signal(signal.SIGUSR1))
        with pytest.raises(SystemExit):
            train("sac")
    assert (saved("run")["step"], logged_step("run")) == (100, 60)
    assert_same_run(resume("run").path, train("sac", folder="unbroken").path)
