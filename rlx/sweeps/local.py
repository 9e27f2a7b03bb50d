"""Runs a sweep's jobs on this machine."""

import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from rlx.sweeps.pool import POLL_SECONDS, Pool
from rlx.sweeps.progress_table import ProgressTable
from rlx.utils.signals import StopRequest


def run_all(
    messages: Mapping[str, Any], parallel: int, table: ProgressTable, stop: StopRequest
) -> None:
    waiting = list(messages)
    # Sized by the whole sweep, so that a job has the same threads after a resume.
    with closing(Pool(min(parallel, len(table.entries)), table.stop_refreshing)) as pool:
        while pool.is_busy() or (waiting and not stop.signal):
            while waiting and pool.has_room() and not stop.signal:
                name = waiting.pop(0)
                pool.start(name, messages[name])
                table.mark(name, "running")
            time.sleep(POLL_SECONDS)
            if stop.signal:
                pool.stop()
            for worker in pool.reap():
                table.mark(worker.name, worker.outcome())
            table.refresh()
