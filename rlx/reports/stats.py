"""The statistics of Agarwal et al. 2021, with percentile intervals from a stratified bootstrap.

Scores come as one array for each task, which holds one score for each run. `runs` names the
run of each score, if a run can have scores on several tasks. It is then drawn for all at once.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from rlx.core.spec import Array

RESAMPLES = 5000
CONFIDENCE = 0.95

Runs = Sequence[Sequence[Hashable]]


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # There is no interval unless every task has two runs.
    high: float | None


def mean(tasks: Sequence[Array], runs: Runs = ()) -> Estimate:
    """The mean over tasks of the mean over runs."""
    return _estimate(lambda *scores: np.mean([s.mean(-1) for s in scores], axis=0), tasks, runs)


def iqm(tasks: Sequence[Array], runs: Runs = ()) -> Estimate:
    """The mean of all scores but the lowest and highest quarter, rounded down to whole runs."""

    def trimmed(*scores: Array) -> Array:
        pooled = np.sort(np.concatenate(scores, axis=-1), axis=-1)
        cut = pooled.shape[-1] // 4
        return pooled[..., cut : pooled.shape[-1] - cut].mean(-1)

    return _estimate(trimmed, tasks, runs)


def improvement(
    ours: Sequence[Array], theirs: Sequence[Array], our_runs: Runs = (), their_runs: Runs = ()
) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random task. A tie counts half."""
    rng, values, draws = np.random.default_rng(0), [], []
    # Resampling as weights on the runs keeps the cost at one matrix product.
    weights = _weights(ours, our_runs, rng), _weights(theirs, their_runs, rng)
    for x, y, left, right in zip(ours, theirs, *weights, strict=True):
        wins = (np.sign(x[:, None] - y) + 1) / 2
        values.append(wins.mean())
        draws.append(((left @ wins) * right).sum(-1))
    return _with_interval(np.mean(values), np.mean(draws, axis=0), [*ours, *theirs])


def band(curves: Array) -> tuple[Array, Array]:
    """The interval of the mean of `curves`, [run, point], at each point."""
    (weights,) = _weights([curves], (), np.random.default_rng(0))
    return _ends(weights @ curves)


def profile(
    tasks: Sequence[Array], thresholds: Array, runs: Runs = ()
) -> tuple[Array, tuple[Array, Array] | None]:
    """At each threshold, the mean over tasks of the share of runs above it; and its interval."""
    rng, above = np.random.default_rng(0), [scores[:, None] > thresholds for scores in tasks]
    shares = np.mean([own.mean(0) for own in above], axis=0)
    if min(map(len, tasks)) < 2:
        return shares, None
    weights = _weights(tasks, runs, rng)
    return shares, _ends(np.mean([w @ own for w, own in zip(weights, above, strict=True)], axis=0))


def _estimate(statistic: Callable[..., Array], tasks: Sequence[Array], runs: Runs) -> Estimate:
    picks = _picks(tasks, runs, np.random.default_rng(0))
    resampled = [scores[own] for scores, own in zip(tasks, picks, strict=True)]
    return _with_interval(statistic(*tasks), statistic(*resampled), tasks)


def _picks(tasks: Sequence[Array], runs: Runs, rng: np.random.Generator) -> list[Array]:
    """For each task, the indices of the scores that each resample has: [resample, score].

    A stratum is the runs that have scores on the same tasks.
    """
    places: dict[Hashable, dict[int, int]] = defaultdict(dict)  # A run's index in each task.
    for task, scores in enumerate(tasks):
        for index in range(len(scores)):
            places[runs[task][index] if runs else (task, index)][task] = index
    strata = defaultdict(list)
    for own in places.values():
        strata[tuple(own)].append(list(own.values()))
    picks = [np.empty((RESAMPLES, len(scores)), int) for scores in tasks]
    for numbers, members in strata.items():
        drawn = rng.integers(len(members), size=(RESAMPLES, len(members)))
        for task, indices in zip(numbers, np.transpose(members), strict=True):
            picks[task][:, indices] = indices[drawn]
    return picks


def _weights(tasks: Sequence[Array], runs: Runs, rng: np.random.Generator) -> list[Array]:
    """For each task, the share of each resample that each score makes up: [resample, score]."""
    weights = []
    for picks in _picks(tasks, runs, rng):
        cells = picks + picks.shape[1] * np.arange(RESAMPLES)[:, None]
        counts = np.bincount(cells.ravel(), minlength=picks.size).reshape(picks.shape)
        weights.append(counts / picks.shape[1])
    return weights


def _with_interval(value: Array, draws: Array, tasks: Sequence[Array]) -> Estimate:
    if min(map(len, tasks)) < 2:
        return Estimate(float(value), None, None)
    return Estimate(float(value), *map(float, _ends(draws)))


def _ends(draws: Array) -> tuple[Array, Array]:
    low, high = np.quantile(draws, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return low, high
