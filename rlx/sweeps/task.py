"""One job of a sweep or study, as plain data that another process can run."""

import os
import re
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from rlx.config import overrides
from rlx.config.compose import Job
from rlx.core.run_config import RunConfig
from rlx.jobs import launch
from rlx.jobs.changes import stays_finished
from rlx.jobs.plan import Caller
from rlx.loggers.wandb_mode import asked_mode
from rlx.runs.folder import RunFolder
from rlx.runs.lookup import find_user_code
from rlx.runs.upgrade import upgraded
from rlx.utils.errors import RlxError, UsageError, report_failure
from rlx.utils.files import replace_file
from rlx.utils.nested import merged
from rlx.utils.signals import StopRequest

ERROR_FILE = "error.txt"
# Ray's workers have their node's environment, not that of the sweep. None of these is a secret.
_PASSED_ON = ("WANDB_MODE", "WANDB_BASE_URL", "WANDB_NOTES", "WANDB_ERROR_REPORTING")


@dataclass(frozen=True)
class Task:
    name: str  # Its folder, within the sweep's.
    label: str  # The overrides in which it differs from the others.
    values: dict[str, Any]
    overrides: list[str]
    changes: list[str]  # What resumes of the whole sweep have set since.

    @classmethod
    def of(cls, job: Job, name: str, label: str, group: str) -> Self:
        """`group` is its W&B group, unless the job names one."""
        values = launch.values_of(job)
        wandb = RunConfig.parse(values).wandb
        settled = {"group": wandb.group or group, "mode": asked_mode(wandb.mode)}
        values = merged(values, {"wandb": settled})
        return cls(name, label, values, list(job.overrides), [])

    @classmethod
    def read(cls, message: Mapping[str, Any]) -> tuple[Self, Path]:
        """The task and the folder that holds its own, from `message`."""
        values = upgraded(message["task"]["values"])  # It may have waited in a cluster's queue.
        return cls(**message["task"] | {"values": values}), Path(message["parent"])

    def changed(self, changes: list[str]) -> Self:
        result = replace(self, changes=[*self.changes, *changes])
        if result.changes:
            launch.with_changes(self.values, result.changes)
        return result

    def job(self, parent: Path) -> Job:
        values = overrides.apply(self.values, self.changes)
        return Job(values, parent / self.name, (*self.overrides, *self.changes))

    def swept(self) -> str:
        """The overrides in its label, other than the seed."""
        return re.sub(r"(^| )seed=\S+", "", self.label).strip() if "=" in self.label else ""

    def config(self) -> RunConfig:
        return RunConfig.parse(overrides.apply(self.values, self.changes))

    def budget(self) -> int:
        return self.config().steps

    def status(self, parent: Path) -> str:
        """What its run last recorded; `waiting` if it has not begun, or has been extended since."""
        try:
            record = RunFolder(parent / self.name).record()
        except UsageError:
            return "waiting"
        is_extended = record["status"] == "finished" and record["step"] < self.budget()
        if is_extended and record.get("finished_by"):
            values = self.job(parent).values
            is_extended = not stays_finished(record["finished_by"], record["config"], values)
        return "waiting" if is_extended else str(record["status"])

    def is_finished(self, parent: Path) -> bool:
        return self.status(parent) == "finished"

    def message(self, parent: Path, origin: Mapping[str, Any]) -> dict[str, Any]:
        """What `run_task` takes. `origin` has the `command` and its `module_folders`."""
        origin = {key: origin[key] for key in ("command", "module_folders")}
        variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        return {"task": asdict(self), "parent": str(parent), "environment": variables} | origin


def note_failure(folder: Path, text: str) -> None:
    with suppress(OSError, RlxError):  # The disk may be what failed.
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(folder / ERROR_FILE, f"{text.rstrip()}\n".encode(errors="replace"))


def run_task(message: Mapping[str, Any], stop: StopRequest, began: float) -> int:
    """Start or continue a task, and return an exit status. An error also goes to its folder."""
    task, parent = Task.read(message)
    folder = RunFolder(parent / task.name)
    caller = Caller(message["command"], stop, began=began, is_job=True, swept=task.swept())
    os.environ.update(message.get("environment", {}))  # A job from rlx 0.1 may still be queued.
    try:
        find_user_code(message)
        if folder.holds_run():
            run = launch.resume(folder.path, task.changes, caller)
        else:
            run = launch.start(task.job(parent), caller)
    except Exception as error:
        is_own = isinstance(error, RlxError)
        note_failure(
            folder.path, str(error) if is_own else "".join(traceback.format_exception(error))
        )
        return report_failure(error)
    return 128 + stop.signal if stop.signal and run.status != "finished" else 0
