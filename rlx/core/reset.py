"""Gives some of an agent's networks new weights, in place, since compiled steps refer to them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from rlx.core.optim import Optimizer
from rlx.core.state import Stateful


@runtime_checkable
class TargetNetwork(Protocol):
    def pairs_with_source(self) -> Iterable[tuple[Tensor, Tensor]]: ...


@torch.no_grad()
def reset_networks(agent: Stateful, networks: Iterable[Any], new_agent: Stateful) -> None:
    """Copy `networks` from `new_agent`. Their targets follow, and their optimisers start again."""
    own, new = dict(_tensors(agent)), dict(_tensors(new_agent))
    chosen = {id(tensor) for network in networks for tensor in _resettable(network)}
    if chosen - set(map(id, own.values())):
        raise ValueError("reset_network takes networks that are attributes of this agent.")
    for path, tensor in own.items():
        if id(tensor) in chosen:
            tensor.copy_(new[path])

    parts = [part for _, part in _parts(agent)]
    layers = [layer for part in parts if isinstance(part, nn.Module) for layer in part.modules()]
    for target in (layer for layer in layers if isinstance(layer, TargetNetwork)):
        for copy, source in target.pairs_with_source():
            if id(source) in chosen:
                copy.copy_(source)
                chosen.add(id(copy))  # It may have a target of its own.
    for part in parts:
        if isinstance(part, Optimizer) and not chosen.isdisjoint(map(id, part.params)):
            part.reset()
        elif isinstance(part, torch.optim.Optimizer) and not chosen.isdisjoint(map(id, part.state)):
            part.state.clear()


def _resettable(network: Any) -> Iterator[Tensor]:
    """Its tensors, without those of inner modules that are `kept_by_reset`."""
    if not isinstance(network, nn.Module | Tensor | Stateful | list | tuple):
        raise ValueError(f"reset_network takes a network, not a {type(network).__name__}.")
    for _, part in _parts(network):
        if isinstance(part, nn.Module):
            yield from (*part.parameters(recurse=False), *part.buffers(recurse=False))
            inner = [child for child in part.children() if not hasattr(child, "kept_by_reset")]
            yield from _resettable(inner)
        elif isinstance(part, Tensor) and (part.requires_grad or part is network):
            yield part


def _tensors(agent: Stateful) -> Iterator[tuple[tuple[Any, ...], Tensor]]:
    for path, part in _parts(agent):
        if isinstance(part, nn.Module):
            for name, tensor in (*part.named_parameters(), *part.named_buffers()):
                yield (*path, name), tensor
        elif isinstance(part, Tensor):
            yield path, part


def _parts(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """`value` and all that it holds, down to modules and optimisers, with their paths."""
    yield path, value
    if isinstance(value, Stateful) and not isinstance(value, Optimizer):
        value = value.parts()
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _parts(item, (*path, key))
