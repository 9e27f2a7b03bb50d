"""Windows of n consecutive steps of one env, and their n-step returns."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from rlx.buffers.storage import ReplayStorage
from rlx.core.spec import Array


@dataclass(frozen=True)
class Windows:
    """Each field is [batch, n]. HER rewrites `reward` and `terminated` in place."""

    cells: Array
    inside: Array  # Steps that are stored, and belong to the first step's episode.
    reward: Array
    terminated: Array
    bonus: Array | None  # It does not depend on the goal.

    def first_step(self) -> "Windows":
        fields = self.cells, self.inside, self.reward, self.terminated
        cells, inside, reward, terminated = (field[:, :1].copy() for field in fields)
        bonus = None if self.bonus is None else self.bonus[:, :1]
        return Windows(cells, inside, reward, terminated, bonus)


def windows(storage: ReplayStorage, start: Array, n_step: int) -> Windows:
    """The `n_step` steps that begin at each transition in `start`."""
    if n_step == 1:
        cells = (start % storage.cells)[:, None]
        inside = _all_inside(len(start))
    else:
        steps = start[:, None] + storage.num_envs * np.arange(n_step)
        cells = steps % storage.cells
        continues = (steps < storage.transitions().stop) & ~storage.host["first"][cells]
        continues[:, 0] = True
        inside = np.logical_and.accumulate(continues, axis=1)
    reward, terminated = storage.host["reward"].take(cells), storage.host["terminated"].take(cells)
    bonus = storage.host["bonus"].take(cells) if "bonus" in storage.host else None
    return Windows(cells, inside, reward, terminated, bonus)


def n_step_return(window: Windows, gamma: float) -> tuple[Array, Array, Array]:
    """The discounted reward, the discount to bootstrap with, and the last step's cell."""
    size, n_step = window.cells.shape
    reward = window.reward if window.bonus is None else window.reward + window.bonus
    if n_step == 1:
        return reward[:, 0], discounts(gamma).take(window.terminated[:, 0]), window.cells[:, 0]
    inside = window.inside.copy()
    # A relabelled goal can end the episode in the middle of a window.
    inside[:, 1:] &= np.logical_and.accumulate(~window.terminated[:, :-1], axis=1)
    count, powers = inside.sum(1), gamma ** np.arange(n_step + 1)
    last = np.arange(size), count - 1
    reward = (np.where(inside, reward, 0) * powers[:-1]).sum(1)
    discount = powers[count] * ~window.terminated[last]
    return reward.astype(np.float32), discount.astype(np.float32), window.cells[last]


@cache
def _all_inside(size: int) -> Array:
    return np.broadcast_to(True, (size, 1))


@cache
def discounts(gamma: float) -> Array:
    """Of a single step, by whether it terminated."""
    return np.array([gamma, 0], np.float32)
