"""Finds what a step does in Python, which would happen while it is traced and never again."""

import builtins
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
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
    """The attributes of its owner that a step has read. Its compiled code holds their values."""

    def __init__(self, owner: object) -> None:
        self._owner, self._live = owner, vars(owner)
        self._frozen: dict[str, Any] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        kind, thread = type(self._owner), threading.current_thread()
        get: Any = kind.__getattribute__

        def noting(instance: object, name: str) -> Any:
            value = get(instance, name)
            is_ours = instance is self._owner and threading.current_thread() is thread
            if is_ours and name == "updates":
                raise ValueError("it reads self.updates; use a schedule, or after_update")
            if is_ours and name in self._live:
                self._frozen.setdefault(name, value)
            return value

        with replaced(kind, "__getattribute__", noting):
            yield

    def first_changed(self) -> str | None:
        frozen, live = self._frozen, self._live
        if all(map(is_, map(live.get, frozen), frozen.values())):
            return None
        for name, value in frozen.items():
            if not _is_equal(value, live.get(name)):
                return name
            frozen[name] = live[name]  # An equal copy, as loading a state makes.
        return None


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
