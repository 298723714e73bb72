"""Poisson, Tweedie, gamma and quantile losses of `TerseRegressor`, on synthetic data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.metrics import d2_pinball_score, mean_pinball_loss, mean_tweedie_deviance

from terseboost import TerseRegressor, load

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
LEVELS = [0.05, 0.5, 0.95]


def make_insurance_data(loss, n_rows=6000, seed=0):
    """Return features, observed rates, exposures and true rates."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    exposure = rng.uniform(0.1, 1, n_rows)
    rates = np.exp(0.6 * X[:, 0].clip(-1, 1) + 0.8 * (X[:, 1] > 0.5) - 1)
    if loss == "gamma":
        return X, rng.gamma(4 * exposure, 1000 * rates / (4 * exposure)), exposure, 1000 * rates
    counts = rng.poisson(rates * exposure)
    if loss == "poisson":
        return X, counts / exposure, exposure, rates
    return X, rng.gamma(2 * counts, 500) / exposure, exposure, 1000 * rates


@pytest.mark.parametrize("parameters", [{}, {"max_conditions": 6}, {"alpha": 1e-4}], ids=str)
@pytest.mark.parametrize("loss", POWERS)
def test_rates_are_recovered_and_intercept_is_optimal(loss, parameters):
    X, y, exposure, rates = make_insurance_data(loss, 15_000)
    model = TerseRegressor(loss=loss, **parameters).fit(X, y, exposure)
    assert np.abs(np.log(model.predict(X) / rates)).mean() < 0.15  # a constant has 0.5
    for count in model.size_curve_["terms"]:
        # The deviance is stationary in the intercept. Under Poisson loss the sums are equal.
        predicted = model.at_size(count).predict(X)
        weights = exposure * predicted ** (1 - POWERS[loss])
        assert predicted @ weights == pytest.approx(y @ weights, rel=1e-6)


@pytest.mark.parametrize("loss", POWERS)
def test_size_curve_is_half_deviance_and_fit_is_scale_invariant(loss):
    (X, y, exposure, _) = make_insurance_data(loss, 1500)
    (X_val, y_val, *_) = make_insurance_data(loss, 500, 1)
    model, scaled = (
        TerseRegressor(loss=loss, max_terms=3).fit(X, y * unit, exposure, X_val, y_val * unit)
        for unit in (1, 2.0**-40)
    )
    assert_allclose(scaled.predict(X) * 2.0**40, model.predict(X), rtol=1e-4)
    y_pred = model.at_size(3).predict(X_val)
    deviance = mean_tweedie_deviance(y_val, y_pred, power=POWERS[loss])
    assert model.size_curve_["loss"][-1] == pytest.approx(deviance / 2, rel=1e-4)


def test_exposure_weights_rates():
    X = np.repeat([0, 1], 400)[:, None]
    exposure = np.tile([0.2, 1.8], 400)
    claims = 1 + 3 * X[:, 0]  # rates that average 2.8 and 11
    model = TerseRegressor(loss="poisson").fit(X, claims / exposure, exposure)
    assert_allclose(model.predict([[0], [1]]), [1, 4], rtol=0.05)
    assert model.terms()[0]["multiplier"] in (pytest.approx(4, 0.05), pytest.approx(0.25, 0.05))


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_zero_count_region_gets_small_positive_rate(loss):
    X = np.random.default_rng(0).random((1000, 2))
    y = np.random.default_rng(1).poisson(3.0 * (X[:, 0] > 0.5))
    rates = TerseRegressor(loss=loss).fit(X, y).predict([[0.1, 0.5], [0.9, 0.5], [-1e300, 1e300]])
    assert 0 < rates[0] < 0.1 and rates[1] == pytest.approx(3, rel=0.15) and rates[2] > 0


def test_multi_output_rates_with_missing_targets_sum_to_totals():
    X, y, exposure, _ = make_insurance_data("poisson", 2000)
    Y = np.column_stack([y, np.where(np.arange(2000) % 3, 50 * np.exp(X[:, 2]), np.nan)])
    actual = TerseRegressor(loss="poisson", max_terms=8).fit(X, Y, exposure).predict(X)
    assert_allclose(exposure @ (actual * ~np.isnan(Y)), exposure @ np.nan_to_num(Y), rtol=1e-6)


@pytest.mark.parametrize("loss, value", [("poisson", -1), ("tweedie", -0.5), ("gamma", 0)])
def test_out_of_range_target_raises_with_row_index(loss, value):
    X = np.arange(50.0)[:, None]
    y = np.ones(50)
    y_invalid = np.where(np.arange(50) == 37, value, y)
    with pytest.raises(ValueError, match=f"y is {value} in row 37"):
        TerseRegressor(loss=loss).fit(X, y_invalid, np.arange(50) > 5)
    with pytest.raises(ValueError, match=f"y_val is {value} in row 37"):
        TerseRegressor(loss=loss).fit(X, y, X_val=X, y_val=y_invalid)


