"""SAC's distributions, whose continuous dimensions pass through tanh.

A drawn action is as the critics take it: the continuous dimensions, then each choice one-hot.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rlx.nn.actions import Combinations
from rlx.nn.distributions import LOG_SQRT_2PI, Categoricals, Gaussian, select, select_row


class ActionSample(NamedTuple):
    """Reparameterised actions: one for each row, or one for each part of a mixture and row."""

    action: Tensor
    log_prob: Tensor
    weight: Tensor | None = None  # [parts, batch]

    def expectation(self, values: Tensor) -> Tensor:
        """An estimate of the mean of `values` whose gradient reaches the weights too: [batch]."""
        return values if self.weight is None else (self.weight * values).sum(0)


def tanh_log_det(raw: Tensor) -> Tensor:
    """The sum of log(1 - tanh(x)^2), in a form that does not saturate."""
    return (2 * (math.log(2) - raw - softplus(-2 * raw))).sum(-1)


@dataclass(frozen=True)
class TanhGaussian:
    normal: Gaussian

    def sample(self) -> Tensor:
        """An action for the env."""
        return self.normal.sample().tanh()

    def log_density(self, raw: Tensor) -> Tensor:
        """At tanh(raw)."""
        return self.normal.log_prob(raw) - tanh_log_det(raw)

    def sample_with_log_prob(self) -> ActionSample:
        """One action for each row."""
        mean, log_std = self.normal.mean, self.normal.log_std
        noise = torch.randn_like(mean)
        raw = mean + log_std.exp() * noise
        log_prob = (-0.5 * noise.square() - log_std - LOG_SQRT_2PI).sum(-1)
        return ActionSample(raw.tanh(), log_prob - tanh_log_det(raw))

    rsample = sample_with_log_prob

    def sample_detached(self) -> ActionSample:
        """For the score function: the gradient is that of the density at an action held still."""
        raw = self.normal.sample().detach()
        return ActionSample(raw.tanh(), self.log_density(raw))


@dataclass(frozen=True)
class TanhMixture:
    """Weighted Gaussians, [batch, parts, ...]. Given `joint`, each part is a choice, which the
    action shows; otherwise they overlap, and an action's density sums over them."""

    log_weights: Tensor
    normal: Gaussian
    joint: Combinations | None = None

    def sample(self) -> Tensor:
        index = Categoricals(self.log_weights).sample().long()
        return self.action(self.normal.sample(), index)

    def action(self, raws: Tensor, index: Tensor) -> Tensor:
        """For the env: the part `index` of `raws`, [batch, parts, dimensions]."""
        squashed = select_row(raws, index).tanh()
        return squashed if self.joint is None else torch.cat([squashed, self.joint.rows[index]], -1)

    def log_density(self, raws: Tensor) -> Tensor:
        """At tanh of each part's own one of `raws`: [batch, parts]."""
        if self.joint is not None:
            return self.log_weights + self.normal.log_prob(raws) - tanh_log_det(raws)
        each = Gaussian(self.normal.mean.unsqueeze(1), self.normal.log_std.unsqueeze(1))
        mixed = (self.log_weights.unsqueeze(1) + each.log_prob(raws.unsqueeze(2))).logsumexp(-1)
        return mixed - tanh_log_det(raws)

    def sample_with_log_prob(self) -> ActionSample:
        """Its gradient misses the weights, so it is for targets."""
        return self._one_of(self.normal.sample())

    def sample_detached(self) -> ActionSample:
        return self._one_of(self.normal.sample().detach())

    def rsample(self) -> ActionSample:
        raws = self.normal.sample()
        action, log_prob = self._encoded(raws).transpose(0, 1), self.log_density(raws).T
        return ActionSample(action, log_prob, self.log_weights.exp().T)

    def _one_of(self, raws: Tensor) -> ActionSample:
        index = Categoricals(self.log_weights.detach()).sample()
        return ActionSample(
            select_row(self._encoded(raws), index), select(self.log_density(raws), index)
        )

    def _encoded(self, raws: Tensor) -> Tensor:
        if self.joint is None:
            return raws.tanh()
        return torch.cat([raws.tanh(), self.joint.flags().expand(len(raws), -1, -1)], -1)


Squashed = TanhGaussian | TanhMixture
