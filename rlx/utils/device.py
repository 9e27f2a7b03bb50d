"""The random stream of a torch device."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from rlx.utils.randomness import global_state, seed_globals, set_global_state


class RandomStreams:
    """Every process-wide stream that a run on `device` draws from."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        has_stream = device.type in ("cuda", "mps")
        self._accelerator = torch.get_device_module(device.type) if has_stream else None

    def seed(self, seed: int) -> None:
        seed_globals(seed)
        if self._accelerator:
            self._accelerator.manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        state = global_state()
        if self._accelerator:
            state[self._device.type] = self._accelerator.get_rng_state(self._device)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        set_global_state(dict(state))
        # A checkpoint from another kind of device has no state for this one.
        if self._accelerator and self._device.type in state:
            self._accelerator.set_rng_state(state[self._device.type], self._device)

    @contextmanager
    def preserved(self, seed: int | None = None) -> Iterator[None]:
        """Run a block, from `seed` if given, and leave every stream as it was."""
        outer = self.state_dict()
        if seed is not None:
            self.seed(seed)
        try:
            yield
        finally:
            self.load_state_dict(outer)
