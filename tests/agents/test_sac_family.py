"""SAC's value network, mixtures, ensembles and prior, against stock torch or by hand."""

import math

import pytest
import torch
from torch import distributions, tensor
from torch.testing import assert_close

import rlx
from rlx.agents.sac_options import target_entropy
from rlx.ops.ensembles import min_over_critics
from tests.agents.test_demonstrations import LINEAR, set_linear
from tests.agents.test_updates import (
    assert_same_networks,
    descend,
    make,
    polyak,
    q_values,
    transitions,
)
from tests.helpers import built, small, train

NO_ENTROPY = "algo.learn_alpha=false algo.alpha=0"


@pytest.mark.parametrize("gradient", ["reparameterized", "score"])
def test_sac_v(gradient):
    options = "algo.learn_alpha=false algo.alpha=0.3 algo.reward_scale=2 algo.tau=0.25"
    options += f" algo.gradient={gradient} algo.output_penalty=0.4 algo.action_prior=normal"
    (agent, twin), batch = make("sac_v", options), transitions(torch.rand(8, 2))
    torch.manual_seed(1)
    agent.update(batch)

    target = 2 * batch.reward + batch.discount * twin.target.copy(batch.next_obs)[:, 0]
    errors = torch.stack(q_values(twin.critic, batch.obs, batch.action)) - target
    descend(twin.critic.parameters(), (batch.weight * errors**2).mean())
    torch.manual_seed(1)
    mean, log_std = twin.policy.network(batch.obs).chunk(2, 1)
    squash = distributions.TanhTransform(cache_size=1)
    pi = distributions.TransformedDistribution(distributions.Normal(mean, log_std.exp()), squash)
    action = pi.rsample() if gradient == "reparameterized" else pi.sample()
    log_prob, q = pi.log_prob(action).sum(1), torch.min(*q_values(twin.critic, batch.obs, action))
    value = twin.value(batch.obs)[:, 0]
    loss = 0.3 * log_prob - q + 0.5 * (action**2).sum(1)
    descend(twin.value.parameters(), (batch.weight * (value + loss.detach()) ** 2).mean())
    loss = log_prob * (loss + value).detach() if gradient == "score" else loss
    descend(twin.policy.parameters(), loss.mean() + 0.2 * ((mean**2).mean() + (log_std**2).mean()))
    polyak(twin.target.copy, twin.value, 0.25)
    assert_same_networks(agent, twin)


def two_points(algo, options=""):
    """Equal components at (0.5, 0) and (-0.5, 0), and a Q that is the first dimension."""
    options += f" {LINEAR} {NO_ENTROPY} algo.components=2 algo.output_penalty=0 algo.critic_lr=0"
    agent, _ = make(algo, options)
    raw = math.atanh(0.5)
    set_linear(agent.policy.network, 0.0, [0, 0, raw, 0, -9, -9, -raw, 0, -9, -9])
    for critic in agent.critic.members:
        set_linear(critic, [0, 0, 0, 1.0, 0], 0.0)
    return agent


@pytest.mark.parametrize(
    ("algo", "options"), [("sac", ""), ("sac_v", ""), ("sac_v", "algo.gradient=score")]
)
def test_q_alone_moves_the_mixtures_weights(algo, options):
    agent, batch = two_points(algo, options), transitions(torch.rand(8, 2))
    agent.update(type(batch)(*(field.repeat_interleave(2000, 0) for field in batch[:6])))
    # The mean Q is 0.5 (w0 - w1), whose slope along the first logit is 0.25.
    assert_close(agent.policy.network.head.bias[:2], tensor([0.025, -0.025]), atol=1e-3, rtol=0)


def test_a_mixtures_deterministic_action_is_the_mean_that_the_critics_rate_best():
    agent = two_points("sac")
    agent.policy.network.head.bias.data[1] = 5  # The other one is far likelier.
    assert_close(agent.policy(torch.randn(3, 3)), tensor([[0.5, 0]] * 3))


def test_a_hybrid_actor_sums_over_its_choices_and_aims_at_their_entropy_too():
    agent, _ = make("sac", f"{LINEAR} env.kwargs.action=hybrid algo.critic_lr=0 algo.alpha=1e-9")
    set_linear(agent.policy.network, 0.0, 0.0)
    for critic in agent.critic.members:
        set_linear(critic, [0, 0, 0, 0, 0, 4.0, 0, 0, 0], 0.0)  # The first tool pays 4.
    batch = transitions(tensor([[0.0, 0, 0], [0, 0, 3]]).repeat(4, 1))
    agent.update(batch)
    assert agent.metrics.report()["q"] == 2
    assert_close(agent.policy.network.head.bias[:4], 0.1 * tensor([0.75, -0.25, -0.25, -0.25]))
    entropy = target_entropy(agent.config, agent.spec.action, agent.policy, batch.obs)
    assert entropy == pytest.approx(-2 + 0.5 * math.log(4))


def test_a_target_takes_the_minimum_of_a_fresh_subset_without_replacement():
    torch.manual_seed(0)
    values = torch.arange(4.0)[:, None].expand(4, 5)
    picks = torch.stack([min_over_critics(values, 2) for _ in range(3000)])
    assert (picks == picks[:, :1]).all()
    assert_close(picks[:, 0].long().bincount() / 3000, tensor([3, 2, 1]) / 6, atol=0.03, rtol=0)


def test_each_of_redqs_critics_gets_the_rate_and_the_actor_follows_their_mean():
    agent, _ = make("redq", f"{LINEAR} {NO_ENTROPY} algo.actor_every=1 algo.critic_lr=0.5")
    for index, critic in enumerate(agent.critic.members):
        set_linear(critic, 0.0, float(index))
    zeros = torch.zeros(8, 3)
    batch = transitions(zeros[:, :2])._replace(obs=zeros, reward=zeros[:, 0], discount=zeros[:, 0])
    agent.update(batch._replace(weight=torch.ones(8)))
    # The loss is a mean over the ten, so each error of i has a gradient of 2 i / 10.
    biases = torch.cat([critic.head.bias for critic in agent.critic.members])
    assert_close(biases, 0.9 * torch.arange(10.0))
    assert agent.metrics.report()["loss/actor"] == pytest.approx(-0.9 * 4.5)


def test_droqs_dropout_acts_in_the_critics_and_their_targets_and_only_in_updates():
    with built(small("droq", "algo.critic_dropout=0.5")) as parts:
        learner, agent = parts.learner, parts.learner.agent
    state, action = torch.ones(4, 3), torch.ones(4, 1)
    calls = [
        lambda: agent.critic(state, action),
        lambda: agent.target(state, action),
        lambda: agent.policy(state),
    ]
    assert [torch.equal(call(), call()) for call in calls] == [True, True, True]
    learner._training_mode.set(True)
    assert [torch.equal(call(), call()) for call in calls] == [False, False, True]
    kinds = [
        [type(layer).__name__ for layer in net.encoder]
        for net in (agent.critic.members[0], agent.policy.network)
    ]
    assert kinds == [["Linear", "Dropout", "LayerNorm", "ReLU"], ["Linear", "ReLU"]]


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("redq", "algo.critics=1", "target_critics should be at most"),
        ("droq", "model._target_=tests.toys:Noisy model.hidden=", "need a model with dropout"),
        ("sac", "algo.target_entropy=1", "uniform actions have 0.693"),
        ("sac", "env=CartPole", "needs a continuous action"),
    ],
)
def test_what_cannot_work_is_refused(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)
