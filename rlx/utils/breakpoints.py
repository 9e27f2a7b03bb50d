"""Decides what `breakpoint()` and `pdb.set_trace()` do where a prompt could not be answered."""

import os
import pdb
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

from rlx.utils.errors import UsageError
from rlx.utils.patches import replaced

DEBUGGER_LINE = "rlx: This job has reached a breakpoint."  # A job prints it for its sweep.


@contextmanager
def before_debugger(prepare: Callable[[], None]) -> Iterator[None]:
    """Call `prepare` whenever pdb, or a debugger that is built on it, is about to prompt."""
    set_trace = pdb.Pdb.set_trace

    def prepared(debugger: pdb.Pdb, frame: FrameType | None = None) -> None:
        stream = sys.stdout
        prepare()
        if debugger.stdout is stream:
            debugger.stdout = sys.stdout
        set_trace(debugger, frame or sys._getframe(1))

    with replaced(pdb.Pdb, "set_trace", prepared):
        yield


@contextmanager
def instead_of_debugger(action: Callable[[], None]) -> Iterator[None]:
    def hook(*args: Any, **kwargs: Any) -> None:
        if os.environ.get("PYTHONBREAKPOINT") != "0":
            action()

    with (
        replaced(sys, "breakpointhook", hook),
        replaced(pdb.Pdb, "set_trace", lambda *_, **__: action()),
    ):
        yield


def refusing_breakpoints(place: str, advice: str) -> AbstractContextManager[None]:
    """For a process without a terminal, where the debugger would wait for ever."""

    def refuse() -> None:
        frame = sys._getframe(2)
        frame = frame.f_back if frame.f_globals is vars(pdb) and frame.f_back else frame
        raise UsageError(
            f"The breakpoint at {frame.f_code.co_filename}:{frame.f_lineno} is in {place}, which "
            f"has no terminal. {advice}"
        )

    return instead_of_debugger(refuse)
