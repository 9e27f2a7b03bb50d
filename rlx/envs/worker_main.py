"""The process of one env worker. It serves a connection, and ends when that or stdin closes."""

import os
import pickle
import select
import signal
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from rlx.utils.breakpoints import refusing_breakpoints
from rlx.utils.hangs import killed_if_orphaned, printing_stack_on_request, tracing_crashes
from rlx.utils.output import surviving_closed_output
from rlx.utils.processes import STOP_SIGNALS

CLOSING_SECONDS = 10  # For a worker to close its envs, once the run has ended.
_AWAKE_SECONDS = 0.002


def main() -> None:
    # A scheduler signals every process of a job, and the run needs its envs in order to save.
    # Unlike SIG_IGN, a handler is not passed on to programs that the env starts.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    with suppress(AttributeError, OSError):
        # Otherwise waking this worker would take the core from the run before it has woken the
        # others.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with (
        killed_if_orphaned(CLOSING_SECONDS),  # An env that is stuck in a step would never notice.
        surviving_closed_output(),
        tracing_crashes(),
        refusing_breakpoints("an env's worker process", "Set env.workers=0."),
        Connection(int(sys.argv[1])) as connection,
        suppress(EOFError, ConnectionError),
    ):
        _serve(connection)


def _serve(connection: Connection) -> None:
    container = None
    answer: Any
    try:
        while True:
            _stay_awake_for(connection)
            message = connection.recv()
            try:
                with printing_stack_on_request():
                    if container is None:
                        container, answer = _make_container(*message), []
                    else:
                        answer = getattr(container, message[0])(*message[1:])
                reply = pickle.dumps((answer, None))
            except BaseException as error:
                reply = pickle.dumps((None, (_pickled(error), traceback.format_exc())))
            connection.send_bytes(reply)
    finally:
        if container is not None:
            container.close()


def _stay_awake_for(connection: Connection) -> None:
    """Poll for a while. Linux would wake sleeping workers on the run's core, one after another."""
    waiting, until = select.poll(), time.monotonic() + _AWAKE_SECONDS
    waiting.register(connection, select.POLLIN)
    while not waiting.poll(0) and time.monotonic() < until:
        os.sched_yield()


def _make_container(code: bytes, config: dict[str, Any], *arguments: Any) -> Any:
    import torch

    from rlx.core.run_config import EnvConfig
    from rlx.envs.containers import InProcessEnvs
    from rlx.envs.definitions import adopt

    torch.set_flush_denormal(True)  # As in the run's process, where it affects an env's sums too.
    adopt(code)
    return InProcessEnvs(EnvConfig.parse(config), *arguments)


def _pickled(error: BaseException) -> bytes | None:
    try:
        return pickle.dumps(error)
    except Exception:
        return None
