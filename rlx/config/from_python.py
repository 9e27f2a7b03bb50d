"""Turns the arguments of `rlx.train` and `rlx.evaluate` into those of the command line."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlx.config import overrides
from rlx.config.files import escaped
from rlx.config.named import name_of
from rlx.utils.errors import UsageError
from rlx.utils.nested import same

_GROUPS = ("algo", "env", "model", "buffer", "addon", "preset", "hydra/launcher", "resume")
# A mapping at one of these keys is a value, and not a section of the config.
_VALUE = re.compile(
    r"\+*((eval\.)?env\.(kwargs|reset_options)\..+|model\.extractor|callbacks|(eval\.)?env\.wrappers)"
)


def command_line(
    arguments: Sequence[Any], keywords: Mapping[str, Any], has_config: bool = False
) -> list[str]:
    """Strings and paths stay as they are, and dicts become overrides.

    If the command `has_config` already, as a resume does, `env` stands for `env.id`.
    """
    words = [os.fspath(own) for own in arguments if isinstance(own, str | os.PathLike)]
    mappings = [own for own in arguments if not isinstance(own, str | os.PathLike)]
    if strays := [own for own in mappings if not isinstance(own, Mapping)]:
        raise UsageError(
            f"Cannot use {strays[0]!r}. Give one string for each argument, as in 'algo=sac', "
            "'seed=1'; or a dict, or keywords, as in env=make_env."
        )
    settings = dict(item for own in (*mappings, keywords) for item in _leaves(own, ""))
    has_config |= "resume" in settings or any(word.startswith("resume=") for word in words)
    if has_config and "env" in settings:
        settings["env.id"] = settings.pop("env")
    elif not has_config:  # These choose a config file, and with it a preset.
        for key, group in (("env.id", "env"), ("algo.name", "algo")):
            is_chosen = group in settings or any(word.startswith(f"{group}=") for word in words)
            if key in settings and not is_chosen:
                settings[group] = settings.pop(key)
    return [*words, *(_override(key, value) for key, value in settings.items())]


def _leaves(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, Mapping) and not _VALUE.fullmatch(key)
        if is_section and all(isinstance(k, str) and re.fullmatch(r"\+*[\w./]+", k) for k in value):
            yield from _leaves(value, f"{key}.")
        else:
            yield "+" * key.count("+") + key.replace("+", ""), value


def _override(key: str, value: Any) -> str:
    if key in ("algo", "model") and callable(value):
        raise UsageError(f"{key} takes the name of a config. For a class, set '{key}._target_'.")
    value = _plain(value, key)
    if key in _GROUPS and isinstance(value, str | list):
        return (
            f"{key}={value}" if isinstance(value, str) else f"{key}=[{','.join(map(str, value))}]"
        )
    text = f"{key}={_literal(value := escaped(value))}"
    try:
        is_read_back = same(overrides.parse([text])[0].value(), value)
    except UsageError:
        is_read_back = False
    if not is_read_back:
        raise UsageError(f"{key} cannot be set to {value!r}. Use only simple names as dict keys.")
    return text


def _plain(value: Any, key: str) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(item, key) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, key) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if name := name_of(value):
        # An env would get the bare name as text. This mapping stands for the function itself.
        is_argument = re.search(r"kwargs|reset_options", key)
        return {"_target_": name, "_partial_": True} if is_argument else name
    raise UsageError(
        f"{key} cannot be a {type(value).__name__} object, since a run's config must be able to "
        "make it again. Give its class, or a function that makes it."
    )


def _literal(value: Any) -> str:
    """In Hydra's grammar."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_literal(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, str):  # A backslash counts as an escape only before a quote.
        return (
            "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + "\\" * len(m[2]) + m[2], value) + "'"
        )
    return "null" if value is None else repr(value).lower()
