"""Turns a signal into a flag that the loop reads between iterations."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from types import FrameType

from rlx.utils.errors import say
from rlx.utils.hangs import tracing_crashes
from rlx.utils.output import surviving_closed_output
from rlx.utils.processes import STOP_SIGNALS
from rlx.utils.watchdog import SECOND_CTRL_C_AFTER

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
    """Every way to train enters this, so it also covers a closed console and a native crash."""
    request = StopRequest()
    ctrl_cs, is_past_copies = count(), False
    # From a thread, since the handler may interrupt a print; and not if the save is that quick.
    notice = threading.Timer(0.1, say, ["Saving after this step. Ctrl-C again exits at once."])

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal is_past_copies
        request.received.append(number)
        if number != signal.SIGINT:
            return
        if next(ctrl_cs) == 0:  # In one operation, since a copy may interrupt this handler.
            # Copies are taken here. After a long call into C, one would look like a second Ctrl-C.
            time.sleep(SECOND_CTRL_C_AFTER)
            is_past_copies = True
            if not is_quiet:
                notice.start()
        elif is_past_copies:
            with suppress(OSError):
                os.write(2, _SHOW_CURSOR + b"\n" if os.isatty(2) else b"")
            os._exit(128 + number)

    # Only the main thread may handle signals; a run in another one goes without.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {n: signal.signal(n, handle) for n in numbers if not _is_under_nohup(n)}
    try:
        with surviving_closed_output(), tracing_crashes():
            yield request
    finally:
        notice.cancel()
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _is_under_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN
