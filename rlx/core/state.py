"""Saves an object's attributes as nested plain data, and loads them back in place."""

import copy
import inspect
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rlx.utils.errors import UsageError
from rlx.utils.settings import Settings

_SCALARS = (bool, int, float, str, bytes, type(None))
_PLAIN_DICTS = "__plain__"
_ON_HOST = "__host__"


class Stateful:
    """Saves every attribute that can change, so that subclasses keep no lists of keys.

    Settings, frozen dataclasses, paths and functions are taken as fixed. Any other attribute that
    cannot be saved is an error, unless a class names it in `transient`.

    A saved tensor with no live one to go into is put on torch's default device, unless it was on
    the CPU when that was another. So save and load with the run's device as the default.
    """

    transient: ClassVar[tuple[str, ...]] = ()
    # Attributes that older checkpoints lack. Loading one leaves them as `__init__` made them.
    added: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        return state_of_attributes(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_attributes(self, state)

    def parts(self) -> dict[str, Any]:
        """The attributes that are saved."""
        return _parts(self)


def state_of_attributes(instance: object) -> dict[str, Any]:
    """What `Stateful` saves, for an object of any class."""
    owner, parts = type(instance).__name__, _parts(instance)
    state = {name: _state_of(value, f"{owner}.{name}") for name, value in parts.items()}
    # An object's state is a dict too, so the dicts that are only dicts are named.
    plain = [name for name, value in parts.items() if type(value) is dict and _is_data(value)]
    is_on_cpu = torch.get_default_device().type == "cpu"
    on_host = [] if is_on_cpu else list(_cpu_tensors(parts, ""))
    notes = {_PLAIN_DICTS: plain, _ON_HOST: on_host}
    return state | {key: names for key, names in notes.items() if names}


def load_attributes(instance: object, state: Mapping[str, Any]) -> None:
    owner, parts = type(instance).__name__, _parts(instance)
    if missing := parts.keys() - state.keys() - _named_in(instance, "added"):
        raise UsageError(f"The checkpoint has no {owner}.{min(missing)}; the code has changed.")
    state = dict(state)
    plain = state.pop(_PLAIN_DICTS, ())
    on_host = {owner + path for path in state.pop(_ON_HOST, ())}
    for name, saved in state.items():
        if parts.get(name) is None and isinstance(saved, Mapping) and name not in plain:
            raise UsageError(
                f"The checkpoint's {owner}.{name} is gone: either the code has changed, or "
                "it is an object that __init__ must make."
            )
        setattr(instance, name, _load(parts.get(name), saved, f"{owner}.{name}", on_host))


def _parts(instance: object) -> dict[str, Any]:
    skipped = _named_in(instance, "transient")
    return {k: v for k, v in vars(instance).items() if k not in skipped and not _is_fixed(v)}


def _named_in(instance: object, declaration: str) -> set[str]:
    """By its class or any base. A user's class may use such a name for something else."""
    declared = (vars(cls).get(declaration) for cls in type(instance).__mro__)
    return {name for names in declared if isinstance(names, Collection) for name in names}


def _is_fixed(value: Any) -> bool:
    if hasattr(value, "state_dict") and not isinstance(value, type):
        return False
    frozen = is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
    is_code = inspect.isroutine(value) or getattr(value, "is_step", False)
    return (
        frozen
        or is_code
        or isinstance(value, (type, partial, Settings, Enum, PurePath, torch.device, torch.dtype))
    )


def _is_data(value: Any) -> bool:
    """Whether `value` comes back from a checkpoint by itself, with no live object to load it."""
    if isinstance(value, Mapping | list | tuple):
        return all(map(_is_data, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, (Tensor, np.ndarray, np.generic, *_SCALARS))


def _state_of(value: Any, path: str) -> Any:
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, (Tensor, np.ndarray, np.generic, *_SCALARS)):
        return value
    if isinstance(value, Mapping):
        return {key: _state_of(item, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [_state_of(item, f"{path}[{index}]") for index, item in enumerate(value)]
    raise UsageError(
        f"{path} is a {type(value).__name__}, which a checkpoint cannot hold. Give it state_dict "
        "and load_state_dict, or name it in the class's `transient` if it never changes."
    )


def _cpu_tensors(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, Tensor) and value.is_cpu:
        yield path
    elif isinstance(value, Mapping | list | tuple | deque):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _cpu_tensors(item, f"{path}.{key}")


def _load(live: Any, saved: Any, path: str, on_host: set[str]) -> Any:
    """Put `saved` into `live`, in place where that is possible, and return the result."""
    if hasattr(live, "load_state_dict"):
        try:
            live.load_state_dict(saved)
        except RuntimeError as error:  # How torch reports other keys or shapes.
            if not isinstance(live, torch.nn.Module):
                raise
            raise UsageError(f"The checkpoint does not fit {path}. {error}") from None
        return live
    if isinstance(live, np.random.Generator):
        live.bit_generator.state = saved
        return live
    if isinstance(live, Tensor):
        if live.numel() == 0:  # One that grows.
            return saved.to(live.device, copy=True)
        if live.shape != saved.shape:
            shapes = f"{tuple(saved.shape)} in the checkpoint and {tuple(live.shape)} here"
            raise UsageError(f"{path} has shape {shapes}.")
        live.detach().copy_(saved)
        return live
    if isinstance(saved, Tensor):
        return saved.to("cpu" if path in on_host else torch.get_default_device(), copy=True)
    if isinstance(saved, Mapping):
        live = live if isinstance(live, dict) else {}
        loaded = {k: _load(live.get(k), item, f"{path}.{k}", on_host) for k, item in saved.items()}
        live.clear()
        live.update(loaded)
        return live
    if isinstance(saved, list):
        live = live if isinstance(live, list | tuple | deque) else []
        known = list(live) if len(live) == len(saved) else [None] * len(saved)
        items = [_load(old, saved[i], f"{path}.{i}", on_host) for i, old in enumerate(known)]
        if isinstance(live, tuple):
            return live._make(items) if hasattr(live, "_make") else tuple(items)
        live.clear()
        live.extend(items)
        return live
    return copy.deepcopy(saved)


def pack(tree: Any, path: str = "state") -> Any:
    """A copy of `tree` on the CPU, in types that `torch.load(weights_only=True)` reads."""
    if isinstance(tree, Tensor):
        return tree.detach().to("cpu", copy=True)
    if isinstance(tree, np.ndarray | np.generic) and tree.dtype.kind in "biufc":
        tag = "__ndarray__" if isinstance(tree, np.ndarray) else "__scalar__"
        return {tag: torch.from_numpy(np.array(tree, order="C"))}
    if type(tree) in _SCALARS:
        return tree
    if isinstance(tree, Mapping) and all(type(key) in _SCALARS for key in tree):
        return {key: pack(item, f"{path}.{key}") for key, item in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(pack(item, f"{path}[{index}]") for index, item in enumerate(tree))
    raise UsageError(
        f"{path} is a {type(tree).__name__}, which a checkpoint cannot hold. A state_dict may hold "
        "tensors, numeric arrays, numbers and strings, in lists, tuples and dicts with plain keys."
    )


def unpack(tree: Any) -> Any:
    """The inverse of `pack`."""
    if isinstance(tree, dict):
        if isinstance(tree.get("__ndarray__"), Tensor):
            return tree["__ndarray__"].numpy()
        if isinstance(tree.get("__scalar__"), Tensor):
            return tree["__scalar__"].numpy()[()]
        return {key: unpack(item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(unpack(item) for item in tree)
    return tree


def snapshot(tree: Any, path: str = "state") -> Any:
    """A copy of a state tree that later training leaves alone."""
    return unpack(pack(tree, path))
