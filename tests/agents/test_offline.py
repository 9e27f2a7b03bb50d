"""TD3+BC, ReBRAC, IQL and CQL: their updates, and going on from them in the env."""

import pytest
import torch
from torch.distributions import Categorical, Normal
from torch.nn.functional import huber_loss, log_softmax, mse_loss, one_hot

import rlx
from tests.agents.updates import ROWS, agent_of, assert_loss, each_q, random_batch, updated
from tests.helpers import (
    assert_identical,
    assert_same_run,
    built,
    column,
    defaults,
    resume,
    small,
    train,
)

TWO_DIMENSIONS = "env=Swimmer algo.actor_every=1"


def smoothed_target_action(old, batch):
    action = old["target_actor"](batch.next_obs).tanh()
    return (action + (0.2 * torch.randn(action.shape)).clamp(-0.5, 0.5)).clamp(-1, 1)


def test_td3_bc_weighs_q_by_its_own_size_and_averages_the_squares():
    agent = agent_of("td3_bc", TWO_DIMENSIONS)
    old, metrics = updated(agent, batch := random_batch(agent))
    action = old["policy"](batch.obs)
    q = each_q(agent.critic, batch.obs, action)[0]  # After its own step.
    loss = -2.5 / q.abs().mean().item() * q.mean() + mse_loss(action, batch.action)
    assert_loss(metrics, "actor", loss, old["policy"])


def test_rebrac_penalises_both_the_target_and_the_actor():
    agent = agent_of("rebrac", TWO_DIMENSIONS, "algo.bc_coef=0.3 algo.critic_bc_coef=0.7")
    known = torch.arange(ROWS) % 3 > 0
    batch = random_batch(agent, next_action=torch.rand(ROWS, 2), has_next_action=known)
    old, metrics = updated(agent, batch)
    action = smoothed_target_action(old, batch)
    next_q = torch.min(*each_q(old["target_critic"].copy, batch.next_obs, action))
    next_q[known] -= 0.7 * (action - batch.next_action)[known].norm(dim=1) ** 2
    y = batch.reward + batch.discount * next_q
    losses = [mse_loss(q, y) for q in each_q(old["critic"], batch.obs, batch.action)]
    assert_loss(metrics, "critic", sum(losses) / 2, old["critic"])

    action = old["policy"](batch.obs)
    q = torch.min(*each_q(agent.critic, batch.obs, action))
    loss = 0.3 * (action - batch.action).norm(dim=1) ** 2 - q / q.abs().mean().item()
    assert_loss(metrics, "actor", loss.mean(), old["policy"])
    assert ("LayerNorm" in str(agent.critic), "LayerNorm" in str(agent.policy)) == (True, False)


@pytest.mark.parametrize("env", ["Swimmer", "Acrobot"])
def test_iql_fits_an_expectile_and_clones_by_advantage(env):
    agent = agent_of("iql", f"env={env} algo.beta=30 algo.max_weight=20")
    old, metrics = updated(agent, batch := random_batch(agent))
    outputs, action = old["policy"].network(batch.obs), batch.action
    if env == "Acrobot":
        log_prob = Categorical(logits=outputs).log_prob(action[:, 0])
        action = one_hot(action[:, 0].long(), 3).float()
    else:
        log_prob = (
            Normal(outputs.tanh(), old["policy"].product.spread.exp()).log_prob(action).sum(1)
        )
    u = torch.min(*each_q(old["target"].copy, batch.obs, action)) - old["value"](batch.obs)[:, 0]
    assert_loss(metrics, "value", ((0.7 - (u < 0).float()).abs() * u**2).mean(), old["value"])
    y = batch.reward + batch.discount * old["value"](batch.next_obs)[:, 0].detach()
    losses = [mse_loss(q, y) for q in each_q(old["critic"], batch.obs, action)]
    assert_loss(metrics, "critic", sum(losses) / 2, old["critic"])
    weight = (30 * u.detach()).exp()
    assert_loss(metrics, "actor", -(weight.clamp(max=20) * log_prob).mean(), old["policy"])
    for (after, source), before in zip(
        agent.target.pairs_with_source(), old["target"].parameters(), strict=True
    ):
        torch.testing.assert_close(after, 0.995 * before + 0.005 * source)


def test_cql_adds_the_cross_entropy_of_the_datas_action_to_dqns_loss():
    agent = agent_of("cql", "env=Acrobot algo.cql_coef=0.6 algo.double=false")
    old, metrics = updated(agent, batch := random_batch(agent))
    q, taken = old["policy"].network(batch.obs, None, False)[..., 0], batch.action.long()
    y = batch.reward + batch.discount * old["target"](batch.next_obs, None, False).amax((1, 2))
    loss = huber_loss(q.gather(1, taken)[:, 0], y) - 0.6 * log_softmax(q, 1).gather(1, taken).mean()
    assert_loss(metrics, "critic", loss, old["policy"])


