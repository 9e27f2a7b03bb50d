"""Every use of Inductor's private API, and of the fake tensors that it rests on.

Importing this takes a second, so only a build does. `make test-versions` tries it on the oldest and
the newest torch.
"""

import shlex
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx
from torch._inductor import config, cpu_vec_isa
from torch._inductor.cpp_builder import CppBuilder, CppTorchDeviceOptions
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch._subclasses import FakeTensorMode
from torch.utils._ordered_set import OrderedSet

from rlx.utils.processes import is_posix

_GUARDS: Any = torch._C._dynamo.guards


class _KeepDrawsInOrder(CustomGraphPass):
    """Each draw waits for the one before, so that it gets the numbers that it gets eagerly."""

    def __call__(self, graph: fx.Graph) -> None:
        from torch._inductor.fx_passes.control_dependencies import preserve_node_ordering

        seeded = torch.Tag.nondeterministic_seeded
        draws = [node for node in graph.nodes if seeded in getattr(node.target, "tags", ())]
        preserve_node_ordering(graph, {later: OrderedSet([own]) for own, later in pairwise(draws)})

    def uuid(self) -> str:
        return "rlx draws in order"  # For the key of Inductor's cache.


_OPTIONS: dict[str, Any] = {
    "fallback_random": True,  # Draw the same random numbers as eager torch does.
    "compile_threads": 1,  # No pool of worker processes to outlive a killed run.
    "pattern_matcher": False,  # It would undo the choices of `products`.
    "unroll_reductions_threshold": 4,  # Unrolled, a sum over an action calls scalar exp and log.
    "fx_graph_cache": False,
    "cpp_wrapper": False,
}
if torch.__version__ < "2.13":  # From then on, Inductor does this itself.
    _OPTIONS |= {"reorder_for_locality": False, "post_grad_custom_post_pass": _KeepDrawsInOrder()}

allocate_on_cpu = _GUARDS._empty_strided_cpu  # As Inductor's generated code does.


def cache_folder() -> Path:
    return Path(cache_dir())


def fake_tensor_mode() -> FakeTensorMode:
    return FakeTensorMode()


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


def compiler_command(name: str, sources: list[str], **mode: Any) -> tuple[list[str], str]:
    """A command for the working directory, and the file that it makes there."""
    options = CppTorchDeviceOptions(vec_isa=cpu_vec_isa.pick_vec_isa(), device_type="cpu", **mode)
    if is_posix():
        folders = options.get_libraries_dirs()
        folders[:] = map(shlex.quote, folders)
    builder = CppBuilder(name, sources, options)
    return shlex.split(builder.get_command_line()), builder.get_target_file_path()


@contextmanager
def lowered(
    module: fx.GraphModule,
    inputs: list[Tensor],
    threads: int,
    kernel: Callable[[list[str], str], Callable[..., None]],
    allocate: Callable[..., Tensor],
) -> Iterator[Any]:
    """`module` as Inductor's function of `inputs`, to be called within the block.

    `kernel` gets each kernel's source in place of a compiler, and `allocate` makes its buffers.
    """
    # These take another second, in which the caller's header is already being precompiled.
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.compile_fx import compile_fx

    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
        stack.enter_context(patch.object(AsyncCompile, "cpp_pybinding", kernel))
        stack.enter_context(patch.object(_GUARDS, "_empty_strided_cpu", allocate))
        stack.callback(PyCodeCache.cache_clear)  # Its modules hold `kernel` and `allocate`.
        yield compile_fx(module, inputs, config_patches=_OPTIONS | {"cpp.threads": threads})
