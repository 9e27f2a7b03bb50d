"""Reads `info["action_mask"]` as one flag for each option of each choice."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np

from rlx.core.spec import ActionSpec, Array
from rlx.utils.errors import UsageError

INFO_KEY = "action_mask"


class MaskReader:
    def __init__(self, action: ActionSpec) -> None:
        if not action.choices:
            raise UsageError("env.action_mask=true needs discrete actions, and this env has none.")
        self._choices, self._size = action.choices, sum(action.choices)
        self._starts = np.array(action.offsets)

    def read(self, mask: Any, terminated: bool) -> Array:
        """Nothing follows a termination, so there the mask may be absent or empty."""
        if mask is None and terminated:
            return np.ones(self._size, bool)
        if mask is None:
            raise UsageError(
                "the action_mask is missing. This run needs one with every observation, also at "
                "a time limit, though not at a termination. env.action_mask=false trains without."
            )
        values = mask_values(mask)
        if values.dtype.kind != "f" or values.size != self._size or (values * (1 - values)).any():
            raise UsageError(
                f"the action_mask must hold a 0 or 1 for each of the {self._size} options, 1 where "
                f"it is allowed, and is {mask!r}."
            )
        allowed = values.astype(bool)
        has_option = np.logical_or.reduceat(allowed, self._starts)
        if has_option.all():
            return allowed
        if not terminated:
            raise UsageError(
                "the action_mask leaves a choice with no option, and there is no termination."
            )
        return allowed | np.repeat(~has_option, self._choices)


def mask_values(mask: Any) -> Array:
    return np.concatenate([np.zeros(0), *_arrays(mask)])


def _arrays(mask: Any) -> Iterator[Array]:
    """The parts of a mask that is nested as Gymnasium's `Space.sample` takes it."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask, key=str)]
    if isinstance(mask, tuple | list) and any(p is None or isinstance(p, Sized) for p in mask):
        for part in mask:
            yield from _arrays(part)
    elif mask is not None:
        yield np.asarray(mask).ravel()
