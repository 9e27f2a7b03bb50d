"""The time to draw a prioritised batch of 256 and feed its errors back, by capacity."""

import statistics
import time

import numpy as np
import torch

from rlx.buffers.replay import Replay, ReplayConfig
from rlx.buffers.selectors import Priorities
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import BufferContext, Clock, Goals
from rlx.core.spec import ActionSpec, EnvSpec, ObsLeaf

SPEC = EnvSpec((ObsLeaf("obs", (17,), "float32"),), ActionSpec(6, ()), num_envs=1)
DATA_SPEC = DataSpec(source="envs", batch_kind="transitions", batch_size=256, gamma=0.99)


def no_goals() -> Goals:
    raise AssertionError


def milliseconds(capacity: int) -> tuple[float, float]:
    """The medians for sampling and feedback alone, and with the batch's rows gathered too."""
    config = ReplayConfig.parse({"capacity": capacity, "n_step": 1, "alpha": 0.6, "beta": 0.4})
    context = BufferContext(SPEC, torch.device("cpu"), 0, Clock(10**9), no_goals)
    replay, block, row = (
        Replay(config, DATA_SPEC, context),
        SPEC.columns(1000, 1),
        SPEC.columns(1, 1),
    )
    for _ in range(capacity // 1000):
        replay.add(block)
    priorities, rng, alone, whole = (
        Priorities(replay.storage, 0.6),
        np.random.default_rng(0),
        [],
        [],
    )
    for _ in range(3000):
        errors = rng.exponential(size=256).astype(np.float32)
        replay.add(row)
        began = time.perf_counter()
        numbers, weights = priorities.select(256, 0.4, rng)
        selected = time.perf_counter()
        replay.batch(numbers, weights)
        gathered = time.perf_counter()
        priorities.update_priorities(numbers, errors)
        whole.append(time.perf_counter() - began)
        alone.append(whole[-1] - (gathered - selected))
    return 1000 * statistics.median(alone), 1000 * statistics.median(whole)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for capacity in (10**3, 10**4, 10**5, 10**6, 10**7):
        alone, whole = milliseconds(capacity)
        print(f"| {capacity:,} | {alone:.2f} ms | {whole:.2f} ms |")
