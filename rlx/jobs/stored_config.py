"""A stored config: how a resume reads it, and whether a repeated command still means it."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from rlx.config import overrides
from rlx.config.files import read_config
from rlx.core.run_config import RunConfig
from rlx.jobs import user_code
from rlx.jobs.changes import check_changes
from rlx.jobs.plan import Caller
from rlx.runs.folder import Folder, RunFolder
from rlx.runs.lookup import find_user_code
from rlx.runs.upgrade import old_values, upgraded
from rlx.utils.errors import UsageError, say
from rlx.utils.nested import dotted, same


def saved_config(folder: RunFolder, record: dict[str, Any], caller: Caller) -> dict[str, Any]:
    """config.yaml, which the user may have edited. A kill can leave run.json without it."""
    file, stored = folder.config_file, record["config"]
    is_old = str(record["versions"]["rlx"]).startswith("0.1.")
    if is_old and not file.exists() and (checkpoint := folder.latest_weights()):
        saved = checkpoint.state()["config"]  # The record has lost the types of these keys.
        stored = stored | {
            "env": saved["env"],
            "eval": stored["eval"] | {"env": saved["eval"]["env"]},
        }
    if caller.is_job:  # Its sweep has named the modules.
        find_user_code(record)
    else:
        user_code.open_stored(record, stored)
    try:
        values = upgraded(read_config(file)) if file.exists() else stored
        RunConfig.parse(values)
        comparable = _as_in_old_record(values)
        is_stored_so = same(_as_in_old_record(stored), stored)
        edited = check_changes(stored, comparable if is_stored_so else values)
    except UsageError as error:
        first_lines = "\n".join(str(error).splitlines()[:6])
        commands = f"rm {shlex.quote(str(file))} && rlx resume {shlex.quote(str(folder.path))}"
        raise UsageError(
            f"{first_lines}\nThe cause is in {file}. Correct it, or return to the run's stored "
            f"settings: {commands}"
        ) from None
    before, now = dotted(stored), dotted(values)
    for key in edited:
        say(f"{file.name} has changed {key} from {before.get(key)} to {now.get(key)}.")
    return values


def _as_in_old_record(values: Mapping[str, Any]) -> Any:
    """The records of rlx 0.1 turned every key into a string."""
    return json.loads(json.dumps(values, default=str, skipkeys=True))


def require_same_config(
    saved: Mapping[str, Any],
    values: Mapping[str, Any],
    folder: Folder,
    typed: Sequence[str],
    advice: str = "",
) -> None:
    if lines := differences(saved, values, typed):
        problem = f"{folder.path} holds a {folder.kind} with another config."
        where = shlex.quote(str(folder.path))
        advice += f"Choose another folder, or change this one: rlx resume {where} KEY=VALUE"
        raise UsageError("\n".join([problem, *lines[:8], advice]))


def differences(
    saved: Mapping[str, Any], values: Mapping[str, Any], typed: Sequence[str]
) -> list[str]:
    """A line for each key that differs. `typed` has the overrides that `values` came from."""
    before, now = dotted(saved), dotted(values)
    # A key that only one side has came with another release, unless it is in an open mapping.
    open_keys = {k for k in before.keys() ^ now.keys() if k.startswith(overrides.OPEN_MAPPINGS)}
    typed_keys = overrides.keys_of(typed)
    # Or it is typed: a class may have a key that its recipe does not list.
    added = {
        key
        for key in now.keys() - before.keys()
        if any(f"{key}.".startswith(f"{t}.") for t in typed_keys if "." in t)
    }
    keys = sorted((before.keys() & now.keys()) | open_keys | added)
    # W&B's keys follow environment variables, and the run keeps those that it began with.
    # rlx 0.1 stored a name such as 1.10 as a number.
    set_anew = {key for key in typed_keys if type(before.get(key)) not in (int, float)}
    keys = [key for key in keys if not key.startswith("wandb.") or key in set_anew]
    # A key that came after the run began keeps its old value, whatever its default is.
    kept = old_values(saved).keys() - typed_keys
    keys = [key for key in keys if key not in kept]
    old_form = dotted(_as_in_old_record(values))
    differing = [k for k in keys if not any(same(before.get(k), x.get(k)) for x in (now, old_form))]
    return [f"  {k}: {before.get(k)} there, {now.get(k)} here" for k in differing]
