"""Writes a recording as C++."""

import re
import shutil
from itertools import groupby
from pathlib import Path

from rlx.compiler.native.plan import Kernel, Operator, Plan, Recording, View, place_buffers
from rlx.compiler.native.toolchain import PREFIX

_START = f"""{PREFIX}#include <string>
struct Address {{
  char* byte;
  template <class T> operator T*() const {{ return reinterpret_cast<T*>(byte); }}
}};
"""
_BEFORE_STAGES = """#ifdef _WIN32
#define EXPORT extern "C" __declspec(dllexport)
#else
#define EXPORT extern "C"
#endif
static thread_local std::string failure;
"""
# `buffers` holds the address of each input, and then the arena's. It returns an error's message.
_STAGE = """EXPORT const char* {name}(char* const* buffers, int thread_limit, int repeats) {{
  try {{
    for (int n = 0; n < repeats; ++n) {{
      {calls}
    }}
  }} catch (const std::exception& error) {{
    return (failure = error.what()).c_str();
  }}
  return nullptr;
}}
"""
_PARALLEL = re.compile(r"#pragma omp parallel num_threads\((\d+)\)")
_PRODUCT = re.compile(r"rlx::(product|convolution)")
# The time to compile, in characters of one of Inductor's kernels that take as long.
_COST_OF_A_PRODUCT = 12_000
_LEAST_COST_OF_A_FILE = 30_000


def write(recording: Recording, folder: Path, most_files: int) -> tuple[list[Path], Plan]:
    """Source files that can be compiled side by side, and the plan that calls their library."""
    places, arena_size = place_buffers(recording)
    kernels = {call.source: call for call in recording.calls if isinstance(call, Kernel)}
    names = {source: f"part{index}" for index, source in enumerate(kernels)}

    def address(view: View) -> str:
        base = min(view.buffer, recording.inputs)
        return f"{{buffers[{base}] + {places.get(view.buffer, 0) + view.offset}}}"

    stages: list[str | Operator] = []
    entry = [_BEFORE_STAGES, *(f"{_head(names[k], kernel)};" for k, kernel in kernels.items())]
    for _, group in groupby(recording.calls, type):
        calls, name = [], f"stage{len(stages)}"
        for call in group:
            if isinstance(call, Operator):
                stages.append(call)
            else:
                arguments = ", ".join(["thread_limit", *map(address, call.views)])
                calls.append(f"{names[call.source]}({arguments});")
        if calls:
            stages.append(name)
            entry.append(_STAGE.format(name=name, calls="\n      ".join(calls)))

    for header in Path(__file__).parent.glob("*.h"):
        shutil.copyfile(header, folder / header.name)
    files = []
    for index, share in enumerate(_divided(list(kernels), most_files, len("".join(entry)))):
        parts = "\n".join(_definition(names[source], kernels[source]) for source in share)
        used = sorted(set(re.findall(r"\brlx::(\w+)", parts)))
        headers = [f'#include "{name}.h"' for name in used]
        files.append(folder / f"step{index}.cpp")
        files[-1].write_text("\n".join([_START, *headers, parts, *(entry if index == 0 else [])]))
    return files, Plan(stages, recording.outputs, recording.constants, places, arena_size)


def _divided(sources: list[str], most: int, entry_cost: int) -> list[list[str]]:
    """Into shares that take about equally long to compile. The first also gets the entry."""

    def cost(*kernels: str) -> int:
        return sum(_COST_OF_A_PRODUCT if _PRODUCT.search(k) else len(k) for k in kernels)

    count = max(1, min(most, cost(*sources) // _LEAST_COST_OF_A_FILE))
    shares: list[list[str]] = [[] for _ in range(count)]
    for source in sorted(sources, key=cost, reverse=True):
        min(shares, key=lambda s: cost(*s) + entry_cost * (s is shares[0])).append(source)
    return shares


def _head(name: str, kernel: Kernel) -> str:
    parameters = [f"Address a{index}" for index in range(len(kernel.views))]
    return f"C10_NOINLINE void {name}({', '.join(['int thread_limit', *parameters])})"


def _definition(name: str, kernel: Kernel) -> str:
    arguments = ", ".join(["thread_limit", *(f"a{index}" for index in range(len(kernel.views)))])
    inner = f"namespace {name}_body {{\n{_adapted(kernel.source)}\n}}"
    return f"{inner}\n{_head(name, kernel)} {{ {name}_body::kernel({arguments}); }}"


def _adapted(source: str) -> str:
    """A kernel that was to be a library by itself, as a private function with rlx's tanh."""
    source = re.sub(r"\b(tmp\d+)\.tanh\(\)", r"rlx::tanh(\1)", source)
    source = re.sub(r'(?m)^#include .*$|extern "C"\s+(__declspec\(dllexport\))?', "", source)
    source = re.sub(r"\bvoid\s+kernel\(", "static void kernel(int thread_limit, ", source)
    return _for_any_thread_count(source)


def _for_any_thread_count(source: str) -> str:
    """Make each parallel region obey `thread_limit`, with the same result for any value of it."""
    first, *rest = _PARALLEL.split(source)
    regions = [first]
    for count, body in zip(rest[::2], rest[1::2], strict=True):
        # Where threads add into one sum, its rounding would depend on how many they are.
        shares_a_sum = "[tid]" in body or "atomic_add" in body
        threads = "1" if shares_a_sum else f"std::min({count}, thread_limit)"
        regions.append(f"#pragma omp parallel num_threads({threads}){body}")
    return "".join(regions)
