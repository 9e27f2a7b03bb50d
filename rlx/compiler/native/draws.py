"""Random draws of a compiled step. They are the very numbers that eager torch draws."""

import math

import torch

from rlx.compiler.native.plan import Kernel, Operator

_NORMAL = "aten.randn.default", "aten.randn_like.default"
_UNIFORM = "aten.rand.default", "aten.rand_like.default"
# Each operator's in-place form, which saves a copy. For dtypes other than float32.
FILLS = dict.fromkeys(_NORMAL, "normal_") | dict.fromkeys(_UNIFORM, "uniform_")
_ONE_BY_ONE_BELOW = 16  # From here on, torch may draw by another method.


def as_kernel(call: Operator) -> Kernel | None:
    """The call as one of draw.h, so that no Python runs for it."""
    is_integers = call.name == "aten.randint.low_out"
    out = call.kwargs["out"] if is_integers else call.results[0] if call.name in FILLS else None
    if out is None or out.dtype is not (torch.int64 if is_integers else torch.float32):
        return None
    count, is_normal = math.prod(out.shape), call.name in _NORMAL
    if out.strides != torch.empty(out.shape, device="meta").stride() and count >= _ONE_BY_ONE_BELOW:
        return None
    if is_integers:
        body = f"rlx::draw(out, {count}, {call.args[0]}LL, {call.args[1]}LL);"
    elif count >= _ONE_BY_ONE_BELOW:
        body = f"rlx::draw(out, {count}, aoti_torch_cpu_rand{'n' * is_normal});"
    else:
        kind = "normal_distribution<double>" if is_normal else "uniform_real_distribution<float>"
        body = f"rlx::draw(out, {count}, at::{kind}(0, 1));"
    return Kernel(f"void kernel({'int64_t' if is_integers else 'float'}* out) {{ {body} }}", [out])
