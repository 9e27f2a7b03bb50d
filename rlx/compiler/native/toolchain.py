"""Runs the C++ compiler, with the flags that Inductor chooses for this machine.

Inductor's own way to run it builds and loads several test programs first, waits for a precompiled
header, uses one core, and fails on a path with a space.
"""

import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch._inductor import config, cpu_vec_isa
from torch._inductor.cpp_builder import CppBuilder, CppTorchDeviceOptions
from torch._inductor.runtime.cache_dir_utils import cache_dir

from rlx.utils.locks import locked
from rlx.utils.processes import is_posix

PREFIX = "#include <torch/csrc/inductor/cpp_prefix.h>\n"
_HEADER = "prefix.h"
_precompiling: dict[Path, threading.Thread] = {}  # By header. A process tries each only once.


class CompilerError(Exception):
    pass


@contextmanager
def without_test_programs() -> Iterator[None]:
    """Take AVX2 or AVX-512 from the CPU's flags, and none of the extensions for other dtypes."""

    def forget() -> None:
        cpu_vec_isa.valid_vec_isa_list.cache_clear()
        for isa in cpu_vec_isa.supported_vec_isa_list:
            getattr(type(isa).__bool__, "cache_clear", bool)()

    try:
        with (
            config.patch({"cpp.vec_isa_ok": True}),
            patch.object(cpu_vec_isa.VecISA, "check_build", lambda *_: False),
        ):
            yield
    finally:
        forget()  # The calling program's own torch.compile may want those extensions.


@dataclass
class Compilation:
    """Commands, each with the file that it makes. It uses no torch, so any thread may run it."""

    units: list[tuple[list[str], str]]
    link: tuple[list[str], str]
    library: Path
    header: Path | None
    is_header_new: bool

    def run(self, is_urgent: bool) -> None:
        # Compiling without the header is quicker than waiting for all of it to be precompiled.
        if self.header and self.header in _precompiling and not (is_urgent and self.is_header_new):
            _precompiling[self.header].join()
        if self.header and self.header.exists():
            try:
                return self._run(["-include", str(self.header)])
            except CompilerError:
                self.header.unlink(missing_ok=True)  # The precompiled one may be what is damaged.
        return self._run([])

    def _run(self, options: list[str]) -> None:
        folder = self.library.parent
        with ThreadPoolExecutor(len(self.units)) as pool:
            list(pool.map(lambda unit: _run(unit[0] + options, folder), self.units))
        _run(self.link[0], folder)
        (folder / self.link[1]).replace(self.library)
        for _, made in self.units:
            (folder / made).unlink()


class Toolchain:
    """Make and use it `without_test_programs`. `machine` names the CPU and the versions."""

    def __init__(self, machine: str) -> None:
        self._isa = cpu_vec_isa.pick_vec_isa()
        self._header: Path | None = None
        self._has_begun_header = False
        if is_posix():
            command, _ = self._command(_HEADER, [_HEADER], precompiling=True)
            version = _run([command[0], "--version"], Path(torch.__file__).parent)
            key = hashlib.sha256(repr((command, version, machine)).encode()).hexdigest()[:32]
            self._header = Path(cache_dir(), "rlx", key, _HEADER)

    def precompile_in_background(self) -> None:
        if self._header and not self._header.exists() and self._header not in _precompiling:
            command, made = self._command(_HEADER, [_HEADER], precompiling=True)
            thread = threading.Thread(target=_precompile, args=(command, made, self._header))
            _precompiling[self._header], self._has_begun_header = thread, True
            thread.start()

    def compilation(self, sources: list[Path], library: Path) -> Compilation:
        """All `sources` lie in the folder of `library`."""
        units = [self._command(file.stem, [file.name], compile_only=True) for file in sources]
        command, linked = self._command(library.stem, [made for _, made in units])
        if sys.platform == "linux":  # The small libtorch brings it, and is far quicker to read.
            command = [word for word in command if word not in ("-ltorch_cpu", "-ltorch_python")]
            command.insert(1, "-Wl,--no-as-needed")
        return Compilation(units, (command, linked), library, self._header, self._has_begun_header)

    def _command(self, name: str, sources: list[str], **mode: Any) -> tuple[list[str], str]:
        """A command for the working directory, and the file that it makes there."""
        options = CppTorchDeviceOptions(vec_isa=self._isa, device_type="cpu", **mode)
        if is_posix():
            folders = options.get_libraries_dirs()
            folders[:] = map(shlex.quote, folders)
        builder = CppBuilder(name, sources, options)
        words = shlex.split(builder.get_command_line())
        # Debugging information, and thousands of warnings, would each add a tenth to the time.
        words = ["-w" if word == "-Wall" else word for word in words if word != "-g1"]
        return words, builder.get_target_file_path()


def _precompile(command: list[str], made: str, header: Path) -> None:
    """`header` appears last, so where it exists, the precompiled one beside it is whole."""
    with suppress(OSError, CompilerError):  # Also the lock's timeout. Steps compile without it.
        header.parent.mkdir(parents=True, exist_ok=True)
        with (
            locked(header.with_suffix(".lock"), timeout=0),
            tempfile.TemporaryDirectory(dir=header.parent) as scratch,
        ):
            Path(scratch, _HEADER).write_text(PREFIX)
            _run(command, Path(scratch))
            for name in (made, _HEADER):
                Path(scratch, name).replace(header.with_name(name))


def _run(command: list[str], folder: Path) -> str:
    environment = os.environ | {"LC_ALL": "C"}  # So that an error is called one.
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        lines = (result.stderr + result.stdout).strip().splitlines()
        first = next((line for line in lines if "error" in line.lower()), lines[0] if lines else "")
        raise CompilerError(f"{command[0]} ended with status {result.returncode}. {first}")
    return result.stdout
