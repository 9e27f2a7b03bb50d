"""Finds the checkpoint that a user means by a path, and the code that its run needs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlx.runs.checkpoints import Checkpoint
from rlx.runs.folder import RunFolder
from rlx.utils.errors import UsageError, nearest
from rlx.utils.imports import search_folder


def not_a_run(path: Path) -> UsageError:
    if not path.exists():
        return UsageError(f"There is no {path}. `rlx list runs` shows the runs under outputs/.")
    inside = sorted(str(file.parent) for file in path.glob("*/run.json"))
    hint = f" It holds {len(inside)}, such as {inside[0]}." if inside else ""
    return UsageError(f"{path} is neither a run nor a checkpoint.{hint}")


def find_checkpoint(path: Path, which: int | str = "latest") -> Checkpoint:
    """`which` checkpoint of the run at `path`; or `path` itself, if it is a checkpoint."""
    path = path.expanduser().absolute()
    if (path / "manifest.json").exists():
        if which != "latest":
            raise UsageError(
                f"{path} is a checkpoint already, so checkpoint={which} has no effect."
            )
        return Checkpoint(path)
    folder = RunFolder(path)
    if not folder.exists():
        raise not_a_run(path)
    if which == "latest":
        if latest := folder.latest_intact("state.pt"):
            return latest
        raise UsageError(f"{path} has no checkpoint yet.")
    choices = {str(step): folder.checkpoint_path(step) for step in folder.steps()}
    choices |= {"best": folder.best} if folder.best.exists() else {}
    if str(which) not in choices:
        names = ["latest", *choices]
        hint = "" if str(which).isdigit() else nearest(str(which), names)
        raise UsageError(f"{path} has no checkpoint '{which}'; it has {', '.join(names)}.{hint}")
    return Checkpoint(choices[str(which)])


def find_user_code(record: Mapping[str, Any]) -> None:
    """Look for the run's own modules where they were when it started, too."""
    search_folder(Path.cwd())
    for name in record.get("module_folders", ()):
        search_folder(Path(name))
