"""The collector of an offline run."""

from collections.abc import Mapping
from typing import Any

from rlx.core.protocols import Clock, MetricsRow
from rlx.core.spec import Columns
from rlx.envs.vec_env import VecEnv


class OfflineCollector:
    """Implements `Collector`. It collects nothing, and advances the clock by one for each update.

    `envs` are never stepped. They hold the persistent state that evaluation starts from.
    """

    def __init__(self, envs: VecEnv) -> None:
        self._envs, self.random_until = envs, 0
        self.steps_taken: Columns | None = None

    def start(self) -> None:
        pass

    def collect(self, clock: Clock) -> Columns:
        clock.step += 1
        return {}

    def report(self) -> MetricsRow:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return self._envs.persistent_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._envs.load_persistent_state(state)
