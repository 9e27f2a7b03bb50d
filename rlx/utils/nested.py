"""Nested mappings, as configs are."""

import re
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


def merged(base: Mapping[Any, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, mapping by mapping."""
    result = dict(base)
    for given, value in changes.items():
        key = native_key(given, base)
        result[key] = _laid_over(base.get(key), value)
    return result


def _laid_over(base: Any, change: Any) -> Any:
    if isinstance(change, Mapping) and isinstance(base, Mapping):
        return merged(base, change)
    if isinstance(change, Mapping) and isinstance(base, list) and change:
        items = merged(dict(enumerate(base)), change)  # As from `sizes.0=3`.
        return list(items.values()) if len(items) == len(base) else change
    return change


def native_key(key: Any, mapping: Mapping[Any, Any]) -> Any:
    """The key of `mapping` that a part of a dotted key means: `1` may mean the integer."""
    others = [other for other in mapping if not isinstance(other, str)]
    if not (others and isinstance(key, str)):
        return key
    if spelled := [other for other in others if str(other).lower() == key.lower()]:
        return spelled[0]
    is_like_others = re.fullmatch(r"-?\d+", key) and all(type(other) is int for other in others)
    return int(key) if is_like_others else key


def nested(key: str, value: Any) -> dict[str, Any]:
    """The tree whose one leaf is `value`, at the dotted `key`."""
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


def without(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in keys}


def same(first: Any, second: Any) -> bool:
    """As ==, but NaN is the same as NaN, true is not 1, and a tuple is the same as a list."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(same(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, bool) != isinstance(second, bool):
        return False
    return bool(first == second or (first != first and second != second))


def differing_keys(
    before: Mapping[str, Any], after: Mapping[str, Any], prefix: str = ""
) -> list[str]:
    """The dotted keys of the leaves that differ, or that only one side has."""
    keys = []
    for key in {**after, **before}:
        sides = [side[key] for side in (after, before) if key in side]
        if len(sides) == 2 and all(isinstance(side, Mapping) and side for side in sides):
            keys += differing_keys(before[key], after[key], f"{prefix}{key}.")
        elif len(sides) == 1 or not same(*sides):
            keys += [leaf for side in sides for leaf in dotted({key: side}, prefix)]
    return list(dict.fromkeys(keys))