def make_heteroscedastic_data(n_rows, seed):
    """Return X, y and the true quantiles. The noise scale grows with column 1."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 4))
    mean = 100 + 10 * np.sin(4 * X[:, 0]) + 5 * (X[:, 2] > 0.7)
    std = 0.5 + 6 * X[:, 1]
    return X, rng.normal(mean, std), norm.ppf(LEVELS, mean[:, None], std[:, None])


def compute_pinball_losses(y, predicted):
    columns = zip(predicted.T, LEVELS, strict=True)
    return np.array([mean_pinball_loss(y, column, alpha=level) for column, level in columns])


@pytest.mark.parametrize("parameters", [{}, {"max_conditions": 10}, {"alpha": 1e-4}], ids=str)
def test_quantiles_are_accurate_and_calibrated(parameters):
    (X, y, _) = make_heteroscedastic_data(4000, 0)
    (X_test, y_test, true_quantiles) = make_heteroscedastic_data(20_000, 1)
    actual = (
        TerseRegressor(loss="quantile", quantile=LEVELS, **parameters).fit(X, y).predict(X_test)
    )
    assert (
        compute_pinball_losses(y_test, actual)
        < 1.1 * compute_pinball_losses(y_test, true_quantiles)
    ).all()
    assert_allclose((y_test[:, None] <= actual).mean(axis=0), LEVELS, atol=0.02)
    for rows in X_test[:, 1] < 0.5, X_test[:, 1] > 0.5:
        assert 0.86 < np.mean(((actual[:, 0] <= y_test) & (y_test <= actual[:, 2]))[rows]) < 0.94


def test_small_model_interval_is_calibrated():
    rng = np.random.default_rng(0)
    X = rng.random((6000, 6))
    y = X @ np.linspace(3, 1, 6) + 0.1 * rng.normal(size=len(X))
    model = TerseRegressor(loss="quantile", quantile=[0.05, 0.95], max_conditions=3, effort="quick")
    low, high = model.fit(X[:3000], y[:3000]).predict(X[3000:]).T
    assert np.mean((low <= y[3000:]) & (y[3000:] <= high)) == pytest.approx(0.9, abs=0.03)


def test_close_quantiles_share_terms_and_do_not_cross(tmp_path):
    X, y, _ = make_heteroscedastic_data(300, 0)
    model = TerseRegressor(loss="quantile", quantile=np.array([0.49, 0.5, 0.51]), max_terms=30)
    model.set_params(early_stopping=False).fit(X, pd.Series(y, name="cost"))
    assert model.model_.outputs.names == ("cost q0.49", "cost q0.5", "cost q0.51")
    assert {term.weights.shape for term in model.model_.terms} == {(1, 3)}
    X_test = np.random.default_rng(0).normal(0.5, 1, (5000, 4))
    actual = model.predict(X_test)
    assert (np.diff(actual, axis=1) >= 0).all()
    model.save(tmp_path / "m.json")
    assert_array_equal(load(tmp_path / "m.json").predict(X_test), actual)


@pytest.mark.parametrize("levels", [0.9, [0.9], LEVELS], ids=str)
def test_quantile_score_and_size_curve_use_pinball_loss(levels):
    (X, y, _) = make_heteroscedastic_data(500, 0)
    (X_test, y_test, _) = make_heteroscedastic_data(300, 1)
    weights = np.arange(300) % 3
    model = TerseRegressor(loss="quantile", quantile=levels, max_terms=4)
    model = model.fit(X, y, X_val=X_test, y_val=y_test).at_size(4)
    assert model.predict(X_test).shape == (300, *np.shape(levels))
    columns = list(zip(model.predict(X_test).reshape(300, -1).T, np.ravel(levels), strict=True))
    scores = [
        d2_pinball_score(y_test, column, sample_weight=weights, alpha=level)
        for column, level in columns
    ]
    assert model.score(X_test, y_test, weights) == pytest.approx(np.mean(scores), abs=1e-3)
    losses = [mean_pinball_loss(y_test, column, alpha=level) for column, level in columns]
    assert model.size_curve_["loss"][-1] == pytest.approx(np.mean(losses), rel=1e-3)


def test_quantiles_of_zero_inflated_target():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    y = (rng.random(3000) < 0.3) * rng.exponential(1 + 9 * (X[:, 0] > 0.5))
    rows = TerseRegressor(loss="quantile", quantile=LEVELS).fit(X, y).predict(X)
    actual = np.array([rows[side].mean(axis=0) for side in (X[:, 0] < 0.45, X[:, 0] > 0.55)])
    assert_allclose(actual[:, :2], 0, atol=0.1)
    assert_allclose(actual[:, 2], np.log(6) * np.array([1, 10]), rtol=0.15)


@pytest.mark.parametrize(
    "parameters, n_targets, message",
    [
        ({"quantile": 1}, 1, "quantile must be"),
        ({"quantile": [0.9, 0.1]}, 1, "rising list"),
        ({"quantile": []}, 1, "rising list"),
        ({"quantile": LEVELS}, 2, "needs one target"),
        ({"quantile": 0.9}, 2, "needs one target"),
        ({"loss": "tweedie", "power": 2.5}, 1, "power must be"),
    ],
)
def test_invalid_quantile_or_power_raises(parameters, n_targets, message):
    with pytest.raises(ValueError, match=message):
        TerseRegressor(**{"loss": "quantile"} | parameters).fit(np.eye(9), np.ones((9, n_targets)))
