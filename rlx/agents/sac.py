"""Soft actor-critic (Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications")."""

from typing import ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.critics import regress
from rlx.core.agent import Agent, Model, OffPolicyConfig
from rlx.core.batch import Batch, Obs
from rlx.core.schedule import Rate
from rlx.core.settings import Count, Positive, Real, Tau
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Critics, Target
from rlx.nn.policies import TanhGaussianPolicy
from rlx.nn.temperature import Temperature, TemperatureConfig


class SACConfig(OffPolicyConfig, TemperatureConfig):
    critics: Count
    tau: Tau
    actor_every: Count
    target_every: Count
    reward_scale: Positive
    target_entropy: Real | None
    log_std_range: tuple[Real, Real]
    actor_lr: Rate | None
    critic_lr: Rate | None
    actor_max_grad_norm: Positive | None
    critic_max_grad_norm: Positive | None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.log_std_range[0] >= self.log_std_range[1]:
            raise ValueError("log_std_range should be [low, high]")
        if not self.learn_alpha:
            self.refuse_set("learn_alpha=false", "target_entropy")
        return self


class SAC(Agent):
    Config = SACConfig
    actions = ("bounded",)
    compilable = True
    reports_errors = True
    starting_values: ClassVar = {"alpha": "temperature.log_alpha"}

    config: SACConfig
    policy: TanhGaussianPolicy

    def __init__(self, config: SACConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = TanhGaussianPolicy(spec, model, config.log_std_range)
        self.critic = Critics(model, self.policy.features.size, spec.action.size, config.critics)
        self.target = Target(self.critic)
        self.actor_optimizer = self.optimizer(
            "actor", self.policy.parameters(), config.actor_lr, config.actor_max_grad_norm
        )
        self.critic_optimizer = self.optimizer(
            "critic", self.critic.parameters(), config.critic_lr, config.critic_max_grad_norm
        )
        self.temperature = Temperature(self, config)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        action, _ = self.policy.distribution(self.policy.features(obs)).sample_with_log_prob()
        return action, None

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        config, count = self.config, self.updates
        return self.learn(batch, count % config.actor_every == 0, count % config.target_every == 0)

    @step
    def learn(self, batch: Batch, actor_is_due: bool, target_is_due: bool) -> Tensor:
        state = self.policy.features(batch.obs)
        errors = self.train_critics(state, batch)
        if actor_is_due:
            self.train_actor(state)
        if target_is_due:
            self.target.follow(self.config.tau)
        return errors

    def train_critics(self, state: Tensor, batch: Batch) -> Tensor:
        """Regress each critic on the soft Bellman target."""
        with torch.no_grad():
            next_state = self.policy.features(batch.next_obs)
            action, log_prob = self.policy.distribution(next_state).sample_with_log_prob()
            value = self.target(next_state, action).amin(0) - self.temperature.alpha() * log_prob
            target = self.config.reward_scale * batch.reward + batch.discount * value
        return regress(self, self.critic_optimizer, self.critic(state, batch.action), target, batch)

    def train_actor(self, state: Tensor) -> None:
        """Maximise the smallest Q value plus entropy."""
        action, log_prob = self.policy.distribution(state).sample_with_log_prob()
        loss = self.temperature.alpha() * log_prob - self.critic(state, action).amin(0)
        self.descend("actor", self.actor_optimizer, loss.mean())
        chosen = self.config.target_entropy
        target = -self.spec.action.size if chosen is None else chosen
        self.temperature.follow(self, -log_prob.detach(), target)
