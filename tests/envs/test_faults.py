"""A faulty env gets a quick refusal that names the cause."""

import re
from pathlib import Path

import pytest

import rlx
from tests.helpers import assert_same_run, record, resume, saved, small, train

FAULTY = "env=tests.toys:Faulty"


@pytest.mark.parametrize(
    ("kwargs", "status", "message"),
    [
        ("fault:nan_obs,at:3", 1, r"env 0 .*step 3 of an episode: observation holds NaN"),
        (
            "fault:inf_reward,at:9",
            1,
            r"env 0 .*step 2 of an episode: the reward is inf.\n.*step 16 of",
        ),
        ("fault:vector", 2, "reward must be a single number"),
        ("fault:shape", 2, r"shape \(2,\), and its space says \(3,\)"),
        ("fault:none", 2, "observation is a str"),
        ("fault:range,obs:discrete", 2, "outside its space of 5 values from 10"),
        ("fault:old_step", 2, "step must return .* old Gym API"),
        ("fault:old_reset", 2, r"reset must return \(observation, info\)"),
        ("fault:vast", 1, "diverged: loss/critic is NaN or infinite"),
    ],
)
def test_a_bad_value_is_named_without_a_traceback(kwargs, status, message, cli):
    result, _, err = cli("train", small("sac", FAULTY, f"env.kwargs={{{kwargs}}}"))
    assert result == status
    assert re.search(message, err), err
    assert "Traceback" not in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("env=tests.toys:NoSeed", "reset takes no seed"),
        ("env=tests.toys:NotAnEnv", "not a gymnasium.Env"),
        ("env=tests.toys:Spaces env.kwargs.obs=text", r"observation\['name'\] has a Text space"),
        ("env=tests.toys:Spaces env.kwargs.action=infinite", r"action\[1\] has an infinite"),
        ("env=tests.toys:Spaces env.kwargs.lenght=3", "no 'lenght'. Did you mean 'length'"),
        ("env=Pendulum env.kwargs.gg=3", "no 'gg'. Did you mean 'g'"),
        (FAULTY, "required positional argument: 'fault'"),
        ("env.wrappers=[gymnasium.wrappers.Autoreset]", "Remove the Autoreset wrapper"),
        ("env.wrappers=[tests.toys:Unsavable]", "level is a object, which a checkpoint cannot"),
        ("env.wrappers=[tests.toys:Curiculum]", "Did you mean 'Curriculum'"),
        ("eval.env.id=MountainCarContinuous", "The evaluation env has other spaces"),
        ("eval.env.num_envs=3", "eval.env.num_envs cannot be set"),
        ("algo=dqn env=tests.toys:Spaces env.kwargs.action=huge", "1,048,576 combinations"),
    ],
)
def test_an_unusable_env_is_refused_before_any_folder_is_made(options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train("sac", options)
    assert list(Path().iterdir()) == []


def test_an_env_that_raises_shows_its_traceback_and_the_run_resumes(cli, monkeypatch):
    options = FAULTY, "env.kwargs={fault:raises,at:70} checkpoint.every=50"
    status, _, err = cli("train", small("sac", *options), "hydra.run.dir=run")
    assert status == 1
    assert re.search(r"toys.py.*the simulator fell over\nRaised by env 0 ", err, re.DOTALL)
    assert (record("run")["status"], saved("run")["step"]) == ("failed", 100)

    monkeypatch.setenv("TOY_MENDED", "1")
    assert resume("run").status == "finished"
    assert_same_run("run", train("sac", *options, folder="unbroken").path)


def test_a_nan_reaches_neither_the_checkpoint_nor_the_normaliser():
    options = "env.kwargs={fault:nan_obs,at:70} checkpoint.every=50 model.normalize_obs=true"
    with pytest.raises(rlx.RunError, match="NaN"):
        train("sac", FAULTY, options)
    policy = saved("run")["agent"]["policy"]
    assert policy["features.moments.count"] == 100
    assert all(tensor.isfinite().all() for tensor in policy.values())


def test_a_diverged_run_saves_nothing_even_with_logging_off():
    options = "env.kwargs={fault:vast,at:60} checkpoint.every=50 log.every=0 eval.every=0"
    with pytest.raises(rlx.RunError, match="diverged"):
        train("sac", FAULTY, options)
    assert saved("run")["step"] == 100
