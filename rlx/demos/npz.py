"""Writes npz files, and reads their arrays a few rows at a time. It never unpickles."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from rlx.core.spec import Array, Columns
from rlx.utils.errors import UsageError

_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
_LONGEST_COMMENT = 2**16 - 1


class StoredArray:
    """Its slices must move forward, as those of a compressed stream have to; they may overlap."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self._is_by_column, self.dtype = read_header(file)
        self._kept: Array | None = None
        self._kept_from = 0

    def __getitem__(self, rows: slice) -> Array:
        if self._kept is None:
            self._kept = self._read(self.shape[0] if self._is_by_column else 0)
        kept = self._kept[rows.start - self._kept_from :]
        if (missing := min(rows.stop, self.shape[0]) - rows.start - len(kept)) > 0:
            kept = np.concatenate([kept, self._read(missing)])
        self._kept, self._kept_from = kept, rows.start
        return kept[: rows.stop - rows.start]

    def _read(self, count: int) -> Array:
        shape = count, *self.shape[1:]
        try:
            content = self._file.read(math.prod(shape) * self.dtype.itemsize)
            return np.frombuffer(content, self.dtype).reshape(
                shape, order="F" if self._is_by_column else "C"
            )
        except _DAMAGE:
            raise UsageError(f"{self._name} is damaged, or shorter than its header says.") from None


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, StoredArray]]:
    with _explaining(path):
        archive = zipfile.ZipFile(path)
    with archive:
        with _explaining(path):
            members = {name[:-4]: name for name in archive.namelist() if name.endswith(".npy")}
            arrays = {k: StoredArray(archive.open(m), f"{path}: {k}") for k, m in members.items()}
        yield arrays


def write_npz(file: IO[bytes], arrays: Columns, is_compressed: bool, comment: bytes) -> None:
    """As `numpy.savez`, with a zip comment, which `numpy.load` does not see."""
    compression = zipfile.ZIP_DEFLATED if is_compressed else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.comment = comment if len(comment) <= _LONGEST_COMMENT else b""
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


def comment_of(path: Path) -> bytes:
    with _explaining(path), zipfile.ZipFile(path) as archive:
        return archive.comment


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise UsageError(
            f"{path} is not a readable npz file ({error}). Demonstrations are arrays saved by "
            "numpy.savez; rlx never loads a pickle."
        ) from None
