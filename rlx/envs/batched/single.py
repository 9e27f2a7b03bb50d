"""A batched env as an ordinary one, for videos, demonstrations and the test of instances."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch.utils._pytree import tree_map

from rlx.envs.batched.reading import Observed
from rlx.envs.batched.simulator import Simulator
from rlx.envs.batched.stepper import NO_LAST_OBS
from rlx.envs.masks import INFO_KEY
from rlx.envs.spaces import leaves, nest
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError


class FirstEnv(gym.Env[Any, Any]):
    """The first env of `simulator`. Any others get the same seed and the same actions."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator, self._seed = simulator, 0
        self.observation_space = simulator.observation_space
        self.action_space = simulator.action_space
        self.metadata = dict(getattr(simulator.env, "metadata", None) or {})
        self._dtypes = {k: leaf.dtype for k, leaf in leaves(self.observation_space, "observation")}

    @property
    def batched_layers(self) -> list[Any]:
        return self.simulator.batched_layers

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._seed = seed = self._seed + 1 if seed is None else seed
        with RandomStreams(self.simulator.device).preserved(seed):
            return self._first(self.simulator.reset([seed] * self.simulator.num_envs))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        simulator = self.simulator

        def for_all(own: Any) -> torch.Tensor:
            return torch.tensor(np.stack([own] * simulator.num_envs), device=simulator.device)

        stepped = simulator.step(tree_map(for_all, action))
        ended = (stepped.terminated | stepped.truncated).numpy(force=True)
        if ended[0] and stepped.lacks_last:
            raise UsageError(NO_LAST_OBS)
        if ended.any() and not ended[0] and simulator.autoreset == "never":
            simulator.reset_rows(ended, [self._seed] * int(ended.sum()))
        observation, info = self._first(stepped.last)
        ends = bool(stepped.terminated[0]), bool(stepped.truncated[0])
        return observation, float(stepped.reward[0]), *ends, info

    def render(self) -> Any:
        return self.simulator.render()

    def close(self) -> None:
        self.simulator.close()

    def has_wrapper_attr(self, name: str) -> bool:
        return self.simulator.method(name) is not None

    def get_wrapper_attr(self, name: str) -> Callable[..., Any] | None:
        return self.simulator.method(name)

    def _first(self, observed: Observed) -> tuple[Any, dict[str, Any]]:
        arrays = {
            k: x[0].numpy(force=True).astype(self._dtypes[k]) for k, x in observed.obs.items()
        }
        numbers = {name: float(values[0]) for name, values in observed.info.items()}
        info: dict[str, Any] = {k: x for k, x in numbers.items() if not math.isnan(x)}
        if observed.mask is not None and not observed.mask[0].isnan().any():
            info[INFO_KEY] = observed.mask[0].numpy(force=True)
        return nest(self.observation_space, arrays.__getitem__), info
