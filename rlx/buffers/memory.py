"""Checks before training that a buffer fits in memory, and chooses its device."""

import torch

from rlx.utils.errors import say
from rlx.utils.machine import usable_memory
from rlx.utils.memory import too_large

_SHARE_OF_FREE_GPU_MEMORY = 0.6  # The rest is for networks, graphs and other jobs.


def placement(size: int, device: torch.device) -> torch.device:
    """The device for `size` bytes of experience: the GPU if they fit there, else the host."""
    if device.type == "cuda":
        if size <= _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]:
            return device
        say(f"The buffer ({size / 1e9:.1f} GB) does not fit on the GPU, so it stays on the host.")
    require_memory(size, "buffer.capacity")
    return device if device.type == "meta" else torch.device("cpu")


def require_memory(size: int, key: str) -> None:
    if size > (usable := usable_memory()):
        raise too_large("The buffer", size, usable, key)
