"""Losses between distributions of returns."""

import torch
from torch import Tensor


def project(values: Tensor, probs: Tensor, support: Tensor) -> Tensor:
    """Move the mass `probs` at `values`, both [batch, points], onto an evenly spaced `support`.

    Each point's mass is split between its two neighbours (Bellemare et al. 2017). Returns
    [batch, atoms]. Weights take the place of a scatter, whose atomic adds are not repeatable.
    """
    clipped = values.clamp(support[0], support[-1])
    distance = (clipped.unsqueeze(-2) - support.unsqueeze(-1)).abs() / (support[1] - support[0])
    return ((1 - distance).clamp(min=0) * probs.unsqueeze(-2)).sum(-1)


def mass_outside(values: Tensor, probs: Tensor, support: Tensor) -> Tensor:
    """The mean share of the mass that `project` has to clip."""
    slack = 1e-3 * (support[1] - support[0])
    is_outside = (values < support[0] - slack) | (values > support[-1] + slack)
    return (probs * is_outside).sum(-1).mean()


def quantile_huber(quantiles: Tensor, fractions: Tensor, samples: Tensor, delta: float) -> Tensor:
    """The loss of `quantiles` at `fractions`, [batch, n], against `samples`, [batch, m].

    Summed over the quantiles and averaged over the samples (Dabney et al. 2018). Returns [batch].
    """
    error = samples.unsqueeze(-2) - quantiles.unsqueeze(-1)
    size = error.abs()
    huber = torch.where(size <= delta, 0.5 * error.square() / delta, size - 0.5 * delta)
    return ((fractions.unsqueeze(-1) - (error < 0).float()).abs() * huber).mean(-1).sum(-1)
