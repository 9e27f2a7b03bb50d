"""The process of one local job. It reads its task from stdin, and stops when that closes."""

import json
import os
import signal
import sys
import threading
import time

from rlx.trainer.signals import StopRequest, catching_signals


def main() -> int:
    began = time.monotonic()
    with catching_signals(is_quiet=True) as stop:
        from rlx.sweeps.task import run_task  # Slow, so it comes after the handlers.

        message = json.loads(sys.stdin.readline())
        threading.Thread(target=_stop_with_parent, args=[stop], daemon=True).start()
        return run_task(message, stop, began)


def _stop_with_parent(stop: StopRequest) -> None:
    os.read(0, 1)  # Returns when the parent closes the pipe, as it does by dying.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)
    stop.received.append(signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(main())
