"""The agent at its highest evaluation score, and its copy in `best/`."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from rlx.core.state import pack
from rlx.runs.checkpoints import Checkpoint, write_checkpoint
from rlx.utils.errors import UsageError, say
from rlx.utils.files import remove_folder, set_aside


class BestPolicy:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.state: dict[str, Any] | None = None  # With its `step` and `return`.
        # By its checksum: a later policy, which a resume has set aside and may reach again.
        self._abandoned: dict[str, Path] = {}

    def is_beaten_by(self, score: float) -> bool:
        return self.state is None or score > self.state["return"]

    def replace(self, state: dict[str, Any]) -> None:
        self.state = state
        write_checkpoint(self._path, state["step"], state)
        if self._abandoned and (repeated := self._abandoned.pop(_checksum(state), None)):
            remove_folder(repeated)

    def rewind(self, has_checkpoint: bool) -> None:
        """Make the folder hold `state`. Any other policy in it is set aside, never deleted."""
        found = None
        with suppress(UsageError):
            found = _checksum(Checkpoint(self._path).state())
        is_ours = self.state is not None and found == _checksum(self.state)
        if self._path.exists() and not is_ours:
            aside = set_aside(self._path, "abandoned" if found else "damaged")
            say(f"{self._path} was {'of a later step' if found else 'damaged'}. It is now {aside}.")
            if found and has_checkpoint:
                self._abandoned[found] = aside
        if self.state is not None and not is_ours:
            self.replace(self.state)


def _checksum(state: dict[str, Any]) -> str:
    """Of a policy's step and all of its agent's state."""
    digest = hashlib.sha256()

    def add(tree: Any) -> None:
        if isinstance(tree, torch.Tensor):
            digest.update(tree.flatten().view(torch.uint8).numpy().tobytes())
        elif isinstance(tree, dict | list | tuple):
            for item in tree.values() if isinstance(tree, dict) else tree:
                add(item)
        else:
            digest.update(repr(tree).encode())

    add(pack([state["step"], state["agent"]]))
    return digest.hexdigest()
