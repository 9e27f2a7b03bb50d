"""Decides whether a command starts a run, continues one, or forks one."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from rlx.config import overrides
from rlx.config.compose import Job
from rlx.config.files import read_config, write_config
from rlx.core.run_config import RunConfig
from rlx.envs.names import resolve
from rlx.jobs import records, user_code
from rlx.jobs.changes import check_changes
from rlx.jobs.plan import Caller, Plan, Run
from rlx.jobs.run_loggers import complete_wandb
from rlx.jobs.spellings import check_spellings
from rlx.runs.checkpoints import Checkpoint
from rlx.runs.folder import Folder, RunFolder
from rlx.runs.lookup import find_checkpoint, find_user_code, is_checkpoint, not_a_run
from rlx.runs.salvage import with_intact_weights
from rlx.runs.upgrade import old_values, upgraded
from rlx.utils.errors import UsageError, say, with_progress
from rlx.utils.nested import dotted, merged, same, without

_MOST_DRY_RUNS = 40


def start(job: Job, caller: Caller) -> Run:
    """Run `job`; or continue it, if its folder holds it already."""
    folder, values = RunFolder(job.folder), pinned(job.values)
    if folder.holds_run():
        with folder.locked():
            began_with = records.read_or_rebuild(folder)["started_with"]
        require_same_config(began_with, values, folder, job.overrides)
        return _continue(folder, (), caller)
    folder.require_unused()
    if not caller.is_job:  # A sweep has checked its jobs.
        check_spellings(values["env"], job.overrides)
    if job.tuned:
        say(preset_notice(job))
    return _execute(Plan(values, folder, is_new=True, typed=_keys(job.overrides)), caller)


def check(jobs: Iterable[Job], runs_here: bool = True) -> None:
    """Refuse now whatever one of `jobs` would refuse at its start. Nothing is written.

    Each job's values are checked. Of very many different jobs, only some are built too.
    """
    from rlx.jobs.execute import check_settings, dry_run  # Imports torch.

    unlike = {repr(job.values | {"seed": None}): job for job in reversed(list(jobs))}
    distinct = list(reversed(unlike.values()))
    built = {id(job) for job in _worth_building(distinct)}
    for job in with_progress(distinct, "Checked", "different jobs"):
        values = pinned(job.values)
        try:
            if id(job) in built:
                check_spellings(values["env"], job.overrides)
                plan = Plan(values, RunFolder(job.folder), True, typed=_keys(job.overrides))
                dry_run(plan, runs_here)
            else:
                check_settings(values)
        except UsageError as error:
            raise UsageError(f"{error}\nThis is the job with {' '.join(job.overrides)}") from None


def _worth_building(jobs: Sequence[Job]) -> Sequence[Job]:
    """Jobs that between them have each value, or for a number its lowest and highest."""
    if len(jobs) <= _MOST_DRY_RUNS:
        return jobs
    having: dict[tuple[str, str], tuple[Any, int]] = {}
    for index, job in enumerate(jobs):
        for key, value in dotted(without(job.values, "seed")).items():
            if type(value) in (int, float):
                having[key, "low"] = min(having.get((key, "low"), (value, index)), (value, index))
                having[key, "high"] = min(
                    having.get((key, "high"), (-value, index)), (-value, index)
                )
            else:
                having.setdefault((key, repr(value)), (value, index))
    return [jobs[index] for index in sorted({index for _, index in having.values()})][
        :_MOST_DRY_RUNS
    ]


def preset_notice(job: Job) -> str:
    settings = " ".join(f"{k}={v}".replace(" ", "") for k, v in job.tuned.items())
    return f"preset={job.values['preset']} applies {settings} (preset=none leaves them out)."


def resume(path: Path, changes: Sequence[str], caller: Caller) -> Run:
    """Continue the run or the checkpoint at `path`."""
    path = Path(os.path.abspath(path.expanduser()))  # noqa: PTH100 (resolve would follow links)
    places, changes = overrides.take(changes, "hydra")
    elsewhere = RunFolder(overrides.run_folder(places)) if places else None
    if RunFolder(path).holds_run():
        owner = RunFolder(path)
        if elsewhere is None or elsewhere.path.resolve() == path.resolve():
            return _continue(owner, changes, caller)
        if (checkpoint := owner.latest_intact()) is None:
            raise UsageError(f"{path} has no checkpoint to fork. {owner.advice_on_starting_over()}")
        return _fork(checkpoint, changes, caller, elsewhere)
    if not is_checkpoint(path):
        raise not_a_run(path)
    owner = RunFolder(path.parent.parent)
    is_latest = owner.steps() and path == owner.checkpoint_path(owner.steps()[-1])
    if is_latest and owner.exists() and elsewhere is None:
        return _continue(owner, changes, caller)
    return _fork(with_intact_weights(path), changes, caller, elsewhere)


def pinned(values: Mapping[str, Any]) -> dict[str, Any]:
    """The config with the env's exact id, so that it means the same after an upgrade; and with
    the teacher's algorithm as an empty `algo.student`, so that the run loads without it."""
    changes: dict[str, Any] = {"env": {"id": resolve(str(values["env"]["id"]))[0]}}
    if values["algo"].get("student", "") is None and values["teacher"] is not None:
        teacher = find_checkpoint(Path(str(values["teacher"]))).state()["config"]["algo"]
        changes["algo"] = {"student": teacher.get("student") or teacher}
    return merged(values, changes)


