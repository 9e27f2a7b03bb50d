"""Which file sets which key. Hydra's composed config no longer tells."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rlx.config.files import read_yaml
from rlx.config.user_folder import UserFolder, file_in
from rlx.utils.nested import dotted

SHIPPED = Path(str(files("rlx.conf")))


@dataclass(frozen=True)
class ConfigFile:
    path: str  # As Hydra names it, such as `algo/base/soft`.
    settings: dict[str, Any]  # By dotted key, from the top of the config.
    is_users: bool
    choices: dict[str, str]  # By group: what the `override` entries of its defaults list choose.


def files_of(path: str, folders: Sequence[Path] = ()) -> list[ConfigFile]:
    """The file at `path` and those that it includes, in the order in which Hydra merges them."""
    users = next(filter(None, (file_in(folder, path) for folder in folders)), None)
    if not (file := users or SHIPPED / f"{path}.yaml").is_file():
        return []
    text, content = content_of(file) if users else _shipped(file)
    group = posixpath.dirname(path)
    package = UserFolder.header_of(text).get("package") or group.partition("/")[0]
    prefix = f"{package}.".removeprefix("_global_").lstrip(".")
    own = dotted({key: value for key, value in content.items() if key != "defaults"}, prefix)
    listed = content.get("defaults") if isinstance(content.get("defaults"), list) else None
    found = []
    for entry in [*(listed or ()), *["_self_"] * ("_self_" not in (listed or ()))]:
        if entry == "_self_":
            found.append(ConfigFile(path, own, users is not None, _overridden(listed or ())))
        elif name := _included(entry):
            found += files_of(posixpath.join(group, name).lstrip("/"), folders)
    return found


def content_of(file: Path) -> tuple[str, dict[str, Any]]:
    text, config = read_yaml(file)
    content: Any = OmegaConf.to_container(config)
    return text, content


_shipped = cache(content_of)


def _overridden(defaults: Sequence[Any]) -> dict[str, str]:
    pairs = (pair for entry in defaults if isinstance(entry, Mapping) for pair in entry.items())
    return {
        group.removeprefix("override").strip(" /"): str(choice)
        for group, choice in pairs
        if str(group).startswith("override ")
    }


def _included(entry: Any) -> str | None:
    """The file that an entry of a defaults list adds. An override adds none by itself."""
    if not isinstance(entry, Mapping):
        return str(entry).partition("@")[0].removesuffix(".yaml")
    group, choice = next(iter(entry.items()), ("", None))
    is_plain = isinstance(choice, str) and "${" not in choice and " " not in str(group)
    return f"{str(group).partition('@')[0]}/{choice}" if is_plain else None
