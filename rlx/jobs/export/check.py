"""Gives random episodes to an exported policy and to the live one, and compares their actions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlx.core.spec import Array
from rlx.envs.spaces import Path, at, name_of
from rlx.jobs.export.standalone import Standalone
from rlx.jobs.trained_policy import TrainedPolicy
from rlx.utils.errors import RunError

TOLERANCE = 1e-5  # Of an action's size, or of half its range.

Arrays = dict[str, Array]  # By their names in an ONNX file, each [batch, ...].
Runner = Callable[[Arrays], Arrays]


class Episodes:
    """`count` seeded episodes, long enough to fill the frame stack and to use the state."""

    def __init__(self, module: Standalone, count: int) -> None:
        self._module, self._obs_settings, self._count = module, module.adapter.obs_settings, count
        self._length = self._obs_settings.frames + (2 if module.state_size else 0)
        rng, leading = np.random.default_rng(count), (self._length, count)
        self._obs = {path: self._sample(path, leading, rng) for path in module.inputs}
        self._keywords: Arrays = {}
        if self._obs_settings.has_mask:
            scores = [rng.random((*leading, n)) for n in module.adapter.writer.spec.choices]
            flags = [part >= np.median(part, -1, keepdims=True) for part in scores]
            self._keywords["action_mask"] = np.concatenate(flags, -1)
        if self._obs_settings.shows_last_step:
            self._keywords["reward"] = rng.normal(size=leading).astype(np.float32)
            self._keywords["reward"][0] = 0
        if self._obs_settings.skills:
            self._keywords["skill"] = np.tile(
                rng.integers(self._obs_settings.skills, size=count), (self._length, 1)
            )

    def inputs(self, time: int, state: Array | None = None) -> Arrays:
        frames = np.arange(time + 1 - self._obs_settings.frames, time + 1).clip(0)
        inputs = {
            name_of("obs", path): array[time] if len(frames) == 1 else array[frames].swapaxes(0, 1)
            for path, array in self._obs.items()
        }
        inputs |= {name: array[time] for name, array in self._keywords.items()}
        if size := self._module.state_size:
            inputs["state"] = np.zeros((self._count, size), np.float32) if state is None else state
        return {name: np.ascontiguousarray(array) for name, array in inputs.items()}

    def check(self, run: Runner, live: TrainedPolicy) -> Arrays:
        """Returns the exported policy's last outputs."""
        outputs: Arrays = {}
        played = [self._play(live, row) for row in range(self._count)]
        for time, actions in enumerate(zip(*played, strict=True)):
            outputs = run(self.inputs(time, outputs.get("next_state")))
            for path in self._module.outputs:
                expected = np.array([at(action, path) for action in actions])
                self._compare(outputs[name_of("action", path)], expected, path)
        return outputs

    def _play(self, live: TrainedPolicy, row: int) -> list[Any]:
        live.reset()
        return [
            live.act(
                self._module.nest({k: v[time, row] for k, v in self._obs.items()}, np.asarray),
                **{name: array[time, row] for name, array in self._keywords.items()},
            )
            for time in range(self._length)
        ]

    def _compare(self, actual: Array, expected: Array, path: Path) -> None:
        radius = self._module.radius(path)
        allowed = TOLERANCE * np.maximum(radius, abs(expected)) if np.any(radius) else 0
        fits = actual.shape == expected.shape and actual.dtype == self._module.outputs[path].dtype
        if not (fits and (abs(actual.astype(float) - expected) <= allowed).all()):
            raise RunError(
                f"The exported {name_of('action', path)} differs from the live policy, so "
                "nothing was written. A model must be deterministic, and treat rows separately."
            )

    def _sample(self, path: Path, leading: tuple[int, ...], rng: np.random.Generator) -> Array:
        space = self._module.inputs[path]
        shape = (*leading, *(space.shape or ()))
        if isinstance(space, spaces.MultiBinary):
            return rng.integers(2, size=shape).astype(np.float32)
        if not isinstance(space, spaces.Box):
            count = space.n if isinstance(space, spaces.Discrete) else space.nvec
            return (space.start + rng.integers(count, size=shape)).astype(np.int64)
        if image := self._module.adapter.reader.images.get(path):
            pixels = rng.uniform(space.low.astype(float), space.high.astype(float), shape)
            dtype = np.uint8 if space.dtype == np.uint8 else np.float32
            return (pixels.round() if image.is_integer else pixels).astype(dtype)
        if statistics := self._module.standardization:
            return (statistics.mean + statistics.std * rng.normal(size=shape)).astype(np.float32)
        # Bounds are often huge, so sample near 0.
        centre = np.clip(0, space.low, space.high)
        return np.clip(centre + rng.normal(size=shape), space.low, space.high).astype(np.float32)
