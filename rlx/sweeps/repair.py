"""A sweep or study whose record is damaged. Repeating its command writes the record again."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlx.runs.folder import DamagedRecord, Folder, RunFolder, natural_order
from rlx.utils.errors import UsageError, say
from rlx.utils.files import set_aside


def recorded_command(path: Path) -> list[str]:
    """The command of the sweep or study in `path`, as the runs of its jobs recorded it."""
    for pattern in ("*/run.json", "trials/*/*/run.json"):
        # The last job is from the latest command, if the sweep has grown.
        for file in sorted(
            path.glob(pattern), key=lambda file: natural_order(str(file)), reverse=True
        ):
            with suppress(UsageError, KeyError):
                words = shlex.split(RunFolder(file.parent).record(must_be_intact=True)["command"])
                if {"-m", "--multirun"}.intersection(words) or words[:2] == ["rlx", "tune"]:
                    return words
    return []


def command_for(path: Path, folder: Path) -> str:
    """That command, with `folder` as its own."""
    words = [w for w in recorded_command(path) if not w.startswith("hydra.sweep.dir=")]
    place = f"hydra.sweep.dir={folder}"
    return shlex.join([*words, place]) if words else f"its command, with {shlex.quote(place)}"


def intact_record(folder: Folder) -> dict[str, Any]:
    try:
        return folder.record(must_be_intact=True)
    except DamagedRecord as error:
        raise UsageError(
            f"{error} No run is lost. To write it again and go on, repeat from the same working "
            f"directory: {command_for(folder.path, folder.path)}"
        ) from None


def discard_damaged_record(folder: Folder) -> None:
    """Call it just before the new record is written."""
    if folder.exists() and not folder.has_intact_record():
        kept = set_aside(folder.record_file, "damaged")
        say(f"The damaged {folder.record_file.name} is now {kept}.")
