"""Folds consecutive steps into one n-step transition."""

import numpy as np

from rlx.buffers.storage import Ring
from rlx.core.spec import Array


def fold(ring: Ring, start: Array, n_step: int, gamma: float) -> tuple[Array, Array, Array]:
    """Follow each transition in `start`, numbered row * envs + env, for up to `n_step` steps.

    A window stays in its env's column, and stops at the episode's end and at the newest row.
    Returns the discounted reward, the discount to bootstrap with, and the last step's cell.
    """
    envs, host = ring.num_envs, ring.host
    capacity = ring.length * envs
    if n_step == 1:
        cells = start % capacity
        return host["reward"][cells], np.float32(gamma) * ~host["terminated"][cells], cells

    steps = start[:, None] + envs * np.arange(n_step)  # [batch, n]
    cells = steps % capacity
    continues = (steps < ring.span().stop * envs) & ~host["first"][cells]
    continues[:, 0] = True
    inside = np.logical_and.accumulate(continues, axis=1)
    count = inside.sum(1)
    last = (start + envs * (count - 1)) % capacity
    powers = gamma ** np.arange(n_step + 1)
    reward = (np.where(inside, host["reward"][cells], 0) * powers[:-1]).sum(1)
    discount = powers[count] * ~host["terminated"][last]
    return reward.astype(np.float32), discount.astype(np.float32), last
