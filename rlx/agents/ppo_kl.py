"""PPO with an adaptive KL penalty in place of the clip: Heess et al. 2017, arXiv:1707.02286."""

import torch
from torch import Tensor

from rlx.agents.on_policy import PolicyGradientConfig, Samples
from rlx.agents.ppo import PPO
from rlx.compiler.steps import step
from rlx.core.agent_config import OnPolicyConfig
from rlx.core.batch import Rollout
from rlx.nn.distributions import Distribution
from rlx.utils.settings import NonNegative, Positive

# Without bounds, a coefficient that had shrunk or grown for long would take as long to come back.
_KL_COEF_RANGE = 1e-4, 1e4


class PPOKLConfig(PolicyGradientConfig, OnPolicyConfig):
    target_kl: Positive
    """The KL divergence for each rollout that the penalty adapts to."""
    kl_coef: Positive
    """The initial weight of the KL penalty."""
    excess_kl_coef: NonNegative
    """The weight of a squared penalty on any KL above twice the target."""
    stop_within_epoch: bool = False
    """Whether a minibatch with a KL above 4 times the target ends the updates, as an epoch does."""
    reset_kl_coef: bool = False
    """Whether the weight starts from `kl_coef` for each rollout, and adapts after each epoch."""


class PPOKL(PPO):
    Config = PPOKLConfig
    compilable = needs_pi_parameters = True

    config: PPOKLConfig  # type: ignore[assignment]  # It overrides all uses of `clip`.

    def init_policy_loss(self) -> None:
        self.kl_coef = torch.tensor(self.config.kl_coef)

    def update(self, rollout: Rollout) -> None:
        config, samples = self.config, self.compute_advantages(rollout)
        if config.reset_kl_coef:
            self.kl_coef.fill_(config.kl_coef)
        for epoch in range(1, config.epochs + 1):
            was_stopped = self.run_epoch(samples)
            kl = self.rollout_kl(samples)
            is_last = was_stopped or self.is_too_far(kl) or epoch == config.epochs
            if is_last or config.reset_kl_coef:
                self.adapt_kl_coef(kl)
            if is_last:
                self.metrics.add("kl", kl)
                self.metrics.add("kl_coef", self.kl_coef)
                return

    def run_epoch(self, samples: Samples) -> bool:
        """Returns whether it has stopped early."""
        for rows in self.minibatches.shuffled_rows(samples):
            kl = self.learn(samples, rows)
            self.updates += 1
            self.after_update()
            if self.config.stop_within_epoch and kl is not None and self.is_too_far(kl):
                return True
        return False

    def is_too_far(self, kl: Tensor) -> bool:
        return not kl.is_meta and bool(kl > 4 * self.config.target_kl)

    def policy_loss(self, pi: Distribution, batch: Samples) -> tuple[Tensor, Tensor]:
        """-ratio * A + kl_coef * KL + excess_kl_coef * max(0, KL - 2 * target_kl)^2."""
        config, ratio = self.config, (pi.log_prob(batch.action) - batch.log_prob).exp()
        kl = _mean_kl(pi, batch)
        excess = (kl - 2 * config.target_kl).clamp(min=0)
        penalty = self.kl_coef * kl + config.excess_kl_coef * excess.square()
        return penalty - batch.mean(ratio * batch.advantage), kl.detach()

    @step
    @torch.no_grad()
    def rollout_kl(self, samples: Samples) -> Tensor:
        return _mean_kl(self.evaluate(samples)[0], samples)

    def adapt_kl_coef(self, kl: Tensor) -> None:
        """Multiply it by 1.5 if KL is above 1.3 times the target, and divide it if below 0.7."""
        target, coef = self.config.target_kl, self.kl_coef
        lowered = torch.where(kl < 0.7 * target, coef / 1.5, coef)
        coef.copy_(torch.where(kl > 1.3 * target, coef * 1.5, lowered).clamp(*_KL_COEF_RANGE))


def _mean_kl(pi: Distribution, batch: Samples) -> Tensor:
    """KL(pi_old, pi), exactly."""
    assert batch.pi_parameters is not None
    return batch.mean(pi.kl_from(batch.pi_parameters))
