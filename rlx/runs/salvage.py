"""Reads what is left of a damaged checkpoint, when the run has no whole one to use."""

import re
import zipfile
from pathlib import Path
from typing import Any

from rlx.runs.checkpoints import Checkpoint, DamagedCheckpoint
from rlx.runs.upgrade import upgraded
from rlx.utils.errors import say
from rlx.utils.files import file_checksum


class WithoutManifest(Checkpoint):
    """Its files are zip archives, whose own checksums take the place of the manifest's."""

    def _read_manifest(self) -> dict[str, Any]:
        found = {file.name: file for file in self.path.glob("buffer-*-*.npz")}
        found["state.pt"] = self.path / "state.pt"
        files = {
            name: file_checksum(file) if _is_whole_zip(file) else "" for name, file in found.items()
        }
        if not files["state.pt"]:
            raise DamagedCheckpoint(self.path, "neither manifest.json nor state.pt is whole")
        rows = [int(number) for name in files for number in re.findall(r"\d+", name)]
        self.files, self._known_good = files, {}
        span = [min(rows), max(rows)] if rows else None
        return {"step": self.state()["step"], "files": files, "buffer_rows": span}


class BestWithin(Checkpoint):
    """The copy of the best policy that every checkpoint of a run holds."""

    def __init__(self, holder: Checkpoint) -> None:
        vars(self).update(vars(holder))
        best = holder.state().get("trainer", {}).get("best")
        if best is None:
            raise DamagedCheckpoint(self.path, "it holds no best policy")
        self._best: dict[str, Any] = best | {"config": upgraded(best["config"])}
        self.step = best["step"]

    def state(self) -> dict[str, Any]:
        return self._best


def with_intact_weights(path: Path) -> Checkpoint:
    """The checkpoint at `path`, if its state.pt is whole. Its buffer may not be."""
    try:
        checkpoint = Checkpoint(path)
    except DamagedCheckpoint as error:
        checkpoint = WithoutManifest(path)
        say(f"{error} Its weights are whole, and are used.")
    checkpoint.verify("state.pt")
    return checkpoint


def _is_whole_zip(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    except Exception:  # Damage can make zipfile fail in many ways.
        return False
