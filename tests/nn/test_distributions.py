import math

import pytest
import torch
from torch import distributions as reference
from torch.testing import assert_close

from rlx.core.agent import Model
from rlx.core.spec import ActionSpec, EnvSpec, ObsLeaf
from rlx.nn.distributions import Gaussian
from rlx.nn.policies import ProductPolicy, SoftmaxPolicy
from rlx.nn.product import StdConfig
from rlx.nn.soft_policy import SoftPolicy, SoftPolicyConfig
from rlx.nn.squashed import TanhGaussian

LINEAR = Model(lambda in_features: torch.nn.Identity(), normalize_obs=False)
SPREAD = StdConfig(initial_std=0.5, std_form="exp", std_range=(0, 1))


def spec(continuous, choices):
    return EnvSpec((ObsLeaf("obs", (3,), "float32"),), ActionSpec(continuous, choices), 1)


def test_tanh_gaussian_density_is_torchs():
    torch.manual_seed(0)
    mean, log_std = 0.5 * torch.randn(2, 50, 3, dtype=torch.float64)
    action, log_prob, _ = TanhGaussian(Gaussian(mean, log_std)).sample_with_log_prob()
    normal = reference.Normal(mean, log_std.exp())
    squashed = reference.TransformedDistribution(normal, reference.TanhTransform())
    assert_close(log_prob, squashed.log_prob(action).sum(-1))


def test_tanh_correction_does_not_saturate():
    distribution = TanhGaussian(Gaussian(torch.full((4000, 1), 30.0), torch.full((4000, 1), -10.0)))
    # The normal's mean log density, less log(1 - tanh(30)^2) = log(4) - 60.
    expected = 10 - 0.5 - 0.5 * math.log(2 * math.pi) + 60 - math.log(4)
    assert distribution.sample_with_log_prob().log_prob.mean().item() == pytest.approx(
        expected, abs=0.1
    )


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


def grid(reach, points=300):
    """The middles of the cells of a square, and a cell's area."""
    line = (torch.arange(points) + 0.5) / points * 2 * reach - reach
    return torch.cartesian_prod(line, line), (2 * reach / points) ** 2


def soft_policy(choices, components, head):
    torch.manual_seed(0)
    config = SoftPolicyConfig(log_std_range=(-20, -0.7), components=components, action_head=head)
    return SoftPolicy(spec(2, choices), LINEAR, config).requires_grad_(False)


HEADS = ["independent", "per_choice", "autoregressive"]
FEATURES = torch.tensor([[0.5, -1, 0.8]])


@pytest.mark.parametrize(
    ("choices", "components", "head"),
    [((), 1, "independent"), ((), 4, "independent"), *(((2, 3), 1, head) for head in HEADS)],
)
def test_a_squashed_density_integrates_to_1_and_is_that_of_its_draws(choices, components, head):
    policy, (actions, area) = soft_policy(choices, components, head), grid(1)
    features = FEATURES.expand(len(actions), -1)
    pi, raw = policy.distribution(features, features), actions.atanh()
    if choices or components > 1:  # At every part; a mixture's all have the same density.
        density = pi.log_density(raw[:, None].expand_as(pi.normal.mean)).exp()
        density = density if choices else density[:, :1]
    else:
        density = pi.log_density(raw).exp()[:, None]
    mass = density * area
    assert mass.sum().item() == pytest.approx(1, abs=2e-3)
    entropy, mean = -(mass * density.clamp(min=1e-30).log()).sum(), mass.sum(1) @ actions
    for draws in (pi.sample_with_log_prob(), pi.rsample(), pi.sample_detached()):
        assert_close(-draws.expectation(draws.log_prob).mean(), entropy, atol=0.02, rtol=0)
        assert_close(draws.expectation(draws.action[..., 0]).mean(), mean[0], atol=0.01, rtol=0)
    played = pi.sample()
    assert_close(played[:, :2].mean(0), mean, atol=0.01, rtol=0)
    if choices:
        shares = torch.bincount((played[:, 2] * 3 + played[:, 3]).long()) / len(played)
        assert_close(shares, mass.sum(0), atol=0.01, rtol=0)
        assert (pi.normal.mean[0, 0] == pi.normal.mean[0, 1]).all() == (head == "independent")


@pytest.mark.parametrize("head", HEADS)
def test_ppos_hybrid_density_integrates_to_1_and_has_its_entropy_and_kl(head):
    torch.manual_seed(0)
    policies = [ProductPolicy(spec(2, (2, 3)), LINEAR, SPREAD, head) for _ in range(2)]
    vectors, area = grid(5, 120)
    choices = torch.cartesian_prod(torch.arange(2.0), torch.arange(3.0))
    actions = torch.cat([vectors.repeat(6, 1), choices.repeat_interleave(len(vectors), 0)], 1)
    with torch.no_grad():
        pi, other = (policy.distribution(FEATURES.expand(len(actions), -1)) for policy in policies)
    log_prob = pi.log_prob(actions)
    mass = log_prob.exp() * area
    assert mass.sum().item() == pytest.approx(1, abs=1e-3)
    assert_close(pi.entropy()[0], -(mass * log_prob).sum(), atol=1e-3, rtol=0)
    kl = (mass * (log_prob - other.log_prob(actions))).sum()
    assert_close(other.kl_from(pi.flat())[0], kl, atol=1e-3, rtol=0)
    played = pi.sample()
    assert_close(-pi.log_prob(played).mean(), pi.entropy()[0], atol=0.02, rtol=0)
