"""The stored transitions of a replay buffer, in memory and in the layout of checkpoints."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rlx.buffers.frames import Frames
from rlx.buffers.rows import CircularRows, SparseColumn
from rlx.buffers.tensor_cache import NO_CACHE, TensorCache
from rlx.core.spec import Array, Columns, EnvSpec

# These decide what is sampled, which is work for the host, so they usually stay there.
HOST_FIELDS = ("reward", "terminated", "truncated", "first")
# For sequences: the steps since the episode began, and whether the agent's state there is kept.
_SEQUENCE_FIELDS = {"age": np.int64, "has_carry": np.bool_}
_PART_BYTES = 4_000_000


def row_bytes(spec: EnvSpec) -> int:
    frames = sum(math.prod(leaf.shape[-3:]) for leaf in spec.images)
    return spec.num_envs * frames + sum(array.nbytes for array in _without_images(spec).values())


class ReplayStorage(CircularRows):
    """Implements `RowStorage`. With a `carry_size`, it also stores some of the recurrent states.

    `extra` is an example row of any further fields.
    """

    def __init__(
        self,
        spec: EnvSpec,
        length: int,
        device: torch.device,
        on_host: tuple[str, ...] = (),
        carry_size: int = 0,
        extra: Columns | None = None,
        has_breaks: bool = False,
        samples_on_host: bool = True,
    ) -> None:
        added = _SEQUENCE_FIELDS if carry_size else {}
        blank = _without_images(spec) | (extra or {})
        blank |= {name: np.zeros(spec.num_envs, dtype) for name, dtype in added.items()}
        on_host = (*HOST_FIELDS, *on_host, *added) if samples_on_host else ()
        super().__init__(blank, length, device, on_host)
        self.row_bytes = row_bytes(spec)
        self.carries = SparseColumn((carry_size,), torch.float32, device)
        self._has_carries, self._has_gap = carry_size > 0, False
        self._frames = {
            im.name: Frames(im, spec.num_envs, length, device, has_breaks) for im in spec.images
        }

    def seek(self, row: int) -> None:
        super().seek(row)
        self.carries.clear()
        for frames in self._frames.values():
            frames.seek(row)

    def append(self, chunk: Columns) -> None:
        packed = chunk
        for frames in self._frames.values():
            packed = packed | frames.pack(chunk)
        if self._has_carries:
            packed = packed | {"carry": chunk["carry"][chunk["has_carry"]]}
        self.load(packed)

    def mark_gap(self) -> None:
        if held := self.transitions():
            self._has_gap = True
            newest = held[-self.num_envs] % self.cells
            self.column("truncated")[newest : newest + self.num_envs] = True

    def load(self, packed: Columns) -> None:
        if self._has_gap:
            self._has_gap, first = False, packed["first"] | False  # A copy.
            for frames in self._frames.values():
                packed = packed | frames.starting_anew(packed)
            first[0] = True
            packed = packed | {"first": first}
        self.write(packed)
        for frames in self._frames.values():
            frames.load(packed)
        if self._has_carries:
            held, flags = self.transitions(), packed["has_carry"]
            numbers = held.stop - flags.size + np.flatnonzero(flags)
            self.carries.append(numbers, packed["carry"], keep_from=held.start)

    def read(self, rows: range) -> Columns:
        packed = super().read(rows)
        for frames in self._frames.values():
            packed |= frames.read(rows)
        if self._has_carries:
            envs = self.num_envs
            packed["carry"] = self.carries.between(rows.start * envs, rows.stop * envs)
        return packed

    def in_parts(self, names: list[str]) -> Iterator[Columns]:
        """All that it holds, a few megabytes at a time. Of the images, only those in `names`."""
        held, length = self.span(), max(1, _PART_BYTES // self.row_bytes)
        for begin in range(0, len(held), length):
            rows = held[begin : begin + length]
            part = super().read(rows)
            numbers = np.arange(rows.start * self.num_envs, rows.stop * self.num_envs)
            for name in self._frames.keys() & names:
                stacks = self._frames[name].stacks(numbers, is_next=False)
                part[name] = stacks.unflatten(0, (len(rows), -1)).numpy(force=True)
            yield part

    def gather(
        self, names: list[str], cells: Array, cache: TensorCache = NO_CACHE
    ) -> dict[str, Tensor]:
        if not self._frames:
            return super().gather(names, cells, cache)
        fields, numbers = {}, self.numbers_in(cells)
        for name in names:
            if frames := self._frames.get(name.removeprefix("next_")):
                fields[name] = frames.stacks(numbers, is_next=name.startswith("next_"))
            else:
                fields |= super().gather([name], cells, cache)
        return fields


def _without_images(spec: EnvSpec) -> Columns:
    images = {prefix + leaf.name for leaf in spec.images for prefix in ("", "next_")}
    return {k: array for k, array in spec.columns(spec.num_envs).items() if k not in images}
