"""Chooses how each matrix product of a compiled step is done.

- One with a vector on either side becomes a loop, which fuses with its neighbours.
- A bias is added by the next fused loop. `addmm` would first copy it into every row.
- Columns that nothing reads are left out, such as the gradient for the state beside an action.
- The rest go to product.h on a CPU with AVX2, and to torch's BLAS on any other.

The choice rests on the CPU and the shapes, never on a timing, so that a resumed run makes the same.
"""

from typing import Any

import torch
from torch import fx

from rlx.compiler.native.plan import Kernel, Operator

_LARGEST_LOOP = 100_000  # Multiplications.
_FEWEST_ROWS = 8  # Of a large product. With fewer, copying its right side is most of the work.
MOST_ELEMENTS = 2**31  # product.h counts in int.
_WORK_PER_THREAD = 150_000  # Multiplications.


def simplify(module: fx.GraphModule) -> None:
    """Rewrite `module` in place."""
    aten, graph = torch.ops.aten, module.graph
    for node in graph.find_nodes(op="call_function", target=aten.mm.default):
        _drop_unread_columns(graph, node)
    for node in list(graph.nodes):
        if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
            continue
        if node.meta["dtype"] != torch.float32:
            continue
        with graph.inserting_before(node):
            result = _product(graph, *node.args[-2:], *node.args[:-2])
        result.meta = node.meta
        node.replace_all_uses_with(result)
        graph.erase_node(node)
    module.recompile()


def as_kernel(call: Operator, threads: int) -> Kernel | None:
    """The call as one of product.h, if it is a product that suits it."""
    if call.name != "aten.mm.out" or not has_avx2():
        return None
    left, right, out = views = [*call.args, call.kwargs["out"]]
    (rows, inner), (_, columns) = left.shape, right.shape
    work = rows * inner * columns
    is_packed = (rows == 1 or out.strides[0] == columns) and (columns == 1 or out.strides[1] == 1)
    extent = max(sum(n * s for n, s in zip(v.shape, v.strides, strict=True)) for v in views)
    if out.dtype is not torch.float32 or not is_packed or not work or extent >= MOST_ELEMENTS:
        return None
    if rows < _FEWEST_ROWS and inner * columns > _LARGEST_LOOP:
        return None
    threads = threads_for(work, threads)
    constants = ", ".join(map(str, (rows, columns, inner, *left.strides, *right.strides, threads)))
    head = "void kernel(const float* a, const float* b, float* c)"
    return Kernel(f"{head} {{ rlx::product<{constants}>(a, b, c, thread_limit); }}", views)


def has_avx2() -> bool:
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


def threads_for(multiplications: int, most: int) -> int:
    return max(1, min(most, multiplications // _WORK_PER_THREAD))


def _drop_unread_columns(graph: fx.Graph, product: Any) -> None:
    """The gradient of `cat` slices a product, also for the parts that need none."""
    aten, parts = torch.ops.aten, list(product.users)
    if not all(part.target is aten.slice.Tensor and part.args[1:2] == (1,) for part in parts):
        return
    read, (left, right) = [part for part in parts if part.users], product.args
    if sum(part.meta["shape"][1] for part in read) >= product.meta["shape"][1]:
        return
    for part in read:
        with graph.inserting_before(product):
            columns = graph.call_function(aten.slice.Tensor, (right, *part.args[1:]))
            narrow = graph.call_function(aten.mm.default, (left, columns))
        columns.meta = {"shape": (right.meta["shape"][0], part.meta["shape"][1])}
        narrow.meta = part.meta
        part.replace_all_uses_with(narrow)
    for node in (*parts, product):
        graph.erase_node(node)


def _product(graph: fx.Graph, left: Any, right: Any, bias: Any = None) -> fx.Node:
    aten = torch.ops.aten

    def call(operator: Any, *arguments: Any) -> fx.Node:
        return graph.call_function(operator, arguments)

    (rows, inner), (_, columns) = left.meta["shape"], right.meta["shape"]
    if min(rows, inner, columns) == 1 and rows * inner * columns <= _LARGEST_LOOP:
        terms = call(aten.mul.Tensor, call(aten.unsqueeze.default, left, 2), right)
        product = call(aten.sum.dim_IntList, terms, [1])
    else:
        product = call(aten.mm.default, left, right)
    return product if bias is None else call(aten.add.Tensor, product, bias)
