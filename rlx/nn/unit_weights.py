"""Keeps weights at a fixed length, so that a learning rate means the same throughout a run."""

import math

import torch
from torch import nn

from rlx.nn.batch_norm import BatchNorm


@torch.no_grad()
def rescale_weights(network: nn.Module) -> None:
    """Each unit's incoming weights get the length 1. A norm's gains and biases together get the
    length that they start with, the root of its width.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.div_(layer.weight.square().sum(-1, keepdim=True).sqrt().clamp(min=1e-8))
        elif isinstance(layer, BatchNorm | nn.RMSNorm):
            own = list(layer.parameters())
            squares = torch.stack([parameter.square().sum() for parameter in own]).sum()
            factor = math.sqrt(len(own[0])) * (squares + 1e-8).rsqrt()
            for parameter in own:
                parameter.mul_(factor)
