"""Has Inductor turn a trace into kernels, and records how it would call them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from rlx.compiler.native import convolutions, draws, inductor, products
from rlx.compiler.native.plan import Kernel, Operator, Recording, View
from rlx.compiler.tracing import Interceptor, Trace, storage_of


def lower(trace: Trace, threads: int) -> Recording:
    """No kernel is compiled or run here."""
    convolutions.simplify(trace.module)
    products.simplify(trace.module)
    inputs = [*trace.example, *trace.state]
    recorder = _Recorder(inputs, threads)
    lowered = inductor.lowered(trace.module, inputs, threads, recorder.kernel, recorder.allocate)
    with lowered as run, recorder:
        results = run(*inputs)
    recorder.recording.outputs = [recorder.view(result) for result in results]
    return recorder.recording


class _Recorder(Interceptor):
    def __init__(self, inputs: list[Tensor], threads: int) -> None:
        super().__init__()
        self.recording, self._threads = Recording(len(inputs)), threads
        self._held = list(inputs)  # A tensor for each buffer, so that no address comes twice.
        self._buffers = {storage_of(t): i for i, t in reversed(list(enumerate(inputs)))}

    def kernel(self, argtypes: list[str], source: str) -> Callable[..., None]:
        def call(*tensors: Tensor) -> None:
            self.recording.calls.append(Kernel(source, [self.view(t) for t in tensors]))

        return call

    def allocate(self, shape: Any, strides: Any, dtype: torch.dtype) -> Tensor:
        tensor: Tensor = inductor.allocate_on_cpu(tuple(shape), tuple(strides), dtype)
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
        mode = inductor.fake_tensor_mode()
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
        self.recording.calls.append(kernel or convolutions.as_kernel(call, self._threads) or call)
        results = [real.get(id(fake), new) for fake, new in zip(layouts, made, strict=True)]
        return pytree.tree_unflatten(results, tree)

    def _own(self, tensor: Tensor) -> int:
        buffer = self._buffers[storage_of(tensor)] = len(self._held)
        self._held.append(tensor)
        self.recording.sizes[buffer] = tensor.untyped_storage().nbytes()
        return buffer


def _byte_offset(tensor: Tensor) -> int:
    return int(tensor.storage_offset()) * tensor.element_size()
