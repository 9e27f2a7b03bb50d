"""The on-policy buffer: each rollout is due once, and then gone."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from rlx.buffers.memory import require_memory
from rlx.buffers.storage import row_bytes
from rlx.core.batch import Rollout, obs_from
from rlx.core.protocols import BufferContext, RolloutDemand
from rlx.core.settings import Settings
from rlx.core.spec import Columns


class RolloutBuffer:
    """Implements `Buffer`. It is empty whenever a run is saved, so it has no state."""

    Config = Settings
    serves = RolloutDemand
    table = None
    needs_errors = False

    def __init__(self, config: Settings, demand: RolloutDemand, context: BufferContext) -> None:
        copies = 3  # The collector's, this one's, and the agent's.
        require_memory(copies * demand.chunk_steps * row_bytes(context.spec), "algo.rollout_steps")
        self._device = context.device
        self._waiting: list[Rollout] = []

    def add(self, chunk: Columns) -> None:
        fields = {name: torch.tensor(array, device=self._device) for name, array in chunk.items()}
        self._waiting.append(Rollout(*(obs_from(fields, name) for name in Rollout._fields)))  # type: ignore[arg-type]

    def batches_due(self) -> Iterator[Rollout]:
        while self._waiting:
            yield self._waiting.pop(0)

    def feedback(self, errors: torch.Tensor | None) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._waiting.clear()
