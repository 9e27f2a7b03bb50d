"""Writes a recording as C++, and builds it."""

import pickle
import re
import shutil
import uuid
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from torch._inductor.codecache import CppCodeCache

from rlx.core.native.plan import Kernel, Operator, Plan, Recording, View, place_buffers
from rlx.core.native.program import LIBRARY, PLAN

_PREFIX = "torch/csrc/inductor/cpp_prefix.h"
_START = f"""#include <{_PREFIX}>
#include <string>
#ifdef _WIN32
#define EXPORT extern "C" __declspec(dllexport)
#else
#define EXPORT extern "C"
#endif
struct Address {{
  char* byte;
  template <class T> operator T*() const {{ return reinterpret_cast<T*>(byte); }}
}};
static thread_local std::string failure;
"""
# `buffers` holds the address of each input, and then the arena's. It returns an error's message.
_STAGE = """EXPORT const char* {name}(char* const* buffers) {{
  try {{
    {calls}
  }} catch (const std::exception& error) {{
    return (failure = error.what()).c_str();
  }}
  return nullptr;
}}
"""


class _Builder(CppCodeCache):
    """With Inductor's compiler, flags and precompiled header."""

    @classmethod
    def _get_uncompiled_header(cls, device: str) -> str:
        return _PREFIX


def build(recording: Recording, folder: Path) -> None:
    """Fill `folder` with what a `Program` loads."""
    places, arena_size = place_buffers(recording)
    kernels = [call.source for call in recording.calls if isinstance(call, Kernel)]
    names = {source: f"part{index}" for index, source in enumerate(dict.fromkeys(kernels))}
    parts = "\n".join(
        f"namespace {name} {{\n{_adapted(source)}\n}}" for source, name in names.items()
    )
    used = sorted(set(re.findall(r"\brlx::(\w+)", parts)))
    text = [_START, *(Path(__file__).with_name(f"{name}.h").read_text() for name in used), parts]

    def address(view: View) -> str:
        base = min(view.buffer, recording.inputs)
        return f"Address{{buffers[{base}] + {places.get(view.buffer, 0) + view.offset}}}"

    stages: list[str | Operator] = []
    for _, group in groupby(recording.calls, type):
        calls, name = [], f"stage{len(stages)}"
        for call in group:
            if isinstance(call, Operator):
                stages.append(call)
            else:
                calls.append(
                    f"{names[call.source]}::kernel({', '.join(map(address, call.views))});"
                )
        if calls:
            stages.append(name)
            text.append(_STAGE.format(name=name, calls="\n    ".join(calls)))

    (folder / "step.cpp").write_text(source := "\n".join(text))
    # Unique, as Inductor would trust whatever a killed build of the same text had left behind.
    built = Path(_Builder.load(f"{source}// {uuid.uuid4()}\n")._name)
    shutil.copy(built, folder / LIBRARY)
    with suppress(OSError):  # Windows keeps a library that is loaded.
        built.with_suffix(".cpp").unlink()
        built.unlink()
    plan = Plan(stages, recording.outputs, recording.constants, places, arena_size)
    (folder / PLAN).write_bytes(pickle.dumps(plan))


def _adapted(source: str) -> str:
    """A kernel that was to be a library by itself, as a private function with rlx's tanh."""
    source = re.sub(r"\b(tmp\d+)\.tanh\(\)", r"rlx::tanh(\1)", source)
    source = re.sub(r'(?m)^#include .*$|extern "C"\s+(__declspec\(dllexport\))?', "", source)
    return re.sub(r"\bvoid\s+kernel\(", "static C10_NOINLINE void kernel(", source)
