"""Has Inductor turn a trace into kernels, and records how it would call them."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import PyCodeCache
from torch._inductor.compile_fx import compile_fx
from torch._subclasses import FakeTensorMode
from torch.utils import _pytree as pytree

from rlx.compiler.native import draws, products
from rlx.compiler.native.plan import Kernel, Operator, Recording, View
from rlx.compiler.tracing import Interceptor, Trace, storage_of

_GUARDS: Any = torch._C._dynamo.guards
_OPTIONS = {
    "fallback_random": True,  # Draw the same random numbers as eager torch does.
    "compile_threads": 1,  # No pool of worker processes to outlive a killed run.
    "pattern_matcher": False,  # It would undo the choices of `products`.
    "unroll_reductions_threshold": 4,  # Unrolled, a sum over an action calls scalar exp and log.
    "fx_graph_cache": False,
    "cpp_wrapper": False,
}


def lower(trace: Trace, threads: int) -> Recording:
    """No kernel is compiled or run here."""
    products.simplify(trace.module)
    inputs = [*trace.example, *trace.state]
    recorder = _Recorder(inputs, threads)
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
        stack.enter_context(patch.object(AsyncCompile, "cpp_pybinding", recorder.kernel))
        stack.enter_context(patch.object(_GUARDS, "_empty_strided_cpu", recorder.allocate))
        stack.callback(PyCodeCache.cache_clear)  # Its modules hold this recorder.
        run: Any = compile_fx(
            trace.module, inputs, config_patches=_OPTIONS | {"cpp.threads": threads}
        )
        with recorder:
            results = run(*inputs)
    recorder.recording.outputs = [recorder.view(result) for result in results]
    return recorder.recording


class _Recorder(Interceptor):
    def __init__(self, inputs: list[Tensor], threads: int) -> None:
        super().__init__()
        self.recording, self._threads = Recording(len(inputs)), threads
        self._allocate = _GUARDS._empty_strided_cpu
        self._held = list(inputs)  # A tensor for each buffer, so that no address comes twice.
        self._buffers = {storage_of(t): i for i, t in reversed(list(enumerate(inputs)))}

    def kernel(self, argtypes: list[str], source: str) -> Callable[..., None]:
        def call(*tensors: Tensor) -> None:
            self.recording.calls.append(Kernel(source, [self.view(t) for t in tensors]))

        return call

    def allocate(self, shape: Any, strides: Any, dtype: torch.dtype) -> Tensor:
        tensor: Tensor = self._allocate(tuple(shape), tuple(strides), dtype)
        self._own(tensor)
        return tensor

    def view(self, tensor: Tensor) -> View:
        if storage_of(tensor) not in self._buffers:
            content = torch.tensor(tensor.untyped_storage().tolist(), dtype=torch.uint8)
            self.recording.constants[self._own(tensor)] = content
        buffer = self._buffers[storage_of(tensor)]
        start = _byte_offset(self._held[buffer]) if buffer < self.recording.inputs else 0
        layout = tensor.dtype, tuple(tensor.shape), tensor.stride()
        return View(buffer, _byte_offset(tensor) - start, *layout)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view:
            return op(*args, **kwargs)
        # The buffers hold nothing yet, so the operator is only asked for the layout of its results.
        mode = FakeTensorMode()
        given = pytree.tree_leaves((args, kwargs))
        fakes = {id(t): mode.from_tensor(t) for t in given if isinstance(t, Tensor)}
        fake_args, fake_kwargs = pytree.tree_map_only(
            Tensor, lambda t: fakes[id(t)], (args, kwargs)
        )
        with mode:
            layouts, tree = pytree.tree_flatten(op(*fake_args, **fake_kwargs))
        real = {id(fakes[id(t)]): t for t in given if isinstance(t, Tensor)}
        made = [
            None if t is None or id(t) in real else self.allocate(t.shape, t.stride(), t.dtype)
            for t in layouts
        ]
        call = Operator(str(op), *pytree.tree_map_only(Tensor, self.view, (args, kwargs, made)))
        kernel = products.as_kernel(call, self._threads) or draws.as_kernel(call)
        self.recording.calls.append(kernel or call)
        results = [real.get(id(fake), new) for fake, new in zip(layouts, made, strict=True)]
        return pytree.tree_unflatten(results, tree)

    def _own(self, tensor: Tensor) -> int:
        buffer = self._buffers[storage_of(tensor)] = len(self._held)
        self._held.append(tensor)
        self.recording.sizes[buffer] = tensor.untyped_storage().nbytes()
        return buffer


def _byte_offset(tensor: Tensor) -> int:
    return int(tensor.storage_offset()) * tensor.element_size()
