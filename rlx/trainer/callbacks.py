"""Calls the user's callbacks with each metrics row, and saves their state."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlx.core.agent import Agent
from rlx.core.protocols import Clock, EnvControl, MetricsRow
from rlx.core.state import load_attributes, pack, state_of_attributes
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError
from rlx.utils.randomness import Stream, derive_seed

EVENTS = ("on_eval", "on_log")  # In the order in which they are called for one row.


class LiveRun:
    """The `run` that a callback gets."""

    def __init__(self, clock: Clock, agent: Agent, envs: EnvControl, row: MetricsRow) -> None:
        self._clock, self._agent, self._envs = clock, agent, envs
        self._row, self._taken = row, set(row)

    @property
    def step(self) -> int:
        return self._clock.step

    @property
    def agent(self) -> Agent:
        return self._agent

    @property
    def envs(self) -> EnvControl:
        return self._envs

    def log(self, key: str, value: Any) -> None:
        """Add a number to this metrics row. NaN and infinity count as not measured."""
        if not isinstance(key, str) or key in self._taken or key.startswith(("time/", "_")):
            raise UsageError(f"run.log needs a key that rlx does not use, and got {key!r}.")
        try:
            number = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            raise UsageError(f"run.log('{key}', ...) takes one number, not {value!r}.") from None
        if math.isfinite(number):
            self._row[key] = number

    def finish(self) -> None:
        """End the run here, as finished."""
        self._clock.finished_by = self._clock.finished_by or "callback"


class Callbacks:
    """`check_envs` raises the error of an env's command that a callback has caught."""

    def __init__(
        self,
        callbacks: Sequence[Any],
        clock: Clock,
        agent: Agent,
        envs: EnvControl,
        check_envs: Callable[[], None],
        seed: int,
    ) -> None:
        self._callbacks, self._clock, self._agent = callbacks, clock, agent
        self._envs, self._check_envs, self._seed = envs, check_envs, seed

    def notify(self, row: MetricsRow, has_evaluated: bool, has_logged: bool) -> None:
        """What the callbacks log is added to `row`."""
        if not self._callbacks:
            return
        clock, rates = self._clock, self._agent.rates
        run, before = LiveRun(clock, self._agent, self._envs, row), rates.report()
        for number, is_due in enumerate((has_evaluated, has_logged)):
            seed = derive_seed(
                self._seed, Stream.CALLBACK, clock.step, clock.offline_updates, number
            )
            with RandomStreams(self._agent.device).preserved(seed):
                for callback in self._callbacks if is_due else ():
                    if method := getattr(callback, EVENTS[number], None):
                        method(run, dict(row))
        self._check_envs()
        for key, value in rates.report().items():
            if value != before[key]:  # Changed in place. Its schedule would undo that.
                rates.set(key.removeprefix("rate/"), value)
        pack(self.state_dict())  # State that cannot be saved is refused now, not hours later.

    def state_dict(self) -> dict[str, Any]:
        with self._agent.device:
            states = [
                own.state_dict() if hasattr(own, "state_dict") else state_of_attributes(own)
                for own in self._callbacks
            ]
        return {"callbacks": states} if states else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        with self._agent.device:
            for own, saved in zip(self._callbacks, state.get("callbacks", ()), strict=True):
                if hasattr(own, "load_state_dict"):
                    own.load_state_dict(saved)
                else:
                    load_attributes(own, saved)
