"""Sweeps through Hydra's launchers: submitit's local executor, and a local Ray."""

import os
import shlex
import signal
import subprocess
import sys
import types
from pathlib import Path

import psutil
import pytest

from rlx.config.compose import TrainCommand
from rlx.sweeps import remote
from rlx.sweeps.task import Task
from rlx.utils.local_ray import ray_running
from tests.helpers import RLX, assert_same_run, logged_step, process, record, small, train, wait_for
from tests.sweeps.test_sweep import HERE, PACED, assert_none_left

LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c"]


@pytest.mark.slow
def test_a_preempted_job_saves_is_requeued_and_continues_the_same_run(monkeypatch):
    monkeypatch.setenv("TOY_PAUSE", "0.01")
    arguments = small("sac", PACED, "checkpoint.every=0 seed=0,1 hydra/launcher=submitit_local")
    with process("train", "-m", *arguments, HERE) as child:
        wait_for(lambda: min(logged_step("sweep/0"), logged_step("sweep/1")) >= 20, child)
        jobs = [
            p
            for p in psutil.Process(child.pid).children(True)
            if "submitit.core._submit" in p.cmdline()
        ]
        # Slurm's pair of signals for one job; for the other, the one that submitit lets pass.
        jobs[0].send_signal(signal.SIGTERM)
        jobs[0].send_signal(signal.SIGUSR2)
        jobs[1].send_signal(signal.SIGTERM)
        assert child.wait(120) == 0, Path("process.log").read_text()
    logs = "".join(file.read_text() for file in Path("sweep/.submitit").rglob("*.out"))
    assert logs.count("Requeued job") == 1
    monkeypatch.delenv("TOY_PAUSE")
    for seed in (0, 1):
        assert 20 <= record(f"sweep/{seed}")["resumes"][0]["step"] < 240
        assert_same_run(f"sweep/{seed}", train("sac", PACED, f"seed={seed}", folder=seed).path)
    assert_none_left()


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "message"), [("raises", "fell over"), ("die_3", "Job 0 failed")])
def test_a_launchers_failed_job_is_shown_and_can_be_finished_here(fault, message, cli, monkeypatch):
    monkeypatch.setenv("TOY_PAUSE", "0.08")
    options = f"env=tests.toys:Faulty env.kwargs.fault={fault} env.kwargs.at=1,999 {PACED}"
    status, _, err = cli("train -m", small("sac", options), "hydra/launcher=submitit_local", HERE)
    assert (status, record("sweep/1")["status"]) == (1, "finished")
    assert (message in err, "1 of 2 jobs failed" in err) == (True, True)
    monkeypatch.delenv("TOY_PAUSE")
    monkeypatch.setenv("TOY_MENDED", "1")
    assert cli("resume sweep hydra/launcher=basic jobs=2")[0] == 0


def test_the_slurm_config_asks_for_a_signal_and_resources(cli, monkeypatch):
    """No Slurm here: a stand-in for sbatch keeps the script, and refuses it."""
    Path("bin").mkdir()
    for name in ("sbatch", "srun"):
        Path("bin", name).write_text(
            '#!/bin/sh\ncp "$1" submitted.sh\necho "no partition" >&2\nexit 1\n'
        )
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    launcher = "hydra/launcher=slurm hydra.launcher.partition=gpu hydra.launcher.gpus_per_node=1"
    status, _, err = cli("train -m", small("sac", "seed=0,1,2 device=cuda"), launcher, HERE)
    assert (status, "no partition" in err) == (1, True)
    script = Path("submitted.sh").read_text()
    for option in ("array=0-2", "signal=USR2@120", "time=240", "partition=gpu", "gpus-per-node=1"):
        assert f"#SBATCH --{option}" in script


