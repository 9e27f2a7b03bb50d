"""File locks that the system drops when their holder dies, so that none goes stale."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from rlx.utils.errors import say

# As from Lustre mounted without `flock`, or NFS without its lock service.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(path: Path, timeout: float = -1) -> Iterator[bool]:
    """Hold the lock, or raise filelock's Timeout. Gives False where there are no locks."""
    lock = _lock(path)
    try:
        lock.acquire(timeout)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        _say_unlocked()
    try:
        yield lock.is_locked
    finally:
        lock.release()


def is_locked(path: Path) -> bool | None:
    """None where there are no locks to tell by."""
    try:
        with _lock(path).acquire(timeout=0):
            return False
    except OSError as error:
        return None if error.errno in _UNSUPPORTED else isinstance(error, Timeout)


def _lock(path: Path) -> FileLock:
    # filelock's fallback is a marker file, which a killed job leaves for good to any other node.
    return FileLock(path, fallback_to_soft=False)


@cache
def _say_unlocked() -> None:
    say(
        "This file system has no locks, so rlx goes on without. Make sure that only one process "
        "trains in a folder."
    )
