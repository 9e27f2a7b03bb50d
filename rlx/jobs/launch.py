"""Decides whether a command starts a run, continues one, or forks one."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from rlx.config import overrides
from rlx.config.compose import Job
from rlx.config.files import read_config, write_config
from rlx.core.run_config import RunConfig
from rlx.envs.names import resolve
from rlx.jobs.changes import check_changes
from rlx.jobs.plan import Caller, Plan, Run
from rlx.jobs.run_loggers import complete_wandb
from rlx.runs.checkpoints import Checkpoint
from rlx.runs.folder import Folder, RunFolder
from rlx.runs.lookup import find_checkpoint, find_user_code, not_a_run
from rlx.runs.upgrade import old_values, upgraded
from rlx.utils.errors import UsageError, say
from rlx.utils.nested import dotted, merged


def start(job: Job, caller: Caller) -> Run:
    """Run `job`; or continue it, if its folder holds it already."""
    folder, values = RunFolder(job.folder), pinned(job.values)
    if folder.exists():
        require_same_config(folder.record()["started_with"], values, folder, job.overrides)
        return _continue(folder, (), caller)
    folder.require_unused()
    if job.tuned:
        say(preset_notice(job))
    return _execute(Plan(values, folder, is_new=True, typed=_keys(job.overrides)), caller)


def check(jobs: Iterable[Job], runs_here: bool = True) -> None:
    """Refuse now whatever one of `jobs` would refuse at its start. Nothing is written."""
    from rlx.jobs.execute import dry_run  # Imports torch.

    unlike = {repr(job.values | {"seed": None}): job for job in reversed(list(jobs))}
    for job in reversed(unlike.values()):
        plan = Plan(pinned(job.values), RunFolder(job.folder), True, typed=_keys(job.overrides))
        try:
            dry_run(plan, runs_here)
        except UsageError as error:
            raise UsageError(f"{error}\nThis is the job with {' '.join(job.overrides)}") from None


def preset_notice(job: Job) -> str:
    settings = " ".join(f"{k}={v}".replace(" ", "") for k, v in job.tuned.items())
    return f"preset={job.values['preset']} applies {settings} (preset=none leaves them out)."


def resume(path: Path, changes: Sequence[str], caller: Caller) -> Run:
    """Continue the run or the checkpoint at `path`."""
    path = Path(os.path.abspath(path.expanduser()))  # noqa: PTH100 (resolve would follow links)
    if RunFolder(path).exists():
        return _continue(RunFolder(path), changes, caller)
    if not (path / "manifest.json").exists():
        raise not_a_run(path)
    owner = RunFolder(path.parent.parent)
    if owner.exists() and owner.steps() and path == owner.checkpoint_path(owner.steps()[-1]):
        return _continue(owner, changes, caller)
    return _fork(Checkpoint(path), changes, caller)


def pinned(values: Mapping[str, Any]) -> dict[str, Any]:
    """The config with the env's exact id, so that it means the same after an upgrade; and with
    the teacher's algorithm as an empty `algo.student`, so that the run loads without it."""
    changes: dict[str, Any] = {"env": {"id": resolve(str(values["env"]["id"]))[0]}}
    if values["algo"].get("student", "") is None and values["teacher"] is not None:
        teacher = find_checkpoint(Path(str(values["teacher"]))).state()["config"]["algo"]
        changes["algo"] = {"student": teacher.get("student") or teacher}
    return merged(values, changes)


def _continue(folder: RunFolder, changes: Sequence[str], caller: Caller) -> Run:
    with folder.locked():
        record = folder.record()
        find_user_code(record)
        # run.json is written first, so a kill can leave it alone in the folder.
        has_file = folder.config_file.exists()
        saved = upgraded(read_config(folder.config_file)) if has_file else record["started_with"]
        values, typed = with_changes(saved, changes), _keys(changes)
        steps = RunConfig.parse(values).steps
        if record["status"] == "finished" and record["budget"] <= steps <= record["step"]:
            say(f"{folder.path} finished at step {record['step']:,}. A larger steps= extends it.")
            if is_asked_for := any(key.startswith("wandb.") for key in typed):
                kept = saved | {"wandb": values["wandb"]}
                folder.update_record(config=kept)
                write_config(folder.config_file, kept)
            complete_wandb(folder, values, is_asked_for)
            return Run(folder.path, "finished", record["step"])
        folder.recover()
        checkpoint = folder.latest_intact()
        if checkpoint is None:
            say("There is no checkpoint yet, so the run starts again.")
        return _execute(Plan(values, folder, False, checkpoint, typed), caller)


def _fork(checkpoint: Checkpoint, changes: Sequence[str], caller: Caller) -> Run:
    checkpoint.verify()
    state = checkpoint.state()
    if "trainer" not in state:
        raise UsageError(
            f"{checkpoint.path} holds a policy alone, and cannot resume. "
            f"To start a new run from it: rlx train init_from={checkpoint.path}"
        )
    owner = RunFolder(checkpoint.path.parent.parent)
    beside = owner.path if checkpoint.path.parent == owner.checkpoints else checkpoint.path
    find_user_code(state)
    values, typed = with_changes(state["config"], changes), _keys(changes)
    stem = f"{beside.name}-from-{checkpoint.step}"
    paths = (beside.with_name(stem if n == 1 else f"{stem}-{n}") for n in count(1))
    folder = RunFolder(next(path for path in paths if not path.exists()))
    return _execute(Plan(values, folder, True, checkpoint, typed), caller)


def with_changes(saved: Mapping[str, Any], changes: Sequence[str]) -> dict[str, Any]:
    """A run's config after a resume's overrides, if it may have them."""
    values = overrides.apply(saved, changes)
    check_changes(saved, values)
    return values


def _keys(texts: Sequence[str]) -> frozenset[str]:
    return frozenset(override.key_or_group for override in overrides.parse(texts))


def require_same_config(
    saved: Mapping[str, Any], values: Mapping[str, Any], folder: Folder, typed: Sequence[str]
) -> None:
    """`typed` has the overrides that `values` came from."""
    before, now = dotted(saved), dotted(json.loads(json.dumps(values)))
    # A key that only one side has came with another release, unless it is in an open mapping.
    open_keys = {k for k in before.keys() ^ now.keys() if k.startswith(("env.kwargs", "eval.env"))}
    keys = sorted((before.keys() & now.keys()) | open_keys)
    typed_keys = _keys(typed)
    # W&B's keys follow environment variables, and the run keeps those that it began with.
    # rlx 0.1 stored a name such as 1.10 as a number.
    set_anew = {key for key in typed_keys if type(before.get(key)) not in (int, float)}
    keys = [key for key in keys if not key.startswith("wandb.") or key in set_anew]
    # A key that came after the run began keeps its old value, whatever its default is.
    kept = old_values(saved).keys() - typed_keys
    keys = [key for key in keys if key not in kept]
    if differing := [k for k in keys if before.get(k) != now.get(k)]:
        lines = [f"  {k}: {before.get(k)} there, {now.get(k)} here" for k in differing[:8]]
        problem = f"{folder.path} holds a {folder.kind} with another config."
        advice = f"Choose another folder, or change this one: rlx resume {folder.path} KEY=VALUE"
        raise UsageError("\n".join([problem, *lines, advice]))


def _execute(plan: Plan, caller: Caller) -> Run:
    from rlx.jobs.execute import execute  # Imports torch, which no typo should have to wait for.

    return execute(plan, caller)
