"""Reads demonstrations into a `ReplayStorage`, a block at a time, to keep peak memory low."""

import hashlib
from collections import defaultdict
from typing import Any

import torch

from rlx.buffers.hindsight import HOST_FIELDS
from rlx.buffers.storage import ReplayStorage, row_bytes
from rlx.demos.files import Source
from rlx.demos.steps import RequiredFields, StepReader
from rlx.envs.adapter import ObsSettings, SpaceAdapter
from rlx.utils.errors import UsageError, say
from rlx.utils.machine import usable_memory


def load(source: Source, adapter: SpaceAdapter, needs: RequiredFields) -> tuple[ReplayStorage, str]:
    """The steps, and a checksum of them that does not depend on how they were stored."""
    spec, reader = adapter.spec(1), StepReader(adapter, needs)
    size, usable = source.rows * row_bytes(spec), usable_memory()
    if size > usable:
        raise UsageError(
            f"{source.name}: its {source.rows:,} rows of obs and action need {size / 1e9:,.1f} GB, "
            f"and this process can use {usable / 1e9:,.1f} GB more. That holds them up to row "
            f"{usable // row_bytes(spec):,}."
        )
    storage = ReplayStorage(
        spec, max(1, source.rows), torch.device("cpu"), HOST_FIELDS if needs.goals else ()
    )
    digests: dict[str, Any] = defaultdict(hashlib.sha256)
    for data in source.parts():
        for chunk in reader.chunks(data):
            storage.append(chunk)
            for name, array in chunk.items():
                if needs.outcomes or not name.startswith("next_"):
                    digests[name].update(array.tobytes())
    if storage.span().start:
        raise UsageError(f"{source.name} has more than the {source.rows:,} steps that it states.")
    if not storage.span():
        raise UsageError(f"{source.name} has no step to learn from.")
    if needs.order and reader.counts["breaks"] > source.rows / 2:
        raise UsageError(
            f"{source.name}: most steps do not follow the step before them, as if they were "
            f"shuffled. Give whole episodes, in order: {needs.order}."
        )
    _announce(source, reader, needs, adapter.obs_settings)
    joined = b"".join(digests[name].digest() for name in sorted(digests))
    return storage, hashlib.sha256(joined).hexdigest()


def _announce(
    source: Source, reader: StepReader, needs: RequiredFields, obs_settings: ObsSettings
) -> None:
    counts, episodes = reader.counts, reader.counts["episodes"]
    score = (
        ""
        if counts["without_reward"]
        else f", with a mean return of {reader.total_reward / episodes:.4g}"
    )
    say(f"{source.name}: {source.rows:,} steps in {episodes:,} episodes{score}.")
    if counts["without_terminated"] and needs.ends:
        say(f"There is no `terminated`, so no episode is taken to have terminated. {needs.ends}")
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
    if counts["unbounded"] and (
        needs.outcomes or obs_settings.frames > 1 or obs_settings.shows_last_step
    ):
        say("With neither truncated nor next_obs, only a termination or a file's end is an end.")
