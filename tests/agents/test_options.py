"""The optional terms of the algorithms, each against a value that is computed here."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rlx
from rlx.agents.on_policy import Samples
from tests.agents.updates import ROWS, agent_of, assert_loss, each_q, random_batch, updated
from tests.helpers import assert_same_run, built, column, resume, saved, small, train


def first_batch(parts):
    """The first that is due, after as many chunks as that takes."""
    while True:
        parts.learner.buffer.add(parts.collector.collect(parts.learner.clock))
        for batch in parts.learner.buffer.batches_due():
            return batch


@pytest.mark.parametrize("algo", ["ddpg", "sac", "sac_v"])
def test_a_priority_has_the_slope_of_q(algo):
    plain, agent = (agent_of(algo, "algo.lr=0", own) for own in ("", "+algo.actor_priority=4"))
    batch, errors = random_batch(agent), []
    for own in (plain, agent):
        torch.manual_seed(1)
        errors.append(own.update(batch))
    action = batch.action.clone().requires_grad_()
    q = torch.stack(each_q(agent.critic, batch.obs, action)).mean(0)
    slope = torch.autograd.functional.jacobian(
        lambda a: torch.stack(each_q(agent.critic, batch.obs, a)).mean(0), action
    )[torch.arange(len(q)), torch.arange(len(q))]
    assert_close(errors[1] ** 2, errors[0] ** 2 + 4 * slope.square().sum(1))
    assert (errors[1] > errors[0]).any()


def test_exploration_noise_is_clipped():
    agent = agent_of("ddpg", "algo.noise_std=5 +algo.noise_clip=0.05")
    obs = torch.randn(100, 3)
    noise = agent.act(obs, None)[0] - agent.policy(obs)
    assert noise.abs().max().item() == pytest.approx(0.05)


def test_the_q_penalty_is_added_to_dqns_loss():
    plain, agent = (agent_of("dqn", own) for own in ("", "+algo.q_penalty=3"))
    batch = random_batch(agent)
    q = agent.q_values(batch.obs, batch.action)
    loss = updated(plain, batch)[1]["loss/critic"] + 3 * q.square().mean()
    assert_loss(updated(agent, batch)[1], "critic", loss)


def test_td7_predicts_the_very_next_state_and_its_critics_keep_the_n_step_return():
    with built(small("td7", "buffer.n_step=3 algo.assessment_episodes=0")) as parts:
        agent, batch = parts.learner.agent, first_batch(parts)
    assert not torch.equal(batch.next_obs, batch.one_step.next_obs)
    embedder, twin = copy.deepcopy(agent.policy.embedder), copy.deepcopy(agent)
    error = embedder.predict(embedder(batch.obs), batch.action) - embedder(batch.one_step.next_obs)
    metrics = updated(agent, batch)[1]
    assert_loss(metrics, "embedding", error.square().mean())
    assert metrics["loss/critic"] == updated(twin, batch._replace(one_step=None))[1]["loss/critic"]


def test_r2d1s_paired_loss_is_the_sum_of_both_horizons():
    def loss(options):
        with built(small("r2d1", options)) as parts:
            return updated(parts.learner.agent, first_batch(parts))[1]["loss/critic"]

    one, three = loss("buffer.n_step=1"), loss("buffer.n_step=3")
    assert one != pytest.approx(three)
    assert loss("buffer.n_step=3 +algo.n_step_coef=0.5") == pytest.approx(one + 0.5 * three)


def test_the_huber_value_loss_is_squared_near_zero_and_linear_beyond():
    agent = agent_of("a2c", "+algo.value_huber_delta=2")
    batch = Samples(*[None] * 8, torch.zeros(2, 1), None)
    assert agent.value_loss(torch.tensor([[1.0], [-5]]), batch) == (1 + (2 * 2 * 5 - 2**2)) / 2


def test_kl_ppo_can_stop_within_an_epoch():
    options = "algo.lr=0.3 algo.batch_size=4 algo.target_kl=1e-4 steps=20"
    updates = [
        saved(train("ppo_kl", options, own, folder=f"run{len(own)}").path)["agent"]["updates"]
        for own in ("", "+algo.stop_within_epoch=true")
    ]
    assert updates == [5, 2]  # The first minibatch is of the old policy itself.


@pytest.mark.parametrize(("resets", "shrinks"), [(False, 3), (True, 2)])
def test_kl_ppo_can_reset_its_weight(resets, shrinks):
    """Three rollouts of two epochs, in which the policy stands still."""
    run = train("ppo_kl", f"algo.lr=0 steps=60 +algo.reset_kl_coef={resets}")
    assert saved(run.path)["agent"]["kl_coef"].item() == pytest.approx(0.2 / 1.5**shrinks)


def test_the_deliberation_cost_can_be_taken_off_the_return():
    def targets(options):
        with built(small("option_critic", "algo.gae_lambda=0 algo.gamma=0.5", options)) as parts:
            agent, rollout = parts.learner.agent, first_batch(parts)
        option = rollout.next_carry.chunk(2, -1)[0]
        ends = (option * agent.policy.options(rollout.next_obs).termination).sum(-1)
        return agent.compute_advantages(rollout).target, ends.flatten().detach()

    (plain, ends), (paid, _) = (
        targets(f"algo.deliberation_cost=3 +algo.cost_in_reward={flag}") for flag in (False, True)
    )
    assert_close(plain - paid, 0.5 * 3 * ends)


@pytest.mark.parametrize("still", ["choice", "termination", "actor"])
def test_each_part_of_the_option_policy_has_its_own_rate(still):
    rates = {"choice": 0.01, "termination": 0.01, "actor": 0.01} | {still: 0}
    options = " ".join(f"++algo.{name}_lr={rate}" for name, rate in rates.items())
    with built(small("option_critic", options)) as parts:
        policy, obs = parts.learner.agent.policy, torch.randn(ROWS, 3)
        before = policy.options(obs)
        parts.learner.run_iteration()
    moved = [not torch.equal(*pair) for pair in zip(before, policy.options(obs), strict=True)]
    assert moved == [bool(rate) for rate in rates.values()]


def test_acer_divides_rewards_by_the_size_of_the_returns():
    with built(small("acer", "buffer.normalize_reward=true algo.gamma=0.5")) as parts:
        rollout = first_batch(parts)
    so_far, returns = np.zeros(2), []
    for first in rollout.first.numpy():
        returns.append(so_far := 1 + 0.5 * so_far * ~first)
    unit = max(np.std(returns), np.max(returns) / 5)
    assert_close(rollout.reward, torch.full((10, 2), 1 / unit))


@pytest.mark.parametrize("how", ["truncate", "terminate"])
def test_a_time_limit_can_end_the_return(how):
    with built(small("ppo", f"env.time_limit={how} env.max_episode_steps=5")) as parts:
        rollout = first_batch(parts)
    ends = {"truncate": rollout.truncated, "terminate": rollout.terminated}
    assert ends.pop(how)[:, 0].nonzero().flatten().tolist() == [4, 9]
    assert not ends.popitem()[1].any()


def test_a_batched_env_refuses_a_finite_horizon():
    with pytest.raises(rlx.UsageError, match=r"env.time_limit is for copies of a single env"):
        train("ppo", "env=TensorPendulum env.time_limit=terminate")


@pytest.mark.parametrize(("warmup", "until"), [("policy", 0), ("random", 20)])
def test_loaded_weights_can_wait_for_a_random_warm_up(warmup, until):
    source = saved(train("sac", "steps=40", folder="source").path)["agent"]["policy"]
    state = saved(train("sac", f"init_from=source init_warmup={warmup} steps=20").path)
    assert state["collector"]["random_until"] == until
    assert_close(state["agent"]["policy"], source)


def test_each_optimiser_takes_its_own_settings():
    options = "algo.optimizer.eps=0.1 algo.optimizers.actor.betas=[0.5,0.6]"
    agent = agent_of("sac", options, "algo.optimizers.critic=sgd")
    assert agent.actor_optimizer._settings == {"betas": (0.5, 0.6), "eps": 0.1, "weight_decay": 0}
    assert agent.critic_optimizer._settings == {"momentum": 0, "weight_decay": 0}
    assert agent.temperature.optimizer._settings["betas"] == (0.9, 0.999)
    with built(small("ppo", "addon=rnd addon.rnd.optimizer.weight_decay=0.5")) as parts:
        assert parts.learner.addons["rnd"].optimizer._settings["weight_decay"] == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("algo.optimizers.actr.eps=0.1", "optimisers are called actor, critic, alpha"),
        ("algo.optimizers.actor.beta=0.1", "optimizers.actor.beta"),
        ("algo.optimizer=nadam", "Did you mean torch.optim.NAdam"),
        ("algo.optimizer=torch.optim.LBFGS", "no closure"),
        ("algo.optimizer=torch.optim.NAdam algo.optimizer.momentum=0.5", "no setting momentum"),
        ("algo.optimizer=torch.optim.Muon", "refuses these settings or weights"),
        ("algo.optimizer=torch.optim.NAdam compile=true", "cannot be traced"),
    ],
)
def test_a_wrong_optimiser_is_refused(options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train("sac", options)


def test_a_class_of_torch_gives_the_steps_of_rlxs_own():
    names = "adam", "torch.optim.Adam"
    ours, theirs = (train("dqn", f"algo.optimizer={name}", folder=name).path for name in names)
    assert column(ours, "loss/critic") == pytest.approx(column(theirs, "loss/critic"), rel=1e-3)


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("sac", "algo.optimizer=torch.optim.NAdam algo.optimizer.kwargs.momentum_decay=0.1"),
        ("option_critic", "+algo.termination_lr=0.01 +algo.cost_in_reward=true"),
        ("ppo_kl", "+algo.reset_kl_coef=true +algo.stop_within_epoch=true"),
        ("r2d1", "+algo.n_step_coef=1 +algo.q_penalty=0.1"),
        ("sacfd_v", "+algo.actor_priority=1"),
        ("dqn", "env.time_limit=terminate addon=ngu addon.ngu.replay=50 addon.ngu.batch_size=8"),
        ("gail", "addon.gail.trains=each_update env=CartPole"),
    ],
)
@pytest.mark.extended
def test_a_run_with_options_resumes_exactly(algo, options):
    train(algo, options, stop_at=120)
    assert_same_run(resume("run").path, train(algo, options, folder="whole").path)