@pytest.mark.parametrize(("n_step", "options"), [(1, ""), (3, ""), (3, "buffer=prioritized")])
def test_the_next_action_is_the_one_taken_at_next_obs(n_step, options):
    with built(small("rebrac", f"buffer.n_step={n_step} algo.batch_size=300", options)) as parts:
        batch, demos = parts.learner.buffer.sample(), parts.learner.buffer._demos.storage
    steps = demos.read(demos.span())
    taken = {tuple(o[0]): a.item() for o, a in zip(steps["obs"], steps["action"], strict=True)}
    expected = [taken.get(tuple(obs)) for obs in batch.next_obs.numpy()]
    pairs = zip(batch.next_action, batch.has_next_action, strict=True)
    assert [action.item() if is_known else None for action, is_known in pairs] == expected
    assert None in expected


def test_rlpd_takes_half_of_each_batch_from_the_data():
    config = defaults("rlpd")["algo"]
    assert config["batch_size"] == config["demo_batch_size"] == 128
    agent = agent_of(
        "rlpd", "env=Swimmer algo.actor_every=1 algo.alpha=2 algo.backup_entropy=false"
    )
    _, metrics = updated(agent, batch := random_batch(agent))
    shortfall = -0.5 * 2 - metrics["entropy"]
    assert metrics["loss/alpha"] == pytest.approx(-torch.tensor(2).log().item() * shortfall, 1e-4)
    targets = []
    for log_alpha in (0.0, 5.0):  # The TD target does not depend on it.
        agent.temperature.log_alpha.detach().fill_(log_alpha)
        torch.manual_seed(0)
        targets.append(agent.td_target(batch))
    assert torch.equal(*targets)


@pytest.mark.parametrize(
    ("algo", "online"),
    [
        ("iql", "iql algo.offline=false"),
        ("td3_bc", "td3 demos=auto model.normalize_obs=true"),
        *(
            pytest.param(*case, marks=pytest.mark.extended)
            for case in [
                ("td3_bc", "td3_bc algo.offline=false"),
                ("rebrac", "rebrac algo.offline=false"),
                ("cql", "cql algo.offline=false"),
                ("cql", "dqn"),
            ]
        ),
    ],
)
def test_an_offline_run_goes_on_in_the_env(algo, online):
    offline = train(algo, "steps=30", folder="offline")
    name, *options = *online.split(), f"init_from={offline.path}"
    start = train(name, *options, "steps=2", folder="start")  # It has not updated yet.
    ours, theirs = (rlx.load(run).agent.policy.network for run in (start, offline))
    assert_identical(ours.state_dict(), theirs.state_dict())
    unbroken = train(name, *options, folder="unbroken")
    assert len(column(unbroken.path, "train/return")) == 4
    train(name, *options, stop_at=120)
    assert_same_run(resume("run").path, unbroken.path)


@pytest.mark.parametrize("algo", ["sac", pytest.param("rainbow", marks=pytest.mark.extended)])
def test_any_off_policy_recipe_runs_offline_and_resumes_without_a_stored_buffer(algo):
    options = "algo.offline=true demos=auto checkpoint.buffer=false steps=90"
    unbroken = train(algo, options, folder="unbroken")
    assert column(unbroken.path, "updates") == [60, 90]
    assert column(unbroken.path, "train/return") == []
    train(algo, options, stop_at=60)
    assert_same_run(resume("run").path, unbroken.path)


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("iql", "demos=", "needs demos=PATH"),
        ("iql", "addon=rnd", "steps no env, and takes no addon=rnd"),
        ("td7", "algo.offline=true demos=auto", "algo.assessment_episodes=0"),
        ("sac", "buffer.normalize_reward=range", "range needs demos=PATH"),
    ],
)
def test_what_cannot_work_offline_is_refused(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)


def test_going_online_keeps_the_rewards_unit_or_says_that_it_changes(capsys):
    offline = train("iql", "steps=5", folder="offline")
    online = "algo.offline=false demos= init_from=offline steps=30"
    units = [
        rlx.load(run).agent.replay_reward_unit.value for run in (offline, train("iql", online))
    ]
    assert (units[0] == units[1] != 1, "another scale" in capsys.readouterr().err) == (True, False)
    train("iql", online, "buffer.normalize_reward=true", folder="other")
    assert "normalize_reward=range, and this one true" in capsys.readouterr().err
