"""Draws positions in proportion to their weights, in time logarithmic in their number."""

import numpy as np

from rlx.core.spec import Array

# NumPy's cost is per call, so a wide, shallow tree beats a binary one.
_FAN = 16
_MOST_ROOTS = 4096


class SumTree:
    """Sums are recomputed from their children, never adjusted, so the weights alone decide them."""

    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []  # From the leaves up, each [node, child].
        while size > _MOST_ROOTS:
            size = -(-size // _FAN)
            self._levels.append(np.zeros((size, _FAN)))
        self._roots = np.zeros(size)
        self.weights, *self._sums = [*(level.reshape(-1) for level in self._levels), self._roots]

    def set(self, positions: Array, weights: Array | float) -> None:
        self.weights[positions] = weights
        for children, sums in zip(self._levels, self._sums, strict=True):
            positions = positions // _FAN
            if len(positions) > len(children):
                positions = np.arange(len(children))
            sums[positions] = children.take(positions, 0).sum(1)

    def find(self, shares: Array) -> Array:
        """The positions at which the running sum of weights passes these shares of the total."""
        running = np.zeros(len(self._roots) + 1)
        self._roots.cumsum(out=running[1:])
        # Rounding must not carry the mass past the last child that has any weight.
        mass = np.minimum(shares * running[-1], np.nextafter(running[-1], 0))
        positions = running.searchsorted(mass, side="right") - 1
        mass -= running[positions]
        rows, running = np.arange(len(shares)), np.zeros((len(shares), _FAN + 1))
        for level in reversed(self._levels):
            level.take(positions, 0).cumsum(1, out=running[:, 1:])
            mass = np.minimum(mass, np.nextafter(running[:, -1], 0))
            child = (running > mass[:, None]).argmax(1) - 1
            mass -= running[rows, child]
            positions = positions * _FAN + child
        return positions
