"""SAC's speed beside busy processes, by default and with threads=1. `make bench` runs it too.

`--beside COMMIT` also measures that commit's default on the idle machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

from bench import measure
from commits import checked_out


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(count):
            busy = subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"])
            running.enter_context(busy)
            running.callback(busy.kill)
        yield


def speeds(busy: int, entrants: dict[str, tuple[str, dict[str, str]]], repeats: int) -> list[float]:
    """The median for each entrant, which is a thread count and environment variables."""
    found: dict[str, list[float]] = {name: [] for name in entrants}
    with busy_processes(busy):
        for _ in range(repeats):
            for name, (threads, variables) in entrants.items():
                with patch.dict(os.environ, variables):
                    found[name].append(measure("rlx", sys.executable, "sac", threads, "cpu")[0])
                print(f"{busy} busy, {name}: {found[name][-1]:.0f} steps/s", file=sys.stderr)
    return [median(values) for values in found.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", type=int, nargs="+", default=[0, 1, 3])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--beside", metavar="COMMIT")
    options = parser.parse_args()
    rows = []
    for busy in options.busy:
        entrants: dict[str, tuple[str, dict[str, str]]]
        entrants = {"default": ("auto", {}), "threads=1": ("1", {})}
        with tempfile.TemporaryDirectory() as folder:
            if options.beside and not busy:
                tree = checked_out(options.beside, Path(folder))
                entrants[options.beside] = "auto", {"PYTHONPATH": str(tree)}
            own, *others = speeds(busy, entrants, options.repeats)
        for name, other in zip(list(entrants)[1:], others, strict=True):
            rows.append(f"| {busy} | {own:.0f} | {name} | {other:.0f} | {own / other:.0%} |")
    print("| Busy processes | Default, steps/s | Against | Its steps/s | Share |")
    print("| --- " * 5 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
