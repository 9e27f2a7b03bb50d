"""The collector of an offline run."""

from collections.abc import Iterator, Mapping
from typing import Any

from rlx.core.protocols import Clock, Envs, MetricsRow
from rlx.core.spec import Columns


class OfflineCollector:
    """Implements `Collector`. It brings no experience, and the clock counts updates.

    `envs` are never stepped. They hold the lasting state that evaluation starts from.
    """

    def __init__(self, envs: Envs) -> None:
        self._envs, self.random_until = envs, 0

    def start(self) -> None:
        pass

    def collect(self, clock: Clock) -> Iterator[Columns]:
        clock.step += 1
        yield {}

    def report(self) -> MetricsRow:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return self._envs.persistent_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._envs.load_persistent_state(state)
