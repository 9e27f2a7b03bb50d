"""Describes a run to start or resume. Nothing here imports torch."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlx.core.protocols import MetricsRow
from rlx.runs.checkpoints import Checkpoint
from rlx.runs.folder import RunFolder
from rlx.runs.lookup import is_checkpoint, not_a_run
from rlx.utils.errors import UsageError
from rlx.utils.signals import StopRequest


@dataclass(frozen=True)
class Caller:
    """The command or program that started a run."""

    command: str
    stop: StopRequest
    callback: Callable[[MetricsRow], Any] | None = None
    began: float = field(default_factory=time.monotonic)
    is_job: bool = False  # Whether it is a job of a sweep or study, which displays its progress.
    swept: str = ""  # The overrides in which such a job differs from the others.


@dataclass(frozen=True)
class Plan:
    values: dict[str, Any]
    folder: RunFolder
    is_new: bool  # Otherwise the folder holds the run already, and is locked.
    checkpoint: Checkpoint | None = None
    typed: frozenset[str] = frozenset()  # The keys that this command sets.


@dataclass(frozen=True)
class Run:
    """A run, as `rlx.train` left it or `rlx.open_run` found it. It can stand for its path."""

    path: Path
    status: str  # `finished` or `stopped`; for an opened one also `running`, `failed` or `killed`.
    step: int

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def config(self) -> dict[str, Any]:
        """Every setting, as nested dicts."""
        return dict(RunFolder(self.path).record()["config"])

    def metrics(self) -> list[MetricsRow]:
        """The rows of metrics.jsonl."""
        return list(RunFolder(self.path).metrics.rows())


def open_run(path: Path) -> Run:
    folder = RunFolder(path.expanduser().absolute())
    if is_checkpoint(folder.path):
        raise UsageError(f"{folder.path} is a checkpoint. Open the run that holds it.")
    if not folder.holds_run():
        raise not_a_run(folder.path)
    record = folder.record()
    # The record of a run that is training, or was killed, has the step at which it last began.
    logged = [
        int(row["step"]) for row in folder.metrics.last_rows() if record["status"] == "running"
    ]
    return Run(folder.path, folder.status(record), max([record["step"], *logged]))
