"""`@step`, which marks a method for compilation, and the `Compiler` that replaces such methods."""

import inspect
import time
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, ClassVar, TypeVar, cast

import torch
from torch import Tensor

from rlx.compiler.capture import Backend, capture
from rlx.compiler.guards import ReadAttributes, no_output, no_rebinding
from rlx.compiler.tracing import Flat, Trace
from rlx.utils.errors import RunError, say

Method = TypeVar("Method", bound=Callable[..., Any])
_CPU = torch.device("cpu")


def step(method: Method) -> Method:
    """Mark a method of an agent for compilation.

    It takes tensors, alone or in tuples, lists and dicts, leaves those as they are, and changes
    state only in place. Python values are frozen at the first call, so one that varies is an
    argument: each bool, int or string, like each shape, gets its own compiled version.
    """
    method.is_step = True  # type: ignore[attr-defined]
    return method


class Compiler:
    """Swaps an object's steps for captured ones, and remembers any that stayed eager."""

    def __init__(
        self, backend: Backend, eager: Iterable[str] = (), device: torch.device = _CPU
    ) -> None:
        self._device = device
        self.backend: Backend | None = backend
        self.eager = set(eager)
        self.uses_torch_kernels = bool(self.eager)  # Whether any step does, compiled or not.
        self._steps: list[_CapturedStep] = []
        self._prepare: Callable[[Trace], None] | None = None
        self.is_early: Callable[[], bool] = bool
        # The seconds spent before, and the step in work with its start. The display's thread reads
        # this too, so it changes all at once.
        self._time: tuple[float, str | None, float] = 0.0, None, 0.0

    @property
    def seconds(self) -> float:
        """Spent on tracing, building and loading, up to this moment."""
        spent, name, began = self._time
        return spent + (time.monotonic() - began if name else 0.0)

    @property
    def current_step(self) -> str | None:
        """The one that is being compiled now."""
        return self._time[1]

    def attach(self, owner: object, others: Sequence[object] = ()) -> None:
        """`others` are further objects whose attributes the steps of `owner` read."""
        for name, _ in inspect.getmembers(type(owner), lambda m: getattr(m, "is_step", False)):
            self._steps.append(_CapturedStep([owner, *others], name, self))
            setattr(owner, name, self._steps[-1])

    def postpone(self, is_early: Callable[[], bool], prepare: Callable[[Trace], None]) -> None:
        """While `is_early`, steps run eagerly, and `prepare` begins to compile each meanwhile.

        Eager steps round differently, so `is_early` must follow from a run's saved state alone.
        Once false, it must stay so.
        """
        self.is_early, self._prepare = is_early, prepare

    def prepare(self, name: str, function: Flat, example: list[Tensor]) -> None:
        if self._prepare and name not in self.eager:
            with self._timing(name), suppress(Exception):  # `compile` reports the error.
                capture(function, example, self._prepare, name, self._device)

    def compile(self, name: str, function: Flat, example: list[Tensor]) -> Flat | None:
        """`function` as the backend runs it, or nothing if the step is to stay eager."""
        if name in self.eager or self.backend is None:
            return None
        try:
            with self._timing(name):
                run = capture(function, example, self.backend, name, self._device)
        except RunError:
            raise
        except Exception as error:  # Private torch APIs can fail in any way, and eager still works.
            reason = " ".join(traceback.format_exception_only(error)[0].split())[:400]
            self.keep_eager(name, reason.removeprefix("ValueError: "))
            return None
        self.uses_torch_kernels |= getattr(run, "uses_torch_kernels", True)
        return run

    def keep_eager(self, name: str, reason: str) -> None:
        if name not in self.eager:
            say(f"The step '{name}' runs eagerly, as it could not be compiled: {reason}")
        self.eager.add(name)
        self.uses_torch_kernels = True

    def eager_steps(self) -> list[str]:
        """For a checkpoint. It has the steps whose next call would find them stale, too."""
        for captured in self._steps:
            captured.drop_if_stale()
        return sorted(self.eager)

    def close(self) -> None:
        """Free all that was compiled now, and not in the middle of some later run."""
        for captured in self._steps:
            captured.forget()
        self.backend = self._prepare = None

    @contextmanager
    def _timing(self, name: str) -> Iterator[None]:
        self._time = self.seconds, name, time.monotonic()
        try:
            yield
        finally:
            self._time = self.seconds, None, 0.0


