"""Keeps built steps on disk."""

import hashlib
import os
import pickle
import platform
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from rlx.compiler.native.program import LIBRARY, PLAN, Program
from rlx.compiler.tracing import Trace, storage_of
from rlx.utils.errors import say
from rlx.utils.locks import locked
from rlx.utils.machine import cpu_features, cpu_name, granted_cpus, without_gc
from rlx.utils.processes import block_stop_signals

if TYPE_CHECKING:
    from rlx.compiler.native.toolchain import Compilation

_MOST_COMPILERS = 4  # For one step. Each takes up to a gigabyte.


def load_or_build(trace: Trace) -> Program:
    """Compile the graph into a shared library, unless the cache has it."""
    entry = cache_folder() / _key(trace)
    if build := _builds.pop(entry, None):
        build.wait()
    if entry.exists():
        try:
            return Program(entry, trace)
        except (OSError, EOFError, pickle.UnpicklingError):
            shutil.rmtree(entry, ignore_errors=True)  # Damaged; build it again.
    _Build(trace, entry, is_urgent=True).wait()
    return Program(entry, trace)


def build_in_background(trace: Trace) -> None:
    """Begin what `load_or_build` would do. This returns once the C++ compiler has the sources."""
    entry = cache_folder() / _key(trace)
    if not entry.exists() and entry not in _builds:
        _builds[entry] = _Build(trace, entry, is_urgent=False)


class _Build:
    """Fills one entry of the cache. Lowering patches torch, so the constructor waits for that."""

    def __init__(self, trace: Trace, entry: Path, is_urgent: bool) -> None:
        self._is_lowered = threading.Event()
        # Ctrl-C and a scheduler's signals go to the whole process group. A compiler started from a
        # thread that blocks them survives, so the run reaches its next save in the same mode.
        thread = ThreadPoolExecutor(1, initializer=block_stop_signals)
        self._result = thread.submit(self._run, trace, entry, torch.get_num_threads(), is_urgent)
        self._result.add_done_callback(lambda _: self._is_lowered.set())
        thread.shutdown(wait=False)
        self._is_lowered.wait()

    def wait(self) -> None:
        self._result.result()

    def _run(self, trace: Trace, entry: Path, threads: int, is_urgent: bool) -> None:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with locked(entry.with_suffix(".lock")) as has_lock:
            if entry.exists():  # Jobs that start together compile once.
                return
            say(f"Compiling the step '{trace.name}'. Later runs with these settings reuse it.")
            if has_lock:  # Then these are from builds that were killed.
                for leftover in entry.parent.glob(f".{entry.name}-*"):
                    shutil.rmtree(leftover, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=entry.parent, prefix=f".{entry.name}-") as scratch:
                staged = Path(scratch, "entry")
                lowering = _lowering_thread(os.getpid()).submit(_write, trace, staged, threads)
                compilation = lowering.result()
                self._is_lowered.set()
                compilation.run(is_urgent)
                try:
                    staged.rename(entry)
                except OSError:
                    if not entry.exists():  # Or another machine, blind to the lock, was first.
                        raise


_builds: dict[Path, _Build] = {}  # Begun in the background, and not yet asked for.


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
    parts = trace.module.code, layouts, compiler, torch.get_num_threads(), _machine()
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _machine() -> str:
    versions = torch.__version__, torch.version.git_version, platform.libc_ver()
    # Code is built for this very CPU, and a cluster's nodes share one home folder.
    return repr((versions, cpu_name(), cpu_features(), torch.backends.cpu.get_cpu_capability()))


@cache
def _lowering_thread(process: int) -> ThreadPoolExecutor:
    """One thread for each process, which must last: torch 2.11 keeps a pointer into its memory."""
    return ThreadPoolExecutor(1, initializer=block_stop_signals)


@without_gc()  # Importing and lowering make millions of objects, and hardly any garbage.
def _write(trace: Trace, folder: Path, threads: int) -> "Compilation":
    """The sources and the plan, into a new `folder`."""
    from rlx.compiler.native import inductor, source  # Importing Inductor takes seconds.
    from rlx.compiler.native.lowering import lower
    from rlx.compiler.native.toolchain import Toolchain

    with inductor.without_test_programs():
        toolchain = Toolchain(_machine())
        toolchain.precompile_in_background()
        folder.mkdir()
        compilers = min(granted_cpus(), _MOST_COMPILERS)
        files, plan = source.write(lower(trace, threads), folder, compilers)
        (folder / PLAN).write_bytes(pickle.dumps(plan))
        return toolchain.compilation(files, folder / LIBRARY)
