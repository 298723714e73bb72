"""Linear models of counts and amounts, and the warning about outliers."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import terseboost
from terseboost import SparseBoostClassifier, SparseBoostRegressor

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def make_claims(loss, n_rows=2000):
    rng = np.random.default_rng(0)
    X = rng.normal(2, [1, 5, 0.1, 1], (n_rows, 4))
    exposure = rng.uniform(0.1, 1, n_rows)
    mean = np.exp(X @ [0.5, -0.1, 3, 0] - 7)
    counts = rng.poisson(mean * exposure)
    totals = {"poisson": counts, "tweedie": rng.gamma(counts, 50), "gamma": rng.gamma(0.5, mean)}
    return X, totals[loss] / exposure, exposure


@pytest.mark.parametrize("loss", POWERS)
def test_unpenalized_fit_matches_sklearn(loss, tmp_path):
    X, y, exposure = make_claims(loss)
    model = SparseBoostRegressor(loss=loss, alpha=0).fit(X, y, exposure)
    reference = TweedieRegressor(power=POWERS[loss], alpha=0, solver="newton-cholesky", tol=1e-10)
    expected = reference.fit(X, y, exposure).predict(X)
    deviance = mean_tweedie_deviance(y, expected, sample_weight=exposure, power=POWERS[loss])
    assert model.objective_ == pytest.approx(deviance / 2, rel=1e-8)
    model.save(tmp_path / "model.json")
    np.testing.assert_allclose(terseboost.load(tmp_path / "model.json").predict(X), expected, 1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.parametrize("loss", POWERS)
def test_target_scale_changes_only_intercept(loss, unit):
    X, y, exposure = make_claims(loss)
    unscaled, scaled = (
        SparseBoostRegressor(loss=loss).fit(X, y * factor, exposure) for factor in (1, unit)
    )
    assert unscaled.size_.features >= 3
    np.testing.assert_allclose(scaled.predict(X) / unit, unscaled.predict(X), rtol=1e-3)


def test_predicted_total_equals_observed_total():
    X, y, exposure = make_claims("poisson")
    model = SparseBoostRegressor(loss="poisson").fit(X, y, exposure)
    assert model.predict(X) @ exposure == pytest.approx(y @ exposure, rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "invalid_value"), [("poisson", -1), ("tweedie", -0.5), ("gamma", 0)]
)
def test_out_of_range_target_raises_with_row_index(loss, invalid_value):
    X, y, exposure = make_claims(loss, 50)
    valid_y = y.copy()
    y[[3, 20]] = invalid_value
    exposure[3] = 0
    with pytest.raises(ValueError, match=f'y is {invalid_value} in row 20, .* loss="{loss}" needs'):
        SparseBoostRegressor(loss=loss).fit(X, y, exposure)
    with pytest.raises(ValueError, match=f"y_val is {invalid_value} in row 3"):
        SparseBoostRegressor(loss=loss).fit(X, valid_y, X_val=X, y_val=y)
    with pytest.raises(ValueError, match="y is 0 in"):
        SparseBoostRegressor(loss=loss).fit(X, 0 * y)


def make_linear_data(n_rows=5000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    return X, X @ [0.5, 2, 0, 0] + rng.normal(size=n_rows)


@pytest.mark.parametrize("to_format", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("estimator", [SparseBoostRegressor, SparseBoostClassifier])
@pytest.mark.parametrize(("sentinel", "count"), [(999, 1), (-99, 1), (9999, 100)])
def test_outlier_that_shrinks_coefficient_warns_with_row_index(
    estimator, to_format, sentinel, count
):
    X, y = make_linear_data()
    X[70 : 70 + count, 1] = sentinel
    X[5, 0] = np.nan
    y = y if estimator is SparseBoostRegressor else y > 0
    y[70] = sentinel < 0  # opposes the slope; an outlier that agrees would not shrink it
    with pytest.warns(UserWarning, match=f"'x1' has {sentinel} in row 70"):
        estimator().fit(to_format(X), y, np.arange(len(y)) > 2)


@pytest.mark.filterwarnings("error")
def test_harmless_outliers_do_not_warn():
    X, y = make_linear_data()
    X[70, 3] = 999  # in a column of noise
    X[80, 1] = 999  # on the line
    y[80] = 2 * 999
    SparseBoostRegressor(alpha=1e-3).fit(X, y)


@pytest.mark.parametrize("loss", ["gamma", "poisson", "tweedie"])
def test_one_placeholder_target_does_not_move_other_predictions(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    true_mean = 100 * np.exp(0.5 * X[:, 0])
    y = true_mean * rng.gamma(5, 0.2, len(X))
    y[0] = 999_999
    with pytest.warns(UserWarning, match="1 value.* of y lie far beyond"):
        estimator = SparseBoostRegressor(loss=loss).fit(X, y)
    assert np.median(estimator.predict(X) / true_mean) == pytest.approx(1, abs=0.05)
