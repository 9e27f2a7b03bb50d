"""Writes that a kill or a power cut cannot leave half done."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from rlx.utils.errors import RunError


@contextmanager
def reporting_disk_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Could not {action}: {error.strerror or error}.") from None


@contextmanager
def durable(path: Path) -> Iterator[IO[bytes]]:
    """A new file that is on the disk by the end of the block."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with reporting_disk_errors(f"write {path}"):
        with durable(partial) as file:
            file.write(content)
        partial.replace(path)


def json_bytes(document: Any) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `path` if the block succeeds."""
    partial, old = (path.with_name(f".{path.name}.{suffix}") for suffix in ("partial", "old"))
    for leftover in (partial, old):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        yield partial
        _sync_folder(partial)
        if path.exists():
            path.rename(old)
        partial.rename(path)
        _sync_folder(path.parent)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def set_aside(path: Path, reason: str) -> Path:
    """Rename a file or folder to a name that rlx ignores, such as `NAME.damaged-1`."""
    names = (path.with_name(f"{path.name}.{reason}-{number}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def remove_folder(path: Path) -> None:
    """Renamed first, so that a kill never leaves half a folder under its own name."""
    renamed = path.with_name(f".{path.name}.partial")
    shutil.rmtree(renamed, ignore_errors=True)
    shutil.rmtree(path.rename(renamed))


def recover_folders(parent: Path, name: str = "*") -> None:
    """Finish or undo what `replacing_folder` was doing in `parent` when its process died."""
    for old in parent.glob(f".{name}.old"):
        path = old.with_name(old.name[1:].removesuffix(".old"))
        if path.exists():
            shutil.rmtree(old)
        else:
            old.rename(path)
    for partial in parent.glob(f".{name}.partial"):
        shutil.rmtree(partial, ignore_errors=True)


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        with Path(source).open("rb") as original, durable(Path(destination)) as copy:
            shutil.copyfileobj(original, copy)


def _sync_folder(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:
            pass  # Some network file systems cannot sync a folder.
        finally:
            os.close(descriptor)
