"""Progress on the console: a live display in a terminal, plain lines anywhere else."""

import math
import time
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import timedelta
from itertools import pairwise
from typing import Protocol

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlx.core.protocols import Clock, Logger, MetricsRow, RunOutcome
from rlx.utils.breakpoints import before_debugger

_SECONDS_BETWEEN_LINES = 5
_CURVE_HEIGHT = 5
_CURVE_BINS = 240
_BLOCKS = " ▁▂▃▄▅▆▇█"


class Compiling(Protocol):
    @property
    def seconds(self) -> float: ...

    @property
    def current_step(self) -> str | None: ...


def open_console(
    title: str, clock: Clock, history: Iterable[MetricsRow], compiler: Compiling | None
) -> Logger:
    console = Console()
    if console.is_interactive and not console.is_jupyter:
        return LiveDisplay(console, title, clock, history, compiler)
    return PlainLines(clock)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _evaluation(row: MetricsRow) -> str:
    return f"{number(row['eval/return'])} ± {number(row['eval/return_std'])}"


class PlainLines:
    """A line for every evaluation and for the last row; for the others, one every few seconds."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._printed_at = clock, -math.inf
        self._latest: MetricsRow = {}
        self._offline_updates = 0.0

    def log(self, row: MetricsRow) -> None:
        self._latest = latest = self._latest | row
        is_early = time.monotonic() - self._printed_at < _SECONDS_BETWEEN_LINES
        if is_early and "eval/return" not in row and not self._clock.done:
            return
        parts = [f"step {row['step']:,}/{self._clock.budget:,}"]
        if row.get("offline_updates", 0) > self._offline_updates:
            self._offline_updates = row["offline_updates"]
            parts.append(f"{self._offline_updates:,} offline updates")
        if speed := latest.get("time/steps_per_second"):
            left = max(0, self._clock.budget - row["step"]) / speed
            parts += [f"{number(speed)} steps/s", f"{_duration(left)} left"]
        if "train/return" in latest:
            parts.append(f"train return {number(latest['train/return'])}")
        if "eval/return" in row:
            parts.append(f"eval return {_evaluation(row)}")
        print("  ".join(parts), flush=True)
        self._latest.pop("train/return", None)  # The next line shows one only if it is new.
        self._printed_at = time.monotonic()

    def close(self, outcome: RunOutcome) -> None:
        pass


class LiveDisplay:
    """Redraws from a thread of its own, so it costs the loop nothing and moves between rows."""

    def __init__(
        self,
        console: Console,
        title: str,
        clock: Clock,
        history: Iterable[MetricsRow],
        compiler: Compiling | None = None,
    ) -> None:
        self._console, self._title, self._clock, self._compiler = console, title, clock, compiler
        self._latest: MetricsRow = {}
        self._bins = [(0.0, 0)] * _CURVE_BINS  # The sum and count of returns, along the budget.
        self._positions: deque[tuple[float, int]] = deque(maxlen=20)
        for row in history:
            self.log(row)
        self._live = Live(get_renderable=self._render, console=console, refresh_per_second=2)
        self._live.start()
        self._patches = ExitStack()  # The panel would be drawn over a debugger's prompt.
        self._patches.enter_context(before_debugger(self._live.stop))

    def log(self, row: MetricsRow) -> None:
        self._latest = self._latest | row  # Replaced, not changed: the other thread reads it.
        if "train/return" in row:
            index = min(int(row["step"] / self._clock.budget * _CURVE_BINS), _CURVE_BINS - 1)
            total, count = self._bins[index]
            self._bins[index] = total + row["train/return"], count + 1

    def close(self, outcome: RunOutcome) -> None:
        self._patches.close()
        self._live.stop()

    def _render(self) -> RenderableType:
        # The terminal echoes ^C beside the panel; wrapped to a new line, it would shift the panel.
        width, latest = min(self._console.width - 3, 100), self._latest
        returns = Text()
        if "train/return" in latest:
            returns.append("train return ", "dim").append(f"{number(latest['train/return'])}   ")
        if "eval/return" in latest:
            returns.append("eval return ", "dim").append(_evaluation(latest), "bold")
        details = Text()
        for key, value in latest.items():
            if key.startswith("loss/") or key in ("q", "alpha", "entropy", "kl", "updates"):
                details.append(f"{key}\xa0", "dim").append(f"{number(value)}   ")
        parts: list[RenderableType] = [self._progress(), returns, *self._curve(width - 15), details]
        shown = Group(*(part for part in parts if part))
        return Panel(shown, title=Text(self._title), title_align="left", width=width)

    def _progress(self) -> Table:
        step, budget = self._clock.step, self._clock.budget
        status = f"{step:,}/{budget:,}"
        if self._compiler and (name := self._compiler.current_step):
            status += f"  compiling '{name}'"
        elif speed := self._speed(step):
            left = _duration(max(0, budget - step) / speed)
            status += f"  {speed:,.0f} steps/s  {left} left"
        line = Table.grid(expand=True, padding=(0, 2))
        line.add_column(ratio=1)
        line.add_column(no_wrap=True)
        line.add_row(ProgressBar(budget, step), status)
        return line

    def _speed(self, step: int) -> float:
        """Over the last few seconds, without those spent on compiling."""
        now = time.monotonic() - (self._compiler.seconds if self._compiler else 0)
        self._positions.append((now, step))
        then, earlier = self._positions[0]
        return (step - earlier) / (now - then) if step > earlier else 0

    def _curve(self, width: int) -> list[Text]:
        """Training returns so far, as columns of blocks across the whole width."""
        means = [total / count for total, count in self._bins if count]
        if len(means) < 2 or width < 10:
            return []
        edges = [index * len(means) // width for index in range(width + 1)]
        groups = [means[a : max(b, a + 1)] for a, b in pairwise(edges)]
        columns = [sum(group) / len(group) for group in groups]
        low, high = min(columns), max(columns)
        levels = 8 * _CURVE_HEIGHT - 1
        heights = [1 + round((value - low) / (high - low or 1) * levels) for value in columns]
        lines = []
        for level in reversed(range(_CURVE_HEIGHT)):
            label = {_CURVE_HEIGHT - 1: number(high), 0: number(low)}.get(level, "")
            blocks = "".join(_BLOCKS[min(8, max(0, height - 8 * level))] for height in heights)
            lines.append(Text.assemble((f"{label:>9} ", "dim"), (blocks, "cyan"), no_wrap=True))
        return lines
