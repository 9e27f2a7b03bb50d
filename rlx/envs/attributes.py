"""Checksums of an env's plain attributes, which show state that a resume has not brought back.

A counter that raises the difficulty every hundred episodes does not show in a replay of two.
"""

import zlib
from collections import deque
from itertools import islice
from typing import Any

import numpy as np

from rlx.envs.packages import is_known_module
from rlx.envs.spaces import Env, all_layers_of

_MOST_ITEMS = 300  # Read from each container. Arrays are sampled at 100 times as many places.
_DEPTH = 2


def attribute_checksums(env: Env) -> dict[str, int]:
    """By names such as `Maze.level`. A layer with a `state_dict` has said what matters."""
    checksums: dict[str, int] = {}
    for layer in all_layers_of(env):
        kind = type(layer)
        if not (hasattr(kind, "state_dict") or is_known_module(kind.__module__)):
            checksums |= checksums_of(layer)
    return checksums


def checksums_of(layer: Env) -> dict[str, int]:
    kind, checksums = type(layer), {}
    for name, value in vars(layer).items():
        summary = _summary(value, kind.__module__.partition(".")[0], _DEPTH)
        checksums[f"{kind.__name__}.{name}"] = zlib.crc32(repr(summary).encode(errors="replace"))
    return checksums


def _summary(value: Any, package: str, depth: int) -> Any:
    """Plain data that differs where `value` does. Of objects, only `package`'s own are read."""
    if isinstance(value, int | float | str | np.generic | None):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        sample = value.flat[:: 1 + value.size // (100 * _MOST_ITEMS)]
        return value.shape, zlib.crc32(sample.tobytes())
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if type(value).__module__.partition(".")[0] == package and hasattr(value, "__dict__"):
        value = vars(value)
    if not isinstance(value, dict | list | tuple | deque | set):
        return None
    if depth == 0 or isinstance(value, set):  # A set's order differs from process to process.
        return len(value)
    items = islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
    return len(value), [_summary(item, package, depth - 1) for item in items]
