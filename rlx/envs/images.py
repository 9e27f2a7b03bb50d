"""Recognises images, and brings every layout and range to uint8, channels first."""

import math
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from rlx.core.spec import Array
from rlx.envs.spaces import Leaf
from rlx.utils.errors import UsageError

_SHORTEST_SIDE = 7  # MiniGrid's.
_SHORTEST_FLOAT_SIDE = 16  # Of a 2-D array; a smaller one is more often a table of numbers.
_WIDEST_RANGE = 1e30


@dataclass(frozen=True)
class ImageFormat:
    """A stored pixel is (value - low) * scale, rounded."""

    channels_last: bool
    shape: tuple[int, int, int]  # Channels, height, width.
    low: float
    scale: float
    is_integer: bool

    def convert(self, array: Array, label: str, leading: tuple[int, ...] = ()) -> Array:
        if array.dtype == bool and (self.low, self.scale) == (0, 255):
            array = array * np.uint8(255)
        elif array.dtype != np.uint8 or (self.low, self.scale) != (0, 1):
            array = self._quantize(array.astype(np.float32), label)
        if self.channels_last:
            array = np.moveaxis(array, -1, -3)
        return np.array(array, order="C").reshape(leading + self.shape)

    def _quantize(self, values: Array, label: str) -> Array:
        pixels = np.rint((values - np.float32(self.low)) * np.float32(self.scale))
        has_fractions = self.is_integer and (values != np.rint(values)).any()
        if has_fractions or pixels.min() < 0 or pixels.max() > 255:
            raise UsageError(
                f"{label} is an image with values from {values.min():g} to {values.max():g}, which "
                "its space's dtype or bounds do not allow. Correct the image or observation_space."
            )
        return pixels.astype(np.uint8)

    def __str__(self) -> str:
        channels, height, width = self.shape
        layout = "channels_last" if self.channels_last else "channels_first"
        return f"a {height}x{width} image of {channels} channel{'s' * (channels > 1)} ({layout})"


def image_format(space: Leaf, layout: str, is_demanded: bool, label: str) -> ImageFormat | None:
    """`space` as an image, if it looks like one or `is_demanded`. `layout` is from `env.images`."""
    shape = tuple(space.shape or ())
    is_array = isinstance(space, spaces.Box | spaces.MultiBinary) and 2 <= len(shape) <= 4
    if layout == "none" or 0 in shape or not (is_array or is_demanded):
        return None
    low, high = 0.0, 1.0
    if isinstance(space, spaces.Box):
        low, high = float(space.low.min()), float(space.high.max())
    if not (is_array and 0 < high - low < _WIDEST_RANGE):
        if is_demanded:
            raise UsageError(
                f"env.images={layout}: {label} is {space}. An image is a Box of 2 to 4 dimensions "
                "with finite bounds."
            )
        return None

    is_integer = not np.issubdtype(space.dtype, np.floating)
    channels_last = len(shape) > 2 and (
        _has_channels_last(*shape[-3:]) if layout == "auto" else layout == "channels_last"
    )
    height, width = shape[-3:-1] if channels_last else shape[-2:]
    shortest = _SHORTEST_FLOAT_SIDE if len(shape) == 2 and not is_integer else _SHORTEST_SIDE
    has_pixel_range = space.dtype == np.uint8 or (low == 0 and high in (1, 255))
    if not (is_demanded or (has_pixel_range and min(height, width) >= shortest)):
        return None
    if space.dtype == np.uint8:
        low = 0.0
    scale = 255 / (high - low)
    scale = math.floor(scale) if is_integer and scale >= 1 else scale  # Levels stay evenly spaced.
    channels = math.prod(shape) // (height * width)
    return ImageFormat(channels_last, (channels, height, width), low, scale, is_integer)


def _has_channels_last(first: int, middle: int, last: int) -> bool:
    """Two equal sides are a square's; failing that, the shorter end holds the channels."""
    return first == middle or (middle != last and last <= first)
