"""Converts an agent's action vector into the env's own structure, dtype and range."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from rlx.core.spec import ActionSpec, Array
from rlx.envs.spaces import Leaf, Path, at, categories, label, leaves, nest
from rlx.utils.errors import UsageError

_PRACTICALLY_INFINITE = 1e30  # Envs often write "no bound" as the largest float.
_MAX_INTEGER_RANGE = 1024


@dataclass(frozen=True)
class Scaled:
    """A float Box, made from `columns` of the vector. The arrays are flat."""

    columns: slice
    shape: tuple[int, ...]
    dtype: Any
    centre: Array
    radius: Array
    low: Array
    high: Array

    @cached_property
    def _unscaled_bounds(self) -> tuple[Array, Array] | None:
        """For the usual space, which needs no scaling and so no detour through float64."""
        if self.dtype != np.float32 or self.centre.any() or (self.radius != 1).any():
            return None
        return self.low.astype(np.float32), self.high.astype(np.float32)

    def decode(self, action: Array) -> Array:
        values, bounds = action[self.columns], self._unscaled_bounds
        if bounds is not None and len(self.shape) == 1:
            return np.minimum(np.maximum(values, bounds[0]), bounds[1])
        if bounds is None:
            values, bounds = self.centre + self.radius * values, (self.low, self.high)
        clipped = np.minimum(np.maximum(values, bounds[0]), bounds[1])
        return clipped.astype(self.dtype, copy=False).reshape(self.shape)

    def encode(self, values: Array) -> Array:
        slack = 1e-6 * np.maximum(self.radius, abs(values))  # For a bound rounded to float32.
        if not ((values >= self.low - slack) & (values <= self.high + slack)).all():
            raise ValueError
        return (values - self.centre) / np.where(self.radius, self.radius, 1)


@dataclass(frozen=True)
class Choices:
    """A discrete space, made from `columns` of the vector, which count from 0."""

    columns: slice
    shape: tuple[int, ...]
    dtype: Any
    start: Array
    is_scalar: bool
    options: tuple[Any, ...]  # Those of a small Discrete space, ready-made.

    def decode(self, action: Array) -> Any:
        if self.options:
            return self.options[int(action.item(self.columns.start))]
        values = action[self.columns].astype(np.int64) + self.start
        values = values.astype(self.dtype).reshape(self.shape)
        return values[()] if self.is_scalar else values

    def encode(self, values: Array) -> Array:
        if not ((values >= self.start) & (values == np.floor(values))).all():
            raise ValueError
        return values - self.start


class ActionWriter:
    """`decode` takes one action as `ActionSpec` describes it, and returns fresh arrays."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        found = list(leaves(space, "action"))
        self.parts: dict[Path, Scaled | Choices] = {}
        self._continuous = 0
        self._choices: list[int] = []
        self._unbounded: dict[int, str] = {}
        for path, leaf in found:
            if isinstance(leaf, spaces.Box) and np.issubdtype(leaf.dtype, np.floating):
                self.parts[path] = self._scaled(path, leaf)
        for path, leaf in found:
            if path not in self.parts:
                self.parts[path] = self._chosen(path, leaf)
        unbounded = tuple(self._unbounded.values()), tuple(self._unbounded)
        self.spec = ActionSpec(self._continuous, tuple(self._choices), *unbounded)
        if self.spec.size == 0:
            raise UsageError("The action space is empty.")

        def decode_nested(action: Array) -> Any:
            return nest(space, lambda path: self.parts[path].decode(action))

        self.decode = self.parts[()].decode if () in self.parts else decode_nested
        self._space = space

    def encode(self, action: Any) -> Array:
        """The inverse of `decode`. It refuses an action that is not in the space."""
        vector = np.zeros(self.spec.size, np.float32)
        try:
            for path, part in self.parts.items():
                values = np.asarray(at(action, path), np.float64)
                vector[part.columns] = part.encode(values.reshape(vector[part.columns].shape))
            if (vector[self._continuous :] >= self._choices).any():
                raise ValueError
        except (KeyError, IndexError, TypeError, ValueError):
            raise UsageError(
                f"The action {action!r} is not in the env's space, {self._space}."
            ) from None
        return vector

    def log_scale(self) -> float:
        """What a log density over the vector loses when it is one over the env's own actions."""
        radii = [part.radius for part in self.parts.values() if isinstance(part, Scaled)]
        return float(sum(np.log(radius[radius > 0]).sum() for radius in radii))

    def _scaled(self, path: Path, space: spaces.Box) -> Scaled:
        low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
        bounded = np.maximum(abs(low), abs(high)) < _PRACTICALLY_INFINITE
        ends = np.where(bounded, low, -1), np.where(bounded, high, 1)
        centre, radius = (ends[1] + ends[0]) / 2, (ends[1] - ends[0]) / 2
        for column, index in enumerate(np.ndindex(space.shape)):
            if not bounded[column]:
                self._unbounded[self._continuous + column] = label("action", (*path, *index))
        columns = slice(self._continuous, self._continuous + low.size)
        self._continuous = columns.stop
        return Scaled(columns, space.shape, space.dtype, centre, radius, low, high)

    def _chosen(self, path: Path, space: Leaf) -> Choices:
        start, count = categories(space)
        if isinstance(space, spaces.Box) and (count > _MAX_INTEGER_RANGE).any():
            raise UsageError(
                f"{label('action', path)} is an integer Box with more than {_MAX_INTEGER_RANGE} "
                "values in a dimension. Make it a float Box, and round in the env."
            )
        offset = self._continuous + len(self._choices)
        self._choices += count.tolist()
        columns, options = slice(offset, offset + count.size), tuple[Any, ...]()
        if isinstance(space, spaces.Discrete) and space.n <= _MAX_INTEGER_RANGE:
            options = tuple((space.start + np.arange(space.n)).astype(space.dtype))
        return Choices(
            columns,
            space.shape or (),
            space.dtype,
            start,
            isinstance(space, spaces.Discrete),
            options,
        )
