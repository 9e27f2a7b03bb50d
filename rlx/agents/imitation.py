"""The base of behaviour cloning and policy distillation, which differ only in their loss."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor

from rlx.compiler.steps import step
from rlx.core.agent import Model, OfflineAgent
from rlx.core.agent_config import OfflineConfig
from rlx.core.batch import Obs, Transitions
from rlx.core.protocols import MetricsRow
from rlx.core.spec import EnvSpec
from rlx.nn.distributions import Distribution
from rlx.nn.policies import ProductPolicy
from rlx.nn.product import StdConfig


class ImitationConfig(OfflineConfig, StdConfig):
    def head(self) -> str:
        return "independent"


class ImitationAgent(OfflineAgent):
    """It has PPO's policy, so a PPO run can start from its weights."""

    actions = ("bounded", "unbounded", "discrete")
    obeys_masks = True
    shares_trunk = True
    starting_values: ClassVar = {"initial_std": "spread"}
    family = "policy gradient"
    output_keys = ("std_form", "std_range", "action_head")

    config: Any
    policy: ProductPolicy

    def __init__(self, config: ImitationConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = ProductPolicy(spec, model, config, config.head())
        self.actor_optimizer = self.optimizer("actor", self.policy.trained_parameters())

    @abstractmethod
    def loss(self, pi: Distribution, batch: Transitions) -> Tensor:
        """The loss of each row: [batch]."""

    def unused_settings(self) -> list[str]:
        return super().unused_settings() + self.config.unused_std_keys(self.spec.action)

    def distribution(self, obs: Obs) -> Distribution:
        return self.policy.distribution(self.policy.features(obs), self.policy.features.mask(obs))

    def log_prob(self, obs: Obs, action: Tensor) -> Tensor:
        return self.distribution(obs).log_prob(action)

    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        return self.distribution(obs).sample(), None

    def update(self, batch: Transitions) -> None:
        self.updates += 1
        self.learn(batch)

    @step
    def learn(self, batch: Transitions) -> None:
        pi = self.distribution(batch.obs)
        self.descend("actor", self.actor_optimizer, self.loss(pi, batch).mean())
        self.metrics.add("entropy", pi.entropy())

    def validate(self, batches: Iterable[Transitions]) -> MetricsRow:
        losses = [self.loss(self.distribution(batch.obs), batch) for batch in batches]
        return {"holdout/loss": torch.cat(losses).mean().item()}
