"""Reads a YAML file, and writes config.yaml so that it reads back the same."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlx.core.limits import MOST_NESTING, MOST_VALUES
from rlx.utils.errors import UsageError
from rlx.utils.files import replace_file
from rlx.utils.nested import differing_keys


def to_values(config: Any) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return dict(values)


def read_yaml(path: Path) -> tuple[str, DictConfig]:
    """A file's text, and its content before interpolation."""
    try:
        text = path.read_text("utf-8-sig")
        _check_size(text)
        config = OmegaConf.load(io.StringIO(text))
    except UnicodeError:
        raise UsageError(
            f"Cannot read {path}: it is not in UTF-8, but perhaps in UTF-16 or a Windows code "
            "page. Save it as UTF-8."
        ) from None
    except (OSError, ValueError, TypeError, yaml.YAMLError, OmegaConfBaseException) as error:
        hint = " If it is in UTF-16, save it as UTF-8." * ("#x0000" in str(error))
        raise UsageError(f"Cannot read {path}: {error}{hint}") from None
    if not isinstance(config, DictConfig):
        raise UsageError(f"{path} is not a mapping of keys to values.")
    return text, config


def read_config(path: Path) -> dict[str, Any]:
    try:
        return to_values(read_yaml(path)[1])
    except (OmegaConfBaseException, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None


def write_config(path: Path, values: Mapping[str, Any]) -> None:
    replace_file(path, _as_yaml(values).encode())


def require_storable(values: Mapping[str, Any]) -> None:
    """Refuse arguments that config.yaml could not give back, since the run could not resume."""
    free = {"env": values["env"], "eval": {"env": values["eval"]["env"]}}
    try:
        _check_size(text := _as_yaml(free))
        changed = differing_keys(free, to_values(OmegaConf.create(text.encode().decode())))
    except (ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UsageError(f"The env's settings cannot be stored in config.yaml: {error}") from None
    if changed:
        raise UsageError(f"{changed[0]} has a value that cannot be stored in config.yaml.")
    if re.search(r"\de-3(0[89]|[12]\d)$", text, re.MULTILINE):
        raise UsageError("An env's argument is below 1e-307, which training would round to 0.")


def _as_yaml(values: Mapping[str, Any]) -> str:
    return OmegaConf.to_yaml(escaped(values))


def escaped(tree: Any) -> Any:
    """Values are already resolved, so a `${` in one is plain text."""
    if isinstance(tree, Mapping):
        return {key: escaped(item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [escaped(item) for item in tree]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", tree) if isinstance(tree, str) else tree


def _check_size(text: str) -> None:
    """By the parser's events, before anything is built. An alias counts as what it stands for."""
    sizes: dict[str | None, tuple[int, int]] = {}  # By anchor: the values within, and their depth.
    open_parts: list[list[Any]] = []  # The anchor, the count at its start, and the deepest level.
    count = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        size, depth = 1, 0
        if isinstance(event, yaml.AliasEvent):
            if any(event.anchor == part[0] for part in open_parts):
                raise ValueError(f"the alias *{event.anchor} stands for a value that contains it.")
            size, depth = sizes.get(event.anchor, (1, 0))
        elif isinstance(event, yaml.CollectionStartEvent):
            open_parts.append([event.anchor, count, 0])
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, deepest = open_parts.pop()
            size, sizes[anchor] = 0, (count - start, deepest - len(open_parts))
        count, level = count + size, len(open_parts) + depth
        for part in open_parts:
            part[2] = max(part[2], level)
        if level > MOST_NESTING:
            raise ValueError(
                f"its values are nested deeper than the limit of {MOST_NESTING} levels."
            )
        if count > MOST_VALUES:
            raise ValueError(f"it has more values than the limit of {MOST_VALUES:,}.")
