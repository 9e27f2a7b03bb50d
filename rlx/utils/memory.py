"""Refuses settings that would need more memory than this process can use."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from rlx.utils.errors import RlxError, UsageError
from rlx.utils.machine import usable_memory

# How torch words a failed allocation, which it raises as a plain RuntimeError.
_TORCH_FAILURES = ("can't allocate memory", "out of memory", "size calculation overflowed")
_LEAST_MEASURED = 16  # Objects. With fewer, the allocator's own steps would mislead.


def too_large(what: str, size: float, usable: int, key: str) -> UsageError:
    return UsageError(
        f"{what} would need {size / 1e9:,.1f} GB, and this process can use {usable / 1e9:,.1f} GB "
        f"more. Lower {key}."
    )


def require_room(what: str, size: float, key: str) -> None:
    if size > (usable := usable_memory()):
        raise too_large(what, size, usable, key)


@contextmanager
def explaining_memory_errors(keys: str, kind: type[RlxError]) -> Iterator[None]:
    """Turn a failed allocation into a short error that names the `keys` to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or any(x in str(error) for x in _TORCH_FAILURES)):
            raise
        raise kind(
            f"The run needs more memory than it can get: {str(error).strip() or 'none is left'}\n"
            f"This process can use {usable_memory() / 1e9:,.1f} GB more. Lower {keys}."
        ) from None


class MemoryGrowth:
    """While `total` like objects are made, it predicts their size from those made so far."""

    def __init__(self, total: int, key: str) -> None:
        self._total, self._key, self._count, self._mark = total, key, 0, 0

    def count_one(self) -> None:
        self._count += 1
        if self._count < min(self._total, _LEAST_MEASURED) or self._count.bit_count() > 1:
            return
        mark, self._mark = self._mark, psutil.Process().memory_info().rss
        if mark:
            each = (self._mark - mark) / (self._count / 2)
            require_room(f"{self._total:,} envs", each * (self._total - self._count), self._key)
