"""SAC's distributions, whose continuous dimensions pass through tanh.

`sample` gives an action for the env. The other sampling methods give actions as the critics take
them: the continuous dimensions, then each choice one-hot.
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
    """Actions with their log-probabilities: one for each row, or for each component and row."""

    action: Tensor
    log_prob: Tensor
    weight: Tensor | None = None  # [components, batch]

    def expectation(self, values: Tensor) -> Tensor:
        """The mean of `values` over a mixture's components, by their weights: [batch].

        The gradient reaches the weights too. With one action for each row, this returns `values`.
        """
        return values if self.weight is None else (self.weight * values).sum(0)


def tanh_log_det(raw: Tensor) -> Tensor:
    """The sum of log(1 - tanh(x)^2), in a form that does not saturate."""
    return (2 * (math.log(2) - raw - softplus(-2 * raw))).sum(-1)


def _before_tanh(action: Tensor) -> Tensor:
    """An action at a bound counts as just inside it, where the density is defined."""
    return action.clamp(-1 + 1e-6, 1 - 1e-6).atanh()


@dataclass(frozen=True)
class TanhGaussian:
    normal: Gaussian

    def sample(self) -> Tensor:
        """An action for the env."""
        return self.normal.sample().tanh()

    def log_density(self, raw: Tensor) -> Tensor:
        """At tanh(raw)."""
        return self.normal.log_prob(raw) - tanh_log_det(raw)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_density(_before_tanh(action))

    def sample_with_log_prob(self) -> ActionSample:
        """One action for each row."""
        mean, log_std = self.normal.mean, self.normal.log_std
        noise = torch.randn_like(mean)
        raw = mean + log_std.exp() * noise
        log_prob = (-0.5 * noise.square() - log_std - LOG_SQRT_2PI).sum(-1)
        return ActionSample(raw.tanh(), log_prob - tanh_log_det(raw))

    rsample = sample_with_log_prob

    def sample_detached(self) -> ActionSample:
        """For the score-function estimator: the gradient does not flow through the action."""
        raw = self.normal.sample().detach()
        return ActionSample(raw.tanh(), self.log_density(raw))


@dataclass(frozen=True)
class TanhMixture:
    """A mixture of Gaussians, [batch, components, ...].

    Given `joint`, each component belongs to one combination of discrete choices, which is part of
    the action. Otherwise an action's density sums over all components.
    """

    log_weights: Tensor
    normal: Gaussian
    joint: Combinations | None = None

    def sample(self) -> Tensor:
        index = Categoricals(self.log_weights).sample().long()
        return self.action(self.normal.sample(), index)

    def action(self, raws: Tensor, index: Tensor) -> Tensor:
        """An action for the env, from component `index` of `raws`."""
        squashed = select_row(raws, index).tanh()
        return squashed if self.joint is None else torch.cat([squashed, self.joint.rows[index]], -1)

    def log_density(self, raws: Tensor) -> Tensor:
        """The log density at tanh of each component's row of `raws`: [batch, components]."""
        if self.joint is not None:
            return self.log_weights + self.normal.log_prob(raws) - tanh_log_det(raws)
        each = Gaussian(self.normal.mean.unsqueeze(1), self.normal.log_std.unsqueeze(1))
        mixed = (self.log_weights.unsqueeze(1) + each.log_prob(raws.unsqueeze(2))).logsumexp(-1)
        return mixed - tanh_log_det(raws)

    def log_prob(self, action: Tensor) -> Tensor:
        """Of an action as `sample` gives it: [batch]."""
        mean = self.normal.mean
        size = mean.shape[-1]
        each = self.log_density(_before_tanh(action[:, None, :size]).expand_as(mean))
        if self.joint is None:
            return each[:, 0]
        return select(each, self.joint.index_of(action[:, size:]))

    def sample_with_log_prob(self) -> ActionSample:
        """One action for each row, for targets. No gradient reaches the mixture's weights."""
        return self._one_of(self.normal.sample())

    def sample_detached(self) -> ActionSample:
        return self._one_of(self.normal.sample().detach())

    def rsample(self) -> ActionSample:
        """A reparameterised action from every component, with the components' weights."""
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
