"""ACER's buffer: each new rollout, and then stored segments of the same shape."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
import torch

from rlx.buffers.memory import placement
from rlx.buffers.replay_config import flag_or
from rlx.buffers.rollout import as_rollout, with_bonus
from rlx.buffers.storage import ReplayStorage, row_bytes
from rlx.buffers.uniform_sampler import UniformSampler
from rlx.core.batch import Rollout
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import BufferContext
from rlx.core.schedule import Schedule
from rlx.core.spec import NEXT_CARRY, Columns
from rlx.utils.errors import UsageError
from rlx.utils.randomness import Stream, derive_seed
from rlx.utils.settings import Count, Settings
from rlx.utils.transfers import all_to_device, to_device


class SegmentsConfig(Settings):
    capacity: Count
    """Transitions over all envs. The oldest are overwritten."""
    normalize_reward: Annotated[bool | str, flag_or("auto")] = False
    """Whether rewards are divided by the returns' running size. `auto` is `true`."""


class Segments:
    """Implements `Buffer`. A segment may cross the end of an episode, as a rollout does."""

    Config = SegmentsConfig
    serves = (("envs", "segments"),)
    needs_errors = takes_tensors = False

    def __init__(self, config: SegmentsConfig, data_spec: DataSpec, context: BufferContext) -> None:
        spec, envs = context.spec, context.spec.num_envs
        if config.capacity < data_spec.chunk_steps * envs:
            least = data_spec.chunk_steps * envs
            raise UsageError(f"buffer.capacity must be at least {least}, to hold a rollout.")
        length = min(config.capacity // envs, context.clock.budget // envs + data_spec.chunk_steps)
        carries = {NEXT_CARRY: np.zeros((envs, context.next_carry_size), np.float32)}
        home = placement(length * (row_bytes(spec) + carries[NEXT_CARRY].nbytes), context.device)
        self.storage = ReplayStorage(
            spec, length, home, extra=carries, has_breaks=context.has_breaks
        )
        self.schedules: dict[str, Schedule] = {}
        self._names = [*spec.columns(0), NEXT_CARRY]
        self._data_spec = data_spec
        self._device, self._reward_unit = context.device, context.reward_unit
        self._rng = np.random.default_rng(derive_seed(context.seed, Stream.REPLAY))
        self._has_fresh, self._sampler = False, UniformSampler(self.storage, spec, context.device)

    def add(self, chunk: Columns) -> None:
        self.storage.append(chunk := with_bonus(chunk))
        if self._reward_unit:
            steps = (torch.as_tensor(chunk[name]) for name in ("reward", "first"))
            self._reward_unit.observe(*(to_device(field, self._device) for field in steps))
        self._has_fresh = True

    def batches_due(self) -> Iterator[Rollout]:
        if not self._has_fresh:
            return
        self._has_fresh = False
        data_spec, held, envs = self._data_spec, self.storage.transitions(), self.storage.num_envs
        newest = held.stop - data_spec.chunk_steps * envs
        yield self._segments(newest + np.arange(envs))
        for _ in range(data_spec.gradient_steps - 1 if held.stop >= data_spec.replay_starts else 0):
            yield self._segments(self._rng.integers(held.start, newest + envs, size=envs))

    def update_priorities(self, errors: torch.Tensor | None) -> None:
        pass

    def sampler(self) -> UniformSampler:
        return self._sampler

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]

    def _segments(self, starts: np.ndarray) -> Rollout:
        storage = self.storage
        numbers = starts + storage.num_envs * np.arange(self._data_spec.chunk_steps)[:, None]
        fields = storage.gather(self._names, numbers.ravel() % storage.cells)
        fields = all_to_device(fields, self._device)
        if self._reward_unit:
            fields["reward"] = fields["reward"] / self._reward_unit.value
        return as_rollout({k: v.unflatten(0, numbers.shape) for k, v in fields.items()})
