"""`rlx report`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlx.cli.usage import options, split_flag, split_paths
from rlx.reports.options import ReportOptions
from rlx.reports.terminal import print_tables, say_warnings
from rlx.utils.errors import RunError, UsageError, say

if TYPE_CHECKING:
    from rlx.reports.report import Report


def report(arguments: list[str]) -> None:
    as_json, arguments = split_flag(arguments, "--json")
    made, out, files = write_report(arguments, {})
    if as_json:
        print(json.dumps(made.as_json() | {"out": str(out)}))
        say_warnings(made.warnings())
    else:
        print_tables(*made.comparisons())
    say(f"Wrote to {out}: {', '.join(files)}")


def write_report(
    arguments: list[str], values: Mapping[str, Any]
) -> tuple["Report", Path, Sequence[str]]:
    """`values` are further options, from Python. Returns the report, its folder and its files."""
    paths, others = split_paths(arguments)
    chosen = ReportOptions.parse(options(others, *ReportOptions.model_fields) | dict(values))
    if not paths:
        raise UsageError("rlx report needs the folders to look for runs in, such as outputs.")

    from rlx.reports.report import Report  # Imports matplotlib.

    made = Report.of(paths, chosen)
    usual = paths[0] / "report" if len(paths) == 1 else Path("outputs/report")
    out = Path(chosen.out or usual).expanduser()
    try:
        return made, out, made.write(out)
    except RunError as error:
        raise RunError(f"{error} out=DIR chooses another folder.") from None
