"""Finds what `demos=` names, and opens each of its files or episodes as `DemoArrays`."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rlx.demos.arrays import DemoArrays, flat
from rlx.demos.npz import comment_of, open_npz
from rlx.demos.stated_spaces import Spaces, from_text
from rlx.runs.folder import natural_order
from rlx.utils.errors import UsageError, say
from rlx.utils.imports import require_extra

_HDF5 = (".hdf5", ".h5")


@dataclass(frozen=True)
class Source:
    name: str
    rows: int
    parts: Callable[[], Iterator[DemoArrays]]  # Each is open until the next is asked for.
    stated_spaces: Callable[[], Spaces | None] = lambda: None


def locate(name: str) -> Path | None:
    """A file or folder, or else the id of a Minari dataset that is on this machine."""
    path = Path(name).expanduser()
    store = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    if path.exists():
        return path
    return store / name if _minari_folder(store / name) else None


def open_source(path: Path) -> Source:
    if folder := _minari_folder(path):
        return _minari(folder)
    files = _files_in(path) if path.is_dir() else [path]
    if not files:
        raise UsageError(f"demos={path} holds no npz file, and is no run or Minari dataset.")
    if path.is_dir() and (deeper := next(path.glob("*/*.npz"), None)):
        say(f"Files in the subfolders of {path}, such as {deeper}, are not read.")
    parts = partial(_open_files, files)
    rows = sum(data.rows for data in parts())
    return Source(str(path), rows, parts, partial(_stated_in, files[0]))


def holds_arrays(path: Path) -> bool:
    return path.is_file() or bool(_files_in(path))


def _files_in(folder: Path) -> list[Path]:
    found = [file for file in folder.iterdir() if file.suffix.lower() in (".npz", *_HDF5)]
    files = [file for file in found if not file.name.startswith(".")]
    return sorted(files, key=lambda file: natural_order(file.name))


def _stated_in(file: Path) -> Spaces | None:
    return None if file.suffix.lower() in _HDF5 else from_text(comment_of(file))


def _open_files(files: list[Path]) -> Iterator[DemoArrays]:
    for file in files:
        opened: AbstractContextManager[Mapping[str, Any]]
        opened = _open_hdf5(file) if file.suffix.lower() in _HDF5 else open_npz(file)
        with opened as arrays:
            yield DemoArrays(str(file), arrays)


@contextmanager
def _open_hdf5(path: Path) -> Iterator[dict[str, Any]]:
    require_extra("minari", f"Reading {path}", "h5py")
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield flat(file)
    except OSError as error:
        raise UsageError(f"{path} is not a readable HDF5 file: {error}") from None


def _minari_folder(path: Path) -> Path | None:
    if path.name == "main_data.hdf5":
        path = path.parent
    for folder in (path / "data", path):
        try:
            if "minari_version" in json.loads((folder / "metadata.json").read_bytes()):
                return folder
        except (OSError, ValueError, TypeError):
            continue
    return None


def _minari(folder: Path) -> Source:
    require_extra("minari", f"The Minari dataset {folder}", "minari", "h5py")
    from minari.dataset.minari_storage import MinariStorage

    metadata = MinariStorage.read_raw_metadata(folder)
    # Minari would import and run whatever code the dataset names, to find them.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise UsageError(f"{folder}/metadata.json does not describe the dataset's spaces.")

    def parts() -> Iterator[DemoArrays]:
        try:
            storage = MinariStorage.read(folder)
            if metadata.get("jpeg_encoding", True) and _has_image(storage.observation_space):
                say(
                    f"Minari has stored the images of {folder} as JPEG, so they differ from the "
                    "env's own. For exact ones, record the dataset with jpeg_encoding=False."
                )
            for episode in storage.get_episodes(range(storage.total_episodes)):
                name, infos = f"{folder}, episode {episode.pop('id')}", episode.pop("infos") or {}
                masks = {"action_mask": infos["action_mask"]} if "action_mask" in infos else {}
                yield DemoArrays(name, flat(episode | masks))
        except (OSError, ImportError, KeyError, ValueError) as error:
            raise UsageError(f"Minari cannot read {folder}: {error}") from None

    def stated_spaces() -> Spaces:
        storage = MinariStorage.read(folder)
        return storage.observation_space, storage.action_space

    return Source(str(folder), int(metadata["total_steps"]), parts, stated_spaces)


def _has_image(space: Any) -> bool:
    from minari.dataset import minari_storage

    if (parts := getattr(space, "spaces", None)) is not None:
        return any(map(_has_image, parts.values() if isinstance(parts, Mapping) else parts))
    return bool(minari_storage.is_image_space(space))
