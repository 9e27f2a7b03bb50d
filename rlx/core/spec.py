"""An env's spaces as agents and buffers see them, after the boundary has converted them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Experience by field: `obs` (or `obs/<key>` for each leaf of a nested space), `next_obs` likewise,
# `action`, `reward`, `terminated`, `truncated`, and `first`, which marks an episode's first step.
Columns = dict[str, Array]


@dataclass(frozen=True)
class ObsLeaf:
    """One array of an observation."""

    name: str  # `obs`, or `obs/<key>`
    shape: tuple[int, ...]
    dtype: str
    choices: tuple[int, ...] = ()  # If categorical: how many values each element has, from 0.


@dataclass(frozen=True)
class ActionSpec:
    """An action is one float32 vector: the continuous dimensions, then one index per choice.

    Continuous dimensions run from -1 to 1, except the `unbounded`, which are in the env's units.
    """

    continuous: int
    choices: tuple[int, ...]
    unbounded: tuple[str, ...] = ()  # As the user would name them: `action[2]`.

    @property
    def size(self) -> int:
        return self.continuous + len(self.choices)

    def uniform(self, count: int, rng: np.random.Generator) -> Array:
        """`count` uniformly random actions."""
        draws = rng.random((count, self.size))
        continuous, discrete = draws[:, : self.continuous], draws[:, self.continuous :]
        parts = [2 * continuous - 1, np.floor(discrete * self.choices)]
        return np.concatenate(parts, axis=1, dtype=np.float32)


@dataclass(frozen=True)
class EnvSpec:
    obs: tuple[ObsLeaf, ...]
    action: ActionSpec
    num_envs: int

    def columns(self, *leading: int) -> Columns:
        """Zeroed experience, each field with the `leading` dimensions before its own."""
        fields = {
            prefix + leaf.name: (leaf.shape, leaf.dtype)
            for prefix in ("", "next_")
            for leaf in self.obs
        }
        fields |= {"action": ((self.action.size,), "float32"), "reward": ((), "float32")}
        fields |= dict.fromkeys(("terminated", "truncated", "first"), ((), "bool"))
        return {name: np.zeros(leading + shape, dtype) for name, (shape, dtype) in fields.items()}


def all_finite(array: Array) -> bool:
    return b"\0" not in np.isfinite(array).tobytes()  # Thrice as fast as .all() on a small array.
