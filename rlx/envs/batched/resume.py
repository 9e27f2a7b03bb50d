"""Brings a batched env back to where it was saved: by its own state, or by replaying episodes."""

import pickle
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from rlx.core.spec import MASK, Array
from rlx.core.state import snapshot
from rlx.envs.batched.stepper import Stepper
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError
from rlx.utils.nested import without
from rlx.utils.randomness import global_state

_MOST_STEPS, _MOST_BYTES = 100_000, 2**30  # Of the actions that are kept for a replay.
_PROBED_STEPS = 3
_DIFFERS = "the same seeds and actions gave other episodes"


class Resumer:
    """`obstacle` says why a resume will not be exact, if that is known beforehand."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper, self._simulator = stepper, stepper.simulator
        self._all = np.ones(self._simulator.num_envs, bool)
        self._began = np.zeros(len(self._all), np.int64)  # The episodes of the last whole reset.
        size = 4 * len(self._all) * stepper.adapter.writer.spec.size
        self._actions: deque[Array] = deque(maxlen=min(_MOST_STEPS, _MOST_BYTES // size))
        self._replays = False
        self.obstacle = self._find_obstacle()

    def record(self, action: Tensor) -> None:
        """After each step. It keeps the actions since the oldest running episode began."""
        if self._replays:
            self._actions.append(action.numpy(force=True).copy())
            for _ in range(len(self._actions) - int(self._stepper.tally.lengths.max())):
                self._actions.popleft()

    def begin_next_episodes(self) -> None:
        stepper = self._stepper
        stepper.episode += 1
        self._began = stepper.episode.numpy(force=True).copy()
        self._actions.clear()
        stepper.begin(stepper.seeds_of(self._all))

    def state_dict(self) -> dict[str, Any]:
        state = {"stepper": self._stepper.state_dict(), "env": self._simulator.state_dict()}
        replay = {"began": self._began, "actions": np.array(self._actions, np.float32)}
        return state | ({"replay": replay} if self._replays else {})

    def load_state_dict(self, state: Mapping[str, Any], is_idle: bool) -> str | None:
        """If the saved episodes cannot go on, this begins new ones, and returns the reason.

        A population `is_idle` between its generations, each of which begins with a reset.
        """
        self._stepper.load_state_dict(state["stepper"])
        if state["env"]:
            self._simulator.load_state_dict(state["env"])
        if is_idle:
            return None
        reason = self.obstacle
        if reason is None and self._replays:
            reason = self._replay(state["replay"]) if "replay" in state else "no actions were kept"
        elif reason is None and not state["env"]:
            reason = "the checkpoint has no state of the env"
        if reason:
            self.begin_next_episodes()
        return reason

    def _find_obstacle(self) -> str | None:
        simulator = self._simulator
        if simulator.is_traceable and not self._state_is_whole():
            raise UsageError(
                f"{simulator.config.id} depends on more than its state and torch's global "
                "generator, and compiled code would miss that. Draw with torch.rand and its like, "
                "not from np.random, random or a generator of its own."
            )
        if simulator.config.resume == "reset":
            return "env.resume is reset"
        if simulator.is_traceable:
            return None
        if simulator.state_dict():
            return None if self._state_is_whole() else "its state_dict does not restore its envs"
        self._replays = simulator.is_replayable()
        if self._replays:
            return None
        if simulator.config.backend == "envpool":
            return "its steps draw random numbers, which envpool cannot save"
        return "it has no state_dict and load_state_dict"

    def _state_is_whole(self) -> bool:
        """Whether a few steps come out the same after loading the state from before them."""
        if self._stepper.device.type == "meta":  # It has no values to compare.
            return True
        stepper, before, outcomes = self._stepper, snapshot(self.state_dict()), list[list[Tensor]]()
        is_traceable = self._simulator.is_traceable
        for _ in range(2):
            rng = np.random.default_rng(0)
            outcomes.append([])
            if is_traceable:  # The reset within a step shows only where an episode ends.
                stepper.begin(stepper.seeds_of(self._all))
                outcomes[-1] += tree_leaves(self._simulator.state_dict())
            with RandomStreams(stepper.device).preserved(0):
                untouched = _other_generators()
                for _ in range(_PROBED_STEPS):
                    action = self._random(rng, stepper.observations.current.get(MASK))
                    stepper.step(action, lambda _, field: outcomes[-1].append(field.clone()))
                if is_traceable and _other_generators() != untouched:
                    return False
            stepper.load_state_dict(before["stepper"])
            self._simulator.load_state_dict(before["env"])
        if all(map(_are_equal, *outcomes)):
            return True
        stepper.begin(stepper.seeds_of(self._all))
        return False

    def _replay(self, saved: Mapping[str, Any]) -> str | None:
        """Each env begins its episode as many steps before the end as that episode has had."""
        stepper, simulator, actions = self._stepper, self._simulator, saved["actions"]
        starts = len(actions) - stepper.tally.lengths.long().numpy(force=True)
        if starts.min() < 0:
            return f"its actions were not kept (the limit is {self._actions.maxlen:,} an episode)"
        self._began, rng = saved["began"], np.random.default_rng(0)
        resets = stepper.episode.numpy(force=True) - self._began
        now = simulator.reset([stepper.seed_of(*own) for own in enumerate(self._began.tolist())])
        has_ended, returns = ~self._all, np.zeros(len(starts))
        for time in range(len(actions) + 1):
            # An env that waits for its start may have to be stepped, and so to be reset.
            if (rows := (starts == time) | has_ended).any():
                first = simulator.begin_again(rows, stepper.seeds_of(rows), resets)
                now = now.with_rows_of(first, torch.from_numpy(rows))
            if time < len(actions):
                action, is_active = self._random(rng, now.mask), starts <= time
                action[is_active] = torch.from_numpy(actions[time][is_active])
                stepped = simulator.step_rows(stepper.actions.decode(action), is_active)
                now, has_ended = stepped.last, (stepped.terminated | stepped.truncated).numpy()
                returns += np.where(is_active, stepped.reward.double().numpy(), 0)
                if (has_ended & is_active).any():
                    return _DIFFERS
        is_same = np.array_equal(returns, stepper.tally.returns.numpy())
        if not (is_same and stepper.observations.are_newest(now)):
            return _DIFFERS
        self._actions.clear()
        self._actions.extend(actions)
        return None

    def _random(self, rng: np.random.Generator, mask: Tensor | None) -> Tensor:
        allowed = None if mask is None else mask.numpy(force=True) > 0
        drawn = self._stepper.adapter.writer.spec.uniform(len(self._all), rng, allowed)
        return torch.tensor(drawn, device=self._stepper.device)


def _are_equal(first: Tensor, second: Tensor) -> bool:
    """A NaN is equal to a NaN here. It gets its own error."""
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def _other_generators() -> bytes:
    """The state of Python's and NumPy's global generators."""
    return pickle.dumps(without(global_state(), "torch"))
