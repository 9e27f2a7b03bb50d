"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

from torch import Tensor

from rlx.agents.policy_gradient import PolicyGradient, PolicyGradientConfig, Samples
from rlx.compiler.steps import without_copy
from rlx.core.agent import Model, OnPolicyConfig
from rlx.core.batch import Rollout
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec
from rlx.nn.distributions import Distribution
from rlx.ops.surrogates import clipped_surrogate
from rlx.utils.settings import Positive


class PPOConfig(PolicyGradientConfig, OnPolicyConfig):
    clip: Rate
    target_kl: Positive | None


class PPO(PolicyGradient):
    Config = PPOConfig
    compilable = True

    config: PPOConfig

    def __init__(self, config: PPOConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.clip = self.rates.add("clip", config.clip)

    def update(self, rollout: Rollout) -> None:
        config, samples = self.config, self.assess(rollout)
        for _ in range(config.epochs):
            for rows in self.shuffled(samples):
                kl = without_copy(self.learn)(samples, rows)
                self.updates += 1
                if config.target_kl and kl is not None and kl > 1.5 * config.target_kl:
                    return

    def objective(self, pi: Distribution, batch: Samples) -> tuple[Tensor, Tensor]:
        """Also gives KL(old, new), estimated before the step."""
        log_ratio = pi.log_prob(batch.action) - batch.log_prob
        ratio = log_ratio.exp()
        kl = (ratio - 1 - log_ratio).mean().detach()
        self.metrics.add("kl", kl)
        self.metrics.add("clip_fraction", (ratio - 1).abs() > self.clip)
        return clipped_surrogate(ratio, batch.advantage, self.clip).mean(), kl
