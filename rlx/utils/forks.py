"""Runs a function in a copy of this process, so that it leaves no trace in the original."""

import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from rlx.utils.breakpoints import instead_of_debugger

Result = TypeVar("Result")


def in_disposable_process(function: Callable[[], Result], seconds: int) -> Result | None:
    """Its result, or None if it raises, crashes or runs out of time. What it prints is dropped.

    Only Linux can safely fork a process that has loaded torch. Elsewhere it runs in this one.
    """
    if sys.platform != "linux":
        with suppress(Exception):
            return function()
        return None
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with ours, warnings.catch_warnings(action="ignore"):  # Of threads. The time limit covers those.
        with theirs:
            try:
                child = os.fork()
            except OSError:
                return None
            if child == 0:
                try:
                    _detach(seconds)
                    with instead_of_debugger(lambda: None):
                        theirs.send(function())
                finally:
                    os._exit(0)
        try:
            return ours.recv() if ours.poll(seconds) else None
        except EOFError:
            return None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)  # With any simulator that it has started.
            os.waitpid(child, 0)


def _detach(seconds: int) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(seconds)  # In case the parent is killed meanwhile.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)
    sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
    sys.stderr = sys.stdout
