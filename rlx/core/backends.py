"""Three ways to run a traced step: as C++, as a CUDA graph, or node by node."""

import os
import shutil
import sys

import torch
from torch import Tensor

from rlx.core.capture import Backend
from rlx.core.native.cache import load_or_build
from rlx.core.tracing import Flat, Trace

cpp: Backend = load_or_build


def interpret(trace: Trace) -> Flat:
    """Run the graph with eager kernels. It shows what tracing froze, and needs no compiler."""

    @torch.no_grad()
    def run(tensors: list[Tensor]) -> list[Tensor]:
        return list(trace.module(*tensors, *trace.state))

    return run


def cuda_graph(trace: Trace) -> Flat:
    """Record the graph's kernels once, and replay them with one launch."""
    eager, inputs = interpret(trace), trace.example
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):  # cuBLAS and the allocator set themselves up on first use.
            eager(inputs)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = eager(inputs)

    def run(tensors: list[Tensor]) -> list[Tensor]:
        for fixed, tensor in zip(inputs, tensors, strict=True):
            fixed.copy_(tensor)
        graph.replay()
        return outputs

    return run


def has_cpp_compiler() -> bool:
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return shutil.which(os.environ.get("CXX", usual)) is not None
