"""Finds an env's action mask, and reads it as one flag for each option of each choice."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any

import gymnasium as gym
import numpy as np

from rlx.core.spec import ActionSpec, Array
from rlx.envs.actions import ActionWriter
from rlx.envs.spaces import Env, layers, leaves
from rlx.utils.errors import UsageError, closest

INFO_KEY = "action_mask"
METHOD = "action_masks"
SOURCES = {"info": "info['action_mask']", "method": "action_masks()"}
SOURCES |= {"observation": "obs['action_mask']"}


class MaskToInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Copies a mask from a method or from the observation into `info`, where rlx reads it."""

    def __init__(self, env: Env, source: str, prefers_info: bool) -> None:
        super().__init__(env)
        self.source, self._prefers_info = source, prefers_info
        self._method = env.get_wrapper_attr(METHOD) if source == "method" else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, **({} if options is None else {"options": options}))
        if self._prefers_info and info.get(INFO_KEY) is not None:
            self.source = "info"
        return obs, self._with_mask(obs, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        # After a termination no mask is needed, and the method may fail.
        return (
            obs,
            reward,
            terminated,
            truncated,
            info if terminated else self._with_mask(obs, info),
        )

    def _with_mask(self, obs: Any, info: dict[str, Any]) -> dict[str, Any]:
        if self.source == "info":
            return info
        return {**info, INFO_KEY: self._method() if self._method else obs[INFO_KEY]}


def notice_of(source: str) -> str:
    return f"Actions are masked by {SOURCES[source]}. env.action_mask=false ignores it."


def other_source(env: Env) -> str | None:
    """Where, apart from `info`, this env has a mask that fits its actions."""
    return next((source for source in ("method", "observation") if _offers(env, source)), None)


def similar_attribute(env: Env) -> str | None:
    """One that looks like a mask, and that rlx does not use."""
    names = (METHOD, "action_mask", "get_action_mask", "valid_action_mask")
    return next((name for name in names if any(name in dir(x) for x in layers(env))), None)


def misspelt_key_notices(info: Any) -> list[str]:
    """For an info without a mask, if one of its keys looks like that of one."""
    key = closest(INFO_KEY, map(str, info), cutoff=0.8) if isinstance(info, Mapping) else None
    is_other = key not in (None, INFO_KEY)
    return [f"info['{key}'] masks nothing. rlx reads {SOURCES['info']}."] * is_other


def with_mask_in_info(env: Env, mask_from: str) -> Env:
    source = other_source(env) if mask_from == "auto" else mask_from
    if source is None or source == "info":
        return env
    if not _offers(env, source):
        raise UsageError(
            f"env.mask_from={source} needs discrete actions, and {SOURCES[source]} with a flag "
            "for each of their options."
        )
    return MaskToInfo(env, source, prefers_info=mask_from == "auto")


def _offers(env: Env, source: str) -> bool:
    space = env.observation_space
    if source == "method":
        has_method = env.has_wrapper_attr(METHOD) and callable(env.get_wrapper_attr(METHOD))
        return has_method and bool(ActionWriter(env.action_space).spec.choices)
    if not (isinstance(space, gym.spaces.Dict) and INFO_KEY in space.spaces):
        return False
    size = sum(np.prod(leaf.shape or ()) for _, leaf in leaves(space[INFO_KEY], "observation"))
    return bool(size == sum(ActionWriter(env.action_space).spec.choices) > 0)


class MaskReader:
    def __init__(self, action: ActionSpec) -> None:
        if not action.choices:
            raise UsageError("env.action_mask=true needs discrete actions, and this env has none.")
        self._choices, self._size = action.choices, sum(action.choices)
        self._starts = np.array(action.offsets)

    def read(self, mask: Any, terminated: bool) -> Array:
        """Nothing follows a termination, so there the mask may be absent or empty."""
        if mask is None and terminated:
            return np.ones(self._size, bool)
        if mask is None:
            raise UsageError(
                "the action_mask is missing. This run needs one with every observation, also at "
                "a time limit, though not at a termination. env.action_mask=false trains without."
            )
        values = mask_values(mask)
        if values.dtype.kind != "f" or values.size != self._size or (values * (1 - values)).any():
            raise UsageError(
                f"the action_mask must hold a 0 or 1 for each of the {self._size} options, 1 where "
                f"it is allowed, and is {mask!r}."
            )
        allowed = values.astype(bool)
        has_option = np.logical_or.reduceat(allowed, self._starts)
        if has_option.all():
            return allowed
        if not terminated:
            raise UsageError(
                "the action_mask leaves a choice with no option, and there is no termination."
            )
        return allowed | np.repeat(~has_option, self._choices)


def mask_values(mask: Any) -> Array:
    return np.concatenate([np.zeros(0), *_arrays(mask)])


def _arrays(mask: Any) -> Iterator[Array]:
    """The parts of a mask that is nested as Gymnasium's `Space.sample` takes it."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask, key=str)]
    if isinstance(mask, tuple | list) and any(p is None or isinstance(p, Sized) for p in mask):
        for part in mask:
            yield from _arrays(part)
    elif mask is not None:
        yield np.asarray(mask).ravel()
