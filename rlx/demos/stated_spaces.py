"""An env's spaces as text, which a recording carries so that it can be used without the env."""

import json
from typing import Any

import numpy as np
from gymnasium import Space

from rlx.envs.spaces import describe, rebuild
from rlx.utils.tagged_json import tagged, untagged

Spaces = tuple[Space[Any], Space[Any]]  # Of observations, and of actions.

_START = b"rlx spaces 1\n"


def as_text(spaces: Spaces) -> bytes:
    described = tagged([describe(space) for space in spaces])
    return _START + json.dumps(described, default=_from_array).encode()


def from_text(text: bytes) -> Spaces | None:
    """None if `as_text` has not written it."""
    if not text.startswith(_START):
        return None
    observation, action = json.loads(text.removeprefix(_START), object_hook=_to_array)
    return rebuild(observation), rebuild(action)


def _from_array(array: Any) -> dict[str, Any]:
    distinct = np.unique(array)  # An image's bounds are one number each.
    values = distinct.item() if distinct.size == 1 else array.tolist()
    return {"__array__": values, "shape": array.shape, "dtype": array.dtype.name}


def _to_array(mapping: dict[str, Any]) -> Any:
    if "__array__" not in mapping:
        return untagged(mapping)
    return np.full(mapping["shape"], mapping["__array__"], mapping["dtype"])[()]
