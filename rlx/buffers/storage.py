"""A ring of rows, each holding one step of every env."""

import torch
from torch import Tensor

from rlx.core.spec import Array, Columns, EnvSpec

# These decide what is sampled, which is work for the host, so they never move to a device.
HOST_FIELDS = ("reward", "terminated", "truncated", "first")


def row_bytes(spec: EnvSpec) -> int:
    return sum(array.nbytes for array in spec.columns(spec.num_envs).values())


class Ring:
    """Implements `Table`. Row r lives in slot r % length, and its env e in cell slot * envs + e."""

    def __init__(
        self, spec: EnvSpec, length: int, device: torch.device, on_host: tuple[str, ...] = ()
    ) -> None:
        on_host = (*HOST_FIELDS, *on_host)
        self.cells = length * spec.num_envs
        self.length, self.num_envs, self.row_bytes = length, spec.num_envs, row_bytes(spec)
        self._start = self._stop = 0
        self._device = device
        self._slots: dict[str, Tensor] = {}
        for name, array in spec.columns(spec.num_envs).items():
            place = "cpu" if name in on_host else device
            dtype = torch.from_numpy(array).dtype
            # Untouched pages take no memory, so the ring costs only what it holds.
            self._slots[name] = torch.empty((length, *array.shape), dtype=dtype, device=place)
        self._cells = {name: slots.flatten(0, 1) for name, slots in self._slots.items()}
        self._arrays = {k: slots.numpy() for k, slots in self._slots.items() if slots.is_cpu}
        self.host = {name: self._cells[name].numpy() for name in on_host}

    def span(self) -> range:
        return range(max(self._start, self._stop - self.length), self._stop)

    def transitions(self) -> range:
        """The numbers of those held, each row * envs + env. Number n is in cell n % cells."""
        rows = self.span()
        return range(rows.start * self.num_envs, rows.stop * self.num_envs)

    def seek(self, row: int) -> None:
        self._start = self._stop = row

    def append(self, columns: Columns) -> None:
        count, done = len(columns["reward"]), 0
        while done < count:
            slot = self._stop % self.length
            fitting = min(count - done, self.length - slot)
            for name, rows in columns.items():
                rows = rows if fitting == count else rows[done : done + fitting]
                if name in self._arrays:
                    self._arrays[name][slot : slot + fitting] = rows  # A tenth of torch's overhead.
                else:
                    self._slots[name][slot : slot + fitting] = torch.from_numpy(rows)
            self._stop += fitting
            done += fitting

    def read(self, rows: range) -> Columns:
        slots = torch.arange(rows.start, rows.stop) % self.length
        return {
            name: column.index_select(0, slots.to(column.device)).numpy(force=True)
            for name, column in self._slots.items()
        }

    def gather(self, names: list[str], cells: Array) -> dict[str, Tensor]:
        """The fields `names` at `cells`, each on the device that holds it."""
        index = torch.from_numpy(cells)
        placed = index if self._device.type == "cpu" else index.to(self._device)
        return {
            k: self._cells[k].index_select(0, index if k in self.host else placed) for k in names
        }
