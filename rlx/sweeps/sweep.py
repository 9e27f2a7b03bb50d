"""A sweep: its record, and the commands that start and resume it."""

import os
import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rlx.config import launchers, overrides
from rlx.config.compose import Grid
from rlx.core.run_config import Parallelism
from rlx.jobs import checking, launch, user_code
from rlx.jobs.stored_config import differences, require_same_config
from rlx.reports.comparison import compare
from rlx.reports.terminal import print_tables
from rlx.runs.checkpoints import FORMAT_VERSION
from rlx.runs.folder import Folder, RunFolder
from rlx.runs.upgrade import upgraded
from rlx.sweeps import growth, local, remote, repair
from rlx.sweeps.progress_table import Entry, ProgressTable
from rlx.sweeps.task import ERROR_FILE, Task
from rlx.utils.errors import RunError, UsageError, say
from rlx.utils.imports import module_folders
from rlx.utils.signals import StopRequest, catching_signals


class SweepFolder(Folder):
    """sweep.json holds every job's whole config, so a resume composes nothing."""

    kind = "sweep"
    keys = ("tasks", "jobs", "launcher")

    def upgrade(self, record: dict[str, Any]) -> None:
        for task in record["tasks"]:
            task["values"] = upgraded(task["values"])


def start(grid: Grid, command: str, is_dry_run: bool) -> None:
    folder, tasks = SweepFolder(grid.folder), _tasks(grid)
    record = new_record(command, tasks, grid.parallel) | {"launcher": grid.launcher}
    if folder.has_intact_record():
        saved = folder.record()
        tasks = growth.grown(tasks_of(saved), tasks, folder)
        record = saved | {key: record[key] for key in ("jobs", "launcher")}
        record["command"] = command if len(tasks) > len(saved["tasks"]) else saved["command"]
        known = {entry["name"] for entry in saved["tasks"]}
    else:
        tasks, known = _with_names_of_their_runs(tasks, folder), set()
    for task in (task for task in tasks if task.name not in known):
        _require_unused_or_same(RunFolder(folder.path / task.name), task)
    record["tasks"] = [asdict(task) for task in tasks]
    _check(folder, record)
    for notice in filter(None, dict.fromkeys(map(launch.preset_notice, grid.jobs))):
        say(notice)
    _run_checked(folder, record, is_dry_run)


def resume(folder: SweepFolder, changes: Sequence[str], is_dry_run: bool) -> None:
    """`changes` go to every job, except those to `jobs` and the launcher."""
    record = repair.intact_record(folder)
    user_code.open_stored(record, *(task["values"] for task in record["tasks"]))
    if "hydra/launcher=basic" in changes:
        changes = [change for change in changes if change != "hydra/launcher=basic"]
        record["launcher"] = None
    own, others = overrides.take(changes, "jobs", "hydra")
    saved = {"jobs": record["jobs"], "hydra": {"launcher": record["launcher"]}}
    settings = overrides.apply(saved, own)
    record["jobs"] = Parallelism.parse({"jobs": settings["jobs"]}).jobs
    record["launcher"] = settings["hydra"]["launcher"]
    tasks = tasks_of(record)
    done = {task.name for task in tasks if task.changed(others).is_finished(folder.path)}
    if others and done:
        say(
            f"{len(done)} finished jobs are left as they are. A larger steps= extends those that "
            "used up their steps, and a higher eval.stop_at those that reached it."
        )
    record["tasks"] = [
        asdict(task if task.name in done else task.changed(others)) for task in tasks
    ]
    _check(folder, record)
    _run_checked(folder, record, is_dry_run)


def new_record(command: str, tasks: Sequence[Task], parallel: int) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "command": command,
        "module_folders": module_folders(),
        "jobs": parallel,
        "launcher": None,
        "tasks": [asdict(task) for task in tasks],
    }


def tasks_of(record: dict[str, Any]) -> list[Task]:
    return [Task(**entry) for entry in record["tasks"]]


