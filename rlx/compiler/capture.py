"""Gives a backend the trace of a function that changes tensors in place, and checks its work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from rlx.compiler.tracing import Flat, Trace, Tracer, storage_of
from rlx.utils.device import RandomStreams

Backend = Callable[[Trace], Flat]


def capture(
    function: Flat,
    example: list[Tensor],
    backend: Callable[[Trace], Flat | None],
    name: str,
    device: torch.device,
) -> Flat | None:
    """`function` as `backend` runs it, checked against one eager call. All state is restored.

    `device` is where it draws random numbers, if it has no arguments to show that.
    """
    streams = RandomStreams(example[0].device if example else device)

    def fresh() -> list[Tensor]:
        # Copies, or the tracer would take two arguments that are one tensor today for one input.
        return [tensor.detach().clone() for tensor in example]

    @contextmanager
    def undone(tracer: Tracer) -> Iterator[None]:
        try:
            with streams.preserved():
                yield
        finally:
            tracer.undo()

    # What a step makes at its first call, and keeps, is state from then on.
    first = Tracer(arguments := fresh())
    with undone(first), first:
        function(arguments)

    tracer = Tracer(arguments := fresh())
    with undone(tracer):
        with tracer:
            results = function(arguments)
        if {storage_of(t) for t, _ in tracer.written} & set(map(storage_of, arguments)):
            raise ValueError("it changes an argument in place")  # Which may be a copy, or an alias.
        trace = tracer.finish(name, fresh(), results)
        expected = [result.clone() for result in results]
        after = [tensor.clone() for tensor, _ in tracer.written]
    with undone(tracer):
        if (run := backend(trace)) is None:
            return None
    with undone(tracer):
        for actual, wanted in zip(run(fresh()), expected, strict=True):
            _check_close(actual, wanted, torch.zeros_like(wanted))
        state_storages = {storage_of(tensor) for tensor in trace.state}
        for (actual, start), wanted in zip(tracer.written, after, strict=True):
            if storage_of(actual) in state_storages:
                _check_close(actual, wanted, start)
    return run


def _check_close(actual: Tensor, wanted: Tensor, start: Tensor) -> None:
    """Loose enough for rounding, which Adam's first steps magnify; tight enough for a fault."""
    if actual.is_meta or not wanted.isfinite().all():
        return  # A diverged step is for the trainer to report.
    actual, wanted, start = actual.float(), wanted.float(), start.float()
    allowed = 0.05 * (wanted - start).norm() + 1e-5 * wanted.norm() + 5e-5 * wanted.numel() ** 0.5
    if not (actual - wanted).norm() <= allowed:
        raise ValueError("its result differs from the eager one")
