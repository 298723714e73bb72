"""A Terse model claims no more than its rows show: size, support, outliers and calibration."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.metrics import log_loss, mean_tweedie_deviance

from terseboost import TerseClassifier, TerseRegressor

pytestmark = pytest.mark.filterwarnings("ignore:.*no terms")
LEVELS = [0.05, 0.5, 0.95]


def make_smooth_data(seed, row_count):
    """Return X and a score with a trend, a bump and an interaction."""
    X = np.random.default_rng(seed).uniform(-2, 2, (row_count, 6))
    return X, X[:, 0] + 2 * np.exp(-2 * X[:, 1] ** 2) + 0.6 * X[:, 2] * X[:, 3]


def make_labels(seed, row_count):
    X, scores = make_smooth_data(seed, row_count)
    return X, np.random.default_rng(seed + 100).random(row_count) < expit(1.5 * scores - 1)


def make_values(seed, row_count):
    X, scores = make_smooth_data(seed, row_count)
    return X, scores + np.random.default_rng(seed + 100).laplace(0, 0.4, row_count)


@pytest.fixture(scope="module")
def classifier():
    return TerseClassifier().fit(*make_labels(0, 600))


def compute_test_loss(model):
    X, y = make_labels(1, 5000)
    return log_loss(y, model.predict_proba(X))


def test_refit_on_the_training_rows_changes_nothing(classifier):
    X, y = make_labels(0, 600)
    assert_allclose(classifier.refit(X, y).predict_proba(X), classifier.predict_proba(X), atol=2e-3)


def test_refit_repairs_a_dropped_term_without_overfitting(classifier):
    edited = classifier.without_terms(classifier.terms()[0]["term"])
    refitted = edited.refit(*make_labels(0, 600))
    assert compute_test_loss(refitted) < compute_test_loss(edited)
    assert compute_test_loss(refitted) < 1.12 * compute_test_loss(classifier)


def test_refit_follows_rows_that_contradict_the_model(classifier):
    X, y = make_labels(2, 20_000)
    refitted = classifier.refit(X, ~y)
    X_test, y_test = make_labels(1, 5000)
    assert log_loss(~y_test, refitted.predict_proba(X_test)) < 1.03 * compute_test_loss(classifier)


def test_refit_learns_an_added_rule(classifier):
    X, scores = make_smooth_data(3, 8000)
    y = np.random.default_rng(0).random(8000) < expit(1.5 * scores - 1 + 1.2 * (X[:, 5] >= 1))
    edited = classifier.with_rule([{"feature": 5, "at_least": 1}]).refit(X, y)
    assert edited.model_.terms[-1].weights.item() == pytest.approx(1.2, abs=0.25)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"effort": "quick"}, {"early_stopping": False, "max_conditions": 55}],
    ids=str,
)
def test_interval_covers_its_level_on_every_path(parameters):
    X, y = make_values(0, 400)
    X_test, y_test = make_values(1, 5000)
    model = TerseRegressor(loss="quantile", quantile=LEVELS, **parameters).fit(X, y)
    smaller = [model.at_size(conditions=size) for size in (2, 10)]
    for candidate in model, model.refit(X, y), *smaller:
        low, _, high = candidate.predict(X_test).T
        assert 0.85 <= np.mean((low <= y_test) & (y_test <= high)) <= 0.95


@pytest.mark.parametrize("sign", [1, -1])
def test_quantiles_stay_within_a_shared_extreme_value(sign):
    rng = np.random.default_rng(0)
    X = rng.random((3000, 3))
    y = 5 + sign * (rng.random(3000) < X[:, 0] ** 3) * rng.exponential(1 + 9 * X[:, 1])
    model = TerseRegressor(loss="quantile", quantile=LEVELS, max_conditions=18).fit(X, y)
    assert (sign * (model.predict(rng.random((5000, 3))) - 5)).min() == 0


@pytest.mark.parametrize("loss", ["squared", "poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("count", [1, 8])
def test_unexplained_placeholder_is_clipped_and_reported(loss, count):
    rng = np.random.default_rng(0)
    X = rng.random((1500, 3))
    mean = 20 + 60 * X[:, 0]
    y = mean * rng.gamma(10, 0.1, 1500)
    y[:count] = 9_999_999
    with pytest.warns(UserWarning, match=rf"{count} value.* leaves out 99\.\d% of the total"):
        model = TerseRegressor(loss=loss, effort="quick").fit(X, y)
    assert np.median(model.predict(X) / mean) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("marker", [1.0, "rare", np.nan], ids=str)
def test_large_targets_that_a_feature_explains_are_kept(loss, marker):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(2000), "kind": "usual" if marker == "rare" else 0.0})
    X.loc[:5, "kind"] = marker
    y = 1 + X.x + rng.random(2000)
    y[:6] += 5000
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*far beyond")
        model = TerseRegressor(loss=loss).fit(X, y)
    assert model.predict(X[:1])[0] > 4000


def test_gamma_intercept_minimizes_the_deviance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 5))
    y = np.exp(0.6 * X.sum(axis=1)) * rng.gamma(5, 0.2, 2000)
    predicted = TerseRegressor(loss="gamma", max_conditions=2).fit(X, y).predict(X)
    best = minimize_scalar(
        lambda shift: mean_tweedie_deviance(y, predicted * np.exp(shift), power=2)
    )
    assert best.x == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("rate", [0.4, 0.02])
def test_target_that_equals_a_flag_takes_one_condition(rate):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(800, 4)), rng.random(800) < rate])
    model = TerseClassifier().fit(X, X[:, 4])
    assert model.size_.conditions == 1
    assert model.score(X, X[:, 4]) == 1


@pytest.mark.parametrize("effort", ["full", "quick"])
@pytest.mark.parametrize("row_count, positive_count", [(40, 20), (4000, 7)])
def test_noise_gets_at_most_three_conditions(effort, row_count, positive_count):
    y = np.arange(row_count) < positive_count
    for seed in range(3):
        X = np.random.default_rng(seed).normal(size=(row_count, 6))
        assert TerseClassifier(effort=effort).fit(X, y).size_.conditions <= 3


def test_rare_decisive_flag_is_learned():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(3000, 3)), np.arange(3000) < 12])
    y = (rng.random(3000) < expit(X[:, 0] - 3)) | (X[:, 3] > 0)
    assert TerseClassifier().fit(X, y).predict_proba([[0, 0, 0, 1]])[0, 1] > 0.7


def test_safest_fifth_is_not_overpriced():
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-2, 2, (16_000, 12))
        rate = expit(-0.9 * X[:, 3] - 3.2)
        y = rng.random(16_000) < rate
        predicted = TerseClassifier().fit(X[:6000], y[:6000]).predict_proba(X[6000:])[:, 1]
        mask = predicted <= np.quantile(predicted, 0.2)
        ratios.append(predicted[mask].mean() / rate[6000:][mask].mean())
    assert 0.8 < np.mean(ratios) < 1.25


@pytest.mark.parametrize("ramps", [True, False])
def test_one_row_does_not_set_the_effect_of_missing_values(ramps):
    X, y = make_values(0, 1000)
    X[0, 0] = np.nan
    y[0] = 8
    model = TerseRegressor(max_conditions=18, ramps=ramps, derived_features=None).fit(X, y)
    rows = np.zeros((2, 6))
    rows[:, 0] = np.nan, np.nanmedian(X[:, 0])
    assert np.ptp(model.predict(rows)) < 0.05


@pytest.mark.parametrize("effort", ["full", "quick"])
def test_every_condition_separates_min_samples_leaf_rows(effort):
    X, y = make_values(0, 1000)
    options = {"ramps": False, "form": "rule", "derived_features": None, "effort": effort}
    model = TerseRegressor(min_samples_leaf=80, max_conditions=40, **options).fit(X, y)
    assert model.size_.conditions > 25
    for term in model.model_.terms:
        holds = np.array([(X[:, c.feature] >= c.threshold) != c.negated for c in term.conditions])
        assert holds.all(axis=0).sum() >= 80
        assert (((~holds).sum(axis=0) == 1) & ~holds).sum(axis=1).min() >= 80
