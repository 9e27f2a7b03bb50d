"""PPO for thousands of envs: Rudin et al. 2021, arXiv:2109.11978.

Each env takes only a few steps between updates, the minibatches are large, and the learning rate
adapts so that the policy moves by a steady KL divergence.
"""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.on_policy import PolicyGradientConfig, Samples
from rlx.agents.ppo import PPO
from rlx.core.agent_config import MinibatchCountConfig
from rlx.core.schedule import Rate
from rlx.nn.distributions import Distribution
from rlx.utils.settings import Positive


class ParallelPPOConfig(PolicyGradientConfig, MinibatchCountConfig):
    clip: Rate
    """The probability ratio is clipped to 1 plus or minus this."""
    target_kl: Positive
    """The KL divergence from the rollout's policy that the learning rate adapts to."""
    lr_range: tuple[Positive, Positive]
    """The lowest and the highest value that a learning rate adapts to."""

    @model_validator(mode="after")
    def _check_rates(self) -> Self:
        if self.lr_range[0] > self.lr_range[1]:
            raise ValueError("lr_range should be [low, high]")
        for key in ("lr", "actor_lr", "critic_lr"):
            if (rate := getattr(self, key)) and not rate.constant:
                raise ValueError(f"{key} adapts to the KL here, so it takes no schedule")
        return self


class ParallelPPO(PPO):
    Config = ParallelPPOConfig
    compilable = needs_pi_parameters = True

    config: ParallelPPOConfig  # type: ignore[assignment]  # It has the keys that PPO's loss uses.

    def init_policy_loss(self) -> None:
        super().init_policy_loss()
        for name in self.optimizer_names():
            self.rates.hold(f"{name}_lr")

    def optimizer_names(self) -> list[str]:
        return ["shared"] if self.config.share_layers else ["actor", "critic"]

    def policy_loss(self, pi: Distribution, batch: Samples) -> tuple[Tensor, Tensor | None]:
        """PPO's. Its gradient step already has the learning rate for this minibatch's KL.

        It returns no KL, since that never ends the epochs here.
        """
        assert batch.pi_parameters is not None
        self.adapt_lr(batch.mean(pi.kl_from(batch.pi_parameters)).detach())
        return super().policy_loss(pi, batch)[0], None

    def adapt_lr(self, kl: Tensor) -> None:
        """Divide it by 1.5 if KL is above twice the target, and multiply it if below half."""
        target, (low, high) = self.config.target_kl, self.config.lr_range
        for name in self.optimizer_names():
            lr = getattr(self, f"{name}_optimizer").lr
            # One that starts outside the range must not jump the wrong way to get into it.
            raised = torch.maximum(lr, (lr * 1.5).clamp(max=high))
            lowered = torch.minimum(lr, (lr / 1.5).clamp(min=low))
            lr.copy_(
                torch.where(kl > 2 * target, lowered, torch.where(kl < target / 2, raised, lr))
            )

    def unused_settings(self) -> list[str]:
        """`lr` is where the learning rate starts."""
        has_own_rates = self.config.actor_lr and self.config.critic_lr
        return [key for key in super().unused_settings() if key != "lr" or has_own_rates]
