"""Converts demonstrated observations and actions from the env's own units to the agent's."""

import numpy as np
from gymnasium import spaces

from rlx.core.spec import Array, Columns
from rlx.demos.arrays import DemoArrays
from rlx.envs.actions import Scaled
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.images import ImageFormat
from rlx.envs.spaces import Leaf, categories, leaves, name_of
from rlx.utils.errors import UsageError

_SLACK = 1e-6  # Of a bound's size, which a file may have rounded to float32.


class ValueReader:
    def __init__(self, adapter: SpaceAdapter) -> None:
        found = leaves(adapter.observation_space, "observation")
        self._obs = {path: space for path, space in found if 0 not in _shape(space)}
        self._actions = dict(leaves(adapter.action_space, "action"))
        self._images, self._writer = adapter.reader.images, adapter.writer

    def check_shapes(self, data: DemoArrays) -> None:
        has_next = data.has("next_obs")
        for path, space in self._obs.items():
            data.require(name_of("obs", path), _shape(space), spare_row=not has_next)
            if has_next:
                data.require(name_of("next_obs", path), _shape(space))
        for path, space in self._actions.items():
            data.require(name_of("action", path), _shape(space))

    def observed_rows(self, data: DemoArrays) -> int:
        """As many as there are steps; or one more, if the last observation is there too."""
        return min(data.length(name_of("obs", path)) for path in self._obs)

    def observations(self, data: DemoArrays, field: str, rows: range) -> Columns:
        """Single frames, by their leaves' names."""
        converted = {}
        for path, space in self._obs.items():
            key = name_of(field, path)
            values = data.read(key, rows, _shape(space))
            if image := self._images.get(path):
                values = _pixels(data, key, rows, values, image)
            elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                values = _indices(data, key, rows, values, space)
            else:
                values = values.astype(np.float32, copy=False)
            converted[name_of("obs", path)] = values
        return converted

    def actions(self, data: DemoArrays, rows: range) -> Array:
        actions = np.zeros((len(rows), self._writer.spec.size), np.float32)
        for path, space in self._actions.items():
            key, part = name_of("action", path), self._writer.parts[path]
            values = data.read(key, rows, _shape(space))
            if isinstance(part, Scaled):
                actions[:, part.columns] = _unscaled(data, key, rows, values, part)
            else:
                indices = _indices(data, key, rows, values, space)
                actions[:, part.columns] = indices.reshape(len(rows), -1)
        return actions


def _shape(space: Leaf) -> tuple[int, ...]:
    return tuple(space.shape or ())


def _pixels(data: DemoArrays, key: str, rows: range, values: Array, image: ImageFormat) -> Array:
    try:
        return image.convert(values, key, (len(values),))
    except UsageError:
        for row, picture in zip(rows, values, strict=True):
            image.convert(picture, data.label(key, row))
        raise


def _indices(data: DemoArrays, key: str, rows: range, values: Array, space: Leaf) -> Array:
    start, count = (part.reshape(_shape(space)) for part in categories(space))
    indices = values.astype(np.float64) - start
    is_sound = (indices >= 0) & (indices < count) & (indices == np.floor(indices))
    data.check(key, rows, values, is_sound, f"which is not in {space}")
    return indices.astype(np.int64)


def _unscaled(data: DemoArrays, key: str, rows: range, values: Array, part: Scaled) -> Array:
    """The inverse of `part.decode`. A value is first rounded as the env would have taken it."""
    exact = values.astype(part.dtype).astype(np.float64).reshape(len(values), -1)
    slack = _SLACK * np.maximum(part.radius, abs(exact))
    is_sound = (exact >= part.low - slack) & (exact <= part.high + slack)
    bounds = f"outside the env's bounds, {part.low.tolist()} to {part.high.tolist()}"
    advice = "If the env clips its actions, clip these too"
    data.check(key, rows, values, is_sound.reshape(values.shape), f"{bounds}. {advice}")
    return (exact.clip(part.low, part.high) - part.centre) / np.where(part.radius, part.radius, 1)
