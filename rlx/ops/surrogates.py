"""Policy-gradient objectives, and the limits on their steps."""

import torch
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """PPO's pessimistic bound, for each row."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def project_to_trust_region(ascent: Tensor, kl_gradient: Tensor, delta: float) -> Tensor:
    """The nearest vector to `ascent` along which KL rises by at most `delta` (Wang et al. 2017)."""
    excess = ((kl_gradient * ascent).sum(-1, keepdim=True) - delta).clamp(min=0)
    return ascent - excess / kl_gradient.square().sum(-1, keepdim=True) * kl_gradient
