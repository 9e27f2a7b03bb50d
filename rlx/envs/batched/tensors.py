"""Runs a `TensorEnv`. A step has only tensor operations, and changes its state in place."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from rlx.core.run_config import EnvConfig
from rlx.envs.batched.reading import Observed, where_rows
from rlx.envs.batched.simulator import Simulator, Stepped
from rlx.envs.masks import METHOD
from rlx.envs.tensor_env import TensorEnv
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError


class TensorSimulator(Simulator):
    autoreset, is_traceable = "same_step", True

    def __init__(
        self, env: TensorEnv, config: EnvConfig, num_envs: int, device: torch.device
    ) -> None:
        for space in ("observation_space", "action_space"):
            if getattr(env, space, None) is None:
                raise UsageError(f"{config.id} has no {space}. Set self.{space} in its __init__.")
        if hasattr(env, "state_dict"):
            raise UsageError(
                f"{config.id} needs no state_dict: rlx saves its state and its tensor attributes."
            )
        super().__init__(env, config, num_envs, env.observation_space, env.action_space)
        self.reader.device = device
        self._limit = config.max_episode_steps or env.max_episode_steps
        self.has_time_limit = self._limit is not None
        self._steps = torch.zeros(num_envs, dtype=torch.int64, device=device)
        self._state: list[Tensor] = []
        self._structure: Any = None
        self._observed_state: Any = None

    def reset(self, seeds: Sequence[int]) -> Observed:
        streams = RandomStreams(self.device)
        with self._on_device(), streams.preserved(seeds[0]), self.unchanged("reset"):
            state = self._new_state(self.num_envs)
            self._state = self._state or [tensor.clone() for tensor in state]
            self._keep(state, torch.zeros_like(self._steps))
            return self._observe(self._state, {})

    def step(self, action: Any) -> Stepped:
        with self._on_device(), self.unchanged("step"):
            result = self.env.step(tree_unflatten(self._state, self._structure), action)
            if not isinstance(result, tuple) or len(result) not in (3, 4):
                raise UsageError("step must return (state, reward, terminated), and may add info.")
            info = result[3] if len(result) == 4 else {}
            if not isinstance(info, Mapping):
                raise UsageError(
                    "step's fourth result must be a dict of info. A tensor env returns no "
                    "`truncated`: set max_episode_steps."
                )
            state, steps = self._flat(result[0], "step", self.num_envs), self._steps + 1
            is_cut = steps >= self._limit if self._limit else torch.zeros_like(steps).bool()
            reward, terminated, truncated = self.outcome(result[1], result[2], is_cut)
            last, ended = self._observe(state, info), terminated | truncated
            pairs = zip(self._new_state(self.num_envs), state, strict=True)
            state = [where_rows(ended, new, old) for new, old in pairs]
            self._keep(state, steps * ~ended)
            return Stepped(reward, terminated, truncated, last, self._observe(state, {}))

    def action_masks(self) -> Any:
        has_method = hasattr(self.env, METHOD)
        return getattr(self.env, METHOD)(self._observed_state) if has_method else None

    def state_dict(self) -> dict[str, Any]:
        state = {"state": self._state, "steps": self._steps, "attributes": self._attributes()}
        return tree_map(Tensor.clone, state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        shapes = [[tensor.shape for tensor in own] for own in (state["state"], self._state)]
        if shapes[0] != shapes[1]:
            raise UsageError("The env's state has other shapes than it has in the checkpoint.")
        self._keep(state["state"], state["steps"])
        for name, tensor in self._attributes().items():
            tensor.copy_(state["attributes"].get(name, tensor))

    def render(self) -> Any:
        if not hasattr(self.env, "render"):
            raise NotImplementedError
        frame = self.env.render(tree_unflatten([own[0] for own in self._state], self._structure))
        return frame.numpy(force=True) if isinstance(frame, Tensor) else frame

    @property
    def batched_layers(self) -> list[Any]:
        return [self.env]

    @contextmanager
    def unchanged(self, method: str) -> Iterator[None]:
        """Refuse a method that assigns to the env: compiled code and checkpoints would miss it."""
        before = dict(vars(self.env))
        yield
        for name, value in vars(self.env).items():
            if name not in before or before[name] is not value:
                raise UsageError(
                    f"{method} assigns to self.{name}. A tensor env keeps what changes in its "
                    "state, or changes a tensor from __init__ in place."
                )

    def _attributes(self) -> dict[str, Tensor]:
        return {k: v.detach() for k, v in vars(self.env).items() if isinstance(v, Tensor)}

    def _new_state(self, count: int) -> list[Tensor]:
        return self._flat(self.env.reset(count), "reset", count)

    def _flat(self, state: Any, method: str, count: int) -> list[Tensor]:
        tensors, structure = tree_flatten(_with_sorted_keys(state))
        if not all(isinstance(own, Tensor) and own.shape[:1] == (count,) for own in tensors):
            raise UsageError(f"{method} must return a state of tensors with a row for each env.")
        self._structure = self._structure or structure
        layouts = [[(x.dtype, tuple(x.shape[1:])) for x in own] for own in (tensors, self._state)]
        if structure != self._structure or (self._state and layouts[0] != layouts[1]):
            ours, theirs = map(tree_unflatten, layouts, (structure, self._structure))
            raise UsageError(
                f"{method} returns a state of {ours}, and the first reset gave {theirs}. Keep its "
                "structure, dtypes and shapes."
            )
        return tensors

    def _keep(self, state: list[Tensor], steps: Tensor) -> None:
        for kept, new in zip([*self._state, self._steps], [*state, steps], strict=True):
            kept.copy_(new.detach())

    def _observe(self, state: list[Tensor], info: Any) -> Observed:
        self._observed_state = tree_unflatten(state, self._structure)
        return self.observed(self.env.observe(self._observed_state), info)

    def _on_device(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.device.type == "cpu" else self.device


def _with_sorted_keys(state: Any) -> Any:
    """`reset` and `step` may write a dict's keys in different orders."""
    if isinstance(state, dict):
        return {key: _with_sorted_keys(state[key]) for key in sorted(state, key=str)}
    return type(state)(map(_with_sorted_keys, state)) if type(state) in (list, tuple) else state
