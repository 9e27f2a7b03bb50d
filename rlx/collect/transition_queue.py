"""Whole rows of transitions, from envs that spend a step of their own on each reset.

Such a step is no transition, so an env falls behind the others with each episode. Its transitions
wait here until every env has one. No buffer or algorithm ever sees a reset step.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlx.core.spec import IS_TRANSITION, Columns

_MOST_WAITING = 64  # For each env, where old transitions are as good as new ones.


class TransitionQueue:
    """`chunk` is an example. If the agent `is_on_policy`, nothing waits for the next chunk."""

    def __init__(self, chunk: Columns, is_on_policy: bool) -> None:
        steps, count = chunk["first"].shape
        self._most_waiting = 0 if is_on_policy else _MOST_WAITING
        self._length, self._envs = self._most_waiting + steps + 3, np.arange(count)
        self._slots = {k: np.zeros((self._length, *x.shape[1:]), x.dtype) for k, x in chunk.items()}
        self._head, self._waiting = 0, np.zeros(count, np.int64)
        self._is_cut = np.zeros(count, bool)  # Whether its next transition is to be marked `first`.
        # Where the collector writes each step, as row 0.
        self.step = {name: np.zeros_like(array[:1]) for name, array in chunk.items()}
        self.step[IS_TRANSITION] = np.zeros((1, count), bool)

    def has_row(self) -> bool:
        return bool(self._waiting.all())

    def push_step(self) -> None:
        is_transition = self.step[IS_TRANSITION][0]
        self.step["first"][0] |= self._is_cut
        self._is_cut &= ~is_transition
        tails = (self._head + self._waiting) % self._length
        for name, slots in self._slots.items():
            slots[tails, self._envs] = self.step[name][0]
        self._waiting += is_transition  # A reset step is overwritten by the next.

    def pop_row(self, into: Columns, time: int) -> None:
        for name, slots in self._slots.items():
            into[name][time] = slots[self._head]
        self._head, self._waiting = (self._head + 1) % self._length, self._waiting - 1

    def drop_surplus(self) -> None:
        """After each chunk: of the envs that are too far ahead."""
        if not (is_ahead := self._waiting > self._most_waiting).any():
            return
        if self._most_waiting:  # The oldest stays, and ends its episode as a time limit would.
            oldest = {name: self._slots[name][self._head] for name in ("terminated", "truncated")}
            oldest["truncated"] |= is_ahead & ~oldest["terminated"]
            self._is_cut |= is_ahead
        elif "carry" not in self._slots:  # There, `first` would also clear the recurrent state.
            self._is_cut |= (self._pending("first") & self._is_pending()).any(0)
        self._waiting[is_ahead] = min(1, self._most_waiting)

    def state_dict(self) -> dict[str, Any]:
        is_pending = self._is_pending()
        rows = {name: self._pending(name)[is_pending] for name in self._slots}
        return {"rows": rows, "waiting": self._waiting, "is_cut": self._is_cut}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._head, self._waiting, self._is_cut = 0, state["waiting"].copy(), state["is_cut"].copy()
        is_pending = self._is_pending()
        for name, slots in self._slots.items():
            slots[: len(is_pending)][is_pending] = state["rows"][name]

    def _is_pending(self) -> np.ndarray:
        return np.arange(self._waiting.max())[:, None] < self._waiting

    def _pending(self, name: str) -> np.ndarray:
        return self._slots[name][(self._head + np.arange(self._waiting.max())) % self._length]
