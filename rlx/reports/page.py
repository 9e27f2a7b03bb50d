"""report.html: one file, with no scripts."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape

from rlx.loggers.console import number
from rlx.reports.comparison import Comparison, Section
from rlx.reports.options import ReportOptions
from rlx.reports.terminal import estimate_text, heading, table_of

_IMAGES = {
    "curves.png": 'alt="Learning curves"',
    "profiles.png": 'alt="Performance profiles" width="480"',
}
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


def html(
    comparisons: Sequence[Comparison],
    warnings: Sequence[str],
    options: ReportOptions,
    images: Mapping[str, bytes],
) -> str:
    title = escape(options.title or "rlx report")
    metrics = " or ".join(dict.fromkeys(own.metric for own in comparisons))
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{_STYLE}</style><h1>{title}</h1>",
        f"<p>{escape(_METHOD.format(metric=metrics))}</p>",
        *(f"<p><b>Warning:</b> {escape(warning)}</p>" for warning in warnings),
    ]
    for name, image in images.items():
        source = f"data:image/png;base64,{base64.b64encode(image).decode()}"
        parts.append(f'<div><img {_IMAGES[name]} src="{source}"></div>')
    parts += [part for comparison in comparisons for part in tables(comparison)]
    return "\n".join([*parts, "</html>\n"])


def tables(comparison: Comparison) -> Iterator[str]:
    for index, section in enumerate(comparison.sections()):
        yield f"<h2>{escape(heading(comparison, section))}</h2>"
        yield _table(*table_of(section))
        if section.pairs:
            rows = [(x, y, estimate_text(chance, is_chance=True)) for x, y, chance in section.pairs]
            yield _fold("Probability of improvement", _table(("X", "Y", "P(X > Y)"), rows))
        if index < len(comparison.tasks):
            yield _fold("Runs", _runs_table(section))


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
