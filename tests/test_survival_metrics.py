"""Survival metrics, compared with their definitions and with SciPy."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from terseboost._inspection.survival_metrics import (
    SurvivalTarget,
    compute_concordance_index,
    compute_kaplan_meier,
    read_survival_target,
)


def make_tied_target(rng, n_rows):
    return SurvivalTarget(event=rng.random(n_rows) < 0.6, time=rng.integers(8, size=n_rows) / 2)


@pytest.mark.parametrize("risk_count", [1, 2, 5, 16, 17, 1000])
def test_concordance_index_matches_pairwise_definition(risk_count):
    rng = np.random.default_rng(risk_count)
    event, time = target = make_tied_target(rng, 60)
    risk = rng.integers(risk_count, size=60) / 7
    weights = rng.uniform(0.1, 3, 60)
    pairs = [
        (i, j)
        for i in np.flatnonzero(event)
        for j in range(60)
        if time[j] > time[i] or (time[j] == time[i] and not event[j])
    ]
    expected = np.average(
        [(np.sign(risk[i] - risk[j]) + 1) / 2 for i, j in pairs],
        weights=[weights[i] * weights[j] for i, j in pairs],
    )
    assert compute_concordance_index(target, risk, weights) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("event", "time"), [([0, 0], [1, 2]), ([1, 1], [3, 3]), ([0, 1], [1, 2])])
def test_concordance_index_is_none_without_comparable_pairs(event, time):
    target = SurvivalTarget(event=np.array(event, bool), time=np.array(time, float))
    assert compute_concordance_index(target, np.arange(2.0), np.ones(2)) is None


def test_kaplan_meier_matches_scipy_on_repeated_rows():
    rng = np.random.default_rng(0)
    target = make_tied_target(rng, 80)
    repeats = rng.integers(1, 4, 80)
    event, time = target.take(np.arange(80).repeat(repeats))
    times = np.arange(-1, 15) / 4
    expected = stats.ecdf(stats.CensoredData.right_censored(time, ~event)).sf.evaluate(times)
    assert_allclose(compute_kaplan_meier(target, repeats, times), expected)


@pytest.mark.parametrize(("last_event", "expected"), [(True, 0.0), (False, np.nan)])
def test_kaplan_meier_after_last_follow_up(last_event, expected):
    target = SurvivalTarget(event=np.array([True, last_event]), time=np.array([1.0, 2.0]))
    assert_array_equal(compute_kaplan_meier(target, np.ones(2), np.array([3.0])), [expected])


@pytest.mark.parametrize(
    "y",
    [
        pd.DataFrame({"time": [0, 2.5], "event": [1, 0]}),
        pl.DataFrame({"event": [True, False], "time": [0.0, 2.5]}),
        np.array([(True, 0), (False, 2.5)], [("status", "?"), ("days", "f8")]),
        np.array([(0, 1), (2.5, 0)], [("time", "f8"), ("event", "i8")]),
    ],
)
def test_survival_target_formats(y):
    event, time = read_survival_target(y, 2)
    assert event.tolist() == [True, False]
    assert time.tolist() == [0, 2.5]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"event": [1, 2], "time": [1, 1]}, "event of y is 2 in row 1"),
        ({"event": [1, 0], "time": [1, -3]}, "time of y is -3 in row 1"),
        ({"event": [1, 0], "time": [np.nan, 1]}, "time of y is missing .* row 0"),
        ({"event": [1, 0], "time": pd.to_timedelta([1, 2], "D")}, "such as days"),
        ({"dead": [1, 0], "time": [1, 1]}, r"the columns \['dead', 'time'\]"),
    ],
)
def test_invalid_survival_target_raises(columns, message):
    with pytest.raises(ValueError, match=message):
        read_survival_target(pd.DataFrame(columns), 2)
