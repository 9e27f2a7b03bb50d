"""The `train/` metrics: means over the episodes and steps since the last metrics row."""

from collections.abc import Mapping
from typing import Any

from rlx.core.protocols import MetricsRow
from rlx.core.state import Stateful


class EpisodeStats(Stateful):
    def __init__(self) -> None:
        self.episodes = 0
        self.totals: dict[str, list[float]] = {}  # A sum and a count.

    def count(self, values: Mapping[str, float | None]) -> None:
        for name, value in values.items():
            if value is not None:
                self._add(name, value, 1)

    def count_episode(self, outcome: Mapping[str, float | None]) -> None:
        self.episodes += 1
        self.count(outcome)

    def report(self) -> MetricsRow:
        row = {f"train/{name}": total / count for name, (total, count) in self.totals.items()}
        # An env may write these only in some episodes. They count as 0 in the others.
        for name, (total, _) in self.totals.items():
            if name == "success" or name.startswith("info_sum/"):
                row[f"train/{name}"] = total / self.totals["return"][1]
        self.totals = {}
        return row | {"train/episodes": self.episodes}

    def take(self) -> dict[str, Any]:
        """Remove and return all counts, for another `EpisodeStats` to `merge`."""
        counted = {"episodes": self.episodes, "totals": self.totals}
        self.episodes, self.totals = 0, {}
        return counted

    def merge(self, counted: Mapping[str, Any]) -> None:
        self.episodes += counted["episodes"]
        for name, (total, count) in counted["totals"].items():
            self._add(name, total, count)

    def _add(self, name: str, value: float, count: float) -> None:
        total = self.totals.setdefault(name, [0.0, 0])
        total[0] += value
        total[1] += count
