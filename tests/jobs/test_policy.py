"""`rlx.load`, `rlx.train` as a function, and `init_from`."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import rlx
from rlx.core.run_config import RunConfig
from rlx.envs.make import make_env
from rlx.utils.randomness import Stream, derive_seed
from tests.helpers import (
    TIERED,
    assert_identical,
    record,
    rows,
    saved,
    small,
    train,
)


@pytest.mark.parametrize("algo", TIERED)
def test_a_loaded_policy_earns_what_evaluation_logged(algo):
    run = train(algo, "model.normalize_obs=true env.frame_stack=3")
    policy = rlx.load(run.path)
    env = make_env(RunConfig.parse(record(run.path)["started_with"]).env, 0)
    total, skills = 0.0, range(policy.skills) or [None]
    for skill, episode in itertools.product(skills, range(2)):
        observation, _ = env.reset(seed=derive_seed(0, Stream.EVAL_EPISODE, episode))
        policy.reset()
        ends, reward = [False], None
        while not any(ends):
            observation, reward, *ends, _ = env.step(
                policy.act(observation, reward=reward, skill=skill)
            )
            total += reward
    assert total / 2 / len(skills) == pytest.approx(rows(run.path)[-1]["eval/return"], rel=1e-9)


def test_loading_needs_neither_the_env_nor_the_buffer(monkeypatch):
    train("sac", "env=tests.toys:Spaces")
    monkeypatch.delattr("tests.toys.Spaces")
    for segment in Path("run").rglob("*.npz"):
        segment.unlink()
    policy = rlx.load("run")
    assert policy.act([0, 0, 0]).shape == (2,)
    with pytest.raises(rlx.UsageError, match=r"shape \(3, 2\)"):
        policy.act(np.zeros((3, 2)))


def test_training_and_loading_leave_the_callers_process_as_it_was():
    def draw():
        return random.random(), np.random.rand(), torch.rand(()).item(), torch.get_num_threads()

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    seed()
    expected = draw()
    seed()
    rlx.load(train("sac", "threads=3").path)
    assert draw() == expected


def test_a_callback_sees_every_row_and_cannot_disturb_the_run():
    seen = []

    def callback(row):
        seen.append(dict(row))
        row.clear()
        torch.rand(3)

    run = rlx.train(*small("sac"), callback=callback)
    assert seen == run.metrics()
    assert rows(run.path) == rows(train("sac").path)


def test_init_from_takes_the_weights_and_warms_up_with_them():
    source = saved(train("td3", "model.normalize_obs=false", folder="source").path)["agent"]
    train("td3", "init_from=source seed=1 steps=20 algo.noise_std=0")
    agent = saved("run")["agent"]
    for name in ("policy", "critic", "target_actor", "target_critic"):
        assert_identical(agent[name], source[name])
    assert agent["updates"] == 0
    assert not agent["critic_optimizer"]["mean"][0].any()
    with np.load(next(Path("run").rglob("*.npz"))) as held:
        played = rlx.load("source").act(held["obs"][3, 1]) / 2
        assert played == pytest.approx(held["action"][3, 1], abs=1e-6)


def test_init_from_keeps_a_starting_value_that_this_run_sets():
    source = saved(train("sac", folder="source").path)["agent"]["temperature"]["log_alpha"]
    assert (
        saved(train("sac", "init_from=source steps=20").path)["agent"]["temperature"]["log_alpha"]
        == source
        != 0
    )
    run = train("sac", "init_from=source steps=20 algo.alpha=0.01", folder="cool")
    assert saved(run.path)["agent"]["temperature"]["log_alpha"].exp() == pytest.approx(0.01)


def test_init_from_restarts_noise_that_is_set_anew_and_refuses_another_support():
    train("rainbow", folder="source")
    train("rainbow", "init_from=source steps=20 algo.noise_sigma=0.04")
    assert saved("run")["agent"]["policy"]["network.encoder.0.weight_sigma"].unique() == 0.02
    with pytest.raises(rlx.UsageError, match=r"trained with algo\.support=\[-10, 10\]"):
        train("rainbow", "init_from=source algo.support=[0,100]", folder="wider")


def test_init_from_can_take_the_encoder_alone_from_another_algorithm():
    source = saved(train("sac", folder="source").path)["agent"]["policy"]
    train("td3", "init_from=source/checkpoints/240 init_part=encoder steps=20")
    agent, key = saved("run")["agent"], "encoder.0.weight"
    assert torch.equal(agent["policy"][f"network.{key}"], source[f"network.{key}"])
    assert torch.equal(agent["target_actor"][f"copy.{key}"], source[f"network.{key}"])


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("sac", "model.hidden=[8]", r"is \(16, 3\) there and \(8, 3\) here"),
        ("sac", "model.activation=tanh", "model.activation=relu"),
        ("sac", "model.normalize_obs=true", "moments.mean is absent there"),
        ("sac", "env=MountainCarContinuous", "other spaces"),
        ("td3", "", "init_part=encoder takes its encoder"),
    ],
)
def test_weights_that_do_not_fit_are_refused(algo, options, message):
    train("sac", "steps=30", folder="source")
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, "init_from=source", options)
    assert not Path("run").exists()
