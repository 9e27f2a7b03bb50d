"""Gets the agent's actions for the current observations of a `VecEnv`."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rlx.compiler.steps import bound, for_acting
from rlx.core.agent import Agent
from rlx.core.batch import obs_from
from rlx.core.spec import Array, all_finite
from rlx.envs.vec_env import VecEnv
from rlx.utils.errors import RunError
from rlx.utils.transfers import all_to_device


class ActionSelector:
    def __init__(self, envs: VecEnv, agent: Agent) -> None:
        self._agent, self._shape = agent, (envs.spec.num_envs, envs.spec.action.size)
        # Observations pass through memory that torch allocated: its alignment is always the same,
        # and BLAS rounds differently when alignment differs.
        staged = {name: torch.tensor(array, device="cpu") for name, array in envs.obs.items()}
        self._staging = [(staged[name].numpy(), array) for name, array in envs.obs.items()]
        self._uploads = {} if agent.device.type == "cpu" else staged
        self._obs = obs_from(staged)
        self._action: Tensor | None = None
        self._actions: Array = np.zeros(0)
        self._bound: Callable[[], object] | None = None
        self._has_carry = False

    def bind(self) -> None:
        """Before steps during which nothing else uses the agent. They then skip its checks."""
        is_plain = self._action is not None and not (self._uploads or self._has_carry)
        self._bound = bound(self._agent.act, self._obs, None) if is_plain else None

    def __call__(self, carry: Tensor | None) -> tuple[Array, Tensor | None]:
        """The actions, which the next call may overwrite, and the next carry."""
        for staged, array in self._staging:
            staged[...] = array
        if self._bound:
            self._bound()
            if not all_finite(self._actions):
                raise _diverged()
            return self._actions, None
        obs = self._obs
        if self._uploads:
            obs = obs_from(all_to_device(self._uploads, self._agent.device))
        action, carry = self._act(obs, carry)
        self._has_carry = carry is not None
        if action is not self._action or not all_finite(self._actions):
            self._actions = checked_actions(action, self._shape)
            # On the CPU, the array is a view of it.
            self._action = action if action.is_cpu else None
        return self._actions, carry if carry is None else carry.detach().clone()

    @cached_property
    def _act(self) -> Callable[..., tuple[Tensor, Tensor | None]]:
        """Looked up at first use, since compiling replaces the method."""
        return for_acting(self._agent.act)


def checked_actions(action: Tensor, shape: tuple[int, int]) -> Array:
    if action.shape != shape or action.dtype is not torch.float32:
        got = f"{action.dtype} {tuple(action.shape)}"
        raise TypeError(f"The agent's actions must be torch.float32 {shape}, and are {got}.")
    is_plain = action.is_cpu and not action.requires_grad
    actions = action.numpy() if is_plain else action.numpy(force=True)
    if not all_finite(actions):
        raise _diverged()
    return actions


def _diverged() -> RunError:
    return RunError("Training diverged: the policy's action is NaN or infinite. Lower algo.lr.")
