"""Means over the rows that count. With `counts` as None, all do."""

import torch
from torch import Tensor


def mean_where(values: Tensor, counts: Tensor | None) -> Tensor:
    """`counts` has a flag for each row, in the shape that `values` begins with."""
    if counts is None:
        return values.mean()
    counts = counts.view(*counts.shape, *[1] * (values.ndim - counts.ndim)).expand_as(values)
    return torch.where(counts, values, 0).sum() / counts.sum().clamp(min=1)


def variance_where(values: Tensor, counts: Tensor | None) -> Tensor:
    if counts is None:
        return values.var(correction=0)
    return mean_where((values - mean_where(values, counts)).square(), counts)


def standardized(values: Tensor, counts: Tensor | None = None) -> Tensor:
    if counts is None:
        return (values - values.mean()) / (values.std() + 1e-8)
    rows = counts.sum()
    variance = variance_where(values, counts) * rows / (rows - 1).clamp(min=1)
    return torch.where(counts, (values - mean_where(values, counts)) / (variance.sqrt() + 1e-8), 0)
