"""Truncated quantile critics (Kuznetsov et al. 2020): SAC with a pessimistic distribution."""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.sac import SAC, SACConfig
from rlx.core.batch import Batch
from rlx.nn.actions import encoded
from rlx.ops.distributional import quantile_huber
from rlx.utils.settings import Count, Positive, Whole


class TQCConfig(SACConfig):
    target_critics: None = None
    quantiles: Count
    dropped_quantiles: Whole
    huber_delta: Positive

    @model_validator(mode="after")
    def _check_dropped(self) -> Self:
        if self.dropped_quantiles >= self.quantiles:
            raise ValueError(f"dropped_quantiles should be below quantiles, {self.quantiles}")
        return self

    def outputs(self) -> int:
        return self.quantiles


class TQC(SAC):
    Config = TQCConfig
    compilable = True

    config: TQCConfig

    def estimate(self, state: Tensor, action: Tensor) -> Tensor:
        """[critics, batch, quantiles]."""
        return self.critic.outputs(state, encoded(action, self.spec.action))

    def backup(self, batch: Batch) -> Tensor:
        """Samples of the soft return, from the pooled quantiles but the highest: [batch, kept]."""
        config = self.config
        next_state, lagged = self.policy.features.online_and_target(batch.next_obs)
        action, log_prob, _ = self.pi(next_state, batch.next_obs).sample_with_log_prob()
        pooled = self.target.copy.outputs(lagged, action).transpose(0, 1).flatten(1)
        kept = config.critics * (config.quantiles - config.dropped_quantiles)
        values = pooled.sort().values[:, :kept] - self.temperature.alpha() * log_prob[:, None]
        return config.reward_scale * batch.reward[:, None] + batch.discount[:, None] * values

    def td_loss(self, q: Tensor, target: Tensor) -> Tensor:
        count = self.config.quantiles
        fractions = (torch.arange(count, device=q.device) + 0.5) / count
        return quantile_huber(q, fractions, target, self.config.huber_delta) / count

    def td_error(self, q: Tensor, target: Tensor) -> Tensor:
        return super().td_error(q.mean(-1), target.mean(-1))

    def critic_values(self, state: Tensor, action: Tensor) -> Tensor:
        return self.estimate(state, action).transpose(0, 1).flatten(1)
