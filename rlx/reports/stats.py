"""The statistics of Agarwal et al. 2021, with percentile intervals from a stratified bootstrap.

Scores come as one array for each task, which holds one score for each run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rlx.core.spec import Array

RESAMPLES = 5000
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # There is no interval unless every task has two runs.
    high: float | None


def mean(tasks: Sequence[Array]) -> Estimate:
    """The mean over tasks of the mean over runs."""
    return _estimate(lambda *scores: np.mean([s.mean(-1) for s in scores], axis=0), tasks)


def iqm(tasks: Sequence[Array]) -> Estimate:
    """The mean of all scores but the lowest and highest quarter, rounded down to whole runs."""

    def trimmed(*scores: Array) -> Array:
        pooled = np.sort(np.concatenate(scores, axis=-1), axis=-1)
        cut = pooled.shape[-1] // 4
        return pooled[..., cut : pooled.shape[-1] - cut].mean(-1)

    return _estimate(trimmed, tasks)


def improvement(ours: Sequence[Array], theirs: Sequence[Array]) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random task. A tie counts half."""
    rng, values, draws = np.random.default_rng(0), [], []
    for x, y in zip(ours, theirs, strict=True):
        wins = (np.sign(x[:, None] - y) + 1) / 2
        # Resampling as weights on the runs keeps the cost at one matrix product.
        left, right = (rng.multinomial(n, [1 / n] * n, RESAMPLES) / n for n in wins.shape)
        values.append(wins.mean())
        draws.append(((left @ wins) * right).sum(-1))
    return _with_interval(np.mean(values), np.mean(draws, axis=0), [*ours, *theirs])


def band(curves: Array) -> tuple[Array, Array]:
    """The interval of the mean of `curves`, [run, point], at each point."""
    count = len(curves)
    weights = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES) / count
    return _ends(weights @ curves)


def profile(tasks: Sequence[Array], thresholds: Array) -> tuple[Array, tuple[Array, Array] | None]:
    """At each threshold, the mean over tasks of the share of runs above it; and its interval."""
    rng, above = np.random.default_rng(0), [scores[:, None] > thresholds for scores in tasks]
    shares = np.mean([own.mean(0) for own in above], axis=0)
    if min(map(len, tasks)) < 2:
        return shares, None
    draws = np.zeros((RESAMPLES, len(thresholds)))
    for own in above:
        draws += rng.multinomial(len(own), [1 / len(own)] * len(own), RESAMPLES) / len(own) @ own
    return shares, _ends(draws / len(tasks))


def _estimate(statistic: Callable[..., Array], tasks: Sequence[Array]) -> Estimate:
    rng = np.random.default_rng(0)
    resampled = [rng.choice(scores, (RESAMPLES, len(scores))) for scores in tasks]
    return _with_interval(statistic(*tasks), statistic(*resampled), tasks)


def _with_interval(value: Array, draws: Array, tasks: Sequence[Array]) -> Estimate:
    if min(map(len, tasks)) < 2:
        return Estimate(float(value), None, None)
    return Estimate(float(value), *map(float, _ends(draws)))


def _ends(draws: Array) -> tuple[Array, Array]:
    low, high = np.quantile(draws, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return low, high
