"""The buffer of supervised learning: a fixed dataset, with a share held out for validation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from rlx.buffers.batch_builder import BatchBuilder, as_batch
from rlx.buffers.episodes import episode_numbers
from rlx.buffers.rollout import TransientBuffer
from rlx.buffers.storage import ReplayStorage
from rlx.buffers.uniform_sampler import UniformSampler, as_transitions, shift_images
from rlx.core.batch import Batch, Transitions
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import BufferContext
from rlx.core.spec import Array, Columns
from rlx.utils.errors import UsageError
from rlx.utils.randomness import Stream, derive_seed
from rlx.utils.settings import Settings
from rlx.utils.transfers import to_device

_MOST_SCORED = 5000  # Held-out transitions. They are scored for every metrics row.


class Dataset(TransientBuffer):
    """Implements `HoldoutBuffer`. Each iteration gets one batch."""

    serves = ("dataset", "examples"), ("dataset", "transitions")

    def __init__(self, config: Settings, data_spec: DataSpec, context: BufferContext) -> None:
        super().__init__(config, data_spec, context)
        assert context.offline_data is not None
        storage, self._labels = context.offline_data.storage, context.offline_data.labels
        rng = np.random.default_rng(derive_seed(context.seed, Stream.HOLDOUT))
        self._start = storage.transitions().start
        is_held = _held_out(storage, data_spec.holdout, rng)
        if is_held.all():
            raise UsageError(f"algo.holdout={data_spec.holdout} leaves no step to learn from.")
        self._held = self._start + rng.permutation(np.flatnonzero(is_held))[:_MOST_SCORED]
        learned = self._start + np.flatnonzero(~is_held)
        self._sampler = UniformSampler(storage, context.spec, context.device, learned)
        self._size, self._shift, self._device = data_spec.batch_size, context.shift, context.device
        self._builder = None
        if data_spec.uses_reward:  # Held-out batches exist side by side, so they share no tensors.
            self._builder = BatchBuilder(
                storage, None, 1, data_spec, replace(context, reuses_batches=False)
            )

    def add(self, chunk: Columns) -> None:
        self._waiting.append(self._batch(self._sampler.pick(self._size), self._shift))

    def held_out(self) -> Iterator[Batch | Transitions]:
        for begin in range(0, len(self._held), self._size):
            yield self._batch(self._held[begin : begin + self._size], shift=0)

    def sampler(self) -> UniformSampler:
        return self._sampler

    def _batch(self, numbers: Array, shift: int) -> Batch | Transitions:
        builder = self._builder
        fields = builder.read(numbers) if builder else self._sampler.fields(numbers)
        if shift:
            shift_images(fields, shift)
        if builder:
            return as_batch(fields, torch.ones(len(numbers), device=self._device), None)
        if self._labels is not None:
            rows = torch.from_numpy(numbers - self._start)
            fields["label"] = to_device(self._labels[rows], self._device)
        return as_transitions(fields)


def _held_out(storage: ReplayStorage, share: float, rng: np.random.Generator) -> Array:
    """Which transitions to hold out: whole episodes, since neighbouring steps are nearly the same.

    If there are too few episodes, it is the last steps.
    """
    held = storage.transitions()
    episode = episode_numbers(storage).ravel()
    count = int(episode.max()) + 1
    if not 1 <= share * count <= count - 1:
        return np.arange(len(held)) >= len(held) - round(share * len(held))
    return np.isin(episode, rng.permutation(count)[: round(share * count)])
