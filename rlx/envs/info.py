"""Means of the `info` values that `log.info` names."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlx.utils.errors import UsageError, nearest, say
from rlx.utils.nested import dotted


class InfoReader:
    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys
        self._unseen = set(keys)

    def read(self, info: Any, is_last: bool) -> dict[str, float]:
        """One step's values as `info/<key>`; at an episode's end, also as `final_info/<key>`."""
        flat, values = dotted(info) if isinstance(info, Mapping) else {}, {}
        for key in self.keys:
            if flat.get(key) is not None:
                self._unseen.discard(key)
                if math.isfinite(value := _number(flat[key], key)):
                    values[f"info/{key}"] = value
                    if is_last:
                        values[f"final_info/{key}"] = value
        while is_last and self._unseen:
            key = self._unseen.pop()
            hint = nearest(key, flat) or f" It has {', '.join(flat) or 'no keys'}."
            say(f"log.info: '{key}' was not in the info of the first episode.{hint}")
        return values


def picked(info: Any, keys: Sequence[str]) -> dict[str, Any]:
    """What `InfoReader` needs of `info`: the values of `keys`, and the names of the others."""
    flat = dotted(info) if isinstance(info, Mapping) else {}
    return {key: copy.copy(value) if key in keys else None for key, value in flat.items()}


def _number(value: Any, key: str) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"log.info: '{key}' must be a single number, and is {value!r}.")
    return float(array.item())
