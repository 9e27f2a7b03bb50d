"""The remote side of an `ActorPool`, and the user's code that is sent there."""

import copy
import importlib
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

from rlx.utils.breakpoints import refusing_breakpoints
from rlx.utils.errors import RunError, UsageError
from rlx.utils.imports import module_folders, search_folder
from rlx.utils.local_ray import restore_home
from rlx.utils.version import __version__

_MOST_SHIPPED_BYTES = 100_000_000


def user_files() -> dict[str, bytes]:
    """The loaded modules from the folders where configs found code, and their whole packages."""
    files: dict[str, Path] = {}
    for name in {name.partition(".")[0] for name in sys.modules} - {"rlx"}:
        for folder in map(Path, module_folders()):
            module = sys.modules.get(name)
            places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
            for place in {folder / f"{name}.py", folder / name} & {Path(p) for p in places if p}:
                found = [place] if place.is_file() else place.rglob("*")
                files |= {str(f.relative_to(folder)): f for f in found if _is_source_or_data(f)}
    if (size := sum(file.stat().st_size for file in files.values())) > _MOST_SHIPPED_BYTES:
        raise UsageError(
            f"Your own code and its data come to {size / 1e6:,.0f} MB, which is too much to send "
            "to the actors. Install it on the cluster, and run from another folder."
        )
    return {name: file.read_bytes() for name, file in files.items()}


def _is_source_or_data(path: Path) -> bool:
    return path.is_file() and "__pycache__" not in path.parts


class RemoteWorker:
    """The class that Ray runs. It builds a `RayActor` at the first request, so that an error in
    building it reaches the learner.
    """

    def __init__(
        self,
        version: str,
        folders: list[str],
        files: dict[str, bytes],
        make: bytes,
        *arguments: Any,
    ) -> None:
        self._version, self._folders, self._files = version, folders, files
        self._make, self._arguments = make, arguments
        self._actor: Any = None

    def serve(self, request: dict[str, Any], weights: Any) -> Any:
        with refusing_breakpoints("a Ray actor", "Set ray.actors=0."):
            if self._actor is None:
                self._install()
                self._actor = pickle.loads(self._make)(*copy.deepcopy(self._arguments))
            return self._actor.serve(request, weights)

    def _install(self) -> None:
        if self._version != __version__:
            raise RunError(f"An actor has rlx {__version__}, and the learner {self._version}.")
        restore_home()
        for folder in self._folders:
            search_folder(Path(folder))
        if self._files:
            self._shipped = tempfile.TemporaryDirectory(prefix="rlx-shipped-")
            for name, content in self._files.items():
                (file := Path(self._shipped.name, name)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
            sys.path.insert(0, self._shipped.name)  # Before any older copy on that machine.
            importlib.invalidate_caches()
