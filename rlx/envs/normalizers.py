"""Gymnasium's `NormalizeObservation` and `NormalizeReward`, which have no `state_dict`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from rlx.core.spec import Array
from rlx.envs.spaces import Env
from rlx.utils.errors import UsageError

Normalizer = wrappers.NormalizeObservation | wrappers.NormalizeReward
_OBSERVATION_KEY = "NormalizeObservation#0"  # In a persistent state.
_FAR = 1e30


def lacks_state_dict(layer: Env) -> bool:
    return isinstance(layer, Normalizer) and not hasattr(type(layer), "state_dict")


class SavedStatistics:
    """Gives such a wrapper `state_dict` and `load_state_dict`. `outer` are those around it."""

    def __init__(self, wrapper: Any, outer: Sequence[Env]) -> None:
        self._wrapper, self._formula = wrapper, {}
        self._is_of_rewards = isinstance(wrapper, wrappers.NormalizeReward)
        self.kind = "NormalizeReward" if self._is_of_rewards else "NormalizeObservation"
        if not self._is_of_rewards:
            self._formula = {"epsilon": float(wrapper.epsilon)} | _clipping(wrapper, outer)

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self._moments, name) for name in ("mean", "var", "count")}
        if self._is_of_rewards:
            return state | {"discounted_reward": self._wrapper.discounted_reward}
        return state | {"formula": self._formula}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self._moments).update({name: state[name] for name in ("mean", "var", "count")})
        if self._is_of_rewards:
            self._wrapper.discounted_reward = state["discounted_reward"]

    @property
    def _moments(self) -> Any:
        return self._wrapper.return_rms if self._is_of_rewards else self._wrapper.obs_rms


@dataclass(frozen=True)
class Standardization:
    """What `NormalizeObservation` and any clipping after it did, for a policy outside its env."""

    mean: Array
    std: Array
    low: Array
    high: Array

    @classmethod
    def saved_in(cls, persistent_state: Mapping[str, Any]) -> Self | None:
        state = persistent_state.get(_OBSERVATION_KEY)
        if not (isinstance(state, Mapping) and (formula := state.get("formula"))):
            return None
        std = np.sqrt(state["var"] + formula["epsilon"])
        arrays = state["mean"], std, formula["low"], formula["high"]
        return cls(*(np.asarray(array, np.float32) for array in arrays))

    def __call__(self, observation: Any) -> Array:
        if np.size(observation) != self.mean.size:
            raise UsageError(
                f"The observation has shape {np.shape(observation)}, not {self.mean.shape}."
            )
        return np.clip((observation - self.mean) / self.std, self.low, self.high)


def require_same_standardization(
    theirs: Mapping[str, Any], ours: Mapping[str, Any], source: str
) -> None:
    """Of two persistent states. The spaces do not show whether observations are normalised."""
    there, here = (Standardization.saved_in(state) is not None for state in (theirs, ours))
    if there != here:
        raise UsageError(
            f"{source} was trained {'with' if there else 'without'} NormalizeObservation, so its "
            "networks expect other observations. Give this env the same wrappers."
        )


class RawReturn(gym.Wrapper[Any, Any, Any, Any]):
    """Sits inside `NormalizeReward`, so that logged returns are in the env's own reward."""

    total = 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.total = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self.total += float(np.sum(result[1]))  # type: ignore[call-overload]
        return result


def keep_raw_return(layers: Sequence[Env]) -> None:
    for layer in reversed(layers):
        if isinstance(layer, wrappers.NormalizeReward) and lacks_state_dict(layer):
            layer.env = RawReturn(layer.env)
            return


@contextmanager
def frozen(layers: Sequence[Env]) -> Iterator[None]:
    """Within the block, the normalisers among `layers` keep their statistics."""
    updating = [x for x in layers if isinstance(x, Normalizer) and x.update_running_mean]
    for layer in updating:
        layer.update_running_mean = False
    try:
        yield
    finally:
        for layer in updating:
            layer.update_running_mean = True


def _clipping(normalizer: Any, outer: Sequence[Env]) -> dict[str, Array]:
    """The bounds to which the outer wrappers clip. A saved policy could repeat nothing else."""
    shape = normalizer.observation_space.shape
    changing = [layer for layer in reversed(outer) if isinstance(layer, gym.ObservationWrapper)]

    def through_outer(value: float) -> Array:
        observation: Any = np.full(shape, value, np.float32)
        for layer in changing:
            observation = layer.observation(observation)
        return np.asarray(observation)

    others = [x for x in outer if lacks_state_dict(x) and isinstance(x, gym.ObservationWrapper)]
    if not others and all(layer.observation_space.shape == shape for layer in outer):
        low, high = through_outer(-_FAR), through_outer(_FAR)
        if all((through_outer(x) == np.clip(x, low, high)).all() for x in (-2.5, 0.25, 1.5)):
            return {"low": low, "high": high}
    raise UsageError(
        "A wrapper around NormalizeObservation does more to the observation than to clip it, and "
        "a saved policy could not repeat that. Apply NormalizeObservation last, or replace it by "
        "model.normalize_obs=true."
    )
