"""Starts or resumes one run, for the command line and for Python alike."""

from collections.abc import Callable
from typing import Any

from rlx.config.compose import TrainCommand
from rlx.core.protocols import MetricsRow
from rlx.jobs import launch
from rlx.jobs.plan import Caller, Run
from rlx.utils.errors import UsageError
from rlx.utils.signals import catching_signals


def train_one(
    command: TrainCommand, began: float, callback: Callable[[MetricsRow], Any] | None
) -> Run:
    if command.is_query or command.is_sweep():
        raise UsageError("This trains one run; sweeps, --dry-run and --cfg belong to `rlx train`.")
    with catching_signals() as stop:
        caller = Caller(command.line, stop, callback, began)
        if command.resume is not None:
            run = launch.resume(command.resume, command.overrides, caller)
        else:
            run = launch.start(command.job(), caller)
    if run.status != "finished":
        stop.exit_if_signalled()
    return run
