"""A group's learning curve: each run's points, smoothed and then averaged."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlx.core.spec import Array
from rlx.reports import stats
from rlx.reports.comparison import Group
from rlx.reports.runs import VALUE

_MOST_POINTS = 200


@dataclass(frozen=True)
class MeanCurve:
    x: Array
    mean: Array
    band: tuple[Array, Array] | None  # One run has none.


def group_curve(group: Group, axis: int, smooth: float) -> MeanCurve | None:
    """A run that finished early keeps its last value until the group's last run ends."""
    if not (runs := group.counted()):
        return None
    longest = max((run.curve for run in runs), key=lambda curve: curve[-1, axis])
    curves = [_extended(r.curve, longest, axis) if r.finished_early else r.curve for r in runs]
    x, values = mean_curve([smoothed(curve, smooth) for curve in curves], axis)
    return MeanCurve(x, values.mean(0), stats.band(values) if len(runs) > 1 else None)


def _extended(curve: Array, longest: Array, axis: int) -> Array:
    """With its last value at each later point of `longest`, so that smoothing catches up."""
    later = longest[longest[:, axis] > curve[-1, axis]]
    later[:, VALUE] = curve[-1, VALUE]
    return np.concatenate([curve, later])


def smoothed(curve: Array, smooth: float) -> Array:
    """Each value becomes the mean of the last `smooth` values; below 1, an exponential average."""
    if smooth in (0, 1) or not len(curve):
        return curve
    count, result = len(curve), curve.copy()
    weights = smooth ** np.arange(count) if smooth < 1 else np.ones(min(count, int(smooth)))
    weights = weights[weights > 1e-17]
    sums = np.convolve(curve[:, VALUE], weights)[:count]
    result[:, VALUE] = sums / np.convolve(np.ones(count), weights)[:count]
    return result


def mean_curve(curves: Sequence[Array], axis: int) -> tuple[Array, Array]:
    """Points along `axis` that every curve spans, and each curve's values there, [run, point]."""
    start = max(curve[0, axis] for curve in curves)
    stop = min(curve[-1, axis] for curve in curves)
    if start > stop:  # No overlap, as when each run has one point: take their mean position.
        last = np.array([curve[-1] for curve in curves])
        return last[:, axis].mean(keepdims=True), last[:, VALUE, None]
    points = np.unique(np.concatenate([curve[:, axis] for curve in curves]).clip(start, stop))
    if len(points) > _MOST_POINTS:
        points = np.linspace(start, stop, _MOST_POINTS)
    return points, np.array([np.interp(points, c[:, axis], c[:, VALUE]) for c in curves])
