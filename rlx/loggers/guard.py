"""Keeps a failing logger from ending the run."""

from collections.abc import Callable

from rlx.core.protocols import Logger, MetricsRow, RunOutcome
from rlx.utils.errors import say


class Guarded:
    """Opens a logger, and drops it with one line of explanation when it first raises."""

    def __init__(self, name: str, open_logger: Callable[[], Logger], advice: str = "") -> None:
        self._name, self._advice, self._has_failed = name, advice, False
        self._logger: Logger | None = None
        try:
            self._logger = open_logger()
        except Exception as error:
            self._fail(error)

    def log(self, row: MetricsRow) -> None:
        try:
            if self._logger is not None and not self._has_failed:
                self._logger.log(row)
        except Exception as error:
            self._fail(error)

    def close(self, outcome: RunOutcome) -> None:
        try:
            if self._logger is not None:
                self._logger.close(outcome)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            say(
                f"{self._name} failed ({reason}). The run goes on, and metrics.jsonl has every row."
                f"{self._advice}"
            )
