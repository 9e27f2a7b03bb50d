"""What the off-policy actor-critics share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rlx.agents.demos import CloningConfig, DemoConfig, cloning_loss
from rlx.core.agent import Agent
from rlx.core.batch import Batch
from rlx.core.schedule import Rate
from rlx.nn import Policy
from rlx.nn.actions import encoded
from rlx.utils.settings import Count, Positive


class ActorCriticConfig(DemoConfig):
    critics: Count
    actor_lr: Rate | None
    critic_lr: Rate | None
    actor_max_grad_norm: Positive | None
    critic_max_grad_norm: Positive | None


class ActorCritic(Agent):
    reports_errors = True
    shares_trunk = True

    config: Any
    policy: Policy

    def make_optimizers(self, critic: nn.Module) -> None:
        """A shared trunk learns from the critics' loss alone, and has a target as they do."""
        config, features = self.config, self.policy.features
        weights = [*critic.parameters(), *features.trained_parameters()]
        features.make_target()
        self.actor_optimizer = self.optimizer(
            "actor", self.policy.own_parameters(), config.actor_lr, config.actor_max_grad_norm
        )
        self.critic_optimizer = self.optimizer(
            "critic", weights, config.critic_lr, config.critic_max_grad_norm
        )
        if isinstance(config, CloningConfig) and config.bc_coef:
            self.bc_coef = self.rates.add("bc_coef", config.bc_coef)

    def unused_settings(self) -> list[str]:
        return super().unused_settings() + ([] if hasattr(self, "bc_coef") else ["q_filter"])

    def regress(self, q: Tensor, backup: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Move `q`, [critics, batch, ...], toward `backup`. Returns each row's error."""
        with torch.no_grad():
            targets = [(coef, backup(view)) for coef, view in self.config.horizons(batch)]
        losses = [
            coef * (batch.weight * self.td_loss(q, target)).mean() for coef, target in targets
        ]
        self.descend("critic", self.critic_optimizer, sum(losses[1:], losses[0]))
        self.metrics.add("q", q)
        return self.td_error(q.detach(), targets[0][1])

    def td_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """[critics, batch]."""
        return (q - target).square()

    def td_error(self, q: Tensor, target: Tensor) -> Tensor:
        """For priorities: [batch]."""
        return (q - target).abs().mean(0)

    def cloning(
        self,
        action: Tensor,
        q: Tensor,
        rate: Callable[[Tensor], Tensor],
        batch: Batch,
        expect: Callable[[Tensor], Tensor] = lambda loss: loss,
    ) -> Tensor:
        """The actor's loss for straying from demonstrations that `rate` puts above its own `q`.

        `expectation` averages over the actions of a row, where it has several.
        """
        assert batch.is_demo is not None
        shown = encoded(batch.action, self.spec.action)
        with torch.no_grad():
            is_better = rate(shown) > q if self.config.q_filter else True
        loss = expect(cloning_loss(action, shown, batch.is_demo, is_better))
        self.metrics.add("loss/bc", loss)
        return self.bc_coef * loss
