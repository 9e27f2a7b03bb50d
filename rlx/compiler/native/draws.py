"""Random draws of a compiled step. They are the very numbers that eager torch draws."""

import math

import torch

from rlx.compiler.native.plan import Kernel, Operator

# Each operator's in-place form, which saves a copy.
FILLS = {
    "aten.randn.default": "normal_",
    "aten.randn_like.default": "normal_",
    "aten.rand.default": "uniform_",
    "aten.rand_like.default": "uniform_",
}
_DISTRIBUTIONS = {
    "normal_": "at::normal_distribution<double>(0, 1)",
    "uniform_": "at::uniform_real_distribution<float>(0, 1)",
}
_ONE_BY_ONE_BELOW = 16  # From here on, torch draws normals by another method.


def as_kernel(call: Operator) -> Kernel | None:
    """The call as one of draw.h, if it draws only a few numbers, as acting does."""
    if call.name not in FILLS or (out := call.results[0]) is None:
        return None
    count = math.prod(out.shape)
    if out.dtype is not torch.float32 or count >= _ONE_BY_ONE_BELOW:
        return None
    body = f"rlx::draw(out, {count}, {_DISTRIBUTIONS[FILLS[call.name]]});"
    return Kernel(f"void kernel(float* out) {{ {body} }}", [out])
