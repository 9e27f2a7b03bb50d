"""Hindsight experience replay (HER; Andrychowicz et al. 2017): relabels with achieved goals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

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
_FIRST_CHECK = (
    128  # Transitions. The rewards are checked again each time that their number doubles.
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
    """A reward is `compute_reward` plus a rest, such as a collision penalty, which any goal keeps.

    Only those rests are saved. Each episode's start and end are found in the storage.
    """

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
        self._rests = np.zeros(storage.cells, np.float32)
        self._has_seen_rest = False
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
        window.reward[steps] = self._goals.reward(achieved, desired) + self._rests[cells]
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

    def add_newest(self, count: int, origin: str = "step returned") -> None:
        """Split the rewards of the `count` newest transitions, as the env's rules are now."""
        host, held = self._storage.host, self._storage.transitions()
        cells = self._cells_of(held[-count:])
        if not self._has_seen_termination and host["terminated"][cells].any():
            self._has_seen_termination = True
            if not self._goals.decides_termination:
                say(
                    "This env terminates, and has no compute_terminated, so buffer=her keeps its "
                    "terminations under any goal. If reaching the goal ends an episode, define it."
                )
        self._split_rewards(cells)
        checks_now, checks_before = (
            (stop // _FIRST_CHECK).bit_length() for stop in (held.stop, held.stop - count)
        )
        if checks_now > checks_before:
            self._check_rests(origin)

    def state_dict(self) -> dict[str, Any]:
        held = self._storage.transitions()
        rests = self._rests[self._cells_of(held)]
        return {
            "held": [held.start, held.stop],
            "at": np.flatnonzero(rests),
            "values": rests[rests != 0],
        }

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        """rlx 0.1 saved no state, and a damaged buffer has lost some rows."""
        held = self._storage.transitions()
        if state and state["held"] == [held.start, held.stop]:
            self._rests[self._cells_of(held)[state["at"]]] = state["values"]
        else:
            self._split_rewards(self._cells_of(held))

    def _cells_of(self, numbers: range) -> Array:
        return np.arange(numbers.start, numbers.stop) % self._storage.cells

    def _split_rewards(self, cells: Array) -> None:
        reward = self._storage.host["reward"][cells]
        computed = self._goals.reward(self._goal(_ACHIEVED, cells), self._goal(_DESIRED, cells))
        # Goals are stored in float32, so the computed reward may differ by rounding.
        rests = np.where(np.isclose(computed, reward, 1e-3, 1e-4), 0, reward - computed)
        self._rests[cells] = rests
        if not self._has_seen_rest and rests.any():
            self._has_seen_rest = True
            say(
                f"A reward differs from compute_reward(achieved_goal, desired_goal, {{}}) by "
                f"{rests[rests != 0][0]:.4g}. buffer=her keeps such differences under any goal."
            )

    def _check_rests(self, origin: str) -> None:
        cells = self._cells_of(self._storage.transitions())
        rests = self._rests[cells].astype(np.float64)
        if not rests.any():
            return
        achieved = self._goal(_ACHIEVED, cells[:_FIRST_CHECK])
        computed = self._storage.host["reward"][cells] - rests
        if reason := _why_tied_to_goal(computed, rests, self._goals.reward(achieved, achieved)):
            raise UsageError(
                "buffer=her: compute_reward(achieved_goal, desired_goal, {}) does not give the "
                f"rewards that {origin}, and {reason}. All that depends on the goal must come "
                "from compute_reward, without info. A wrapper that changes rewards or goals needs "
                "its own compute_reward."
            )


def _why_tied_to_goal(computed: Array, rests: Array, at_goal: Array) -> str | None:
    """Evidence that `rests` depend on the goal. `at_goal` has the rewards for reached goals."""
    differs, is_constant = rests != 0, np.allclose(computed, computed[0], atol=1e-4)
    if is_constant and np.allclose(at_goal, computed[0], atol=1e-4):
        return "it is the same whether or not the goal is reached"
    if is_constant and np.allclose(rests, rests[0], atol=1e-4):
        return "the difference may be a factor as well as a constant"
    if is_constant or differs.sum() < 5:
        return None
    ours, others = computed[differs], computed[~differs]
    is_apart = len(others) and (ours.min() > others.max() or ours.max() < others.min())
    # Very large for a scaled reward, and for a bonus on reaching the goal.
    correlation = np.corrcoef(computed, rests)[0, 1] if rests.std() > 1e-4 else 0
    return "the difference follows the goal" if is_apart or abs(correlation) > 0.9 else None
