"""Q networks for discrete actions, with dueling streams, noise and sampled fractions as options."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlx.core.agent import Model
from rlx.nn.networks import encoder_with_width
from rlx.nn.noisy import NoisyLinear, make_noisy

_COSINES = 64


@dataclass(frozen=True)
class QLayout:
    outputs: int = 1  # For each action: a value, or the atoms or quantiles of a distribution.
    takes_fractions: bool = False
    dueling: bool = False
    stream_width: int = 0
    noise_sigma: float | None = None


class QNetwork(nn.Module):
    def __init__(self, model: Model, in_features: int, actions: int, layout: QLayout) -> None:
        super().__init__()
        self._actions = actions
        self.encoder, width = encoder_with_width(model, in_features)

        def stream(outputs: int) -> nn.Module:
            # After a split or a merge, a linear layer alone would add nothing to the encoder.
            if not (layout.dueling or layout.takes_fractions):
                return nn.Linear(width, outputs)
            hidden = layout.stream_width
            return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, outputs))

        self.head = stream(actions * layout.outputs)
        self.value = stream(layout.outputs) if layout.dueling else None
        if layout.noise_sigma is not None:
            make_noisy(self, layout.noise_sigma)
        self.embedding = nn.Linear(_COSINES, width) if layout.takes_fractions else None
        self._noisy = tuple(layer for layer in self.modules() if isinstance(layer, NoisyLinear))

    def forward(self, state: Tensor, fractions: Tensor | None, with_noise: bool) -> Tensor:
        """[batch, actions, outputs]; given `fractions`, [batch, n], one output for each."""
        for layer in self._noisy:
            layer.is_on = with_noise
        hidden = self.encoder(state)
        if self.embedding is None or fractions is None:
            outputs = self.head(hidden).unflatten(-1, (self._actions, -1))
            value = None if self.value is None else self.value(hidden).unsqueeze(1)
        else:
            multiples = math.pi * torch.arange(1, _COSINES + 1, device=state.device)
            cosines = (fractions.unsqueeze(-1) * multiples).cos()
            hidden = hidden.unsqueeze(1) * self.embedding(cosines).relu()
            outputs = self.head(hidden).transpose(1, 2)
            value = None if self.value is None else self.value(hidden).transpose(1, 2)
        return outputs if value is None else value + outputs - outputs.mean(1, keepdim=True)
