"""What an offline run has in place of envs, if its spaces come from its data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import gymnasium as gym
from gymnasium.spaces import Box

from rlx.envs.adapter import SpaceAdapter
from rlx.envs.spaces import Env
from rlx.utils.errors import UsageError


class NoEnvs:
    """Implements the part of `VecEnv` that a run needs if it neither steps nor evaluates."""

    has_reset_steps = False

    def __init__(self, adapter: SpaceAdapter, num_envs: int, clips_reward: bool) -> None:
        self.adapter, self.spec, self._clips_reward = adapter, adapter.spec(num_envs), clips_reward

    def reward_limit(self) -> float:
        return 1.0 if self._clips_reward else math.inf

    def goals(self) -> NoReturn:
        raise UsageError("buffer=her needs the env's compute_reward. Name the env with env=NAME.")

    def persistent_state(self) -> dict[str, Any]:
        return {}

    def load_persistent_state(self, state: Mapping[str, Any]) -> None:
        """There is no wrapper to take it."""

    def unsaved_state(self) -> list[dict[str, int]]:
        return []

    def compare_unsaved_state(self, saved: Sequence[Mapping[str, int]]) -> None:
        """There is none."""

    def has_mask_outside_info(self) -> bool:
        return False


def with_bounds_from_data(env: Env, trained: gym.Space[Any]) -> Env:
    """Data seldom reaches its env's action bounds, so a policy from it has others.

    Its actions are in the env's units all the same, and only need to be clipped.
    """
    own = env.action_space
    if not (isinstance(own, Box) and isinstance(trained, Box)):
        return env
    if own.shape != trained.shape or own.dtype.kind != "f" or own == trained:
        return env
    return gym.wrappers.TransformAction(
        env, lambda action: action.clip(own.low, own.high).astype(own.dtype), trained
    )
