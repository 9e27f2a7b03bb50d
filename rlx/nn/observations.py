"""From raw observations to one vector of floats."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise, starmap
from typing import Any

import torch
from torch import Tensor, nn

from rlx.core.batch import Obs
from rlx.core.spec import LAST_STEP, MASK, ObsLeaf
from rlx.nn.networks import Target
from rlx.nn.normalizers import RunningMoments

_CLIP = 10  # Standard deviations.
_IMAGES_PER_UPDATE = 64  # Of the moments. A whole rollout in float64 could take gigabytes.


class Features(nn.Module):
    """Flattens and joins an observation: pixels, real values, one-hot categories, the last step.

    Pixels run from 0 to 1. With `normalize`, real values are standardised by running moments, and
    clipped to [-10, 10]; `normalize_pixels` does that to pixels. An action mask is no feature.
    A shared `trunk` replaces the pixels.
    """

    positions: Tensor
    values: Tensor
    kept_by_reset = True  # When the policy is reset. The critics use these features too.

    def __init__(
        self,
        leaves: tuple[ObsLeaf, ...],
        normalize: bool,
        trunk: Callable[[], Any] | None = None,
        normalize_pixels: bool = False,
    ) -> None:
        super().__init__()
        self._images = [leaf for leaf in leaves if leaf.is_image]
        self._real = [leaf for leaf in leaves if leaf.is_real]
        self._categorical = [leaf for leaf in leaves if leaf.choices]
        self._last_step = [leaf for leaf in leaves if leaf.name == LAST_STEP]
        self._mask = [leaf for leaf in leaves if leaf.name == MASK]
        self.moments = RunningMoments(_size(self._real)) if normalize and self._real else None
        self.pixel_moments = RunningMoments(_size(self._images)) if normalize_pixels else None

        # One-hot entry i is 1 where the category at positions[i] equals values[i].
        choices = [count for leaf in self._categorical for count in leaf.choices]
        positions = [index for index, count in enumerate(choices) for _ in range(count)]
        values = [value for count in choices for value in range(count)]
        self.register_buffer("positions", torch.tensor(positions).long(), persistent=False)
        self.register_buffer("values", torch.tensor(values).long(), persistent=False)
        self.last_step_size = _size(self._last_step)
        self.trunk, self._pixels = trunk() if trunk else None, _size(self._images)
        self._rest = _size(self._real) + len(values) + self.last_step_size
        self.size = (self.trunk.size if self.trunk else self._pixels) + self._rest

    def forward(self, obs: Obs) -> Tensor:
        """[..., *leaf shape] to [..., size]."""
        return self.apply_trunk(self.preprocess(obs))

    def columns(self) -> dict[str, range]:
        """Where `forward` puts each array of the observation, by its name."""
        widths = {leaf.name: _size([leaf]) for leaf in self._images}
        widths = (
            dict(zip(widths, self.trunk.convolutions.sizes, strict=True)) if self.trunk else widths
        )
        widths |= {leaf.name: _size([leaf]) for leaf in self._real}
        widths |= {leaf.name: sum(leaf.choices) for leaf in self._categorical}
        spans = starmap(range, pairwise(accumulate(widths.values(), initial=0)))
        return dict(zip(widths, spans, strict=True))

    def pixels(self, obs: Obs) -> Tensor:
        pixels = _join(obs, self._images) / 255
        if self.pixel_moments is None:
            return pixels
        # A convolution has the same weights everywhere, so all pixels get the same unit.
        return self.pixel_moments.standardize(pixels, _CLIP, pooled=True)

    def preprocess(self, obs: Obs) -> Tensor:
        """The part of `forward` that has no weights: everything but the shared trunk."""
        parts = [self.pixels(obs)] if self._images else []
        if self._real:
            real = _join(obs, self._real)
            if self.moments is not None:
                real = self.moments.standardize(real, _CLIP)
            parts.append(real)
        if self._categorical:
            categories = _join(obs, self._categorical)
            parts.append((categories[..., self.positions] == self.values).float())
        if self._last_step:
            last = _join(obs, self._last_step)
            reward = last[..., -1:]  # Of any size, so it is squashed.
            parts += [last[..., :-1], reward.sign() * reward.abs().log1p()]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def apply_trunk(self, raw: Tensor, trunk: nn.Module | None = None) -> Tensor:
        if self.trunk is None:
            return raw
        seen = (trunk or self.trunk)(raw[..., : self._pixels])
        return torch.cat([seen, raw[..., self._pixels :]], -1) if self._rest else seen

    def trained_parameters(self) -> list[nn.Parameter]:
        """The shared trunk's, if the agent is to train them."""
        trunk = self.trunk
        return list(trunk.convolutions.parameters()) if trunk and not trunk.is_frozen else []

    def make_target(self) -> None:
        """Give a shared trunk its target network. The next three methods need it."""
        if self.trunk:
            self.trunk.target = Target(self.trunk.convolutions)

    def target_features(self, obs: Obs) -> Tensor:
        """The input of the target networks."""
        return self.apply_trunk(self.preprocess(obs), self.trunk and self.trunk.target)

    def online_and_target(self, obs: Obs) -> tuple[Tensor, Tensor]:
        """The input of the online networks, and that of the targets."""
        raw = self.preprocess(obs)
        return self.apply_trunk(raw), self.apply_trunk(
            raw, self.trunk.target
        ) if self.trunk else raw

    def update_target(self, default_tau: float) -> None:
        """Move the shared trunk's target, by `model.vision.tau` if that is set."""
        if self.trunk:
            self.trunk.target.follow(self.trunk.tau or default_tau)

    def mask(self, obs: Obs) -> Tensor | None:
        """Whether each option of each choice is allowed, if the env says: [..., options]."""
        return _leaf(obs, self._mask[0]) if self._mask else None

    def standardized_names(self) -> list[str]:
        """Those of the arrays that `update_moments` needs."""
        real = [] if self.moments is None else self._real
        images = [] if self.pixel_moments is None else self._images
        return [leaf.name for leaf in (*real, *images)]

    def update_moments(self, obs: Obs) -> None:
        """Add these observations to the running mean and variance."""
        if self.moments is not None:
            self.moments.update(_join(obs, self._real).flatten(0, -2))
        if self.pixel_moments is not None:
            images = [_leaf(obs, leaf).reshape(-1, _size([leaf])) for leaf in self._images]
            total = len(images[0])
            # A stride that shares a factor with the number of envs would miss some of them.
            strides = range(math.ceil(total / _IMAGES_PER_UPDATE), total + 2)
            stride = next(own for own in strides if math.gcd(own, total) == 1)
            self.pixel_moments.update(torch.cat([rows[::stride] for rows in images], -1) / 255)


def _size(leaves: list[ObsLeaf]) -> int:
    return sum(math.prod(leaf.shape) for leaf in leaves)


def _leaf(obs: Obs, leaf: ObsLeaf) -> Tensor:
    return obs if isinstance(obs, Tensor) else obs[leaf.key]


def _join(obs: Obs, leaves: list[ObsLeaf]) -> Tensor:
    parts = []
    for leaf in leaves:
        part = _leaf(obs, leaf)
        if len(leaf.shape) != 1:
            part = part.reshape(*part.shape[: part.ndim - len(leaf.shape)], math.prod(leaf.shape))
        parts.append(part.float())
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
