"""Converts an env's observations, once, into the arrays that the rest of rlx works with."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rlx.core.spec import Array, ObsLeaf, all_finite
from rlx.envs.images import ImageFormat, image_format
from rlx.envs.spaces import Leaf, Path, categories, label, leaves, name_of
from rlx.utils.errors import RunError, UsageError, nearest

_PIXEL_TYPES = (np.dtype(np.uint8), np.dtype(bool))


class ObservationReader:
    """Copies, converts and checks one env's observations, and stacks the last `frames`."""

    def __init__(self, space: spaces.Space[Any], frames: int, images: str | dict[str, str]) -> None:
        found = dict(leaves(space, "observation"))
        self.images = _find_images(found, images)
        self.images_by_label = {label("observation", k): v for k, v in self.images.items()}
        self._readers = [_LeafReader(k, leaf, self.images.get(k)) for k, leaf in found.items()]
        self._readers = [reader for reader in self._readers if 0 not in reader.shape]
        if not self._readers:
            raise UsageError("The observation space is empty.")
        self._frames = frames
        self._only = self._readers[0].read if len(self._readers) == 1 else None
        self._stack: list[Array] | None = None
        self.newest: list[Array] = []  # The latest observation alone, without the stack.
        self.leaves = tuple(reader.leaf(frames) for reader in self._readers)
        if len({leaf.name for leaf in self.leaves}) < len(self.leaves):
            raise UsageError("Two observation keys read the same once joined by '/'. Rename one.")
        if any(leaf.is_added for leaf in self.leaves):
            raise UsageError("Observation keys that begin with @ are rlx's own. Rename yours.")

    @property
    def real_paths(self) -> list[Path]:
        """Of the arrays that become float32."""
        return [r.path for r, leaf in zip(self._readers, self.leaves, strict=True) if leaf.is_real]

    def reset(self) -> None:
        """The next observation starts an episode, and fills the whole stack."""
        self._stack = None

    def read(self, observation: Any) -> list[Array]:
        """One fresh array for each of `leaves`."""
        if self._only:
            self.newest = arrays = [self._only(observation)]
        else:
            self.newest = arrays = [reader.read(observation) for reader in self._readers]
        if self._frames == 1:
            return arrays
        stack = self._stack or [np.stack([array] * self._frames) for array in arrays]
        pairs = zip(stack, arrays, strict=True)
        self._stack = [np.concatenate([older[1:], array[None]]) for older, array in pairs]
        return self._stack


class _LeafReader:
    def __init__(self, path: Path, space: Leaf, image: ImageFormat | None) -> None:
        self.path, self._label, self._image = path, label("observation", path), image
        self.shape = tuple(space.shape or ())
        self._categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        if self._categorical:
            self._start, self._count = (part.reshape(self.shape) for part in categories(space))

    def leaf(self, frames: int) -> ObsLeaf:
        name = name_of("obs", self.path)
        shape = self._image.shape if self._image else self.shape
        shape = shape if frames == 1 else (frames, *shape)
        top_key = str(self.path[0]) if self.path else ""
        if self._categorical:
            choices = tuple(self._count.ravel().tolist()) * frames
            return ObsLeaf(name, shape, "int64", choices, top_key)
        return ObsLeaf(name, shape, "uint8" if self._image else "float32", (), top_key)

    def read(self, observation: Any) -> Array:
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise UsageError(
                f"{self._label} is in the space, but not in the observation."
            ) from None
        try:
            if self._image and getattr(observation, "dtype", None) in _PIXEL_TYPES:
                array = np.asarray(observation)
            else:
                array = np.array(observation, np.float64 if self._categorical else np.float32)
        except (TypeError, ValueError):
            kind = type(observation).__name__
            raise UsageError(f"{self._label} is a {kind}, not an array of numbers.") from None
        if array.shape != self.shape:
            if array.size != 1 or any(size != 1 for size in self.shape):
                raise UsageError(
                    f"{self._label} has shape {array.shape}, and its space says {self.shape}. "
                    "Correct the observation or observation_space."
                )
            array = array.reshape(self.shape)  # A scalar and an array of one are the same thing.
        if not all_finite(array):
            raise RunError(f"{self._label} holds NaN, infinity or a value beyond float32.")
        if self._image:
            return self._image.convert(array, self._label)
        return self._indices(array) if self._categorical else array

    def _indices(self, array: Array) -> Array:
        indices = np.asarray(array - self._start).astype(np.int64)
        if ((indices < 0) | (indices >= self._count) | (array != np.floor(array))).any():
            raise UsageError(
                f"{self._label} is {array}, outside its space of {self._count} values from "
                f"{self._start}. Correct the observation or observation_space."
            )
        return indices


def _find_images(found: dict[Path, Leaf], setting: str | dict[str, str]) -> dict[Path, ImageFormat]:
    keys = {path: ".".join(map(str, path)) for path in found}
    if isinstance(setting, dict) and (strays := setting.keys() - keys.values()):
        hint = nearest(min(strays), keys.values())
        raise UsageError(f"env.images: the observation has no array '{min(strays)}'.{hint}")
    images = {}
    for path, leaf in found.items():
        layout = setting.get(keys[path], "auto") if isinstance(setting, dict) else setting
        # One layout for a whole nested observation leaves its vectors and tables alone.
        is_meant = isinstance(setting, dict) or len(found) == 1 or len(leaf.shape or ()) > 2
        is_demanded = layout != "auto" and is_meant
        if image := image_format(leaf, layout, is_demanded, label("observation", path)):
            images[path] = image
    if not images and setting in ("channels_first", "channels_last"):
        raise UsageError(f"env.images={setting} has no effect: the observation has no image.")
    return images
