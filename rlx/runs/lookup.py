"""Finds the checkpoint that a user means by a path, and the code that its run needs."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlx.runs.checkpoints import Checkpoint, DamagedCheckpoint
from rlx.runs.folder import RunFolder
from rlx.runs.salvage import BestWithin, with_intact_weights
from rlx.utils.errors import UsageError, nearest, say
from rlx.utils.imports import search_folder


def not_a_run(path: Path) -> UsageError:
    if not path.exists():
        return UsageError(f"There is no {path}. `rlx list runs` shows the runs under outputs/.")
    inside = sorted(str(file.parent) for file in path.glob("*/run.json"))
    hint = f" It holds {len(inside)}, such as {inside[0]}." if inside else ""
    return UsageError(f"{path} is neither a run nor a checkpoint.{hint}")


def is_checkpoint(path: Path) -> bool:
    return (path / "manifest.json").exists() or (path / "state.pt").exists()


def find_checkpoint(path: Path, which: int | str = "latest") -> Checkpoint:
    """`which` checkpoint of the run at `path`; or `path` itself, if it is a checkpoint."""
    path = path.expanduser().absolute()
    if is_checkpoint(path):
        if which != "latest":
            raise UsageError(
                f"{path} is a checkpoint already, so checkpoint={which} has no effect."
            )
        return _open(path)
    folder = RunFolder(path)
    if not (folder.holds_run() or is_checkpoint(folder.best)):
        raise not_a_run(path)
    if which == "latest":
        if latest := folder.latest_weights():
            return latest
        best = f" It has a best policy: rlx eval {shlex.quote(str(path))} checkpoint=best"
        raise UsageError(f"{path} has no checkpoint yet.{best * folder.best.exists()}")
    choices = {str(step): folder.checkpoint_path(step) for step in folder.steps()}
    if folder.best.exists() or (which == "best" and choices and _has_evaluated(folder)):
        choices["best"] = folder.best
    if str(which) not in choices:
        names = ["latest", *choices]
        hint = "" if str(which).isdigit() else nearest(str(which), names)
        raise UsageError(f"{path} has no checkpoint '{which}'; it has {', '.join(names)}.{hint}")
    return _open(choices[str(which)])


def _has_evaluated(folder: RunFolder) -> bool:
    return any(folder.metrics.rows(having="eval/return"))


def _open(path: Path) -> Checkpoint:
    try:
        return with_intact_weights(path)
    except DamagedCheckpoint as error:
        owner = RunFolder(path.parent)
        if path == owner.best and (latest := owner.latest_weights()):
            best = BestWithin(latest)
            say(f"{error} Using the copy of the best policy that {latest.path} holds.")
            return best
        raise


def find_user_code(record: Mapping[str, Any]) -> None:
    """Look for the run's own modules where they were when it started, too."""
    search_folder(Path.cwd())
    for name in record.get("module_folders", ()):
        search_folder(Path(name))
