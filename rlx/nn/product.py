"""From a network's outputs to a distribution over any action space."""

import math
from typing import Annotated, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn.functional import softplus

from rlx.core.spec import ActionSpec
from rlx.nn.distributions import IMPOSSIBLE, Categoricals, Distribution, Gaussian, Product, masked
from rlx.utils.settings import AnyCase, NonNegative, Positive, Settings


class StdConfig(Settings):
    """How a learned parameter becomes a standard deviation."""

    initial_std: Positive
    """The policy's initial standard deviation, where a bounded dimension spans [-1, 1]."""
    std_form: Annotated[Literal["exp", "softplus", "sigmoid"], AnyCase]
    """The function that maps a learned parameter to the standard deviation."""
    std_range: tuple[NonNegative, Positive]
    """The bounds of the standard deviation, with `std_form=sigmoid`."""

    @model_validator(mode="after")
    def _check_spread(self) -> Self:
        low, high = self.std_range
        if self.std_form == "sigmoid" and not low < self.initial_std < high:
            raise ValueError("with std_form=sigmoid, initial_std should lie inside std_range")
        return self

    def unused_std_keys(self, action: ActionSpec) -> list[str]:
        if not action.continuous:
            return list(StdConfig.model_fields)
        return [] if self.std_form == "sigmoid" else ["std_range"]

    def first_value(self) -> float:
        std, (low, high) = self.initial_std, self.std_range
        if self.std_form == "softplus":
            return std + math.log(-math.expm1(-std))
        return math.log((std - low) / (high - std) if self.std_form == "sigmoid" else std)

    def log_std(self, parameter: Tensor) -> Tensor:
        if self.std_form == "exp":
            return parameter
        low, high = self.std_range
        is_bounded = self.std_form == "sigmoid"
        return (
            low + (high - low) * parameter.sigmoid() if is_bounded else softplus(parameter)
        ).log()


def product_size(action: ActionSpec) -> int:
    """Choices with fewer options than the widest are padded with impossible ones."""
    return action.continuous + len(action.choices) * max(action.choices, default=0)


class ProductHead(nn.Module):
    """A Gaussian with a state-independent standard deviation, times a categorical for each choice.

    Without a `config` the deviation is 1. With several `variants`, each learns its own.
    """

    padding: Tensor
    slots: Tensor

    def __init__(self, action: ActionSpec, config: StdConfig | None, variants: int = 1) -> None:
        super().__init__()
        self._action, self._config = action, config
        if action.continuous and config:
            shape = (variants, action.continuous) if variants > 1 else (action.continuous,)
            self.spread = nn.Parameter(torch.full(shape, config.first_value()))
        options = max(action.choices, default=0)
        padding = [[0.0] * count + [IMPOSSIBLE] * (options - count) for count in action.choices]
        self.register_buffer("padding", torch.tensor(padding), persistent=False)
        pairs = zip(action.offsets, action.choices, strict=True)
        slots = [[start + option % count for option in range(options)] for start, count in pairs]
        self.register_buffer("slots", torch.tensor(slots).long(), persistent=False)  # In a mask.

    def forward(
        self, outputs: Tensor, mask: Tensor | None, variant: Tensor | None = None
    ) -> Distribution:
        """`variant` is one-hot."""
        continuous = self._action.continuous
        parts: list[Gaussian | Categoricals] = []
        if continuous:
            mean = outputs[..., :continuous]
            log_std = self._config.log_std(self.spread) if self._config else torch.zeros_like(mean)
            if variant is not None:
                log_std = (variant.unsqueeze(-1) * log_std).sum(-2)
            parts.append(Gaussian(mean, log_std.expand_as(mean)))
        if self._action.choices:
            logits = outputs[..., continuous:].unflatten(-1, self.padding.shape) + self.padding
            allowed = None if mask is None else mask[..., self.slots]
            parts.append(Categoricals(masked(logits, allowed).log_softmax(-1)))
        if len(parts) == 1:
            return parts[0]
        return Product(tuple(parts), (continuous, len(self._action.choices)))
