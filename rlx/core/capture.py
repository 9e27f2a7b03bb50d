"""Turns a function that changes tensors in place into a graph, and checks what runs that graph.

This module, `backends` and `matmul` hold every use of torch's private tracing and compiler APIs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode

from rlx.core.device import RandomStreams

Flat = Callable[[list[Tensor]], list[Tensor]]


@dataclass(frozen=True)
class Trace:
    """A step as a graph whose inputs are the step's arguments, then the `state` it closes over."""

    name: str
    module: fx.GraphModule
    example: list[Tensor]
    state: list[Tensor]


Backend = Callable[[Trace], Flat]


def capture(function: Flat, example: list[Tensor], backend: Backend, name: str) -> Flat:
    """`function` as `backend` runs it, checked against one eager call. Leaves no mark on state."""

    def fresh() -> list[Tensor]:
        # Copies, or the tracer would take two arguments that are one tensor today for one input.
        return [tensor.detach().clone() for tensor in example]

    streams = RandomStreams(example[0].device if example else torch.get_default_device())
    with streams.aside(), _undoing_writes() as written:
        expected = [result.clone() for result in function(fresh())]
        after = [tensor.clone() for tensor, _ in written]
    changed = [tensor for tensor, _ in written]
    before = [tensor.clone() for tensor in changed]

    @contextmanager
    def rehearsal() -> Iterator[None]:
        try:
            with streams.aside():
                yield
        finally:
            for tensor, value in zip(changed, before, strict=True):
                tensor.copy_(value)

    with rehearsal():
        trace = _trace(function, fresh(), name)
        run = backend(trace)
    with rehearsal():
        for actual, wanted in zip(run(fresh()), expected, strict=True):
            _check_close(actual, wanted, torch.zeros_like(wanted))
        lasting = {_storage(tensor) for tensor in trace.state}
        for actual, wanted, start in zip(changed, after, before, strict=True):
            if _storage(actual) in lasting:
                _check_close(actual, wanted, start)
    return run


def _check_close(actual: Tensor, wanted: Tensor, start: Tensor) -> None:
    """Loose enough for rounding, which Adam's first steps magnify; tight enough for a fault."""
    if actual.is_meta or not wanted.isfinite().all():
        return  # A diverged step is for the trainer to report.
    actual, wanted, start = actual.float(), wanted.float(), start.float()
    allowed = 0.05 * (wanted - start).norm() + 1e-5 * wanted.norm() + 5e-5 * wanted.numel() ** 0.5
    if not (actual - wanted).norm() <= allowed:
        raise ValueError("its result differs from the eager one")


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _identity(tensor: Tensor) -> tuple[Any, ...]:
    return _storage(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


class _WriteLog(TorchDispatchMode):
    """Notes each tensor that is changed in place, with the value it had."""

    def __init__(self) -> None:
        super().__init__()
        self.written: list[tuple[Tensor, Tensor]] = []
        self._seen: set[tuple[Any, ...]] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for index, parameter in enumerate(op._schema.arguments):
            # Batch norm moves its running statistics without declaring it.
            declared = parameter.alias_info is not None and parameter.alias_info.is_write
            if declared or parameter.name.startswith("running_"):
                value = args[index] if index < len(args) else kwargs.get(parameter.name)
                for tensor in value if isinstance(value, list | tuple) else [value]:
                    if tensor is not None and _identity(tensor) not in self._seen:
                        self._seen.add(_identity(tensor))
                        self.written.append((tensor.data, tensor.data.clone()))
        return op(*args, **kwargs)


@contextmanager
def _undoing_writes() -> Iterator[list[tuple[Tensor, Tensor]]]:
    log = _WriteLog()
    written: list[tuple[Tensor, Tensor]] = log.written
    try:
        with log:
            yield written
    finally:
        for tensor, value in reversed(written):
            tensor.copy_(value)


def _trace(function: Flat, example: list[Tensor], name: str) -> Trace:
    from torch.fx.experimental.proxy_tensor import make_fx  # Takes a second to import.

    # Results are cloned so that none is a view of an argument or of state.
    traced = make_fx(lambda *args: [out.clone() for out in function(list(args))])(*example)

    # Tensors that the step closes over become inputs, so that compiled code changes them.
    graph = fx.Graph()
    nodes: dict[fx.Node, fx.Node] = {}
    inputs: dict[tuple[Any, ...], fx.Node] = {}
    state: list[Tensor] = []
    for index, node in enumerate(traced.graph.find_nodes(op="placeholder")):
        nodes[node] = graph.placeholder(f"argument{index}")
    for node in traced.graph.nodes:
        if node.op == "get_attr":
            tensor = getattr(traced, str(node.target))
            if _identity(tensor) not in inputs:
                inputs[_identity(tensor)] = graph.placeholder(f"state{len(state)}")
                state.append(tensor.detach())
            nodes[node] = inputs[_identity(tensor)]
    for node in traced.graph.nodes:
        if node not in nodes:
            nodes[node] = graph.node_copy(node, nodes.__getitem__)
    for node, copy in nodes.items():
        # The tracer's own annotations would mislead the compiler, which makes its own.
        value = node.meta.get("val")
        copy.meta = (
            {"shape": value.shape, "dtype": value.dtype} if isinstance(value, Tensor) else {}
        )
    return Trace(name, fx.GraphModule(torch.nn.Module(), graph), example, state)
