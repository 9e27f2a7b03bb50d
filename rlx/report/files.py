"""A comparison as files: report.html, curves.png and results.csv; or as JSON."""

import base64
import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from html import escape
from pathlib import Path
from typing import Any

from rlx.loggers.console import number
from rlx.report.comparison import Comparison, Group, Section
from rlx.report.curves import draw
from rlx.report.terminal import HEADERS, cells, estimate_text
from rlx.utils.files import replace_file, reporting_disk_errors

_MOST_TASKS_DRAWN = 24
_ESTIMATES = ("mean", "iqm", "against_best")
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: .6rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #ddd; text-align: left }
td:first-child { overflow-wrap: anywhere }
td + td { white-space: nowrap }
summary { cursor: pointer; color: #246 }
img { max-width: 100% }
p { color: #444; max-width: 52rem }
"""
_METHOD = (
    "A run's score is its last {metric}. A group's runs differ only in their seed, and only those "
    "that finished count. IQM is the mean without the lowest and highest quarter of the runs. "
    "P is the chance that a run of one group scores above a run of the other. Brackets and bands "
    "are 95% bootstrap intervals over seeds; with fewer than about five seeds they are too narrow."
)


def write_files(comparison: Comparison, folder: Path) -> None:
    with reporting_disk_errors(f"make {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    figure = draw(comparison.tasks[:_MOST_TASKS_DRAWN], comparison.metric)
    replace_file(folder / "curves.png", figure)
    replace_file(folder / "results.csv", _csv(comparison).encode(errors="replace"))
    replace_file(folder / "report.html", _page(comparison, figure).encode(errors="replace"))


def as_json(comparison: Comparison) -> dict[str, Any]:
    def section(own: Section) -> dict[str, Any]:
        pairs = [{"x": x, "y": y} | asdict(chance) for x, y, chance in own.pairs]
        groups = [_group_json(group) for group in own.groups]
        return {"task": own.title, "groups": groups, "improvement": pairs}

    overall = comparison.overall and section(comparison.overall)
    tasks = [section(task) for task in comparison.tasks]
    return {
        "metric": comparison.metric,
        "tasks": tasks,
        "overall": overall,
        "warnings": list(comparison.warnings),
    }


def _group_json(group: Group) -> dict[str, Any]:
    estimates = {name: getattr(group, name) for name in _ESTIMATES}
    runs = [
        {"path": str(r.path), "seed": r.seed, "status": r.status, "step": r.step, "score": r.score}
        for r in group.runs
    ]
    summary = {name: estimate and asdict(estimate) for name, estimate in estimates.items()}
    return {
        "settings": group.label,
        "seeds": len(group.counted()),
        "steps": group.steps(),
        **summary,
        "runs": runs,
    }


def _csv(comparison: Comparison) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    ends = [name + end for name in _ESTIMATES for end in ("", "_low", "_high")]
    writer.writerow(["task", "settings", "metric", "seeds", "steps", *ends, "left_out"])
    for section in comparison.sections():
        for group in section.groups:
            estimates = [getattr(group, name) for name in _ESTIMATES]
            numbers = [e and getattr(e, end) for e in estimates for end in ("value", "low", "high")]
            names = map(_inert, (section.title, group.label, comparison.metric))
            writer.writerow(
                [*names, len(group.counted()), group.steps(), *numbers, group.left_out()]
            )
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet takes a cell that begins with one of these for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _page(comparison: Comparison, figure: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(figure).decode()}"
    undrawn = len(comparison.tasks) - _MOST_TASKS_DRAWN
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>rlx report</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{_STYLE}</style><h1>rlx report</h1>",
        f"<p>{escape(_METHOD.format(metric=comparison.metric))}</p>",
        *(f"<p><b>Warning:</b> {escape(warning)}</p>" for warning in comparison.warnings),
        f'<img alt="Learning curves against env steps and wall clock" src="{source}">',
        f"<p>{undrawn} more tasks are not drawn.</p>" if undrawn > 0 else "",
    ]
    for section in comparison.sections():
        parts += [f"<h2>{escape(section.title)}</h2>", _table(HEADERS, map(cells, section.groups))]
        if section.pairs:
            rows = [(x, y, estimate_text(chance, is_chance=True)) for x, y, chance in section.pairs]
            parts.append(_fold("Probability of improvement", _table(("X", "Y", "P(X > Y)"), rows)))
        if section is not comparison.overall:
            parts.append(_fold("Runs", _runs_table(section)))
    return "\n".join([*parts, "</html>\n"])


def _runs_table(section: Section) -> str:
    rows = [
        (
            run.path,
            group.label,
            run.seed,
            run.status,
            f"{run.step:,}",
            "" if run.score is None else number(run.score),
        )
        for group in section.groups
        for run in group.runs
    ]
    return _table(("folder", "settings", "seed", "status", "step", "last value"), rows)


def _fold(title: str, content: str) -> str:
    return f"<details><summary>{title}</summary>{content}</details>"


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, values: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(value))}</{tag}>' for value in values)}</tr>"

    return "\n".join(
        ["<table>", line("th", headers), *(line("td", row) for row in rows), "</table>"]
    )
