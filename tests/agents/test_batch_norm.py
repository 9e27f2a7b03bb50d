"""Batch normalisation, CrossQ, FlashSAC and SimBa."""

import copy
import math

import numpy as np
import pytest
import torch
from sb3_contrib.common.torch_layers import BatchRenorm1d
from torch.nn import functional
from torch.testing import assert_close

import rlx
from rlx.nn import MLP
from rlx.nn.batch_norm import BatchNorm, BatchNormConfig
from tests.agents.updates import (
    ROWS,
    agent_of,
    assert_loss,
    each_q,
    random_batch,
    squashed_sample,
    updated,
)
from tests.helpers import assert_same_run, resume, train


def output_and_gradient(layer, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = layer(inputs)
    return outputs, torch.autograd.grad(outputs.sin().sum(), inputs)[0]


def test_plain_batch_norm_is_torchs():
    torch.manual_seed(0)
    ours, theirs = (
        BatchNorm(3, BatchNormConfig(momentum=0.3)),
        torch.nn.BatchNorm1d(3, momentum=0.3),
    )
    for is_training in (True, True, False, True, False):
        inputs = 2 + 3 * torch.randn(7, 3)
        assert_close(*(output_and_gradient(x.train(is_training), inputs) for x in (ours, theirs)))


def test_renormalisation_begins_after_its_warm_up_and_clips_its_corrections():
    layer = BatchNorm(3, BatchNormConfig(momentum=1e-9, eps=1e-12, renorm_after=2))
    layer.weight.detach().fill_(2), layer.bias.detach().fill_(1)
    unit = torch.tensor([[-1.0], [1.0]])
    # The running mean is 0 and the running deviation 1. Only the first column is within the limits.
    inputs = unit * torch.tensor([2, 10, 0.1]) + torch.tensor([4, -8, 6])
    for _ in range(2):
        assert_close(layer(inputs), (2 * unit + 1).expand(2, 3))
    corrected = unit * torch.tensor([2, 3, 1 / 3]) + torch.tensor([4, -5, 5])
    assert_close(layer(inputs), 2 * corrected + 1)
    assert_close(layer.eval()(inputs)[:, 0], 2 * corrected[:, 0] + 1)


def test_renormalisation_and_its_gradient_are_those_of_sb3_contrib():
    """It divides the variance by one row fewer, and adds eps elsewhere. Here neither matters."""
    torch.manual_seed(0)
    ours = BatchNorm(3, BatchNormConfig(momentum=0.2, eps=1e-9, renorm_after=2))
    theirs = BatchRenorm1d(3, eps=1e-9, momentum=0.2, warmup_steps=1)
    for _ in range(5):
        inputs = torch.randn(20_000, 3) * torch.tensor([1.5, 9, 0.05]) + torch.tensor([1, 0, 30])
        results = [output_and_gradient(layer, inputs) for layer in (ours, theirs)]
        assert_close(*results, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("renorm_after", [0, 1000])
def test_crossq_sends_both_halves_through_its_critics_together(renorm_after):
    options = f"algo.actor_every=1 algo.alpha=0.3 model.batch_norm.renorm_after={renorm_after}"
    agent = agent_of("crossq", "env=Swimmer", options)
    old, metrics = updated(agent, batch := random_batch(agent))
    assert set(old) == {"policy", "critic"}  # There is no target.
    actor, critic = old["policy"].network, old["critic"]
    with torch.no_grad():
        next_action, log_prob = squashed_sample(*actor.eval()(batch.next_obs).chunk(2, 1))
    obs, actions = torch.cat([batch.obs, batch.next_obs]), torch.cat([batch.action, next_action])
    first, second = each_q(critic.train(), obs, actions)
    next_q = torch.min(first, second)[ROWS:].detach()
    y = batch.reward + batch.discount * (next_q - 0.3 * log_prob)
    losses = [functional.mse_loss(q[:ROWS], y) for q in (first, second)]
    assert_loss(metrics, "critic", sum(losses) / 2, critic)

    action, log_prob = squashed_sample(*actor.train()(batch.obs).chunk(2, 1))
    q = torch.min(*each_q(agent.critic.eval(), batch.obs, action))
    assert_loss(metrics, "actor", (0.3 * log_prob - q).mean(), actor)
    # Each network's statistics have moved once: the actor's loss left the critics' alone.
    for own, name in ((critic, "critic"), (old["policy"], "policy")):
        assert_close(dict(agent.networks()[name].named_buffers()), dict(own.named_buffers()))


class PlainNetwork:
    """One of FlashSAC's, from a copy of its tensors alone."""

    def __init__(self, network):
        self.own = {name: value.clone() for name, value in network.state_dict().items()}
        self.weights = [self.own[name].requires_grad_() for name, _ in network.named_parameters()]

    def norm(self, x, name, is_training):
        own = [self.own[f"encoder.{name}.{key}"] for key in ("mean", "variance", "weight", "bias")]
        return functional.batch_norm(x, *own, is_training, 0.01, 1e-5)

    def __call__(self, x, is_training):
        own = self.own
        x = self.norm(x, 0, is_training) @ own["encoder.1.weight"].T
        for block in (2, 3):
            y = self.norm(x @ own[f"encoder.{block}.0.weight"].T, f"{block}.1", is_training).relu()
            y = self.norm(y @ own[f"encoder.{block}.3.weight"].T, f"{block}.4", is_training).relu()
            x = x + y
        x = x / (x.pow(2).mean(1, keepdim=True) + 1e-6).sqrt() * own["encoder.4.weight"]
        return x @ own["head.weight"].T + own["head.bias"]

    @torch.no_grad()
    def constrain(self):
        for name, weight in self.own.items():
            if weight.ndim == 2:
                weight.copy_(functional.normalize(weight, dim=1))
            elif name.endswith("weight"):
                both = [weight, self.own.get(name.replace("weight", "bias"), torch.zeros(1))]
                factor = math.sqrt(len(weight)) / torch.cat(both).norm()
                for part in both:
                    part *= factor


def plain_flashsac_update(actor, critics, targets, log_alpha, batch):
    """With plain descent at the rate 0.01, so that every gradient's size counts."""

    def descend(loss, weights):
        optimizer = torch.optim.SGD(weights, 0.01)
        optimizer.zero_grad()
        loss.backward(inputs=weights)
        optimizer.step()

    def sample(outputs):
        mean, raw = outputs.chunk(2, 1)
        return squashed_sample(mean, -10 + 6 * (1 + raw.tanh()))

    atoms, both_obs = torch.linspace(-5, 5, 101), torch.cat([batch.obs, batch.next_obs])
    action, log_prob = sample(actor(both_obs, True)[:ROWS])
    q = [critic(torch.cat([batch.obs, action], 1), False).softmax(1) @ atoms for critic in critics]
    descend((log_alpha.exp().item() * log_prob - torch.min(*q)).mean(), actor.weights)
    actor.constrain()
    wanted_entropy = 0.5 * 2 * math.log(2 * math.pi * math.e * 0.15**2)
    descend(log_alpha.exp() * (-log_prob.mean().item() - wanted_entropy), [log_alpha])

    with torch.no_grad():
        next_action, log_prob = sample(actor(batch.next_obs, False))
        inputs = torch.cat([both_obs, torch.cat([batch.action, next_action])], 1)
        first, second = (target(inputs, True)[ROWS:].softmax(1) for target in targets)
        probs = torch.where((first @ atoms < second @ atoms)[:, None], first, second)
        moved = atoms - log_alpha.exp() * log_prob[:, None]
        place = ((batch.reward[:, None] + batch.discount[:, None] * moved).clamp(-5, 5) + 5) / 0.1
        below = place.floor().long().clamp(max=99)
        wanted = torch.zeros_like(probs).scatter_add(1, below, probs * (below + 1 - place))
        wanted = wanted.scatter_add(1, below + 1, probs * (place - below))
    loss = sum(functional.cross_entropy(critic(inputs, True)[:ROWS], wanted) for critic in critics)
    descend(loss / 2, critics[0].weights + critics[1].weights)
    for critic, target in zip(critics, targets, strict=True):
        critic.constrain()
        for own, source in zip(target.weights, critic.weights, strict=True):
            own.detach().lerp_(source.detach(), 0.01)


def test_a_flashsac_update_equals_an_independent_version():
    options = "env=Swimmer model.hidden=[8,8] algo.actor_every=1 algo.optimizer=sgd algo.alpha=0.2"
    agent = agent_of("flashsac", options)
    networks = [agent.policy.network, *agent.critic.members, *agent.target.copy.members]
    plain = list(map(PlainNetwork, networks))
    log_alpha = copy.deepcopy(agent.temperature.log_alpha)
    for _ in range(2):
        updated(agent, batch := random_batch(agent))
        plain_flashsac_update(plain[0], plain[1:3], plain[3:], log_alpha, batch)
    assert_close(agent.temperature.log_alpha, log_alpha)
    for index, (network, own) in enumerate(zip(networks, plain, strict=True)):
        # A target always standardises by its batch, so its running statistics mean nothing.
        kept = network.state_dict() if index < 3 else dict(network.named_parameters())
        for name in kept.keys() - {key for key in kept if key.endswith("batches")}:
            assert_close(kept[name], own.own[name], rtol=1e-4, atol=1e-5, msg=name)


def test_flashsac_holds_its_noise_for_k_steps_with_odds_of_k_to_the_minus_2():
    agent, count = agent_of("flashsac"), 20_000
    obs, carry, actions = torch.zeros(count, 3), agent.initial_carry(count), []
    for _ in range(17):
        _, carry = agent.act(obs, carry)
        actions.append(carry[:, 0])
    held = (torch.stack(actions) == actions[0]).sum(0)
    odds = np.arange(1, 17) ** -2.0
    np.testing.assert_allclose(held.bincount()[1:] / count, odds / odds.sum(), atol=0.008)


def test_simbas_blocks():
    layers, x = MLP(3, [8, 8], "relu", layer_norm=True, residual=True), torch.randn(5, 3)
    hidden = layers[0](x)
    for _, widening, _, narrowing in (layers[1], layers[2]):
        assert widening.out_features == 32
        hidden = hidden + narrowing(widening(functional.layer_norm(hidden, [8])).relu())
    assert_close(layers(x), functional.layer_norm(hidden, [8]))


@pytest.mark.parametrize("algo", ["sac", pytest.param("ppo", marks=pytest.mark.extended)])
def test_model_simba_trains_and_resumes(algo):
    options = "model=simba model.hidden=[8,8] model.actor_hidden=[4] steps=120"
    unbroken = train(algo, options, folder="unbroken")
    train(algo, options, stop_at=60)
    assert_same_run(resume("run").path, unbroken.path)
    assert str(rlx.load("run").agent.policy).count("Residual") == 1


def test_blocks_that_cannot_be_built_are_refused():
    with pytest.raises(rlx.UsageError, match=r"equal widths, not \[8, 4\]"):
        train("flashsac", "model.hidden=[8,4]")
    with pytest.raises(rlx.UsageError, match="one norm: layer_norm or batch_norm"):
        train("flashsac", "model=simba")


@pytest.mark.parametrize("algo", ["td3", "sac", "ppo"])
def test_an_algorithm_that_is_not_made_for_batch_norm_refuses_it(algo):
    with pytest.raises(rlx.UsageError, match=rf"algo={algo} takes no model\.batch_norm"):
        train(algo, "+model.batch_norm={momentum:0.01}")


@pytest.mark.parametrize(("reward", "warns"), [(0.0, False), (100.0, True)])
@pytest.mark.extended
def test_flashsac_says_when_its_support_is_too_narrow(reward, warns, capsys):
    agent = agent_of("flashsac")
    agent.updates = 500 - 30
    for _ in range(30):
        updated(agent, random_batch(agent)._replace(reward=torch.full((ROWS,), reward)))
    assert ("lies beyond algo.support" in capsys.readouterr().err) == warns
