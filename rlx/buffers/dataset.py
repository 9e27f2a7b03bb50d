"""The buffer of an offline run: a recording, with a share of it held out."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rlx.buffers.rollout import TransientBuffer
from rlx.buffers.storage import ReplayStorage
from rlx.buffers.uniform_sampler import UniformSampler, as_transitions, shift_images
from rlx.core.batch import Transitions
from rlx.core.protocols import BufferContext, OfflineDemand
from rlx.core.spec import Array, Columns
from rlx.utils.errors import UsageError
from rlx.utils.randomness import Stream, derive_seed
from rlx.utils.settings import Settings
from rlx.utils.transfers import to_device

_MOST_SCORED = 5000  # Held-out steps, as they are scored for every log row.


class Dataset(TransientBuffer):
    """Implements `HoldoutBuffer`. Each turn is due one batch."""

    serves = OfflineDemand

    def __init__(self, config: Settings, demand: OfflineDemand, context: BufferContext) -> None:
        super().__init__(config, demand, context)
        assert context.offline_data is not None
        storage, self._labels = context.offline_data.storage, context.offline_data.labels
        rng = np.random.default_rng(derive_seed(context.seed, Stream.HOLDOUT))
        self._start, is_held = storage.transitions().start, _held_out(storage, demand.holdout, rng)
        if is_held.all():
            raise UsageError(f"algo.holdout={demand.holdout} leaves no step to learn from.")
        self._held = self._start + rng.permutation(np.flatnonzero(is_held))[:_MOST_SCORED]
        learned = self._start + np.flatnonzero(~is_held)
        self._sampler = UniformSampler(storage, context.spec, context.device, learned)
        self._size, self._shift, self._device = demand.batch_size, context.shift, context.device

    def add(self, chunk: Columns) -> None:
        fields = self._fields(self._sampler.pick(self._size))
        if self._shift:
            shift_images(fields, self._shift)
        self._waiting.append(as_transitions(fields))

    def held_out(self) -> Iterator[Transitions]:
        for begin in range(0, len(self._held), self._size):
            yield as_transitions(self._fields(self._held[begin : begin + self._size]))

    def sampler(self) -> UniformSampler:
        return self._sampler

    def _fields(self, numbers: Array) -> dict[str, Tensor]:
        fields = self._sampler.fields(numbers)
        if self._labels is not None:
            rows = torch.from_numpy(numbers - self._start)
            fields["label"] = to_device(self._labels[rows], self._device)
        return fields


def _held_out(storage: ReplayStorage, share: float, rng: np.random.Generator) -> Array:
    """Whole episodes, since neighbouring steps are nearly the same; of too few, the last steps."""
    held = storage.transitions()
    first = storage.host["first"][np.arange(held.start, held.stop) % storage.cells]
    first = first.reshape(-1, storage.num_envs).T.copy()
    first[:, 0] = True
    episode, count = (first.cumsum() - 1).reshape(first.shape).T.ravel(), int(first.sum())
    if not 1 <= share * count <= count - 1:
        return np.arange(len(held)) >= len(held) - round(share * len(held))
    return np.isin(episode, rng.permutation(count)[: round(share * count)])
