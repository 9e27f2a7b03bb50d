"""Which transitions a batch holds. A transition's number is row * envs + env."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlx.buffers.storage import Ring
from rlx.buffers.sum_tree import SumTree
from rlx.core.spec import Array

_LEAST_PRIORITY = 1e-6


def uniform(ring: Ring, count: int, rng: np.random.Generator) -> Array:
    held = ring.transitions()
    # Faster than Generator.integers, and uniform to one part in 2^53 / capacity.
    return held.start + (rng.random(count) * len(held)).astype(np.int64)


class Priorities:
    """Prioritised replay (Schaul et al. 2016). The tree holds priority ** alpha for each cell.

    Given `is_eligible`, it draws only the cells for which that holds.
    """

    def __init__(
        self, ring: Ring, alpha: float, is_eligible: Callable[[Array], Array] | None = None
    ) -> None:
        self._ring, self._alpha, self._is_eligible = ring, alpha, is_eligible
        self._tree = SumTree(ring.cells)
        self._top = 1.0  # The largest weight so far, which new transitions get.
        self._known_until = 0

    def select(self, count: int, beta: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """One transition from each of `count` equal shares of the mass, and importance weights."""
        self._admit_new()
        cells = self._tree.find((np.arange(count) + rng.random(count)) / count)
        numbers, weights = self._ring.numbers_in(cells), self._tree.weights[cells]
        # (N P) ** -beta over its largest value: N and the total cancel.
        return numbers, ((weights.min() / weights) ** beta).astype(np.float32)

    def feedback(self, numbers: Array, errors: Array) -> None:
        """Errors of transitions that have been overwritten since are dropped."""
        self._admit_new()
        # One that is not finite is for the trainer to report, as a diverged loss.
        kept = (numbers >= self._ring.transitions().start) & np.isfinite(errors)
        weights = (np.abs(errors[kept], dtype=np.float64) + _LEAST_PRIORITY) ** self._alpha
        self._tree.set(numbers[kept] % self._ring.cells, weights)
        self._top = float(weights.max(initial=self._top))

    def state_dict(self) -> dict[str, Any]:
        self._admit_new()
        return {"top": self._top, "weights": self._tree.weights[self._cells_from(0)]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._tree.set(self._cells_from(0), state["weights"])
        self._top, self._known_until = state["top"], self._ring.transitions().stop

    def _admit_new(self) -> None:
        if self._known_until < (stop := self._ring.transitions().stop):
            cells = self._cells_from(self._known_until)
            self._tree.set(
                cells, self._top * (self._is_eligible(cells) if self._is_eligible else 1)
            )
            self._known_until = stop

    def _cells_from(self, number: int) -> Array:
        held = self._ring.transitions()
        return np.arange(max(number, held.start), held.stop) % self._ring.cells
