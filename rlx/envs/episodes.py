"""Steps one env: seeds each episode, and converts and checks all that the env returns."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rlx.core.spec import Array
from rlx.core.state import snapshot
from rlx.envs.adapter import ObsSettings, SpaceAdapter
from rlx.envs.make import layers
from rlx.envs.masks import INFO_KEY
from rlx.envs.sampling import SpaceSeeder
from rlx.envs.spaces import Env
from rlx.utils.errors import RlxError, RunError, UsageError
from rlx.utils.randomness import Stream, derive_seed, isolated_rngs, watch_globals

_WATCHED_CALLS = 200  # An env that draws from no global stream in this many is taken never to.
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class EpisodeRunner:
    """Plays episodes that depend on nothing but their seed and their actions."""

    def __init__(self, env: Env, obs_settings: ObsSettings, name: str) -> None:
        self.env, self.name = env, name
        self.adapter = SpaceAdapter(env.observation_space, env.action_space, obs_settings)
        self._reader, self._decode = self.adapter.reader, self.adapter.writer.decode
        self.obs: list[Array] = []
        self.info: Any = {}
        self.episode_return, self.length = 0.0, 0
        self.refuses_masks = False  # Set where one would be ignored without the user's knowing.
        self._seed = self._skill = 0
        # Many envs call np.random or random directly. For such an env, those streams are seeded for
        # each call and restored after it. That is slow, so it stops if the env's first calls draw
        # nothing.
        self.watched_calls = _WATCHED_CALLS
        self.draws_globally = False

        all_layers = list(layers(env))
        self._spaces = SpaceSeeder(all_layers)
        self._stateful: dict[str, Any] = {}
        seen: Counter[str] = Counter()
        for layer in all_layers:
            if hasattr(type(layer), "state_dict") != hasattr(type(layer), "load_state_dict"):
                kind = type(layer).__name__
                raise UsageError(f"{kind} needs both state_dict and load_state_dict, or neither.")
            if hasattr(type(layer), "state_dict"):
                kind = "env" if layer is all_layers[-1] else type(layer).__name__
                self._stateful[f"{kind}#{seen[kind]}"] = layer
                seen[kind] += 1

    def reset(self, seed: int, skill: int | None = None) -> None:
        if skills := self.adapter.obs_settings.skills:  # The seed's lowest bit is not random.
            self._skill = derive_seed(seed, Stream.SKILL) // 2 % skills if skill is None else skill
        self._seed, self.episode_return, self.length = seed, 0.0, 0
        try:
            self._spaces.seed(seed)
            # Many envs draw from self.np_random, and forget to call super().reset(seed=seed).
            if isinstance(self.env.unwrapped._np_random, np.random.Generator | None):
                gym.Env.reset(self.env.unwrapped, seed=seed)
            result = self._call(lambda: self.env.reset(seed=seed), 0)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise UsageError("reset must return (observation, info), as in Gymnasium's API.")
            self._reader.reset()
            self.obs, self.info = self._reader.read(result[0]), result[1]
            self._read_info(None, 0.0, False)
        except Exception as error:
            self._locate(error, "at reset")
            raise

    def step(self, action: Array) -> tuple[float, bool, bool]:
        """Returns the reward, `terminated` and `truncated`; the observation goes to `obs`."""
        self.length += 1
        try:
            decoded = self._decode(action)
            if self.watched_calls or self.draws_globally:
                result = self._call(lambda: self.env.step(decoded), self.length)
            else:
                result = self.env.step(decoded)
            if not isinstance(result, tuple | list) or len(result) != 5:
                raise _old_step_api()
            observation, reward, terminated, truncated, self.info = result
            self.obs = self._reader.read(observation)
            reward = float(reward if isinstance(reward, float) else _scalar(reward, "reward"))
            if not math.fabs(reward) <= _FLOAT32_MAX:
                raise RunError(f"the reward is {reward}.")
            self.episode_return += reward
            if type(terminated) is not bool or type(truncated) is not bool:
                terminated = _flag(terminated, "terminated")
                truncated = _flag(truncated, "truncated")
            if self.adapter.adds_leaves or (self.refuses_masks and self.info):
                self._read_info(action, reward, terminated)
            return reward, terminated, truncated
        except Exception as error:
            self._locate(error, f"at step {self.length} of an episode")
            if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):
                raise _old_step_api() from None  # A wrapper met the old API first.
            raise

    def success(self) -> float | None:
        """Whether the episode that just ended succeeded, if the env says."""
        info = self.info if isinstance(self.info, Mapping) else {}
        value = info.get("is_success", info.get("success"))
        return None if value is None else float(np.mean(value))

    def persistent_state(self) -> dict[str, Any]:
        """What the env and its wrappers keep from one episode to the next."""
        return {key: snapshot(layer.state_dict(), key) for key, layer in self._stateful.items()}

    def load_persistent_state(self, state: Mapping[str, Any]) -> None:
        for key, layer in self._stateful.items():
            if key in state:
                layer.load_state_dict(snapshot(state[key]))

    def close(self) -> None:
        self.env.close()

    def _read_info(self, action: Array | None, reward: float, terminated: bool) -> None:
        mask = self.info.get(INFO_KEY) if isinstance(self.info, Mapping) else None
        if self.refuses_masks and mask is not None:
            raise UsageError(
                "info has an action_mask, and the first reset gave none. Return one from every "
                "reset too, or set env.action_mask=false to ignore it."
            )
        self.obs = [*self.obs, *self.adapter.added(mask, action, reward, terminated, self._skill)]

    def _call(self, call: Callable[[], Any], index: int) -> Any:
        if not (self.watched_calls or self.draws_globally):
            return call()
        with isolated_rngs(derive_seed(self._seed, Stream.ENV_GLOBALS, index)):
            if self.draws_globally:
                return call()
            has_drawn = watch_globals()
            result = call()
            self.draws_globally = has_drawn()
            self.watched_calls -= 1
            return result

    def _locate(self, error: Exception, moment: str) -> None:
        if isinstance(error, RlxError):
            error.args = (f"In {self.name}, {moment}: {error}",)
        else:
            error.add_note(f"Raised by {self.name}, {moment}.")


def wrappers_only(persistent_state: Mapping[str, Any]) -> dict[str, Any]:
    """The wrappers' part of a persistent state. It still applies when the inner env is another."""
    return {key: state for key, state in persistent_state.items() if not key.startswith("env#")}


def _old_step_api() -> UsageError:
    return UsageError(
        "step must return (observation, reward, terminated, truncated, info). The old Gym API's "
        "`done` is `terminated` when the task ended, and `truncated` when time ran out."
    )


def _scalar(value: Any, name: str) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{name} must be a single number, and is {value!r}.")
    return float(array.item())


def _flag(value: Any, name: str) -> bool:
    return bool(value if isinstance(value, bool | np.bool_) else _scalar(value, name))
