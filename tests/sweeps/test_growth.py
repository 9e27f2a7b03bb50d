"""Repeating a sweep's command with more seeds or values."""

import shutil
from pathlib import Path

import pytest

from rlx.reports.comparison import compare
from rlx.sweeps.sweep import SweepFolder, tasks_of
from tests.formats.write import HERE, TINY
from tests.helpers import assert_same_run, record, small, train


def sweep(options):
    return ["train", "-m", *small("ppo", "steps=40", options), "hydra.sweep.dir=sweep"]


def jobs():
    return {task.name: task.label for task in tasks_of(SweepFolder(Path("sweep")).record())}


def files(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.slow
def test_only_the_new_jobs_run_and_they_join_the_old(cli):
    assert cli(sweep("algo.clip=0.1,0.2 seed=0"))[0] == 0
    before = files("sweep/0") | files("sweep/1")
    status, _, err = cli(sweep("algo.clip=0.1,0.2 seed=0,1"))
    assert (status, "holds 2 jobs. This adds 2" in err) == (0, True)
    assert cli(sweep("algo.clip=0.3 seed=1"))[0] == 0
    assert files("sweep/0") | files("sweep/1") == before
    pairs = [(0.1, 0), (0.2, 0), (0.1, 1), (0.2, 1), (0.3, 1)]
    assert jobs() == {str(n): f"algo.clip={clip} seed={s}" for n, (clip, s) in enumerate(pairs)}
    assert_same_run("sweep/3", train("ppo", "steps=40 algo.clip=0.2 seed=1").path)
    counts = [len(group.counted()) for group in compare([Path("sweep")]).tasks[0].groups]
    assert sorted(counts) == [1, 2, 2]

    status, _, err = cli(sweep("algo.clip=0.1 seed=5 algo.gamma=0.5"))
    assert (status, "algo.gamma" in err, len(jobs())) == (2, True, 5)


@pytest.mark.slow
def test_new_jobs_get_the_changes_of_an_earlier_resume(cli):
    cli(sweep("seed=0"))
    cli("resume sweep steps=80")
    assert cli(sweep("seed=0,1"))[0] == 0
    assert [record(f"sweep/{job}")["step"] for job in jobs()] == [80, 80]


@pytest.mark.slow
def test_a_key_may_follow_the_seed_and_a_folder_its_settings(cli):
    for seed in range(2):
        train("ppo", f"steps=20 seed={seed}", folder=f"base/{seed}")
    options = "init_from=base/${seed} hydra.sweep.subdir=s${seed}"
    assert [cli(sweep(f"{options} seed={seeds}"))[0] for seeds in ("0", "1")] == [0, 0]
    assert Path(record("sweep/s1")["config"]["init_from"]).name == "1"
    status, _, err = cli(sweep(f"{options} seed=0,1 algo.clip=0.2,0.3"))
    assert (status, list(jobs())) == (2, ["s0", "s1"]), err


@pytest.mark.extended
def test_a_sweep_of_the_first_release_takes_a_seed(cli):
    shutil.copytree(HERE / "1" / "sweep", "sweep")
    arguments = small("dqn", TINY, "preset=none steps=120 seed=0,1,2,3 jobs=2")
    assert cli("train -m", arguments, "hydra.sweep.dir=sweep")[0] == 0
    (group,) = compare([Path("sweep")]).tasks[0].groups
    assert [run.seed for run in group.counted()] == [0, 1, 2, 3]
