"""The spaces of a run that has no env: as its data states them, or else as its values show."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import model_validator

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.demos.arrays import DemoArrays
from rlx.demos.files import Source
from rlx.demos.stated_spaces import Spaces
from rlx.envs.adapter import ObsSettings, SpaceAdapter
from rlx.utils.errors import UsageError, say
from rlx.utils.settings import Count, Real, Settings

_ROWS_AT_ONCE = 50_000
_ADVICE = (
    "env.kwargs.action_count=N makes it discrete, and env.kwargs.action_range=[LOW,HIGH] a Box."
)


class ActionHints(Settings):
    """`env.kwargs`, where there is no env to take them."""

    action_count: Count | None = None
    action_range: tuple[Real, Real] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.action_range and self.action_range[0] >= self.action_range[1]:
            raise ValueError("action_range should be [low, high]")
        if self.action_range:
            self.refuse_set("action_range", "action_count")
        return self


@dataclass(frozen=True)
class _Extent:
    """Of each element of an array, over all steps."""

    low: Array
    high: Array
    is_whole: bool


def adapter_for(source: Source, config: EnvConfig) -> SpaceAdapter:
    hints = ActionHints.parse(config.kwargs, "env.kwargs")
    masks = [data.layout("action_mask")[0] for data in source.parts() if data.has("action_mask")]
    found = None if config.kwargs else source.stated_spaces()
    if found is None:
        found = _inferred(source, hints, int(np.prod(masks[0])) if masks else None)
        say(
            f"There is no env, so the spaces come from the values in {source.name}: observations "
            f"{found[0]}, actions {found[1]}. init_from will need an env with these very actions. "
            f"If it has others: {_ADVICE}"
        )
    has_mask = bool(masks) if config.action_mask == "auto" else config.action_mask
    return SpaceAdapter(*found, ObsSettings.of(config, is_atari=False, has_mask=has_mask))


def _inferred(source: Source, hints: ActionHints, mask_size: int | None) -> Spaces:
    layouts: dict[str, Any] = {}
    extents: dict[str, list[_Extent]] = defaultdict(list)
    for data in source.parts():
        keys = [*data.keys_of("obs"), *data.keys_of("action")]
        layouts = layouts or {key: data.layout(key) for key in keys}
        for key, (shape, dtype) in layouts.items():
            if key.startswith("action") or (dtype.kind in "iu" and not shape):
                after = [f"next_{key}"] if data.has("next_obs") and key.startswith("obs") else []
                for name in (key, *after):
                    extents[key] += _extents(data, name, shape)
    if not source.rows:
        raise UsageError(f"{source.name} has no step to learn from.")
    leaves: dict[str, spaces.Space[Any]] = {}
    for key, (shape, dtype) in layouts.items():
        if key.startswith("action"):
            is_single = key == "action" and np.prod(shape) == 1
            count = hints.action_count or (mask_size if is_single else None)
            leaves[key] = _action_space(key, dtype, _joined(extents[key]), count, hints)
        elif key in extents:
            leaves[key] = _discrete(_joined(extents[key]), None)
        elif dtype == np.uint8 or dtype.kind == "b":  # It may be an image.
            leaves[key] = spaces.Box(0, 255 if dtype == np.uint8 else 1, shape, dtype)
        else:
            leaves[key] = spaces.Box(-np.inf, np.inf, shape, np.float32)
    return _nested(leaves, "obs"), _nested(leaves, "action")


def _extents(data: DemoArrays, key: str, shape: tuple[int, ...]) -> list[_Extent]:
    data.require(key, shape, spare_row=key.startswith("obs"))
    rows, found = range(data.length(key)), []
    for begin in rows[::_ROWS_AT_ONCE]:
        values = data.read(key, rows[begin : begin + _ROWS_AT_ONCE], shape).astype(np.float64)
        found.append(_Extent(values.min(0), values.max(0), bool((values % 1 == 0).all())))
    return found


def _joined(parts: list[_Extent]) -> _Extent:
    low, high = np.min([x.low for x in parts], 0), np.max([x.high for x in parts], 0)
    return _Extent(low, high, all(part.is_whole for part in parts))


def _action_space(
    key: str, dtype: np.dtype[Any], seen: _Extent, count: int | None, hints: ActionHints
) -> spaces.Space[Any]:
    shape = seen.low.shape or (1,)
    if hints.action_range:
        return spaces.Box(*hints.action_range, shape, np.float32)
    if dtype.kind != "f" or (count and seen.is_whole):
        return _discrete(seen, count)
    if seen.is_whole:
        raise UsageError(f"{key} is stored as floats, but holds only whole numbers. {_ADVICE}")
    if hints.action_count:
        raise UsageError(f"env.kwargs.action_count needs whole numbers, and {key} has others.")
    if seen.low.min() >= -1 - 1e-6 and seen.high.max() <= 1 + 1e-6:
        return spaces.Box(-1, 1, shape, np.float32)
    low, high = (end.astype(np.float32).reshape(shape) for end in (seen.low, seen.high))
    return spaces.Box(low, high, shape, np.float32)


def _discrete(seen: _Extent, count: int | None) -> spaces.Space[Any]:
    start = np.minimum(seen.low, 0).astype(np.int64)
    counts = (seen.high - start + 1).astype(np.int64)
    if start.size == 1:
        return spaces.Discrete(count or counts.item(), start=start.item())
    return spaces.MultiDiscrete(np.full_like(counts, count) if count else counts, start=start)


def _nested(leaves: Mapping[str, spaces.Space[Any]], path: str) -> spaces.Space[Any]:
    """Keys such as `obs/position` make a Dict, and `action/0` and `action/1` a Tuple."""
    if path in leaves:
        return leaves[path]
    inner = [key.removeprefix(f"{path}/") for key in leaves if key.startswith(f"{path}/")]
    parts = {name: _nested(leaves, f"{path}/{name}") for name in (k.split("/")[0] for k in inner)}
    indices = list(map(str, range(len(parts))))
    return (
        spaces.Tuple(map(parts.__getitem__, indices))
        if {*indices} == {*parts}
        else spaces.Dict(parts)
    )
