"""Two ways to run a traced step: as C++, or node by node. `cuda` has the third."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from torch import Tensor

from rlx.compiler.capture import Backend
from rlx.compiler.native.cache import build_in_background, load_or_build
from rlx.compiler.tracing import Flat, Trace

cpp: Backend = load_or_build
# For the backends that are slow to build: how to begin that in the background.
PREPARE = {cpp: build_in_background}


def interpret(trace: Trace) -> Flat:
    """Run the graph with eager kernels. It shows what tracing froze, and needs no compiler."""
    module, state = trace.module, trace.state

    @torch.no_grad()
    def run(tensors: list[Tensor]) -> list[Tensor]:
        return list(module(*tensors, *state))

    return run


def has_cpp_compiler() -> bool:
    if (path := shutil.which(_compiler())) is None or sys.platform == "win32":
        return path is not None
    return subprocess.run([path, "--version"], capture_output=True).returncode == 0


def lacks_openmp() -> bool:
    """Apple's compiler comes without it. This looks for its header where Inductor does."""
    if sys.platform != "darwin":
        return False
    prefixes = [os.environ.get("OMP_PREFIX"), os.environ.get("CONDA_PREFIX"), *torch.__path__]
    prefixes += ["/opt/homebrew/opt/libomp", "/usr/local/opt/libomp"]
    folders = [f"-I{Path(prefix, 'include')}" for prefix in prefixes if prefix]
    command = [_compiler(), *folders, "-E", "-x", "c++", "-"]
    return subprocess.run(command, input=b"#include <omp.h>\n", capture_output=True).returncode != 0


def _compiler() -> str:
    return os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
