"""Means and episode sums of the `info` values that `log.info` names."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rlx.utils.errors import UsageError, nearest, say
from rlx.utils.nested import dotted

_WHOLE_INFO = "*"


class InfoReader:
    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys
        self._unseen, self._skipped = set(keys), set[str]()

    def read(self, info: Any, is_last: bool) -> dict[str, float]:
        """One step's values as `info/<key>`; at an episode's end, also as `final_info/<key>`."""
        flat, values = _flat(info), {}
        for name, value in flat.items():
            if value is None or not (keys := keys_for(name, self.keys)):
                continue
            self._unseen.difference_update(keys)
            if (number := number_in(value)) is None:
                self._refuse_or_skip(name, value)
            elif math.isfinite(number):
                values[f"info/{name}"] = number
                if is_last:
                    values[f"final_info/{name}"] = number
        if is_last:
            self._tell_unseen(flat)
        return values

    def check_names(
        self, names: Collection[str], not_numbers: Mapping[str, Any], has_episode: bool
    ) -> None:
        """The checks of `read`, for a batched env. `names` are all that its info has held."""
        for name, value in not_numbers.items():
            if keys_for(name, self.keys):
                self._refuse_or_skip(name, value)
        self._unseen.difference_update(key for name in names for key in keys_for(name, self.keys))
        if has_episode:
            self._tell_unseen(names)

    def _tell_unseen(self, names: Collection[str]) -> None:
        while self._unseen:
            key = self._unseen.pop()
            known = [*names, *(name.rpartition(".")[0] for name in names if "." in name)]
            hint = nearest(key, known) or f" It has {', '.join(names) or 'no keys'}."
            say(f"log.info: '{key}' was not in the info of the first episode.{hint}")

    def _refuse_or_skip(self, name: str, value: Any) -> None:
        if isinstance(value, Mapping):  # An empty one.
            return
        if name in self.keys:
            raise UsageError(
                f"log.info: '{name}' must be a single number or a dict, not {value!r}."
            )
        if name not in self._skipped:
            self._skipped.add(name)
            say(f"log.info leaves out '{name}', which is not a single number.")


class InfoSums:
    """Each value's sum over the episode so far, as `info_sum/<key>`."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self.sums: dict[str, float] = {}

    def add(self, info: Any) -> None:
        for name, value in _flat(info).items():
            number = number_in(value) if keys_for(name, self._keys) else None
            if number is not None and math.isfinite(number):
                self.sums[f"info_sum/{name}"] = self.sums.get(f"info_sum/{name}", 0.0) + number


def picked(info: Any, keys: Sequence[str]) -> dict[str, Any]:
    """What `InfoReader` needs of `info`: the values of `keys`, and the names of the others."""
    return {k: copy.copy(v) if keys_for(k, keys) else None for k, v in _flat(info).items()}


def _flat(info: Any) -> dict[str, Any]:
    return dotted(info) if isinstance(info, Mapping) else {}


def keys_for(name: str, keys: Sequence[str]) -> list[str]:
    """Those that name this value, or a dict that holds it."""
    return [key for key in keys if key in (name, _WHOLE_INFO) or name.startswith(f"{key}.")]


def number_in(value: Any) -> float | None:
    if isinstance(value, float | int):
        return float(value)
    try:
        array = np.asarray(value)
    except ValueError:  # A ragged list.
        return None
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else None
