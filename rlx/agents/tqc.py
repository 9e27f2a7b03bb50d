"""Truncated quantile critics (TQC): Kuznetsov et al. 2020, arXiv:2005.04269.

TQC is SAC with critics that predict quantiles of the return. Dropping the highest quantiles from
the TD target takes the place of SAC's minimum over critics.
"""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.sac import SAC, SACConfig
from rlx.agents.variants import plus_extra
from rlx.core.batch import Batch
from rlx.nn.actions import encoded
from rlx.ops.distributional import quantile_huber
from rlx.utils.settings import Count, Positive, Whole


class TQCConfig(SACConfig):
    target_critics: None = None
    """Always `null`: the TD target pools the quantiles of all critics."""
    quantiles: Count
    """The quantiles that each critic predicts."""
    dropped_quantiles: Whole
    """The highest quantiles that the TD target drops, for each critic."""
    huber_delta: Positive
    """The error at which the quantile loss turns from squared to linear."""

    @model_validator(mode="after")
    def _check_dropped(self) -> Self:
        if self.dropped_quantiles >= self.quantiles:
            raise ValueError(f"dropped_quantiles should be below quantiles, {self.quantiles}")
        return self

    def critic_outputs(self) -> int:
        return self.quantiles


class TQC(SAC):
    Config = TQCConfig
    compilable = True

    config: TQCConfig

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        """y = reward_scale * r + discount * (z - alpha * log pi(a'|s')): [batch, kept].

        z are the pooled quantiles of all target critics at (s', a'), without the highest.
        """
        config = self.config
        features, target_features = self.policy.features.online_and_target(batch.next_obs)
        sample = self.policy.distribution(features, batch.next_obs).sample_with_log_prob()
        pooled = self.target.copy.outputs(target_features, sample.action).transpose(0, 1).flatten(1)
        kept = config.critics * (config.quantiles - config.dropped_quantiles)
        z = pooled.sort().values[:, :kept]
        next_value = z + self.entropy_bonus(sample.log_prob)[:, None]
        return config.reward_scale * batch.reward[:, None] + batch.discount[:, None] * next_value

    def update_critic(self, features: Tensor, batch: Batch) -> Tensor:
        """Minimise the quantile Huber loss of each critic's quantiles against every y."""
        count, delta = self.config.quantiles, self.config.huber_delta
        z = self.quantiles(features, batch.action)
        fractions = (torch.arange(count, device=z.device) + 0.5) / count

        def loss_against(y: Tensor) -> Tensor:
            return (batch.weight * (quantile_huber(z, fractions, y, delta) / count)).mean()

        y = self.td_target(batch.one_step or batch)
        loss = loss_against(y)
        if batch.one_step is not None:
            loss = loss + self.config.n_step_weight * loss_against(self.td_target(batch))
        loss = plus_extra(self, "critic", loss, self.extra_critic_loss(batch, z.mean(-1)))
        self.descend("critic", self.critic_optimizer, loss)
        self.metrics.add("q", z)
        return (z.detach().mean(-1) - y.mean(-1)).abs().mean(0)

    def quantiles(self, features: Tensor, action: Tensor) -> Tensor:
        """[critics, batch, quantiles]."""
        return self.critic.outputs(features, encoded(action, self.spec.action))

    def critic_values(self, features: Tensor, action: Tensor) -> Tensor:
        return self.quantiles(features, action).transpose(0, 1).flatten(1)
