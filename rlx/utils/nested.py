"""Nested mappings, as configs are."""

from collections.abc import Mapping
from typing import Any


def dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of `tree` by dotted key. An empty mapping is a leaf."""
    leaves: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            leaves |= dotted(value, f"{prefix}{key}.")
        else:
            leaves[f"{prefix}{key}"] = value
    return leaves


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, mapping by mapping."""
    result = dict(base)
    for key, value in changes.items():
        both_nest = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_nest else value
    return result


def nested(key: str, value: Any) -> dict[str, Any]:
    """The tree whose one leaf is `value`, at the dotted `key`."""
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


def without(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in keys}


def differing_keys(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    old, new = dotted(before), dotted(after)
    return [key for key in new | old if key not in old or key not in new or old[key] != new[key]]
