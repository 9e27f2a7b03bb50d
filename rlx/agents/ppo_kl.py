"""PPO with an adaptive KL penalty in place of the clip (Heess et al. 2017)."""

import torch
from torch import Tensor

from rlx.agents.policy_gradient import PolicyGradient, PolicyGradientConfig, Samples
from rlx.compiler.steps import step
from rlx.core.agent import Model, OnPolicyConfig
from rlx.core.batch import Rollout
from rlx.core.spec import EnvSpec
from rlx.nn.distributions import Distribution
from rlx.utils.settings import NonNegative, Positive

# A weight that had shrunk or grown without bound would take for ever to come back.
_WEIGHT_RANGE = 1e-4, 1e4


class PPOKLConfig(PolicyGradientConfig, OnPolicyConfig):
    target_kl: Positive
    kl_coef: Positive
    excess_kl_coef: NonNegative


class PPOKL(PolicyGradient):
    Config = PPOKLConfig
    compilable = True
    keeps_distribution = True

    config: PPOKLConfig

    def __init__(self, config: PPOKLConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.kl_coef = torch.tensor(config.kl_coef)

    def update(self, rollout: Rollout) -> None:
        samples = self.assess(rollout)
        for _ in range(self.config.epochs):
            for rows in self.shuffled(samples):
                self.learn(samples, rows)
                self.updates += 1
            kl = self.divergence(samples)
            if not kl.is_meta and kl > 4 * self.config.target_kl:
                break
        self.adapt(kl)

    def objective(self, pi: Distribution, batch: Samples) -> tuple[Tensor, None]:
        config, ratio = self.config, (pi.log_prob(batch.action) - batch.log_prob).exp()
        kl = _mean_kl(pi, batch)
        excess = (kl - 2 * config.target_kl).clamp(min=0)
        penalty = self.kl_coef * kl + config.excess_kl_coef * excess.square()
        return (ratio * batch.advantage).mean() - penalty, None

    @step
    @torch.no_grad()
    def divergence(self, samples: Samples) -> Tensor:
        return _mean_kl(self.current(samples)[0], samples)

    def adapt(self, kl: Tensor) -> None:
        target, weight = self.config.target_kl, self.kl_coef
        lowered = torch.where(kl < 0.7 * target, weight / 1.5, weight)
        weight.copy_(torch.where(kl > 1.3 * target, weight * 1.5, lowered).clamp(*_WEIGHT_RANGE))
        self.metrics.add("kl", kl)
        self.metrics.add("kl_coef", weight)


def _mean_kl(pi: Distribution, batch: Samples) -> Tensor:
    """KL(old, new), exactly."""
    assert batch.parameters is not None
    return pi.kl_from(batch.parameters).mean()
