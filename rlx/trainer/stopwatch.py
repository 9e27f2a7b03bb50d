"""The `time/` metrics."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rlx.core.protocols import MetricsRow


class Stopwatch:
    """`began` is the job's start, by time.monotonic. `compiling` gives the seconds of that."""

    def __init__(self, began: float, compiling: Callable[[], float]) -> None:
        self._began, self._compiling = began, compiling
        self._earlier = {"elapsed": 0.0, "training": 0.0}
        self.start(0)

    def start(self, step: int) -> None:
        self._not_training = time.monotonic() - self._began - self._compiling()
        self._lap = step, self._earlier["training"]

    @contextmanager
    def paused(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._not_training += time.monotonic() - began

    def totals(self) -> MetricsRow:
        return {f"time/{name}": round(seconds, 3) for name, seconds in self.state_dict().items()}

    def lap(self, step: int) -> MetricsRow:
        """The speed since the last one."""
        (first, began), now = self._lap, self.state_dict()["training"]
        self._lap = step, now
        return {"time/steps_per_second": round((step - first) / max(now - began, 1e-9), 1)}

    def state_dict(self) -> dict[str, float]:
        elapsed = time.monotonic() - self._began
        own = {"elapsed": elapsed, "training": elapsed - self._not_training - self._compiling()}
        return {name: self._earlier[name] + seconds for name, seconds in own.items()}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self._earlier = {name: state[name] for name in self._earlier}
