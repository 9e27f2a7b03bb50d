"""Demonstrations in replay."""

import numpy as np
import pytest
import torch

from tests.helpers import built, small, train_to_budget

pytestmark = pytest.mark.extended
COUNTING = "env=tests.toys:Counting demos=demos.npz algo.gamma=0.5 algo.batch_size=200"


@pytest.fixture(autouse=True)
def _demos():
    """Two episodes as Counting shows them, numbered 100 and 101, that pay 10 times as much."""
    obs = np.array([[episode, step] for episode in (100, 101) for step in range(3)])
    step = obs[:, 1] + 1
    fields = {"action": np.zeros(6), "reward": 10 * step, "terminated": step == 3}
    np.savez("demos.npz", obs=obs, next_obs=obs + np.array([0, 1]), **fields)


def filled(algo, *options):
    with built(small(algo, *options, "algo.learning_starts=1000")) as parts:
        train_to_budget(parts.learner)
    return parts.learner.buffer


@pytest.mark.parametrize("buffer", ["replay", "prioritized"])
def test_demonstrations_survive_the_rings_wrap_and_fold_within_their_episodes(buffer):
    options = f"buffer={buffer} buffer.capacity=12 buffer.n_step=2 +algo.n_step_coef=1"
    batch = filled("ddpg", COUNTING, options).sample()
    episode, step = batch.obs.T
    assert torch.equal(batch.is_demo, episode >= 100)
    assert (len(batch.obs[batch.is_demo].unique(dim=0)), episode.min()) == (6, 38)
    scale, is_last = 1 + 9 * batch.is_demo, step == 2
    assert torch.equal(batch.reward, scale * torch.where(is_last, 3, step + 1 + 0.5 * (step + 2)))
    assert torch.equal(batch.discount, 0.25 * (step == 0))
    assert torch.equal(batch.next_obs[:, 1], (step + 2).clamp(max=3))
    short = batch.one_step
    assert torch.equal(short.reward, scale * (step + 1))
    assert torch.equal(short.discount, 0.5 * ~is_last)
    assert torch.equal(short.next_obs, batch.obs + torch.tensor([0, 1]))


def test_a_demonstrations_priority_has_its_bonus():
    options = (
        "buffer=prioritized buffer.capacity=12 buffer.alpha=1 buffer.beta=1 buffer.demo_bonus=3"
    )
    replay = filled("ddpg", COUNTING, options)
    replay.update_priorities(torch.ones(len(replay.sample().reward)))
    batch = replay.sample()
    assert batch.is_demo.float().mean() == pytest.approx(6 * 4 / (6 * 4 + 12), abs=0.01)
    torch.testing.assert_close(batch.weight, torch.where(batch.is_demo, 0.25, 1))


@pytest.mark.parametrize("buffer", ["replay", "prioritized"])
def test_a_demo_batch_comes_on_top_of_each_batch(buffer):
    replay = filled("ddpg_bc", COUNTING, f"buffer={buffer}")
    replay.update_priorities(torch.rand(len(replay.sample().reward)))
    batch = replay.sample()
    assert (batch.obs[:, 0] >= 100).tolist() == batch.is_demo.tolist() == [False] * 200 + [True] * 4
    assert batch.weight[200:].tolist() == [1] * 4


@pytest.mark.parametrize("algo", ["sacfd", "ddpg_bc"])
def test_nested_demonstrations_are_relabelled_within_their_own_episodes(algo):
    path = np.array([[5 + 0.6 * step, 5] for step in range(5)], np.float32)
    goal = np.full((4, 2), -7.0)
    nested = {"obs/achieved_goal": path[:-1], "next_obs/achieved_goal": path[1:]}
    nested |= {"obs/desired_goal": goal, "next_obs/desired_goal": goal}
    np.savez(
        "reach.npz", **nested, action=np.zeros((4, 2)), reward=-np.ones(4), terminated=np.zeros(4)
    )
    options = "env=tests.toys:Reach demos=reach.npz buffer=[prioritized,her] buffer.n_step=2"
    options += " algo.gamma=0.5 algo.batch_size=6000" + " algo.demo_batch_size=99" * (
        algo == "ddpg_bc"
    )
    batch = filled(algo, options).sample()
    here, wanted = (batch.obs[key][batch.is_demo, 0] for key in ("achieved_goal", "desired_goal"))
    ahead, has_two = ((wanted - here) / 0.6).round(), here < 6.5
    assert set(ahead[wanted > 0].tolist()) == {1, 2, 3, 4}
    assert (wanted == -7).any()
    expected = -1.0 * (ahead != 1) - 0.5 * (ahead != 2) * has_two
    assert torch.equal(batch.reward[batch.is_demo], expected)
    for view in (batch, batch.one_step or batch):
        assert torch.equal(view.next_obs["desired_goal"], batch.obs["desired_goal"])
    if batch.one_step:
        assert torch.equal(batch.one_step.reward[batch.is_demo], -1.0 * (ahead != 1))


def test_a_reward_model_pays_each_step_of_a_window_before_the_fold(monkeypatch):
    monkeypatch.setattr("rlx.addons.gail.GAIL.reward", lambda _, steps: 100 + steps.next_obs[:, 1])
    batch = filled("ddpg", COUNTING, "addon=gail buffer.n_step=2").sample()
    step = batch.obs[:, 1]
    assert batch.is_demo is None
    assert torch.equal(batch.reward, 101 + step + 0.5 * (102 + step) * (step < 2))


def test_a_reward_model_sees_one_shape_however_a_batch_is_split(monkeypatch):
    shapes = set()

    def reward(_, steps):
        shapes.add(steps.reward.shape)
        return 2 * steps.reward

    monkeypatch.setattr("rlx.addons.gail.GAIL.reward", reward)
    replay = filled("ddpgfd", COUNTING, "addon=gail buffer.n_step=1")
    for batch in (replay.sample() for _ in range(5)):
        assert torch.equal(batch.reward, 2 * (batch.obs[:, 1] + 1) * (1 + 9 * batch.is_demo))
    assert shapes == {(200,)}


def test_new_goals_can_be_where_the_demonstrations_ended():
    path = np.array([[50, 5], [60, 5], [70, 5]], np.float32)
    nested = {"obs/achieved_goal": path[:-1], "next_obs/achieved_goal": path[1:]}
    nested |= dict.fromkeys(["obs/desired_goal", "next_obs/desired_goal"], np.zeros((2, 2)))
    flags = {"reward": -np.ones(2), "terminated": np.zeros(2)}
    np.savez("reach.npz", **nested, **flags, action=np.zeros((2, 2)))
    options = "env=tests.toys:Reach demos=reach.npz buffer=her buffer.n_step=1 buffer.relabel=0.5"
    batch = filled("sac", f"{options} +buffer.demo_goals=0.4 algo.batch_size=6000").sample()
    is_theirs = batch.obs["desired_goal"][~batch.is_demo, 0] == 70
    assert is_theirs.float().mean() == pytest.approx(0.5 * 0.4, abs=0.02)
    assert (batch.reward[~batch.is_demo][is_theirs] == -1).all()
