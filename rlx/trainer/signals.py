"""Turns a signal into a flag that the loop reads at its next boundary."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType

from rlx.core.errors import say

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_SHOW_CURSOR = b"\x1b[?25h"


class Signalled(SystemExit):
    """A signal stopped the command, whose work has been saved."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


@dataclass
class StopRequest:
    received: list[int] = field(default_factory=list)

    @property
    def signal(self) -> int | None:
        """The first signal that came."""
        return self.received[0] if self.received else None

    def exit_if_signalled(self) -> None:
        if self.signal:
            raise Signalled(self.signal)


@contextmanager
def catching_signals(is_quiet: bool = False) -> Iterator[StopRequest]:
    request = StopRequest()

    def handle(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in request.received:
            os.write(2, _SHOW_CURSOR + b"\n" if os.isatty(2) else b"")
            os._exit(128 + number)
        request.received.append(number)
        if number == signal.SIGINT and not is_quiet:
            # From a thread, since the handler may have interrupted a print.
            notice = "Saving after this step. Ctrl-C again exits at once."
            threading.Thread(target=say, args=[notice]).start()

    # Only the main thread may handle signals; a run in another one goes without.
    names = _NAMES if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