def run(folder: SweepFolder, record: dict[str, Any], stop: StopRequest) -> ProgressTable:
    """Run the jobs that have not finished. The table holds the final status of each."""
    tasks = tasks_of(record)
    with folder.locked(), closing(ProgressTable(folder.path.name)) as table:
        repair.discard_damaged_record(folder)
        folder.write_record(record)
        pending = {task.name: task for task in tasks if not task.is_finished(folder.path)}
        for task in tasks:
            status = "waiting" if task.name in pending else "finished"
            table.add(Entry(task.name, task.label, folder.path / task.name, task.budget(), status))
            (folder.path / task.name / ERROR_FILE).unlink(missing_ok=True)
        messages = {task.name: task.message(folder.path, record) for task in pending.values()}
        if messages and record["launcher"]:
            remote.run_all(messages, record["launcher"], folder.path, table, stop)
        elif messages:
            local.run_all(messages, record["jobs"], table, stop)
    return table


def require_no_failure(table: ProgressTable) -> None:
    if failed := table.having("failed"):
        lines = [f"  {entry.folder}: {entry.label}" for entry in failed]
        raise RunError("\n".join([f"{len(failed)} of {len(table.entries)} jobs failed:", *lines]))


def _run_checked(folder: SweepFolder, record: dict[str, Any], is_dry_run: bool) -> None:
    tasks, where = tasks_of(record), shlex.quote(str(folder.path))
    if is_dry_run:
        for task in tasks:
            print(f"{task.name}  {task.label}" + "  (finished)" * task.is_finished(folder.path))
        say(f"{len(tasks)} jobs, all valid. Nothing was run.")
        return
    say(f"Sweep of {len(tasks)} jobs in {folder.path}")
    with catching_signals() as stop:
        table = run(folder, record, stop)
    is_complete = len(table.having("finished")) == len(tasks)
    if not stop.signal and any(RunFolder(folder.path / task.name).exists() for task in tasks):
        print_tables(compare([folder.path]))
        say(f"For curves and an HTML page: rlx report {where}")
    if not is_complete:
        say(f"To continue the unfinished jobs: rlx resume {where}")
        stop.exit_if_signalled()
    require_no_failure(table)


def _tasks(grid: Grid) -> list[Task]:
    names = [os.path.relpath(job.folder, grid.folder) for job in grid.jobs]
    if len(set(names)) < len(names) or any(Path(name).parts[:1] in ((), ("..",)) for name in names):
        raise UsageError("hydra.sweep.subdir must give each job its own folder within the sweep's.")
    pairs = zip(grid.jobs, names, strict=True)
    return growth.with_labels([Task.of(job, name, "", grid.folder.name) for job, name in pairs])


def _with_names_of_their_runs(tasks: list[Task], folder: SweepFolder) -> list[Task]:
    """For a sweep that has lost its record. If it had grown, its jobs are not in their order."""
    runs = [RunFolder(folder.path / task.name) for task in tasks]
    configs = {
        run.path.name: run.record()["started_with"] for run in runs if run.has_intact_record()
    }
    if not all(task.name.isdigit() for task in tasks):
        return tasks
    names = {}
    for task in tasks:
        same_seed = (
            name for name, values in configs.items() if values["seed"] == task.values["seed"]
        )
        if name := next(
            (n for n in same_seed if not differences(configs[n], task.values, task.overrides)), None
        ):
            names[task.name] = name
            del configs[name]
    taken = set(names.values())
    free = (task.name for task in tasks if task.name not in taken)
    return [replace(task, name=names.get(task.name) or next(free)) for task in tasks]


def _require_unused_or_same(folder: RunFolder, task: Task) -> None:
    """A job's run may be there already, if the sweep has lost its record."""
    if folder.has_intact_record():
        began_with = folder.record()["started_with"]
        require_same_config(began_with, task.values, folder, task.overrides)
    else:
        folder.require_unused()


def _check(folder: SweepFolder, record: dict[str, Any]) -> None:
    if launcher := record["launcher"]:
        launchers.require_plugin(launcher["_target_"])
        launchers.check_script_values(launcher, folder.path)
        if record["jobs"] != 1:
            raise UsageError("jobs= has no effect with a launcher, which has its own limits.")
    tasks = tasks_of(record)
    for task in tasks:
        task.budget()
    new = [task for task in tasks if not RunFolder(folder.path / task.name).exists()]
    checking.check([task.job(folder.path) for task in new], runs_here=not launcher)
    record["module_folders"] = list(dict.fromkeys([*record["module_folders"], *module_folders()]))
