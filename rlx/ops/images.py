"""Augmentation of images."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def shifted(images: Tensor, most: int) -> Tensor:
    """Each of [batch, ..., height, width] moved at random by up to `most` pixels each way, with
    its edge repeated (Kostrikov et al. 2020). A row's channels and frames move together."""
    count, (height, width) = len(images), images.shape[-2:]
    padded = pad(images.reshape(count, -1, height, width), (most,) * 4, mode="replicate")
    down, across = torch.randint(2 * most + 1, (2, count), device=images.device)
    crops = padded.unfold(2, height, 1).unfold(3, width, 1)
    return crops[torch.arange(count, device=images.device), :, down, across].reshape(images.shape)
