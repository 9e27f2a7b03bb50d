"""Running statistics."""

import torch
from torch import Tensor, nn


class RunningMoments(nn.Module):
    """The mean and variance of all rows seen (Chan et al.'s pairwise update)."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        # In float32, one row among millions no longer moves the mean. MPS has no float64.
        dtype = torch.float32 if torch.get_default_device().type == "mps" else torch.float64
        self.register_buffer("mean", torch.zeros(shape, dtype=dtype))
        self.register_buffer("variance", torch.ones(shape, dtype=dtype))
        self.register_buffer("count", torch.zeros((), dtype=dtype))

    def update(self, rows: Tensor) -> None:
        rows = rows.to(self.mean.dtype)
        mean = rows.mean(0)
        variance = (rows - mean).square().mean(0)
        self.count += len(rows)
        share, shift = len(rows) / self.count, mean - self.mean
        self.variance.copy_((1 - share) * (self.variance + share * shift**2) + share * variance)
        self.mean += share * shift

    def std(self) -> Tensor:
        return (self.variance + 1e-8).sqrt().float()
