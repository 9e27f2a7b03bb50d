"""The progress of many runs: one live table in a terminal, plain lines anywhere else."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlx.core.protocols import MetricsRow
from rlx.loggers.console import number
from rlx.runs.folder import RunFolder

_STYLES = {"running": "bold", "failed": "red", "finished": "green"}
_SECONDS_BETWEEN_DRAWS = 0.5
_SECONDS_BETWEEN_LINES = 30


@dataclass
class Entry:
    name: str
    label: str
    folder: Path
    budget: int
    status: str = "waiting"
    latest: MetricsRow = field(default_factory=dict)

    def refresh(self) -> None:
        for row in RunFolder(self.folder).metrics.last_rows():
            self.latest |= row
        if self.status == "stopped":  # It may have saved after its last row.
            self.latest["step"] = max([self.latest.get("step", 0), *RunFolder(self.folder).steps()])

    def cells(self) -> list[str]:
        latest = self.latest
        speed = latest.get("time/steps_per_second") if self.status == "running" else None
        values = speed, latest.get("train/return"), latest.get("eval/return")
        steps = f"{latest.get('step', 0):,}/{self.budget:,}"
        return [steps, *("" if value is None else number(value) for value in values)]

    def line(self) -> str:
        steps, *values = self.cells()
        names = "steps/s", "train return", "eval return"
        parts = [f"{name} {value}" for name, value in zip(names, values, strict=True) if value]
        return "  ".join([f"[{self.name}] {self.status}: {self.label}", f"step {steps}", *parts])


class ProgressTable:
    def __init__(self, title: str) -> None:
        self.entries: dict[str, Entry] = {}
        self._title, self._console = title, Console()
        self._live = None
        if self._console.is_interactive:
            self._live = Live(console=self._console, auto_refresh=False)
            self._live.start()
        self._shown_at = time.monotonic()

    def add(self, entry: Entry) -> None:
        entry.refresh()
        self.entries[entry.name] = entry

    def mark(self, name: str, status: str) -> None:
        entry = self.entries[name]
        if entry.status != status:
            entry.status = status
            entry.refresh()
            if self._live is None:
                print(entry.line(), flush=True)

    def having(self, status: str) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.status == status]

    def refresh(self) -> None:
        """Redraw, unless the last drawing is recent. It can be called at any rate."""
        pause = _SECONDS_BETWEEN_DRAWS if self._live else _SECONDS_BETWEEN_LINES
        if time.monotonic() - self._shown_at < pause:
            return
        self._shown_at = time.monotonic()
        for entry in self.having("running"):
            entry.refresh()
            if self._live is None:
                print(entry.line(), flush=True)
        if self._live:
            self._live.update(self._table(), refresh=True)

    def stop_refreshing(self) -> None:
        """Leave the terminal to a debugger. There is still a line when a job starts or ends."""
        self._shown_at = math.inf
        self.close()

    def close(self) -> None:
        live, self._live = self._live, None
        if live:
            live.update(self._table())
            live.stop()

    def _table(self) -> RenderableType:
        entries = list(self.entries.values())
        counts = ", ".join(
            f"{n} {status}" for status, n in Counter(e.status for e in entries).items()
        )
        # Where the terminal is too short for all, it shows what is running or has failed first.
        urgent = sorted(entries, key=lambda entry: _urgency(entry.status))
        shown = {entry.name for entry in urgent[: max(3, self._console.height - 6)]}
        table = Table(
            box=None,
            pad_edge=False,
            title=Text(f"{self._title}: {counts}"),
            title_justify="left",
            width=min(self._console.width - 3, 130),
        )
        table.add_column("job", no_wrap=True)
        table.add_column("settings", ratio=1, no_wrap=True)
        table.add_column("status", no_wrap=True)
        table.add_column("", width=12)
        for header in ("step", "steps/s", "train", "eval"):
            table.add_column(header, justify="right", no_wrap=True)
        for entry in entries:
            if entry.name in shown:
                status = Text(entry.status, _STYLES.get(entry.status, "dim"))
                bar = ProgressBar(entry.budget, entry.latest.get("step", 0))
                table.add_row(Text(entry.name), Text(entry.label), status, bar, *entry.cells())
        return table


def _urgency(status: str) -> int:
    return {"running": 0, "failed": 1, "waiting": 3}.get(status, 2)
