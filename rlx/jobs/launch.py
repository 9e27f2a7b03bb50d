"""Decides whether a command starts a run, continues one, or forks one."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from rlx.config import overrides
from rlx.config.compose import Job
from rlx.config.files import write_config
from rlx.config.presets import in_effect
from rlx.core.run_config import NO_ENV, RunConfig
from rlx.envs.names import exact_id
from rlx.jobs import records, user_code
from rlx.jobs.changes import check_changes, stays_finished
from rlx.jobs.plan import Caller, Plan, Run
from rlx.jobs.run_loggers import complete_wandb
from rlx.jobs.source_settings import fitted, source_config
from rlx.jobs.spellings import check_spellings
from rlx.jobs.stored_config import as_overrides, require_same_config, saved_config
from rlx.runs.checkpoints import Checkpoint
from rlx.runs.folder import RunFolder
from rlx.runs.lookup import find_checkpoint, is_checkpoint, not_a_run
from rlx.runs.salvage import with_intact_weights
from rlx.utils.errors import UsageError, say
from rlx.utils.nested import differing_keys, dotted, merged

_TO_GO_ON = {  # By what finished the run.
    None: "A larger steps= extends it.",
    "eval.stop_at": "It reached eval.stop_at. A higher one, or null, lets it go on.",
    "callback": "A callback ended it. init_from=RUN starts a new run from its weights.",
}


def start(job: Job, caller: Caller) -> Run:
    """Run `job`; or continue it, if its folder holds it already."""
    folder = RunFolder(job.folder)
    if folder.holds_run():
        with folder.locked():
            record = records.read_or_rebuild(folder)
        began_with, typed_then = record["started_with"], shlex.split(record["command"])
        values = pinned(fitted(job, began_with))  # Its source may be gone by now.
        require_same_config(began_with, values, folder, as_overrides(job), typed_then)
        return _continue(folder, (), caller)
    fitting = fitted(job, source_config(job))
    values = pinned(fitting)
    folder.require_unused()
    if not caller.is_job:  # A sweep has checked its jobs.
        check_spellings(values["env"], job.overrides)
        if notice := preset_notice(replace(job, preset=in_effect(job.preset, fitting))):
            say(notice)
    if keys := differing_keys(job.values, fitting):
        say(f"As in the run of init_from: {_as_typed({k: dotted(values)[k] for k in keys})}.")
    return _execute(
        Plan(values, folder, is_new=True, typed=overrides.keys_of(job.overrides)), caller
    )


def preset_notice(job: Job) -> str | None:
    preset, name, algo = job.preset, job.values["preset"], job.values["algo"]["name"]
    has_its_buffer = bool(preset.buffer and job.values["buffer"].get("strategy"))
    settings = f"buffer={preset.buffer} " * has_its_buffer + _as_typed(preset.settings)
    if preset.owner is None:
        if not preset.is_fallback or job.values["env"]["id"] == NO_ENV:
            return None
        general = f"the general defaults, {settings}" if settings else "its recipe's settings"
        return f"algo={algo} is untuned for {job.values['env']['id']}, and has {general}."
    if not settings:
        return None
    origin = "" if preset.owner == algo else f", from {preset.owner},"
    untested = f" They are those of {preset.untested}, and untested in rlx." * bool(preset.untested)
    other = "preset=none gives the general defaults instead"
    return f"preset={name}{origin} applies {settings} ({other}).{untested}"


def _as_typed(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}".replace(" ", "") for key, value in settings.items())


def values_of(job: Job) -> dict[str, Any]:
    """The config that a new run of `job` stores."""
    return pinned(fitted(job, source_config(job)))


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
        return _fork(checkpoint, changes, caller, elsewhere, owner.checkpoints)
    if not is_checkpoint(path):
        raise not_a_run(path)
    owner = RunFolder(path.parent.parent)
    is_latest = owner.steps() and path == owner.checkpoint_path(owner.steps()[-1])
    if is_latest and owner.exists() and elsewhere is None:
        return _continue(owner, changes, caller)
    return _fork(with_intact_weights(path), changes, caller, elsewhere, path)


def pinned(values: Mapping[str, Any]) -> dict[str, Any]:
    """The config with the env's exact id, so that it means the same after an upgrade; and with
    the teacher's algorithm as an empty `algo.student`, so that the run loads without it."""
    env_id = exact_id(str(values["env"]["id"]), str(values["env"]["backend"]).lower())
    changes: dict[str, Any] = {"env": {"id": env_id}}
    if values["algo"].get("student", "") is None and values["teacher"] is not None:
        teacher = find_checkpoint(Path(str(values["teacher"]))).state()["config"]["algo"]
        changes["algo"] = {"student": teacher.get("student") or teacher}
    return merged(values, changes)


def _continue(folder: RunFolder, changes: Sequence[str], caller: Caller) -> Run:
    where = shlex.quote(str(folder.path))
    with folder.locked(f" To continue elsewhere: rlx resume {where} hydra.run.dir=NEW_FOLDER"):
        record = records.read_or_rebuild(folder)
        saved = saved_config(folder, record, caller)
        if not folder.config_file.exists():
            write_config(folder.config_file, saved)
        values, typed = with_changes(saved, changes), overrides.keys_of(changes)
        steps = RunConfig.parse(values).steps
        is_early = stays_finished(record.get("finished_by"), record["config"], values)
        is_spent = record["budget"] <= steps <= record["step"]
        is_done = record["status"] == "finished" and (is_early or is_spent)
        # If the last weights are damaged, the last part is trained again.
        if is_done and (
            (latest := folder.latest_weights()) is None or latest.step >= record["step"]
        ):
            advice = _TO_GO_ON[record["finished_by"] if is_early else None]
            say(f"{folder.path} finished at step {record['step']:,}. {advice}")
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
        if checkpoint is None and record["status"] == "finished":
            problem = f"{folder.path} had finished, and its checkpoints are gone."
            problem += " Move it away, and its sweep trains it again." * caller.is_job
            raise UsageError(f"{problem} {folder.advice_on_starting_over()}")
        if checkpoint is None:
            say("There is no checkpoint yet, so the run starts again.")
        return _execute(Plan(values, folder, False, checkpoint, typed), caller)


def _fork(
    checkpoint: Checkpoint,
    changes: Sequence[str],
    caller: Caller,
    folder: RunFolder | None,
    named: Path,
) -> Run:
    """`named` is the checkpoint that the user named, or the folder of all of a run's."""
    if folder and folder.holds_run():  # As when a scheduler repeats the command.
        if Path(folder.record().get("forked_from", "")).is_relative_to(named):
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
    values, typed = with_changes(state["config"], changes), overrides.keys_of(changes)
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
    values = overrides.with_nulls(overrides.apply(saved, changes), overrides.keys_of(changes))
    check_changes(saved, values)
    return values


def _execute(plan: Plan, caller: Caller) -> Run:
    from rlx.jobs.execute import execute  # Imports torch, which no typo should have to wait for.

    return execute(plan, caller)
