"""Learning curves of a comparison, against env steps and against the wall clock."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rlx.core.spec import Array
from rlx.report import stats
from rlx.report.comparison import MOST_COMPARED, Group, Section

_STEPS, _SECONDS, _VALUE = range(3)
_MOST_POINTS = 200


def draw(sections: Sequence[Section], metric: str) -> bytes:
    """A PNG with a row for each section."""
    shown = [section.groups[:MOST_COMPARED] for section in sections]
    labels = list(dict.fromkeys(group.label for groups in shown for group in groups))
    figure = Figure(figsize=(11, 3.4 * len(sections)), dpi=110, layout="constrained")
    rows = figure.subplots(len(sections), 2, sharey="row", squeeze=False)
    for section, groups, (by_step, by_time) in zip(sections, shown, rows, strict=True):
        # A label keeps its colour from task to task, while there are enough colours.
        order = labels if len(labels) <= MOST_COMPARED else [group.label for group in groups]
        colours = [f"C{order.index(group.label)}" for group in groups]
        for group, colour in zip(groups, colours, strict=True):
            _draw_group(by_step, group, _STEPS, colour)
            _draw_group(by_time, group, _SECONDS, colour)
        more = len(section.groups) - len(groups)
        title = section.title + (f" ({more} lower groups not drawn)" if more else "")
        by_step.set_title(textwrap.fill(title, 60), parse_math=False, loc="left")
        by_step.set_ylabel(metric, parse_math=False)
        by_step.xaxis.set_major_formatter(EngFormatter(sep=""))
        for axes, name in ((by_step, _unit(groups)), (by_time, "wall clock (seconds)")):
            axes.set(xlabel=name, xlim=(0, None))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
        _add_legend(by_time, groups, colours)
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def mean_curve(curves: Sequence[Array], axis: int) -> tuple[Array, Array]:
    """Points along `axis` that every curve spans, and each curve's values there, [run, point]."""
    start = max(curve[0, axis] for curve in curves)
    stop = min(curve[-1, axis] for curve in curves)
    if start > stop:  # No overlap, as when each run has one point: take their mean position.
        last = np.array([curve[-1] for curve in curves])
        return last[:, axis].mean(keepdims=True), last[:, _VALUE, None]
    points = np.unique(np.concatenate([curve[:, axis] for curve in curves]).clip(start, stop))
    if len(points) > _MOST_POINTS:
        points = np.linspace(start, stop, _MOST_POINTS)
    return points, np.array([np.interp(points, c[:, axis], c[:, _VALUE]) for c in curves])


def _unit(groups: Sequence[Group]) -> str:
    """An offline run's steps are updates."""
    buffers = {run.settings.get("buffer._target_", "") for group in groups for run in group.runs}
    units = {"updates (offline)" if name.endswith(".Dataset") else "env steps" for name in buffers}
    return " or ".join(sorted(units))


def _draw_group(axes: Any, group: Group, axis: int, colour: str) -> None:
    for run in group.runs:
        if run.status not in ("finished", "repeated seed"):
            axes.plot(run.curve[:, axis], run.curve[:, _VALUE], ":", color=colour, linewidth=1)
    if counted := group.counted():
        points, values = mean_curve([run.curve for run in counted], axis)
        axes.plot(points, values.mean(0), color=colour, marker="o" if len(points) == 1 else None)
        if len(counted) > 1:
            axes.fill_between(points, *stats.band(values), color=colour, alpha=0.2, linewidth=0)


def _add_legend(axes: Any, groups: Sequence[Group], colours: Sequence[str]) -> None:
    handles = [Line2D([], [], color=colour) for colour in colours]
    counts = (len(group.counted()) for group in groups)
    names = [
        textwrap.fill(
            f"{group.label} (n={count})", 36, max_lines=20 // len(groups), placeholder="..."
        )
        for group, count in zip(groups, counts, strict=True)
    ]
    if any(run.status != "finished" and len(run.curve) for g in groups for run in g.runs):
        handles.append(Line2D([], [], color="0.4", linestyle=":"))
        names.append("a run left out")
    legend = axes.legend(
        handles, names, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1)
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
