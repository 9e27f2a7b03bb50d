"""Each update against an independent one in stock torch, and the slips that others have made."""

import copy
import math

import pytest
import torch
from torch import distributions
from torch.testing import assert_close

from rlx.core.batch import Batch, Rollout
from tests.helpers import built, defaults, small

SGD = "algo.optimizer=sgd algo.lr=0.1 algo.max_grad_norm=null"


def make(algo, options=""):
    """An agent whose targets differ from their sources, and a copy to compute the answer with."""
    sgd = SGD if "lr" in defaults(algo)["algo"] else ""
    with built(small(algo, sgd, "env=tests.toys:Spaces", options)) as parts:
        agent = parts.learner.agent
    for name, network in agent.networks().items():
        for parameter in network.parameters() if "target" in name else ():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return agent, copy.deepcopy(agent)


def transitions(action):
    obs, next_obs = torch.randn(2, 8, 3)
    discount = torch.tensor([0.9, 0, 0.81, 0.9, 0.9, 0, 0.9, 0.729])
    return Batch(obs, action, 3 * torch.randn(8), next_obs, discount, torch.rand(8))


def descend(parameters, loss, lr=0.1):
    parameters = list(parameters)
    for parameter, grad in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        parameter.data -= lr * grad


def polyak(target, source, tau):
    for old, new in zip(target.parameters(), source.parameters(), strict=True):
        old.data = (1 - tau) * old + tau * new.data


def q_values(critics, obs, action):
    return [member(torch.cat([obs, action], 1))[:, 0] for member in critics.members]


def assert_same_networks(agent, expected):
    for name, network in expected.networks().items():
        assert_close(agent.networks()[name].state_dict(), network.state_dict(), msg=name)


@pytest.mark.parametrize(("setting", "target_entropy"), [("null", -2), ("0", 0)])
def test_sac(setting, target_entropy):
    options = "algo.alpha=0.3 algo.reward_scale=2 algo.tau=0.25 algo.actor_lr=0.05"
    agent, twin = make("sac", f"{options} algo.target_entropy={setting}")
    batch = transitions(torch.rand(8, 2))
    torch.manual_seed(1)
    agent.update(batch)

    def sample(obs):
        mean, log_std = twin.policy.network(obs).chunk(2, 1)
        squash = distributions.TanhTransform(cache_size=1)
        pi = distributions.TransformedDistribution(
            distributions.Normal(mean, log_std.exp()), squash
        )
        action = pi.rsample()
        return action, pi.log_prob(action).sum(1)

    torch.manual_seed(1)
    action, log_prob = sample(batch.next_obs)
    value = torch.min(*q_values(twin.target.copy, batch.next_obs, action)) - 0.3 * log_prob
    target = (2 * batch.reward + batch.discount * value).detach()
    errors = [
        (batch.weight * (q - target) ** 2).mean()
        for q in q_values(twin.critic, batch.obs, batch.action)
    ]
    descend(twin.critic.parameters(), sum(errors) / 2)
    action, log_prob = sample(batch.obs)
    loss = 0.3 * log_prob - torch.min(*q_values(twin.critic, batch.obs, action))
    descend(twin.policy.parameters(), loss.mean(), lr=0.05)
    polyak(twin.target, twin.critic, 0.25)

    assert_same_networks(agent, twin)
    log_alpha = agent.temperature.log_alpha
    assert log_alpha.dtype == torch.float32
    assert_close(log_alpha, math.log(0.3) + 0.1 * (log_prob.mean() + target_entropy))


@pytest.mark.parametrize(("algo", "noise_std", "delay"), [("td3", 0.6, 2), ("ddpg", 0, 1)])
def test_td3_and_ddpg(algo, noise_std, delay):
    agent, twin = make(algo, "algo.tau=0.25" + (" algo.target_noise=0.6" if noise_std else ""))
    assert len(twin.critic.members) == delay
    for count in (1, 2):
        batch = transitions(torch.rand(8, 2))
        torch.manual_seed(count)
        agent.update(batch)

        torch.manual_seed(count)
        noise = (noise_std * torch.randn(8, 2)).clamp(-0.5, 0.5)
        action = (twin.target_actor(batch.next_obs).tanh() + noise).clamp(-1, 1)
        value = torch.stack(q_values(twin.target_critic.copy, batch.next_obs, action)).min(0).values
        target = batch.reward + batch.discount * value
        errors = [
            (batch.weight * (q - target) ** 2).mean()
            for q in q_values(twin.critic, batch.obs, batch.action)
        ]
        descend(twin.critic.parameters(), sum(errors) / len(errors))
        if count % delay == 0:
            q = q_values(twin.critic, batch.obs, twin.policy.network(batch.obs).tanh())[0]
            descend(twin.policy.parameters(), -q.mean())
            polyak(twin.target_actor, twin.policy.network, 0.25)
            polyak(twin.target_critic, twin.critic, 0.25)

        assert_same_networks(agent, twin)
        assert ("loss/actor" in agent.metrics.report()) == (count % delay == 0)


