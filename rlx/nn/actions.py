"""Actions as the input of a network."""

import torch
from torch import Tensor

from rlx.core.spec import ActionSpec


def encoded(action: Tensor, spec: ActionSpec) -> Tensor:
    """`spec.encode`, with any leading dimensions."""
    if not spec.choices:
        return action
    flags = [
        (action[..., index : index + 1] == torch.arange(count, device=action.device)).float()
        for index, count in enumerate(spec.choices, spec.continuous)
    ]
    return torch.cat([action[..., : spec.continuous], *flags] if spec.continuous else flags, -1)