def _continue(folder: RunFolder, changes: Sequence[str], caller: Caller) -> Run:
    where = shlex.quote(str(folder.path))
    with folder.locked(f" To continue elsewhere: rlx resume {where} hydra.run.dir=NEW_FOLDER"):
        record = records.read_or_rebuild(folder)
        saved = _saved_config(folder, record, caller)
        values, typed = with_changes(saved, changes), _keys(changes)
        steps = RunConfig.parse(values).steps
        is_done = record["status"] == "finished" and record["budget"] <= steps <= record["step"]
        # If the last weights are damaged, the last part is trained again.
        if is_done and (
            (latest := folder.latest_weights()) is None or latest.step >= record["step"]
        ):
            say(f"{folder.path} finished at step {record['step']:,}. A larger steps= extends it.")
            if record.get("metrics_checksum") not in (None, folder.metrics.checksum()):
                say(f"{folder.metrics.path} is damaged: some of its rows are missing or changed.")
            if is_asked_for := any(key.startswith("wandb.") for key in typed):
                kept = saved | {"wandb": values["wandb"]}
                folder.update_record(config=kept)
                write_config(folder.config_file, kept)
            complete_wandb(folder, values, is_asked_for)
            return Run(folder.path, "finished", record["step"])
        folder.recover()
        checkpoint = folder.latest_intact()
        if checkpoint is None and record["status"] == "finished" and folder.best.exists():
            problem = f"{folder.path} had finished, and its checkpoints are gone."
            raise UsageError(f"{problem} {folder.advice_on_starting_over()}")
        if checkpoint is None:
            say("There is no checkpoint yet, so the run starts again.")
        return _execute(Plan(values, folder, False, checkpoint, typed), caller)


def _saved_config(folder: RunFolder, record: dict[str, Any], caller: Caller) -> dict[str, Any]:
    """config.yaml, which the user may have edited. A kill can leave run.json without it."""
    file, stored = folder.config_file, record["config"]
    if caller.is_job:  # Its sweep has named the modules.
        find_user_code(record)
    else:
        user_code.open_stored(record, stored)
    try:
        values = upgraded(read_config(file)) if file.exists() else stored
        RunConfig.parse(values)
        if same(_as_in_old_record(values), stored):
            return values
        edited = check_changes(stored, values)
    except UsageError as error:
        commands = f"rm {shlex.quote(str(file))} && rlx resume {shlex.quote(str(folder.path))}"
        raise UsageError(
            f"{error}\nThe cause is in {file}. Correct it, or return to the run's stored settings: "
            f"{commands}"
        ) from None
    before, now = dotted(stored), dotted(values)
    for key in edited:
        say(f"{file.name} has changed {key} from {before.get(key)} to {now.get(key)}.")
    return values


