"""A comparison as text: the cells that the terminal and the HTML page share."""

import re
import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlx.loggers.console import number
from rlx.report.comparison import Comparison, Group
from rlx.report.stats import Estimate
from rlx.utils.errors import say

HEADERS = ("settings", "seeds", "steps", "mean [95%]", "IQM [95%]", "P(beats top)", "left out")


def estimate_text(estimate: Estimate | None, is_chance: bool = False) -> str:
    if estimate is None:
        return ""
    shown = "{:.2f}".format if is_chance else number
    if estimate.low is None or estimate.high is None:
        return shown(estimate.value)
    return f"{shown(estimate.value)} [{shown(estimate.low)}, {shown(estimate.high)}]"


def cells(group: Group) -> list[str]:
    estimates = estimate_text(group.mean), estimate_text(group.iqm)
    chance = estimate_text(group.against_best, is_chance=True)
    steps = f"{group.steps():,}" if group.steps() else ""
    return [group.label, str(len(group.counted())), steps, *estimates, chance, group.left_out()]


def print_tables(comparison: Comparison) -> None:
    console = Console(width=None if sys.stdout.isatty() else 1000)
    for section in comparison.sections():
        console.print(Text(f"\n{_printable(section.title)}: final {comparison.metric}", "bold"))
        rows = [cells(group) for group in section.groups]
        used = [index for index in range(len(HEADERS)) if any(row[index] for row in rows)]
        table = Table(box=None, pad_edge=False)
        for index in used:
            table.add_column(Text(HEADERS[index]), overflow="fold")
        for row in rows:
            table.add_row(*(Text(_printable(row[index])) for index in used))
        console.print(table)
    say_warnings(comparison)


def say_warnings(comparison: Comparison) -> None:
    for warning in comparison.warnings:
        say(f"warning: {_printable(warning)}")


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)
