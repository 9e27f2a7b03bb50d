"""Pooling the values of several critics."""

import torch
from torch import Tensor


def min_over_critics(values: Tensor, among: int | None = None) -> Tensor:
    """The minimum over the critics, from [critics, batch] to [batch].

    With `among`, it is over that many, drawn once for the batch (REDQ; Chen et al. 2021).
    """
    if among is not None and among < len(values):
        values = values[torch.randperm(len(values), device=values.device)[:among]]
    return values.amin(0)
