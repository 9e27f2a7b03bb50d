"""Seeds, and the process-wide random streams."""

import hashlib
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

_EMPTY_PCG64: dict[str, Any] = {"bit_generator": "PCG64", "has_uint32": 0, "uinteger": 0}


class Stream(IntEnum):
    """What a seed is for. Checkpoints depend on these numbers."""

    TRAIN_EPISODE = 0
    EVAL_EPISODE = 1
    ENV_CREATION = 2
    AGENT = 3
    WARMUP = 4
    REPLAY = 5
    ENV_GLOBALS = 6
    EVAL_ACTIONS = 7
    GENERATION = 8
    ACTOR = 9
    DEMO_EPISODE = 10
    DEMO_ACTIONS = 11
    HOLDOUT = 12
    LABELS = 13
    SKILL = 14


def derive_seed(seed: int, stream: Stream, *indices: int) -> int:
    """A 32-bit seed, unrelated to that of any other run seed, stream or index."""
    word = int(np.random.SeedSequence(seed, spawn_key=(stream, *indices)).generate_state(1)[0])
    # Odd for evaluation alone, so that no run ever trains on an evaluation episode.
    return word | 1 if stream is Stream.EVAL_EPISODE else word & ~1


def reseed(generator: np.random.Generator, seed: int) -> None:
    """Start a PCG64 generator anew, which is quicker than making one."""
    bits = int.from_bytes(hashlib.sha256(seed.to_bytes(16)).digest())
    state = {"state": bits >> 128, "inc": bits % 2**128 | 1}
    generator.bit_generator.state = _EMPTY_PCG64 | {"state": state}


def global_state() -> dict[str, Any]:
    """The state of Python's, NumPy's and torch's CPU streams."""
    state = {"python": random.getstate(), "numpy": np.random.get_state()}
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state().numpy()
    return state


def set_global_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if "torch" in state:
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.from_numpy(state["torch"]))


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def isolated_rngs(seed: int | None = None) -> Iterator[None]:
    """Run a block, from `seed` if given, and leave the process-wide streams as they were."""
    outer = global_state()
    if seed is not None:
        seed_globals(seed)
    try:
        yield
    finally:
        set_global_state(outer)


def watch_globals() -> Callable[[], bool]:
    """A function that tells whether anything has drawn from a process-wide stream since now."""

    def fingerprint() -> tuple[Any, ...]:
        state = global_state()
        parts = [*state["numpy"], state.get("torch")]
        return state["python"], *(p.tobytes() if isinstance(p, np.ndarray) else p for p in parts)

    before = fingerprint()
    return lambda: fingerprint() != before
