"""The record of one episode, from which a resumed run replays it and checks the result."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from rlx.core.spec import Array

# Steps are hashed some at a time, which is quicker. These bound the memory that they take so long.
_MOST_WAITING_STEPS, _MOST_WAITING_BYTES = 128, 32_000


class EpisodeTrace:
    """`at_start` is the env's state before the reset. `actions` is None if they are not kept."""

    def __init__(self, seed: int, at_start: dict[str, Any], actions: list[bytes] | None) -> None:
        self.seed, self.at_start, self.actions = seed, at_start, actions
        self.scheduled: list[tuple[float, ...]] = []  # At the reset, and at each step.
        # The callbacks' commands: how many came before the reset, and the step of each since.
        self.commands_before, self.command_steps = 0, list[int]()
        self._arrays: list[Array] = []
        self._rewards: list[float] = []
        self._hashed, self._has_ended, self._most_waiting = [0, 0], False, 0

    def add(self, obs: Sequence[Array], reward: float, has_ended: bool) -> None:
        """The arrays must not change afterwards."""
        self._arrays += obs
        self._rewards.append(reward)
        self._has_ended = has_ended
        if len(self._rewards) > self._most_waiting:
            size = sum(array.nbytes for array in obs)
            self._most_waiting = min(_MOST_WAITING_STEPS, _MOST_WAITING_BYTES // size)
            if len(self._rewards) > self._most_waiting:
                self._hash_waiting()

    @property
    def checksum(self) -> list[int]:
        """Of every observation and every reward so far, and whether the episode has ended."""
        self._hash_waiting()
        return [*self._hashed, int(self._has_ended)]

    def _hash_waiting(self) -> None:
        parts = b"".join(map(np.ndarray.tobytes, self._arrays)), np.array(self._rewards).tobytes()
        self._hashed = list(map(zlib.crc32, parts, self._hashed))
        self._arrays, self._rewards = [], []

    def state_dict(self, action_size: int) -> dict[str, Any]:
        actions = None
        if self.actions is not None:
            actions = np.frombuffer(b"".join(self.actions), np.float32).reshape(-1, action_size)
        own = {"seed": self.seed, "at_start": self.at_start, "checksum": self.checksum}
        if self.scheduled:
            own["scheduled"] = np.array(self.scheduled)
        if self.commands_before or self.command_steps:
            own |= {"commands_before": self.commands_before, "command_steps": self.command_steps}
        return own | {"actions": actions}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        actions = None if state["actions"] is None else [a.tobytes() for a in state["actions"]]
        trace = cls(state["seed"], state["at_start"], actions)
        *trace._hashed, has_ended = state["checksum"]
        trace._has_ended = bool(has_ended)
        trace.scheduled = scheduled_in(state)
        trace.commands_before = state.get("commands_before", 0)
        trace.command_steps = list(state.get("command_steps", ()))
        return trace


def scheduled_in(state: Mapping[str, Any]) -> list[tuple[float, ...]]:
    return list(map(tuple, state["scheduled"].tolist())) if "scheduled" in state else []
