"""Records what is played in an env, in the format that `demos=` reads."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np

from rlx.core.spec import Array, Columns
from rlx.demos.npz import write_npz
from rlx.demos.stated_spaces import Spaces, as_text
from rlx.envs.masks import INFO_KEY, mask_values, with_mask_in_info
from rlx.envs.spaces import Env, at, label, leaves, name_of
from rlx.utils.errors import UsageError, say
from rlx.utils.files import durable, reporting_disk_errors
from rlx.utils.randomness import Stream, derive_seed


class EpisodeLog:
    """Steps in the env's own units."""

    def __init__(self) -> None:
        self._rows: dict[str, list[Array]] = defaultdict(list)
        self.returns: list[float] = []
        self.spaces: Spaces | None = None

    def __len__(self) -> int:
        return len(self._rows.get("reward", ()))

    def add(self, step: Columns, is_first: bool) -> None:
        for key, value in step.items():
            self._rows[key].append(value)
        self.returns += [0.0] * is_first
        self.returns[-1] += float(step["reward"])

    def cut(self) -> None:
        """Mark an episode that was left unfinished."""
        if len(self) and not self._rows["terminated"][-1]:
            self._rows["truncated"][-1] = np.asarray(True)

    def arrays(self) -> Columns:
        """A mask that only some steps had is left out."""
        return {key: np.stack(rows) for key, rows in self._rows.items() if len(rows) == len(self)}

    def save(self, path: Path) -> None:
        arrays, partial = self.arrays(), path.with_name(f".{path.name}.partial")
        has_pixels = any(array.dtype == np.uint8 and array.ndim > 2 for array in arrays.values())
        with reporting_disk_errors(f"write {path}"):
            try:
                with durable(partial) as file:
                    write_npz(
                        file, arrays, has_pixels, as_text(self.spaces) if self.spaces else b""
                    )
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)


class EpisodeLogger(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, log: EpisodeLog) -> None:
        super().__init__(env)
        self._log, self._is_first = log, True
        self._shown: Columns | None = None
        self._obs = list(leaves(env.observation_space, "observation"))
        self._actions = list(leaves(env.action_space, "action"))
        log.spaces = env.observation_space, env.action_space
        self._has_choices = any(space.dtype.kind != "f" for _, space in self._actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._log.cut()
        self._shown, self._is_first = self._seen(obs, info), True
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._shown is None:
            raise UsageError("Call reset() before the first step, and after an episode ends.")
        step = self._shown | _copied("action", action, self._actions)  # The env may change it.
        obs, reward, terminated, truncated, info = self.env.step(action)
        after = self._seen(obs, info)
        if terminated and INFO_KEY in step:
            after.setdefault(INFO_KEY, np.ones_like(step[INFO_KEY]))
        step |= {f"next_{key}": value for key, value in after.items()}
        step["reward"] = np.array(reward, np.float32).reshape(())
        for key, flag in {"terminated": terminated, "truncated": truncated}.items():
            step[key] = np.array(flag, bool).reshape(())
        self._log.add(step, self._is_first)
        self._shown, self._is_first = None if terminated or truncated else after, False
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        self._log.cut()
        super().close()

    def _seen(self, obs: Any, info: dict[str, Any]) -> Columns:
        seen = _copied("obs", obs, self._obs)
        if self._has_choices and info.get(INFO_KEY) is not None:
            seen[INFO_KEY] = mask_values(info[INFO_KEY]) != 0
        return seen


class Recorder(EpisodeLogger):
    """What `rlx.record` returns. Closing it writes the file."""

    def __init__(self, env: Env, out: str | os.PathLike[str], overwrite: bool) -> None:
        super().__init__(with_mask_in_info(env, "auto"), EpisodeLog())
        self._out, self._saved_steps = writable(Path(out), overwrite), 0

    def __enter__(self) -> Self:
        return self

    def play(self, controller: Callable[[Any], Any], episodes: int, seed: int = 0) -> list[float]:
        """Play whole episodes with `controller(observation)`, and close. Gives their returns."""
        with self:
            for episode in range(episodes):
                obs, _ = self.reset(seed=derive_seed(seed, Stream.DEMO_EPISODE, episode))
                while self._shown is not None:
                    obs, *_ = self.step(controller(obs))
        return self._log.returns

    def close(self) -> None:
        self._log.cut()
        if len(self._log) > self._saved_steps:
            self._log.save(self._out)
            self._saved_steps = len(self._log)
        elif not self._saved_steps:
            say(f"No step was played, so {self._out} was not written.")
        super().close()


def writable(out: Path, overwrite: bool) -> Path:
    """Check the path before anything is played, so that no recording is lost."""
    out = out.expanduser().absolute()
    if out.suffix != ".npz":
        raise UsageError(f"{out} must end in .npz.")
    if out.is_dir() or (out.exists() and not overwrite):
        raise UsageError(f"{out} exists. Choose another name, or set overwrite to true.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}.") from None
    if not os.access(out.parent, os.W_OK):
        raise UsageError(f"Cannot write to {out.parent}.")
    return out


def _copied(field: str, value: Any, found: list[tuple[Any, Any]]) -> Columns:
    copies = {}
    for path, space in found:
        try:
            array = np.array(at(value, path)).reshape(space.shape)
            # A cast to integers could hide a fault, which loading then names.
            is_safe = space.dtype.kind == "f" or np.array_equal(array.astype(space.dtype), array)
        except (KeyError, IndexError, TypeError, ValueError):
            raise UsageError(f"{label(field, path)} does not fit {space}: {value!r}") from None
        copies[name_of(field, path)] = array.astype(space.dtype) if is_safe else array
    return copies
