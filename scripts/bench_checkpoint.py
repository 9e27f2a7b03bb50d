"""The size of a SAC checkpoint with a million HalfCheetah transitions, and its time to save."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlx.build import build
from rlx.config.compose import TrainCommand
from rlx.core.run_config import RunConfig
from rlx.jobs.library import Library
from rlx.trainer.checkpoints import Checkpoint, write_checkpoint


def seconds(action: Callable[[], Any]) -> str:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return f"{statistics.median(times):.2f} s"


def megabytes(checkpoint: Checkpoint) -> str:
    return f"{sum(file.stat().st_size for file in checkpoint.path.iterdir()) / 1e6:.1f} MB"


def main() -> None:
    config = RunConfig.parse(TrainCommand(["algo=sac", "env=HalfCheetah"]).job().values)
    with ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(dir="."))  # /tmp is often memory, not disk.
        cleanup.callback(shutil.rmtree, folder)
        parts = build(config, torch.device("cpu"), cleanup, Library(config))
        learner, table = parts.learner, parts.learner.buffer.table
        assert table is not None
        learner.collector.start()
        chunk = parts.envs.spec.columns(10_000, 1)
        for column in chunk.values():
            column[...] = np.random.default_rng(0).normal(size=column.shape)

        def save(name: str, previous: Checkpoint | None = None) -> Checkpoint:
            return write_checkpoint(folder / name, 0, learner.state_dict(), table, previous)

        print(f"| Size with an empty buffer | {megabytes(save('empty'))} |")
        for _ in range(100):
            learner.buffer.add(chunk)
        print(f"| Saving all of it | {seconds(lambda: save('full'))} |")
        full = save("full")
        print(f"| Size with 1M transitions | {megabytes(full)} |")
        for _ in range(5):
            learner.buffer.add(chunk)
        print(f"| Saving again, 50k steps later | {seconds(lambda: save('later', full))} |")
        print(f"| Verifying and loading | {seconds(lambda: Checkpoint(full.path).fill(table))} |")


if __name__ == "__main__":
    main()
