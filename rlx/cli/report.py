"""`rlx report`."""

import json
from pathlib import Path

from rlx.cli.usage import options, split_flag, split_paths
from rlx.report.comparison import compare
from rlx.report.terminal import print_tables, say_warnings
from rlx.utils.errors import RunError, UsageError, say


def report(arguments: list[str]) -> None:
    as_json, arguments = split_flag(arguments, "--json")
    paths, others = split_paths(arguments)
    given = options(others, "out", "metric")
    if not paths:
        raise UsageError("rlx report needs the folders to look for runs in, such as outputs.")
    comparison = compare(paths, given.get("metric"))
    usual = paths[0] / "report" if len(paths) == 1 else Path("outputs/report")
    out = Path(given.get("out", usual)).expanduser()

    from rlx.report import files  # Imports matplotlib.

    try:
        files.write_files(comparison, out)
    except RunError as error:
        raise RunError(f"{error} out=DIR chooses another folder.") from None
    if as_json:
        print(json.dumps(files.as_json(comparison) | {"out": str(out)}))
        say_warnings(comparison)
    else:
        print_tables(comparison)
    say(f"Wrote report.html, curves.png and results.csv to {out}")
