"""Runs the C++ compiler, with the flags that Inductor chooses for this machine.

Inductor's own way to run it builds and loads several test programs first, waits for a precompiled
header, uses one core, and fails on a path with a space.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rlx.compiler.native import inductor
from rlx.utils.locks import locked
from rlx.utils.processes import is_posix

PREFIX = "#include <torch/csrc/inductor/cpp_prefix.h>\n"
_HEADER = "prefix.h"
_precompiling: dict[Path, threading.Thread] = {}  # By header. A process tries each only once.


class CompilerError(Exception):
    pass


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
    """Use it within `inductor.without_test_programs`. `machine` names the CPU and versions."""

    def __init__(self, machine: str) -> None:
        self._header: Path | None = None
        self._has_begun_header = False
        if is_posix():
            command, _ = _command(_HEADER, [_HEADER], precompiling=True)
            version = _run([command[0], "--version"], Path(torch.__file__).parent)
            key = hashlib.sha256(repr((command, version, machine)).encode()).hexdigest()[:32]
            self._header = inductor.cache_folder() / "rlx" / key / _HEADER

    def precompile_in_background(self) -> None:
        if self._header and not self._header.exists() and self._header not in _precompiling:
            command, made = _command(_HEADER, [_HEADER], precompiling=True)
            thread = threading.Thread(target=_precompile, args=(command, made, self._header))
            _precompiling[self._header], self._has_begun_header = thread, True
            thread.start()

    def compilation(self, sources: list[Path], library: Path) -> Compilation:
        """All `sources` lie in the folder of `library`."""
        units = [_command(file.stem, [file.name], compile_only=True) for file in sources]
        command, linked = _command(library.stem, [made for _, made in units])
        if sys.platform == "linux":  # The small libtorch brings it, and is far quicker to read.
            command = [word for word in command if word not in ("-ltorch_cpu", "-ltorch_python")]
            command.insert(1, "-Wl,--no-as-needed")
        return Compilation(units, (command, linked), library, self._header, self._has_begun_header)


def _command(name: str, sources: list[str], **mode: Any) -> tuple[list[str], str]:
    words, made = inductor.compiler_command(name, sources, **mode)
    # Debugging information, and thousands of warnings, would each add to the time.
    return ["-w" if word == "-Wall" else word for word in words if word != "-g1"], made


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
