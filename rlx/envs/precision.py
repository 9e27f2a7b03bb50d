"""Notices an observation whose changes are too small for float32, such as a Unix time."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rlx.core.spec import Array
from rlx.envs.spaces import Path, at, label
from rlx.utils.errors import say

_FIRST_READS = 200  # After these, only the start of each episode is checked.
_LEAST_CHANGE = 1e-4  # A smaller one is taken for a simulator's rounding noise.


class PrecisionWatch:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._previous: dict[Path, Array | None] = dict.fromkeys(paths)
        self.reads_left = _FIRST_READS

    def begin_episode(self) -> None:
        self.reads_left = max(self.reads_left, 2) if self._previous else 0

    def check(self, observation: Any) -> None:
        self.reads_left -= 1
        for path, previous in list(self._previous.items()):
            given = np.asarray(at(observation, path))
            if given.dtype == np.float32:
                del self._previous[path]
                continue
            self._previous[path] = now = given.astype(np.float64).ravel()
            if previous is None:
                continue
            looks_the_same = now.astype(np.float32) == previous.astype(np.float32)
            if (is_lost := looks_the_same & (abs(now - previous) > _LEAST_CHANGE)).any():
                del self._previous[path]
                index = int(is_lost.argmax())
                name = label(
                    "observation", (*path, *map(int, np.unravel_index(index, given.shape)))
                )
                say(
                    f"{name} went from {previous[index]:.15g} to {now[index]:.15g}, and the agent "
                    "sees no change, since it gets float32. Subtract an offset in the env."
                )
