"""JSON that gives a config back unchanged. Plain JSON has no bytes, and only strings as keys."""

from collections.abc import Mapping
from typing import Any

_ITEMS, _BYTES = "__items__", "__bytes__"


def tagged(tree: Any) -> Any:
    """`tree` in JSON's own types."""
    if isinstance(tree, Mapping):
        if all(isinstance(key, str) and key not in (_ITEMS, _BYTES) for key in tree):
            return {key: tagged(item) for key, item in tree.items()}
        return {_ITEMS: [[tagged(key), tagged(item)] for key, item in tree.items()]}
    if isinstance(tree, list | tuple):
        return [tagged(item) for item in tree]
    return {_BYTES: tree.hex()} if isinstance(tree, bytes) else tree


def untagged(mapping: dict[str, Any]) -> Any:
    """The `object_hook` for `json.loads` that undoes `tagged`."""
    if mapping.keys() == {_ITEMS}:
        return dict(mapping[_ITEMS])
    return bytes.fromhex(mapping[_BYTES]) if mapping.keys() == {_BYTES} else mapping
