"""A policy with the env's boundary inside it, in tensor operations that export."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlx.core.batch import obs_from
from rlx.core.spec import Array
from rlx.envs.actions import Choices, Scaled
from rlx.envs.boundary import Boundary
from rlx.envs.spaces import Path, at, name_of, nest, ordered_leaves


class Standalone(nn.Module):
    """Maps a batch of raw observations to env-ready actions, each nested as its space is."""

    def __init__(self, policy: nn.Module, boundary: Boundary) -> None:
        super().__init__()
        self.policy, self.boundary = policy, boundary
        self.inputs = ordered_leaves(boundary.observation_space)
        self.outputs = ordered_leaves(boundary.action_space)

    def forward(self, obs: Any) -> Any:
        columns = {}
        for path, space in self.inputs.items():
            value = at(obs, path)
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                value = value - torch.tensor(np.asarray(space.start, np.int64))
            columns[name_of("obs", path)] = value
        action = self.policy(obs_from(columns))
        parts = self.boundary.writer.parts
        return nest(self.boundary.action_space, lambda path: _decode(parts[path], action))

    def nest(
        self, by_path: Mapping[Path, Array], convert: Callable[..., Any] = torch.tensor
    ) -> Any:
        """An observation in its space's structure."""
        return nest(self.boundary.observation_space, lambda path: convert(by_path[path]))

    def radius(self, path: Path) -> Array | int:
        """Half the range of each dimension of a continuous action; 0 for a discrete one."""
        part = self.boundary.writer.parts[path]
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
