"""What happens when a process crashes in native code, or hangs."""

import faulthandler
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any

from rlx.utils import watchdog
from rlx.utils.processes import STOP_SIGNALS, block_stop_signals, is_posix

_STDERR = 2  # In a notebook, sys.stderr is no file.
_SECONDS_TO_STOP = 10


@contextmanager
def tracing_crashes() -> Iterator[None]:
    """A segfault or an abort prints the Python traceback."""
    with ExitStack() as undo:
        if not faulthandler.is_enabled():
            faulthandler.enable(_STDERR)
            undo.callback(faulthandler.disable)
        yield


@contextmanager
def reporting_hangs(received: Sequence[int]) -> Iterator[None]:
    """If the block goes on long after a stop signal, say where this process and its workers are.

    `received` has the signals that came before. Python's handlers for them must be set.
    """
    if not watchdog.WHERE or threading.current_thread() is not threading.main_thread():
        yield
        return
    with ExitStack() as undo:
        stops = [str(int(number)) for number in STOP_SIGNALS]
        started = _watchdog(watchdog.report_hang, _SECONDS_TO_STOP, *stops, stdin=subprocess.PIPE)
        pipe = undo.enter_context(started).stdin
        assert pipe is not None
        os.write(pipe.fileno(), bytes(received[:1]))
        os.set_blocking(pipe.fileno(), False)
        # Python writes to it from C, so also while the interpreter cannot run.
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(pipe.fileno()))
        handler = signal.signal(watchdog.WHERE, _ask_children)
        undo.callback(signal.signal, watchdog.WHERE, handler or signal.SIG_DFL)
        undo.enter_context(printing_stack_on_request())
        yield


@contextmanager
def printing_stack_on_request() -> Iterator[None]:
    """If the watchdog asks during the block, print this thread's traceback."""
    assert watchdog.WHERE
    faulthandler.register(watchdog.WHERE, _STDERR, all_threads=False, chain=True)
    try:
        yield
    finally:
        faulthandler.unregister(watchdog.WHERE)


@contextmanager
def killed_if_orphaned(seconds: float) -> Iterator[None]:
    """For a process whose stdin closes when its parent dies. It then has `seconds` to end."""
    with ExitStack() as running:
        if is_posix():
            silent = {"stderr": subprocess.DEVNULL}
            running.enter_context(_watchdog(watchdog.kill_orphan, seconds, **silent))
        yield


@contextmanager
def _watchdog(
    task: Callable[..., None], seconds: float, *arguments: str, **streams: Any
) -> Iterator[subprocess.Popen[bytes]]:
    script = [sys.executable, "-I", "-S", watchdog.__file__]
    command = [*script, task.__name__, str(os.getpid()), str(seconds), *arguments]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    block_stop_signals()  # It inherits this, and so outlives a signal to every process of a job.
    try:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, **streams)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with process:
        try:
            yield process
        finally:
            process.kill()


def _ask_children(number: int, frame: FrameType | None) -> None:
    import psutil

    for child in psutil.Process().children():
        with suppress(psutil.Error):
            child.send_signal(number)
