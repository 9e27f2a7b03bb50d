"""Gives the convolutions of a compiled step to convolution.h, on a CPU with AVX2.

torch's own allocate their results, and reorder the images before and after each layer. Here images
keep their channels last from one layer to the next, and a bias and a ReLU cost no pass over them.
Convolutions with padding, dilation or groups stay torch's.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from rlx.compiler.native.plan import Kernel, Operator, View
from rlx.compiler.native.products import MOST_ELEMENTS, has_avx2, threads_for

aten = torch.ops.aten
_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]  # Where the channels go.
_ELEMENTWISE = aten.relu.default, aten.threshold_backward.default
_LARGEST_PATCH = 2**15  # Its table of offsets is built by the C++ compiler.


def _forward(x: Tensor, w: Tensor, bias: Tensor, strides: list[int], relu: bool) -> Tensor:
    sides = zip(x.shape[2:], w.shape[:2], strides, strict=True)
    return x.new_empty(len(x), *((side - size) // by + 1 for side, size, by in sides), len(bias))


def _weight_gradient(x: Tensor, dy: Tensor, sizes: list[int], strides: list[int]) -> Tensor:
    return x.new_empty(*sizes, x.shape[1], dy.shape[-1])


def _input_gradient(dy: Tensor, w: Tensor, sides: list[int], strides: list[int]) -> Tensor:
    return dy.new_empty(len(dy), *sides, w.shape[-1])


# Operators with only a shape. Inductor passes them through, and `as_kernel` gives them their code.
_LIBRARY = torch.library.Library("rlx", "FRAGMENT")
for _shape in (_forward, _weight_gradient, _input_gradient):
    _schema = torch.library.infer_schema(_shape, mutates_args=())
    _LIBRARY.define(_shape.__name__[1:] + _schema, tags=(torch.Tag.needs_exact_strides,))
    _LIBRARY.impl(_shape.__name__[1:], _shape, "Meta")


def simplify(module: fx.GraphModule) -> None:
    """Rewrite `module` in place."""
    if not has_avx2():
        return
    graph = module.graph
    chosen = [node for node in graph.nodes if _suits(node)]
    for node in chosen:
        with graph.inserting_before(node):
            if node.target is aten.convolution.default:
                _replace_forward(graph, node, chosen)
            else:
                _replace_backward(graph, node, chosen)
        graph.erase_node(node)
    module.recompile()


def as_kernel(call: Operator, threads: int) -> Kernel | None:
    """The call as one of convolution.h, if `simplify` made it."""
    library, name, _ = call.name.split(".")
    if library != "rlx":
        return None
    out = call.results[0]
    assert out is not None
    views, flags = [*(arg for arg in call.args if isinstance(arg, View)), out], []
    if name == "forward":
        x, w, _, strides, relu = call.args
        images, filters, sizes, flags = (*x.shape, *x.strides), w.shape[3], w.shape[:2], [int(relu)]
    elif name == "weight_gradient":
        x, dy, sizes, strides = call.args
        images, filters = (*x.shape, *x.strides), dy.shape[3]
    else:
        _, w, _, strides = call.args
        images = tuple(part[axis] for part in (out.shape, out.strides) for axis in _TO_FIRST)
        filters, sizes = w.shape[0], w.shape[1:3]
    work = math.prod([*images[:4], filters, *sizes]) // math.prod(strides)
    layer = f"rlx::convolution::Layer<{', '.join(map(str, (*images, filters, *sizes, *strides)))}>"
    constants = ", ".join(map(str, (layer, threads_for(work, threads), *flags)))
    names = [f"a{index}" for index in range(len(views))]
    body = f"rlx::convolution::{name}<{constants}>({', '.join(names)}, thread_limit);"
    return Kernel(f"void kernel({', '.join(f'float* {n}' for n in names)}) {{ {body} }}", views)


def _suits(node: Any) -> bool:
    if node.target is aten.convolution.default:
        (x, w, _, *settings), y = node.args, node
    elif node.target is aten.convolution_backward.default:
        y, x, w, _, *settings, _ = node.args
    else:
        return False
    strides, padding, dilation, is_transposed, _, groups = settings
    is_plain = not any(padding) and set(dilation) == {1} and not is_transposed and groups == 1
    if not is_plain or len(strides) != 2 or x.meta["dtype"] != torch.float32:
        return False
    extent = sum(n * by for n, by in zip(x.meta["shape"], x.meta["strides"], strict=True))
    counts = [part.meta["shape"].numel() for part in (x, y)]
    fits = min(counts) > 0 and max(extent, *counts) < MOST_ELEMENTS
    results = [node] if y is node else [part for part in node.users if part.meta]
    return fits and w.meta["shape"][1:].numel() <= _LARGEST_PATCH and all(map(_is_packed, results))


def _replace_forward(graph: fx.Graph, node: Any, chosen: list[fx.Node]) -> None:
    call, (x, w, bias, strides, *_) = partial(_call, graph), node.args
    if bias is None:
        bias = call(aten.new_zeros.default, w, w.meta["shape"][:1])
    has_relu = [user.target for user in node.users] == [aten.relu.default]
    last = next(iter(node.users)) if has_relu else node
    operands = x, _packed(graph, w, [2, 3, 1, 0]), _packed(graph, bias, [0])
    _replace(graph, last, call(torch.ops.rlx.forward.default, *operands, strides, has_relu), chosen)
    if has_relu:
        graph.erase_node(last)


def _replace_backward(graph: fx.Graph, node: Any, chosen: list[fx.Node]) -> None:
    call, own = partial(_call, graph), torch.ops.rlx
    dy, x, w, _, strides, *_ = node.args
    dy = _packed(graph, dy, _TO_LAST)
    for part in list(node.users):
        if part.users and part.args[1] == 0:
            operands = dy, _packed(graph, w, _TO_LAST), list(part.meta["shape"][2:]), strides
            _replace(graph, part, call(own.input_gradient.default, *operands), chosen)
        elif part.users and part.args[1] == 1:
            found = call(own.weight_gradient.default, x, dy, list(part.meta["shape"][2:]), strides)
            _hand_over(part, _packed(graph, found, [3, 2, 0, 1]))
        elif part.users:
            _hand_over(part, call(aten.sum.dim_IntList, dy, [0, 1, 2]))
        graph.erase_node(part)


def _replace(graph: fx.Graph, old: fx.Node, images: fx.Node, chosen: list[fx.Node]) -> None:
    """By images with their channels last. They stay so only if no later operator could tell."""
    if _ignores_layout(old, chosen):
        _hand_over(old, _call(graph, aten.permute.default, images, _TO_FIRST))
    else:
        _hand_over(old, _packed(graph, images, _TO_FIRST))


def _ignores_layout(node: fx.Node, chosen: list[fx.Node]) -> bool:
    return all(
        user in chosen
        or (user.target in (aten.detach.default, *_ELEMENTWISE) and _ignores_layout(user, chosen))
        for user in node.users
    )


def _is_packed(node: fx.Node) -> bool:
    layout = torch.empty_strided(node.meta["shape"], node.meta["strides"], device="meta")
    return layout.is_contiguous()


def _hand_over(old: fx.Node, new: fx.Node) -> None:
    new.meta = old.meta
    old.replace_all_uses_with(new)


def _packed(graph: fx.Graph, node: fx.Node, order: list[int]) -> fx.Node:
    permuted = _call(graph, aten.permute.default, node, order)
    layout: dict[str, Any] = {"memory_format": torch.contiguous_format}
    return graph.call_function(aten.clone.default, (permuted,), layout)


def _call(graph: fx.Graph, operator: Any, *arguments: Any) -> fx.Node:
    return graph.call_function(operator, arguments)
