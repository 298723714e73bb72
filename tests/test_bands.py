"""The coverage of the main effects' 90% bands on generated data."""

from dataclasses import replace

import numpy as np
import pytest
from effect_models import make_rule
from random_models import wrap_in_estimator
from scipy.special import expit

from terseboost import TerseRegressor
from terseboost._data.schema import Outputs, Schema
from terseboost._inspection.effects import get_effects
from terseboost._model.link import Link
from terseboost._model.model import Model
from terseboost._model.terms import Condition

CURVES = (lambda x: 0.6 * np.sin(1.5 * x), lambda x: 0.4 * np.abs(x), lambda x: 0.5 * (x > 0))
LINKS = {"log": "logistic", "squared": "identity", "quantile": "quantile"}


def make_problem(rng, loss, n_rows=1000):
    X = 0.8 * rng.normal(size=(n_rows, 3)) + 0.6 * rng.normal(size=(n_rows, 1))
    scores = sum(curve(x) for curve, x in zip(CURVES, X.T, strict=True))
    if loss == "log":
        return X, (rng.random(n_rows) < expit(scores)).astype(int), None
    if loss == "poisson":
        exposures = rng.uniform(0.1, 1, n_rows)
        return X, rng.poisson(exposures * np.exp(scores)) / exposures, exposures
    if loss == "gamma":
        return X, rng.gamma(2, np.exp(scores) / 2), None
    return X, scores + rng.normal(size=n_rows) * (0.5 + np.abs(X[:, 1]) / 2), None


def check_coverage(estimator, X, y, weights):
    """Return whether the band holds the true effect, at each of some quantiles of each feature."""
    is_covered = []
    for effect in get_effects(estimator, X, y, weights):
        if len(effect.features) == 1:
            [feature] = effect.features
            grid = np.quantile(X[:, feature], np.linspace(0.05, 0.95, 10))
            curve = CURVES[feature]
            expected = curve(grid) - np.average(curve(X[:, feature]), weights=weights)
            lower, upper = effect.compute_band(grid)
            is_covered += list((lower[:, 0] <= expected) & (expected <= upper[:, 0]))
    return is_covered


def make_coarse_estimator(loss):
    """Return a model that is too simple for `CURVES`, so that its own effects are biased."""
    terms = (
        make_rule(1.0, Condition(0, -0.8, ramp_end=0.8)),
        make_rule(0.3, Condition(1, 1.0)),
        make_rule(0.4, Condition(2, 0.0)),
    )
    outputs = Outputs("regression", 1, np.zeros(0))
    if loss == "log":
        outputs = Outputs("binary", 1, np.array([0, 1]))
    link = Link(LINKS.get(loss, "log"))
    model = Model(Schema(3), outputs, np.array([-0.1]), terms, link)
    return wrap_in_estimator(model).set_params(loss=loss)


@pytest.mark.parametrize("loss", ["squared", "log", "poisson", "gamma", "quantile"])
def test_bands_cover_true_curve_of_biased_model(loss):
    rng = np.random.default_rng(0)
    estimator = make_coarse_estimator(loss)
    is_covered = [check_coverage(estimator, *make_problem(rng, loss)) for _ in range(12)]
    # The bands allow for selection on these rows. This model is fixed, so they exceed 90%.
    assert 0.9 <= np.mean(is_covered) < 0.995


def test_bands_of_fitted_model_cover_true_curve():
    rng = np.random.default_rng(1)
    is_covered = []
    for _ in range(4):
        X, y, _ = make_problem(rng, "squared")
        estimator = TerseRegressor(max_conditions=10, effort="quick", n_jobs=1).fit(X, y)
        is_covered += check_coverage(estimator, X, y, None)
    assert 0.8 <= np.mean(is_covered) <= 0.985


def test_whole_weights_act_as_repeated_rows_and_narrow_the_band():
    X, y, _ = make_problem(np.random.default_rng(0), "squared", 200)
    X = X.round()  # so that both have the same knots
    estimator = make_coarse_estimator("squared")
    grid = np.array([-1.0, 0, 1])
    single, weighted, repeated = (
        np.subtract(*get_effects(estimator, *arguments).find([2]).compute_band(grid))
        for arguments in [(X, y), (X, y, np.full(200, 4)), (X.repeat(4, 0), y.repeat(4))]
    )
    np.testing.assert_allclose(weighted, repeated, rtol=0.05)
    assert (np.abs(weighted) < 0.8 * np.abs(single)).all()


def test_band_ignores_the_shift_of_class_weights():
    X, y, _ = make_problem(np.random.default_rng(0), "log", 300)
    estimator = make_coarse_estimator("log")
    shifted = wrap_in_estimator(replace(estimator.model_, intercept=np.array([3.0])))
    bands = [get_effects(e, X, y).find([0]).compute_band([-1, 1]) for e in (estimator, shifted)]
    np.testing.assert_allclose(*bands, atol=1e-6)
