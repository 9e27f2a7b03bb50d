"""Hindsight experience replay (HER; Andrychowicz et al. 2017): relabels with achieved goals."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlx.buffers import other_rewards
from rlx.buffers.storage import ReplayStorage
from rlx.buffers.windows import Windows
from rlx.core.protocols import Goals
from rlx.core.spec import Array
from rlx.utils.errors import UsageError, say
from rlx.utils.transfers import to_device

_ACHIEVED, _DESIRED = "next_obs/achieved_goal", "next_obs/desired_goal"
HOST_FIELDS = (_ACHIEVED, _DESIRED)  # The env's functions take them as NumPy arrays.
OTHER_REWARD = "other_reward"  # A field of the storage.
# In transitions. The rewards are checked again each time that their number doubles.
_FIRST_CHECK, _LAST_REFUSAL, _MOST_CHECKED = 128, 512, 20_000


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
    """It needs no saved state, because it finds each episode's start and end in the storage.

    `mode` is `buffer.other_rewards`.
    """

    def __init__(
        self,
        storage: ReplayStorage,
        goals: Goals,
        strategy: str,
        share: float,
        mode: str | None,
        rng: np.random.Generator,
    ) -> None:
        self._storage, self._goals, self._strategy, self._share = storage, goals, strategy, share
        self._rng = rng
        self._demo_goals: tuple[float, Array] | None = None
        # The first and last transition of each cell's episode; the last is -1 while it lasts.
        self._first, self._last = np.empty((2, storage.cells), np.int64)
        self._current = np.zeros(storage.num_envs, np.int64)  # Each env's latest first transition.
        self._known_until = 0
        # The part of each cell's reward that does not depend on the goal. Checkpoints hold that of
        # the run's own storage, since it cannot be computed again once a curriculum has moved on.
        self._others = storage.host.get(OTHER_REWARD, np.zeros(storage.cells, np.float32))
        self._mode, self._disagreements = mode, 0
        self._has_seen_other = self._has_warned = False
        self._has_seen_termination = False

    def use_goals_of(self, demos: "Hindsight", share: float) -> None:
        """This share of the new goals is to be what a demonstration achieved at its end."""
        storage = demos._storage
        cells = demos._cells_of(storage.transitions())
        ends = cells[storage.host["terminated"][cells] | storage.host["truncated"][cells]]
        if not len(ends):
            raise UsageError("buffer.demo_goals: no episode of the demonstrations has an end.")
        self._demo_goals = share, demos._goal(_ACHIEVED, ends)

    def relabel(self, start: Array, window: Windows) -> NewGoals:
        """Give a share of the windows a new goal, and recompute their rewards and terminations."""
        self._index_new()
        rows = np.flatnonzero(self._rng.random(len(start)) < self._share)
        goals = self._goal(_ACHIEVED, self._source(start[rows]) % self._storage.cells)
        if self._demo_goals:
            share, pool = self._demo_goals
            chosen = self._rng.random(len(rows)) < share
            goals[chosen] = pool[self._rng.integers(len(pool), size=chosen.sum())]
        which, offset = np.nonzero(window.inside[rows])
        steps = rows[which], offset
        cells = window.cells[steps]
        achieved, desired = self._goal(_ACHIEVED, cells), goals[which]
        window.reward[steps] = self._goals.reward(achieved, desired)
        if self._mode:
            window.reward[steps] += self._others[cells]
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
        if self._mode == "drop" or (self._mode is None and held.stop - count >= _LAST_REFUSAL):
            return
        self._split_rewards(cells)
        checks_now, checks_before = (
            (stop // _FIRST_CHECK).bit_length() for stop in (held.stop, held.stop - count)
        )
        if checks_now > checks_before and self._mode != "keep" and not self._has_warned:
            self._check_others(origin, may_refuse=held.stop - count < _LAST_REFUSAL)

    def _cells_of(self, numbers: range) -> Array:
        return np.arange(numbers.start, numbers.stop) % self._storage.cells

    def _split_rewards(self, cells: Array) -> None:
        held = self._storage.transitions()
        pool = self._goal(_ACHIEVED, self._cells_of(held[:: max(1, len(held) // 8)]))
        goals = self._goal(_ACHIEVED, cells), self._goal(_DESIRED, cells)
        others, count = other_rewards.split(
            self._goals, self._storage.host["reward"][cells], *goals, pool
        )
        self._others[cells] = others
        self._disagreements += count
        if self._mode and not self._has_seen_other and others.any():
            self._has_seen_other = True
            say(
                f"A reward differs from compute_reward(achieved_goal, desired_goal, {{}}) by "
                f"{others[others != 0][0]:.4g}. buffer=her keeps such differences under any goal."
            )

    def _check_others(self, origin: str, may_refuse: bool) -> None:
        """Late in a run, it only warns. By then a good policy ties most things to the goal."""
        storage, envs = self._storage, self._storage.num_envs
        cells = self._cells_of(storage.transitions()[-_MOST_CHECKED:])
        if not (self._disagreements or self._others[cells].any()):
            return
        achieved, desired = (self._goal(k, cells).astype(float) for k in (_ACHIEVED, _DESIRED))
        has_before = ~storage.host["first"][cells] & (np.arange(len(cells)) >= envs)
        before = achieved.copy()
        before[has_before] = achieved[np.flatnonzero(has_before) - envs]
        distances = [
            np.linalg.norm((x - desired).reshape(len(cells), -1), axis=1)
            for x in (before, achieved)
        ]
        reached = self._goal(_ACHIEVED, cells[:_FIRST_CHECK])
        reason = other_rewards.why_tied_to_goal(
            storage.host["reward"][cells],
            self._others[cells],
            self._goals.reward(reached, reached),
            np.column_stack(distances),
            self._disagreements if may_refuse else 0,
        )
        if reason is None:
            return
        message = (
            "buffer=her: compute_reward(achieved_goal, desired_goal, {}) does not give the "
            f"rewards that {origin}, and {reason}. All that depends on the goal must come from "
            "compute_reward, without info. A wrapper that changes rewards or goals needs its own "
            "compute_reward. If the difference does not depend on the goal, set "
            "buffer.other_rewards=keep."
        )
        if may_refuse:
            raise UsageError(message)
        self._has_warned = True
        say(message)
