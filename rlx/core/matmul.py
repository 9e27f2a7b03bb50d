"""Sends a compiled step's large matrix products to oneDNN, on CPUs where that is faster.

torch multiplies with MKL, which keeps to AVX2 on AMD's processors. oneDNN uses their AVX-512, which
from Zen 5 on has twice the speed; Zen 4 runs it in two halves, and gains nothing. The choice rests
on the CPU's make and the shapes, never on a timing, so that a resumed run makes the same one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx

from rlx.core.machine import cpu_family, cpu_name

_SMALLEST_PRODUCT = 2_000_000  # Multiplications; below this, oneDNN's set-up outweighs its gain.
_SHORTEST_SIDE = 32
_ZEN_5 = 26  # Its CPU family.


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
        *biases, left, right = node.args
        (rows, inner), (_, columns) = left.meta["shape"], right.meta["shape"]
        is_large = rows * inner * columns >= _SMALLEST_PRODUCT
        is_plain = all(bias.meta["shape"] == (columns,) for bias in biases)
        is_float = node.meta["dtype"] == torch.float32
        if is_large and is_plain and is_float and min(rows, inner, columns) >= _SHORTEST_SIDE:
            with graph.inserting_before(node):
                weight = graph.call_function(aten.t.default, (right,))
            node.target = torch.ops.mkldnn._linear_pointwise.default
            node.args = (left, weight, biases[0] if biases else None, "none", [], "")
    module.recompile()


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
