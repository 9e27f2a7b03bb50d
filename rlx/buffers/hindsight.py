"""Hindsight experience replay (HER; Andrychowicz et al. 2017): relabels with achieved goals."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlx.buffers.storage import ReplayStorage
from rlx.buffers.windows import Windows
from rlx.core.protocols import Goals
from rlx.core.spec import Array
from rlx.utils.errors import UsageError, say
from rlx.utils.transfers import to_device

_ACHIEVED, _DESIRED = "next_obs/achieved_goal", "next_obs/desired_goal"
HOST_FIELDS = (_ACHIEVED, _DESIRED)  # The env's functions take them as NumPy arrays.
_CHECKED_TRANSITIONS = 500
_TOLERATED_MISMATCH = (
    0.02  # Goals are stored in float32, which can tip a distance over a threshold.
)


@dataclass(frozen=True)
class NewGoals:
    rows: Array  # Within the batch.
    goals: Array

    def write_to(self, fields: dict[str, Tensor]) -> None:
        for name in fields.keys() & {"obs/desired_goal", _DESIRED}:
            field = fields[name]
            goals = to_device(torch.from_numpy(self.goals), field.device)
            stacked = goals if goals.ndim == field.ndim else goals.unsqueeze(1)
            field[to_device(torch.from_numpy(self.rows), field.device)] = stacked


class Hindsight:
    """It needs no saved state, because it finds each episode's start and end in the storage."""

    def __init__(
        self,
        storage: ReplayStorage,
        goals: Goals,
        strategy: str,
        share: float,
        rng: np.random.Generator,
    ) -> None:
        self._storage, self._goals, self._strategy, self._share = storage, goals, strategy, share
        self._rng = rng
        # The first and last transition of each cell's episode; the last is -1 while it lasts.
        self._first, self._last = np.empty((2, storage.cells), np.int64)
        self._current = np.zeros(storage.num_envs, np.int64)  # Each env's latest first transition.
        self._known_until = 0
        self._mismatches = 0
        self._has_seen_termination = False

    def relabel(self, start: Array, window: Windows) -> NewGoals:
        """Give a share of the windows a new goal, and recompute their rewards and terminations."""
        self._index_new()
        rows = np.flatnonzero(self._rng.random(len(start)) < self._share)
        goals = self._goal(_ACHIEVED, self._source(start[rows]) % self._storage.cells)
        which, offset = np.nonzero(window.inside[rows])
        steps = rows[which], offset
        cells = window.cells[steps]
        achieved, desired = self._goal(_ACHIEVED, cells), goals[which]
        window.reward[steps] = self._goals.reward(achieved, desired)
        if self._goals.decides_termination:
            # An end that the old goal does not explain, such as a fall, holds for any goal.
            ended = window.terminated[steps]
            old = achieved[ended], self._goal(_DESIRED, cells[ended])
            ended[ended.copy()] = ~self._goals.terminated(*old)
            window.terminated[steps] = ended | self._goals.terminated(achieved, desired)
        return NewGoals(rows, goals)

    def _source(self, start: Array) -> Array:
        """For each transition: the step of its episode whose achieved goal it gets."""
        storage, cells = self._storage, start % self._storage.cells
        held, envs = storage.transitions(), storage.num_envs
        newest = held.stop - envs + start % envs
        last = np.where(self._last[cells] < 0, newest, self._last[cells])
        if self._strategy == "final":
            return last
        oldest = np.maximum(self._first[cells], held.start + start % envs)
        first = start if self._strategy == "future" else oldest
        return first + envs * (self._rng.random(len(start)) * ((last - first) // envs + 1)).astype(
            np.int64
        )

    def _goal(self, name: str, cells: Array) -> Array:
        goals = self._storage.host[name][cells]
        return goals if goals.shape[1:] == self._goals.shape else goals[:, -1]  # Stacked frames.

    def _index_new(self) -> None:
        storage, held = self._storage, self._storage.transitions()
        numbers = np.arange(max(self._known_until, held.start), held.stop)
        if not len(numbers):
            return
        self._known_until, envs, cells = held.stop, storage.num_envs, numbers % storage.cells
        begins = storage.host["first"][cells]
        firsts = np.vstack([self._current, np.where(begins, numbers, 0).reshape(-1, envs)])
        firsts = np.maximum.accumulate(firsts)
        self._first[cells], self._last[cells], self._current = firsts[1:].ravel(), -1, firsts[-1]
        for number, before in zip(numbers[begins], firsts[:-1].ravel()[begins], strict=True):
            episode = np.arange(number - envs, max(before, held.start) - 1, -envs)
            self._last[episode % storage.cells] = number - envs

    def check_newest(self, count: int, origin: str = "step returned") -> None:
        """Check that `compute_reward` gives the rewards of the `count` newest transitions."""
        host, numbers = self._storage.host, self._storage.transitions()[-count:]
        cells = np.arange(numbers.start, numbers.stop) % self._storage.cells
        if not self._has_seen_termination and host["terminated"][cells].any():
            self._has_seen_termination = True
            if not self._goals.decides_termination:
                say(
                    "This env terminates, and has no compute_terminated, so buffer=her keeps its "
                    "terminations under any goal. If reaching the goal ends an episode, define it."
                )
        if len(cells := cells[: max(0, _CHECKED_TRANSITIONS - numbers.start)]):
            computed = self._goals.reward(self._goal(_ACHIEVED, cells), self._goal(_DESIRED, cells))
            self._mismatches += (~np.isclose(computed, host["reward"][cells], 1e-3, 1e-4)).sum()
            if self._mismatches > _TOLERATED_MISMATCH * _CHECKED_TRANSITIONS:
                raise UsageError(
                    "buffer=her: compute_reward(achieved_goal, desired_goal, {}) does not give the "
                    f"rewards that {origin}. It must not depend on info, and a wrapper that "
                    "changes rewards or goals needs its own compute_reward."
                )