def is_compilable(kind: type) -> bool:
    """A class opts in for itself, never for its subclasses."""
    return bool(vars(kind).get("compilable", False))


def without_copy(method: Method) -> Method:
    """`method`, but if it is compiled its results are not copied: the next call overwrites them."""
    return cast(Method, method.call_without_copy) if isinstance(method, _CapturedStep) else method


def for_acting(method: Method) -> Method:
    """As `without_copy`, and with gradients off for this call alone: an env may need them."""
    if isinstance(method, _CapturedStep):
        return cast(Method, method.call_for_acting)
    return torch.no_grad()(method)


def bound(method: Callable[..., Any], *args: Any) -> Callable[[], object] | None:
    """If `method` has run as C++ on these very tensors: a call that does so again, with no checks.

    Its results go where the last ones are. Ask again after anything that may change its owner.
    """
    return method.bound(*args) if isinstance(method, _CapturedStep) else None


def repeat(method: Callable[[], None], count: int) -> None:
    """Call a step that has no arguments `count` times. Compiled for the CPU, that is one call."""
    if isinstance(method, _CapturedStep):
        method.repeat(count)
    else:
        for _ in range(count):
            method()


class _Version:
    """A step as captured for one layout of its arguments."""

    def __init__(self, run: Flat, result_layout: Any) -> None:
        self.run, self._layout = run, result_layout
        self._shared: list[Tensor] | None = None
        self._shared_tree: Any = None

    def __call__(self, tensors: list[Tensor]) -> Any:
        return _unflatten(self._layout, map(Tensor.clone, self.run(tensors)))

    def call_without_copy(self, tensors: list[Tensor]) -> Any:
        if (results := self.run(tensors)) is not self._shared:
            self._shared, self._shared_tree = results, _unflatten(self._layout, iter(results))
        return self._shared_tree


