"""The arrays of one file or episode, under rlx's names, checked as they are read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlx.core.spec import Array
from rlx.utils.errors import UsageError, closest, nearest

# The other spellings are D4RL's and Minari's.
_SPELLINGS = {
    "obs": ("observations",),
    "action": ("actions",),
    "reward": ("rewards",),
    "next_obs": ("next_observations",),
    "terminated": ("terminals", "terminations"),
    "truncated": ("timeouts", "truncations"),
    "action_mask": (),
    "next_action_mask": (),
}
_FIELDS = {name: field for field, others in _SPELLINGS.items() for name in (field, *others)}
_VAGUE_ENDS = {"done", "dones", "episode_starts"}


def flat(nested: Any, prefix: str = "") -> dict[str, Any]:
    """The arrays in nested mappings and tuples, by keys such as `obs/position`."""
    parts = dict(enumerate(nested)) if isinstance(nested, tuple) else nested
    if not isinstance(parts, Mapping):
        return {prefix.removesuffix("/"): nested}
    return {k: v for key, part in parts.items() for k, v in flat(part, f"{prefix}{key}/").items()}


class DemoArrays:
    """An array is anything with a shape, a dtype and slices. Unknown ones are never read."""

    def __init__(self, name: str, arrays: Mapping[str, Any]) -> None:
        self.name, self._arrays = name, arrays
        self._keys: dict[str, str] = {}  # As the file spells each.
        for key in arrays:
            stem, slash, rest = key.partition("/")
            if stem in _FIELDS and self._keys.setdefault(_FIELDS[stem] + slash + rest, key) != key:
                raise UsageError(
                    f"{name} has both {self._keys[_FIELDS[stem] + slash + rest]} and {key}."
                )
        for own in self._keys:
            self._check_kind(own)
        self._refuse_misspelt()
        self.rows: int = self.length(self.keys_of("action")[0])

    def has(self, field: str) -> bool:
        return any(key.partition("/")[0] == field for key in self._keys)

    def keys_of(self, field: str) -> list[str]:
        """One for each array of a nested space."""
        return [key for key in self._keys if key.partition("/")[0] == field] or [field]

    def layout(self, key: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """The shape and the dtype of one step's value."""
        self.length(key)  # It refuses a missing key.
        array = self._arrays[self._keys[key]]
        return tuple(array.shape[1:]), array.dtype

    def length(self, key: str) -> int:
        if key not in self._keys:
            if key == "terminated" and (vague := _VAGUE_ENDS & self._arrays.keys()):
                raise self._vague(min(vague))
            held = ", ".join(self._arrays) or "nothing"
            raise UsageError(
                f"{self.name} has no {key}.{nearest(key, self._arrays)} It has {held}."
            )
        return int(self._arrays[self._keys[key]].shape[0])

    def require(self, key: str, shape: tuple[int, ...], spare_row: bool = False) -> None:
        """Refuse `key` unless it has a `shape` for each step. Dimensions of 1 may come and go."""
        length, found = self.length(key), tuple(self._arrays[self._keys[key]].shape)
        fits = [n for n in found[1:] if n != 1] == [n for n in shape if n != 1]
        if not (fits and length in (self.rows, self.rows + spare_row)):
            raise UsageError(
                f"{self.name}: {self._keys[key]} has shape {found}. With {self.rows:,} actions, "
                f"this env needs {(self.rows, *shape)}."
            )

    def read(self, key: str, rows: range, shape: tuple[int, ...] = ()) -> Array:
        values = np.asarray(self._arrays[self._keys[key]][rows.start : rows.stop])
        values = values.reshape(len(values), *shape)
        if values.dtype.kind == "f":
            is_sound = abs(values) <= np.finfo(np.float32).max
            self.check(key, rows, values, is_sound, "which is NaN, infinite or beyond float32")
        return values

    def flags(self, key: str, rows: range, shape: tuple[int, ...] = ()) -> Array:
        values = self.read(key, rows, shape)
        self.check(key, rows, values, (values == 0) | (values == 1), "which is neither 0 nor 1")
        return values.astype(bool)

    def check(self, key: str, rows: range, values: Array, is_sound: Array, fault: str) -> None:
        if not is_sound.all():
            place = tuple(np.argwhere(~is_sound)[0].tolist())
            within = f" at {list(place[1:])}" if values[0].size > 1 and place[1:] else ""
            raise UsageError(
                f"{self.label(key, rows[place[0]])} has {values[place]}{within}, {fault}."
            )

    def label(self, key: str, row: int) -> str:
        return f"{self.name}: {self._keys[key]}, row {row},"

    def _check_kind(self, own: str) -> None:
        key = self._keys[own]
        dtype = getattr(self._arrays[key], "dtype", np.dtype(object))
        if dtype.kind not in "biuf":
            held = (
                "pickled objects, which rlx never loads" if dtype.hasobject else f"{dtype} values"
            )
            raise UsageError(
                f"{self.name}: {key} holds {held}. Save numbers, with one row for each step, and "
                "a nested space under keys such as obs/position."
            )
        if not self._arrays[key].shape:
            raise UsageError(f"{self.name}: {key} is one number, and needs a row for each step.")

    def _vague(self, key: str) -> UsageError:
        return UsageError(
            f"{self.name}: {key} does not say how an episode ended. Give terminated where the task "
            "ended, and truncated where time ran out."
        )

    def _refuse_misspelt(self) -> None:
        """A misspelt optional key would otherwise be taken as absent."""
        absent = [k for k, field in _FIELDS.items() if _SPELLINGS[field] and not self.has(field)]
        shows_ends = self.has("next_obs") or (self.has("terminated") and self.has("truncated"))
        for stem in sorted({key.partition("/")[0] for key in self._arrays} - _FIELDS.keys()):
            if stem in _VAGUE_ENDS and not shows_ends:
                raise self._vague(stem)
            if meant := closest(stem, absent, cutoff=0.8):
                raise UsageError(f"{self.name}: rlx does not read {stem}. Did you mean '{meant}'?")
