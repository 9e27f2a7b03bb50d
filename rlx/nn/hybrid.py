"""Heads for a hybrid action whose continuous part depends on the choice."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from rlx.core.spec import ActionSpec
from rlx.nn.actions import Combinations
from rlx.nn.distributions import Conditional, Gaussian, masked
from rlx.nn.networks import Network
from rlx.nn.product import StdConfig
from rlx.utils.settings import AnyCase

ActionHead = Annotated[Literal["independent", "per_choice", "autoregressive"], AnyCase]

_MOST_COMBINATIONS = 64  # Losses sum over them.
_REPEATS = 20  # Copies of the one-hot choice. A single one would be outweighed by the features.
_LEAST_WIDTH = 64


def is_hybrid(action: ActionSpec) -> bool:
    return bool(action.continuous and action.choices)


def hybrid_combinations(action: ActionSpec) -> Combinations:
    return Combinations(action, _MOST_COMBINATIONS, "a head that sums over them takes")


def conditional_network(action_head: str, joint: Combinations) -> Callable[..., Network]:
    """Its outputs are a logit for each combination, and then as many equal blocks."""
    if action_head != "autoregressive":
        return Network
    return partial(Network, head=partial(Autoregressive, flags=joint.flags()))


class Autoregressive(nn.Module):
    """Each block comes from one small network, which sees the features and that choice."""

    repeated: Tensor

    def __init__(self, in_features: int, out_features: int, flags: Tensor) -> None:
        super().__init__()
        self.in_features, width = in_features, max(in_features, _LEAST_WIDTH)
        self.register_buffer("repeated", flags.repeat(1, _REPEATS), persistent=False)
        self.logits = nn.Linear(in_features, len(flags))
        self.hidden = nn.Linear(in_features + self.repeated.shape[1], width)
        self.blocks = nn.Linear(width, out_features // len(flags) - 1)

    def forward(self, features: Tensor) -> Tensor:
        leading, count = features.shape[:-1], len(self.repeated)
        seen = (
            features.unsqueeze(-2).expand(*leading, count, -1),
            self.repeated.expand(*leading, -1, -1),
        )
        blocks = self.blocks(self.hidden(torch.cat(seen, -1)).relu())
        return torch.cat([self.logits(features), blocks.flatten(-2)], -1)


class ConditionalHead(nn.Module):
    """Like `ProductHead`, with a mean and a learned standard deviation for each combination."""

    def __init__(self, joint: Combinations, continuous: int, config: StdConfig) -> None:
        super().__init__()
        self.joint, self._config = joint, config
        self.spread = nn.Parameter(torch.full((joint.count, continuous), config.first_value()))

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Conditional:
        joint = self.joint
        log_probs = masked(outputs[..., : joint.count], joint.allowed(mask)).log_softmax(-1)
        mean = outputs[..., joint.count :].unflatten(-1, self.spread.shape)
        log_std = self._config.log_std(self.spread).expand_as(mean)
        return Conditional(log_probs, Gaussian(mean, log_std), joint)
