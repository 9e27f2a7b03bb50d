"""Pooling the values of several critics."""

import torch
from torch import Tensor


def min_over_critics(values: Tensor, among: int | None = None) -> Tensor:
    """The minimum of [critics, batch] over the critics: all, or `among` of them, drawn without
    replacement and once for the batch (Chen et al. 2021)."""
    if among is not None and among < len(values):
        values = values[torch.randperm(len(values), device=values.device)[:among]]
    return values.amin(0)
