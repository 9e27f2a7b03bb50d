"""`env.backend=envpool`: envs in C++ threads. A pool is seeded once, when it is made."""

import importlib
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch.utils._pytree import tree_map

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.envs import atari
from rlx.envs.actions import ActionWriter
from rlx.envs.batched.reading import Observed
from rlx.envs.batched.simulator import Simulator, Stepped
from rlx.envs.names import envpool_name
from rlx.utils.errors import UsageError, nearest
from rlx.utils.machine import granted_cpus

_SET_BY_RLX = {"num_envs", "batch_size", "seed", "env_seed", "max_num_players"}
_PROBED_STEPS = 20
_NO_LIMIT = 2**31 - 1
_ATARI_DIFFERS = (
    "envpool plays at least one no-op frame at each reset, and has its own build of the emulator. "
    "Otherwise the preprocessing is rlx's, and the scores are raw."
)


class PoolSimulator(Simulator):
    autoreset = "never"  # A partial reset replaces the automatic one.
    takes_commands = False

    def __init__(self, config: EnvConfig, kwargs: dict[str, Any], num_envs: int) -> None:
        envpool, name = importlib.import_module("envpool"), envpool_name(config.id)
        known = envpool.make_spec(name).config._asdict()
        if taken := kwargs.keys() & _SET_BY_RLX:
            raise UsageError(f"env.kwargs.{min(taken)} cannot be set: rlx decides it for envpool.")
        self.is_atari = "episodic_life" in known
        if self.is_atari:
            kwargs = _atari_arguments(config, kwargs)
        # Some of envpool's envs ignore their limit, so rlx applies it too.
        self._limit = own_limit = kwargs.get("max_episode_steps", known["max_episode_steps"])
        if config.max_episode_steps and not self.is_atari:
            self._limit = config.max_episode_steps
            if self._limit > own_limit:
                kwargs = kwargs | {"max_episode_steps": self._limit + 1}
        for key in kwargs.keys() - known.keys() - {"from_pixels"}:
            if not key.startswith("render_"):
                raise UsageError(f"env.kwargs: envpool takes no '{key}'.{nearest(key, known)}")
        kwargs = {"num_threads": min(num_envs, granted_cpus())} | kwargs
        self._make = partial(envpool.make_gymnasium, name, **kwargs)
        self._is_sticky = bool(kwargs.get("repeat_action_probability"))
        with warnings.catch_warnings(action="ignore"):  # It rounds its bounds to float32.
            try:
                spec = envpool.make_spec(name, **kwargs)
            except TypeError:
                raise UsageError(f"env.kwargs: envpool refuses a value of {kwargs}.") from None
            spaces = spec.gymnasium_observation_space, spec.gymnasium_action_space
        if known["max_num_players"] > 1:
            raise UsageError(f"{name} has several players, and rlx trains one agent.")
        if self.is_atari:  # As ALE gives a frame: with no axis for a single channel, or that last.
            shape = spaces[0].shape
            frame = shape[1:] if shape[0] == 1 else (*shape[1:], shape[0])
            spaces = Box(0, 255, frame, np.uint8), spaces[1]
        if isinstance(action := spaces[1], Box):  # As Gymnasium's, so that a policy works on both.
            spaces = spaces[0], _in_float32(action) if action.dtype == np.float64 else action
        super().__init__(None, config, num_envs, *spaces)
        self.has_time_limit = self._limit < _NO_LIMIT
        self.notices += [_ATARI_DIFFERS] * self.is_atari
        self._resets = np.zeros(num_envs, np.int64)

    def reset(self, seeds: Sequence[int]) -> Observed:
        self.close()
        self.env, self._resets[:] = self._pool(seeds), 0
        self._initial = self.observed(*self.env.reset())
        return self._initial

    def step(self, action: Any) -> Stepped:
        return self._stepped(self.env.step(self.for_env(action)))

    def reset_rows(self, rows: Array, seeds: Sequence[int]) -> Observed:
        self._resets += rows
        return self.observed(*self._spread(self.env.reset(np.flatnonzero(rows)), rows))

    def is_replayable(self) -> bool:
        """Whether an episode is the same, however long the one before it was played."""
        writer, rng = ActionWriter(self.action_space), np.random.default_rng(0)
        drawn = writer.spec.uniform(_PROBED_STEPS, rng)
        actions = [tree_map(lambda x: np.asarray(x)[None], writer.decode(own)) for own in drawn]

        def second_episode(steps_before: int) -> list[Any]:
            pool, seen = self._pool([0]), []
            for count in (steps_before, _PROBED_STEPS):
                seen = [pool.reset()[0]]
                for action in actions[:count]:
                    observation, reward, terminated, truncated, _ = pool.step(action)
                    seen += [observation, reward]
                    if terminated[0] or truncated[0]:
                        break
            pool.close()
            return tree_map(np.ndarray.tobytes, seen)

        return not self._is_sticky and second_episode(0) == second_episode(_PROBED_STEPS)

    def begin_again(self, rows: Array, seeds: Sequence[int], resets: Array) -> Observed:
        while (behind := rows & (self._resets < resets - 1)).any():
            self._resets += behind
            self.env.reset(np.flatnonzero(behind))
        # Those in their first episode have not moved since `reset`.
        due = rows & (self._resets < resets)
        observed = self.reset_rows(due, seeds) if due.any() else self._initial
        return self._initial.with_rows_of(observed, torch.from_numpy(due))

    def step_rows(self, action: Any, rows: Array) -> Stepped:
        own = tree_map(lambda array: array[rows], self.for_env(action))
        return self._stepped(self._spread(self.env.step(own, np.flatnonzero(rows)), rows))

    def observed(self, observation: Any, info: Any) -> Observed:
        if self.is_atari and observation.shape[1] > 1:
            observation = np.moveaxis(observation, 1, -1)
        return super().observed(observation, info)

    def _pool(self, seeds: Sequence[int]) -> Any:
        with warnings.catch_warnings(action="ignore"):
            pool = self._make(num_envs=len(seeds), seed=list(seeds))
            assert pool.observation_space is not None  # It builds this at first use, and warns.
        return pool

    def _stepped(self, result: Any) -> Stepped:
        observation, reward, terminated, truncated, info = result
        truncated = truncated | (info["elapsed_step"] >= self._limit)
        reward, terminated, truncated = self.outcome(reward, terminated, truncated)
        return Stepped(reward, terminated, truncated, self.observed(observation, info))

    def _spread(self, result: Any, rows: Array) -> Any:
        """envpool returns only the rows that it was asked about."""

        def spread(array: Array) -> Array:
            whole = np.zeros((self.num_envs, *array.shape[1:]), array.dtype)
            whole[rows] = array
            return whole

        return tree_map(spread, result)


def _in_float32(space: Box) -> Box:
    return Box(space.low.astype(np.float32), space.high.astype(np.float32))


def _atari_arguments(config: EnvConfig, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those that give rlx's own preprocessing, which envpool's defaults do not."""
    settings = atari.preprocessing_of({}, config.model_copy(update={"kwargs": kwargs}))
    return settings.others | {
        "frame_skip": settings.skip,
        "repeat_action_probability": settings.stickiness,
        "max_episode_steps": settings.most_steps,
        "gray_scale": settings.is_grey,
        "noop_max": max(1, settings.noops),
        "stack_num": 1,
        "reward_clip": False,
        "use_fire_reset": False,
    }
