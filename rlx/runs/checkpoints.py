"""The checkpoint format: manifest.json, state.pt, and the buffer as immutable npz segments."""

import hashlib
import io
import json
import pickle
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.protocols import RowStorage
from rlx.runs.upgrade import upgraded
from rlx.utils.errors import UsageError
from rlx.utils.files import (
    durable,
    file_checksum,
    json_bytes,
    link_or_copy,
    replacing_folder,
    reporting_disk_errors,
)
from rlx.utils.version import __version__

FORMAT_VERSION = 1
SEGMENT_BYTES = 8_000_000
_SEGMENT_NAME = re.compile(r"buffer-(\d+)-(\d+)\.npz")


class DamagedCheckpoint(UsageError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"The checkpoint {path} is damaged: {reason}.")


def require_known_format(version: Any, path: Path) -> None:
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, and rlx {__version__} reads up to "
            f"{FORMAT_VERSION}. Upgrade rlx.\nIf this rlx wrote it, the number is damaged, and "
            f"rlx can do without the file: rm {shlex.quote(str(path))}"
        )


class Checkpoint:
    """A checkpoint on disk. Nothing is read from a file that fails its checksum."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = self._read_manifest()
        self.step: int = self.manifest["step"]
        self.files: dict[str, str] = self.manifest["files"]
        self.segments = {
            name: range(int(match[1]), int(match[2]))
            for name in self.files
            if (match := _SEGMENT_NAME.fullmatch(name))
        }
        self._known_good: dict[str, tuple[int, int] | None] = {}

    def _read_manifest(self) -> dict[str, Any]:
        try:
            manifest: dict[str, Any] = json.loads((self.path / "manifest.json").read_bytes())
            require_known_format(manifest["format"], self.path / "manifest.json")
            intact = manifest["checksum"] == _manifest_checksum(manifest)
        except (OSError, ValueError, KeyError, TypeError):
            raise DamagedCheckpoint(self.path, "manifest.json is missing or unreadable") from None
        if not intact:
            raise DamagedCheckpoint(self.path, "manifest.json does not match its checksum")
        return manifest

    def damaged_segments(self) -> list[str]:
        damaged = []
        for name in self.segments:
            try:
                self.verify(name)
            except DamagedCheckpoint:
                damaged.append(name)
        return damaged

    def verify(self, *names: str) -> None:
        """Check the named files, or all."""
        for name in names or ("state.pt", *self.segments):
            if not self.is_unchanged(name):
                try:
                    intact = file_checksum(self.path / name) == self.files[name]
                except OSError:
                    raise DamagedCheckpoint(self.path, f"{name} is missing") from None
                if not intact:
                    raise DamagedCheckpoint(self.path, f"{name} does not match its checksum")
                self.trust(name)

    def trust(self, name: str) -> None:
        self._known_good[name] = _stamp(self.path / name)

    def is_unchanged(self, name: str) -> bool:
        """Whether a file still looks as it did when it was written or verified."""
        stamp = self._known_good.get(name)
        return stamp is not None and stamp == _stamp(self.path / name)

    def state(self) -> dict[str, Any]:
        import torch

        from rlx.core.state import unpack

        self.verify("state.pt")
        try:
            state: dict[str, Any] = unpack(
                torch.load(self.path / "state.pt", "cpu", weights_only=True)
            )
        except (pickle.UnpicklingError, RuntimeError):
            raise UsageError(f"{self.path}/state.pt holds more than plain data.") from None
        return state | {"config": upgraded(state["config"])} if "config" in state else state

    @property
    def has_buffer(self) -> bool:
        return self.manifest["buffer_rows"] is not None

    def fill(self, storage: RowStorage, without: Collection[str] = ()) -> None:
        """Load the buffer one segment at a time, so that memory peaks at little more than it.

        The rows before a segment that is left out move up, so that the newest keep their numbers.
        """
        names = sorted(self.segments, key=lambda name: self.segments[name].start)
        # The oldest segment may begin with rows that the table then overwrites, as it did before.
        start = self.segments[names[0]].start if names else self.manifest["buffer_rows"][0]
        storage.seek(start + sum(len(self.segments[name]) for name in without))
        for name in names:
            if name in without:
                storage.mark_gap()
                continue
            self.verify(name)
            try:
                with np.load(self.path / name, allow_pickle=False) as arrays:
                    columns = {field: arrays[field] for field in arrays.files}
            except ValueError:
                raise UsageError(f"{self.path / name} holds more than plain arrays.") from None
            storage.load(columns)


def write_checkpoint(
    path: Path,
    step: int,
    state: dict[str, Any],
    storage: RowStorage | None = None,
    previous: Checkpoint | None = None,
) -> Checkpoint:
    """Write a checkpoint atomically. Segments that `previous` holds are hard-linked from it."""
    import torch

    from rlx.core.state import pack

    serialised = io.BytesIO()  # torch would turn a full disk into an obscure RuntimeError.
    torch.save(pack(state), serialised)
    with reporting_disk_errors(f"save {path}"), replacing_folder(path) as folder:
        with durable(folder / "state.pt") as file:
            file.write(serialised.getbuffer())
        files = {"state.pt": file_checksum(folder / "state.pt")}
        if storage is not None:
            files |= dict(_write_segments(folder, storage, previous))
        manifest = {
            "format": FORMAT_VERSION,
            "rlx": __version__,
            "step": step,
            "buffer_rows": None if storage is None else [storage.span().start, storage.span().stop],
            "files": files,
        }
        with durable(folder / "manifest.json") as file:
            file.write(json_bytes(manifest | {"checksum": _manifest_checksum(manifest)}))
    written = Checkpoint(path)
    for name in files:
        written.trust(name)
    return written


def _write_segments(
    folder: Path, storage: RowStorage, previous: Checkpoint | None
) -> Iterator[tuple[str, str]]:
    """Segments begin at fixed row numbers, so a full one is the same in every checkpoint."""
    held, length = storage.span(), max(1, SEGMENT_BYTES // storage.row_bytes)
    by_end = {rows.stop: name for name, rows in previous.segments.items()} if previous else {}
    for begin in range(held.start - held.start % length, held.stop, length):
        rows = range(max(begin, held.start), min(begin + length, held.stop))
        name = by_end.get(rows.stop, "")
        if previous and previous.is_unchanged(name) and rows.start in previous.segments[name]:
            link_or_copy(previous.path / name, folder / name)
            yield name, previous.files[name]
        else:
            name = f"buffer-{rows.start}-{rows.stop}.npz"
            with durable(folder / name) as file:
                np.savez(file, allow_pickle=False, **storage.read(rows))
            yield name, file_checksum(folder / name)


def _manifest_checksum(manifest: dict[str, Any]) -> str:
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