def test_a_local_ray_is_started_quietly(monkeypatch):
    seen = {}

    def init(**settings):
        seen.update(settings, environ=dict(os.environ))
        seen["bootstrap"] = Path(os.environ["HOME"], "ray_bootstrap_config.yaml").read_text()

    monkeypatch.setitem(sys.modules, "ray", types.SimpleNamespace(init=init, shutdown=lambda: None))
    monkeypatch.setenv("RAY_ADDRESS", "")
    before = dict(os.environ)
    with ray_running({"address": None, "include_dashboard": True}):
        pass
    assert (seen["address"], seen["_node_ip_address"], seen["include_dashboard"]) == (
        "local",
        "127.0.0.1",
        False,
    )
    assert (
        seen["environ"]["RAY_USAGE_STATS_ENABLED"]
        == seen["environ"]["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        == "0"
    )
    assert (seen["bootstrap"], dict(os.environ)) == ("{}\n", before)


@pytest.mark.slow
def test_a_local_ray_finds_the_users_env_and_outlives_jobs_that_die(monkeypatch):
    if sys.platform != "linux" or subprocess.run([*LOOPBACK_ONLY, "ip link set lo up"]).returncode:
        pytest.skip("Ray is only started in a network namespace that has nothing but loopback")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    Path("ray_toy.py").write_text("from tests.toys import Faulty")
    options = "env=ray_toy:Faulty env.kwargs.fault=die_3"
    command = [
        *RLX,
        "train",
        "-m",
        *small("sac", options, "env.kwargs.at=1,999 seed=0,1"),
        "+hydra.launcher.ray.remote.max_retries=0",
        "hydra/launcher=ray",
        HERE,
    ]
    script = f"ip link set lo up && exec {shlex.join(command)}"
    result = subprocess.run([*LOOPBACK_ONLY, script], capture_output=True, text=True, timeout=300)
    assert "2 of 4 jobs failed" in result.stderr, result.stderr
    assert_same_run("sweep/3", train("sac", options, "env.kwargs.at=999 seed=1").path)
    assert_none_left()


def message_for(*options):
    task = Task.of(TrainCommand(small("sac", *options)).job(), "0", "", "sweep")
    Path("sweep.json").touch()
    return task.message(Path.cwd(), {"command": "", "module_folders": []})


@pytest.mark.parametrize("is_set_at_the_start", [True, False])
def test_wandb_mode_reaches_a_job_that_has_another_environment(is_set_at_the_start, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled" if is_set_at_the_start else "")
    task, parent = Task.read(message_for("wandb.mode=auto steps=30"))
    monkeypatch.setenv("WANDB_MODE", "" if is_set_at_the_start else "disabled")
    message = task.message(parent, {"command": "", "module_folders": []})
    monkeypatch.setenv("WANDB_MODE", "offline")  # The node's.
    remote._run_remotely([message], 0)
    assert (record("0")["status"], Path("0/wandb").exists()) == ("finished", False)


@pytest.mark.parametrize(
    ("granted", "device", "visible"), [([], "auto", ""), ([1], "auto", "1"), ([], "cuda", "1")]
)
def test_a_ray_job_chooses_no_gpu_that_it_was_not_granted(granted, device, visible, monkeypatch):
    ray = types.SimpleNamespace(is_initialized=lambda: True, get_gpu_ids=lambda: granted)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    remote._run_remotely([message_for(f"device={device} steps=30")], 0)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


def test_a_launchers_error_is_not_noted_for_a_job_that_has_finished(cli, monkeypatch):
    def launch(settings, folder, count, run):
        run(0)
        return dict.fromkeys(range(count), RuntimeError("no result"))

    monkeypatch.setattr(remote.launchers, "launch", launch)
    arguments = small("sac", "seed=0,1 steps=30 hydra/launcher=submitit_local")
    status, _, err = cli("train -m", arguments, HERE)
    assert (status, "1 of 2 jobs failed" in err) == (1, True)
    assert [file.parent.name for file in Path("sweep").rglob("error.txt")] == ["1"]
