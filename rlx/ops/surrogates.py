"""Policy-gradient objectives, and the limits on their steps."""

import torch
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """PPO's clipped objective, for each row."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def project_to_trust_region(gradient: Tensor, kl_gradient: Tensor, delta: float) -> Tensor:
    """The nearest vector to `gradient` along which KL rises by at most `delta` (ACER)."""
    excess = ((kl_gradient * gradient).sum(-1, keepdim=True) - delta).clamp(min=0)
    return gradient - excess / kl_gradient.square().sum(-1, keepdim=True) * kl_gradient
