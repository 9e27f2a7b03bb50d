"""Atari, MinAtar and Box2D: standard settings, and episodes that depend on their seed alone."""

import numpy as np
import pytest

import rlx
from rlx.config.compose import TrainCommand
from rlx.core.run_config import EnvConfig
from rlx.envs.make import make_env
from tests.helpers import assert_same_run, built, resume, small, train

pytestmark = pytest.mark.extended
slow = pytest.mark.slow
TINY = "model.vision.channels=[2,2,2] model.vision.width=8 eval.every=0 env.num_envs=1"


def make(name, *options):
    values = TrainCommand([f"env={name}", "preset=none", *options]).job().values
    return make_env(EnvConfig.parse(values["env"]), 0)


def play(env, seed, action_seed, steps=150):
    env.action_space.seed(action_seed)
    seen = [np.array(env.reset(seed=seed)[0])]
    for _ in range(steps):
        obs, _, *ends, _ = env.step(env.action_space.sample())
        seen.append(np.array(obs))
        if any(ends):
            break
    return np.array(seen)


@pytest.mark.parametrize(
    "name",
    [
        "ALE/Breakout-v5",
        "minatar/seaquest",
        "BipedalWalker",
        "LunarLander",
        *(pytest.param(f"ALE/{game}-v5", marks=slow) for game in ("Pong", "Seaquest", "Qbert")),
        pytest.param("SpaceInvadersNoFrameskip-v4", marks=slow),
        pytest.param("CarRacing", marks=slow),
    ],
)
def test_an_episode_depends_on_its_seed_and_not_on_those_before(name):
    expected, used = play(make(name), 1, 0), make(name)
    assert not np.array_equal(play(used, 2, 0), expected)
    for seed in range(3):
        play(used, seed, seed + 5, steps=40 + seed)
        assert np.array_equal(play(used, 1, 0), expected)


def test_minatar_forgets_its_sticky_action():
    env, firsts = make("MinAtar/Breakout-v0", "env.kwargs.sticky_action_prob=1"), []
    for last in (0, 1):
        env.unwrapped.game.last_action = last
        firsts.append(play(env, 0, 0, steps=2))
    assert np.array_equal(*firsts)


def test_atari_frames_are_skipped_and_stacked_and_only_learning_sees_clipped_rewards():
    options = "env=ALE/SpaceInvaders-v5 env.max_episode_steps=200 algo.rollout_steps=200"
    with built(small("ppo", TINY, options)) as parts:
        chunk = parts.collector.collect(parts.learner.clock)
        report = parts.learner.report()
    assert (chunk["obs"].shape, chunk["obs"].dtype) == ((200, 1, 4, 1, 84, 84), np.uint8)
    assert (chunk["reward"].max(), report["train/length"]) == (1, 200)
    assert report["train/return"] >= 5 * chunk["reward"].sum()


@pytest.mark.parametrize(
    ("options", "share"), [([], 0.25), (["env.kwargs.repeat_action_probability=0"], 0)]
)
def test_atari_actions_stick_for_a_quarter_of_the_frames(options, share, monkeypatch):
    env, played = make("ALE/Pong-v5", *options), []
    env.reset(seed=0)
    step = env.unwrapped.step
    monkeypatch.setattr(env.unwrapped, "step", lambda action: played.append(action) or step(action))
    for index in range(400):
        env.step(index % 6)
    assert len(played) == 1600
    assert np.mean(np.array(played[::4]) != np.arange(400) % 6) == pytest.approx(share, abs=0.06)


def test_atari_with_sticky_actions_resumes_exactly(capsys):
    options = f"env=ALE/Pong-v5 {TINY} env.max_episode_steps=50 steps=160"
    train("dqn", options, stop_at=100)
    assert_same_run(resume("run").path, train("dqn", options, folder="unbroken").path)
    assert "not exact" not in capsys.readouterr().err


def test_preprocessing_can_be_left_to_the_user():
    assert make("ALE/Pong-v5", "env.preprocess=false").observation_space.shape == (210, 160, 3)
    assert make("ALE/Pong-v5", "env.kwargs.obs_type=ram").observation_space.shape == (128,)
    with pytest.raises(rlx.UsageError, match=r"env\.preprocess=false"):
        make("ALE/Pong-v5", "env.wrappers=[gymnasium.wrappers.AtariPreprocessing]")
