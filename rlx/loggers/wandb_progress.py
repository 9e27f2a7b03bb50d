"""How much of metrics.jsonl W&B has, so that each start can send the rest.

A position is a pair: how often the run had resumed, and how many rows the file then had. A later
resume may have gone back to a checkpoint, and only the rows that it kept are still the same.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlx.core.protocols import MetricsRow
from rlx.utils.files import json_bytes, replace_file

SUMMARY_KEY = "_rlx_position"  # It travels with the rows, so the server never has it before them.


class Progress:
    """`file` notes what is known to be on the server, or in offline segments that closed well."""

    def __init__(self, file: Path, resumes: Sequence[Mapping[str, Any]]) -> None:
        self._file, self._resumes = file, resumes
        self.rows, self.is_known = 0, False
        self.segments: list[str] = []  # The folders that those rows still wait in.
        self.entity: str | None = None  # Whose run it is on the server, once it has been online.
        self.is_unconfirmed = False  # Whether the server is meant to have rows that it may lack.
        with suppress(OSError, ValueError, KeyError, TypeError):  # Then every row is sent.
            noted = json.loads(file.read_bytes())
            self.rows, self.segments = self._still_valid(noted["position"]), noted["segments"]
            self.entity, self.is_unconfirmed = noted["entity"], noted["is_unconfirmed"]
            self.is_known = True

    def position(self, rows: int) -> list[int]:
        return [len(self._resumes), rows]

    def note(self, rows: int, segments: Sequence[str]) -> None:
        self.rows, self.segments, self.is_known = rows, list(segments), True
        self.write()

    def write(self) -> None:
        noted: dict[str, Any] = {"position": self.position(self.rows), "segments": self.segments}
        noted |= {"entity": self.entity, "is_unconfirmed": self.is_unconfirmed}
        replace_file(self._file, json_bytes(noted))

    def on_server(self, summary: Mapping[str, Any], rows: Sequence[MetricsRow]) -> int:
        """How many of `rows` a resumed W&B run has, by its `summary`."""
        if SUMMARY_KEY in summary:
            return min(len(rows), self._still_valid(summary[SUMMARY_KEY]))
        return sum(row["step"] <= summary.get("step", -1) for row in rows)  # From rlx 0.1.

    def _still_valid(self, position: Sequence[int]) -> int:
        resumes, rows = map(int, position)
        return min([rows, *(resume.get("rows", 0) for resume in self._resumes[resumes:])])
