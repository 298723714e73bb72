"""Sample weights that count rows, as opposed to exposures and survey weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from workers import fit_on_workers

from terseboost import (
    AdaBoostMHClassifier,
    SparseBoostClassifier,
    SparseBoostRegressor,
    TerseClassifier,
    TerseRegressor,
)

BANDS = np.arange(10.0)[:, None]
TRUE_RATES = expit(0.3 * BANDS[:, 0] - 3)


def make_count_table(rows_per_band):
    counts = np.column_stack([1 - TRUE_RATES, TRUE_RATES]) * rows_per_band
    return BANDS.repeat(2, axis=0), np.tile([0, 1], 10), counts.round().ravel()


def read_fit_inputs(X, y, weights, **parameters):
    return SparseBoostRegressor(**parameters)._read_fit_inputs(X, y, weights, None, None)


@pytest.mark.parametrize("rows_per_band", [500, 10**7])
@pytest.mark.parametrize(
    "estimator", [TerseClassifier(), SparseBoostClassifier(), AdaBoostMHClassifier()], ids=repr
)
def test_count_table_gives_its_rates(estimator, rows_per_band):
    estimator.fit(*make_count_table(rows_per_band))
    tolerance = 0.05 if rows_per_band == 500 else 0.02
    assert_allclose(estimator.predict_proba(BANDS)[:, 1], TRUE_RATES, atol=tolerance)


def test_count_table_of_a_regression_gives_its_means():
    estimator = TerseRegressor().fit(*make_count_table(10**6))
    assert_allclose(estimator.predict(BANDS), TRUE_RATES, atol=0.01)


def test_count_table_matches_repeated_rows_exactly():
    X, y, counts = make_count_table(100)
    rows = np.arange(20).repeat(counts.astype(int))
    actual = SparseBoostClassifier().fit(X, y, counts)
    expected = SparseBoostClassifier().fit(X[rows], y[rows])
    assert_array_equal(actual.coef_, expected.coef_)


def test_large_counts_are_split_among_folds_with_binomial_variance():
    rng = np.random.default_rng(0)
    X = np.arange(300.0).repeat(2)[:, None]
    counts = rng.integers(10**4, 10**6, size=600)
    inputs = read_fit_inputs(X, np.tile([0.0, 1.0], 300), counts)
    fold_counts = np.array(
        [
            np.bincount(inputs.kept_row_indices[test], inputs.data.weights[test])
            for _, test in inputs.make_folds(5)
        ]
    )
    assert_array_equal(fold_counts.sum(axis=0), counts)
    z_scores = (fold_counts - 0.2 * counts) / np.sqrt(0.2 * 0.8 * counts)
    assert z_scores.std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("rows_per_band", [500, 10**7])
def test_count_table_on_workers(rows_per_band):
    estimator = fit_on_workers(SparseBoostClassifier(cv=2), 0, *make_count_table(rows_per_band))
    assert_allclose(estimator.predict_proba(BANDS)[:, 1], TRUE_RATES, atol=0.02)


@pytest.mark.parametrize(
    "kind", ["survey", "continuous survey", "exposure", "severity", "cell rates", "class weights"]
)
def test_other_integer_weights_are_not_counts(kind):
    rng = np.random.default_rng(0)
    X = rng.integers(6, size=(2000, 3)).astype(float)
    y = rng.integers(2, size=2000).astype(float)
    weights = rng.integers(1, 366, size=2000)
    loss = "squared"
    if kind == "continuous survey":
        X = X + rng.random(X.shape)
    elif kind == "exposure":
        y = rng.poisson(weights / 1000) / weights
        loss = "poisson"
    elif kind == "severity":
        y = rng.gamma(2, size=2000)
        loss = "gamma"
    elif kind == "cell rates":
        X = BANDS
        weights = weights[:10]
        y = rng.poisson(weights) / weights
        loss = "poisson"
    elif kind == "class weights":
        distinct = np.unique(np.column_stack([X, y]), axis=0)
        X = distinct[:, :3]
        y = distinct[:, 3]
        weights = 1 + 9 * y
    data = read_fit_inputs(X, y, weights, loss=loss).data
    assert not data.has_counts
    assert_array_equal(data.weights, weights)
