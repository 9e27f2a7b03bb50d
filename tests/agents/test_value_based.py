"""DQN's heads and switches, and discrete SAC, against updates written out row by row."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from rlx.nn.noisy import NoisyLinear
from tests.agents.test_updates import assert_same_networks, descend, make, polyak, transitions
from tests.helpers import built, rows, small, train, train_to_budget

DISCRETE = "env.kwargs.action=discrete"


def batch_of_choices():
    return transitions(torch.randint(3, (8, 1)).float())


def test_c51():
    agent, twin = make("c51", f"{DISCRETE} algo.atoms=5 algo.support=[-4,4]")
    batch, support, losses = batch_of_choices(), torch.tensor([-4.0, -2, 0, 2, 4]), []
    errors = agent.update(batch)

    online = twin.policy.network
    best = (online(batch.next_obs, None, False).softmax(-1) @ support).argmax(1)
    following = twin.target(batch.next_obs, None, False).softmax(-1)
    log_probs = online(batch.obs, None, False).log_softmax(-1)
    for row in range(8):
        target = torch.zeros(6)
        for atom, mass in zip(support, following[row, best[row]], strict=True):
            place = ((batch.reward[row] + batch.discount[row] * atom).clamp(-4, 4) + 4) / 2
            target[int(place)] += mass * (1 - place % 1)
            target[int(place) + 1] += mass * (place % 1)
        own = log_probs[row, int(batch.action[row])]
        losses.append(torch.xlogy(target, target).sum() - target[:5] @ own)
    descend(online.parameters(), (batch.weight * torch.stack(losses)).mean())
    assert_close(agent.policy.network.state_dict(), online.state_dict())
    assert_close(errors, torch.stack(losses).detach())


@pytest.mark.parametrize("algo", ["qrdqn", "iqn"])
def test_quantile_heads(algo):
    agent, twin = make(algo, f"{DISCRETE} algo.quantiles=4 algo.samples=4 algo.act_samples=2")
    batch, online, losses = batch_of_choices(), twin.policy.network, []
    torch.manual_seed(1)
    errors = agent.update(batch)

    torch.manual_seed(1)
    drawn = [torch.rand(8, count) if algo == "iqn" else None for count in (4, 2, 4)]
    following, best = (
        twin.target(batch.next_obs, drawn[0], False),
        online(batch.next_obs, drawn[1], False).mean(-1).argmax(1),
    )
    predicted = online(batch.obs, drawn[2], False)
    for row in range(8):
        fractions = drawn[2][row] if algo == "iqn" else [1 / 8, 3 / 8, 5 / 8, 7 / 8]
        targets = batch.reward[row] + batch.discount[row] * following[row, best[row]]
        pairs = itertools.product(
            zip(fractions, predicted[row, int(batch.action[row])], strict=True), targets
        )
        terms = [
            (tau if y >= z else 1 - tau) * torch.nn.functional.huber_loss(z, y)
            for (tau, z), y in pairs
        ]
        losses.append(sum(terms) / 4)
    descend(online.parameters(), (batch.weight * torch.stack(losses)).mean())
    assert_same_networks(agent, twin)
    assert_close(errors, torch.stack(losses).detach())


def test_the_implicit_network_multiplies_in_cosines_and_dueling_centres_advantages():
    network = make("iqn", f"{DISCRETE} algo.dueling=true")[0].policy.network
    state, fractions = torch.randn(2, 3), torch.rand(2, 5)
    cosines = torch.tensor([math.cos(math.pi * i * fractions[1, 4]) for i in range(1, 65)])
    hidden = network.encoder(state[1]) * network.embedding(cosines).relu()
    expected = network.value(hidden) + network.head(hidden) - network.head(hidden).mean()
    assert_close(network(state, fractions, False)[1, :, 4], expected)


def test_noise_is_factorised_drawn_for_each_row_and_off_unless_asked_for():
    layer, inputs = NoisyLinear(4, 3, sigma0=0.5), torch.randn(2, 4)
    assert_close(layer(inputs), inputs @ layer.weight.T + layer.bias)
    layer.is_on = True
    torch.manual_seed(0)
    outputs = layer(inputs)
    torch.manual_seed(0)
    for row, normal in enumerate(torch.randn(2, 7)):
        before, after = (normal.sign() * normal.abs().sqrt()).split([4, 3])
        weight = layer.weight + 0.25 * torch.outer(after, before)
        assert_close(outputs[row], weight @ inputs[row] + layer.bias + 0.25 * after)


def test_a_noisy_agent_explores_per_env_and_exploits_without_noise():
    agent, obs = make("rainbow", DISCRETE)[0], torch.ones(200, 3)
    assert len(agent.act(obs, None)[0].unique()) > 1
    assert len(agent.policy(obs).unique()) == 1


@pytest.mark.parametrize("head", ["scalar", "categorical", "quantile", "implicit"])
def test_every_head_combines_with_every_switch(head):
    options = f"algo.head={head} buffer=[prioritized,her] env=tests.toys:BitFlip env.frame_stack=2"
    with built(small("rainbow", options)) as parts:
        before = {k: v.clone() for k, v in parts.learner.agent.policy.named_parameters()}
        after = train_to_budget(parts.learner)[0]["policy"]
    assert not any(torch.equal(after[key], value) for key, value in before.items())


@pytest.mark.parametrize(("high", "warnings"), [(3, 1), (12, 0)])
def test_a_support_that_is_too_narrow_is_pointed_out(high, warnings, capsys):
    env = "env=tests.toys:Constant env.kwargs.action=discrete algo.gamma=0.9"
    run = train("c51", env, f"algo.support=[0,{high}] algo.gradient_steps=10 algo.target_every=9")
    assert capsys.readouterr().err.count("beyond algo.support") == warnings
    assert rows(run.path)[-1]["q"] == pytest.approx(min(high, 10), rel=0.05)


def test_sac_discrete():
    agent, twin = make(
        "sac_discrete", f"{DISCRETE} algo.alpha=0.3 algo.tau=0.25 algo.entropy_ratio=0.4"
    )
    batch, index = batch_of_choices(), torch.arange(8)
    errors = agent.update(batch)

    def soft_value(obs, critics):
        pi = torch.distributions.Categorical(logits=twin.policy.network(obs))
        q = torch.min(*(member(obs) for member in critics)).detach()
        return (pi.probs * q).sum(1) + 0.3 * pi.entropy(), pi.entropy().mean().item()

    target = (
        batch.reward + batch.discount * soft_value(batch.next_obs, twin.target.copy)[0].detach()
    )
    gain, entropy = soft_value(batch.obs, twin.critic)
    first, second = (q(batch.obs)[index, batch.action[:, 0].long()] - target for q in twin.critic)
    descend(twin.critic.parameters(), (batch.weight * (first**2 + second**2) / 2).mean())
    descend(twin.policy.parameters(), -gain.mean())
    polyak(twin.target, twin.critic, 0.25)

    assert_same_networks(agent, twin)
    assert_close(errors, (first.abs() + second.abs()).detach() / 2)
    expected = math.log(0.3) + 0.1 * (0.4 * math.log(3) - entropy)
    assert agent.temperature.log_alpha.item() == pytest.approx(expected, rel=1e-5)
