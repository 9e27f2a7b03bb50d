"""Soft actor-critic (Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications")."""

from typing import ClassVar, Self

from pydantic import model_validator
from torch import Tensor

from rlx.agents.critics import ActorCritic, ActorCriticConfig
from rlx.agents.demos import CloningConfig
from rlx.core.agent import Model
from rlx.core.batch import Batch, Obs
from rlx.core.settings import Count, Positive, Real
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Critics, Target
from rlx.nn.policies import TanhGaussianPolicy
from rlx.nn.temperature import Temperature, TemperatureConfig


class SACConfig(ActorCriticConfig, CloningConfig, TemperatureConfig):
    actor_every: Count
    target_every: Count
    reward_scale: Positive
    target_entropy: Real | None
    log_std_range: tuple[Real, Real]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.log_std_range[0] >= self.log_std_range[1]:
            raise ValueError("log_std_range should be [low, high]")
        if not self.learn_alpha:
            self.refuse_set("learn_alpha=false", "target_entropy")
        return self


class SAC(ActorCritic):
    Config = SACConfig
    actions = ("bounded",)
    compilable = True
    starting_values: ClassVar = {"alpha": "temperature.log_alpha"}

    config: SACConfig
    policy: TanhGaussianPolicy

    def __init__(self, config: SACConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = TanhGaussianPolicy(spec, model, config.log_std_range)
        self.critic = Critics(model, self.policy.features.size, spec.action.size, config.critics)
        self.target = Target(self.critic)
        self.make_optimizers(self.critic)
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
        errors = self.regress(self.critic(state, batch.action), self.backup, batch)
        if actor_is_due:
            self.train_actor(state, batch)
        if target_is_due:
            self.target.follow(self.config.tau)
        return errors

    def backup(self, batch: Batch) -> Tensor:
        """The soft Bellman target."""
        next_state = self.policy.features(batch.next_obs)
        action, log_prob = self.policy.distribution(next_state).sample_with_log_prob()
        value = self.target(next_state, action).amin(0) - self.temperature.alpha() * log_prob
        return self.config.reward_scale * batch.reward + batch.discount * value

    def train_actor(self, state: Tensor, batch: Batch) -> None:
        """Maximise the smallest Q value plus entropy."""

        def rate(action: Tensor) -> Tensor:
            return self.critic(state, action).amin(0)

        action, log_prob = self.policy.distribution(state).sample_with_log_prob()
        loss = self.temperature.alpha() * log_prob - (q := rate(action))
        if self.config.bc_coef:
            loss = loss + self.cloning(action, q, batch.action, rate, batch)
        self.descend("actor", self.actor_optimizer, loss.mean())
        chosen = self.config.target_entropy
        target = -self.spec.action.size if chosen is None else chosen
        self.temperature.follow(self, -log_prob.detach(), target)

    def critic_values(self, state: Tensor, action: Tensor) -> Tensor:
        return self.critic(state, action).T
