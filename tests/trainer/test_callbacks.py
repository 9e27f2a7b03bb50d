"""`callbacks`, `env.schedules` and `eval.stop_at`."""

import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import rlx
from rlx.reports.comparison import compare
from tests import curricula
from tests.helpers import (
    RLX,
    assert_identical,
    assert_same_run,
    column,
    logged_step,
    process,
    record,
    resume,
    rows,
    saved,
    small,
    train,
    wait_for,
)

WINDY = "env=tests.curricula:Windy log.info=wind"
SCHEDULED = f"{WINDY} env.schedules.wind=linear:-1:1:50% env.schedules.costs.effort=cosine:0:2"
BUSY = f"{SCHEDULED} callbacks=[tests.curricula:Busy] log.every=14"
extended, slow = pytest.mark.extended, pytest.mark.slow


def with_callback(callback, *options):
    return rlx.train(*small("sac", WINDY, *options), "hydra.run.dir=run", callbacks=[callback])


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("sac", ""),
        pytest.param("ppo", "", marks=extended),
        pytest.param("cem", "", marks=extended),
        pytest.param("sac", "eval.env_state=train env.max_episode_steps=5", marks=extended),
        pytest.param("td3", "env.workers=2", marks=slow),
    ],
)
def test_callbacks_and_schedules_resume_exactly(algo, options, capsys):
    train(algo, BUSY, options, stop_at=1)
    for step in (100, 130, 200):
        resume("run", stop_at=step)
    assert_same_run(resume("run").path, train(algo, BUSY, options, folder="whole").path)
    assert_identical(saved("run")["callbacks"], saved("whole")["callbacks"])
    assert column("run", "goals")[:2] == [2, 3]
    assert "exact" not in capsys.readouterr().err


@pytest.mark.parametrize("workers", [pytest.param(0, marks=extended), pytest.param(2, marks=slow)])
def test_callbacks_and_schedules_survive_kills(workers, monkeypatch):
    options = f"{BUSY} env.wrappers=[tests.toys:Slow] steps=900 checkpoint.every=70"
    arguments = [*small("sac", options, f"env.workers={workers}"), "hydra.run.dir=run"]
    chance = random.Random(workers)
    monkeypatch.setenv("TOY_PAUSE", "0.001")
    for step in (chance.randrange(100, 300), chance.randrange(400, 700)):
        with process("train", *arguments) as child:
            wait_for(lambda step=step: logged_step("run") >= step, child)
            time.sleep(chance.uniform(0, 0.02))
        assert child.returncode == -signal.SIGKILL
    monkeypatch.delenv("TOY_PAUSE")
    subprocess.run([*RLX, "resume", "run"], check=True, capture_output=True)
    assert len(record("run")["resumes"]) == 2
    assert_same_run("run", train("sac", options, folder="unbroken").path)


def test_an_attribute_follows_its_schedule_at_every_step_and_not_in_evaluation(capsys):
    train("ppo", SCHEDULED)
    winds = np.minimum(-1 + 2 * np.arange(0, 240, 2) / 120, 1).reshape(4, -1)
    assert column("run", "train/info/wind") == pytest.approx(winds.mean(1))
    assert column("run", "rate/env.wind") == [0, 1, 1, 1]
    assert set(column("run", "eval/info/wind")) == {0.25}
    assert "Evaluation does not follow env.schedules.wind" in capsys.readouterr().err


@extended
@pytest.mark.parametrize(
    ("option", "winds"),
    [("eval.env.schedules.wind=3", [3, 3, 3]), ("eval.env_state=train", [-1 + 196 / 120, 1, 1])],
)
def test_evaluation_can_have_a_value_of_its_own_or_trainings(option, winds):
    train("ppo", SCHEDULED, option)
    assert column("run", "eval/info/wind") == pytest.approx(winds)
    assert rlx.evaluate("run")["return_mean"] == column("run", "eval/return")[-1]


@extended
def test_ray_actors_follow_a_schedule_and_resume():
    options = f"{SCHEDULED} ray.actors=2 ray.chunk_steps=5"
    train("sac", options, stop_at=100)
    assert_same_run(resume("run").path, train("sac", options, folder="whole").path)
    first, *_, last = column("run", "train/info/wind")
    assert first < 0 < last == 1


@extended
def test_a_schedule_can_change_on_resume_and_no_other_can_come():
    train("ppo", SCHEDULED, stop_at=60)
    with pytest.raises(rlx.UsageError, match="start cannot change"):
        resume("run", "env.schedules.start=1")
    resume("run", "env.schedules.wind=5")
    assert column("run", "train/info/wind")[1:] == [5, 5, 5]


