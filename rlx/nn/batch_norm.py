"""Batch normalisation, in plain tensor operations, with batch renormalisation as an option."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rlx.utils.settings import Positive, Settings, Tau, Whole

_LARGEST_RATIO, _LARGEST_SHIFT = 3.0, 5.0  # Of renormalisation's corrections.


class BatchNormConfig(Settings):
    momentum: Tau = 0.01
    """The share of the way that the running statistics move toward each batch's."""
    eps: Positive = 1e-5
    """Added to the variance."""
    renorm_after: Whole | None = None
    """The batches after which batch renormalisation begins. With `null` it never does."""


class BatchNorm(nn.Module):
    """In training mode it standardises by the batch, and otherwise by its running statistics.

    Renormalisation (Ioffe 2017) corrects the former toward the latter. Its corrections have no
    gradient, so that the gradient still passes through the batch's statistics.
    """

    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, width: int, config: BatchNormConfig) -> None:
        super().__init__()
        self._config = config
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))

    def forward(self, inputs: Tensor) -> Tensor:
        """[batch, width]."""
        eps = self._config.eps
        if not self.training:
            return (inputs - self.mean) * (self.weight * (self.variance + eps).rsqrt()) + self.bias
        mean = inputs.mean(0)
        centred = inputs - mean
        variance = centred.square().mean(0)
        scale = self.weight * (variance + eps).rsqrt()
        shift: Tensor = self.bias
        if self._config.renorm_after is not None:
            ratio, offset = self._corrections(mean, variance, self._config.renorm_after)
            scale, shift = scale * ratio, shift + self.weight * offset
        self._count(mean, variance, len(inputs))
        return centred * scale + shift

    @torch.no_grad()
    def _corrections(self, mean: Tensor, variance: Tensor, begin: int) -> tuple[Tensor, Tensor]:
        std, running_std = ((own + self._config.eps).sqrt() for own in (variance, self.variance))
        ratio = (std / running_std).clamp(1 / _LARGEST_RATIO, _LARGEST_RATIO)
        offset = ((mean - self.mean) / running_std).clamp(-_LARGEST_SHIFT, _LARGEST_SHIFT)
        has_begun = self.batches >= begin
        return torch.where(has_begun, ratio, 1), torch.where(has_begun, offset, 0)

    @torch.no_grad()
    def _count(self, mean: Tensor, variance: Tensor, rows: int) -> None:
        self.mean.lerp_(mean, self._config.momentum)
        self.variance.lerp_(variance * (rows / max(rows - 1, 1)), self._config.momentum)
        self.batches += 1


@contextmanager
def batch_statistics(network: nn.Module, is_on: bool) -> Iterator[None]:
    """For a while, `network` standardises by each batch; or else by its running statistics."""
    before = {layer: layer.training for layer in network.modules() if isinstance(layer, BatchNorm)}
    for layer in before:
        layer.training = is_on
    try:
        yield
    finally:
        for layer, was_on in before.items():
            layer.training = was_on
