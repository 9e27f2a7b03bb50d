"""Implicit Q-learning (IQL): Kostrikov et al. 2022, arXiv:2110.06169.

IQL never asks a critic about an action that is not in the data. V(s) is a high expectile of the Q
values of the data's actions, and so stands in for their maximum. Q regresses on r + discount *
V(s'). The actor clones the data's actions, each weighted by the exponential of its advantage.
"""

from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlx.agents.off_policy import ActorCriticConfig, make_optimizers
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import Agent, Model
from rlx.core.batch import Batch, Obs
from rlx.core.spec import EnvSpec
from rlx.nn import Critics, Network, Target
from rlx.nn.actions import Combinations, encoded
from rlx.nn.distributions import Distribution
from rlx.nn.policies import MAX_JOINT_ACTIONS, BoundedMeanPolicy
from rlx.nn.product import StdConfig
from rlx.utils.settings import NonNegative, Positive, Real, Tau


class IQLConfig(ActorCriticConfig, StdConfig):
    tau: Tau
    """The Polyak coefficient: the share of the way that a target network moves to its source."""
    expectile: Annotated[Real, Field(gt=0, lt=1)]
    """The expectile of Q that V learns. 0.5 is the mean, and toward 1 it nears the maximum."""
    beta: NonNegative
    """The inverse temperature of the actor's weights, exp(beta * advantage). 0 is plain cloning."""
    max_weight: Positive
    """The largest of those weights."""

    @model_validator(mode="after")
    def _check_one_loss(self) -> Self:
        self.refuse_set("IQL", "n_step_coef")
        return self


class IQL(Agent):
    Config = IQLConfig
    actions = ("bounded", "discrete")
    compilable = reports_errors = obeys_masks = shares_trunk = True
    supports_privileged_critic = True
    starting_values: ClassVar = {"initial_std": "spread"}
    output_keys = ("std_form", "std_range")

    config: IQLConfig
    policy: BoundedMeanPolicy

    def __init__(self, config: IQLConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = BoundedMeanPolicy(spec, model, config)
        size = self.policy.features.size
        self.critic = Critics(model, size, spec.action.encoded_size, config.critics)
        self.value = Network(model.for_critic(), size, 1)
        self.target = Target(self.critic)  # Only Q has one.
        optimizers = make_optimizers(self, config, self.policy, self.critic)
        self.actor_optimizer, self.critic_optimizer = optimizers
        self.value_optimizer = self.optimizer(
            "value", self.value.parameters(), config.critic_lr, config.critic_max_grad_norm
        )

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        """Sample from pi. The critics are to see the action as the env takes it: clipped."""
        action, count = self.distribution(obs).sample(), self.spec.action.continuous
        return torch.cat([action[:, :count].clamp(-1, 1), action[:, count:]], -1), None

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        return without_copy(self.learn)(batch)

    @step
    def learn(self, batch: Batch) -> Tensor:
        """One update, compiled as a whole. Returns |TD error| for prioritised replay: [batch]."""
        features, action = self.policy.features(batch.obs), encoded(batch.action, self.spec.action)
        with torch.no_grad():  # With V from before its step.
            y = batch.reward + batch.discount * self.state_value(batch.next_obs)
            target_q = self.target(features, action).amin(0)
        # Detached, so that only the loss of Q trains a shared CNN.
        advantage = self.update_value(features.detach(), target_q, batch)
        td_error = self.update_critic(features, action, y, batch)
        self.update_actor(features.detach(), advantage, batch)
        self.target.follow(self.config.tau)
        return td_error

    def update_value(self, features: Tensor, target_q: Tensor, batch: Batch) -> Tensor:
        """Minimise |expectile - [u < 0]| * u^2, with u = min Q'(s, a) - V(s). Returns u."""
        value, expectile = self.value(features)[:, 0], self.config.expectile
        u = target_q - value
        loss = torch.where(u < 0, 1 - expectile, expectile) * u.square()
        self.descend("value", self.value_optimizer, (batch.weight * loss).mean())
        self.metrics.add("value", value)
        return u.detach()

    def update_critic(self, features: Tensor, action: Tensor, y: Tensor, batch: Batch) -> Tensor:
        """Minimise (Q(s, a) - y)^2, with y = r + discount * V(s')."""
        q = self.critic(features, action)  # [critics, batch]
        self.descend("critic", self.critic_optimizer, (batch.weight * (q - y).square()).mean())
        self.metrics.add("q", q)
        return (q.detach() - y).abs().mean(0)

    def update_actor(self, features: Tensor, advantage: Tensor, batch: Batch) -> None:
        """Minimise -min(exp(beta * advantage), max_weight) * log pi(a|s)."""
        weight = (self.config.beta * advantage).exp().clamp(max=self.config.max_weight)
        pi = self.policy.distribution(features, self.policy.features.mask(batch.obs))
        loss = -(batch.weight * weight * pi.log_prob(batch.action)).mean()
        self.descend("actor", self.actor_optimizer, loss)
        self.metrics.add("entropy", pi.entropy())

    def distribution(self, obs: Obs) -> Distribution:
        return self.policy.distribution(self.policy.features(obs), self.policy.features.mask(obs))

    def state_value(self, obs: Obs) -> Tensor:
        return self.value(self.policy.features(obs))[:, 0]

    def q_values(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        """[critics, batch], or without `action` [critics, batch, actions]."""
        features, spec = self.policy.features(obs), self.spec.action
        if action is not None:
            return self.critic(features, encoded(action, spec))
        every = Combinations(spec, MAX_JOINT_ACTIONS, "q_values lists").flags().to(features.device)
        return self.critic(features, every[:, None].expand(-1, len(features), -1)).transpose(1, 2)

    def log_prob(self, obs: Obs, action: Tensor) -> Tensor:
        return self.distribution(obs).log_prob(action)

    def unused_settings(self) -> list[str]:
        return super().unused_settings() + self.config.unused_std_keys(self.spec.action)
