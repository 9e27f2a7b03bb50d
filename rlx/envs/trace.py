"""The record of one episode, from which a resumed run replays it and checks the result."""

import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rlx.core.spec import Array

_pack_outcome = struct.Struct("<d?").pack


@dataclass(slots=True)
class EpisodeTrace:
    seed: int
    at_start: dict[str, Any]  # The env's state before the reset.
    actions: list[bytes] | None  # None if they are not kept.
    checksum: int = 0  # Of every observation, reward and end so far.

    def add(self, obs: Sequence[Array], reward: float, has_ended: bool) -> None:
        checksum = zlib.crc32(_pack_outcome(reward, has_ended), self.checksum)
        for array in obs:
            checksum = zlib.crc32(array.tobytes(), checksum)
        self.checksum = checksum

    def state_dict(self, action_size: int) -> dict[str, Any]:
        actions = None
        if self.actions is not None:
            actions = np.frombuffer(b"".join(self.actions), np.float32).reshape(-1, action_size)
        own = {"seed": self.seed, "at_start": self.at_start, "checksum": self.checksum}
        return own | {"actions": actions}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        actions = None if state["actions"] is None else [a.tobytes() for a in state["actions"]]
        return cls(state["seed"], state["at_start"], actions, state["checksum"])
