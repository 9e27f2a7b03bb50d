"""Chooses the transitions of a batch: uniformly, or by priority.

A transition's number is row * envs + env. Demonstrations have the numbers -demos to -1.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlx.buffers.storage import ReplayStorage
from rlx.buffers.sum_tree import SumTree
from rlx.core.spec import Array

_LEAST_PRIORITY = 1e-6


def uniform(storage: ReplayStorage, count: int, rng: np.random.Generator, demos: int = 0) -> Array:
    held = storage.transitions()
    # Faster than Generator.integers, and uniform to one part in 2^53 / capacity.
    picks = (rng.random(count) * (len(held) + demos)).astype(np.int64)
    if not demos:
        return held.start + picks if held.start else picks
    return np.where(picks < len(held), held.start + picks, picks - len(held) - demos)


class Priorities:
    """Prioritised replay (Schaul et al. 2016).

    The tree holds priority ^ alpha for each cell, and then for each demonstration. A
    demonstration's priority has `demo_bonus` added (Hester et al. 2018). Given `is_eligible`, only
    the cells for which that is true are sampled.
    """

    def __init__(
        self,
        storage: ReplayStorage,
        alpha: float,
        is_eligible: Callable[[Array], Array] | None = None,
        demos: int = 0,
        demo_bonus: float = 0.0,
    ) -> None:
        self._storage, self._alpha, self._is_eligible = storage, alpha, is_eligible
        self._tree, self._size = SumTree(storage.cells + demos), storage.cells + demos
        self._top = 1.0  # The largest weight so far, which new transitions get.
        self._known_until = 0
        self._demos, self._demo_bonus = np.arange(storage.cells, self._size), demo_bonus
        self._tree.set(self._demos, (1 + demo_bonus) ** alpha)

    def select(self, count: int, beta: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Stratified sampling. Returns the transitions' numbers and importance weights."""
        self._admit_new()
        cells = self._tree.find((np.arange(count) + rng.random(count)) / count)
        numbers, weights = self._storage.numbers_in(cells), self._tree.weights[cells]
        if len(self._demos):
            numbers = np.where(cells < self._storage.cells, numbers, cells - self._size)
        # (N P) ** -beta over its largest value: N and the total cancel.
        return numbers, ((weights.min() / weights) ** beta).astype(np.float32)

    def update_priorities(self, numbers: Array, errors: Array) -> None:
        """Errors of transitions that have been overwritten since are dropped."""
        self._admit_new()
        is_held, cells = numbers >= self._storage.transitions().start, numbers % self._storage.cells
        priorities = np.abs(errors, dtype=np.float64) + _LEAST_PRIORITY
        if len(self._demos):
            is_demo = numbers < 0
            is_held, cells = is_held | is_demo, np.where(is_demo, self._size + numbers, cells)
            priorities += self._demo_bonus * is_demo
        # One that is not finite is for the trainer to report, as a diverged loss.
        kept = is_held & np.isfinite(errors)
        weights = priorities[kept] ** self._alpha
        self._tree.set(cells[kept], weights)
        self._top = float(weights.max(initial=self._top))

    def refresh(self) -> None:
        """Give new transitions the largest weight that is held now, not the largest ever."""
        self._admit_new()
        self._top = float(self._tree.weights.max()) or self._top

    def clear(self) -> None:
        self._tree.set(np.arange(self._storage.cells), 0)

    def state_dict(self) -> dict[str, Any]:
        self._admit_new()
        return {"top": self._top, "weights": self._tree.weights[self._in_use()]}

    def load_state_dict(self, state: Mapping[str, Any], rows_moved: bool = False) -> None:
        self._top, cells, weights = state["top"], self._in_use(), state["weights"]
        if not rows_moved:
            self._tree.set(cells, weights)
            self._known_until = self._storage.transitions().stop
        else:  # Rows were lost to damage, so all the others count as new.
            self._tree.set(self._demos, weights[len(weights) - len(self._demos) :])

    def _admit_new(self) -> None:
        if self._known_until < (stop := self._storage.transitions().stop):
            cells = self._cells_from(self._known_until)
            self._tree.set(
                cells, self._top * (self._is_eligible(cells) if self._is_eligible else 1)
            )
            self._known_until = stop

    def _in_use(self) -> Array:
        return np.concatenate([self._cells_from(0), self._demos])

    def _cells_from(self, number: int) -> Array:
        held = self._storage.transitions()
        return np.arange(max(number, held.start), held.stop) % self._storage.cells
