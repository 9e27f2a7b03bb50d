"""metrics.jsonl, the record of a run."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from rlx.core.protocols import MetricsRow
from rlx.utils.files import replace_file, reporting_disk_errors

RowPosition = tuple[int, int]  # A row's `step` and `offline_updates`.


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, row: MetricsRow) -> None:
        with reporting_disk_errors(f"write {self.path}"), self.path.open("ab") as file:
            file.write(json.dumps(row).encode() + b"\n")

    def sync(self) -> None:
        """Called before a save: a checkpoint must never be ahead of the record."""
        with reporting_disk_errors(f"write {self.path}"), self.path.open("ab") as file:
            os.fsync(file.fileno())

    def rows(self, having: str = "step") -> Iterator[MetricsRow]:
        """The rows that have the key `having`. The others are not even parsed."""
        lines = self._lines(json.dumps(having).encode())
        return (row for _, row in lines if row is not None and having in row)

    def last_rows(self) -> list[MetricsRow]:
        """The newest few dozen rows, at a cost that does not grow with the file."""
        return [row for _, row in self._lines(tail=32_000) if row is not None]

    def lines_through(self, position: RowPosition) -> list[bytes]:
        return [line for line, row in self._lines() if _is_by(row, position)]

    def rewind(self, position: RowPosition) -> None:
        """Move rows later than `position`, and any half-written one, to metrics.abandoned.jsonl."""
        later = [line for line, row in self._lines() if not _is_by(row, position)]
        if later:
            aside = self.path.with_name("metrics.abandoned.jsonl")
            with reporting_disk_errors(f"write {aside}"), aside.open("ab") as file:
                file.writelines(line.rstrip(b"\n") + b"\n" for line in later)
            replace_file(self.path, b"".join(self.lines_through(position)))

    def _lines(
        self, holding: bytes = b"", tail: int | None = None
    ) -> Iterator[tuple[bytes, MetricsRow | None]]:
        """Each line, or those in the last `tail` bytes, with its row unless it is cut off."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            if tail is not None:
                file.seek(max(0, os.fstat(file.fileno()).st_size - tail))
            for line in (line for line in file if holding in line):
                try:
                    row = json.loads(line)
                except ValueError:
                    row = None
                whole = line.endswith(b"\n") and isinstance(row, dict) and "step" in row
                yield line, row if whole else None


def _is_by(row: MetricsRow | None, position: RowPosition) -> bool:
    return row is not None and (row["step"], row.get("offline_updates", 0)) <= position
