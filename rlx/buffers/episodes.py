"""The episodes that a storage holds."""

import numpy as np

from rlx.buffers.storage import ReplayStorage
from rlx.core.spec import Array


def in_order(storage: ReplayStorage, field: str) -> Array:
    """One of the `HOST_FIELDS` of every transition, from the oldest: [time, env]."""
    held = storage.transitions()
    cells = np.arange(held.start, held.stop) % storage.cells
    return storage.host[field][cells].reshape(-1, storage.num_envs)


def episode_numbers(storage: ReplayStorage) -> Array:
    """For each transition, from the oldest, the episode that it belongs to: [time, env]."""
    first = in_order(storage, "first").T.copy()
    first[:, 0] = True
    return (first.cumsum() - 1).reshape(first.shape).T


def episode_returns(storage: ReplayStorage) -> Array:
    """Of the episodes that are held from start to end. If there are none, of the parts."""
    episode = episode_numbers(storage).ravel()

    def total(field: str) -> Array:
        return np.bincount(episode, in_order(storage, field).ravel())

    is_whole = (total("first") > 0) & (total("terminated") + total("truncated") > 0)
    return total("reward")[is_whole] if is_whole.any() else total("reward")
