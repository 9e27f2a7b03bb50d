"""Exploration noise that each env keeps for some steps, and gSDE, which is built on it."""

import math

import torch
from torch import Tensor, nn

from rlx.core.agent import Model
from rlx.core.spec import ActionSpec
from rlx.utils.errors import UsageError
from rlx.utils.settings import Count, Positive, Settings


def held_noise(carry: Tensor, duration: Tensor | int) -> tuple[Tensor, Tensor]:
    """Unit Gaussian noise, [env, size], and the next carry. A new draw lasts `duration` steps.

    The carry is the noise, and then the number of steps that it still lasts. It starts as zeros.
    """
    noise, steps_left = carry[:, :-1], carry[:, -1:]
    is_over = steps_left <= 0
    noise = torch.where(is_over, torch.randn_like(noise), noise)
    return noise, torch.cat([noise, torch.where(is_over, duration, steps_left) - 1], -1)


class GSDEConfig(Settings):
    """These keys have defaults here, because only some recipes list them."""

    gsde: bool = False
    """Whether exploration is state-dependent and smooth (gSDE), not a new draw at each step."""
    gsde_every: Count = 8
    """The steps for which each env keeps gSDE's noise matrix. A new episode draws a new one too."""
    gsde_std: Positive = 0.1
    """The initial standard deviation of each entry of that matrix."""

    def require_gsde_fits(self, action: ActionSpec, model: Model) -> None:
        if action.choices or model.core:
            raise UsageError("algo.gsde needs actions that are all continuous, and no model.core.")

    def unused_gsde_keys(self) -> list[str]:
        return [] if self.gsde else ["gsde_every", "gsde_std"]


class StateDependentNoise(nn.Module):
    """Generalised state-dependent exploration (gSDE): Raffin et al. 2021, arXiv:2005.05719.

    The noise is f W, where f is the policy's last hidden layer, and W_ij ~ N(0, sigma_ij^2). While
    an env keeps its W, equal states get equal noise.
    """

    def __init__(self, width: int, dimensions: int, config: GSDEConfig) -> None:
        super().__init__()
        self.log_sigma = nn.Parameter(torch.full((width, dimensions), math.log(config.gsde_std)))
        self._duration = config.gsde_every

    def initial_carry(self, num_envs: int) -> Tensor:
        return self.log_sigma.new_zeros(num_envs, self.log_sigma.numel() + 1)

    def log_std(self, hidden: Tensor) -> Tensor:
        """Of the noise, over all W."""
        return 0.5 * (hidden.square() @ (2 * self.log_sigma).exp() + 1e-6).log()

    def sample(self, hidden: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """Each env's noise, and the next carry."""
        unit, carry = held_noise(carry, self._duration)
        matrix = self.log_sigma.exp() * unit.unflatten(-1, self.log_sigma.shape)
        return (hidden.unsqueeze(-1) * matrix).sum(-2), carry
