"""Copies from the host to the run's device that the host does not wait for."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

_ALIGNMENT = 256  # Bytes. cuBLAS chooses its kernels by their operands' alignment, up to this.


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` itself, if it is there already. Otherwise it may be changed as soon as this ends."""
    return _upload({"": tensor}, device)[""] if _needs_upload(tensor, device) else tensor


def all_to_device(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """`to_device` for each, in one copy."""
    on_host = {k: t for k, t in tensors.items() if _needs_upload(t, device)}
    return {**tensors, **(_upload(on_host, device) if on_host else {})}


def tensor_copy(array: Any) -> Tensor:
    """Of a NumPy array, on the host; or of a tensor, on its own device."""
    return array.clone() if isinstance(array, Tensor) else torch.tensor(array, device="cpu")


def _needs_upload(tensor: Tensor, device: torch.device) -> bool:
    return tensor.is_cpu and device.type != "cpu"


def _upload(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    starts, size = {}, 0
    for name, tensor in tensors.items():
        starts[name] = size
        size += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT

    def part(block: Tensor, name: str) -> Tensor:
        like = tensors[name]
        return block.narrow(0, starts[name], like.nbytes).view(like.dtype).view(like.shape)

    # torch caches pinned blocks, and hands none out again before the copy from it has finished.
    staged = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")
    for name, tensor in tensors.items():
        part(staged, name).copy_(tensor)
    placed = staged.to(device, non_blocking=device.type != "mps")  # MPS has no pinned memory.
    return {name: part(placed, name) for name in tensors}
