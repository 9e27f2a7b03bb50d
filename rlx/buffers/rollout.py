"""The on-policy buffer: each rollout is due once, and then gone."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from rlx.buffers.memory import require_memory
from rlx.core.batch import Rollout, obs_from
from rlx.core.protocols import BufferContext, RolloutDemand
from rlx.core.schedule import Schedule
from rlx.core.settings import Settings
from rlx.core.spec import Columns


class RolloutBuffer:
    """Implements `Buffer`. It is empty whenever a run is saved, so it has no state."""

    Config = Settings
    serves = RolloutDemand
    table = None
    needs_errors = False

    def __init__(self, config: Settings, demand: RolloutDemand, context: BufferContext) -> None:
        row = context.spec.columns(context.spec.num_envs).values()
        # The collector's copy and this one; then the agent's, in floats, and its activations.
        size = sum(2 * array.nbytes + 8 * array.size for array in row)
        require_memory(demand.chunk_steps * size, "algo.rollout_steps")
        self._device = context.device
        self.schedules: dict[str, Schedule] = {}
        self._waiting: list[Rollout] = []

    def add(self, chunk: Columns) -> None:
        fields = {name: torch.tensor(array, device=self._device) for name, array in chunk.items()}
        obs = {name: obs_from(fields, name) for name in ("obs", "next_obs")}
        parts: dict[str, Any] = {name: fields.get(name) for name in Rollout._fields} | obs
        self._waiting.append(Rollout(**parts))

    def batches_due(self) -> Iterator[Rollout]:
        while self._waiting:
            yield self._waiting.pop(0)

    def feedback(self, errors: torch.Tensor | None) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._waiting.clear()
