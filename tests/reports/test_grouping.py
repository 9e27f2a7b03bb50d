"""Which runs a report takes for seeds of one setting."""

import shutil
from pathlib import Path

import pytest

from rlx.reports.options import ReportOptions
from rlx.reports.report import Report
from tests.helpers import train
from tests.reports.test_report import fake_run

SHORT = "steps=20 eval.episodes=1"


def grouped(root="r", **options):
    """The number of counted runs by task and label, and the warnings."""
    report = Report.of([Path(root)], ReportOptions.parse(options))
    tasks = report.training[0].tasks
    counts = {task.title: {g.label: len(g.counted()) for g in task.groups} for task in tasks}
    return counts, " ".join(report.warnings())


def test_a_reward_ablation_on_a_common_eval_env_is_one_task():
    for cost in (0, 1):
        for seed in range(2):
            changes = f"seed={seed} env.kwargs.cost={cost} eval.env.kwargs.cost=0.5"
            fake_run(f"r/{cost}{seed}", cost, changes)
    groups = grouped()[0]["HalfCheetah-v5 eval.env.kwargs.cost=0.5"]
    assert groups == {"sac env.kwargs.cost=1": 2, "sac env.kwargs.cost=0": 2}
    assert len(grouped(metric="train/return")[0]) == 2  # Those returns are of different rewards.


def test_a_curriculum_is_a_setting_of_the_group():
    fake_run("r/0", 1)
    fake_run("r/1", 2, "env.schedules.g=linear:1:10")
    assert list(map(len, grouped()[0].values())) == [2]


@pytest.mark.extended
def test_runs_that_are_each_fine_tuned_from_their_own_parent_are_seeds():
    for clip in (0.1, 0.3):
        for seed in range(2):
            name = f"{clip}-{seed}"
            train("ppo", SHORT, f"seed={seed} algo.clip={clip}", folder=f"base/{name}")
            train("ppo", SHORT, f"init_from=base/{name} env.kwargs.g=5", folder=f"r/{name}")
    expected = {f"ppo init_from=(ppo algo.clip={clip})": 2 for clip in (0.1, 0.3)}
    assert grouped() == ({"Pendulum-v1": expected}, "")

    train("ppo", SHORT, "init_from=base/0.1-0 env.kwargs.g=5 seed=7", folder="r/again")
    shutil.rmtree("base")
    counts, warnings = grouped()
    assert sorted(counts["Pendulum-v1"].values()) == [2, 3]
    assert "have only 2 parents" in warnings


def test_ignore_and_group_by_correct_the_grouping():
    fake_run("r/0", 1, "seed=0 algo.tau=0.1 env.kwargs.g=1")
    fake_run("r/1", 2, "seed=1 algo.tau=0.2 env.kwargs.g=1")
    fake_run("r/2", 3, "seed=2 algo.tau=0.2 env.kwargs.g=2")
    assert list(map(len, grouped()[0].values())) == [2, 1]
    assert grouped(ignore="algo.tau,env.kwargs") == ({"HalfCheetah-v5": {"sac": 3}}, "")
    counts, warnings = grouped(group_by="env.kwargs.g")
    assert counts == {"HalfCheetah-v5": {"env.kwargs.g=1": 2, "env.kwargs.g=2": 1}}
    assert "'env.kwargs.g=1' pools runs that differ in algo.tau" in warnings
