"""`rlx list`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlx.cli.usage import split_flag
from rlx.jobs import catalog
from rlx.loggers.console import number
from rlx.utils.errors import UsageError, nearest

_KINDS = ("algos", "envs", "runs")


def show(arguments: list[str]) -> None:
    as_json, arguments = split_flag(arguments, "--json")
    kind, *rest = arguments or [""]
    if kind and kind not in _KINDS:
        raise UsageError(
            f"rlx list takes algos, envs or runs, not '{kind}'.{nearest(kind, _KINDS)}"
        )
    with redirect_stdout(sys.stderr):
        lists = {name: _entries(name, rest) for name in ([kind] if kind else _KINDS)}
    if as_json:
        print(json.dumps(lists[kind] if kind else lists))
        return
    console = Console(width=None if sys.stdout.isatty() else 1000)
    for name, entries in lists.items():
        if name == "envs" and not kind:
            console.print(f"{len(entries)} envs are registered: rlx list envs\n", highlight=False)
        elif entries:
            console.print(_table(entries), "")
        else:
            console.print(f"There are no {name} here.")


def _entries(kind: str, arguments: list[str]) -> list[dict[str, Any]]:
    if kind == "runs":
        return catalog.runs([Path(argument) for argument in arguments])
    if kind == "algos":
        return catalog.algos(arguments)
    if arguments:
        raise UsageError(f"rlx list envs takes no '{arguments[0]}'.")
    return catalog.envs()


def _table(entries: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for key in entries[0]:
        table.add_column(key, overflow="fold")
    for entry in entries:
        table.add_row(*(Text(_cell(value)) for value in entry.values()))
    return table


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else number(value) if isinstance(value, float) else str(value)
