"""Sweeps on this machine."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from rlx.sweeps.pool import shares
from rlx.sweeps.progress_table import Entry
from tests.helpers import (
    RLX,
    assert_same_run,
    logged_step,
    process,
    record,
    small,
    train,
    wait_for,
)

HERE = "hydra.sweep.dir=sweep"
PACED = "env.wrappers=[tests.toys:Slow] log.every=20 checkpoint.every=60"


def processes_working_here():
    found = psutil.process_iter(["cwd", "status", "cmdline"])
    alive = [p for p in found if p.info["status"] != psutil.STATUS_ZOMBIE and p.pid != os.getpid()]
    return [p.info["cmdline"] for p in alive if p.info["cwd"] == str(Path.cwd())]


def assert_none_left(seconds=20):
    deadline = time.monotonic() + seconds
    while processes_working_here() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert processes_working_here() == []


@pytest.mark.slow
def test_a_sweep_interrupted_by_ctrl_c_and_sigkill_ends_as_its_runs_would_alone(monkeypatch):
    arguments = small("sac", PACED, "algo=sac,td3 seed=0,1,2 jobs=2 wandb.mode=offline")
    monkeypatch.setenv("TOY_PAUSE", "0.01")
    with process("train", "-m", *arguments, HERE) as child:
        wait_for(lambda: min(logged_step("sweep/0"), logged_step("sweep/1")) >= 20, child)
        assert len(processes_working_here()) >= 3
        os.killpg(child.pid, signal.SIGINT)
        assert child.wait(60) == 130
    log = Path("process.log").read_text()
    assert "rlx resume" in log
    assert "Traceback" not in log
    assert "stopped" in {record(f"sweep/{number}")["status"] for number in (0, 1)}
    assert not Path("sweep/3").exists()
    assert_none_left()

    monkeypatch.setenv("TOY_PAUSE", "0.003")
    with process("resume", "sweep") as child:
        wait_for(lambda: logged_step("sweep/3") >= 100, child)
        os.killpg(child.pid, signal.SIGKILL)
    assert record("sweep/3")["status"] == "running"
    assert_none_left()

    monkeypatch.delenv("TOY_PAUSE")
    shutil.move("sweep", "moved")
    finished = Path("moved/0/run.json").read_bytes()
    result = subprocess.run([*RLX, "resume", "moved"], capture_output=True, text=True, check=True)
    assert Path("moved/0/run.json").read_bytes() == finished
    assert re.search(r"^td3 +3 ", result.stdout, re.MULTILINE)
    for number in range(6):
        alone = train(["sac", "td3"][number // 3], PACED, f"seed={number % 3}", folder=number)
        assert_same_run(f"moved/{number}", alone.path)
    records = [record(f"moved/{number}") for number in range(6)]
    assert len({entry["wandb_id"] for entry in records}) == 6
    assert {entry["config"]["wandb"]["group"] for entry in records} == {"sweep"}
    assert_none_left()


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_jobs_save_and_exit_when_the_sweep_alone_is_signalled(number, monkeypatch, cli):
    monkeypatch.setenv("TOY_PAUSE", "0.03")
    with process("train", "-m", *small("sac", PACED, "seed=0,1"), HERE) as child:
        wait_for(lambda: logged_step("sweep/0") >= 20, child)
        assert "Another process" in cli("resume sweep")[2]
        child.send_signal(number)
        assert child.wait(60) == (143 if number == signal.SIGTERM else -9)
    assert_none_left()
    assert (record("sweep/0")["status"], Path("sweep/1").exists()) == ("stopped", False)


@pytest.mark.slow
def test_a_failed_job_is_shown_at_once_the_rest_go_on_and_a_resume_retries_it(cli, monkeypatch):
    options = "env=tests.toys:Faulty env.kwargs.fault=raises env.kwargs.at=1,999"
    status, out, err = cli("train -m", small("sac", options), HERE)
    assert (status, record("sweep/0")["status"], record("sweep/1")["status"]) == (
        1,
        "failed",
        "finished",
    )
    assert "[0] ZeroDivisionError: the simulator fell over" in err
    assert out.index("[0] failed") < out.index("[1] running")
    assert "1 failed" in out
    assert "ZeroDivisionError" in Path("sweep/0/error.txt").read_text()

    monkeypatch.setenv("TOY_MENDED", "1")
    assert cli("resume sweep steps=300 jobs=2")[0] == 0
    assert [record(f"sweep/{number}")["step"] for number in (0, 1)] == [300, 300]
    assert not Path("sweep/0/error.txt").exists()
    before = Path("sweep/sweep.json").read_text()
    assert "2 finished jobs are left as they are" in cli("resume sweep algo.lr=1")[2]
    assert Path("sweep/sweep.json").read_text() == before
    assert "seed cannot change" in cli("resume sweep seed=3")[2]

    # The same command goes on with the sweep, and another experiment is refused.
    assert cli("train -m", small("sac", options), HERE)[0] == 0
    assert "another config" in cli("train -m", small("sac", options, "algo.tau=0.5"), HERE)[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("env=Pendulum,Pendlum", "Did you mean 'Pendulum'"),
        ("algo.gamma=0.9,1.5", "algo.gamma=1.5: should be less"),
        ("env=Pendulum,CartPole", "needs a continuous action.*\nThis is the job with .*CartPole"),
        ("algo=sac,td3 algo.alpha=0.1", "no key algo.alpha with algo=td3"),
        ("device=cpu,cuda:99", "not available"),
        ("seed=0,1 jobs=0", "jobs=0"),
        ("jobs=1,2", "jobs cannot be swept"),
        ("seed=range(0,0)", "no jobs"),
        ("algo.tau=interval(0,1)", "use rlx tune"),
        ("seed=0,1 hydra.sweep.subdir=same", "its own folder"),
        ("seed=0,1 hydra.run.dir=x", "Set hydra.sweep.dir"),
        ("seed=0,1 jobs=2 hydra/launcher=slurm", "no effect with a launcher"),
    ],
)
def test_a_fault_in_any_job_stops_the_sweep_before_it_starts(options, message, cli):
    status, _, err = cli("train -m", small("sac", options))
    assert (status, list(Path().iterdir())) == (2, [])
    assert re.search(message, err), err


@pytest.mark.slow
def test_an_env_that_ends_its_process_is_a_failed_job_whatever_the_status(cli):
    options = "env=tests.toys:Faulty env.kwargs.fault=exit_0,die_0,die_255 jobs=3"
    status, _, err = cli("train -m", small("sac", options), HERE)
    assert (status, "3 of 3 jobs failed" in err) == (1, True)
    for number, reason in enumerate(["sys.exit", "status 0", "status 255"]):
        assert reason in Path(f"sweep/{number}/error.txt").read_text()


def test_a_dry_run_lists_the_jobs_and_writes_nothing(cli):
    status, out, _ = cli(
        "train --dry-run -m algo=glob([ddp?,t*3]) algo.noise=ou env=Pendulum seed=range(2)"
    )
    expected = [
        "0  algo=ddpg seed=0",
        "1  algo=ddpg seed=1",
        "2  algo=td3 seed=0",
        "3  algo=td3 seed=1",
    ]
    assert (status, out.splitlines(), list(Path().iterdir())) == (0, expected, [])


@pytest.mark.slow
def test_a_config_file_can_hold_the_sweep(cli):
    Path("grid.yaml").write_text(
        "defaults: [rlx, _self_]\njobs: 2\n"
        "hydra: {mode: MULTIRUN, sweep: {subdir: 's${seed}'}, sweeper: {params: {seed: '4,5'}}}"
    )
    status, out, _ = cli("train --config-dir . --config-name grid", small("sac", "steps=30"), HERE)
    assert (status, record("sweep/s5")["config"]["seed"]) == (0, 5)
    assert out.index("[s5] running") < out.index("[s4] finished")


def test_cores_are_divided_evenly_and_gpus_in_turn():
    assert shares(3, cpus=8, gpus=0) == [{"OMP_NUM_THREADS": "2"}] * 3
    assert [list(share.values()) for share in shares(3, cpus=2, gpus=2)] == [
        ["1", "0"],
        ["1", "1"],
        ["1", "0"],
    ]


def test_a_stopped_job_shows_the_step_that_it_saved_at():
    run = train("sac", "log.every=60", stop_at=60)
    Path("run/checkpoints/60").rename("run/checkpoints/70")  # As after a signal between two rows.
    (entry := Entry("0", "", run.path, 240, "stopped")).refresh()
    assert "step 70/240" in entry.line()
