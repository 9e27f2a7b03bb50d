"""Lets a run go on when nothing reads its output any more."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

_GONE = (errno.EPIPE, errno.EIO)  # A closed pipe, and a closed terminal.


@contextmanager
def surviving_closed_output() -> Iterator[None]:
    """Whatever is printed after stdout or stderr has closed is dropped, also an env's own lines."""
    usual = sys.stdout, sys.stderr
    guarded: list[Any] = [stream and _Guarded(stream) for stream in usual]
    sys.stdout, sys.stderr = guarded
    try:
        yield
    finally:
        sys.stdout, sys.stderr = usual
        for stream in filter(None, guarded):
            stream.flush()  # Or Python would at its exit, and fail.


def discard(descriptor: int) -> None:
    """Send what is written to it nowhere."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, descriptor)
    os.close(nowhere)


class _Guarded:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarding_if_gone():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_if_gone():
            self._stream.flush()

    @contextmanager
    def _discarding_if_gone(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _GONE:
                raise
            discard(self._stream.fileno())
