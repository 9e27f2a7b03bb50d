import math

import pytest
import torch
from torch import distributions as reference
from torch.testing import assert_close

from rlx.core.agent import Model
from rlx.core.spec import ActionSpec, EnvSpec, ObsLeaf
from rlx.nn.distributions import TanhGaussian
from rlx.nn.policies import ProductPolicy, SoftmaxPolicy
from rlx.nn.product import SpreadConfig

LINEAR = Model(lambda in_features: torch.nn.Identity(), normalize_obs=False)
SPREAD = SpreadConfig(initial_std=0.5, std_form="exp", std_range=(0, 1))


def spec(continuous, choices):
    return EnvSpec((ObsLeaf("obs", (3,), "float32"),), ActionSpec(continuous, choices), 1)


def test_tanh_gaussian_density_is_torchs():
    torch.manual_seed(0)
    mean, log_std = 0.5 * torch.randn(2, 50, 3, dtype=torch.float64)
    action, log_prob = TanhGaussian(mean, log_std).sample_with_log_prob()
    normal = reference.Normal(mean, log_std.exp())
    squashed = reference.TransformedDistribution(normal, reference.TanhTransform())
    assert_close(log_prob, squashed.log_prob(action).sum(-1))


def test_tanh_correction_does_not_saturate():
    distribution = TanhGaussian(torch.full((4000, 1), 30.0), torch.full((4000, 1), -10.0))
    # The normal's mean log density, less log(1 - tanh(30)^2) = log(4) - 60.
    expected = 10 - 0.5 - 0.5 * math.log(2 * math.pi) + 60 - math.log(4)
    assert distribution.sample_with_log_prob()[1].mean() == pytest.approx(expected, abs=0.1)


def test_product_of_a_gaussian_and_uneven_choices():
    torch.manual_seed(0)
    policy, features = ProductPolicy(spec(2, (2, 4)), LINEAR, SPREAD), torch.randn(1, 3)
    outputs = policy.network(features)[0].detach()
    normal = reference.Normal(outputs[:2], 0.5)
    choices = reference.Categorical(logits=outputs[2:4]), reference.Categorical(logits=outputs[6:])
    distribution = policy.distribution(features.expand(20_000, 3))
    action = distribution.sample().detach()

    log_prob = normal.log_prob(action[:, :2]).sum(-1)
    entropy = normal.entropy().sum()
    for column, choice in zip(action[:, 2:].T, choices, strict=True):
        log_prob, entropy = log_prob + choice.log_prob(column), entropy + choice.entropy()
        assert_close(column.long().bincount() / len(column), choice.probs, atol=0.015, rtol=0)
    assert_close(action[:, :2].std(0), normal.scale, atol=0.015, rtol=0)
    assert_close(distribution.log_prob(action), log_prob)
    assert_close(distribution.entropy()[0], entropy)
    best = [*outputs[:2], *(choice.probs.argmax() for choice in choices)]
    assert_close(policy(features)[0], torch.tensor(best))


def test_q_values_cover_every_combination_once():
    policy = SoftmaxPolicy(spec(0, (2, 3)), LINEAR)
    assert policy.combinations.tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]]
    assert policy.index_of(policy.combinations).tolist() == list(range(6))
