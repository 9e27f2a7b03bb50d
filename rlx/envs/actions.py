"""Converts an agent's action vector into the env's own structure, dtype and range."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlx.core.errors import UsageError
from rlx.core.spec import ActionSpec, Array
from rlx.envs.spaces import Leaf, Path, categories, label, leaves

Decoder = Callable[[Array], Any]

_PRACTICALLY_INFINITE = 1e30  # Envs often write "no bound" as the largest float.
_MAX_INTEGER_RANGE = 1024


class ActionWriter:
    """`decode` takes one action as `ActionSpec` describes it, and returns fresh arrays."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        found = list(leaves(space, "action"))
        self._decoders: dict[Path, Decoder] = {}
        self._continuous = 0
        self._choices: list[int] = []
        self._unbounded: list[str] = []
        for path, leaf in found:
            if _is_continuous(leaf):
                assert isinstance(leaf, spaces.Box)
                self._decoders[path] = self._continuous_decoder(path, leaf)
        for path, leaf in found:
            if not _is_continuous(leaf):
                self._decoders[path] = self._discrete_decoder(path, leaf)
        self.spec = ActionSpec(self._continuous, tuple(self._choices), tuple(self._unbounded))
        if self.spec.size == 0:
            raise UsageError("The action space is empty.")
        self.decode = self._nested_decoder(space, ())

    def _nested_decoder(self, space: Any, path: Path) -> Decoder:
        if isinstance(space, spaces.Dict):
            named = {key: self._nested_decoder(part, (*path, key)) for key, part in space.items()}
            return lambda action: {key: decode(action) for key, decode in named.items()}
        if isinstance(space, spaces.Tuple):
            parts = [self._nested_decoder(part, (*path, i)) for i, part in enumerate(space)]
            return lambda action: tuple(decode(action) for decode in parts)
        return self._decoders[path]

    def _continuous_decoder(self, path: Path, space: spaces.Box) -> Decoder:
        low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
        bounded = np.maximum(abs(low), abs(high)) < _PRACTICALLY_INFINITE
        ends = np.where(bounded, low, -1), np.where(bounded, high, 1)
        centre, radius = (ends[1] + ends[0]) / 2, (ends[1] - ends[0]) / 2
        for index in np.argwhere(~bounded.reshape(space.shape)):
            self._unbounded.append(label("action", (*path, *index.tolist())))
        part = slice(self._continuous, self._continuous + low.size)
        self._continuous = part.stop
        shape, dtype = space.shape, space.dtype

        def decode(action: Array) -> Array:
            scaled = centre + radius * action[part]
            return np.minimum(np.maximum(scaled, low), high).astype(dtype).reshape(shape)

        return decode

    def _discrete_decoder(self, path: Path, space: Leaf) -> Decoder:
        start, count = categories(space)
        if isinstance(space, spaces.Box) and (count > _MAX_INTEGER_RANGE).any():
            raise UsageError(
                f"{label('action', path)} is an integer Box with more than {_MAX_INTEGER_RANGE} "
                "values in a dimension. Make it a float Box, and round in the env."
            )
        offset = self._continuous + len(self._choices)
        self._choices += count.tolist()
        part, shape, dtype = slice(offset, offset + count.size), space.shape or (), space.dtype
        assert dtype is not None
        if isinstance(space, spaces.Discrete):
            first, scalar = int(start[0]), dtype.type
            return lambda action: scalar(int(action[offset]) + first)
        return lambda action: (action[part].astype(np.int64) + start).astype(dtype).reshape(shape)


def _is_continuous(space: Leaf) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)
