"""A policy with its observation and action conversions, in exportable tensor operations."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import astuple
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlx.core.batch import obs_from
from rlx.core.spec import LAST_STEP, MASK, SKILL, Array
from rlx.envs.actions import Choices, Scaled
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.normalizers import Standardization
from rlx.envs.spaces import Path, at, name_of, nest, ordered_leaves
from rlx.nn.actions import encoded
from rlx.nn.policies import StatefulPolicy


class Standalone(nn.Module):
    """Maps a batch of raw observations to env-ready actions, each nested as its space is.

    A policy that remembers takes a `state`, and returns the next with the action. It holds the
    policy's own state, and then the last action.
    """

    def __init__(
        self,
        policy: nn.Module,
        adapter: SpaceAdapter,
        standardization: Standardization | None = None,
        unused_keys: Collection[Any] = (),
    ) -> None:
        super().__init__()
        self.policy, self.adapter, self.standardization = policy, adapter, standardization
        space: Any = adapter.observation_space
        if unused_keys:
            space = spaces.Dict(
                [(key, own) for key, own in space.items() if key not in unused_keys]
            )
        self._space, self.inputs = space, ordered_leaves(space)
        self.outputs = ordered_leaves(adapter.action_space)
        self._own_size = policy.state_size if isinstance(policy, StatefulPolicy) else 0
        last_size = adapter.writer.spec.encoded_size if adapter.obs_settings.shows_last_step else 0
        self.state_size = self._own_size + last_size

    def forward(
        self,
        obs: Any,
        action_mask: Tensor | None = None,
        reward: Tensor | None = None,
        skill: Tensor | None = None,
        state: Tensor | None = None,
    ) -> Any:
        columns = {name_of("obs", path): self._read(at(obs, path), path) for path in self.inputs}
        example = next(iter(columns.values()))
        for leaf in (leaf for leaf in self.adapter.reader.leaves if leaf.name not in columns):
            columns[leaf.name] = example.new_zeros((example.shape[0], *leaf.shape))  # Never seen.
        if action_mask is not None:
            columns[MASK] = action_mask
        if skill is not None:
            columns[SKILL] = skill
        if state is not None and reward is not None:
            columns[LAST_STEP] = torch.cat([state[:, self._own_size :], reward.unsqueeze(-1)], -1)
        memories = []
        if state is not None and self._own_size and isinstance(self.policy, StatefulPolicy):
            action, memory = self.policy.act_with_state(
                obs_from(columns), state[:, : self._own_size]
            )
            memories.append(memory)
        else:
            action = self.policy(obs_from(columns))
        if reward is not None:
            memories.append(encoded(action, self.adapter.writer.spec))
        parts = self.adapter.writer.parts
        decoded = nest(self.adapter.action_space, lambda path: _decode(parts[path], action))
        return (decoded, torch.cat(memories, -1)) if memories else decoded

    def _read(self, value: Tensor, path: Path) -> Tensor:
        """What `ObservationReader` does, for a batch."""
        space, image = self.inputs[path], self.adapter.reader.images.get(path)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return value - torch.tensor(np.asarray(space.start, np.int64))
        if self.standardization:
            mean, std, low, high = (
                torch.tensor(array, dtype=torch.float32) for array in astuple(self.standardization)
            )
            value = torch.minimum(torch.maximum((value - mean) / std, low), high)
        if image is None:
            return value
        leading = value.shape[: value.ndim - len(space.shape)]
        pixels = ((value.float() - image.low) * image.scale).round()
        pixels = pixels.movedim(-1, -3) if image.channels_last else pixels
        return pixels.reshape(*leading, *image.shape)

    def nest(
        self, by_path: Mapping[Path, Array], convert: Callable[..., Any] = torch.tensor
    ) -> Any:
        """An observation in its space's structure."""
        return nest(self._space, lambda path: convert(by_path[path]))

    def radius(self, path: Path) -> Array | int:
        """Half the range of each dimension of a continuous action; 0 for a discrete one."""
        part = self.adapter.writer.parts[path]
        return part.radius.reshape(part.shape) if isinstance(part, Scaled) else 0


def _decode(part: Scaled | Choices, action: Tensor) -> Tensor:
    """`part.decode`, for a batch."""
    dtype = torch.from_numpy(np.zeros(0, part.dtype)).dtype
    value = action[:, part.columns]
    if isinstance(part, Scaled):
        # In float32 where the action is, as not every runtime has float64.
        exact = torch.promote_types(dtype, torch.float32)
        numbers = part.centre, part.radius, part.low, part.high
        centre, radius, low, high = (torch.tensor(array, dtype=exact) for array in numbers)
        value = torch.minimum(torch.maximum(centre + radius * value.to(exact), low), high)
    else:
        value = value.long() + torch.tensor(part.start)
    return value.to(dtype).reshape(action.shape[0], *part.shape)
