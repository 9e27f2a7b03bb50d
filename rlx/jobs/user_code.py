"""The code outside rlx that a config names: which modules it is, and whether it has changed."""

import ast
import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlx.envs.names import module_of
from rlx.envs.packages import is_known_module
from rlx.runs.lookup import find_user_code
from rlx.utils.errors import UsageError, say
from rlx.utils.imports import targets_in


def open_stored(stored: Mapping[str, Any], *configs: Mapping[str, Any]) -> None:
    """Before anything is imported for a stored run, sweep or study: say what will be."""
    modules = {module for values in configs for module, _ in _named(values)}
    if modules := {module for module in modules if module.partition(".")[0] != "rlx"}:
        folders = "".join(f", or from {folder}" for folder in stored.get("module_folders", ()))
        text = (
            f"{', '.join(sorted(modules))} (as installed, or from the working directory{folders})"
        )
        shown = "".join(letter if letter.isprintable() else "?" for letter in text)
        say(f"The stored config imports and runs code that is not rlx's: {shown}.")
    find_user_code(stored)


def checksums(values: Mapping[str, Any]) -> dict[str, str]:
    """Of the modules that a config names, and of the uninstalled ones that those import."""
    named, found = list(_named(values)), {}
    waiting = [module for module, _ in named]
    with suppress(UsageError):  # A policy may be scored on another env, where its own is missing.
        waiting.append(module_of(values["env"]["id"]))
    for name in (name for module, name in named if module == "__main__"):
        # The rest of a script is mostly the settings of the run.
        with suppress(AttributeError, OSError, TypeError):
            source = inspect.getsource(getattr(sys.modules["__main__"], name))
            found[f"__main__:{name}"] = _checksum(source.encode())
    named_modules = set(waiting)
    while waiting:
        module = waiting.pop()
        if module in found or module == "__main__" or is_known_module(module):
            continue
        file = _source_file(module)
        if file and (module in named_modules or not _is_installed(file)):
            found[module] = _checksum(content := file.read_bytes())
            waiting += [] if _is_installed(file) else _imports(content, module, file)
    return dict(sorted(found.items()))


def announce_changes(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Returns the modules that have changed."""
    if changed := [
        module for module in before if now.get(module, before[module]) != before[module]
    ]:
        say(
            f"The code of {', '.join(changed)} has changed since this run was saved, so the "
            "result may differ from what that code would give."
        )
    return changed


def _named(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The module and the name of each class or function in a config."""
    targets: list[Any] = [*targets_in(values), str(values["model"].get("vision", {}).get("kind"))]
    callbacks = values.get("callbacks")
    targets += callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    targets.append(values["model"].get("extractor"))
    for env in (values["env"], values["eval"]["env"]):
        wrappers = env.get("wrappers") or []
        targets += wrappers if isinstance(wrappers, list) else [wrappers]
        targets += [env["id"]] if ":" in str(env.get("id")) else []
    for target in (target for target in targets if isinstance(target, str)):
        module, _, name = target.rpartition(":" if ":" in target else ".")
        if module:
            yield module, name


def _source_file(module: str) -> Path | None:
    """It imports nothing, so the answer does not depend on what has been imported."""
    top, *inner = module.split(".")
    try:
        spec = None if top in sys.stdlib_module_names else importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    files = [] if inner else [Path(spec.origin or "")]
    for folder in (spec.submodule_search_locations or ()) if inner else ():
        files += [Path(folder, *inner, "__init__.py"), Path(folder, *inner).with_suffix(".py")]
    return next((file for file in files if file.suffix == ".py" and file.is_file()), None)


def _is_installed(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _imports(source: bytes, module: str, file: Path) -> list[str]:
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    names = []
    with suppress(SyntaxError, ImportError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def _checksum(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:16]
