"""What the off-policy actor-critics share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rlx.agents.demos import CloningConfig, DemoConfig, cloning_loss
from rlx.core.agent import Agent
from rlx.core.batch import Batch
from rlx.core.schedule import Rate
from rlx.core.settings import Count, Positive, Tau
from rlx.nn import Policy


class ActorCriticConfig(DemoConfig):
    critics: Count
    tau: Tau
    actor_lr: Rate | None
    critic_lr: Rate | None
    actor_max_grad_norm: Positive | None
    critic_max_grad_norm: Positive | None


class ActorCritic(Agent):
    reports_errors = True

    config: Any
    policy: Policy

    def make_optimizers(self, *critics: nn.Module) -> None:
        config, weights = self.config, nn.ModuleList(critics).parameters()
        self.actor_optimizer = self.optimizer(
            "actor", self.policy.parameters(), config.actor_lr, config.actor_max_grad_norm
        )
        self.critic_optimizer = self.optimizer(
            "critic", weights, config.critic_lr, config.critic_max_grad_norm
        )
        if isinstance(config, CloningConfig) and config.bc_coef:
            self.bc_coef = self.rates.add("bc_coef", config.bc_coef)

    def regress(self, q: Tensor, backup: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Move `q`, [critics, batch], toward `backup`. Returns each row's mean absolute error."""
        loss, errors = self.td_loss(q, backup, batch)
        self.descend("critic", self.critic_optimizer, loss)
        return errors

    def td_loss(
        self, q: Tensor, backup: Callable[[Batch], Tensor], batch: Batch
    ) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            targets = [(coef, backup(view)) for coef, view in self.config.horizons(batch)]
        losses = [coef * (batch.weight * (q - target).square()).mean() for coef, target in targets]
        self.metrics.add("q", q)
        return sum(losses[1:], losses[0]), (q.detach() - targets[0][1]).abs().mean(0)

    def cloning(
        self,
        action: Tensor,
        q: Tensor,
        shown: Tensor,
        rate: Callable[[Tensor], Tensor],
        batch: Batch,
    ) -> Tensor:
        """The actor's loss for straying from `shown`, where `rate` puts that above its own `q`."""
        assert batch.is_demo is not None
        with torch.no_grad():
            is_better = rate(shown) > q if self.config.q_filter else True
        loss = cloning_loss(action, shown, batch.is_demo, is_better)
        self.metrics.add("loss/bc", loss)
        return self.bc_coef * loss
