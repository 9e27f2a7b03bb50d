"""Makes a run's record, run.json: for a new run, or again after it was damaged."""

import copy
import secrets
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from rlx.config.files import read_config
from rlx.core.run_config import RunConfig
from rlx.runs.checkpoints import FORMAT_VERSION
from rlx.runs.folder import DamagedRecord, RunFolder
from rlx.runs.upgrade import upgraded
from rlx.utils.errors import UsageError, say
from rlx.utils.files import set_aside
from rlx.utils.imports import module_folders
from rlx.utils.version import __version__

# The keys that a checkpoint could not give back otherwise, so that each holds a copy of them.
_HISTORY = ("command", "started", "git_commit", "wandb_id", "swept", "resumes", "started_with")
_HISTORY_OF_SOME = ("forked_from", "forked_at", "code", "parent")


def new_record(values: dict[str, Any], command: str) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "status": "running",
        "command": command,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "git_commit": _git_commit(),
        "wandb_id": secrets.token_hex(6),
        "swept": "",
        "resumes": [],
        "module_folders": module_folders(),
        "started_with": values,
    }


def history_of(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: record[key] for key in (*_HISTORY, *_HISTORY_OF_SOME) if key in record}


def describe_parent(state: Mapping[str, Any], step: int) -> dict[str, Any]:
    """What a report needs to know of the run that saved `state`, even once that run is gone."""
    config, history = copy.deepcopy(state["config"]), state.get("record", {})
    if "trainer" not in state:
        checkpoint: int | str = "best"
    else:
        is_last = step >= RunConfig.parse(config).steps or state["trainer"].get("finished_by")
        checkpoint = "last" if is_last else step
    kept = ("started_with", "resumes", "forked_at", "parent")
    own = {"config": config, "started_with": config, "resumes": [], "sources": state["sources"]}
    return own | {key: history[key] for key in kept if key in history} | {"checkpoint": checkpoint}


def read_or_rebuild(folder: RunFolder) -> dict[str, Any]:
    """Call it with the lock held."""
    try:
        record = folder.record(must_be_intact=True)
        if not record.keys() >= {"budget", "wandb_id", "eager_steps", "versions"}:
            raise DamagedRecord(f"{folder.record_file} is damaged.")
    except DamagedRecord as error:
        folder.recover()
        record = _rebuilt(folder, error)
        kept = set_aside(folder.record_file, "damaged") if folder.exists() else None
        folder.write_record(record)
        say(f"{error} It has been rebuilt." + f" The old one is now {kept}." * bool(kept))
        return folder.record()
    return record


def _rebuilt(folder: RunFolder, damage: DamagedRecord) -> dict[str, Any]:
    if checkpoint := folder.latest_weights():
        state, step = checkpoint.state(), checkpoint.step
    else:
        try:
            RunConfig.parse(values := upgraded(read_config(folder.config_file)))
        except UsageError:
            raise UsageError(
                f"{damage} There is no checkpoint or config to rebuild it from. Choose another "
                "hydra.run.dir."
            ) from None
        runtime = {"eager_steps": [], "versions": {"rlx": __version__}}
        state, step = {"config": values, "runtime": runtime}, 0
    now = {"status": "stopped", "step": step, "budget": RunConfig.parse(state["config"]).steps}
    saved = {key: state[key] for key in ("config", "module_folders", "sources") if key in state}
    return (
        new_record(state["config"], "") | state.get("record", {}) | state["runtime"] | saved | now
    )


def _git_commit() -> str | None:
    """The commit of the working directory, which is where the user's own code is."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return (
            subprocess.run(command, capture_output=True, text=True, timeout=5).stdout.strip()
            or None
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
