"""Envs of which only one instance can be open, or whose instances share a simulator."""

from pathlib import Path

import pytest

import rlx
from tests.helpers import (
    assert_identical,
    assert_same_run,
    awkward,
    column,
    record,
    resume,
    saved,
    train,
)

ENVS = ["Exclusive", "OneWorld", "OneWorld env.kwargs.disconnects=true"]
OFF_BEAT = "algo.rollout_steps=7 eval.every=14"  # No iteration ends with an episode.


@pytest.mark.parametrize("env", ENVS)
def test_evaluation_uses_the_training_env_and_changes_no_weight(env, capsys):
    train("ppo", awkward(env, OFF_BEAT))
    assert "evaluation uses the training env" in capsys.readouterr().err
    assert set(column("run", "train/length")) == set(column("run", "eval/length")) == {5}
    unevaluated = train("ppo", awkward(env, OFF_BEAT, "eval.every=0"), folder="other")
    assert_identical(saved("run")["agent"]["policy"], saved(unevaluated.path)["agent"]["policy"])


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_it_waits_for_the_end_of_an_episode_and_resumes_exactly(algo, calls):
    options = awkward(
        "Exclusive",
        OFF_BEAT if algo == "ppo" else "eval.every=14 algo.update_every=1",
        "log.every=7",
    )
    unbroken = train(algo, options, "steps=70", folder="unbroken")
    assert [row["step"] for row in unbroken.metrics() if "eval/return" in row] == [
        15,
        30,
        45,
        60,
        70,
    ]
    assert set(calls) == {0, 5}  # The steps at which it was reset.
    train(algo, options, "steps=70", stop_at=14)
    assert_same_run(resume("run").path, unbroken.path)


def test_the_key_makes_any_env_evaluate_in_its_training_instance_from_a_fresh_state():
    train("ppo", awkward("Levels", "eval.in_training_env=true"))
    assert column("run", "eval/return") == [-1.5] * 3
    assert column("run", "train/return") == [-2.5, -6.5, -10.5]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("OneWorld env.num_envs=2", "env.workers=2"),
        ("Exclusive eval.env.kwargs.g=1", "Remove eval.env.kwargs"),
        ("Exclusive eval.in_training_env=false", "Set eval.in_training_env=true"),
        ("Steps eval.in_training_env=true env.workers=1", "env.workers=0"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start_with_a_remedy(options, remedy):
    with pytest.raises(rlx.UsageError, match=remedy):
        train("ppo", awkward("Steps"), f"env=tests.awkward:{options}")
    assert list(Path().iterdir()) == []


@pytest.mark.extended
def test_copies_that_share_a_simulator_work_in_processes_of_their_own():
    train("ppo", awkward("OneWorld", "env.num_envs=2 env.workers=2"))
    assert set(column("run", "train/length")) == {5}


def test_a_failure_in_evaluation_saves_first(monkeypatch):
    options = awkward("FailsInEvaluation", "eval.env.kwargs.is_evaluation=true")
    with pytest.raises(ZeroDivisionError):
        train("dqn", options)
    assert (record("run")["status"], saved("run")["step"]) == ("failed", 20)
    monkeypatch.setenv("TOY_MENDED", "1")
    assert_same_run(resume("run").path, train("dqn", options, folder="unbroken").path)
