"""A small process that acts for its parent, which may be stuck in C with no thread able to run.

`hangs` starts it as a script. It imports only the standard library, so that it starts at once.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

# Asks a process where it is. Those that do not expect this signal ignore it.
WHERE = getattr(signal, "SIGURG", None)
# A Ctrl-C sooner than this after the first is a copy of it, such as `timeout` forwards.
SECOND_CTRL_C_AFTER = 0.5
_SECONDS_TO_EXIT = 2  # For the parent to act on a second Ctrl-C by itself.
_POLL_SECONDS = 0.1
_STUCK = (
    "rlx: {seconds:g} s after {name}, the run has not reached a point where it can save. It may "
    "be compiling, or stuck. It will save if it gets there. To end it now and lose the steps since "
    "its last checkpoint: kill -9 {pid}\n"
    "rlx: This is where it is:\n"
)


def report_hang(parent: int, seconds: float, *stops: int) -> None:
    """The parent writes each signal's number to stdin, and closes it when it is done."""
    report_at = kill_at = first_ctrl_c = float("inf")
    first = None
    while os.getppid() == parent:
        is_readable = select.select([0], [], [], _POLL_SECONDS if first else 1)[0]
        numbers, now = os.read(0, 64) if is_readable else b"", time.monotonic()
        if is_readable and not numbers:
            return
        for number in (number for number in numbers if number in stops):
            if first is None:
                first, report_at = signal.Signals(number), now + seconds
            if number == signal.SIGINT:
                first_ctrl_c = min(first_ctrl_c, now)
                if now - first_ctrl_c >= SECOND_CTRL_C_AFTER:
                    kill_at = min(kill_at, now + _SECONDS_TO_EXIT)
        if first and WHERE and now >= report_at:
            report_at = float("inf")
            with suppress(OSError):
                os.write(2, _STUCK.format(seconds=seconds, name=first.name, pid=parent).encode())
            os.kill(parent, WHERE)
        if now >= kill_at:
            os.kill(parent, signal.SIGKILL)
            return


def kill_orphan(parent: int, seconds: float) -> None:
    """Kill the parent if it outlasts stdin by `seconds`, with its group if it leads one."""
    os.read(0, 1)
    deadline = time.monotonic() + seconds
    while os.getppid() == parent:
        if time.monotonic() >= deadline:
            (os.killpg if os.getpgrp() == parent else os.kill)(parent, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    task, parent, seconds, *numbers = sys.argv[1:]
    globals()[task](int(parent), float(seconds), *map(int, numbers))
