"""Advantage actor-critic (Mnih et al. 2016): one policy-gradient step on each rollout."""

from torch import Tensor

from rlx.agents.policy_gradient import PolicyGradient, PolicyGradientConfig, Samples
from rlx.core.batch import Rollout
from rlx.nn.distributions import Distribution


class A2C(PolicyGradient):
    Config = PolicyGradientConfig
    compilable = True

    def unused_settings(self) -> list[str]:
        return [*super().unused_settings(), "value_clip"]  # No value has moved before the one step.

    def update(self, rollout: Rollout) -> None:
        self.learn(self.assess(rollout), None)
        self.updates += 1

    def objective(self, pi: Distribution, batch: Samples) -> tuple[Tensor, None]:
        return (pi.log_prob(batch.action) * batch.advantage).mean(), None
