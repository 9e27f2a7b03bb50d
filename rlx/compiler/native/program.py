"""Runs a step that has been built."""

import ctypes
import pickle
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from rlx.compiler.native.draws import FILLS
from rlx.compiler.native.plan import Operator, Plan, View
from rlx.compiler.tracing import Trace
from rlx.utils.threads import thread_limit

LIBRARY, PLAN = "step.so", "plan.pickle"


class Program:
    """Implements `Flat`. It allocates nothing, so its results are always the same tensors."""

    def __init__(self, folder: Path, trace: Trace) -> None:
        self._plan: Plan = pickle.loads((folder / PLAN).read_bytes())
        self._library = ctypes.CDLL(str(folder / LIBRARY))
        self._arena = torch.zeros(self._plan.arena_size, dtype=torch.uint8, device="cpu")
        for buffer, content in self._plan.constants.items():
            self._arena.narrow(0, self._plan.places[buffer], len(content)).copy_(content)
        self._arguments, self._buffers = trace.example, [*trace.example, *trace.state, self._arena]
        addresses = [tensor.data_ptr() for tensor in self._buffers]
        self._addresses = (ctypes.c_void_p * len(addresses))(*addresses)
        self._stages = [self._prepared(stage) for stage in self._plan.stages]
        self._results = [self._tensor(view) for view in self._plan.outputs]
        operators = {stage.name for stage in self._plan.stages if isinstance(stage, Operator)}
        self.uses_torch_kernels = bool(operators - FILLS.keys())  # Draws take one thread.

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        if tensors is not self._arguments:
            self._arguments = tensors
            self._addresses[: len(tensors)] = [tensor.data_ptr() for tensor in tensors]
        self._run()
        return self._results

    def bound(self, tensors: list[Tensor]) -> Callable[[], None] | None:
        """A call with no arguments, if `tensors` are those of the last call."""
        return self._run if tensors is self._arguments else None

    def repeat(self, count: int) -> None:
        """Of a step with no arguments. If it is all C++, so is the loop."""
        if len(self._stages) != 1 or not isinstance(name := self._plan.stages[0], str):
            for _ in range(count):
                self._run()
        elif failure := self._function(name)(self._addresses, thread_limit, count):
            raise RuntimeError(failure.decode().splitlines()[0])

    def _run(self) -> None:
        for stage in self._stages:
            if type(failure := stage()) is bytes:
                raise RuntimeError(failure.decode().splitlines()[0])

    def _function(self, name: str) -> Any:
        function = getattr(self._library, name)
        function.restype = ctypes.c_char_p
        return function

    def _prepared(self, stage: str | Operator) -> Callable[[], Any]:
        if isinstance(stage, str):
            return partial(self._function(stage), self._addresses, thread_limit, 1)
        results = [None if view is None else self._tensor(view) for view in stage.results]
        if stage.name in FILLS:
            return getattr(results[0], FILLS[stage.name])
        operator = attrgetter(stage.name)(torch.ops)

        def operands() -> Any:
            return pytree.tree_map_only(View, self._tensor, (stage.args, stage.kwargs))

        takes_argument = any(view.buffer < len(self._arguments) for view in stage.views)
        fixed = None if takes_argument else operands()

        def run() -> None:
            args, kwargs = fixed or operands()
            made = operator(*args, **kwargs)
            made = [made] if isinstance(made, Tensor) else pytree.tree_leaves(made)
            for place, value in zip(results, made, strict=True):
                if place is not None:
                    place.copy_(value)

        return run

    def _tensor(self, view: View) -> Tensor:
        if view.buffer < len(self._arguments):
            base = self._arguments[view.buffer]
        else:
            base = self._buffers[min(view.buffer, len(self._buffers) - 1)]
        start = int(base.storage_offset()) * base.element_size()
        start += self._plan.places.get(view.buffer, 0) + view.offset
        tensor = torch.empty(0, dtype=view.dtype, device="cpu")
        layout = start // view.dtype.itemsize, view.shape, view.strides
        return tensor.set_(base.untyped_storage(), *layout)
