"""Seeds, and the process-wide random streams."""

import hashlib
import random
import sys
from collections.abc import Iterator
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
    CALLBACK = 15
    ENV_COMMAND = 16


# The seeds that an env is given.
_FOR_ENVS = {Stream.TRAIN_EPISODE, Stream.EVAL_EPISODE, Stream.DEMO_EPISODE, Stream.GENERATION}
_FOR_ENVS |= {Stream.ENV_CREATION}


def derive_seed(seed: int, stream: Stream, *indices: int, scheme: int = 2) -> int:
    """A seed that is unrelated to that of any other run seed, stream or index.

    No run ever trains on an evaluation episode. In scheme 2, evaluation's seeds lie from 2^30 to
    2^31, and an env's other seeds below. In scheme 1, they are the odd ones of 32 bits.
    """
    word = int(np.random.SeedSequence(seed, spawn_key=(stream, *indices)).generate_state(1)[0])
    is_evaluation = stream is Stream.EVAL_EPISODE
    if scheme == 2 and stream in _FOR_ENVS:
        return is_evaluation * 2**30 + word // 4
    return word | 1 if is_evaluation else word & ~1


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


def has_drawn_since(seed: int) -> bool:
    """Whether anything has drawn from a process-wide stream since `seed_globals(seed)`.

    This uses the streams up, so call it within `isolated_rngs`.
    """

    def fingerprint() -> tuple[Any, ...]:
        torch = sys.modules.get("torch")
        return random.random(), np.random.rand(), torch and torch.get_rng_state().numpy().tobytes()

    now = fingerprint()
    seed_globals(seed)
    return now != fingerprint()
