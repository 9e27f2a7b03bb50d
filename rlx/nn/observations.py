"""From raw observations to one vector of floats."""

import math

import torch
from torch import Tensor, nn

from rlx.core.batch import Obs
from rlx.core.spec import ObsLeaf
from rlx.nn.normalizers import RunningMoments


class Features(nn.Module):
    """Flattens and joins an observation's leaves: real values first, then one-hot categories.

    With `normalize`, real values are standardised by running moments, and clipped to [-10, 10].
    """

    positions: Tensor
    values: Tensor

    def __init__(self, leaves: tuple[ObsLeaf, ...], normalize: bool) -> None:
        super().__init__()
        self._real = [leaf for leaf in leaves if not leaf.choices]
        self._categorical = [leaf for leaf in leaves if leaf.choices]
        real_size = sum(math.prod(leaf.shape) for leaf in self._real)
        self.moments = RunningMoments(real_size) if normalize and real_size else None

        # One-hot entry i is 1 where the category at positions[i] equals values[i].
        choices = [count for leaf in self._categorical for count in leaf.choices]
        positions = [index for index, count in enumerate(choices) for _ in range(count)]
        values = [value for count in choices for value in range(count)]
        self.register_buffer("positions", torch.tensor(positions).long(), persistent=False)
        self.register_buffer("values", torch.tensor(values).long(), persistent=False)
        self.size = real_size + len(values)

    def forward(self, obs: Obs) -> Tensor:
        """[..., *leaf shape] to [..., size]."""
        parts = []
        if self._real:
            real = _join(obs, self._real)
            if self.moments is not None:
                real = ((real - self.moments.mean.float()) / self.moments.std()).clamp(-10, 10)
            parts.append(real)
        if self._categorical:
            categories = _join(obs, self._categorical)
            parts.append((categories[..., self.positions] == self.values).float())
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def observe(self, obs: Obs) -> None:
        """Count these observations toward the running moments."""
        if self.moments is not None:
            self.moments.update(_join(obs, self._real).flatten(0, -2))


def _join(obs: Obs, leaves: list[ObsLeaf]) -> Tensor:
    parts = []
    for leaf in leaves:
        part = obs if isinstance(obs, Tensor) else obs[leaf.name.removeprefix("obs/")]
        if len(leaf.shape) != 1:
            part = part.reshape(*part.shape[: part.ndim - len(leaf.shape)], -1)
        parts.append(part.float())
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
