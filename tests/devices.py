"""CUDA's rules on mixing devices, for torch's `meta` device, which by itself keeps few of them."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rlx.compiler import backends
from rlx.compiler.cuda_graphs import require_device_only

aten = torch.ops.aten
COPIES = aten._to_copy, aten.copy_, aten._foreach_copy_
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
TAKE_A_VALUE = aten.fill_, aten.masked_fill, aten.masked_fill_


class CudaRules(TorchDispatchMode):
    """`uploads` has, for each copy to the device, whether the host would wait for it."""

    def __init__(self):
        super().__init__()
        self.uploads = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        on_host = [tensor for tensor in tensors if tensor.is_cpu]
        is_mixed = 0 < len(on_host) < len(tensors)
        if is_mixed and not _may_mix(op, args, on_host):
            raise RuntimeError(f"{op} has tensors on two devices")
        result = op(*args, **kwargs)
        if on_host and any(torch.is_tensor(t) and t.is_meta for t in tree_leaves(result)):
            is_scalar = op.overloadpacket not in COPIES and all(t.ndim == 0 for t in on_host)
            if not is_scalar:  # That would be an argument of the kernel.
                self.uploads.append(not (kwargs.get("non_blocking") or args[2:3] == (True,)))
        return result


def _may_mix(op, args, on_host):
    packet, first = op.overloadpacket, tree_leaves(args[0])[0]
    if packet in COPIES:
        return True
    if op._schema.is_mutable and first.is_cpu:
        return False
    if packet in INDEXING:  # The indices may be on the host, and so may a single value.
        indices = [index for index in args[1] if index is not None]
        return not first.is_cpu and all(
            t.ndim == 0 or any(t is i for i in indices) for t in on_host
        )
    takes_scalars = (
        torch.Tag.pointwise in op.tags or "_foreach_" in str(op) or packet in TAKE_A_VALUE
    )
    return takes_scalars and all(tensor.ndim == 0 for tensor in on_host)


def as_a_graph_would(trace):
    require_device_only(trace)
    return backends.interpret(trace)
