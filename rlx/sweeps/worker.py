"""The process of one local job.

It reads its task from stdin. It stops when stdin gives a further byte, or ends.
"""

import json
import os
import signal
import sys
import threading
import time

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
        threading.Thread(target=_stop_with_parent, args=[stop], daemon=True).start()
        with killed_if_orphaned(_SECONDS_TO_SAVE):
            return run_task(message, stop, began)


def _stop_with_parent(stop: StopRequest) -> None:
    if os.read(0, 1) == b"":  # The pipe has closed, as it does when the parent dies.
        for descriptor in (1, 2):
            discard(descriptor)
    stop.received.append(signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(main())