def test_a_callback_that_only_looks_changes_nothing(monkeypatch):
    monkeypatch.setattr(curricula, "seen", seen := [])
    train("ppo", WINDY, "callbacks=[tests.curricula:Watching]")
    assert_same_run("run", train("ppo", WINDY, folder="plain").path)
    events = "log 60, eval 100, log 120, log 180, eval 200, eval 240, log 240"
    assert ", ".join(f"{event} {step}" for event, step, _ in seen) == events
    assert seen[1][2]["eval/return"] == column("run", "eval/return")[0]


def test_a_callback_finishes_a_run_for_good():
    run = train("ppo", "callbacks=[{_target_:tests.curricula:Finishing,at:120}]")
    assert (run.status, run.step) == ("finished", 120)
    assert {"eval/return", "loss/actor"} <= rows("run")[-1].keys()
    assert resume("run").step == 120


def test_stop_at_finishes_a_run_which_a_report_counts_with_its_steps():
    options = "env=tests.toys:Constant eval.stop_at=5"
    run = train("ppo", options, folder="r/0")
    assert (run.status, run.step) == ("finished", 100)
    assert {"eval/return", "loss/actor"} <= rows("r/0")[-1].keys()
    (group,) = compare([Path("r")]).tasks[0].groups
    assert (len(group.counted()), group.steps(), group.finished_early()) == (1, 100, 1)
    assert resume("r/0").step == 100
    assert resume("r/0", "eval.stop_at=5.5").step == 240
    assert compare([Path("r")]).tasks[0].groups[0].finished_early() == 0


@extended
def test_a_rate_that_a_callback_sets_stays():
    train("sac", BUSY)
    rates = column("run", "rate/actor_lr")
    assert rates[0] > rates[1] > 0.002 == rates[-1] == rates[-2]


class Misspelt:
    def on_log(self, run, row): ...
    def on_step(self, run, row): ...


class WithFile:
    def __init__(self):
        with Path("notes.txt").open("a") as self.file:
            self.file.write("begun")

    def on_log(self, run, row): ...


def doing(action):
    class Doing:
        def on_log(self, run, row):
            action(run)

    return Doing


@extended
@pytest.mark.parametrize(
    ("callback", "options", "message"),
    [
        (Misspelt, "", "never call .*on_step"),
        (dict, "", "must be a class with on_log"),
        (WithFile, "", "file"),
        (doing(lambda run: run.envs.set_attr("wnid", 1)), "", "Did you mean 'wind'"),
        (doing(lambda run: run.envs.set_attr("gust", 1)), "", "is a method"),
        (doing(lambda run: run.envs.call("gust", object())), "", "Checkpoints must hold"),
        (doing(lambda run: run.envs.set_attr("wind", 1)), "env.schedules.wind=1", "sets 'wind'"),
        (doing(lambda run: run.envs.call("wind")), "ray.actors=1", "Ray actors"),
        (doing(lambda run: run.log("step", 1)), "", "a key that rlx does not use"),
        (doing(lambda run: run.log("a", [1, 2])), "", "takes one number"),
        (doing(lambda run: run.agent.rates.set("lr", 1)), "", "no rate 'lr'"),
    ],
)
def test_a_callback_that_cannot_work_is_refused(callback, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        with_callback(callback, options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("env.schedules.wnid=1", "Did you mean 'wind'"),
        ("env.schedules.wind=lineal:0:1", "Did you mean 'linear'"),
        ("eval.env.schedules.wind=linear:0:1", "must be a number"),
        ("eval.stop_at=1 eval.every=0", "needs evaluations"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_the_run(options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train("sac", WINDY, options)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "options",
    [
        "",
        pytest.param("env.action_repeat=3", marks=extended),
        pytest.param("env.workers=2", marks=slow),
    ],
)
def test_the_sums_of_a_rewards_parts_add_up_to_the_return(options):
    train("ppo", SCHEDULED, "log.info=parts", options, stop_at=100)
    resume("run")
    for kind in ("train", "eval"):
        parts = [column("run", f"{kind}/info_sum/parts.{name}") for name in ("distance", "effort")]
        assert np.sum(parts, 0) == pytest.approx(column("run", f"{kind}/return"))
    assert column("run", "train/info_sum/parts.effort")[-1] < 0
