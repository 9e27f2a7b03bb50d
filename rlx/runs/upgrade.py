"""Gives a stored config the keys that later releases added. No file is changed."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class AddedKey:
    key: str  # Dotted, such as `env.workers` or `algo.optimizer.eps`.
    old_value: Any  # What keeps the behaviour from before the key. The default may be another.
    # For a key of an algorithm, model, buffer or add-on: the `_target_` of each class that has it.
    targets: tuple[str, ...] = ()


ADDED_KEYS = [
    AddedKey("wandb.name", None),
    AddedKey("wandb.job_type", None),
    AddedKey("wandb.upload_best", False),
]


def upgraded(values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a run's config, in which each added key that it lacks has its old value."""
    result = copy.deepcopy(dict(values))
    for _, section, name, old_value in _places(result):
        section.setdefault(name, copy.deepcopy(old_value))
    return result


def old_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """The added keys that have their old value in this config. It may be from before them."""
    places = _places(values)
    return {key: old for key, section, name, old in places if section.get(name, old) == old}


def _places(values: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any], str, Any]]:
    """For each added key that applies: the dotted key, its mapping, its name there, its value."""
    for added in ADDED_KEYS:
        keys = [added.key]
        if added.key.startswith("algo."):  # A student is a whole `algo` section too.
            keys.append(added.key.replace("algo.", "algo.student.", 1))
        for key in keys:
            *path, name = key.split(".")
            section: Any = values
            target = None
            for part in path:
                section = section.get(part) if isinstance(section, Mapping) else None
                if isinstance(section, Mapping):
                    target = section.get("_target_", target)
            if isinstance(section, dict) and (not added.targets or target in added.targets):
                yield key, section, name, added.old_value
