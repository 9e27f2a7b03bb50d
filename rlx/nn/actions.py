"""Actions as the input of a network, and the combinations of their choices."""

import math

import torch
from torch import Tensor, nn

from rlx.core.spec import ActionSpec
from rlx.utils.errors import UsageError


def encoded(action: Tensor, spec: ActionSpec) -> Tensor:
    """`spec.encode`, with any leading dimensions. An action that is encoded already stays so."""
    if not spec.choices or action.shape[-1] > spec.size:
        return action
    flags = [
        (action[..., index : index + 1] == torch.arange(count, device=action.device)).float()
        for index, count in enumerate(spec.choices, spec.continuous)
    ]
    return torch.cat([action[..., : spec.continuous], *flags] if spec.continuous else flags, -1)


class Combinations(nn.Module):
    """Enumerates the combinations of an action's discrete choices.

    More than `most` are refused. `limit` is the part of that message which names the cause.
    """

    rows: Tensor  # [combinations, choices]
    strides: Tensor
    slots: Tensor  # The index of each one's options in a mask, or in a one-hot encoding.

    def __init__(self, action: ActionSpec, most: int, limit: str) -> None:
        super().__init__()
        choices = action.choices
        self.count = math.prod(action.choices)
        self._options = sum(action.choices)
        if self.count > most:
            raise UsageError(
                f"This action space has {self.count:,} combinations, and {limit} at most "
                f"{most:,}. Use algo=ppo, whose independent head draws each choice separately."
            )
        strides = [math.prod(choices[position + 1 :]) for position in range(len(choices))]
        pairs = list(zip(strides, choices, strict=True))
        rows = torch.tensor([[i // s % n for s, n in pairs] for i in range(self.count)])
        self.register_buffer("rows", rows.float(), persistent=False)
        self.register_buffer("strides", torch.tensor(strides), persistent=False)
        self.register_buffer("slots", rows + torch.tensor(action.offsets), persistent=False)

    def flags(self) -> Tensor:
        """Each one's choices one-hot: [combinations, options]."""
        options = torch.arange(self._options, device=self.slots.device)
        return (self.slots.unsqueeze(-1) == options).float().sum(1)

    def allowed(self, mask: Tensor | None) -> Tensor | None:
        """Which of them a mask of options allows: [..., combinations]."""
        return mask if mask is None or len(self.strides) == 1 else mask[..., self.slots].all(-1)

    def index_of(self, choices: Tensor) -> Tensor:
        return (choices.long() * self.strides).sum(-1)
