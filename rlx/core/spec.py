"""An env's spaces as agents and buffers see them, after `SpaceAdapter` has converted them."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Transitions by field: `obs` (or `obs/<key>` for each array of a nested space), `next_obs`
# likewise, `action`, `reward`, `terminated`, `truncated`, and `first`, which marks an episode's
# first step.
Columns = dict[str, Array]

# Arrays that rlx adds to an observation.
MASK = "obs/@mask"  # Whether each option of each choice is allowed.
LAST_STEP = "obs/@last_step"  # The action before, as `ActionSpec.encode` gives it, and its reward.
SKILL = "obs/@skill"  # A category, drawn for each episode.

# A further field, from a `VecEnv` that `has_reset_steps`: false where an env only reset itself.
IS_TRANSITION = "is_transition"
# A further field, where an env has several agents: false in the row of one that is not there.
IS_ACTIVE = "is_active"
NEXT_CARRY = "note"  # The field of `Rollout.next_carry`, under its name in checkpoints.


@dataclass(frozen=True)
class ObsLeaf:
    """One array of an observation."""

    name: str  # `obs`, or `obs/<key>`
    shape: tuple[int, ...]
    dtype: str
    choices: tuple[int, ...] = ()  # If categorical: how many values each element has, from 0.
    top_key: str = field(default="", compare=False)  # The env's own, which may have a slash in it.

    @property
    def key(self) -> str:
        """Where a dict of tensors holds it."""
        return self.name.partition("/")[2]

    @property
    def is_added(self) -> bool:
        """Whether it is from rlx, and not from the env."""
        return self.key.startswith("@")

    @property
    def is_image(self) -> bool:
        """An image is [channels, height, width], or with stacked frames [frames, channels, ...]."""
        return self.dtype == "uint8"

    @property
    def is_real(self) -> bool:
        return self.dtype == "float32" and self.name != LAST_STEP


@dataclass(frozen=True)
class ActionSpec:
    """An action is one float32 vector: the continuous dimensions, then one index per choice.

    Continuous dimensions run from -1 to 1, except the `unbounded`, which are in the env's units.
    """

    continuous: int
    choices: tuple[int, ...]
    unbounded: tuple[str, ...] = ()  # As the user would name them: `action[2]`.
    unbounded_columns: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return self.continuous + len(self.choices)

    @property
    def encoded_size(self) -> int:
        return self.continuous + sum(self.choices)

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Where each choice's options begin, in a mask or among one-hot flags."""
        return tuple(accumulate(self.choices, initial=0))[:-1]

    def encode(self, action: Array) -> Array:
        """The continuous dimensions, then each choice one-hot."""
        flags = np.zeros(sum(self.choices), np.float32)
        flags[(action[self.continuous :] + self.offsets).astype(np.int64)] = 1
        return np.concatenate([action[: self.continuous], flags])

    def uniform(self, count: int, rng: np.random.Generator, mask: Array | None = None) -> Array:
        """`count` uniformly random actions, among those that each row of `mask` allows."""
        draws = rng.random((count, self.size))
        continuous, discrete = draws[:, : self.continuous], draws[:, self.continuous :]
        picks = np.floor(discrete * self.choices)
        if mask is not None:
            for index, allowed in enumerate(np.split(mask, self.offsets[1:], axis=1)):
                ranks = allowed.cumsum(1)
                picks[:, index] = (ranks > discrete[:, [index]] * ranks[:, -1:]).argmax(1)
        return np.concatenate([2 * continuous - 1, picks], axis=1, dtype=np.float32)


@dataclass(frozen=True)
class EnvSpec:
    obs: tuple[ObsLeaf, ...]
    action: ActionSpec
    num_envs: int
    has_bonus: bool = False  # Whether an add-on gives an exploration bonus.
    is_team: bool = False  # Whether the env has several agents. Each counts as one of `num_envs`.
    agents: int = 1  # In each env.
    critic_keys: tuple[str, ...] = ()  # Those of the observation that only critics may see.

    def leaf(self, name: str) -> ObsLeaf | None:
        return next((leaf for leaf in self.obs if leaf.name == name), None)

    @property
    def images(self) -> list[ObsLeaf]:
        return [leaf for leaf in self.obs if leaf.is_image]

    def columns(self, *leading: int) -> Columns:
        """Zeros for every field of a transition, with the `leading` dimensions in front."""
        fields = {
            prefix + leaf.name: (leaf.shape, leaf.dtype)
            for prefix in ("", "next_")
            for leaf in self.obs
        }
        fields |= {"action": ((self.action.size,), "float32"), "reward": ((), "float32")}
        fields |= dict.fromkeys(("terminated", "truncated", "first"), ((), "bool"))
        fields |= {IS_ACTIVE: ((), "bool")} if self.is_team else {}
        return {name: np.zeros(leading + shape, dtype) for name, (shape, dtype) in fields.items()}


def all_finite(array: Array) -> bool:
    """Several times as fast as `np.isfinite(array).all()` on the small arrays of each env step."""
    if array.size <= 32 and array.itemsize <= 4:  # Python's floats are too wide to overflow.
        return math.isfinite(sum((array if array.ndim == 1 else array.ravel()).tolist()))
    return b"\0" not in np.isfinite(array).tobytes()
