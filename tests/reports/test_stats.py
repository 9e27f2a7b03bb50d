"""Against cases worked by hand."""

from dataclasses import astuple

import numpy as np
import pytest

from rlx.reports import stats
from rlx.reports.curves import mean_curve
from rlx.reports.stats import Estimate


def tasks(*scores):
    return [np.array(task, float) for task in scores]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([7], 7),
        ([1, 2, 9], 4),
        ([100, 1, 2, 4], 3),
        ([0, 1, 2, 6, 100], 3),
        ([0, 0, 1, 2, 3, 6, 90, 90], 3),
    ],
)
def test_iqm_drops_a_whole_quarter_from_each_end(scores, expected):
    assert stats.iqm(tasks(scores)).value == expected


def test_the_mean_weighs_tasks_equally_and_iqm_pools_their_runs():
    uneven = tasks([0, 2], [10, 10, 10, 10, 10, 70])
    assert (stats.mean(uneven).value, stats.iqm(uneven).value) == (10.5, 10)


def test_the_interval_of_a_mean_has_the_binomial_quantiles():
    # A resample of five 0s and five 1s has k 1s with P(k <= 1) = 1.1% and P(k <= 2) = 5.5%.
    assert stats.mean(tasks([0, 1] * 5)) == Estimate(0.5, 0.2, 0.8)
    low, high = stats.band(np.array([[0, 3], [1, 3]] * 5))
    np.testing.assert_allclose([low, high], [[0.2, 3], [0.8, 3]])


def test_resampling_stays_within_each_task():
    assert stats.mean(tasks([0, 0], [10, 10])) == Estimate(5, 5, 5)
    assert stats.iqm(tasks([0, 0], [10, 10])) == Estimate(5, 5, 5)


def test_one_run_has_no_interval():
    assert stats.mean(tasks([3], [1, 1])) == Estimate(2, None, None)


def test_probability_of_improvement_counts_pairs_and_half_of_ties():
    # Of six pairs, 1 wins none, 2 ties one, and 5 wins two.
    assert stats.improvement(tasks([1, 2, 5]), tasks([2, 4])).value == pytest.approx(2.5 / 6)
    assert stats.improvement(tasks([1, 1], [9, 8]), tasks([2, 3], [0, 1, 2])) == Estimate(
        0.5, 0.5, 0.5
    )
    # Each run of ours beats all of theirs or none, so this is the binomial case again.
    spread = stats.improvement(tasks([0, 2] * 5), tasks([1, 1]))
    assert (spread.value, spread.low, spread.high) == pytest.approx((0.5, 0.2, 0.8))


def test_curves_are_averaged_only_where_every_run_has_a_value():
    slow, fast = np.array([[0, 0, 0], [10, 8, 10.0]]), np.array([[0, 2, 4], [10, 4, 6.0]])
    points, values = mean_curve([slow, fast], axis=1)
    assert (points.tolist(), values.tolist()) == ([2, 4], [[2.5, 5], [4, 6]])


def test_scoring_the_same_runs_on_more_variants_does_not_narrow_an_interval():
    ours, theirs, names = np.array([0.0, 1, 3, 7]), np.array([2.0, 2, 4, 5]), list("abcd")
    tasks, runs = [ours, ours[::-1], ours], [names, names[::-1], names]
    assert stats.mean(tasks, runs) == stats.mean([ours]) != stats.mean(tasks)
    assert stats.iqm(tasks, runs) == stats.iqm([ours])
    together = stats.improvement(tasks, [theirs] * 3, runs, [names] * 3)
    assert astuple(together) == pytest.approx(astuple(stats.improvement([ours], [theirs])))
    np.testing.assert_allclose(stats.profile(tasks, ours, runs)[1], stats.profile([ours], ours)[1])
    partly = stats.mean([ours, ours[:2]], [names, names[:2]])
    assert partly.low < partly.value == 1.625 < partly.high
