"""Reads demonstrations into a ring, a block at a time, so that memory peaks at little more."""

import hashlib
from collections import defaultdict
from typing import Any

import torch

from rlx.buffers.hindsight import HOST_FIELDS
from rlx.buffers.storage import Ring, row_bytes
from rlx.demos.files import Source
from rlx.demos.steps import Needs, StepReader
from rlx.envs.boundary import Boundary, View
from rlx.utils.errors import UsageError, say
from rlx.utils.machine import usable_memory


def load(source: Source, boundary: Boundary, needs: Needs) -> tuple[Ring, str]:
    """The steps, and a checksum of them that does not depend on how they were stored."""
    spec, reader = boundary.spec(1), StepReader(boundary, needs)
    size, usable = source.rows * row_bytes(spec), usable_memory()
    if size > usable:
        raise UsageError(
            f"{source.name}: its {source.rows:,} rows of obs and action need {size / 1e9:,.1f} GB, "
            f"and this process can use {usable / 1e9:,.1f} GB more. That holds them up to row "
            f"{usable // row_bytes(spec):,}."
        )
    ring = Ring(spec, max(1, source.rows), torch.device("cpu"), HOST_FIELDS if needs.goals else ())
    digests: dict[str, Any] = defaultdict(hashlib.sha256)
    for sheet in source.sheets():
        for chunk in reader.chunks(sheet):
            ring.append(chunk)
            for name, array in chunk.items():
                if needs.outcomes or not name.startswith("next_"):
                    digests[name].update(array.tobytes())
    if ring.span().start:
        raise UsageError(f"{source.name} has more than the {source.rows:,} steps that it states.")
    if not ring.span():
        raise UsageError(f"{source.name} has no step to learn from.")
    _announce(source, reader, needs, boundary.view)
    joined = b"".join(digests[name].digest() for name in sorted(digests))
    return ring, hashlib.sha256(joined).hexdigest()


def _announce(source: Source, reader: StepReader, needs: Needs, view: View) -> None:
    counts, episodes = reader.counts, reader.counts["episodes"]
    score = (
        "" if counts["unpaid"] else f", with a mean return of {reader.total_reward / episodes:.4g}"
    )
    say(f"{source.name}: {source.rows:,} steps in {episodes:,} episodes{score}.")
    if counts["breaks"]:
        say(
            f"In {counts['breaks']:,} rows with no flag, next_obs is not the next row's obs. Each "
            "is taken to end an episode, as a time limit does."
        )
    if counts["dropped"]:
        say(
            f"{counts['dropped']:,} last steps of episodes are left out, as there is no next_obs "
            "or next_action_mask to say where they led."
        )
    if counts["unbounded"] and (needs.outcomes or view.frames > 1 or view.shows_last_step):
        say("With neither truncated nor next_obs, only a termination or a file's end is an end.")
