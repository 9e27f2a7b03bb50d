"""What rlx needs of an env that steps a batch. A subclass adapts one family of such envs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.core.state import snapshot
from rlx.envs.actions import ActionWriter
from rlx.envs.batched.reading import BatchReader, Observed
from rlx.envs.masks import INFO_KEY, METHOD, SOURCES
from rlx.utils.errors import UsageError

# When an env whose episode has ended begins the next: within that step, in place of the next
# step, or only through `reset_rows`.
Autoreset = Literal["same_step", "next_step", "never"]


class Stepped(NamedTuple):
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    last: Observed  # What the step led to. At an episode's end, its last observation.
    first: Observed | None = None  # With `same_step`: the next episodes' first observations.
    lacks_last: bool = False  # Whether `last` is wrong for any episode that has ended.


class Simulator(ABC):
    """The spaces are those of a single env. Actions are tensors, nested as their space is."""

    autoreset: Autoreset
    has_time_limit = False  # Whether one is known.
    is_atari = False
    is_traceable = False  # Whether `step` has only tensor operations.
    takes_commands = True  # Whether `env.schedules` and callbacks may change `env`.

    def __init__(
        self,
        env: Any,
        config: EnvConfig,
        num_envs: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
    ) -> None:
        self.env, self.config, self.num_envs = env, config, num_envs
        self.observation_space, self.action_space = observation_space, action_space
        self.reader = BatchReader(observation_space, num_envs)
        self.notices: list[str] = []  # For the start of a run.
        self.mask_source: str | None = None  # Known after the first reset, as are the devices.
        self._options = sum(ActionWriter(action_space).spec.choices)
        self._action_device: torch.device | None = None  # None for NumPy.
        self._has_observed = False

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> Observed:
        """Begin an episode in every env. If a family takes only one seed, that is the first."""

    @abstractmethod
    def step(self, action: Any) -> Stepped: ...

    def reset_rows(self, rows: Array, seeds: Sequence[int]) -> Observed:
        """Begin an episode where `rows` is true, with a seed for each. Other rows mean nothing."""
        raise NotImplementedError

    def is_replayable(self) -> bool:
        """Whether `begin_again` and an episode's actions lead to the same state once more."""
        return False

    def begin_again(self, rows: Array, seeds: Sequence[int], resets: Array) -> Observed:
        """For a replay: `reset_rows`, to episodes that began `resets` resets after `reset`."""
        return self.reset_rows(rows, seeds)

    def step_rows(self, action: Any, rows: Array) -> Stepped:
        """For a replay: `step`, where only `rows` count. The others may or may not be stepped."""
        return self.step(action)

    def state_dict(self) -> dict[str, Any]:
        """Of each layer that has one. It is empty if none has."""
        state = {key: snapshot(part.state_dict(), key) for key, part in self._parts().items()}
        generator = getattr(self.batched_layers[-1], "_np_random", None)
        if state and isinstance(generator, np.random.Generator):
            state["np_random"] = generator.bit_generator.state
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        def placed(value: Any) -> Any:
            is_moved = isinstance(value, Tensor) and value.dtype != torch.uint8  # A generator's.
            return value.to(self._action_device or "cpu") if is_moved else value

        if "np_random" in state:
            self.batched_layers[-1].np_random.bit_generator.state = state["np_random"]
        for key, part in self._parts().items():
            if key in state:
                part.load_state_dict(tree_map(placed, snapshot(state[key])))

    def render(self) -> Any:
        """The first env's frame."""
        frames = self.env.render()
        if frames is None or (not isinstance(frames, list | tuple) and frames.ndim == 3):
            return frames
        return frames[0].numpy(force=True) if isinstance(frames[0], Tensor) else frames[0]

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    @property
    def device(self) -> torch.device:
        return self.reader.device

    @property
    def loses_last_mask(self) -> bool:
        """Whether an env is reset before `action_masks` can be asked about its last state."""
        return self.autoreset == "same_step" and not self.is_traceable

    @property
    def batched_layers(self) -> list[Any]:
        return layers_of(self.env)

    def method(self, name: str) -> Callable[..., Any] | None:
        """The env's method for a whole batch, as a function of NumPy arrays."""
        owner = next((x for x in self.batched_layers if hasattr(type(x), name)), None)
        if owner is None:
            return None

        def convert(value: Any) -> Any:
            is_numeric = isinstance(value, np.ndarray) and value.dtype != object
            return self.for_env(torch.tensor(value)) if is_numeric else value

        @wraps(getattr(owner, name))
        def call(*arguments: Any) -> Any:
            result = getattr(owner, name)(*map(convert, arguments))
            return result.numpy(force=True) if isinstance(result, Tensor) else result

        return call

    def for_env(self, tensors: Any) -> Any:
        """As arrays or tensors, whichever the env takes."""
        device = self._action_device
        convert = Tensor.numpy if device is None else lambda tensor: tensor.to(device)
        return convert(tensors) if isinstance(tensors, Tensor) else tree_map(convert, tensors)

    def observed(self, observation: Any, info: Any) -> Observed:
        """Read what the env has just returned."""
        is_first, self._has_observed = not self._has_observed, True
        if is_first:
            self._find_device(observation)
        observed = Observed(self.reader.obs(observation), *self.reader.info(info))
        if is_first:
            self.mask_source = self._find_mask(observed)
        return self.with_mask(observed, self.action_masks)

    def with_mask(self, observed: Observed, method: Callable[[], Any]) -> Observed:
        """`observed`, with the mask from `mask_source`."""
        if self.mask_source == "method":
            return observed._replace(mask=self.reader.mask(method()))
        if self.mask_source == "observation":
            parts = [x.flatten(1) for path, x in observed.obs.items() if path[0] == INFO_KEY]
            return observed._replace(mask=torch.cat(parts, 1).float())
        if self.mask_source or observed.mask is None:
            return observed
        if self.config.action_mask == "auto" and self._options:
            raise UsageError(
                "info has an action_mask, and the first reset gave none. Return one from every "
                "reset too, or set env.action_mask=false to ignore it."
            )
        return observed._replace(mask=None)

    def all_allowed(self) -> Tensor:
        return torch.ones(self.num_envs, self._options, device=self.device)

    def action_masks(self) -> Any:
        """What the env's method of that name returns. None if it has none."""
        owner = next((x for x in self.batched_layers if hasattr(type(x), METHOD)), None)
        return None if owner is None else getattr(owner, METHOD)()

    def outcome(self, reward: Any, terminated: Any, truncated: Any) -> tuple[Tensor, ...]:
        read = self.reader.tensor
        flags = read(terminated, "terminated").bool(), read(truncated, "truncated").bool()
        return read(reward, "reward"), *flags

    def _find_device(self, observation: Any) -> None:
        tensors = [leaf for leaf in tree_leaves(observation) if isinstance(leaf, Tensor)]
        if tensors:
            self._action_device = device = tensors[0].device
            # Returns are summed in float64, which MPS lacks.
            self.reader.device = torch.device("cpu") if device.type == "mps" else device

    def _find_mask(self, observed: Observed) -> str | None:
        config = self.config
        if config.action_mask is False or (config.action_mask == "auto" and not self._options):
            return None
        in_obs = [x[0].numel() for path, x in observed.obs.items() if path[:1] == (INFO_KEY,)]
        offers = {
            "info": lambda: observed.mask is not None,
            "method": lambda: self.action_masks() is not None,
            "observation": lambda: sum(in_obs) == self._options,
        }
        sources = list(offers) if config.mask_from == "auto" else [config.mask_from]
        source = next((source for source in sources if offers[source]()), None)
        if source is None and (config.action_mask is True or sources[0] != "info"):
            raise UsageError(
                f"The env gives no mask in {' or '.join(SOURCES[own] for own in sources)}, and "
                "env.action_mask or env.mask_from asks for one."
            )
        return source

    def _parts(self) -> dict[str, Any]:
        parts = {}
        for depth, layer in enumerate(self.batched_layers):
            kind = type(layer)
            if hasattr(kind, "state_dict") != hasattr(kind, "load_state_dict"):
                name = kind.__name__
                raise UsageError(f"{name} needs both state_dict and load_state_dict, or neither.")
            if hasattr(kind, "state_dict"):
                parts[f"layer#{depth}"] = layer
        return parts


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outside in, as Gymnasium, SB3 and ManiSkill nest them, and the env."""
    for name in ("env", "venv", "_env"):
        inner = getattr(env, "__dict__", {}).get(name)  # A wrapper may pass `getattr` on.
        if hasattr(inner, "step") and hasattr(inner, "reset"):
            return [env, *layers_of(inner)]
    return [env]
