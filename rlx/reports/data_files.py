"""A report's numbers for other programs: JSON, results.csv and curves.csv."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rlx.reports.comparison import Comparison, Group, Section
from rlx.reports.curves import group_curve
from rlx.reports.options import ReportOptions
from rlx.reports.runs import X
from rlx.reports.stats import Estimate

_ESTIMATES = ("mean", "iqm", "against_best")


def as_json(comparison: Comparison) -> dict[str, Any]:
    def section(own: Section) -> dict[str, Any]:
        pairs = [{"x": x, "y": y} | asdict(chance) for x, y, chance in own.pairs]
        groups = [_group_json(group) for group in own.groups]
        return {"task": own.title, "groups": groups, "improvement": pairs}

    return {
        "metric": comparison.metric,
        "tasks": [section(task) for task in comparison.tasks],
        "overall": comparison.overall and section(comparison.overall),
        "human_normalized": comparison.human_normalized and section(comparison.human_normalized),
        "warnings": list(comparison.warnings),
    }


def results_csv(comparisons: Sequence[Comparison]) -> str:
    ends = [name + end for name in _ESTIMATES for end in ("", "_low", "_high")]
    header = ["task", "settings", "metric", "seeds", "steps", *ends, "left_out"]
    header += ["source", "finished_early", "steps_low", "steps_high", "human_normalized"]
    header += ["interval_over"]
    rows = [
        [
            *(section.title, group.label, own.metric, group.seeds(), group.steps()),
            *(number for name in _ESTIMATES for number in _numbers(getattr(group, name))),
            *(group.left_out(), "training" if own.is_from_training else "eval"),
            *(group.finished_early(), *_numbers(group.steps_taken())[1:], group.human_normalized),
            group.interval_over(),
        ]
        for own in comparisons
        for section in own.sections()
        for group in section.groups
    ]
    return _csv(header, rows)


def curves_csv(comparisons: Sequence[Comparison], options: ReportOptions) -> str:
    header = "task settings metric kind run seed status step seconds x value low high seeds"
    rows = (
        [task.title, group.label, own.metric, *row]
        for own in comparisons
        for task in own.tasks
        for group in task.groups
        for row in _points(group, options)
    )
    return _csv(header.split(), rows)


def _points(group: Group, options: ReportOptions) -> Iterator[list[Any]]:
    """Each run's, as they were logged; and then the group's, as they are drawn."""
    for run in group.runs:
        known = ["run", str(run.path), run.seed, run.status]
        for step, seconds, value, x in run.curve.tolist():
            yield [*known, int(step), seconds, x, value, None, None, None]
    if curve := group_curve(group, X, options.smooth):
        band = [own.tolist() for own in curve.band] if curve.band else [[None] * len(curve.x)] * 2
        for x, *values in zip(curve.x.tolist(), curve.mean.tolist(), *band, strict=True):
            step = round(x) if options.x in (None, "steps") else None
            yield ["mean", None, None, None, step, None, x, *values, group.seeds()]


def _group_json(group: Group) -> dict[str, Any]:
    estimates = {name: getattr(group, name) for name in _ESTIMATES}
    estimates["steps_taken"] = group.steps_taken()
    runs = [
        {"path": str(r.path), "seed": r.seed, "status": r.status, "step": r.step, "score": r.score}
        for r in group.runs
    ]
    return {
        "settings": group.label,
        "seeds": group.seeds(),
        "steps": group.steps(),
        **{name: estimate and asdict(estimate) for name, estimate in estimates.items()},
        "interval_over": group.interval_over(),
        "finished_early": group.finished_early(),
        "human_normalized": group.human_normalized,
        "runs": runs,
    }


def _numbers(estimate: Estimate | None) -> list[float | None]:
    return [estimate.value, estimate.low, estimate.high] if estimate else [None] * 3


def _csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows(
        [_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet takes a cell that begins with one of these for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
