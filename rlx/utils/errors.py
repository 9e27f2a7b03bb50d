"""Errors that are shown without a traceback, and the notices that are not errors."""

import difflib
import sys
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
_said: ContextVar[set[str] | None] = ContextVar("said", default=None)


class RlxError(Exception):
    """A failure that is shown as its message, without a traceback."""

    exit_status = 1


class UsageError(RlxError):
    """Bad usage, config or input file."""

    exit_status = 2


class RunError(RlxError):
    """The run could not go on: a diverged loss, a NaN from the env, a full disk."""


def say(message: str) -> None:
    """Tell the user something, on stderr so that stdout stays parseable."""
    if (said := _said.get()) is not None:
        if message in said:
            return
        said.add(message)
    print(f"rlx: {message}", file=sys.stderr, flush=True)


@contextmanager
def saying_each_once() -> Iterator[None]:
    """For work on many runs, which mostly have the same notices."""
    token = _said.set(set())
    try:
        yield
    finally:
        _said.reset(token)


def with_progress(items: Sequence[Item], verb: str, noun: str) -> Iterator[Item]:
    """`items`, with a line every few seconds if going through them takes that long."""
    said_at = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - said_at > 2:
            said_at = time.monotonic()
            say(f"{verb} {done:,} of {len(items):,} {noun}.")
        yield item


def report_failure(error: Exception) -> int:
    """Print rlx's own errors as their message, and any other with its traceback."""
    if isinstance(error, RlxError):
        say(f"error: {error}")
        return error.exit_status
    traceback.print_exception(error)
    return 1


def closest(word: str, options: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_spelling = {option.lower(): option for option in options}
    close = difflib.get_close_matches(word.lower(), by_spelling, n=1, cutoff=cutoff)
    return by_spelling[close[0]] if close else None


def nearest(word: str, options: Iterable[str]) -> str:
    """A sentence, with a leading space, naming the option closest to `word`; or nothing."""
    match = closest(word, options)
    return f" Did you mean '{match}'?" if match else ""
