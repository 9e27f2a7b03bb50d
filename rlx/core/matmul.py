"""Chooses how each matrix product of a compiled step is done.

- One with a vector on either side becomes a loop, which fuses with its neighbours.
- A bias is added by the next fused loop. `addmm` would first copy it into every row.
- A large one goes to oneDNN where that is faster. MKL keeps to AVX2 on AMD's processors, and from
  Zen 5 on their AVX-512 has twice the speed; Zen 4 runs it in two halves, and gains nothing.

The choice rests on the CPU's make and the shapes, never on a timing, so that a resumed run makes
the same one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import fx

from rlx.core.machine import cpu_family, cpu_name

_SMALLEST_PRODUCT = 2_000_000  # Multiplications; below this, oneDNN's set-up outweighs its gain.
_SHORTEST_SIDE = 32
_LARGEST_LOOP = 100_000  # Multiplications.
_ZEN_5 = 26  # Its CPU family.


@cache
def prefers_onednn() -> bool:
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    is_wide = "AMD" in cpu_name() and cpu_family() >= _ZEN_5
    return has_avx512 and is_wide and torch.backends.mkldnn.is_available()


def reroute(module: fx.GraphModule) -> None:
    """Rewrite `module` in place. Each node's meta holds the shape and dtype of its result."""
    aten, graph = torch.ops.aten, module.graph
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


def _product(graph: fx.Graph, left: Any, right: Any, bias: Any = None) -> fx.Node:
    aten = torch.ops.aten

    def call(operator: Any, *arguments: Any) -> fx.Node:
        return graph.call_function(operator, arguments)

    (rows, inner), (_, columns) = left.meta["shape"], right.meta["shape"]
    work, shortest = rows * inner * columns, min(rows, inner, columns)
    is_plain = bias is None or bias.meta["shape"] == (columns,)
    if prefers_onednn() and is_plain and work >= _SMALLEST_PRODUCT and shortest >= _SHORTEST_SIDE:
        weight = call(aten.t.default, right)
        return call(torch.ops.mkldnn._linear_pointwise.default, left, weight, bias, "none", [], "")
    if shortest == 1 and work <= _LARGEST_LOOP:
        terms = call(aten.mul.Tensor, call(aten.unsqueeze.default, left, 2), right)
        product = call(aten.sum.dim_IntList, terms, [1])
    else:
        product = call(aten.mm.default, left, right)
    return product if bias is None else call(aten.add.Tensor, product, bias)


@contextmanager
def lowering_onednn_products() -> Iterator[None]:
    """Inductor lowers oneDNN's product only for constant weights; teach it those that train."""
    from torch._inductor import ir, lowering, mkldnn_ir

    def lower(x: Any, weight: Any, bias: Any, *activation: Any) -> Any:
        return ir.TensorBox.create(mkldnn_ir.LinearUnary.create(x, weight, bias, *activation))

    operator = torch.ops.mkldnn._linear_pointwise.default
    usual = lowering.lowerings[operator]
    lowering.lowerings[operator] = lower
    try:
        yield
    finally:
        lowering.lowerings[operator] = usual
