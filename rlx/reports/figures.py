"""Draws learning curves and performance profiles: for the screen, and for a paper."""

import io
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlx.reports import stats
from rlx.reports.comparison import MOST_COMPARED, Comparison, Group, Section
from rlx.reports.curves import group_curve, smoothed
from rlx.reports.options import AXES, ReportOptions
from rlx.reports.runs import SECONDS, VALUE, X

MOST_PANELS = 24
# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = [
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#999999",
    "#882255",
    "#999933",
]
_DASHES = ("-", "--", "-.")  # For print without colour.
_TEXT_AS_GIVEN: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False}
_PAPER: dict[Any, Any] = _TEXT_AS_GIVEN | {
    **dict.fromkeys(("font.size", "axes.titlesize", "axes.labelsize", "figure.titlesize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    "figure.labelsize": 8,
    "lines.linewidth": 1.2,
    "axes.linewidth": 0.6,
    "pdf.fonttype": 42,  # Many publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "rlx",
}
_LETTERS_PER_INCH = 15  # At 8 points, with some room to spare.
_UNDATED: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}

Panel = tuple[str, Section]  # A metric, and a task.


def panels_of(comparisons: Sequence[Comparison]) -> list[Panel]:
    """Without the tasks whose runs did not log the metric, unless that is all of them."""
    panels = [(own.metric, task) for own in comparisons for task in own.tasks]
    drawn = [p for p in panels if any(len(run.curve) for g in p[1].groups for run in g.runs)]
    return drawn or panels


def metric_name(metric: str, options: ReportOptions) -> str:
    usual = metric.replace("eval/", "evaluation ").replace("train/", "training ")
    return options.labels.get(metric, usual)


def overview(comparisons: Sequence[Comparison], options: ReportOptions) -> bytes:
    """A PNG with a row for each task and metric: against env steps and the wall clock, or `x`."""
    panels = panels_of(comparisons)[:MOST_PANELS]
    labels = _labels(panels, options)
    with matplotlib.rc_context(_TEXT_AS_GIVEN):
        figure = Figure(figsize=(11, 3.4 * len(panels)), dpi=110, layout="constrained")
        rows = figure.subplots(len(panels), 1 if options.x else 2, sharey="row", squeeze=False)
        for (metric, task), row in zip(panels, rows, strict=True):
            groups = task.groups[:MOST_COMPARED]
            # A label keeps its colour from task to task, while there are enough colours.
            order = labels if len(labels) <= MOST_COMPARED else [group.label for group in groups]
            colours = [_COLOURS[order.index(group.label)] for group in groups]
            names = _x_name(groups, options), AXES["time"][1]
            for axes, axis, name in zip(row, (X, SECONDS), names, strict=False):
                for group, colour in zip(groups, colours, strict=True):
                    _draw_left_out(axes, group, axis, colour, options.smooth)
                    _draw_mean(axes, group, axis, options.smooth, color=colour)
                _tidy(axes).set(xlabel=name, xlim=(0, None))
            more = len(task.groups) - len(groups)
            title = task.title + (f" ({more} lower groups not drawn)" if more else "")
            row[0].set_title(textwrap.fill(title, 60), loc="left")
            row[0].set_ylabel(options.ylabel or options.name_of(metric))
            row[0].xaxis.set_major_formatter(EngFormatter(sep=""))
            _add_side_legend(row[-1], groups, colours)
        if options.title:
            figure.suptitle(options.title, wrap=True)
        return _saved(figure, "png")


def paper_curves(comparisons: Sequence[Comparison], options: ReportOptions, kind: str) -> bytes:
    """One panel for each task and metric, with one legend, at `options.width`."""
    panels = panels_of(comparisons)[:MOST_PANELS]
    labels, titles = _labels(panels, options)[:MOST_COMPARED], {task.title for _, task in panels}
    # Panels are as wide as they can be without making the figure much taller than it is wide.
    most_columns = max(1, int(options.width / 1.6))
    columns = min(
        most_columns, len(panels), math.ceil(len(panels) / max(1, round(7 / options.width)))
    )
    with matplotlib.rc_context(_PAPER):
        letters = int(_LETTERS_PER_INCH * (options.width / columns - 0.45))
        wrapped = {title: _wrapped(title, letters) for title in titles}
        lines = max(text.count("\n") for text in wrapped.values())
        figure, grid = _paper_figure(len(panels), columns, labels, options, lines)
        for index, ((metric, task), axes) in enumerate(zip(panels, grid, strict=True)):
            for group in (group for group in task.groups if group.label in labels):
                _draw_mean(axes, group, X, options.smooth, **_style(labels, group.label))
            if len(titles) > 1 or (index == 0 and not options.title):
                axes.set_title(wrapped[task.title])
            if index % columns == 0 or len(comparisons) > 1:
                name = options.ylabel or metric_name(metric, options)
                axes.set_ylabel(_wrapped(name, 18 if columns > 1 else 26))
            if index >= len(panels) - columns:
                axes.set_xlabel(textwrap.fill(_x_name(task.groups, options), letters))
            axes.set_xlim(0, None)
            axes.xaxis.set_major_locator(
                MaxNLocator(3 if columns > 1 else 5, steps=[1, 2, 2.5, 5, 10])
            )
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return _saved(figure, kind)


def profiles(section: Section, score: str, options: ReportOptions, kind: str) -> bytes:
    """For each threshold, the share of runs that score above it (Agarwal et al. 2021)."""
    groups = [group for group in section.groups if group.scores][:MOST_COMPARED]
    labels = options.ordered(group.label for group in groups)
    scores = np.unique(np.concatenate([own for group in groups for own in group.scores]))
    margin = 0.04 * (np.ptp(scores) or 1)
    thresholds = np.array([scores[0] - margin, *scores, scores[-1] + margin])
    with matplotlib.rc_context(_PAPER):
        figure, (axes,) = _paper_figure(1, 1, labels, options)
        for group in groups:
            shares, band = stats.profile(group.scores, thresholds, group.paths)
            style = _style(labels, group.label)
            axes.step(thresholds, shares, where="post", **style)
            if band:
                axes.fill_between(
                    thresholds, *band, step="post", color=style["color"], alpha=0.15, linewidth=0
                )
        axes.set(xlim=thresholds[[0, -1]], ylim=(-0.02, 1.02))
        axes.set(xlabel=f"{score} τ", ylabel="share of runs above τ")
        return _saved(figure, kind)


def _paper_figure(
    count: int, columns: int, labels: Sequence[str], options: ReportOptions, title_breaks: int = 0
) -> tuple[Figure, list[Any]]:
    """With its title and legend. It grows in height to hold them."""
    width, rows = options.width, math.ceil(count / columns)
    letters = int(_LETTERS_PER_INCH * width)
    names = [textwrap.fill(label, letters, max_lines=3, placeholder="...") for label in labels]
    across = max(1, min(len(names), letters // (max(map(len, names), default=0) + 6)))
    title = textwrap.fill(options.title or "", letters)
    lines = math.ceil(sum(name.count("\n") + 1 for name in names) / across) + len(
        title.splitlines()
    )
    height = rows * min(2.1, max(1.45, 0.66 * width / columns)) + 0.15 * lines + 0.1
    height += 0.135 * rows * title_breaks
    figure = Figure(figsize=(width, height), dpi=300, layout="constrained")
    if title:
        figure.suptitle(title)
    handles = [Line2D([], [], **_style(labels, label)) for label in labels]
    figure.legend(
        handles, names, loc="outside lower center", ncols=across, frameon=False, columnspacing=1.2
    )
    return figure, [_tidy(figure.add_subplot(rows, columns, n + 1)) for n in range(count)]


def _wrapped(text: str, letters: int) -> str:
    """A word that is too long for a line breaks at its punctuation."""
    lines = [""]
    for word in text.split():
        pieces = [word] if len(word) <= letters else re.split(r"(?<=[=:/,])|(?<=\D\.)", word)
        for piece in (f" {pieces[0]}", *pieces[1:]):
            if len((lines[-1] + piece).strip()) > letters:
                lines.append("")
            lines[-1] += piece
    return "\n".join(textwrap.fill(line.strip(), letters) for line in lines if line)


def _labels(panels: Sequence[Panel], options: ReportOptions) -> list[str]:
    """Of the groups that are drawn. The order is by name, so that colours do not follow ranks."""
    ranked = dict.fromkeys(g.label for _, task in panels for g in task.groups[:MOST_COMPARED])
    return options.ordered(ranked) if len(ranked) <= MOST_COMPARED else list(ranked)


def _style(labels: Sequence[str], label: str) -> dict[str, Any]:
    index = labels.index(label)
    return {"color": _COLOURS[index], "linestyle": _DASHES[index % len(_DASHES)]}


def _x_name(groups: Sequence[Group], options: ReportOptions) -> str:
    """An offline run's steps are updates."""
    if options.xlabel or options.x not in (None, "steps"):
        return options.xlabel or AXES[options.x or "steps"][1]
    buffers = {run.settings.get("buffer._target_", "") for group in groups for run in group.runs}
    units = {"updates (offline)" if name.endswith(".Dataset") else "env steps" for name in buffers}
    return " or ".join(sorted(units))


def _tidy(axes: Any) -> Any:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.5)
    return axes


def _draw_left_out(axes: Any, group: Group, axis: int, colour: str, smooth: float) -> None:
    for run in group.runs:
        if run.status not in ("finished", "repeated seed"):
            curve = smoothed(run.curve, smooth)
            axes.plot(curve[:, axis], curve[:, VALUE], ":", color=colour, linewidth=1)


def _draw_mean(axes: Any, group: Group, axis: int, smooth: float, **style: Any) -> None:
    if curve := group_curve(group, axis, smooth):
        axes.plot(curve.x, curve.mean, marker="o" if len(curve.x) == 1 else None, **style)
        if curve.band:
            axes.fill_between(curve.x, *curve.band, color=style["color"], alpha=0.18, linewidth=0)


def _add_side_legend(axes: Any, groups: Sequence[Group], colours: Sequence[str]) -> None:
    handles = [Line2D([], [], color=colour) for colour in colours]
    texts = [f"{group.label} (n={len(group.counted())})" for group in groups]
    names = [textwrap.fill(t, 36, max_lines=20 // len(groups), placeholder="...") for t in texts]
    if any(run.status != "finished" and len(run.curve) for g in groups for run in g.runs):
        handles.append(Line2D([], [], color="0.4", linestyle=":"))
        names.append("a run left out")
    axes.legend(handles, names, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))


def _saved(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, metadata=_UNDATED[kind])
    return content.getvalue()
