"""Runs a traced step as a CUDA graph: its kernels are recorded once, and replayed in one launch."""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from rlx.compiler.backends import interpret
from rlx.compiler.tracing import Flat, Trace, storage_of
from rlx.utils.errors import RunError
from rlx.utils.machine import without_gc

_WARM_UP_CALLS = 3  # cuBLAS and the allocator set themselves up on first use.


class CudaGraphs:
    """Implements `Backend`, for one run.

    Graphs that were captured on one stream share cuBLAS's workspace, and destroying any of them
    frees it. So each run has its own stream, and keeps all its graphs until this object goes.
    """

    def __init__(self) -> None:
        self._stream: torch.cuda.Stream | None = None
        # A graph holds only addresses. Its function keeps the constants at those addresses alive.
        self._kept: list[tuple[torch.cuda.CUDAGraph, Flat]] = []
        self._replayed: set[int] = set()  # The storages that a replay may write to.

    def __call__(self, trace: Trace) -> Flat:
        require_device_only(trace)
        eager, graph = interpret(trace), torch.cuda.CUDAGraph()
        self._kept.append((graph, eager))
        stream = self._stream = self._stream or torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(stream):  # A failed capture would not switch back by itself.
                with _refusing_host_waits():
                    for _ in range(_WARM_UP_CALLS):
                        _call_and_undo(eager, trace)
                with _capturing(graph, stream, trace.name):
                    outputs = eager(trace.example)
        finally:
            torch.cuda.current_stream().wait_stream(stream)
        self._replayed.update(map(storage_of, [*trace.state, *outputs]))
        inputs = GraphInputs(trace.example, self._replayed)
        # Or a graph that recorded nothing could pass its check on what the warm-up left behind.
        for tensor in [*trace.example, *outputs]:
            tensor.fill_(torch.nan if tensor.is_floating_point() else 1)

        def run(tensors: list[Tensor]) -> list[Tensor]:
            inputs.fill(tensors)
            graph.replay()
            return outputs

        return run


class GraphInputs:
    """The tensors that a graph reads. An argument that has not changed is not copied again.

    torch counts the changes of each tensor, except those made by a replay to `replayed` storages.
    """

    def __init__(self, fixed: list[Tensor], replayed: set[int]) -> None:
        self._fixed, self._replayed = fixed, replayed
        self._copied: list[tuple[Tensor | None, int]] = [(None, 0)] * len(fixed)

    def fill(self, tensors: list[Tensor]) -> None:
        stale = [index for index, tensor in enumerate(tensors) if self._is_stale(index, tensor)]
        if stale:
            with torch.no_grad():
                torch._foreach_copy_([self._fixed[i] for i in stale], [tensors[i] for i in stale])
        for index in stale:
            self._copied[index] = tensors[index], tensors[index]._version

    def _is_stale(self, index: int, tensor: Tensor) -> bool:
        copied, version = self._copied[index]
        is_same = tensor is copied and tensor._version == version
        return not is_same or storage_of(tensor) in self._replayed


def require_device_only(trace: Trace) -> None:
    """CUDA takes a CPU scalar beside its own tensors, and a graph would keep its first value."""
    for node in trace.module.graph.nodes:
        if node.meta.get("device") == torch.device("cpu"):
            raise ValueError(f"it uses a tensor on the CPU ({node.name}); make it on the device")


def _call_and_undo(launch: Flat, trace: Trace) -> None:
    """Each call starts from the same state, or a step that counts its calls could index too far."""
    launch(trace.example)
    trace.undo()


@contextmanager
def _refusing_host_waits() -> Iterator[None]:
    """An operator that waits for the GPU, as `x[mask]` does, raises here and not in the capture."""

    def set_mode(mode: int | str) -> None:
        with warnings.catch_warnings(action="ignore"):  # It calls itself a prototype.
            torch.cuda.set_sync_debug_mode(mode)

    usual = torch.cuda.get_sync_debug_mode()
    set_mode("error")
    try:
        yield
    finally:
        set_mode(usual)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream, name: str) -> Iterator[None]:
    gc.collect()  # Destroying an earlier graph in the middle of a capture would invalidate it.
    try:
        with without_gc(), torch.cuda.graph(graph, stream=stream):
            yield
    except RuntimeError as error:
        # Eager steps are no way out: torch's generator and allocator may be left in any state.
        raise RunError(
            f"The step '{name}' could not be captured as a CUDA graph: {error}\n"
            "To go on without graphs, resume with compile=false."
        ) from error
