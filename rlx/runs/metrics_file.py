"""metrics.jsonl, the record of a run."""

import json
import math
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from rlx.core.protocols import MetricsRow
from rlx.utils.files import replace_file, reporting_disk_errors

RowPosition = tuple[int, int]  # A row's `step` and `offline_updates`.
RowEntry = tuple[int, int]  # A row's `step`, and the checksum of its line.


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, row: MetricsRow) -> RowEntry:
        line = json.dumps(row).encode()
        with reporting_disk_errors(f"write {self.path}"), self.path.open("ab") as file:
            file.write(line + b"\n")
        return int(row["step"]), zlib.crc32(line)

    def entries(self) -> list[RowEntry]:
        return [(int(row["step"]), zlib.crc32(line.strip())) for line, row in self._lines() if row]

    def checksum(self) -> int:
        """Equal to `checksum_of` all that `append` returned, unless the file has changed."""
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        return checksum_of((0, zlib.crc32(line.strip())) for line in lines if line.strip())

    def describe_losses(self, written: Sequence[RowEntry]) -> str | None:
        """Which of the rows that were `written` the file no longer has as they were."""
        present, spans = set(self.entries()), []
        for is_present, group in groupby(written, key=present.__contains__):
            steps = [step for step, _ in group]
            if not is_present:
                spans.append(f"{steps[0]:,}" + f" to {steps[-1]:,}" * (steps[-1] > steps[0]))
        if not spans:
            return None
        return (
            f"{self.path} is damaged: the rows of steps {', '.join(spans[:10])} are missing or "
            "changed. They cannot be restored. Training is not affected."
        )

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
        return [x.strip() + b"\n" for x, row in self._lines() if _is_by(row, position)]

    def rewind(self, position: RowPosition) -> None:
        """Move rows later than `position`, and any half-written one, to metrics.abandoned.jsonl."""
        later = [line for line, row in self._lines() if not _is_by(row, position)]
        if later:
            aside = self.path.with_name("metrics.abandoned.jsonl")
            with reporting_disk_errors(f"write {aside}"), aside.open("ab") as file:
                file.writelines(line.rstrip(b"\n") + b"\n" for line in later)
        kept = b"".join(self.lines_through(position))
        if self.path.exists() and kept != self.path.read_bytes():  # Or only a newline is missing.
            replace_file(self.path, kept)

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
                yield line, row if _is_row(row) else None


def checksum_of(entries: Iterable[RowEntry]) -> int:
    return zlib.crc32(b"".join(checksum.to_bytes(4) for _, checksum in entries))


def _is_row(row: object) -> bool:
    if not (isinstance(row, dict) and {int, float, bool}.issuperset(map(type, row.values()))):
        return False
    return math.isfinite(row.get("step", math.nan))


def _is_by(row: MetricsRow | None, position: RowPosition) -> bool:
    return row is not None and (row["step"], row.get("offline_updates", 0)) <= position
