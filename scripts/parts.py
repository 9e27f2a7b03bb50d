"""A run's parts without its folder, for the benchmarks that drive them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from rlx.builders.run import RunParts, build
from rlx.config.compose import TrainCommand
from rlx.core.run_config import RunConfig
from rlx.jobs.launch import pinned
from rlx.jobs.runtime import torch_settings
from rlx.jobs.source_resolver import SourceResolver


@contextmanager
def built(arguments: str) -> Iterator[RunParts]:
    """On one thread of the CPU, and not yet started."""
    config, cpu = (
        RunConfig.parse(pinned(TrainCommand(arguments.split()).job().values)),
        torch.device("cpu"),
    )
    with ExitStack() as cleanup:
        cleanup.enter_context(torch_settings(cpu))
        yield build(config, cpu, cleanup, SourceResolver(config))


def add_noise(parts: RunParts, steps: int) -> None:
    """Add random transitions to the buffer, 10,000 at a time."""
    chunk, rng = parts.envs.spec.columns(10_000, 1), np.random.default_rng(0)
    for column in chunk.values():
        column[...] = rng.normal(size=column.shape)
    for _ in range(steps // 10_000):
        parts.learner.buffer.add(chunk)
