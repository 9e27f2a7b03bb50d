"""The buffers whose data is used for one round of updates, and then dropped."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from rlx.buffers.memory import require_memory
from rlx.buffers.storage import ReplayStorage
from rlx.buffers.uniform_sampler import UniformSampler, as_transitions
from rlx.core.batch import Rollout, obs_from
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import BufferContext
from rlx.core.schedule import Schedule
from rlx.core.spec import NEXT_CARRY, Columns
from rlx.utils.settings import Settings
from rlx.utils.transfers import all_to_device, tensor_copy


class TransientBuffer:
    """Base for buffers whose data is used once and never checkpointed."""

    Config = Settings
    storage = None
    needs_errors = takes_tensors = False

    def __init__(self, config: Settings, data_spec: DataSpec, context: BufferContext) -> None:
        self.schedules: dict[str, Schedule] = {}
        self._waiting: list[Any] = []

    def batches_due(self) -> Iterator[Any]:
        while self._waiting:
            yield self._waiting.pop(0)

    def update_priorities(self, errors: Tensor | None) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._waiting.clear()


class RolloutBuffer(TransientBuffer):
    """Implements `Buffer`, for on-policy agents."""

    serves = (("envs", "rollout"),)

    def __init__(self, config: Settings, data_spec: DataSpec, context: BufferContext) -> None:
        super().__init__(config, data_spec, context)
        row = context.spec.columns(context.spec.num_envs).values()
        # The collector's copy and this one; then the agent's, in floats, and its activations.
        size = sum(2 * array.nbytes + 8 * array.size for array in row)
        require_memory(data_spec.chunk_steps * size, "algo.rollout_steps")
        self._device, self._keeps_bonus = context.device, context.keeps_bonus_apart
        self._spec, self._reward_model = context.spec, context.reward_model
        self.takes_tensors, length = context.offers_tensors, data_spec.chunk_steps
        self._latest = (
            ReplayStorage(self._spec, length, self._device, has_breaks=context.has_breaks)
            if context.is_sampled_by_addons
            else None
        )

    def add(self, chunk: Columns) -> None:
        if self._latest:
            self._latest.seek(0)
            self._latest.append(chunk)
        fields = all_to_device({k: tensor_copy(array) for k, array in chunk.items()}, self._device)
        if self._reward_model:
            fields["reward"] = self._reward_model(as_transitions(fields))
        self._waiting.append(as_rollout(fields if self._keeps_bonus else with_bonus(fields)))

    def sampler(self) -> UniformSampler:
        assert self._latest is not None
        return UniformSampler(self._latest, self._spec, self._device)


class Generation(TransientBuffer):
    """Implements `Buffer`, for evolution. Its batch is each member's mean return."""

    serves = (("population", "fitness"),)

    def add(self, chunk: Columns) -> None:
        self._waiting.append(chunk["returns"].mean(1))


def as_rollout(fields: Mapping[str, Tensor]) -> Rollout:
    obs = {name: obs_from(fields, name) for name in ("obs", "next_obs")}
    parts: dict[str, Any] = {name: fields.get(name) for name in Rollout._fields} | obs
    parts["next_carry"] = fields.get(NEXT_CARRY)
    return Rollout(**parts)


def with_bonus(chunk: dict[str, Any]) -> dict[str, Any]:
    """`chunk`, with any bonus moved into its reward."""
    if "bonus" not in chunk:
        return chunk
    rest = {name: array for name, array in chunk.items() if name != "bonus"}
    return rest | {"reward": chunk["reward"] + chunk["bonus"]}
