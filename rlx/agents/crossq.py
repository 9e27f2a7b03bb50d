"""CrossQ: Bhatt et al. 2024, arXiv:1902.05605.

CrossQ is SAC with batch normalisation, wider critics, and no target networks. The critics see
(s, a) and (s', a') in one forward pass, so that both are standardised by the same statistics. Two
passes would fail, since a' comes from the current policy and a from older ones.
"""

from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.sac import SAC, SACConfig
from rlx.agents.variants import plus_extra, refuse_override
from rlx.core.batch import Batch
from rlx.nn.actions import encoded
from rlx.nn.batch_norm import batch_statistics
from rlx.nn.squashed import Squashed
from rlx.ops.ensembles import min_over_critics


class CrossQConfig(SACConfig):
    tau: None = None  # type: ignore[assignment]
    """Always `null`: there are no target networks."""
    target_every: Literal[1] = 1
    """Always 1, likewise."""

    @model_validator(mode="after")
    def _check_one_loss(self) -> Self:
        self.refuse_set("CrossQ", "n_step_coef")
        if self.actor_priority:  # Its forward pass would move the batch statistics.
            raise ValueError("actor_priority does not work with CrossQ")
        return self


class CrossQ(SAC):
    Config = CrossQConfig
    compilable = supports_batch_norm = True

    def make_targets(self) -> None:
        """There are none. The TD target comes from the critics' own forward pass."""
        refuse_override(self, SAC, "td_target", instead="update_critic")

    def update_targets(self) -> None:
        """There are none."""

    def update_critic(self, features: Tensor, batch: Batch) -> Tensor:
        """Minimise (Q(s, a) - y)^2, with y = r + discount * (min Q(s', a') - alpha * log pi).

        y has no gradient. But the gradient of Q(s, a) reaches (s', a') through the statistics.
        """
        with torch.no_grad(), batch_statistics(self.policy, False):
            next_features = self.policy.features(batch.next_obs)
            sample = self.policy.distribution(next_features, batch.next_obs).sample_with_log_prob()
        actions = torch.cat([encoded(batch.action, self.spec.action), sample.action])
        q, next_q = self.critic(torch.cat([features, next_features]), actions).chunk(2, -1)
        next_q = min_over_critics(next_q.detach(), self.config.target_critics)
        next_value = next_q + self.entropy_bonus(sample.log_prob)
        y = self.config.reward_scale * batch.reward + batch.discount * next_value

        loss = (batch.weight * (q - y).square()).mean()
        loss = plus_extra(self, "critic", loss, self.extra_critic_loss(batch, q))
        self.descend("critic", self.critic_optimizer, loss)
        self.metrics.add("q", q)
        return (q.detach() - y).abs().mean(0)

    def update_actor(self, features: Tensor, batch: Batch, pi: Squashed | None = None) -> Tensor:
        """SAC's. The critics use their running statistics, and leave them as they are."""
        with batch_statistics(self.critic, False):
            return super().update_actor(features, batch, pi)
