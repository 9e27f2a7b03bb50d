"""`make test-slurm`: a sweep through a real Slurm of one node, which this test starts."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.helpers import RLX, assert_same_run, logged_step, process, record, small, wait_for
from tests.loggers.server import Server
from tests.loggers.test_wandb_server import assert_has_every_row
from tests.sweeps.test_sweep import HERE, PACED

pytestmark = pytest.mark.slurm

# No accounting, as on many small clusters. A short cred_expire lets a requeued job start soon.
CONFIG = """
ClusterName=rlx
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
KillWait=15
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=100000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    assert [name for name, nic in psutil.net_if_stats().items() if nic.isup] == ["lo"], (
        "Slurm starts only where there is nothing but loopback: use make test-slurm"
    )
    home, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    (home / "slurm.conf").write_text(CONFIG.format(home=home, host=host))
    (home / "key").write_bytes(os.urandom(128))
    (home / "key").chmod(0o600)
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    files = {"key-file": "key", "socket": "munge.socket", "pid-file": "pid", "seed-file": "seed"}
    munge = ["munged", "--foreground", "--force", *(f"--{k}={home / v}" for k, v in files.items())]
    with ExitStack() as running, (home / "log").open("w") as log:
        for command in (munge, ["slurmctld", "-D"], ["slurmd", "-D", "-N", host]):
            daemon = running.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            running.callback(daemon.terminate)
            time.sleep(1)
            assert daemon.poll() is None, (home / "log").read_text()
        wait_for(lambda: "idle" in slurm("sinfo", "--noheader"), daemon, 60)
        yield
        slurm("scancel", "--full", "--signal=KILL", "--user=root")


def saved_when_told(job):
    """Each is told before its first regular checkpoint."""
    return 80 <= record(f"sweep/{job}")["resumes"][0]["step"] < 1000


def holder_of(job):
    lock = str(Path(f"sweep/{job}/.lock").absolute())
    found = psutil.process_iter(["open_files"])
    return next(p for p in found if lock in [file.path for file in p.info["open_files"] or ()])


def test_a_sweep_that_slurm_interrupts_in_every_way_equals_a_local_one(cluster, monkeypatch):
    server = Server()
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
    monkeypatch.setenv("TOY_PAUSE", "0.2")
    arguments = small(
        "sac",
        PACED,
        "checkpoint.every=1000",
        "steps=2000 eval.episodes=1 eval.every=500 seed=0,1,2,3,4",
    )
    launcher = ["hydra/launcher=slurm", "wandb.mode=online"]
    launcher += ["hydra.launcher.timeout_min=3", "hydra.launcher.signal_delay_s=60"]
    timed_out, requeued, cancelled, killed, suspended = jobs = range(5)

    with process("train", "-m", *arguments, *launcher, HERE) as child:
        wait_for(lambda: min(logged_step(f"sweep/{job}") for job in jobs) >= 80, child)
        array = slurm("squeue", "--noheader", "--format=%F").split()[0]
        slurm("scontrol", "suspend", f"{array}_{suspended}")
        slurm("scontrol", "requeue", f"{array}_{requeued}")
        slurm("scancel", f"{array}_{cancelled}")
        holder_of(killed).send_signal(signal.SIGKILL)
        log = Path(f"sweep/.submitit/{array}_{timed_out}/{array}_{timed_out}_0_log.out")
        wait_for(lambda: "Requeued job" in log.read_text(), child)
        Path("hurry").touch()
        others = (timed_out, requeued)
        wait_for(lambda: all(record(f"sweep/{j}")["status"] == "finished" for j in others), child)
        time.sleep(60)  # The sweep must go on waiting for the suspended job.
        assert (child.poll(), Path(f"sweep/{suspended}/error.txt").exists()) == (None, False)
        slurm("scontrol", "resume", f"{array}_{suspended}")
        assert child.wait(240) == 1

    output = Path("process.log").read_text()
    assert "2 of 5 jobs failed" in output, output
    assert "CANCELLED" in Path(f"sweep/{cancelled}/error.txt").read_text()
    assert "FAILED" in Path(f"sweep/{killed}/error.txt").read_text()
    assert all(map(saved_when_told, (timed_out, requeued, cancelled)))
    assert not Path(f"sweep/{timed_out}/metrics.abandoned.jsonl").exists()
    for file in Path("sweep/.submitit").rglob("*.err"):
        assert "Traceback" not in file.read_text(), file.read_text()

    subprocess.run([*RLX, "resume", "sweep"], check=True, timeout=300)
    local = [*RLX, "train", "-m", *arguments, "jobs=2", "hydra.sweep.dir=local"]
    subprocess.run(local, check=True)
    assert len(server.runs) == len(jobs)
    for job in jobs:
        assert_same_run(f"sweep/{job}", f"local/{job}")
        assert_has_every_row(server, f"sweep/{job}")
    server.stop()
