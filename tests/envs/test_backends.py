"""`env.backend=native` and `envpool`, held against Gymnasium's own single envs."""

import gymnasium as gym
import numpy as np
import pytest

import rlx
from tests.envs.test_batched import NOT_EXACT, collected
from tests.helpers import assert_same_run, built, column, resume, small, train

pytestmark = pytest.mark.extended

BACKENDS = ["native", "envpool"]
GAME = "env=ALE/Breakout-v5 env.max_episode_steps=60 model.vision.channels=[2,2,2]"
NOT_STICKY = "env.kwargs.repeat_action_probability=0.0"


@pytest.mark.parametrize("backend", BACKENDS)
def test_cartpole_follows_its_equations_across_resets(backend):
    steps, _, row = collected("dqn", f"env.backend={backend} env.num_envs=4", 80)
    obs, following, ends = steps["obs"], steps["next_obs"], steps["terminated"] | steps["truncated"]
    assert np.allclose(following[..., ::2], obs[..., ::2] + 0.02 * obs[..., 1::2], atol=1e-6)
    assert np.array_equal(following[..., 1] > obs[..., 1], steps["action"][..., 0] == 1)
    assert np.array_equal(steps["first"][1:], ends[:-1])
    assert abs(obs[steps["first"]]).max() <= 0.05
    assert steps["terminated"].any()
    assert steps["truncated"].any()
    assert (steps["reward"] == 1).all()
    assert row["train/length"] == row["train/return"] <= 17


def played(backend, options, count):
    """The frames, rewards and returns of one game under fixed actions."""
    arguments = small("dqn", GAME, f"env.backend={backend} env.num_envs=1", options)
    with built(arguments) as parts:
        envs, actions = parts.envs, np.random.default_rng(0).integers(4, size=(count, 1, 1))
        chunk = envs.spec.columns(count, 1)
        for time, action in enumerate(actions.astype(np.float32)):
            envs.step(action, chunk, time)
        return envs.adapter.describe(), chunk, envs.stats.report()


@pytest.mark.parametrize("colours", ["grayscale", "rgb"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_atari_has_the_same_preprocessing_or_says_how_it_differs(
    backend, colours, capsys, monkeypatch
):
    # All but never sticky, and so with no random start.
    options = f"env.kwargs.repeat_action_probability=1e-12 env.kwargs.obs_type={colours}"
    if backend == "envpool":
        usual = gym.wrappers.AtariPreprocessing
        monkeypatch.setattr(
            gym.wrappers, "AtariPreprocessing", lambda env, _, *a, **k: usual(env, 1, *a, **k)
        )
    spaces, expected, _ = played("auto", options, 70)
    capsys.readouterr()
    own_spaces, actual, _ = played(backend, options, 70)
    assert {"native": "last frame", "envpool": "one no-op"}[backend] in capsys.readouterr().err
    assert str(own_spaces) == str(spaces)
    assert expected["truncated"].sum() == 1
    for name in ("obs", "reward", "first", "truncated", "terminated"):
        assert np.array_equal(actual[name], expected[name]), name


@pytest.mark.parametrize("backend", BACKENDS)
def test_atari_logs_raw_scores_and_learns_from_clipped_ones(backend):
    _, chunk, row = played(backend, "env=ALE/SpaceInvaders-v5 env.max_episode_steps=300", 300)
    assert chunk["reward"].max() == 1
    assert row["train/return"] >= 5 * chunk["reward"].sum()


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("dqn", f"{GAME} env.backend=native"),
        ("dqn", f"{GAME} env.backend=envpool {NOT_STICKY}"),
        ("sac", "env=Hopper env.backend=envpool env.max_episode_steps=25"),
        ("cem", "env.backend=envpool steps=400"),
    ],
)
def test_a_replay_resumes_exactly(algo, options, capsys):
    options += " eval.episodes=1 eval.max_steps=5"
    train(algo, options, stop_at=170)
    run = resume("run")
    assert_same_run(run.path, train(algo, options, folder="unbroken").path)
    assert " exact" not in capsys.readouterr().err
    assert rlx.evaluate(run)["return_mean"] == column(run, "eval/return")[-1]


@pytest.mark.parametrize(
    "options",
    [GAME, "env=Go1JoystickFlatTerrain-v1 model.actor_obs=[state] log.info=[reward_pose]"],
)
def test_envpool_says_when_it_cannot_replay(options, capsys):
    train("ppo", options, "env.backend=envpool steps=40 eval.every=0")
    assert NOT_EXACT in capsys.readouterr().err


def test_envpool_has_a_time_limit_where_its_env_ignores_one():
    options = "env=Catch-v0 env.backend=envpool env.num_envs=2 env.images=none"
    cut, _, _ = collected("dqn", f"{options} env.max_episode_steps=3", 20)
    assert np.flatnonzero(cut["truncated"][:, 0])[:3].tolist() == [2, 5, 8]
    assert not cut["terminated"].any()
    whole, _, _ = collected("dqn", f"{options} env.max_episode_steps=9", 20)
    assert np.flatnonzero(whole["terminated"][:, 0])[:2].tolist() == [8, 17]


def test_an_evaluation_on_envpool_ends_without_a_time_limit(monkeypatch):
    monkeypatch.setattr("rlx.envs.evaluation.DEFAULT_CAP", 5)
    run = train("dqn", "env=CliffWalking-v1 env.backend=envpool env.max_episode_steps=null")
    assert column(run, "eval/length")[-1] == 5


def test_a_policy_from_envpool_can_be_scored_on_gymnasiums_env():
    run = train("ppo", "env=HalfCheetah env.backend=envpool steps=40")
    assert rlx.evaluate(run, "env.backend=auto")["lengths"] == rlx.evaluate(run)["lengths"]
