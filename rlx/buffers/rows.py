"""The two layouts of stored arrays: a value for every transition, or for only some."""

import numpy as np
import torch
from torch import Tensor

from rlx.buffers.tensor_cache import NO_CACHE, TensorCache
from rlx.core.spec import Array, Columns
from rlx.utils.transfers import all_to_device, to_device


class CircularRows:
    """A circular buffer of rows, each with one step of every env. `blank` is an example row.

    Row r is stored in slot r % length. Env e of that row is in cell slot * envs + e, where cells
    index the flattened [slot, env] axes.
    """

    def __init__(
        self, blank: Columns, length: int, device: torch.device, on_host: tuple[str, ...]
    ) -> None:
        self.length, self.num_envs = length, len(next(iter(blank.values())))
        self.cells = length * self.num_envs
        self._start = self._stop = 0
        self._device, self._is_on_host = device, device.type == "cpu"
        self._slots: dict[str, Tensor] = {}
        for name, array in blank.items():
            place = "cpu" if name in on_host else device
            dtype = torch.from_numpy(array).dtype
            # Pages that are never written take no memory, so a half-empty buffer costs half.
            self._slots[name] = torch.empty((length, *array.shape), dtype=dtype, device=place)
        self._cells = {name: slots.flatten(0, 1) for name, slots in self._slots.items()}
        self._arrays = {k: slots.numpy() for k, slots in self._slots.items() if slots.is_cpu}
        self._cell_arrays = {k: cells.numpy() for k, cells in self._cells.items() if cells.is_cpu}
        self.host = {name: self._cell_arrays[name] for name in on_host}

    def span(self) -> range:
        return range(max(self._start, self._stop - self.length), self._stop)

    def transitions(self) -> range:
        """The numbers of the stored transitions, each row * envs + env. Number n is in cell n %
        cells.
        """
        start = max(self._start, self._stop - self.length)
        return range(start * self.num_envs, self._stop * self.num_envs)

    def column(self, name: str) -> Tensor:
        """A field of every cell."""
        return self._cells[name]

    def numbers_in(self, cells: Array) -> Array:
        first = self.transitions().start
        return first + (cells - first) % self.cells

    def seek(self, row: int) -> None:
        self._start = self._stop = row

    def write(self, columns: Columns) -> None:
        """Add rows. Fields that this storage does not have are ignored."""
        count, done = len(columns["first"]), 0
        if self._is_on_host and (slot := self._stop % self.length) + count <= self.length:
            slots = slice(slot, slot + count)
            for name, array in self._arrays.items():  # NumPy has a tenth of torch's overhead.
                array[slots] = columns[name]
            self._stop += count
            return
        while done < count:
            slot = self._stop % self.length
            fitting = min(count - done, self.length - slot)
            uploads = {}
            for name in self._slots:
                rows = columns[name] if fitting == count else columns[name][done : done + fitting]
                if name in self._arrays:
                    self._arrays[name][slot : slot + fitting] = rows
                else:
                    uploads[name] = torch.as_tensor(rows)
            if uploads:
                for name, tensor in all_to_device(uploads, self._device).items():
                    self._slots[name][slot : slot + fitting] = tensor
            self._stop += fitting
            done += fitting

    def read(self, rows: range) -> Columns:
        slots = torch.arange(rows.start, rows.stop) % self.length
        return {
            name: column.index_select(0, slots.to(column.device)).numpy(force=True)
            for name, column in self._slots.items()
        }

    def gather(
        self, names: list[str], cells: Array, cache: TensorCache = NO_CACHE
    ) -> dict[str, Tensor]:
        """The fields `names` at `cells`, each on the device that holds it."""
        if self._is_on_host:  # NumPy has less overhead.
            return {name: cache.take(name, self._cell_arrays[name], cells) for name in names}
        index = torch.from_numpy(cells)
        placed = to_device(index, self._device)
        return {
            k: self._cells[k].index_select(0, index if k in self.host else placed) for k in names
        }


class SparseColumn:
    """Values that only some transitions have. Its memory grows with their number."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> None:
        self._numbers = np.zeros(0, np.int64)
        self._values = torch.empty((0, *shape), dtype=dtype, device=device)
        self._begin = self._end = 0

    def clear(self) -> None:
        self._begin = self._end = 0

    def append(self, numbers: Array, values: Array, keep_from: int) -> None:
        """Add values at rising transition `numbers`, and forget those before `keep_from`."""
        if not len(numbers):
            return
        self._begin = int(self._positions(keep_from))
        if self._end + len(numbers) > len(self._numbers):
            self._move(room=(self._end - self._begin + len(numbers)) * 3 // 2)
        new = slice(self._end, self._end + len(numbers))
        self._numbers[new] = numbers
        self._values[new] = to_device(torch.from_numpy(values), self._values.device)
        self._end = new.stop

    def at(self, numbers: Array) -> Tensor:
        positions = torch.from_numpy(self._positions(numbers))
        return self._values.index_select(0, to_device(positions, self._values.device))

    def between(self, start: int, stop: int) -> Array:
        return self._values[self._positions(start) : self._positions(stop)].numpy(force=True).copy()

    def _positions(self, numbers: Array | int) -> Array:
        return self._begin + self._numbers[self._begin : self._end].searchsorted(numbers)

    def _move(self, room: int) -> None:
        held, count = slice(self._begin, self._end), self._end - self._begin
        numbers = np.zeros(room, np.int64)
        values = self._values.new_empty(room, *self._values.shape[1:])
        numbers[:count], values[:count] = self._numbers[held], self._values[held]
        self._numbers, self._values, self._begin, self._end = numbers, values, 0, count
