"""Three ways to run a traced step: as C++, as a CUDA graph, or node by node."""

import hashlib
import os
import platform
import shutil
import signal
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from rlx.core import matmul
from rlx.core.capture import Flat, Trace
from rlx.core.errors import say
from rlx.core.machine import cpu_features, cpu_name

_INDUCTOR_OPTIONS = {
    "fallback_random": True,  # Draw the same random numbers as eager torch does.
    "compile_threads": 1,  # No pool of worker processes to outlive a killed run.
    "pattern_matcher": False,  # It would undo the choices of `matmul`.
}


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
        return [output.clone() for output in outputs]  # The next replay overwrites them.

    return run


def cpp(trace: Trace) -> Flat:
    """Compile the graph with AOTInductor into a shared library, which is cached on disk."""
    matmul.reroute(trace.module)
    entry = cache_folder() / _cache_key(trace)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):  # Jobs that start together compile it once.
        if entry.exists():
            try:
                return _load(entry, trace)
            except RuntimeError:
                shutil.rmtree(entry, ignore_errors=True)  # Damaged; build it again.
        say(f"Compiling the step '{trace.name}'. Later runs with these settings reuse it.")
        # Ctrl-C and a scheduler's signals go to the whole process group. A compiler started from
        # a thread that blocks them survives, so the run reaches its next save in the same mode.
        with ThreadPoolExecutor(1, initializer=_block_signals) as thread:
            thread.submit(_build, trace, entry, torch.get_num_threads()).result()
        return _load(entry, trace)


def has_cpp_compiler() -> bool:
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return shutil.which(os.environ.get("CXX", usual)) is not None


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("RLX_CACHE_DIR") or Path(caches) / "rlx") / "steps"


def _cache_key(trace: Trace) -> str:
    """The graph holds all the code and frozen settings; the rest is what the compiler assumed."""
    layouts = [(t.shape, t.stride(), t.dtype) for t in [*trace.example, *trace.state]]
    versions = torch.__version__, torch.version.git_version, platform.libc_ver()
    # Code is built for this very CPU, and a cluster's nodes share one home folder.
    cpu = cpu_name(), cpu_features(), torch.backends.cpu.get_cpu_capability()
    parts = trace.module.code, layouts, versions, _INDUCTOR_OPTIONS, torch.get_num_threads(), cpu
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _block_signals() -> None:
    if hasattr(signal, "pthread_sigmask"):
        stops = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
        signal.pthread_sigmask(signal.SIG_BLOCK, stops)


def _build(trace: Trace, entry: Path, threads: int) -> None:
    from torch._inductor import aot_compile

    prefix = f".{entry.name}-"
    for leftover in entry.parent.glob(f"{prefix}*"):  # From a build that was killed.
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=entry.parent, prefix=prefix) as scratch:
        staged = Path(scratch) / "entry"
        staged.mkdir()
        options = _INDUCTOR_OPTIONS | {
            "cpp.threads": threads,
            "aot_inductor.output_path": str(Path(scratch) / "step.so"),
        }
        lowering = matmul.lowering_onednn_products if matmul.prefers_onednn() else nullcontext
        with torch.no_grad(), lowering(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            built = aot_compile(trace.module, (*trace.example, *trace.state), options=options)
        shutil.copy(str(built), staged / "step.so")
        # Operators with no C entry point are listed in a file beside the library.
        for operators in Path(scratch).glob("*.json"):
            if "metadata" not in operators.name and "flags" not in operators.name:
                shutil.copy(operators, staged / "step.json")
        try:
            staged.rename(entry)
        except OSError:
            if not entry.exists():  # Otherwise another machine, blind to the lock, was first.
                raise


def _load(entry: Path, trace: Trace) -> Flat:
    runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(entry / "step.so"), 1)
    run, state = runner.run, trace.state
    return lambda tensors: run(tensors + state)
