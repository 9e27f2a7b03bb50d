"""The networks that are built on a model's hidden layers, and their target copies."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from rlx.core.agent import Model


def copy_to_targets(networks: Iterable[nn.Module]) -> None:
    """Make every target within `networks` a copy of its source."""
    for part in nn.ModuleList(networks).modules():
        if isinstance(part, Target):
            part.follow()


def encoder_with_width(model: Model, in_features: int) -> tuple[nn.Module, int]:
    encoder = model.encoder(in_features).eval()
    with torch.no_grad():
        return encoder, encoder(torch.zeros(2, in_features)).shape[-1]


def apply_to_rows(layers: nn.Module, inputs: Tensor) -> Tensor:
    """`layers` take [batch, features]; `inputs` may have any leading dimensions."""
    if inputs.ndim == 2:
        return layers(inputs)
    return layers(inputs.flatten(0, -2)).unflatten(0, inputs.shape[:-1])


def initialize_orthogonally(module: nn.Module, gain: float = math.sqrt(2)) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            weight = torch.empty_like(layer.weight, device="cpu")  # MPS has no QR.
            layer.weight.detach().copy_(nn.init.orthogonal_(weight, gain))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class Network(nn.Module):
    """The configured encoder, and a linear head. Inputs may have any leading dimensions."""

    def __init__(
        self,
        model: Model,
        in_features: int,
        out_features: int,
        head: Callable[..., Any] = nn.Linear,
    ) -> None:
        super().__init__()
        self.encoder, width = encoder_with_width(model, in_features)
        self.head = head(width, out_features)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(apply_to_rows(self.encoder, inputs))

    def initialize_orthogonally(self, head_gain: float) -> None:
        initialize_orthogonally(self.encoder)
        initialize_orthogonally(self.head, head_gain)


class Ensemble(nn.ModuleList):
    """Independent networks, whose outputs are stacked: [count, batch, ...]."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.stack([member(inputs) for member in self])


class Critics(nn.Module):
    """`count` independent Q functions of features and a continuous action.

    Each is the mean of its `outputs`, such as quantiles of the return.
    """

    def __init__(
        self, model: Model, features: int, action_size: int, count: int, outputs: int = 1
    ) -> None:
        super().__init__()
        inputs, model = features + action_size, model.for_critic()
        self.members = Ensemble(Network(model, inputs, outputs) for _ in range(count))

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """Returns [count, batch]; or for several actions in each state, [count, actions, batch]."""
        return self.mean(self.outputs(features, action))

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def outputs(self, features: Tensor, action: Tensor) -> Tensor:
        if action.ndim > features.ndim:
            features = features.expand(len(action), -1, -1)
        return self.members(torch.cat([features, action], -1))

    def first(self, features: Tensor, action: Tensor) -> Tensor:
        """The first critic's values alone, [batch]."""
        return self.mean(self.members[0](torch.cat([features, action], -1)))


class CategoricalCritics(Critics):
    """Each critic's outputs are the logits of the returns in `support`. Q is their expectation."""

    support: Tensor

    def __init__(
        self, model: Model, features: int, action_size: int, count: int, support: Tensor
    ) -> None:
        super().__init__(model, features, action_size, count, len(support))
        self.register_buffer("support", support, persistent=False)

    def mean(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(-1) * self.support).sum(-1)


class Target(nn.Module):
    """A target network: a copy of `source` without gradients, which `follow` updates."""

    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.copy: Any = copy.deepcopy(source).requires_grad_(False)
        self._source = (source,)  # In a tuple, so that its weights are not saved here again.

    def forward(self, *inputs: Any) -> Any:
        return self.copy(*inputs)

    @torch.no_grad()
    def follow(self, tau: float = 1.0) -> None:
        """Polyak averaging: target = (1 - tau) * target + tau * source. Buffers are copied."""
        (source,) = self._source
        torch._foreach_lerp_(list(self.copy.parameters()), list(source.parameters()), tau)
        for own, theirs in zip(self.copy.buffers(), source.buffers(), strict=True):
            own.copy_(theirs)

    def pairs_with_source(self) -> Iterator[tuple[Tensor, Tensor]]:
        (source,) = self._source
        yield from zip(self.copy.parameters(), source.parameters(), strict=True)
        yield from zip(self.copy.buffers(), source.buffers(), strict=True)
