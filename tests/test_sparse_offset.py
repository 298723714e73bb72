"""Sparse linear models with an offset, against SciPy's minimizer."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from workers import assert_same_model, fit_on_workers

from terseboost import SparseBoostClassifier, SparseBoostRegressor

ROW_LOSSES = {
    "squared": lambda y, scores: (y - scores) ** 2 / 2,
    "poisson": lambda y, scores: np.exp(scores) - y * scores,
    "gamma": lambda y, scores: y * np.exp(-scores) + scores,
    "log": lambda y, scores: np.logaddexp(0, scores) - y * scores,
}


def make_rows(loss):
    """Return X and y. The last column of X is the offset, which is correlated with the first."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4))
    X[:, 3] += X[:, 0] / 2 + 1
    scores = X @ [0.5, -0.3, 0, 1] - 1
    targets = {
        "squared": rng.normal(scores),
        "poisson": rng.poisson(np.exp(scores)),
        "gamma": rng.gamma(3, np.exp(scores) / 3),
        "log": rng.random(400) < expit(scores),
    }
    return X, targets[loss]


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("loss", ROW_LOSSES)
def test_unpenalized_fit_matches_a_general_minimizer(loss, convert):
    X, y = make_rows(loss)
    estimator_class = SparseBoostClassifier if loss == "log" else SparseBoostRegressor
    estimator = estimator_class(loss=loss, alpha=0, offset_feature=3, tol=1e-8).fit(convert(X), y)
    expected = minimize(
        lambda point: ROW_LOSSES[loss](y, X @ [*point[:3], 1] + point[3]).mean(), np.zeros(4)
    ).x
    assert_allclose(estimator.coef_[0], [*expected[:3], 1], atol=1e-4)
    assert_allclose(estimator.intercept_, expected[3], atol=1e-4)


def test_folds_validation_rows_and_path_match_a_fit_to_the_residuals():
    X, y = make_rows("squared")
    frame = pd.DataFrame(X, columns=["a", "b", "c", "tariff"])
    residuals = y - X[:, 3]
    with_offset = SparseBoostRegressor(offset_feature="tariff", cv=[(range(300), range(300, 400))])
    plain = SparseBoostRegressor(cv=with_offset.cv)
    plain.fit(X[:, :3], residuals)
    for validation in {}, {"X_val": frame[300:], "y_val": y[300:]}:
        rows = slice(300 if validation else None)
        with_offset.fit(frame[rows], y[rows], **validation)
        assert with_offset.validation_curve_["loss"].min() == pytest.approx(
            plain.validation_curve_["loss"].min(), rel=5e-3
        )
    assert_allclose(with_offset.fit(frame, y).predict(frame), plain.predict(X[:, :3]) + X[:, 3])
    path = with_offset.path(frame, y)
    assert_allclose(path.coefs[:, :, :3], plain.path(X[:, :3], residuals).coefs, atol=1e-9)


def test_offset_on_workers_matches_local_fit():
    X, y = make_rows("poisson")
    estimator = SparseBoostRegressor(loss="poisson", alpha=0.01, offset_feature=3)
    assert_same_model(fit_on_workers(estimator, 0, X, y), estimator.fit(X, y))
