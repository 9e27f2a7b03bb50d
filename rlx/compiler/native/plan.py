"""A compiled step as plain data: its calls, and where their memory lies."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

_ALIGNMENT = 64  # Bytes.


@dataclass(frozen=True)
class View:
    """A tensor within a buffer. The first buffers are the step's inputs, and the rest its own."""

    buffer: int
    offset: int  # In bytes.
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    """C++ that defines a function `kernel`, which takes a pointer to each view.

    Its body may read `thread_limit`, a parameter that `source` adds.
    """

    source: str
    views: list[View]


@dataclass(frozen=True)
class Operator:
    """A call of torch's own, such as a convolution or a random draw. Views stand for tensors."""

    name: str  # Below torch.ops.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[View | None]  # Where its new tensors go.

    @property
    def views(self) -> list[View]:
        return list(_views_in([self.args, list(self.kwargs.values()), self.results]))


@dataclass
class Recording:
    inputs: int
    calls: list[Kernel | Operator] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)
    sizes: dict[int, int] = field(default_factory=dict)  # The bytes of each of its own buffers.
    constants: dict[int, Tensor] = field(default_factory=dict)  # As bytes, for those that are.


@dataclass(frozen=True)
class Plan:
    stages: list[str | Operator]  # A string names a function of the library.
    outputs: list[View]
    constants: dict[int, Tensor]
    places: dict[int, int]  # Each own buffer's start within the arena.
    arena_size: int


def place_buffers(recording: Recording) -> tuple[dict[int, int], int]:
    """Their starts, and the size of the arena. Two that are never in use together may overlap."""
    first: dict[int, int] = dict.fromkeys(recording.constants, 0)
    last: dict[int, int] = {}
    for time, views in enumerate([*(call.views for call in recording.calls), recording.outputs]):
        for view in views:
            if view.buffer >= recording.inputs:
                first.setdefault(view.buffer, time)
                last[view.buffer] = time
    last |= dict.fromkeys(recording.constants, len(recording.calls))

    spans: dict[int, tuple[int, int]] = {}
    for buffer in sorted(first, key=lambda buffer: -recording.sizes[buffer]):
        size, start = -(-recording.sizes[buffer] // _ALIGNMENT) * _ALIGNMENT, 0
        rivals = [b for b in spans if first[b] <= last[buffer] and first[buffer] <= last[b]]
        for begin, end in sorted(spans[rival] for rival in rivals):
            if start + size <= begin:
                break
            start = max(start, end)
        spans[buffer] = start, start + size
    size = max((end for _, end in spans.values()), default=0)
    return {buffer: start for buffer, (start, _) in spans.items()}, size


def _views_in(tree: Any) -> Iterator[View]:
    if isinstance(tree, View):
        yield tree
    elif isinstance(tree, tuple | list):
        for item in tree:
            yield from _views_in(item)
