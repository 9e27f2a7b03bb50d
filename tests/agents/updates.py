"""For holding one update against a version that is written another way."""

import copy

import pytest
import torch

from rlx.core.batch import Batch
from rlx.trainer.modes import TrainingMode
from tests.helpers import built, small

ROWS = 12


def agent_of(algo, *options):
    """With weights that are spread out, and targets that differ from their sources."""
    with built(small(algo, "model.normalize_obs=false algo.lr=0.01", *options)) as parts:
        agent = parts.learner.agent
    torch.manual_seed(0)
    for network in agent.networks().values():
        for weight in network.parameters():
            weight.detach().add_(0.1 * torch.randn_like(weight))
    return agent


def random_batch(agent, **fields):
    (leaf,), spec = agent.spec.obs, agent.spec.action
    obs, next_obs = torch.randn(2, ROWS, *leaf.shape)
    action = torch.rand(ROWS, spec.size) * 2 - 1
    if spec.choices:
        action = torch.randint(spec.choices[0], (ROWS, 1)).float()
    discount = 0.9 * (torch.arange(ROWS) % 4 > 0)
    return Batch(obs, action, torch.randn(ROWS), next_obs, discount, torch.ones(ROWS), **fields)


def updated(agent, batch):
    """The networks from before one update, and its metrics. The update draws from seed 1, and so
    do the caller's next draws."""
    before, mode = copy.deepcopy(agent.networks()), TrainingMode(agent)
    torch.manual_seed(1)
    mode.set(True)
    agent.update(batch)
    mode.set(False)
    torch.manual_seed(1)
    return before, agent.metrics.report()


def each_q(critics, obs, action):
    return [member(torch.cat([obs, action], 1))[:, 0] for member in critics.members]


def assert_loss(metrics, name, loss, network=None):
    """With `network`, the norm of the gradient too, which shows where that is stopped."""
    assert metrics[f"loss/{name}"] == pytest.approx(loss.item(), rel=1e-4, abs=1e-6)
    if network is not None:
        gradients = torch.autograd.grad(loss, list(network.parameters()), retain_graph=True)
        norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
        assert metrics[f"grad_norm/{name}"] == pytest.approx(norm.item(), rel=1e-4)


def squashed_sample(mean, log_std):
    """By torch's own distributions."""
    normal = torch.distributions.Normal(mean, log_std.exp())
    raw = mean + log_std.exp() * torch.randn(mean.shape)
    slope = torch.distributions.TanhTransform().log_abs_det_jacobian(raw, raw.tanh())
    return raw.tanh(), (normal.log_prob(raw) - slope).sum(-1)
