"""The process of one local job.

It reads its task from stdin. It stops when stdin gives a further byte, or ends.
"""

import json
import os
import signal
import sys
import threading
import time
from contextlib import AbstractContextManager

from rlx.utils.breakpoints import DEBUGGER_LINE, before_debugger, refusing_breakpoints
from rlx.utils.hangs import killed_if_orphaned
from rlx.utils.output import discard
from rlx.utils.signals import StopRequest, catching_signals
from rlx.utils.tagged_json import untagged

_SECONDS_TO_SAVE = 300  # Once the sweep has died. A job that takes longer is taken to be stuck.


def main() -> int:
    began = time.monotonic()
    with catching_signals(is_quiet=True) as stop:
        from rlx.sweeps.task import run_task  # Slow, so it comes after the handlers.

        message = json.loads(sys.stdin.readline(), object_hook=untagged)
        control = os.dup(0)
        threading.Thread(target=_stop_with_parent, args=[control, stop], daemon=True).start()
        with killed_if_orphaned(_SECONDS_TO_SAVE), _debugging(message.get("terminal")):
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # Or input() would wait for ever.
            return run_task(message, stop, began)


def _debugging(terminal: list[int] | None) -> AbstractContextManager[None]:
    """`terminal` has the sweep's own stdin and stdout, if this job is the only one running."""
    if terminal is None:
        return refusing_breakpoints("a job that runs beside others", "Set jobs=1.")

    def take_over() -> None:
        if not os.path.sameopenfile(1, terminal[1]):
            print(DEBUGGER_LINE, flush=True)
            time.sleep(0.3)  # For the sweep to stop drawing its table.
            for theirs, own in zip([*terminal, terminal[1]], range(3), strict=True):
                os.dup2(theirs, own)

    return before_debugger(take_over)


def _stop_with_parent(control: int, stop: StopRequest) -> None:
    if os.read(control, 1) == b"":  # The pipe has closed, as it does when the parent dies.
        for descriptor in (1, 2):
            discard(descriptor)
    stop.received.append(signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(main())
