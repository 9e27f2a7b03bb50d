"""What `SpaceAdapter` does for one env, for a batch of tensors, with no wait for their device."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlx.core.spec import LAST_STEP, MASK, SKILL
from rlx.envs.actions import Choices, Scaled
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.batched.faults import Faults
from rlx.envs.batched.reading import Observed, where_rows
from rlx.envs.images import ImageFormat
from rlx.envs.spaces import Path, categories, label, leaves, name_of, nest
from rlx.utils.errors import RunError, UsageError

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def is_finite(values: Tensor) -> Tensor:
    """As a float32. It takes half the operators of `torch.isfinite`."""
    return values.abs() <= _FLOAT32_MAX


class BatchObservations:
    """`current` has each env's observation as the agent sees it. It changes in place."""

    def __init__(
        self, adapter: SpaceAdapter, num_envs: int, device: torch.device, faults: Faults
    ) -> None:
        self._settings, self._action = adapter.obs_settings, adapter.writer.spec
        self._faults, self._images = faults, adapter.reader.images
        blank = adapter.spec(num_envs).columns(num_envs)
        self.current = {x.name: torch.tensor(blank[x.name], device=device) for x in adapter.leaves}
        self.skill: int | None = None  # If set, that of every episode.
        found = dict(leaves(adapter.observation_space, "observation"))
        self._paths = {name_of("obs", k): k for k in found if name_of("obs", k) in self.current}
        self._categories = {
            path: [
                torch.tensor(x.reshape(space.shape or ()), device=device) for x in categories(space)
            ]
            for path, space in found.items()
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        }

    def after(
        self, last: Observed, action: Tensor, reward: Tensor, terminated: Tensor
    ) -> dict[str, Tensor]:
        """The observations that a step has led to."""
        arrays = self._converted(last, terminated)
        if self._settings.frames > 1:
            for name in self._paths:
                arrays[name] = torch.cat([self.current[name][:, 1:], arrays[name][:, None]], 1)
        if self._settings.shows_last_step:
            size = self._action.continuous
            flags = [
                action[:, [size + index]] == torch.arange(count, device=action.device)
                for index, count in enumerate(self._action.choices)
            ]
            arrays[LAST_STEP] = torch.cat([action[:, :size], *flags, reward[:, None].float()], 1)
        return arrays | ({SKILL: self.current[SKILL].clone()} if self._settings.skills else {})

    def at_start(self, first: Observed, is_unused: Tensor) -> dict[str, Tensor]:
        """The first observations of new episodes. Rows that are `is_unused` need no mask."""
        arrays = self._converted(first, is_unused)
        if self._settings.frames > 1:
            arrays |= {k: arrays[k][:, None].expand_as(self.current[k]) for k in self._paths}
        if self._settings.shows_last_step:
            arrays[LAST_STEP] = torch.zeros_like(self.current[LAST_STEP])
        if (count := self._settings.skills) and self.skill is None:
            arrays[SKILL] = (count * torch.rand_like(is_unused, dtype=torch.float32)).long()
        elif self.skill is not None:
            arrays[SKILL] = torch.full_like(self.current[SKILL], self.skill)
        return arrays

    def move_to(
        self, arrays: dict[str, Tensor], rows: Tensor | None = None, first: Any = None
    ) -> None:
        """Make `arrays` current, or in `rows` those of `first`."""
        for name, array in arrays.items():
            self.current[name].copy_(
                array if rows is None else where_rows(rows, first[name], array)
            )

    def are_newest(self, observed: Observed) -> bool:
        """Whether `current` ends with these observations."""
        is_stacked = self._settings.frames > 1
        return all(
            torch.equal(
                self._leaf(path, observed.obs[path]),
                self.current[name][:, -1] if is_stacked else self.current[name],
            )
            for name, path in self._paths.items()
        )

    def _allowed(self, mask: Tensor | None, needs_none: Tensor) -> Tensor:
        size = sum(self._action.choices)
        if mask is None:
            mask = torch.full((len(needs_none), size), torch.nan, device=needs_none.device)
        if mask.shape[1] != size:
            raise UsageError(f"the action_mask has {mask.shape[1]} flags, for {size} options.")
        is_flag = (mask == 0) | (mask == 1) | mask.isnan()
        self._faults.require(is_flag, "the action_mask must hold only 0 and 1.")
        parts = (mask > 0).split(list(self._action.choices), 1)
        has_option = torch.cat([part.any(1, keepdim=True).expand_as(part) for part in parts], 1)
        self._faults.require(
            has_option | needs_none[:, None],
            "the action_mask is missing, or leaves a choice with no option. This run needs one "
            "with every observation, also at a time limit, though not at a termination.",
        )
        return (mask > 0) | ~has_option

    def _converted(self, observed: Observed, needs_no_mask: Tensor) -> dict[str, Tensor]:
        arrays = {name: self._leaf(path, observed.obs[path]) for name, path in self._paths.items()}
        if self._settings.has_mask:
            arrays[MASK] = self._allowed(observed.mask, needs_no_mask)
        return arrays

    def _leaf(self, path: Path, array: Tensor) -> Tensor:
        name = label("observation", path)
        if array.is_floating_point():
            problem = f"{name} holds NaN, infinity or a value beyond float32."
            self._faults.require(is_finite(array), problem, RunError)
        if image := self._images.get(path):
            return self._image(image, array, name)
        if path not in self._categories:
            return array.float()
        start, count = self._categories[path]
        indices = array.long() - start
        is_inside = (indices >= 0) & (indices < count) & (array == array.long())
        self._faults.require(is_inside, f"{name} is outside its space.")
        return indices

    def _image(self, image: ImageFormat, array: Tensor, name: str) -> Tensor:
        if array.dtype != torch.uint8 or (image.low, image.scale) != (0, 1):
            values = array.float()
            pixels = ((values - image.low) * image.scale).round()
            is_inside = (pixels >= 0) & (pixels <= 255)
            self._faults.require(
                is_inside & (values == values.round()) if image.is_integer else is_inside,
                f"{name} is an image with values that its space's dtype or bounds do not allow.",
            )
            array = pixels.to(torch.uint8)
        array = array.movedim(-1, -3) if image.channels_last else array
        return array.reshape(len(array), *image.shape)


