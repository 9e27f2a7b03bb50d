"""Action distributions in plain tensor operations. Each reduces over the action's dimensions."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rlx.nn.actions import Combinations

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
IMPOSSIBLE = -1e9  # As a logit. It is finite, so that 0 times its logarithm is 0.


@dataclass(frozen=True)
class Gaussian:
    """Independent normals; `mean` and `log_std` are [..., dimensions]."""

    mean: Tensor
    log_std: Tensor

    def mode(self) -> Tensor:
        return self.mean

    def sample(self) -> Tensor:
        return self.mean + self.log_std.exp() * torch.randn_like(self.mean)

    def log_prob(self, value: Tensor) -> Tensor:
        noise = (value - self.mean) * (-self.log_std).exp()
        return (-0.5 * noise.square() - self.log_std - LOG_SQRT_2PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + LOG_SQRT_2PI).sum(-1)

    def flat(self) -> Tensor:
        return torch.cat([self.mean, self.log_std], -1)

    def kl_from(self, other: Tensor) -> Tensor:
        """KL(other, self), given the other's `flat`."""
        mean, log_std = other.chunk(2, -1)
        spread = ((2 * log_std).exp() + (mean - self.mean).square()) * (-2 * self.log_std).exp()
        return (self.log_std - log_std + 0.5 * (spread - 1)).sum(-1)


@dataclass(frozen=True)
class Categoricals:
    """Independent choices; `log_probs` is [..., choices, options]. Values are float indices."""

    log_probs: Tensor

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1).float()

    def sample(self) -> Tensor:
        uniform = torch.rand_like(self.log_probs).clamp(min=1e-20)
        return (self.log_probs - (-uniform.log()).log()).argmax(-1).float()  # The Gumbel-max trick.

    def log_prob(self, value: Tensor) -> Tensor:
        return select(self.log_probs, value).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum((-2, -1))

    def flat(self) -> Tensor:
        return self.log_probs.flatten(-2)

    def kl_from(self, other: Tensor) -> Tensor:
        return (other.exp() * (other - self.flat())).sum(-1)


@dataclass(frozen=True)
class Product:
    """Independent parts, each over `size` consecutive dimensions of the action."""

    parts: tuple[Gaussian | Categoricals, ...]
    sizes: tuple[int, ...]

    def mode(self) -> Tensor:
        return torch.cat([part.mode() for part in self.parts], -1)

    def sample(self) -> Tensor:
        return torch.cat([part.sample() for part in self.parts], -1)

    def log_prob(self, value: Tensor) -> Tensor:
        pairs = zip(self.parts, value.split(list(self.sizes), -1), strict=True)
        return torch.stack([part.log_prob(piece) for part, piece in pairs]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def flat(self) -> Tensor:
        return torch.cat([part.flat() for part in self.parts], -1)

    def kl_from(self, other: Tensor) -> Tensor:
        pieces = other.split([part.flat().shape[-1] for part in self.parts], -1)
        pairs = zip(self.parts, pieces, strict=True)
        return torch.stack([part.kl_from(piece) for part, piece in pairs]).sum(0)


@dataclass(frozen=True)
class Conditional:
    """A combination of choices, [..., combinations], and then a draw from its own Gaussian."""

    log_probs: Tensor
    given: Gaussian  # [..., combinations, dimensions]
    joint: Combinations

    def mode(self) -> Tensor:
        return self._action(self.given.mode(), self.log_probs.argmax(-1))

    def sample(self) -> Tensor:
        return self._action(self.given.sample(), Categoricals(self.log_probs).sample().long())

    def log_prob(self, value: Tensor) -> Tensor:
        size = self.given.mean.shape[-1]
        each = self.log_probs + self.given.log_prob(value[..., None, :size])
        return select(each, self.joint.index_of(value[..., size:]))

    def entropy(self) -> Tensor:
        return (self.log_probs.exp() * (self.given.entropy() - self.log_probs)).sum(-1)

    def flat(self) -> Tensor:
        return torch.cat([self.log_probs.unsqueeze(-1), self.given.flat()], -1).flatten(-2)

    def kl_from(self, other: Tensor) -> Tensor:
        other = other.unflatten(-1, (self.joint.count, -1))
        log_probs, given = other[..., 0], other[..., 1:]
        return (log_probs.exp() * (log_probs - self.log_probs + self.given.kl_from(given))).sum(-1)

    def _action(self, vectors: Tensor, index: Tensor) -> Tensor:
        return torch.cat([select_row(vectors, index), self.joint.rows[index]], -1)


Distribution = Gaussian | Categoricals | Product | Conditional


def masked(values: Tensor, allowed: Tensor | None, fill: float = IMPOSSIBLE) -> Tensor:
    return values if allowed is None else torch.where(allowed, values, fill)


def select(values: Tensor, index: Tensor) -> Tensor:
    """values[..., index], by a mask: unlike `gather`, its gradient needs no atomic adds."""
    options = torch.arange(values.shape[-1], device=values.device)
    return torch.where(options == index.unsqueeze(-1), values, 0).sum(-1)


def select_row(values: Tensor, index: Tensor) -> Tensor:
    """values[..., index, :]."""
    return select(values.transpose(-1, -2), index.unsqueeze(-1))
