"""Gives a class or function from a notebook the `module:Name` that a config needs."""

import hashlib
import inspect
import sys
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_MOST_DEPTH = 6


def name_of(value: Any) -> str | None:
    """None for an object that is no class or function.

    One that cannot be imported, such as a lambda, is put into `__main__`. Its name there ends with
    a checksum of its code and of the values that it uses. So it has the same name when a notebook
    runs again, and two envs that differ never pass for one.
    """
    if not (isinstance(value, type | partial) or inspect.isroutine(value)):
        return None
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", "partial")
    is_importable = getattr(sys.modules.get(module or ""), name, None) is value
    if is_importable and (module != "__main__" or not _used_values(value)):
        return f"{module}:{name}"
    checksum = hashlib.sha256(repr(_description(value, _MOST_DEPTH)).encode()).hexdigest()[:8]
    name = f"{name.strip('<>')}_{checksum}"
    setattr(sys.modules["__main__"], name, value)
    return f"__main__:{name}"


def _description(value: Any, depth: int) -> Any:
    """Plain data that is the same in every process."""
    if value is None or isinstance(value, bool | int | float | str | bytes) or not depth:
        return value if depth else None

    def of(*parts: Any) -> list[Any]:
        return [_description(part, depth - 1) for part in parts]

    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return [of(key, item) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return of(*value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, of(*value)))
    if isinstance(value, partial):
        return of(value.func, value.args, value.keywords)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, of(*value.co_consts)
    if isinstance(value, FunctionType):
        return of(value.__code__, value.__defaults__, value.__kwdefaults__, _used_values(value))
    if inspect.ismethod(value):
        return of(value.__func__, value.__self__)
    if isinstance(value, type) and "<locals>" in value.__qualname__:
        return value.__qualname__, of(
            {k: v for k, v in vars(value).items() if k[:2] != "__" or callable(v)}
        )
    if isinstance(value, type) or inspect.ismodule(value) or inspect.isroutine(value):
        return value.__name__
    return type(value).__name__, of(
        getattr(value, "__dict__", None) or str(value).partition(" at 0x")[0]
    )


def _used_values(function: Any) -> dict[str, Any]:
    """The variables from outside that a function reads, other than modules and top-level code."""
    if not isinstance(function, FunctionType):
        return {}
    used = inspect.getclosurevars(function)
    data = {k: v for k, v in used.globals.items() if not (callable(v) or inspect.ismodule(v))}
    return dict(sorted((data | dict(used.nonlocals)).items()))
