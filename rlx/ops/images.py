"""Augmentation of images."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad


def shifted(images: Tensor, most: int) -> Tensor:
    """Each of [batch, ..., height, width] moved at random by up to `most` pixels each way, with
    its edge repeated (Kostrikov et al. 2020). A row's channels and frames move together."""
    count, (height, width) = len(images), images.shape[-2:]
    padded = pad(images.reshape(count, -1, height, width), (most,) * 4, mode="replicate")
    padded = padded.contiguous()
    down, across = torch.randint(2 * most + 1, (2, count), device=images.device)
    # A crop's lines are copied whole, which is many times faster than indexing each pixel.
    image, channel, line, _ = padded.stride()
    arange = partial(torch.arange, device=images.device)
    corners = arange(count) * image + down * line + across
    starts = corners[:, None, None] + arange(padded.shape[1])[:, None] * channel
    starts = (starts + arange(height) * line).flatten()
    return padded.flatten().unfold(0, width, 1).index_select(0, starts).view(images.shape)