def _as_in_old_record(values: Mapping[str, Any]) -> Any:
    """The records of rlx 0.1 turned every key into a string."""
    return json.loads(json.dumps(values, default=str, skipkeys=True))


def _fork(
    checkpoint: Checkpoint, changes: Sequence[str], caller: Caller, folder: RunFolder | None
) -> Run:
    if folder and folder.holds_run():  # As when a scheduler repeats the command.
        if folder.record().get("forked_from", "").startswith(str(checkpoint.path.parent)):
            return _continue(folder, changes, caller)
        folder.require_unused()
    state = checkpoint.state()
    if "trainer" not in state:
        owner = RunFolder(checkpoint.path.parent)
        like_it = ["--config-dir", str(owner.path), "--config-name", "config"] * owner.exists()
        command = shlex.join(["rlx", "train", *like_it, f"init_from={checkpoint.path}"])
        raise UsageError(
            f"{checkpoint.path} holds a policy alone, and cannot resume. "
            f"To start a new run from it: {command}"
        )
    user_code.open_stored(state, state["config"])
    values, typed = with_changes(state["config"], changes), _keys(changes)
    return _execute(Plan(values, folder or _beside(checkpoint), True, checkpoint, typed), caller)


def _beside(checkpoint: Checkpoint) -> RunFolder:
    """A new folder for a fork, next to the run that it is from."""
    owner = RunFolder(checkpoint.path.parent.parent)
    origin = owner.path if checkpoint.path.parent == owner.checkpoints else checkpoint.path
    if not os.access(origin.parent, os.W_OK):
        raise UsageError(
            f"Cannot write to {origin.parent}. To fork elsewhere: rlx resume "
            f"{shlex.quote(str(checkpoint.path))} hydra.run.dir=NEW_FOLDER"
        )
    stem = f"{origin.name}-from-{checkpoint.step}"
    paths = (origin.with_name(stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return RunFolder(next(path for path in paths if not path.exists()))


def with_changes(saved: Mapping[str, Any], changes: Sequence[str]) -> dict[str, Any]:
    """A run's config after a resume's overrides, if it may have them."""
    values = overrides.with_nulls(overrides.apply(saved, changes), _keys(changes))
    check_changes(saved, values)
    return values


def _keys(texts: Sequence[str]) -> frozenset[str]:
    return frozenset(text.lstrip("+~").partition("=")[0] for text in map(overrides.expand, texts))


def require_same_config(
    saved: Mapping[str, Any], values: Mapping[str, Any], folder: Folder, typed: Sequence[str]
) -> None:
    """`typed` has the overrides that `values` came from."""
    before, now = dotted(saved), dotted(values)
    # A key that only one side has came with another release, unless it is in an open mapping.
    open_keys = {k for k in before.keys() ^ now.keys() if k.startswith(overrides.OPEN_MAPPINGS)}
    keys = sorted((before.keys() & now.keys()) | open_keys)
    typed_keys = _keys(typed)
    # W&B's keys follow environment variables, and the run keeps those that it began with.
    # rlx 0.1 stored a name such as 1.10 as a number.
    set_anew = {key for key in typed_keys if type(before.get(key)) not in (int, float)}
    keys = [key for key in keys if not key.startswith("wandb.") or key in set_anew]
    # A key that came after the run began keeps its old value, whatever its default is.
    kept = old_values(saved).keys() - typed_keys
    keys = [key for key in keys if key not in kept]
    old_form = dotted(_as_in_old_record(values))
    if differing := [
        k for k in keys if not any(same(before.get(k), x.get(k)) for x in (now, old_form))
    ]:
        lines = [f"  {k}: {before.get(k)} there, {now.get(k)} here" for k in differing[:8]]
        problem = f"{folder.path} holds a {folder.kind} with another config."
        where = shlex.quote(str(folder.path))
        advice = f"Choose another folder, or change this one: rlx resume {where} KEY=VALUE"
        raise UsageError("\n".join([problem, *lines, advice]))


def _execute(plan: Plan, caller: Caller) -> Run:
    from rlx.jobs.execute import execute  # Imports torch, which no typo should have to wait for.

    return execute(plan, caller)