class _CapturedStep:
    is_step = True
    capturing: ClassVar[bool] = False  # A step that another one calls is part of its graph.

    def __init__(self, owners: list[object], name: str, compiler: Compiler) -> None:
        self._owners, self._name, self._compiler = owners, name, compiler
        self._method = getattr(owners[0], name)
        self._versions: dict[Hashable, _Version | None] = {}
        self._prepared: set[Hashable] = set()
        self._reads = ReadAttributes(owners)
        # Acting and replay pass the same objects each time, which need no flattening again.
        self._known: dict[tuple[int, ...], tuple[_Version, list[Tensor]]] = {}
        self._first_arguments: list[Any] = []  # Of each version. Holding them reserves their ids.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        version, tensors = self._find(args, kwargs)
        return version(tensors) if version else self._method(*args, **kwargs)

    def call_without_copy(self, *args: Any) -> Any:
        version, tensors = self._find(args, {})
        return version.call_without_copy(tensors) if version else self._method(*args)

    def call_for_acting(self, *args: Any) -> Any:
        # Compiled code records no gradients, and switching them off takes a few microseconds.
        self.drop_if_stale()
        if not _CapturedStep.capturing and (known := self._known.get(tuple(map(id, args)))):
            return known[0].call_without_copy(known[1])
        with torch.no_grad():
            return self.call_without_copy(*args)

    def bound(self, *args: Any) -> Callable[[], object] | None:
        self.drop_if_stale()
        known = self._known.get(tuple(map(id, args)))
        bind = known and getattr(known[0].run, "bound", None)
        return bind(known[1]) if known and bind else None

    def repeat(self, count: int) -> None:
        version, _ = self._find((), {})
        if version and (repeated := getattr(version.run, "repeat", None)):
            return repeated(count)
        for _ in range(count):
            version.run([]) if version else self._method()
        return None

    def drop_if_stale(self) -> None:
        if name := self._reads.first_changed():
            self.forget()
            reason = f"it reads self.{name}, which has changed; change a tensor in place instead"
            self._compiler.keep_eager(self._name, reason)

    def forget(self) -> None:
        self._reads = ReadAttributes(self._owners)
        for held in (self._versions, self._known, self._first_arguments):
            held.clear()

    def _find(self, args: Any, kwargs: Any) -> tuple[_Version | None, list[Tensor]]:
        if _CapturedStep.capturing:
            return None, []
        self.drop_if_stale()
        if not kwargs and (known := self._known.get(tuple(map(id, args)))):
            return known
        tensors: list[Tensor] = []
        layout = _flatten(args, tensors), _flatten(kwargs, tensors) if kwargs else (dict, (), ())
        if self._compiler.is_early():
            if layout not in self._prepared:
                self._prepared.add(layout)
                self._capture(layout, tensors, self._compiler.prepare, ReadAttributes(self._owners))
            return None, []
        if self._name in self._compiler.eager:
            return None, []
        if layout not in self._versions:
            version = self._capture(layout, tensors, self._compiler.compile, self._reads)
            if version is None:  # All of its versions are eager then, as they are after a resume.
                self.forget()
            self._versions[layout] = version
            if version and not kwargs and _is_fixed(args):
                self._known[tuple(map(id, args))] = version, tensors
                self._first_arguments.append(args)
        return self._versions[layout], tensors

    def _capture(
        self,
        layout: Any,
        example: list[Tensor],
        compile_: Callable[..., Flat | None],
        reads: ReadAttributes,
    ) -> _Version | None:
        result_layout: Any = None

        def flat(tensors: list[Tensor]) -> list[Tensor]:
            nonlocal result_layout
            source, results = iter(tensors), list[Tensor]()
            args, kwargs = _unflatten(layout[0], source), _unflatten(layout[1], source)
            with ExitStack() as guards:
                for guard in (*map(no_rebinding, self._owners), no_output(), reads.recording()):
                    guards.enter_context(guard)
                result_layout = _flatten(self._method(*args, **kwargs), results)
            return [result.detach() for result in results]

        _CapturedStep.capturing = True
        try:
            run = compile_(self._name, flat, example)
        finally:
            _CapturedStep.capturing = False
        return _Version(run, result_layout) if run else None


def _is_fixed(tree: Any) -> bool:
    """Whether the same object is sure to flatten to the same tensors."""
    if isinstance(tree, tuple):
        return all(map(_is_fixed, tree))
    return tree.is_contiguous() if isinstance(tree, Tensor) else not isinstance(tree, list | dict)


def _flatten(tree: Any, tensors: list[Tensor]) -> Any:
    """Append the tensors in `tree`; return a hashable record of all the rest."""
    if isinstance(tree, Tensor):
        tensors.append(tree.contiguous())  # Compiled code assumes the strides it was traced with.
        return Tensor, tree.shape, tree.dtype
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple([_flatten(item, tensors) for item in tree])
    if tree is None or isinstance(tree, bool | int | str):
        return None, tree, None
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([_flatten(item, tensors) for item in tree.values()])
    raise TypeError(f"A step cannot take or return a {type(tree).__name__}; make it a tensor.")


def _unflatten(layout: Any, tensors: Iterator[Tensor]) -> Any:
    kind, detail, children = layout
    if kind is Tensor:
        return next(tensors)
    if kind is None:
        return detail
    items = [next(tensors) if c[0] is Tensor else _unflatten(c, tensors) for c in children]
    if kind is dict:
        return dict(zip(detail, items, strict=True))
    return kind(items) if kind in (tuple, list) else kind(*items)
