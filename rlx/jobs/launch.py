"""Decides whether a command starts a run, continues one, or forks one."""

import json
import os
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from rlx.config import overrides
from rlx.config.compose import Job
from rlx.config.files import read_config
from rlx.core.errors import UsageError, say
from rlx.core.imports import search_folder
from rlx.core.nested import dotted, merged
from rlx.core.run_config import RunConfig
from rlx.envs.names import resolve
from rlx.jobs.changes import check_changes
from rlx.jobs.plan import Caller, Plan, Run
from rlx.trainer.checkpoints import Checkpoint
from rlx.trainer.folder import RunFolder


def start(job: Job, caller: Caller) -> Run:
    """Run `job`; or continue it, if its folder holds it already."""
    folder, values = RunFolder(job.folder), pinned(job.values)
    if folder.is_run():
        _require_same_config(folder, values)
        return _continue(folder, (), caller)
    folder.require_unused()
    if job.tuned:
        settings = " ".join(f"{k}={v}".replace(" ", "") for k, v in job.tuned.items())
        say(f"preset={values['preset']} applies {settings} (preset=none leaves them out).")
    typed = frozenset(o.key_or_group for o in overrides.parse(job.overrides))
    return _execute(Plan(values, folder, is_new=True, typed=typed), caller)


def resume(path: Path, changes: Sequence[str], caller: Caller) -> Run:
    """Continue the run or the checkpoint at `path`."""
    path = Path(os.path.abspath(path.expanduser()))  # noqa: PTH100 (resolve would follow links)
    if RunFolder(path).is_run():
        return _continue(RunFolder(path), changes, caller)
    if not (path / "manifest.json").exists():
        raise not_a_run(path)
    owner = RunFolder(path.parent.parent)
    if owner.is_run() and owner.steps() and path == owner.checkpoint_path(owner.steps()[-1]):
        return _continue(owner, changes, caller)
    return _fork(Checkpoint(path), changes, caller)


def pinned(values: Mapping[str, Any]) -> dict[str, Any]:
    """The config with the env's exact id, so that it means the same after an upgrade."""
    return merged(values, {"env": {"id": resolve(str(values["env"]["id"]))[0]}})


def not_a_run(path: Path) -> UsageError:
    if not path.exists():
        return UsageError(f"There is no {path}. `rlx list runs` shows the runs under outputs/.")
    inside = sorted(str(file.parent) for file in path.glob("*/run.json"))
    hint = f" It holds {len(inside)}, such as {inside[0]}." if inside else ""
    return UsageError(f"{path} is neither a run nor a checkpoint.{hint}")


def find_user_code(record: Mapping[str, Any]) -> None:
    """Look for the run's own modules where they were when it started, too."""
    search_folder(Path.cwd())
    for name in record.get("module_folders", ()):
        search_folder(Path(name))


def _continue(folder: RunFolder, changes: Sequence[str], caller: Caller) -> Run:
    with folder.locked():
        record = folder.record()
        find_user_code(record)
        # run.json is written first, so a kill can leave it alone in the folder.
        has_file = folder.config_file.exists()
        saved = read_config(folder.config_file) if has_file else record["started_with"]
        values, typed = _changed(saved, changes)
        steps = RunConfig.parse(values).steps
        if record["status"] == "finished" and record["budget"] <= steps <= record["step"]:
            say(f"{folder.path} finished at step {record['step']:,}. A larger steps= extends it.")
            return Run(folder.path, "finished", record["step"])
        folder.recover()
        checkpoint = folder.latest_whole()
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
    values, typed = _changed(state["config"], changes)
    stem = f"{beside.name}-from-{checkpoint.step}"
    paths = (beside.with_name(stem if n == 1 else f"{stem}-{n}") for n in count(1))
    folder = RunFolder(next(path for path in paths if not path.exists()))
    return _execute(Plan(values, folder, True, checkpoint, typed), caller)


def _changed(
    saved: Mapping[str, Any], changes: Sequence[str]
) -> tuple[dict[str, Any], frozenset[str]]:
    values = overrides.apply(saved, changes)
    check_changes(saved, values)
    return values, frozenset(o.key_or_group for o in overrides.parse(changes))


def _require_same_config(folder: RunFolder, values: Mapping[str, Any]) -> None:
    before, now = dotted(folder.record()["started_with"]), dotted(json.loads(json.dumps(values)))
    # A key that only one side has came with another release, unless it is in an open mapping.
    open_keys = {k for k in before.keys() ^ now.keys() if k.startswith(("env.kwargs", "eval.env"))}
    keys = sorted((before.keys() & now.keys()) | open_keys)
    differing = [k for k in keys if before.get(k) != now.get(k)]
    if differing:
        lines = [f"  {k}: {before.get(k)} there, {now.get(k)} here" for k in differing[:8]]
        advice = (
            f"Choose another hydra.run.dir, or change that run: rlx resume {folder.path} KEY=VALUE"
        )
        raise UsageError(
            "\n".join([f"{folder.path} holds a run with another config.", *lines, advice])
        )


def _execute(plan: Plan, caller: Caller) -> Run:
    from rlx.jobs.execute import execute  # Imports torch, which no typo should have to wait for.

    return execute(plan, caller)
