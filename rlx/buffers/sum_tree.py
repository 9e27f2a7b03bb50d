"""Draws positions in proportion to their weights, in time logarithmic in their number."""

import numpy as np

from rlx.core.spec import Array

_FAN = 16  # NumPy's cost is per call, so a wide, shallow tree beats a binary one.


class SumTree:
    """Sums are recomputed from their children, never adjusted, so the weights alone decide them."""

    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []  # From the leaves up, each [node, child].
        while not self._levels or size > 1:
            size = -(-size // _FAN)
            self._levels.append(np.zeros((size, _FAN)))
        self.weights = self._levels[0].reshape(-1)

    def set(self, positions: Array, weights: Array | float) -> None:
        self.weights[positions] = weights
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            positions = positions // _FAN
            if len(positions) > len(children):
                positions = np.arange(len(children))
            parents.reshape(-1)[positions] = children[positions].sum(1)

    def find(self, shares: Array) -> Array:
        """The positions at which the running sum of weights passes these shares of the total."""
        rows, positions = np.arange(len(shares)), np.zeros(len(shares), np.int64)
        mass = shares * self._levels[-1].sum()
        running = np.zeros((len(shares), _FAN + 1))
        for level in reversed(self._levels):
            level[positions].cumsum(1, out=running[:, 1:])
            # Rounding must not carry the mass past the last child that has any weight.
            mass = np.minimum(mass, np.nextafter(running[:, -1], 0))
            child = (running[:, 1:] > mass[:, None]).argmax(1)
            mass -= running[rows, child]
            positions = positions * _FAN + child
        return positions
