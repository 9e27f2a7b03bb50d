"""Cuts `DemoArrays` into episodes, and converts their steps as a training env would."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlx.core.spec import LAST_STEP, MASK, Array, Columns
from rlx.demos.arrays import DemoArrays
from rlx.demos.values import ValueReader
from rlx.envs.adapter import SpaceAdapter
from rlx.utils.errors import UsageError

_BLOCK_BYTES = 2_000_000


@dataclass(frozen=True)
class RequiredFields:
    """The fields that a run needs of demonstrations, besides observations and actions."""

    outcomes: bool = False  # Each step's reward, termination and next observation.
    goals: bool = False  # The observation after a termination too, to relabel with.
    reward_limit: float = np.inf
    order: str | None = None  # If the steps must be in their episodes' order, the reason.
    ends: str | None = None  # If terminations are learned from: the advice for data without them.


class StepReader:
    def __init__(self, adapter: SpaceAdapter, needs: RequiredFields) -> None:
        self._values = ValueReader(adapter)
        self._obs_settings = adapter.obs_settings
        self._needs = needs
        self._action = adapter.writer.spec
        row_bytes = sum(array.nbytes for array in adapter.spec(1).columns().values())
        self._block = max(16, _BLOCK_BYTES // row_bytes)
        self.counts: Counter[str] = Counter()
        self.total_reward = 0.0

    def chunks(self, data: DemoArrays) -> Iterator[Columns]:
        """Each is [time, 1, ...]."""
        if data.rows:
            self._check(data)
        for begin in range(0, data.rows, self._block):
            end = min(begin + self._block, data.rows)
            # With the rows before that fill a stack, and the one after that shows an episode's end.
            rows = range(max(0, begin - self._obs_settings.frames), min(end + 1, data.rows))
            steps, own = self._steps(data, rows), slice(begin - rows.start, end - rows.start)
            is_kept, breaks = steps.pop("is_kept")[own], steps.pop("breaks")[own]
            self.total_reward += steps["reward"][own].sum(dtype=np.float64)
            self.counts.update(
                episodes=int(steps["first"][own].sum()),
                breaks=int(breaks.sum()),
                dropped=int((~is_kept).sum()),
            )
            limit = self._needs.reward_limit
            steps["reward"] = steps["reward"].clip(-limit, limit)
            if is_kept.any():
                yield {name: array[own][is_kept, None] for name, array in steps.items()}

    def _check(self, data: DemoArrays) -> None:
        self._values.check_shapes(data)
        wanted = {"reward"} if self._obs_settings.shows_last_step else set()
        wanted |= {"reward", "terminated"} if self._needs.outcomes else set()
        for key in ("reward", "terminated", "truncated"):
            if key in wanted or data.has(key):
                data.require(key, ())
        if self._obs_settings.has_mask:
            shape, has_next = (sum(self._action.choices),), data.has("next_action_mask")
            data.require("action_mask", shape, spare_row=not has_next)
            if has_next:
                data.require("next_action_mask", shape)
        self.counts["unbounded"] += not (data.has("truncated") or data.has("next_obs"))
        self.counts["without_terminated"] += not data.has("terminated")
        self.counts["without_reward"] += not data.has("reward")

    def _steps(self, data: DemoArrays, rows: range) -> Columns:
        """The first and last of `rows` are only context, unless they are the ends of the data."""
        count, never = len(rows), np.zeros(len(rows), bool)
        terminated, truncated = (
            data.flags(key, rows) if data.has(key) else never for key in ("terminated", "truncated")
        )
        reward = data.read("reward", rows) if data.has("reward") else never
        action, ends = self._values.actions(data, rows), terminated | truncated
        observed = range(rows.start, min(rows.stop + 1, self._values.observed_rows(data)))
        seen, breaks = self._values.observations(data, "obs", observed), never.copy()
        obs = {name: array[:count] for name, array in seen.items()}
        if data.has("next_obs"):
            next_obs, is_known = self._values.observations(data, "next_obs", rows), ~never
            for name, array in obs.items():
                differs = array[1:] != next_obs[name][:-1]
                breaks[:-1] |= ~ends[:-1] & differs.any(tuple(range(1, array.ndim)))
        else:
            following, is_known = _following(ends, len(observed), observed.stop > data.rows)
            next_obs = {name: array[following] for name, array in seen.items()}
        ends |= breaks
        ends[-1] = True
        first = np.roll(ends, 1)
        obs, next_obs = _stacked(obs, next_obs, first, self._obs_settings.frames)

        if self._obs_settings.has_mask:
            obs[MASK], next_obs[MASK], has_mask = self._masks(data, rows, action, ends, terminated)
            is_known = is_known & (has_mask | terminated)
        if self._obs_settings.shows_last_step:
            shown = np.column_stack([[self._action.encode(one) for one in action], reward])
            next_obs[LAST_STEP] = shown = shown.astype(np.float32)
            obs[LAST_STEP] = np.where(first[:, None], 0, np.roll(shown, 1, 0))
        is_kept = is_known | (terminated & (not self._needs.goals)) | (not self._needs.outcomes)
        return {
            **obs,
            **{f"next_{name}": array for name, array in next_obs.items()},
            "action": action,
            "reward": reward.astype(np.float32),
            "terminated": terminated,
            "truncated": ends & ~terminated,
            "first": first,
            "is_kept": is_kept,
            "breaks": breaks,
        }

    def _masks(
        self, data: DemoArrays, rows: range, action: Array, ends: Array, terminated: Array
    ) -> tuple[Array, Array, Array]:
        """The mask before each step, the mask after it, and whether the data has the latter."""
        spec, shape = self._action, (sum(self._action.choices),)
        given = range(rows.start, min(rows.stop + 1, data.length("action_mask")))
        masks = data.flags("action_mask", given, shape)
        options = (action[:, spec.continuous :] + spec.offsets).astype(np.int64)
        is_allowed = np.take_along_axis(masks[: len(rows)], options, 1).all(1)
        if not is_allowed.all():
            where = data.label("action_mask", rows[is_allowed.argmin()])
            raise UsageError(f"{where} forbids the action that was taken.")
        if data.has("next_action_mask"):
            after, is_known = data.flags("next_action_mask", rows, shape), np.ones_like(ends)
        else:
            following, is_known = _following(ends, len(given), given.stop > data.rows)
            after = masks[following]
        is_known = is_known & np.logical_or.reduceat(after, spec.offsets, 1).all(1)
        return masks[: len(rows)], after | (terminated | ~is_known)[:, None], is_known


def _following(ends: Array, available: int, has_last: bool) -> tuple[Array, Array]:
    """The row that shows what each step led to, and whether there is one. If not, its own."""
    own = np.arange(len(ends))
    is_known = ~ends & (own + 1 < available)
    is_known[-1] |= has_last
    return own + is_known, is_known


def _stacked(obs: Columns, next_obs: Columns, first: Array, frames: int) -> tuple[Columns, Columns]:
    if frames == 1:
        return obs, next_obs
    own = np.arange(len(first))
    began = np.maximum.accumulate(np.where(first, own, 0))
    sources = np.maximum(own[:, None] + np.arange(1 - frames, 1), began[:, None])
    stacks = {name: array[sources] for name, array in obs.items()}
    after = {k: np.concatenate([stacks[k][:, 1:], next_obs[k][:, None]], 1) for k in stacks}
    return stacks, after
