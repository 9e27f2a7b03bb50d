"""The units of `buffer.normalize_reward`. Both implement `RewardUnit`."""

import torch
from torch import Tensor, nn

from rlx.compiler.steps import step
from rlx.core.spec import Array
from rlx.core.state import Stateful
from rlx.nn.normalizers import RunningMoments
from rlx.ops.returns import running_return

LARGEST_RETURN = 5.0  # In the unit of `RunningUnit`.
_RANGE = 1000.0  # From the worst episode's return to the best, in the unit of `RangeUnit`.
_LEAST_RANGE = 0.1  # As a share of the largest return. An expert's episodes may all score alike.


class _Statistics(nn.Module):
    """A module, so that `init_from` loads it with the critics whose unit it is."""

    unit: Tensor
    largest: Tensor
    kept_by_reset = True

    def __init__(self) -> None:
        super().__init__()
        self.moments = RunningMoments()
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("largest", torch.zeros(()))


class RunningUnit(Stateful):
    """max(std G, max |G| / 5), where G is the discounted sum of an episode's rewards so far.

    This is SimbaV2's rule (Lee et al. 2025). Its second term keeps rare rewards from growing huge.
    """

    transient = ("_gamma",)

    def __init__(self, num_envs: int, gamma: float) -> None:
        self._gamma, self.statistics, self.so_far = gamma, _Statistics(), torch.zeros(num_envs)

    @property
    def value(self) -> Tensor:
        return self.statistics.unit

    @step
    def observe(self, reward: Tensor, first: Tensor) -> None:
        returns = running_return(reward, first, self.so_far, self._gamma)
        self.so_far.copy_(returns[-1])
        self._count(returns)

    def observe_demos(self, reward: Tensor, first: Tensor, returns: Array) -> None:
        self._count(running_return(reward, first, torch.zeros_like(reward[0]), self._gamma))

    def _count(self, returns: Tensor) -> None:
        own = self.statistics
        own.moments.update(returns.flatten())
        own.largest.copy_(own.largest.maximum(returns.abs().amax()))
        own.unit.copy_(own.moments.std().maximum(own.largest / LARGEST_RETURN))


class RangeUnit(Stateful):
    """(best - worst episode return) / 1000, over the demonstrations (Kostrikov et al. 2022)."""

    def __init__(self) -> None:
        self.statistics = _Statistics()

    @property
    def value(self) -> Tensor:
        return self.statistics.unit

    def observe(self, reward: Tensor, first: Tensor) -> None:
        """The unit stays the demonstrations'."""

    def observe_demos(self, reward: Tensor, first: Tensor, returns: Array) -> None:
        spread = max(returns.max() - returns.min(), _LEAST_RANGE * abs(returns).max())
        self.value.fill_(float(spread) / _RANGE or 1.0)