@pytest.mark.parametrize("double", [True, False])
def test_dqn(double):
    agent, twin = make(
        "dqn", f"env.kwargs.action=discrete algo.double={double} algo.target_every=2"
    )
    for count in (1, 2):
        batch, rows = transitions(torch.randint(3, (8, 1)).float()), torch.arange(8)
        errors = agent.update(batch)

        def online(obs):
            return twin.policy.network(obs, None, False)[..., 0]

        next_q = twin.target(batch.next_obs, None, False)[..., 0]
        assert (online(batch.next_obs).argmax(1) != next_q.argmax(1)).any()
        value = next_q[rows, online(batch.next_obs).argmax(1)] if double else next_q.max(1).values
        error = (
            online(batch.obs)[rows, batch.action[:, 0].long()]
            - batch.reward
            - batch.discount * value
        )
        descend(
            twin.policy.parameters(),
            (batch.weight * torch.where(error.abs() < 1, error**2 / 2, error.abs() - 0.5)).mean(),
        )
        assert_close(errors, error.detach())
        if count == 2:
            polyak(twin.target, twin.policy.network, 1)
        assert_same_networks(agent, twin)


@pytest.mark.parametrize("value_clip", [None, 0.05])
def test_ppo(value_clip):
    options = "algo.rollout_steps=4 algo.epochs=4 algo.gamma=0.9 algo.gae_lambda=0.5 algo.clip=0.1"
    agent, twin = make(
        "ppo", f"{options} algo.entropy_coef=0.3 algo.value_clip={value_clip or 'null'}"
    )
    obs, next_obs = torch.randn(2, 4, 2, 3)
    action, reward = torch.randn(4, 2, 2), torch.randn(4, 2)
    terminated, truncated, first = torch.zeros(3, 4, 2, dtype=torch.bool)
    terminated[1, 0] = truncated[2, 1] = True
    agent.update(Rollout(obs, action, reward, next_obs, terminated, truncated, first))

    def pi():
        return distributions.Normal(twin.policy.network(obs), twin.policy.product.spread.exp())

    with torch.no_grad():
        old_log_prob, old_value = pi().log_prob(action).sum(-1), twin.critic.network(obs)[..., 0]
        advantage = reward + 0.9 * ~terminated * twin.critic.network(next_obs)[..., 0] - old_value
        for t in (2, 1, 0):
            advantage[t] += 0.45 * ~(terminated | truncated)[t] * advantage[t + 1]
    target, advantage = old_value + advantage, (advantage - advantage.mean()) / advantage.std()
    for _ in range(4):
        value = twin.critic.network(obs)[..., 0]
        near = value.clamp(old_value - value_clip, old_value + value_clip) if value_clip else value
        descend(
            twin.critic.parameters(), torch.max((value - target) ** 2, (near - target) ** 2).mean()
        )
        ratio = (pi().log_prob(action).sum(-1) - old_log_prob).exp()
        gain = torch.min(ratio * advantage, ratio.clamp(0.9, 1.1) * advantage)
        descend(twin.policy.parameters(), -gain.mean() - 0.3 * pi().entropy().sum(-1).mean())

    assert_same_networks(agent, twin)
    assert agent.metrics.report()["clip_fraction"] > 0


@pytest.mark.parametrize(("target_kl", "updates"), [("null", 6), ("1e-9", 2)])
def test_ppo_stops_its_epochs_past_the_target_kl(target_kl, updates):
    with built(small("ppo", f"algo.target_kl={target_kl}")) as parts:
        parts.learner.run_iteration()
    assert parts.learner.agent.updates == updates


@pytest.mark.parametrize("algo", ["sac", "td3", "ppo"])
def test_each_network_has_its_own_rate_and_clip_and_otherwise_the_common_ones(algo):
    agent, _ = make(algo, "algo.critic_lr=0.5 algo.max_grad_norm=2 algo.actor_max_grad_norm=7")
    actor, critic = agent.actor_optimizer, agent.critic_optimizer
    assert (actor.lr, actor.max_grad_norm, critic.lr, critic.max_grad_norm) == (0.1, 7, 0.5, 2)


def test_exploration_noise_is_drawn_per_env_and_dimension():
    agent, _ = make("ddpg", "algo.noise=ou")
    obs, carry = torch.zeros(5000, 3), torch.full((5000, 2), 0.1)
    action, noise = agent.act(obs, carry)
    assert_close(action, (agent.policy(obs) + noise).clamp(-1, 1))
    assert_close(noise.mean(0), torch.full((2,), 0.085), atol=0.008, rtol=0)
    assert_close(noise.T.cov(), 0.04 * torch.eye(2), atol=0.003, rtol=0)


def test_epsilon_greedy_explores_its_share_per_env():
    agent, _ = make("dqn", "env.kwargs.action=discrete algo.epsilon=0.3")
    action, _ = agent.act(torch.zeros(10_000, 3), None)
    expected = torch.full((3,), 0.1)
    expected[int(agent.policy(torch.zeros(1, 3)))] = 0.8
    assert_close(action[:, 0].long().bincount() / 10_000, expected, atol=0.015, rtol=0)
