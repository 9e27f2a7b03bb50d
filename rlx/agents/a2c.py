"""Advantage actor-critic (A2C): the synchronous form of Mnih et al. 2016, arXiv:1602.01783.

It is PPO with a single gradient step on each whole rollout. The probability ratio is then 1, and
PPO's objective has the plain policy gradient.
"""

from torch import Tensor

from rlx.agents.on_policy import PolicyGradientConfig, Samples
from rlx.agents.ppo import PPO
from rlx.core.batch import Rollout
from rlx.nn.distributions import Distribution


class A2C(PPO):
    Config = PolicyGradientConfig
    compilable = True

    config: PolicyGradientConfig  # type: ignore[assignment]  # It overrides all uses of PPO's keys.

    def init_policy_loss(self) -> None:
        """This loss has no coefficient."""

    def update(self, rollout: Rollout) -> None:
        self.learn(self.compute_advantages(rollout), None)
        self.updates += 1
        self.after_update()

    def policy_loss(self, pi: Distribution, batch: Samples) -> tuple[Tensor, None]:
        """-log pi(a|s) * A."""
        return -batch.mean(pi.log_prob(batch.action) * batch.advantage), None

    def unused_settings(self) -> list[str]:
        return [*super().unused_settings(), "value_clip"]  # No value has moved before the one step.
