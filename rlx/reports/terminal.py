"""A comparison as text: the cells that the terminal and the HTML page share."""

import re
import sys
from collections.abc import Iterable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlx.loggers.console import number
from rlx.reports.comparison import Comparison, Group, Section
from rlx.reports.stats import Estimate
from rlx.utils.errors import say


def estimate_text(estimate: Estimate | None, is_chance: bool = False) -> str:
    if estimate is None:
        return ""
    shown = "{:.2f}".format if is_chance else number
    if estimate.low is None or estimate.high is None:
        return shown(estimate.value)
    return f"{shown(estimate.value)} [{shown(estimate.low)}, {shown(estimate.high)}]"


def heading(comparison: Comparison, section: Section) -> str:
    if comparison.is_from_training:
        return f"{section.title}: final {comparison.metric}"
    return f"{section.title}: {comparison.metric}, from rlx eval"


def table_of(section: Section) -> tuple[list[str], list[list[str]]]:
    """The headers and the rows, without the columns that are empty."""
    rows = [_cells(group) for group in section.groups]
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    return headers, [[row[header] for header in headers] for row in rows]


def print_tables(*comparisons: Comparison) -> None:
    console = Console(width=None if sys.stdout.isatty() else 1000)
    for comparison in comparisons:
        for section in comparison.sections():
            console.print(Text(f"\n{_printable(heading(comparison, section))}", "bold"))
            headers, rows = table_of(section)
            table = Table(box=None, pad_edge=False)
            for header in headers:
                table.add_column(Text(header), overflow="fold")
            for row in rows:
                table.add_row(*(Text(_printable(cell)) for cell in row))
            console.print(table)
    say_warnings(text for comparison in comparisons for text in comparison.warnings)


def say_warnings(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        say(f"warning: {_printable(warning)}")


def _cells(group: Group) -> dict[str, str]:
    seeds, episodes, early = group.seeds(), len(group.episodes()), group.finished_early()
    return {
        "settings": group.label,
        "seeds": str(seeds),
        "steps": estimate_text(group.steps_taken())
        or (f"{group.steps():,}" if group.steps() else ""),
        "finished early": f"{early} of {seeds}" if early else "",
        "mean [95%]": estimate_text(group.mean) + f" over {episodes} episodes" * (episodes > 1),
        "IQM [95%]": estimate_text(group.iqm),
        "human-normalised": ""
        if group.human_normalized is None
        else f"{group.human_normalized:.3f}",
        "P(beats top)": estimate_text(group.against_best, is_chance=True),
        "left out": group.left_out(),
    }


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)
