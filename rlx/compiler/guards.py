"""Finds what a step does in Python, which would happen while it is traced and never again."""

import builtins
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from operator import is_
from typing import Any

import numpy as np
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rlx.utils.breakpoints import instead_of_debugger
from rlx.utils.patches import replaced

_VALUE_READERS = {Tensor.tolist, Tensor.numpy, Tensor.__array__}  # The tracer does not see these.
_PRINTS = "it prints"


@contextmanager
def no_rebinding(owner: object) -> Iterator[None]:
    """`self.count += 1` on a Python number, and the like."""
    before = dict(vars(owner))
    contents = {k: v.copy() for k, v in before.items() if type(v) in (list, dict)}
    try:
        yield
    finally:
        rebound = [k for k, v in vars(owner).items() if k not in before or before[k] is not v]
        vars(owner).clear()
        vars(owner).update(before)
        for name, content in contents.items():
            if _identities(container := before[name]) != _identities(content):
                rebound.append(name)
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(content)
    if rebound:
        raise ValueError(f"it assigns to self.{rebound[0]}; change a tensor in place instead")


@contextmanager
def no_output() -> Iterator[None]:
    """Printing, logging, a breakpoint, or a copy of a tensor's values. Other threads may print."""
    thread, found = threading.current_thread(), list[str]()

    def refuse(reason: str) -> None:
        found.append(reason)
        raise ValueError(reason)

    def refusing(function: Callable[..., Any], reason: str) -> Callable[..., Any]:
        def guarded(*args: Any, **kwargs: Any) -> Any:
            # A warning is shown once in any case.
            is_warning = sys._getframe(1).f_globals.get("__name__") == "warnings"
            if threading.current_thread() is thread and not is_warning:
                refuse(reason)
            return function(*args, **kwargs)

        return guarded

    with ExitStack() as patches:
        patches.enter_context(replaced(builtins, "print", refusing(print, _PRINTS)))
        handle = refusing(logging.Logger.handle, "it logs")
        patches.enter_context(replaced(logging.Logger, "handle", handle))
        for name in ("stdout", "stderr"):
            if (stream := getattr(sys, name)) is not None:
                guarded = _Stream(stream, refusing(stream.write, _PRINTS))
                patches.enter_context(replaced(sys, name, guarded))
        patches.enter_context(instead_of_debugger(lambda: refuse("it has a breakpoint")))
        patches.enter_context(_NoValueReads(refuse))
        try:
            yield
        finally:
            if found:  # Also if the step has caught the error.
                raise ValueError(found[0])


class ReadAttributes:
    """The attributes of its owners that a step has read. Its compiled code holds their values."""

    def __init__(self, owners: Sequence[object]) -> None:
        self._owners = owners
        # For each: the `__dict__` of its owner, its name there, and its value.
        self._places: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as patches:
            for owner in self._owners:
                noting = self._noting_reads(owner)
                patches.enter_context(replaced(type(owner), "__getattribute__", noting))
            yield

    def first_changed(self) -> str | None:
        if all(map(is_, map(dict.get, self._places, self._names), self._values)):
            return None
        for index, (live, name) in enumerate(zip(self._places, self._names, strict=True)):
            if not _is_equal(self._values[index], live.get(name)):
                return name
            self._values[index] = live[name]  # An equal copy, as loading a state makes.
        return None

    def _noting_reads(self, owner: object) -> Callable[[object, str], Any]:
        get: Any = type(owner).__getattribute__
        thread, live = threading.current_thread(), vars(owner)

        def noting(instance: object, name: str) -> Any:
            value = get(instance, name)
            if instance is not owner or threading.current_thread() is not thread:
                return value
            if name == "updates":
                raise ValueError("it reads self.updates; use a schedule, or after_update")
            known = zip(self._places, self._names, strict=True)
            if name in live and not any(place is live and own == name for place, own in known):
                self._places.append(live)
                self._names.append(name)
                self._values.append(value)
            return value

        return noting


class _Stream:
    def __init__(self, stream: Any, write: Callable[..., Any]) -> None:
        self._stream, self.write = stream, write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _NoValueReads(TorchFunctionMode):
    def __init__(self, refuse: Callable[[str], None]) -> None:
        super().__init__()
        self._refuse = refuse

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _VALUE_READERS:
            self._refuse("it reads a tensor's value in Python, as `tolist` and `numpy` do")
        return func(*args, **(kwargs or {}))


def _is_equal(first: Any, second: Any) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return all(map(_is_equal, first, second))
    is_plain = isinstance(first, int | float | str | bytes | np.generic | np.ndarray)
    return first is second or (is_plain and np.array_equal(first, second))


def _identities(container: list[Any] | Mapping[Any, Any]) -> list[int]:
    return list(map(id, container.values() if isinstance(container, Mapping) else container))
