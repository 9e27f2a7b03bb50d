"""Describes a run to start or resume. Nothing here imports torch."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlx.core.protocols import MetricsRow
from rlx.runs.checkpoints import Checkpoint
from rlx.runs.folder import RunFolder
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
    """A run, as `rlx.train` left it."""

    path: Path
    status: str  # `finished`, or `stopped` if it can be resumed.
    step: int

    def metrics(self) -> list[MetricsRow]:
        """The rows of metrics.jsonl."""
        return list(RunFolder(self.path).metrics.rows())
