"""Actors on a real Ray, which only ever starts in a network namespace with nothing but loopback."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.helpers import RLX, assert_same_run, logged_step, record, rows, small, train, wait_for
from tests.sweeps.test_launchers import LOOPBACK_ONLY
from tests.sweeps.test_sweep import assert_none_left

pytestmark = pytest.mark.slow

APEX = "algo=apex env=CartPole threads=1 wandb.mode=disabled checkpoint.every=5000 eval.episodes=20"


@pytest.fixture(autouse=True)
def _needs_a_namespace(monkeypatch):
    if sys.platform != "linux" or subprocess.run([*LOOPBACK_ONLY, "ip link set lo up"]).returncode:
        pytest.skip("Ray is only started in a network namespace that has nothing but loopback")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@contextmanager
def isolated(*command):
    script = f"ip link set lo up && exec {shlex.join(command)}"
    with Path("process.log").open("w") as log:
        child = subprocess.Popen(
            [*LOOPBACK_ONLY, script], stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield child
    finally:
        child.kill()
        child.wait()


def finish(*command):
    with isolated(*command) as child:
        assert child.wait(900) == 0, Path("process.log").read_text()


def an_actor_of(child):
    found = psutil.Process(child.pid).children(recursive=True)
    return next(p for p in found if "ray::RemoteWorker" in " ".join(p.cmdline()))


def test_apex_learns_through_an_actors_death_a_signal_and_a_kill_as_if_none_had_happened():
    command = [*RLX, "train", *APEX.split(), "hydra.run.dir=run"]
    with isolated(*command) as child:
        wait_for(lambda: logged_step("run") >= 7000, child)
        an_actor_of(child).kill()
        wait_for(lambda: logged_step("run") >= 17_000, child)
    assert "A new one takes over" in Path("process.log").read_text()
    with isolated(*command) as child:
        wait_for(lambda: logged_step("run") >= 27_000, child)
        os.killpg(child.pid, signal.SIGTERM)
        assert (child.wait(60), record("run")["status"]) == (128 + signal.SIGTERM, "stopped")
    finish(*command)
    finish(*command[:-1], "hydra.run.dir=unbroken")
    assert_same_run("run", "unbroken")
    assert rows("run")[-1]["eval/return"] > 300
    assert_none_left(seconds=120)  # After a kill, two of Ray's helpers take a while to give up.


def test_without_publishing_actors_stay_as_poor_as_they_began():
    finish(*RLX, "train", *APEX.split(), "ray.publish_every=1e9", "hydra.run.dir=run")
    assert max(row.get("train/return", 0) for row in rows("run")) < 60


JOINING = """
import sys, subprocess
from rlx.utils.local_ray import ray_running

with ray_running({"num_cpus": 2}):
    import ray

    address = f"ray.address={ray.get_runtime_context().gcs_address}"
    sys.exit(subprocess.run([*sys.argv[1:], address], cwd="project").returncode)
"""
OWN_ENV = """
from pathlib import Path
from tests.toys import Walk

class Own(Walk):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, float("rlx-shipped" in __file__), *rest
"""


def test_a_cluster_that_is_joined_gets_the_users_module():
    Path("project").mkdir()
    Path("project/own_env.py").write_text(OWN_ENV)
    arguments = small("sac", "env=own_env:Own ray.actors=2 ray.chunk_steps=5")
    finish(sys.executable, "-c", JOINING, *RLX, "train", *arguments, "hydra.run.dir=run")
    last = rows("project/run")[-1]
    assert (last["train/return"], last["eval/return"]) == (17, 0)


@pytest.mark.parametrize("algo", ["sac", "openai_es"])
def test_the_stand_in_of_the_quick_tests_gives_what_ray_gives(algo, ray):
    options = "ray.actors=2 ray.chunk_steps=5 ray.publish_every=7"
    finish(*RLX, "train", *small(algo, options), "hydra.run.dir=real")
    assert_same_run("real", train(algo, options).path)


def test_free_running_actors_finish_a_run_also_as_the_second_of_a_process():
    options = "ray.actors=2 ray.chunk_steps=5 ray.lockstep=false steps=2000"
    twice = "import rlx, sys; [rlx.train(*sys.argv[1:], f'hydra.run.dir={n}') for n in (1, 'run')]"
    finish(sys.executable, "-c", twice, *small("apex", options))
    assert rows("run")[-1]["updates"] == (2000 - 20) // 4
