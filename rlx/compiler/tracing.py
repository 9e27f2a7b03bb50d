"""Records what a function does to tensors, as a graph.

torch's own tracer, `make_fx`, would add three seconds to the start of each run.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

# Its results may be overwritten by its next call.
Flat = Callable[[list[Tensor]], list[Tensor]]


@dataclass(frozen=True)
class Trace:
    """A step as a graph whose inputs are the step's arguments, then the `state` it closes over.

    Each node's meta holds the shape, strides, dtype and device of its result.
    """

    name: str
    module: fx.GraphModule
    example: list[Tensor]
    state: list[Tensor]
    undo: Callable[[], None]  # Puts back the state from before the step.


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


class Interceptor(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or it would import dynamo, which takes two seconds.


class Tracer(Interceptor):
    """Runs each operator, and notes it. A tensor that none of them has made is state."""

    def __init__(self, arguments: list[Tensor]) -> None:
        super().__init__()
        self.written: list[tuple[Tensor, Tensor]] = []  # Each with the value that it had.
        self._graph = fx.Graph()
        self._inputs: list[fx.Node] = []
        self._state: list[Tensor] = []
        self._lasting: set[int] = set()  # The storages of state.
        self._nodes: dict[tuple[Any, ...], fx.Node] = {}
        self._saved: set[tuple[Any, ...]] = set()
        self._made: dict[int, StorageWeakRef] = {}  # Whose address no later storage can then have.
        for index, tensor in enumerate(arguments):
            self._add_input(f"argument{index}", tensor)
            self._note_made(tensor)

    def undo(self) -> None:
        for tensor, value in reversed(self.written):
            tensor.copy_(value)

    def finish(self, name: str, example: list[Tensor], results: list[Tensor]) -> Trace:
        # Results are cloned so that none is a view of an argument or of state.
        clone, graph = torch.ops.aten.clone.default, self._graph
        layout: dict[str, Any] = {"memory_format": torch.contiguous_format}
        graph.output([graph.call_function(clone, (self._node(t),), layout) for t in results])
        module = fx.GraphModule(torch.nn.Module(), graph)
        return Trace(name, module, example, self._state, self.undo)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.aten.lift_fresh.default:  # A constant, which the step may then change.
            op = torch.ops.aten.clone.default
        node = self._graph.call_function(op, *fx.node.map_aggregate((args, kwargs), self._node))
        self._save_before_writing(op, args, kwargs)
        result = op(*args, **kwargs)
        self._bind(node, result)
        return result

    def _node(self, value: Any) -> Any:
        if isinstance(value, torch.Generator):
            raise ValueError("it draws from a torch.Generator of its own")
        if not isinstance(value, Tensor):
            return value
        if _identity(value) not in self._nodes:
            if storage_of(value) in self._made:
                raise ValueError("it makes a view of a tensor without torch's operators")
            self._add_input(f"state{len(self._state)}", value)
            self._state.append(value.detach())
            self._lasting.add(storage_of(value))
        return self._nodes[_identity(value)]

    def _add_input(self, name: str, tensor: Tensor) -> None:
        graph, inputs = self._graph, self._inputs
        with graph.inserting_after(inputs[-1]) if inputs else graph.inserting_before(None):
            inputs.append(graph.placeholder(name))
        self._name(inputs[-1], tensor)

    def _bind(self, node: fx.Node, result: Any) -> None:
        if isinstance(result, Tensor):
            self._name(node, result)
            if storage_of(result) not in self._lasting:
                self._note_made(result)
        elif isinstance(result, tuple | list):
            for index, item in enumerate(result):
                self._bind(self._graph.call_function(operator.getitem, (node, index)), item)
        elif result is not None:
            raise ValueError("it reads a tensor's value in Python, as `if` and `item` do")

    def _name(self, node: fx.Node, tensor: Tensor) -> None:
        self._nodes[_identity(tensor)] = node
        node.meta = {"shape": tensor.shape, "dtype": tensor.dtype, "device": tensor.device}
        node.meta["strides"] = tensor.stride()

    def _note_made(self, tensor: Tensor) -> None:
        if storage_of(tensor) not in self._made:
            self._made[storage_of(tensor)] = StorageWeakRef(tensor.untyped_storage())

    def _save_before_writing(self, op: Any, args: Any, kwargs: Any) -> None:
        for tensor in written_by(op, args, kwargs):
            if _identity(tensor) not in self._saved:
                self._saved.add(_identity(tensor))
                self.written.append((tensor.data, tensor.data.clone()))


def written_by(op: Any, args: Any, kwargs: Any) -> Iterator[Tensor]:
    """The arguments that this call of an operator changes in place."""
    for index, parameter in enumerate(op._schema.arguments):
        # Batch norm moves its running statistics without declaring it.
        declared = parameter.alias_info is not None and parameter.alias_info.is_write
        if declared or parameter.name.startswith("running_"):
            value = args[index] if index < len(args) else kwargs.get(parameter.name)
            values = value if isinstance(value, list | tuple) else [value]
            yield from (tensor for tensor in values if tensor is not None)


def _identity(tensor: Tensor) -> tuple[Any, ...]:
    return storage_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
