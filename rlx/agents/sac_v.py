"""The first soft actor-critic (Haarnoja et al. 2018, ICML), which has a state-value network."""

from typing import Annotated, Literal

import torch
from torch import Tensor

from rlx.agents.soft import SoftAgent, SoftConfig
from rlx.compiler.steps import step
from rlx.core.agent import Model
from rlx.core.batch import Batch
from rlx.core.spec import EnvSpec
from rlx.nn import Network, Target
from rlx.utils.settings import AnyCase


class SACVConfig(SoftConfig):
    gradient: Annotated[Literal["reparameterized", "score"], AnyCase]


class SACV(SoftAgent):
    Config = SACVConfig
    compilable = True

    config: SACVConfig

    def __init__(self, config: SACVConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.value = Network(model, self.policy.features.size, 1)
        self.target = Target(self.value)
        self.value_optimizer = self.optimizer(
            "value", self.value.parameters(), config.critic_lr, config.critic_max_grad_norm
        )

    @step
    def learn(self, batch: Batch, actor_is_due: bool, target_is_due: bool) -> Tensor:
        state = self.policy.features(batch.obs)
        errors = self.regress(self.q(state, batch.action), self.backup, batch)

        state, is_score = state.detach(), self.config.gradient == "score"
        pi, value = self.pi(state, batch.obs), self.value(state).squeeze(-1)
        draws = pi.sample_detached() if is_score else pi.rsample()
        cost = self.temperature.alpha() * draws.log_prob - self.critic(state, draws.action).amin(0)
        error = value + draws.expectation(cost).detach()
        self.descend("value", self.value_optimizer, (batch.weight * error.square()).mean())
        self.metrics.add("value", value)
        if actor_is_due:
            cost = self.with_prior(cost, draws.action)
            loss = draws.log_prob * (cost + value).detach() if is_score else draws.expectation(cost)
            self.step_actor(pi, loss, draws.expectation(draws.log_prob), batch.obs)
        if target_is_due:
            self.target.follow(self.config.tau)
            self.policy.features.update_target(self.config.tau)
        return errors

    def backup(self, batch: Batch) -> Tensor:
        value = self.target(self.policy.features.target_features(batch.next_obs)).squeeze(-1)
        return self.config.reward_scale * batch.reward + batch.discount * value

    def critic_values(self, state: Tensor, action: Tensor) -> Tensor:
        return torch.cat([super().critic_values(state, action), self.value(state)], -1)
