"""A stored config: how a resume reads it, and whether a repeated command still means it."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from rlx.config import overrides, presets
from rlx.config.compose import Job
from rlx.config.files import read_config
from rlx.core.run_config import RunConfig
from rlx.jobs import user_code
from rlx.jobs.changes import check_changes
from rlx.jobs.plan import Caller
from rlx.runs.folder import Folder, RunFolder
from rlx.runs.lookup import find_user_code
from rlx.runs.upgrade import old_values, upgraded
from rlx.utils.errors import UsageError, say
from rlx.utils.nested import dotted, merged, nested, same, without

_CHOOSE_PRESET = "preset", "algo.name", "env.id"
# Defaults that have changed outside the presets' tables. The first three follow `env.num_envs`.
_OTHER_DEFAULTS = {"log.every", "eval.every", "checkpoint.every", "addon.rnd.coef"}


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
    typed_then: Sequence[str] | None = None,
    advice: str = "",
) -> None:
    if lines := differences(saved, values, typed, typed_then):
        problem = f"{folder.path} holds a {folder.kind} with another config."
        where = shlex.quote(str(folder.path))
        advice += f"Choose another folder, or change this one: rlx resume {where} KEY=VALUE"
        raise UsageError("\n".join([problem, *lines[:8], advice]))


def differences(
    saved: Mapping[str, Any],
    values: Mapping[str, Any],
    typed: Sequence[str],
    typed_then: Sequence[str] | None = None,
) -> list[str]:
    """A line for each key that differs.

    `typed` has the overrides that `values` came from, and `typed_then` those of `saved`, if they
    may be others.
    """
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
    kept = kept_values(saved, values, typed, typed_then)
    keys = [key for key in keys if key not in kept and key != "defaults_version"]
    old_form = dotted(_as_in_old_record(values))
    differing = [k for k in keys if not any(same(before.get(k), x.get(k)) for x in (now, old_form))]
    return [f"  {k}: {before.get(k)} there, {now.get(k)} here" for k in differing]


def kept_values(
    saved: Mapping[str, Any],
    values: Mapping[str, Any],
    typed: Sequence[str],
    typed_then: Sequence[str] | None = None,
) -> dict[str, Any]:
    """What a stored config keeps when its command is composed again, whatever today's defaults are.

    That is each key that came after it began; and if presets have changed since, what they set.
    """
    changeable = presets.all_keys() | _OTHER_DEFAULTS | {"defaults_version"}
    added, before = old_values(saved), dotted(saved)
    kept = without(added, *changeable)
    if _is_same_pair(saved, values):
        typed_then = typed if typed_then is None else typed_then
        others = tuple(f"{group}." for group in _changed_groups(typed, typed_then))
        keys = changeable & (before if _has_older_presets(saved, values) else added).keys()
        keys -= overrides.keys_of(typed_then)
        kept |= {key: before[key] for key in keys & before.keys() if not key.startswith(others)}
    return without(kept, *overrides.keys_of(typed))


def with_kept(
    saved: Mapping[str, Any],
    values: dict[str, Any],
    typed: Sequence[str],
    typed_then: Sequence[str] | None = None,
) -> dict[str, Any]:
    """`values`, for a new job that is to be like the stored one."""
    now, is_older = dotted(values), _has_older_presets(saved, values)
    for key, value in kept_values(saved, values, typed, typed_then).items():
        if now.get(key, value) != value:
            values = merged(values, nested(key, value))
    if is_older and "buffer" not in overrides.keys_of(typed):
        # A preset may choose another buffer now, which has further keys.
        added = {f"buffer.{key}" for key in values["buffer"].keys() - saved["buffer"].keys()}
        unasked = (key.removeprefix("buffer.") for key in added - overrides.keys_of(typed))
        values = values | {"buffer": without(values["buffer"], *unasked)}
    return values


def as_overrides(job: Job) -> list[str]:
    """Its own, and one with no value for each key of the presets that the user's files set."""
    in_files = (job.given or frozenset()) - overrides.keys_of(job.overrides)
    keys = in_files & presets.all_keys() if in_files else ()
    return [*job.overrides, *(f"{key}=" for key in keys)]


def _is_same_pair(saved: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    before, now = dotted(saved), dotted(values)
    return all(before[key] == now[key] for key in _CHOOSE_PRESET)


def _has_older_presets(saved: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    return _is_same_pair(saved, values) and saved["defaults_version"] < values["defaults_version"]


def _changed_groups(*commands: Sequence[str]) -> list[str]:
    def choices(group: str) -> set[tuple[str, ...]]:
        return {tuple(x for x in texts if x.startswith(f"{group}=")) for texts in commands}

    return [group for group in ("model", "buffer") if len(choices(group)) > 1]
