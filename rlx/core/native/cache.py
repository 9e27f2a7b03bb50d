"""Keeps built steps on disk."""

import hashlib
import os
import pickle
import platform
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from filelock import FileLock

from rlx.core.errors import say
from rlx.core.machine import cpu_features, cpu_name
from rlx.core.native.program import Program
from rlx.core.tracing import Trace, storage_of


def load_or_build(trace: Trace) -> Program:
    """Compile the graph into a shared library, unless the cache has it."""
    entry = cache_folder() / _key(trace)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):  # Jobs that start together compile it once.
        if entry.exists():
            try:
                return Program(entry, trace)
            except (OSError, EOFError, pickle.UnpicklingError):
                shutil.rmtree(entry, ignore_errors=True)  # Damaged; build it again.
        say(f"Compiling the step '{trace.name}'. Later runs with these settings reuse it.")
        # Ctrl-C and a scheduler's signals go to the whole process group. A compiler started from
        # a thread that blocks them survives, so the run reaches its next save in the same mode.
        with ThreadPoolExecutor(1, initializer=_block_signals) as thread:
            thread.submit(_build, trace, entry, torch.get_num_threads()).result()
        return Program(entry, trace)


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("RLX_CACHE_DIR") or Path(caches) / "rlx") / "steps"


def _key(trace: Trace) -> str:
    """The graph holds all the code and frozen settings; the rest is what the compiler assumed."""
    inputs = [*trace.example, *trace.state]
    owners = {storage_of(tensor): index for index, tensor in enumerate(inputs)}
    layouts = [
        (t.shape, t.stride(), t.dtype, t.storage_offset(), owners[storage_of(t)]) for t in inputs
    ]
    files = sorted(file for file in Path(__file__).parent.iterdir() if file.suffix in (".py", ".h"))
    compiler = [file.read_bytes() for file in files]
    versions = torch.__version__, torch.version.git_version, platform.libc_ver()
    # Code is built for this very CPU, and a cluster's nodes share one home folder.
    cpu = cpu_name(), cpu_features(), torch.backends.cpu.get_cpu_capability()
    parts = trace.module.code, layouts, compiler, versions, torch.get_num_threads(), cpu
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _block_signals() -> None:
    if hasattr(signal, "pthread_sigmask"):
        stops = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
        signal.pthread_sigmask(signal.SIG_BLOCK, stops)


def _build(trace: Trace, entry: Path, threads: int) -> None:
    from rlx.core.native.lowering import lower  # Inductor takes seconds to import.
    from rlx.core.native.source import build

    prefix = f".{entry.name}-"
    for leftover in entry.parent.glob(f"{prefix}*"):  # From a build that was killed.
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=entry.parent, prefix=prefix) as scratch:
        staged = Path(scratch) / "entry"
        staged.mkdir()
        build(lower(trace, threads), staged)
        try:
            staged.rename(entry)
        except OSError:
            if not entry.exists():  # Otherwise another machine, blind to the lock, was first.
                raise
