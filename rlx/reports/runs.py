"""Reads a run: the settings that shaped its result, and its curves."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.protocols import MetricsRow
from rlx.core.spec import Array
from rlx.reports.options import AXES
from rlx.reports.settings import Parent, parent_of, settings_of
from rlx.runs.folder import RunFolder, find_runs
from rlx.utils.errors import UsageError, nearest, say
from rlx.utils.imports import targets_in
from rlx.utils.nested import dotted, without

STEP, SECONDS, VALUE, X = range(4)  # The columns of a curve. X is the chosen x axis.
# These tell runs apart only on an env where they matter, so that older runs stay in their group.
_FOR_SOME_ENVS = {"eval.env_state", "env.mask_from", "env.build_targets", "buffer.other_rewards"}
_LAST_PART = 0.75


@dataclass(frozen=True)
class RunData:
    path: Path
    seed: int
    status: str
    step: int
    settings: dict[str, str]  # By dotted key, as text that is the same for equal values.
    is_measured_at_end: bool
    curve: Array  # A row for each measurement.
    scores_training_state: bool = False  # Whether it has `eval.env_state=train`.
    depends_on: frozenset[str] = frozenset()  # Those of `_FOR_SOME_ENVS` that are known to matter.
    code: Mapping[str, str] = field(default_factory=dict)  # The checksums of the user's modules.
    warnings: tuple[str, ...] = ()
    incidental: dict[str, str] = field(default_factory=dict)  # The settings that move no result.
    parent: Parent | None = None
    finished_early: bool = False  # By `eval.stop_at` or a callback.
    # If it stands for a stored evaluation: the settings that `rlx eval` was given, and the returns.
    variant: dict[str, str] = field(default_factory=dict)
    episodes: tuple[float, ...] = ()

    @property
    def score(self) -> float | None:
        return float(self.curve[-1, VALUE]) if len(self.curve) else None


def read_runs(
    roots: Sequence[Path], metric: str | None, x: str | None = None, must_be_logged: bool = True
) -> tuple[list[RunData], str]:
    """The runs under `roots`, and the metric read: by default, the return in evaluation."""
    found = list(find_runs(roots))
    if not found:
        raise UsageError(f"There are no runs in {', '.join(map(str, roots))}.")
    evaluated = any(dotted(record["config"]).get("eval.every") for _, record in found)
    chosen = metric or ("eval/return" if evaluated else "train/return")
    runs = []
    for folder, record in found:
        try:
            runs.append(_read(folder, record, chosen, AXES[x or "steps"][0]))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            say(f"Left out {folder.path}: its metrics.jsonl or run.json is damaged ({error!r}).")
    if not runs:
        raise UsageError(f"No run in {', '.join(map(str, roots))} can be read.")
    matters = {(run.settings["env.id"], key) for run in runs for key in run.depends_on}
    for run in runs:
        for key in _FOR_SOME_ENVS:
            if (run.settings["env.id"], key) not in matters:
                run.settings.pop(key, None)
    if metric is not None and all(run.score is None for run in runs) and must_be_logged:
        keys = {key for folder, _ in found for row in folder.metrics.last_rows() for key in row}
        raise UsageError(f"No run has logged {metric}.{nearest(metric, keys)}")
    return runs, chosen


def _read(folder: RunFolder, record: Mapping[str, Any], metric: str, x: str) -> RunData:
    step = record["step"]
    if record["status"] == "running":  # The record is not kept up to date meanwhile.
        step = max([step, *(int(row["step"]) for row in folder.metrics.last_rows())])
    curve = _curve(folder.metrics.rows(having=metric), metric, x)
    seed = int(float(record["config"]["seed"]))
    # A finished run ends with an evaluation; other values come only as episodes end.
    late_enough = step if metric.startswith("eval/") else _LAST_PART * step
    at_end = len(curve) > 0 and curve[-1, STEP] >= late_enough
    (settings, incidental), env = settings_of(record), record["config"]["env"]
    itemgetter("env.id", "algo.name")(settings)
    wrappers = [without(w, "_target_") for w in env.get("wrappers") or () if isinstance(w, dict)]
    has_targets = any(targets_in([without(env, "wrappers"), wrappers]))
    depends_on = {*record.get("env_depends_on", ()), *["env.build_targets"] * has_targets}
    if settings.get("buffer.other_rewards") in ("keep", "drop"):
        depends_on.add("buffer.other_rewards")
    parent = parent_of(record, folder.path)
    return RunData(
        folder.path,
        seed,
        folder.status(record),
        step,
        settings,
        at_end,
        curve,
        scores_training_state=settings.get("eval.env_state") == "train",
        depends_on=frozenset(depends_on),
        code=record.get("code", {}),
        warnings=tuple(_warnings(folder, record)),
        incidental=incidental | ({"parent_seed": str(parent.seed)} if parent else {}),
        parent=parent,
        finished_early="finished_by" in record and step < record["budget"],
    )


def _warnings(folder: RunFolder, record: Mapping[str, Any]) -> Iterator[str]:
    if not folder.has_intact_record():
        yield f"{folder.record_file} is damaged or edited, so this run's settings may be wrong."
    if record.get("metrics_checksum") not in (None, folder.metrics.checksum()):
        yield f"{folder.metrics.path} is damaged or edited: some rows are missing or changed."
    for resume in record["resumes"]:
        if edited := ", ".join(resume.get("edited", ())):
            yield f"In {folder.path}, the code of {edited} changed at step {resume['step']:,}."


def _curve(rows: Iterable[MetricsRow], metric: str, x: str) -> Array:
    points = [(row["step"], row["time/elapsed"], row[metric], row[x]) for row in rows]
    return np.array([p for p in points if math.isfinite(p[VALUE])], dtype=float).reshape(-1, 4)
