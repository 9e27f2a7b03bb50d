"""Converts a batch's arrays to tensors."""

import torch
from torch import Tensor

from rlx.core.spec import Array


class TensorCache:
    """If it `is_reused`, each field is copied into the same tensor as last time.

    That halves the cost of a small batch.
    """

    def __init__(self, is_reused: bool) -> None:
        self._is_reused = is_reused
        self._places: dict[str, tuple[Tensor, Array]] = {}

    def take(self, name: str, array: Array, rows: Array) -> Tensor:
        """`put` for these rows of `array`."""
        place = self._places.get(name)
        if place and len(place[1]) == len(rows):
            array.take(rows, 0, place[1], "clip")  # The default mode would go through a copy.
            return place[0]
        return self.put(name, array.take(rows, 0))

    def put(self, name: str, array: Array) -> Tensor:
        place = self._places.get(name)
        if place and len(place[1]) == len(array):
            place[1][...] = array
            return place[0]
        tensor = torch.from_numpy(array)
        if tensor.is_floating_point():  # BLAS rounds by alignment, and torch's own never varies.
            tensor = tensor.clone()
        if self._is_reused:
            self._places[name] = tensor, tensor.numpy()
        return tensor


NO_CACHE = TensorCache(is_reused=False)
