"""Soft actor-critic (Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications")."""

import math
from typing import ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from rlx.core.agent import Agent, Model, OffPolicyConfig
from rlx.core.batch import Batch, Obs
from rlx.core.schedule import Rate
from rlx.core.settings import Count, Positive, Real, Tau
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Critics, Target
from rlx.nn.policies import TanhGaussianPolicy


class SACConfig(OffPolicyConfig):
    critics: Count
    tau: Tau
    actor_every: Count
    target_every: Count
    reward_scale: Positive
    alpha: Rate
    learn_alpha: bool
    target_entropy: Real | None
    log_std_range: tuple[Real, Real]
    actor_lr: Rate | None
    critic_lr: Rate | None
    alpha_lr: Rate | None
    actor_max_grad_norm: Positive | None
    critic_max_grad_norm: Positive | None
    alpha_max_grad_norm: Positive | None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.log_std_range[0] >= self.log_std_range[1]:
            raise ValueError("log_std_range should be [low, high]")
        if not self.learn_alpha:
            self.refuse_set(
                "learn_alpha=false", "target_entropy", "alpha_lr", "alpha_max_grad_norm"
            )
        elif not self.alpha.constant or self.alpha.start == 0:
            raise ValueError("a learned alpha starts from a number above 0; set learn_alpha=false")
        return self


class SAC(Agent):
    Config = SACConfig
    actions = ("bounded",)
    compilable = True
    starting_values: ClassVar = {"alpha": "log_alpha"}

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
        if config.learn_alpha:
            self.log_alpha = nn.Parameter(torch.tensor(math.log(config.alpha.start)))
            self.alpha_optimizer = self.optimizer(
                "alpha", [self.log_alpha], config.alpha_lr, config.alpha_max_grad_norm, decay=False
            )
        else:
            self.fixed_alpha = self.rates.add("alpha", config.alpha)

    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp() if self.config.learn_alpha else self.fixed_alpha

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        action, _ = self.policy.distribution(self.policy.features(obs)).sample_with_log_prob()
        return action, None

    def update(self, batch: Batch) -> None:
        self.updates += 1
        config, count = self.config, self.updates
        self.learn(batch, count % config.actor_every == 0, count % config.target_every == 0)

    @step
    def learn(self, batch: Batch, actor_is_due: bool, target_is_due: bool) -> None:
        state = self.policy.features(batch.obs)
        self.train_critics(state, batch)
        if actor_is_due:
            log_prob = self.train_actor(state)
            if self.config.learn_alpha:
                self.train_alpha(log_prob)
        if target_is_due:
            self.target.follow(self.config.tau)

    def train_critics(self, state: Tensor, batch: Batch) -> None:
        """Regress each critic on the soft Bellman target."""
        with torch.no_grad():
            next_state = self.policy.features(batch.next_obs)
            action, log_prob = self.policy.distribution(next_state).sample_with_log_prob()
            value = self.target(next_state, action).amin(0) - self.alpha() * log_prob
            target = self.config.reward_scale * batch.reward + batch.discount * value
        q = self.critic(state, batch.action)  # [critics, batch]
        self.descend("critic", self.critic_optimizer, (q - target).square().mean())
        self.metrics.add("q", q)

    def train_actor(self, state: Tensor) -> Tensor:
        """Maximise the smallest Q value plus entropy. Returns the actions' log densities."""
        action, log_prob = self.policy.distribution(state).sample_with_log_prob()
        loss = self.alpha() * log_prob - self.critic(state, action).amin(0)
        self.descend("actor", self.actor_optimizer, loss.mean())
        self.metrics.add("entropy", -log_prob)
        self.metrics.add("alpha", self.alpha())
        return log_prob.detach()

    def train_alpha(self, log_prob: Tensor) -> None:
        """Raise alpha while the entropy is below its target, and lower it while above."""
        target = self.config.target_entropy
        shortfall = log_prob.mean() + (-self.spec.action.size if target is None else target)
        self.descend("alpha", self.alpha_optimizer, -self.log_alpha * shortfall)
