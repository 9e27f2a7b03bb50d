"""The time to draw a prioritised batch of 256 and feed its errors back, by capacity."""

import statistics
import time

import numpy as np
import torch

from rlx.buffers.replay import Replay, ReplayConfig
from rlx.core.protocols import BufferContext, Clock, Goals, ReplayDemand
from rlx.core.spec import ActionSpec, EnvSpec, ObsLeaf

SPEC = EnvSpec((ObsLeaf("obs", (17,), "float32"),), ActionSpec(6, ()), num_envs=1)
DEMAND = ReplayDemand(1, 0, 256, 1.0, 0.99, 1, 1)


def no_goals() -> Goals:
    raise AssertionError


def milliseconds(capacity: int) -> float:
    """One turn: add a HalfCheetah-sized row, draw and gather a batch, and update priorities."""
    config = ReplayConfig.parse({"capacity": capacity, "n_step": 1, "alpha": 0.6, "beta": 0.4})
    context = BufferContext(SPEC, torch.device("cpu"), 0, Clock(10**9), no_goals)
    replay, block, row = Replay(config, DEMAND, context), SPEC.columns(1000, 1), SPEC.columns(1, 1)
    for _ in range(capacity // 1000):
        replay.add(block)
    batches, rng, times = replay.batches_due(), np.random.default_rng(0), []
    for _ in range(1000):
        errors = torch.from_numpy(rng.exponential(size=256).astype(np.float32))
        began = time.perf_counter()
        replay.add(row)
        next(batches)
        replay.feedback(errors)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for capacity in (10**3, 10**4, 10**5, 10**6, 10**7):
        print(f"| {capacity:,} | {milliseconds(capacity):.2f} ms |")