class BatchActions:
    """Converts the agent's actions, [env, size], into the env's own structure, dtype and range."""

    def __init__(self, adapter: SpaceAdapter, device: torch.device) -> None:
        self._space, self._parts = adapter.action_space, adapter.writer.parts
        self._dtypes = {k: _torch_dtype(part.dtype) for k, part in self._parts.items()}
        self._constants = {
            path: [torch.tensor(x, dtype=dtype, device=device) for x in arrays]
            for path, part in self._parts.items()
            for dtype, arrays in [_constants(part, self._dtypes[path])]
        }

    def decode(self, action: Tensor) -> Any:
        return nest(self._space, lambda path: self._leaf(path, action))

    def _leaf(self, path: Path, action: Tensor) -> Tensor:
        part = self._parts[path]
        if isinstance(part, Scaled):
            centre, radius, low, high = self._constants[path]
            values = (centre + radius * action[:, part.columns]).clamp(low, high)
        else:
            values = action[:, part.columns].long() + self._constants[path][0]
        return values.to(self._dtypes[path]).reshape(len(action), *part.shape)


def _torch_dtype(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype


def _constants(part: Scaled | Choices, dtype: torch.dtype) -> tuple[torch.dtype, list[Any]]:
    if isinstance(part, Choices):
        return torch.int64, [part.start]
    return torch.promote_types(dtype, torch.float32), [
        part.centre,
        part.radius,
        part.low,
        part.high,
    ]
