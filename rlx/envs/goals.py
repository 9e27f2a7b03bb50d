"""The reward and termination functions of a goal env, for batches of goals."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlx.core.spec import Array
from rlx.envs.spaces import Env, Leaf, categories
from rlx.utils.errors import UsageError
from rlx.utils.randomness import isolated_rngs

_PROBED_PAIRS = 32


class GoalRules:
    """Implements `Goals`, for an env that follows Gymnasium-Robotics' GoalEnv convention."""

    def __init__(self, env: Env, reward_limit: float) -> None:
        space = env.observation_space
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        achieved, desired = parts.get("achieved_goal"), parts.get("desired_goal")
        if not (
            isinstance(achieved, Leaf)
            and isinstance(desired, Leaf)
            and env.has_wrapper_attr("compute_reward")
        ):
            raise UsageError(
                "buffer=her needs a goal env: a Dict observation with the arrays achieved_goal and "
                "desired_goal, and a method compute_reward(achieved_goal, desired_goal, info)."
            )
        self.shape = tuple(achieved.shape or ())
        self._dtype, self._start = achieved.dtype, _start(achieved)
        same_encoding = np.array_equal(self._start, _start(desired)) and type(achieved) is type(
            desired
        )
        if achieved.shape != desired.shape or not same_encoding:
            raise UsageError(f"buffer=her needs goals of one kind, not {achieved} and {desired}.")
        self.decides_termination = env.has_wrapper_attr("compute_terminated")
        self._env, self._reward_limit = env, reward_limit
        self._takes_batches: dict[str, bool] = {}

    def reward(self, achieved: Array, desired: Array) -> Array:
        reward = self._apply("compute_reward", achieved, desired).astype(np.float32)
        return reward.clip(-self._reward_limit, self._reward_limit)

    def terminated(self, achieved: Array, desired: Array) -> Array:
        return self._apply("compute_terminated", achieved, desired).astype(bool)

    def _apply(self, name: str, *goals: Array) -> Array:
        function = self._env.get_wrapper_attr(name)
        achieved, desired = ((goal + self._start).astype(self._dtype) for goal in goals)
        if name not in self._takes_batches and len(achieved):
            self._takes_batches[name] = _takes_batches(function, achieved, desired)
        if len(achieved) and self._takes_batches[name]:
            return _at_once(function, achieved, desired)
        return _one_by_one(function, achieved, desired)


def _start(space: Leaf) -> Array | int:
    """What `SpaceAdapter` subtracted from this space's values."""
    is_categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return categories(space)[0].reshape(space.shape or ()) if is_categorical else 0


def _takes_batches(function: Callable[..., Any], achieved: Array, desired: Array) -> bool:
    """Many such functions accept a batch, and then give one answer for all of it."""
    pool = np.concatenate([achieved, desired])
    picks = np.arange(_PROBED_PAIRS)
    probe = pool[picks % len(pool)], pool[(picks * picks) % len(pool)]
    with isolated_rngs():
        expected = _one_by_one(function, *probe)
        try:
            actual = _at_once(function, *probe)
        except Exception:
            return False
    return actual.shape == expected.shape and np.array_equal(actual, expected)


def _at_once(function: Callable[..., Any], achieved: Array, desired: Array) -> Array:
    return np.asarray(function(achieved, desired, np.full(len(achieved), {})))


def _one_by_one(function: Callable[..., Any], achieved: Array, desired: Array) -> Array:
    try:
        answers = [function(one, goal, {}) for one, goal in zip(achieved, desired, strict=True)]
    except KeyError as error:
        raise UsageError(
            f"buffer=her: {function.__name__} asks for the key {error}. It gets an empty info, and "
            "must depend on the two goals alone."
        ) from None
    if np.size(answers) != len(achieved):
        raise UsageError(
            f"buffer=her: {function.__name__} must give one number for a pair of goals of shape "
            f"{achieved.shape[1:]}. If a wrapper stacks them, use env.frame_stack instead."
        )
    return np.array(answers).reshape(len(achieved))
