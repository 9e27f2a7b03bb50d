"""Turns a signal into a flag that the loop reads at its next boundary."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from rlx.core.errors import say

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_SHOW_CURSOR = b"\x1b[?25h"


@dataclass
class StopRequest:
    signal: int | None = None


@contextmanager
def catching_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    has_had_ctrl_c = False

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal has_had_ctrl_c
        if number == signal.SIGINT:
            if has_had_ctrl_c:
                os.write(2, _SHOW_CURSOR + b"\n" if os.isatty(2) else b"")
                os._exit(128 + number)
            has_had_ctrl_c = True
            # From a thread, since the handler may have interrupted a print.
            notice = "Saving after this step. Ctrl-C again exits at once."
            threading.Thread(target=say, args=[notice]).start()
        request.signal = request.signal or number

    # Only the main thread may handle signals; a run in another one goes without.
    names = _NAMES if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
