"""A study: its record, and the commands that start and resume it."""

import re
import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from rlx.config import overrides
from rlx.config.compose import Job, TrainCommand
from rlx.config.files import write_config
from rlx.config.ranges import Range, split_ranges
from rlx.core.limits import MOST_JOBS
from rlx.core.run_config import RunConfig
from rlx.jobs import checking, launch, user_code
from rlx.jobs.source_settings import fitted
from rlx.jobs.stored_config import as_overrides, require_same_config, with_kept
from rlx.reports.comparison import compare
from rlx.reports.terminal import print_tables
from rlx.runs.checkpoints import FORMAT_VERSION
from rlx.runs.folder import Folder, RunFolder
from rlx.runs.upgrade import upgraded
from rlx.sweeps import repair, sweep
from rlx.sweeps.progress_table import ProgressTable
from rlx.sweeps.task import Task
from rlx.utils.errors import UsageError, say
from rlx.utils.imports import module_folders, require_extra
from rlx.utils.nested import dotted, merged
from rlx.utils.settings import Count, Real, Settings, Whole
from rlx.utils.signals import StopRequest, catching_signals

if TYPE_CHECKING:
    from rlx.tuning.objectives import Objective

_MAY_CHANGE = ("trials", "jobs")


class StudySettings(Settings):
    trials: Count = 30
    seeds: Count = 2
    jobs: Annotated[Count, Field(le=MOST_JOBS)] = 1
    rescore: Annotated[Whole, Field(le=MOST_JOBS // 2)] = 5
    prune: bool = True
    reach: Real | None = None


class StudyFolder(Folder):
    kind = "study"
    keys = ("base", "ranges", "settings")

    def upgrade(self, record: dict[str, Any]) -> None:
        record["base"] = upgraded(record["base"])


class Study:
    """Makes the jobs of a study from its record."""

    def __init__(self, folder: StudyFolder, record: dict[str, Any]) -> None:
        self.folder, self.record = folder, record
        self.settings = StudySettings.parse(record["settings"])
        self.ranges: list[Range] = split_ranges(record["ranges"])[1]
        self.config = RunConfig.parse(record["base"])

    def job(self, chosen: Sequence[str]) -> Job:
        """The starting settings, with the `chosen` overrides in place of any for the same keys."""
        keys = {override.key_or_group for override in overrides.parse(chosen)}
        pairs = zip(self.record["fixed"], overrides.parse(self.record["fixed"]), strict=True)
        fixed = [text for text, override in pairs if override.key_or_group not in keys]
        job = TrainCommand([*self.record["flags"], *fixed, *chosen]).job()
        base = self.record["base"]
        values = launch.pinned(fitted(job, base))
        values = with_kept(base, values, as_overrides(job), self.record["fixed"])
        return replace(job, values=values, given=None)

    def task(self, job: Job, seed_index: int, parent: str, label: str) -> Task:
        seed = self.config.seed + seed_index
        seeded = replace(job, values=merged(job.values, {"seed": seed}))
        return Task.of(seeded, f"{parent}/{seed}", label, self.folder.path.name)


def start(arguments: Sequence[str]) -> None:
    command = TrainCommand(arguments, "tune")
    if command.is_query or command.resume:
        raise UsageError("rlx tune starts a study. `rlx resume STUDY` continues one.")
    own, others = overrides.take(command.overrides, *StudySettings.model_fields)
    settings = StudySettings.parse(overrides.apply(StudySettings().model_dump(), own))
    places, others = overrides.take(others, "hydra")
    fixed, _ = split_ranges(others)
    flags = command.config_flags()
    try:
        base = TrainCommand([*flags, *fixed]).job()
    except UsageError as error:
        raise overrides.with_hint(error, fixed, StudySettings.model_fields) from None
    ranges = [text for text in others if text not in fixed] or _usual_ranges(command, base, fixed)
    record = {
        "format": FORMAT_VERSION,
        "command": command.line,
        "flags": flags,
        "fixed": fixed,
        "ranges": ranges,
        "settings": settings.model_dump(),
        "base": launch.values_of(base),
    }
    folder = StudyFolder(TrainCommand([*flags, *places]).study_folder())
    has_files = (folder.path / "study.db").exists() or (folder.path / "best.yaml").exists()
    if folder.has_intact_record():
        _require_same_study(folder, record)
        record["base"] = folder.record()["base"]
    elif has_files and not _is_repeated(folder, command):
        raise UsageError(f"{folder.path} holds another study's files. Choose another folder.")
    if notice := launch.preset_notice(base):
        say(notice)
    _run_checked(Study(folder, record), command.is_dry_run)


def resume(folder: StudyFolder, changes: Sequence[str], is_dry_run: bool) -> None:
    record = repair.intact_record(folder)
    user_code.open_stored(record, record["base"])
    own, others = overrides.take(changes, *_MAY_CHANGE)
    if others:
        raise UsageError(f"'{others[0]}' cannot change when a study resumes; trials and jobs can.")
    record["settings"] = overrides.apply(record["settings"], own)
    study = Study(folder, record)
    # Trials are composed from the config files, which must still say what they said.
    require_same_config(record["base"], launch.pinned(study.job([]).values), folder, ())
    _run_checked(study, is_dry_run)


def _usual_ranges(command: TrainCommand, base: Job, fixed: Sequence[str]) -> list[str]:
    """The recipe's search space, or else its agent's, less what the command line fixes."""
    name = base.values["algo"]["name"]
    module = re.split("[.:]", base.values["algo"]["_target_"])[-2]
    space = dotted(command.file(f"search/{name}") or command.file(f"search/{module}") or {})
    keys = {override.key_or_group for override in overrides.parse(fixed)}
    ranges = [f"{key}={text}".replace(" ", "") for key, text in space.items() if key not in keys]
    if not ranges:
        raise UsageError(
            f"There is nothing to search: search/{name}.yaml is missing, or all its keys are set. "
            "Give a range, such as 'algo.lr=tag(log,interval(1e-4,1e-2))'."
        )
    return ranges


def _is_repeated(folder: StudyFolder, command: TrainCommand) -> bool:
    """Whether `command` is the one that began the study in a folder whose record is lost."""
    recorded, now = (
        [word for word in words if not word.startswith(("hydra.sweep.dir=", "trials=", "jobs="))]
        for words in (repair.recorded_command(folder.path), shlex.split(command.line))
    )
    return recorded == now or (folder.exists() and not recorded)


def _require_same_study(folder: StudyFolder, record: dict[str, Any]) -> None:
    saved = folder.record()
    require_same_config(saved["base"], record["base"], folder, record["fixed"], saved["fixed"])
    fixed = [key for key in StudySettings.model_fields if key not in _MAY_CHANGE]
    differs = any(saved["settings"][key] != record["settings"][key] for key in fixed)
    if differs or saved["ranges"] != record["ranges"]:
        raise UsageError(f"{folder.path} holds another search. Choose another hydra.sweep.dir.")


def _run_checked(study: Study, is_dry_run: bool) -> None:
    require_extra("tune", "rlx tune", "optuna")
    if not study.config.eval.every:
        raise UsageError("Trials are scored by evaluation, so eval.every cannot be 0.")
    if study.config.minutes:
        raise UsageError(
            "minutes would cut trials short. Stop a study with a signal, and resume it."
        )
    for searched in study.ranges:
        if (inner := searched.fraction()) and _needs_whole_numbers(study, inner):
            raise UsageError(f"{searched.key} is a whole number: write int(interval(LOW,HIGH)).")
    ends = [[override] for searched in study.ranges for override in searched.extremes()]
    checking.check(study.job(chosen) for chosen in [[], *ends])
    folder, settings = study.folder, study.settings
    say(f"Searching {shlex.join(study.record['ranges'])}")
    if is_dry_run:
        say(f"{settings.trials} trials of {settings.seeds} seeds, all valid. Nothing was run.")
        return

    from rlx.tuning.search import Search  # Imports Optuna.

    where = shlex.quote(str(folder.path))
    say(f"Study of {settings.trials} trials in {folder.path}")
    with folder.locked(), catching_signals() as stop:
        study.record["module_folders"] = module_folders()
        repair.discard_damaged_record(folder)
        folder.write_record(study.record)
        with (
            closing(ProgressTable(folder.path.name)) as table,
            closing(Search(study, table)) as search,
        ):
            search.run(stop)
            best = None if stop.signal else search.best()
        if best is not None:
            number, score, chosen = best
            write_config(folder.path / "best.yaml", launch.pinned(study.job(chosen).values))
            result = search.objective.describe(score)
            print(f"\nBest: trial {number}, with {result} on its own seeds: {shlex.join(chosen)}")
            if settings.rescore:
                _rescore(study, number, chosen, search.objective, stop)
    if stop.signal:
        say(f"To continue: rlx resume {where}")
        stop.exit_if_signalled()
    say(f"To train with the best settings: rlx train --config-dir {where} --config-name best")


def _needs_whole_numbers(study: Study, override: str) -> bool:
    try:
        checking.check([study.job([override])])
    except UsageError as error:
        return "valid integer" in str(error)
    return False


def _rescore(
    study: Study, number: int, chosen: Sequence[str], objective: "Objective", stop: StopRequest
) -> None:
    """The best of many noisy scores is too high, so it is measured again, beside the start."""
    settings, path = study.settings, Path(study.folder.path, f"rescore-{number}")
    jobs = {"best": study.job(chosen), "start": study.job([])}
    tasks = [
        study.task(_named(job, name), index, name, f"{name} settings")
        for index in range(settings.seeds, settings.seeds + settings.rescore)
        for name, job in jobs.items()
    ]
    say(f"Scoring the best and the starting settings on {settings.rescore} fresh seeds.")
    record = sweep.new_record(study.record["command"], tasks, settings.jobs)
    table = sweep.run(sweep.SweepFolder(path), record, stop)
    if not stop.signal:
        print_tables(compare([path]))
        for name in jobs if settings.reach is not None else ():
            runs = [RunFolder(path / task.name) for task in tasks if task.name.startswith(name)]
            scores = [
                objective.score(list(run.metrics.rows())) for run in runs if _is_finished(run)
            ]
            if scores:
                print(f"The median of the {name} settings: {objective.describe(median(scores))}")
        sweep.require_no_failure(table)


def _is_finished(run: RunFolder) -> bool:
    return run.exists() and run.record()["status"] == "finished"


def _named(job: Job, name: str) -> Job:
    """Reports label a group by its algorithm's name."""
    label = f"{job.values['algo']['name']} ({name})"
    return replace(job, values=merged(job.values, {"algo": {"name": label}}))
