"""Running statistics."""

import torch
from torch import Tensor, nn

from rlx.core.state import Stateful
from rlx.ops.means import mean_where
from rlx.ops.returns import running_return


class RunningMoments(nn.Module):
    """The mean and variance of all rows seen (Chan et al.'s pairwise update)."""

    mean: Tensor
    variance: Tensor
    count: Tensor
    kept_by_reset = True  # They describe the data, and are not learned.

    def __init__(self, *shape: int) -> None:
        super().__init__()
        # In float32, one row among millions no longer moves the mean. MPS has no float64.
        dtype = torch.float32 if torch.get_default_device().type == "mps" else torch.float64
        self.register_buffer("mean", torch.zeros(shape, dtype=dtype))
        self.register_buffer("variance", torch.ones(shape, dtype=dtype))
        self.register_buffer("count", torch.zeros((), dtype=dtype))

    def update(self, rows: Tensor, counts: Tensor | None = None) -> None:
        """For single numbers, `counts` may flag the rows that count."""
        rows = rows.to(self.mean.dtype)
        mean = rows.mean(0) if counts is None else mean_where(rows, counts)
        squares = (rows - mean).square()
        variance = squares.mean(0) if counts is None else mean_where(squares, counts)
        added = len(rows) if counts is None else counts.sum()
        self.count += added
        share, shift = added / self.count, mean - self.mean
        self.variance.copy_((1 - share) * (self.variance + share * shift**2) + share * variance)
        self.mean += share * shift

    def std(self, pooled: bool = False) -> Tensor:
        """If `pooled`, one for all columns, from the mean of their variances."""
        variance = self.variance.mean() if pooled else self.variance
        return (variance + 1e-8).sqrt().float()

    def standardize(self, values: Tensor, clip: float, pooled: bool = False) -> Tensor:
        return ((values - self.mean.float()) / self.std(pooled)).clamp(-clip, clip)


class RewardNormalizer(Stateful):
    """Divides rewards, [time, env], by the running standard deviation of the discounted return."""

    transient = ("_gamma",)

    def __init__(self, num_envs: int, gamma: float) -> None:
        self._gamma, self.moments, self.so_far = gamma, RunningMoments(), torch.zeros(num_envs)

    def __call__(self, reward: Tensor, first: Tensor, counts: Tensor | None = None) -> Tensor:
        returns = running_return(reward, first, self.so_far, self._gamma)
        self.so_far.copy_(returns[-1])
        self.moments.update(returns.flatten(), None if counts is None else counts.flatten())
        return (reward / self.moments.std()).clamp(-10, 10)


class ValueRange(nn.Module):
    """Clips values to the range observed before the last `update_limits`; at first, to 0."""

    seen: Tensor
    limits: Tensor

    def __init__(self) -> None:
        super().__init__()
        largest = torch.finfo(torch.float32).max
        self.register_buffer("seen", torch.tensor([largest, -largest]))
        self.register_buffer("limits", torch.zeros(2))

    def forward(self, values: Tensor) -> Tensor:
        return values.clamp(*self.limits)

    def observe(self, values: Tensor) -> None:
        low, high = self.seen
        self.seen.copy_(torch.stack([low.minimum(values.min()), high.maximum(values.max())]))

    def update_limits(self) -> None:
        self.limits.copy_(self.seen)
