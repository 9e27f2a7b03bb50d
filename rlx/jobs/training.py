"""The `train` and `resume` commands, for the command line and for Python alike."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlx.config.compose import Job, TrainCommand
from rlx.core.errors import RunError, UsageError, report_failure
from rlx.core.protocols import Row
from rlx.jobs import launch
from rlx.jobs.plan import Caller, Run
from rlx.trainer.signals import catching_signals


class Signalled(SystemExit):
    """A signal stopped the run, which has been saved."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


def train(arguments: Sequence[str], began: float) -> None:
    """Whatever `rlx train` can be asked: a run, a resume, a sweep, or a query."""
    command = TrainCommand(arguments)
    if command.is_query:
        command.answer_query()
    elif command.is_sweep:
        with catching_signals() as stop:
            _sweep(command, Caller(command.line, stop, None, began))
    else:
        _run(command, began, None)


def train_one(arguments: Sequence[str], began: float, callback: Callable[[Row], Any] | None) -> Run:
    command = TrainCommand(arguments)
    if command.is_query or command.is_sweep:
        raise UsageError("rlx.train trains one run. Sweeps and --cfg belong to the command line.")
    return _run(command, began, callback)


def _run(command: TrainCommand, began: float, callback: Callable[[Row], Any] | None) -> Run:
    with catching_signals() as stop:
        caller = Caller(command.line, stop, callback, began)
        if command.resume is not None:
            run = launch.resume(command.resume, command.overrides, caller)
        else:
            run = launch.start(command.job(), caller)
    if stop.signal and run.status != "finished":
        raise Signalled(stop.signal)
    return run


def _sweep(command: TrainCommand, caller: Caller) -> None:
    """A failed job shows its error at once, and the rest go on."""
    failed: list[Path] = []

    def run(job: Job) -> None:
        try:
            launch.start(job, replace(caller, began=time.monotonic()))
        except Exception as error:
            report_failure(error)
            failed.append(job.folder)
        if caller.stop.signal:
            raise Signalled(caller.stop.signal)

    for job in command.sweep_jobs():
        launch.pinned(job.values)
    command.sweep(run)
    if failed:
        raise RunError("\n  ".join(["These jobs of the sweep failed:", *map(str, failed)]))
