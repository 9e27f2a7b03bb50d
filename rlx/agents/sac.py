"""Soft actor-critic (Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications")."""

from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.demos import CloningConfig
from rlx.agents.soft import SoftAgent, SoftConfig
from rlx.compiler.steps import step
from rlx.core.agent import Model
from rlx.core.batch import Batch
from rlx.core.spec import EnvSpec
from rlx.nn import Target
from rlx.ops.ensembles import min_over_critics
from rlx.utils.settings import AnyCase, Count


class SACConfig(SoftConfig, CloningConfig):
    target_critics: Count | None
    actor_value: Annotated[Literal["min", "mean"], AnyCase]

    @model_validator(mode="after")
    def _check_subset(self) -> Self:
        if (self.target_critics or 0) > self.critics:
            raise ValueError(f"target_critics should be at most critics, which is {self.critics}")
        return self


class SAC(SoftAgent):
    Config: ClassVar[type[SACConfig]] = SACConfig
    compilable = True

    config: SACConfig

    def __init__(self, config: SACConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.target = Target(self.critic)

    @step
    def learn(self, batch: Batch, actor_is_due: bool, target_is_due: bool) -> Tensor:
        state = self.policy.features(batch.obs)
        errors = self.regress(self.estimate(state, batch.action), self.backup, batch)
        if actor_is_due:
            self.train_actor(state.detach(), batch)
        if target_is_due:
            self.target.follow(self.config.tau)
            self.policy.features.update_target(self.config.tau)
        return errors

    def estimate(self, state: Tensor, action: Tensor) -> Tensor:
        """What regresses on `backup`."""
        return self.q(state, action)

    def backup(self, batch: Batch) -> Tensor:
        """The soft Bellman target."""
        next_state, lagged = self.policy.features.online_and_target(batch.next_obs)
        action, log_prob, _ = self.pi(next_state, batch.next_obs).sample_with_log_prob()
        q = min_over_critics(self.target(lagged, action), self.config.target_critics)
        value = q - self.temperature.alpha() * log_prob
        return self.config.reward_scale * batch.reward + batch.discount * value

    def train_actor(self, state: Tensor, batch: Batch) -> None:
        """Maximise Q plus entropy."""

        def rate(action: Tensor) -> Tensor:
            pool = torch.amin if self.config.actor_value == "min" else torch.mean
            return pool(self.critic(state, action), 0)

        pi = self.pi(state, batch.obs)
        draws = pi.rsample()
        cost = self.temperature.alpha() * draws.log_prob - (q := rate(draws.action))
        loss = draws.expectation(self.with_prior(cost, draws.action))
        if self.config.bc_coef:
            loss = loss + self.cloning(draws.action, q, rate, batch, draws.expectation)
        self.step_actor(pi, loss, draws.expectation(draws.log_prob), batch.obs)
