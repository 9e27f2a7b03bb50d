"""Linear layers with learned, factorised noise (Fortunato et al. 2018)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


class NoisyLinear(nn.Module):
    """Each row of a batch draws its own noise, so that no two envs explore alike."""

    def __init__(self, in_features: int, out_features: int, sigma0: float) -> None:
        super().__init__()
        bound = 1 / math.sqrt(in_features)
        self.weight = nn.Parameter(torch.empty(out_features, in_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_features).uniform_(-bound, bound))
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma0 * bound))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma0 * bound))
        self.is_on = False

    def forward(self, inputs: Tensor) -> Tensor:
        """`inputs` is [batch, ..., features]; the middle dimensions share their row's noise."""
        mean = linear(inputs, self.weight, self.bias)
        if not self.is_on:
            return mean
        sizes = [inputs.shape[-1], mean.shape[-1]]
        normal = torch.randn(len(inputs), *[1] * (inputs.ndim - 2), sum(sizes), device=mean.device)
        before, after = (normal.sign() * normal.abs().sqrt()).split(sizes, -1)
        # Adds sigma * outer(after, before) to the weight, and sigma * after to the bias.
        return mean + after * linear(inputs * before, self.weight_sigma, self.bias_sigma)


def make_noisy(module: nn.Module, sigma0: float) -> None:
    """Replace every plain linear layer within `module`."""
    for name, child in module.named_children():
        if type(child) is nn.Linear and child.bias is not None:
            setattr(module, name, NoisyLinear(child.in_features, child.out_features, sigma0))
        else:
            make_noisy(child, sigma0)
