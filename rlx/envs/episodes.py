"""Steps one env: seeds each episode, and converts and checks all that the env returns."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rlx.core.spec import Array
from rlx.envs import success
from rlx.envs.adapter import ObsSettings, SpaceAdapter
from rlx.envs.global_draws import GlobalDraws
from rlx.envs.info import InfoSums
from rlx.envs.masks import INFO_KEY
from rlx.envs.normalizers import RawReturn
from rlx.envs.packages import is_known_module
from rlx.envs.persistent import PersistentState
from rlx.envs.pixels import Repeat
from rlx.envs.precision import PrecisionWatch
from rlx.envs.sampling import SpaceSeeder
from rlx.envs.spaces import Env, bounds_of, layers
from rlx.envs.teams.env import TeamEnv
from rlx.envs.teams.joint import JOINT_SETTINGS
from rlx.utils.errors import RlxError, RunError, UsageError
from rlx.utils.randomness import Stream, derive_seed

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class EpisodeRunner:
    """Plays episodes that depend on nothing but their seed and their actions."""

    def __init__(
        self,
        env: Env,
        obs_settings: ObsSettings,
        name: str,
        reset_options: Any = None,
        info: Sequence[str] = (),
    ) -> None:
        self.env, self.name, self._reset_options = env, name, reset_options
        self.team = inner if isinstance(inner := env.unwrapped, TeamEnv) else None
        obs_settings = JOINT_SETTINGS if self.team else obs_settings
        self.adapter = SpaceAdapter(env.observation_space, env.action_space, obs_settings)
        self._reader, self._decode = self.adapter.reader, self.adapter.writer.decode
        self.obs: list[Array] = []
        self.info: Any = {}
        self.length, self._rewards = 0, 0.0
        self.has_succeeded = False  # At any step of this episode.
        self.refuses_masks = False  # Set where one would be ignored without the user's knowing.
        self._seed = self._skill = 0
        self.global_draws, self.persistent = GlobalDraws(), PersistentState(env)
        self.precision = PrecisionWatch(())

        all_layers = list(layers(env))
        self._info_sums = InfoSums(info) if info else None
        for repeat in (layer for layer in all_layers if isinstance(layer, Repeat)):
            repeat.on_skipped_info = self._info_sums.add if self._info_sums else None
        self._spaces = SpaceSeeder(all_layers)
        self._raw = next((layer for layer in all_layers if isinstance(layer, RawReturn)), None)
        # Many envs draw from self.np_random, and forget to call super().reset(seed=seed).
        is_gymnasiums = all(type(x).__module__.startswith("gymnasium.") for x in all_layers)
        self._may_ignore_seed = None if is_gymnasiums else env.unwrapped
        # A wrapper may have an action space of its own.
        owners = [x for x in all_layers if getattr(x, "_action_space", "own") is not None]
        owners = [owner for owner in owners if not is_known_module(type(owner).__module__)]
        self._action_bounds = [(owner, bounds_of(owner.action_space)) for owner in owners]

    @property
    def episode_return(self) -> float:
        return self._rewards if self._raw is None else self._raw.total

    def info_sums(self) -> dict[str, float]:
        """Over the episode so far, for the keys of `log.info`."""
        return dict(self._info_sums.sums) if self._info_sums else {}

    def reset(self, seed: int, skill: int | None = None) -> None:
        if skills := self.adapter.obs_settings.skills:  # The seed's lowest bit is not random.
            self._skill = derive_seed(seed, Stream.SKILL) // 2 % skills if skill is None else skill
        self._seed, self._rewards, self.length, self.has_succeeded = seed, 0.0, 0, False
        reset = partial(self.env.reset, seed=seed)
        if self._reset_options is not None:
            reset = partial(reset, options=copy.deepcopy(self._reset_options))
        try:
            self._spaces.seed(seed)
            inner = self._may_ignore_seed
            if inner is not None and isinstance(inner._np_random, np.random.Generator | None):
                gym.Env.reset(inner, seed=seed)
            result = self.global_draws.call(reset, seed, 0)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise UsageError("reset must return (observation, info), as in Gymnasium's API.")
            if self._info_sums:  # After the reset, in which a wrapper may take steps.
                self._info_sums.sums = {}
            self._reader.reset()
            self.obs, self.info = self._reader.read(result[0]), result[1]
            self._read_info(None, 0.0, False)
            self.precision.begin_episode()
            self.precision.check(result[0])
        except Exception as error:
            self._locate(error, "at reset")
            raise

    def step(self, action: Array) -> tuple[float, bool, bool]:
        """Returns the reward, `terminated` and `truncated`; the observation goes to `obs`."""
        self.length += 1
        try:
            for owner, bounds in self._action_bounds:
                if bounds_of(owner.action_space) != bounds:
                    raise _changed_action_space(owner)
            decoded = self._decode(action)
            if self.global_draws.is_active:
                step = partial(self.env.step, decoded)
                result = self.global_draws.call(step, self._seed, self.length)
            else:
                result = self.env.step(decoded)
            if not isinstance(result, tuple | list) or len(result) != 5:
                raise _old_step_api()
            observation, reward, terminated, truncated, self.info = result
            self.obs = self._reader.read(observation)
            if self.precision.reads_left > 0:
                self.precision.check(observation)
            reward = float(reward if isinstance(reward, float) else _scalar(reward, "reward"))
            if not math.fabs(reward) <= _FLOAT32_MAX:
                raise RunError(f"the reward is {reward}.")
            self._rewards += reward
            if type(terminated) is not bool or type(truncated) is not bool:
                terminated = _flag(terminated, "terminated")
                truncated = _flag(truncated, "truncated")
            if isinstance(info := self.info, dict) and not success.KEYS.isdisjoint(info):
                self.has_succeeded |= success.WITHIN_REPEAT in info or bool(
                    success.success_flag(info)
                )
            if self._info_sums:
                self._info_sums.add(info)
            if self.adapter.adds_leaves or (self.refuses_masks and self.info):
                self._read_info(action, reward, terminated)
            return reward, terminated, truncated
        except Exception as error:
            self._locate(error, f"at step {self.length} of an episode")
            if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):
                raise _old_step_api() from None  # A wrapper met the old API first.
            raise

    def success(self, counted_step: str) -> float | None:
        """Whether the episode that just ended succeeded, if the env says."""
        flag = success.success_flag(self.info)
        return 1.0 if counted_step == "any" and self.has_succeeded and not flag else flag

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

    def _locate(self, error: Exception, moment: str) -> None:
        if isinstance(error, RlxError):
            error.args = (f"In {self.name}, {moment}: {error}",)
        else:
            error.add_note(f"Raised by {self.name}, {moment}.")


def _changed_action_space(env: Env) -> UsageError:
    return UsageError(
        f"action_space has changed to {env.action_space}, and the agent is built for the first "
        "one. Keep it fixed. To rule out discrete actions for a while, give an action mask, such "
        "as info['action_mask']. Rescale or clip continuous ones within the env."
    )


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
