"""Finds the code that a config names."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from rlx.utils.errors import UsageError, nearest

_searched: list[str] = []
_named: set[str] = set()


def module_folders() -> list[str]:
    """The searched folders that hold a module which a config has named."""
    files = [file for name in _named - {"rlx"} for file in (name, f"{name}.py")]
    return [folder for folder in _searched if any(Path(folder, f).exists() for f in files)]


def search_folder(folder: Path) -> None:
    """Let configs name modules in `folder`. It comes last, so it shadows no installed package."""
    for folders in (sys.path, _searched):
        if os.fspath(folder) not in folders:
            folders.append(os.fspath(folder))


def import_module(name: str, key: str) -> ModuleType:
    """Import a module named by the config's `key`, also one in the working directory."""
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(
            f"{key}: '{name}' is not a module name. Write it as you would import it, with no .py."
        )
    search_folder(Path.cwd())
    _named.add(name.partition(".")[0])
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its own imports failed.
        raise UsageError(
            f"{key}: there is no module '{name}'. Install it, or run from the folder that holds it."
        ) from None


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse `purpose` unless the `modules` that rlx's `extra` brings are installed."""
    try:
        is_installed = all(importlib.util.find_spec(module) for module in modules)
    except ModuleNotFoundError:
        is_installed = False
    if not is_installed:
        raise UsageError(
            f"{purpose} needs rlx's extra '{extra}'. In a clone: pip install '.[{extra}]'"
        )


def locate(target: str, key: str) -> Any:
    """The object that `module:Name` or `module.Name` refers to."""
    module_name, _, name = target.rpartition(":" if ":" in target else ".")
    if not module_name:
        raise UsageError(f"{key}: '{target}' needs its module, as in my_module:{target}.")
    module = import_module(module_name, key)
    if not hasattr(module, name):
        refuse_if_from_main(module_name, name, key)
        raise UsageError(f"{key}: '{module_name}' has no '{name}'.{nearest(name, dir(module))}")
    return getattr(module, name)


def refuse_if_from_main(module_name: str, name: str, key: str) -> None:
    """Call it when `name` was not found."""
    if module_name == "__main__":
        hint = nearest(name, dir(sys.modules[module_name]))
        raise UsageError(
            f"{key}: {name} is from a notebook or script, and is not defined here. Run the code "
            "that defines it, and call rlx from there, with the same arguments. For use from the "
            f"command line, define such code in a module.{hint}"
        )


def locate_target(section: Mapping[str, Any], key: str) -> Any:
    """The class that the config's section `key` names."""
    if not isinstance(section.get("_target_"), str):
        raise UsageError(f"{key}._target_ must name a class, as module:Name.")
    return locate(section["_target_"], f"{key}._target_")


def targets_in(tree: Any) -> Iterator[str]:
    """Every `_target_` in a part of a config, however deep."""
    if isinstance(tree, Mapping) and isinstance(tree.get("_target_"), str):
        yield tree["_target_"]
    if isinstance(tree, Mapping | list | tuple):
        for item in tree.values() if isinstance(tree, Mapping) else tree:
            yield from targets_in(item)
