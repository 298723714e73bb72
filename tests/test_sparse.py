"""Paths, alpha selection, feature limits and warm starts of the SparseBoost estimators."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_regression
from sklearn.linear_model import LassoCV, LogisticRegression, MultiTaskLasso, Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from terseboost import SparseBoostClassifier, SparseBoostRegressor, load
from terseboost._solver.steps import NewtonStepper

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def wide_data():
    return make_regression(120, 600, n_informative=8, n_targets=3, noise=20, random_state=0)


@pytest.mark.parametrize("to_format", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_path_matches_sklearn(wide_data, to_format, dtype):
    X = (wide_data[0] * (wide_data[0] > 1.3)).astype(dtype)
    Y = wide_data[1]
    model = SparseBoostRegressor(standardize=False, tol=1e-8)
    path = model.path(to_format(X), Y)
    assert not hasattr(model, "coef_")
    assert path.coefs.shape == (30, 3, 600)
    assert path.alphas[-1] == pytest.approx(path.alphas[0] / 100)
    assert not path.coefs[0].any()
    assert model.path(to_format(X), Y, [path.alphas[0] * 0.99]).coefs.any()
    for index in 5, 15, 25:
        reference = MultiTaskLasso(path.alphas[index], tol=1e-12, max_iter=10**5).fit(
            X.astype(float), Y
        )
        assert_allclose(path.coefs[index], reference.coef_, atol=1e-3)
        assert_allclose(path.intercepts[index], reference.intercept_, atol=1e-3)


def test_ridge_matches_sklearn(wide_data):
    X, Y = wide_data
    model = SparseBoostRegressor(alpha=2.0, penalty="l2", standardize=False, tol=1e-9).fit(X, Y)
    assert_allclose(model.coef_, Ridge(2.0 * len(X)).fit(X, Y).coef_, atol=1e-5)


def test_subsampled_hessian_reaches_optimum():
    X, y = load_digits(return_X_y=True)
    model = SparseBoostClassifier(alpha=0.01, penalty="l2", standardize=False, tol=1e-8).fit(X, y)
    reference = LogisticRegression(C=100 / len(y), solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-5)


def test_selected_alpha_matches_lasso_cv(wide_data):
    X = wide_data[0]
    y = wide_data[1][:, 0]
    model = SparseBoostRegressor(standardize=False, cv=KFold(4)).fit(X, y)
    curve = model.validation_curve_
    reference = LassoCV(alphas=curve["alpha"], cv=KFold(4), max_iter=10**5).fit(X, y)
    assert model.alpha_ == pytest.approx(reference.alpha_)
    assert_allclose(curve["loss"], reference.mse_path_.mean(axis=1) / 2, rtol=0.02)


def test_validation_rows_replace_the_folds(wide_data):
    X, Y = wide_data
    model = SparseBoostRegressor().fit(X[:80], Y[:80], X_val=X[80:], y_val=Y[80:])
    loss = ((model.predict(X[80:]) - Y[80:]) ** 2).sum(axis=1).mean() / 2
    assert model.validation_curve_["loss"].min() == pytest.approx(loss, rel=0.01)


@pytest.mark.parametrize("alpha", ["auto", 0.0, 0.5])
@pytest.mark.parametrize("penalty", ["l1", "l1/l2", "l1/linf", "l2"])
def test_max_features_selects_informative_features(wide_data, penalty, alpha):
    X, Y = wide_data
    is_informative = np.abs(
        make_regression(
            120, 600, n_informative=8, n_targets=3, noise=20, coef=True, random_state=0
        )[2]
    ).any(1)
    model = SparseBoostRegressor(max_features=5, penalty=penalty, alpha=alpha).fit(X, Y)
    assert model.size_.features == 5
    assert is_informative[model.get_support()].all()


def test_zero_penalty_factor_forces_feature_selection(mixed_data):
    X, y = mixed_data
    model = SparseBoostClassifier(alpha=10.0, penalty_factor={"shop": 0}).fit(X, y)
    assert model.get_feature_names_out().tolist() == ["shop"]
    with pytest.raises(ValueError, match="2 features, which exceeds max_features=1"):
        SparseBoostClassifier(max_features=1, penalty_factor={"shop": 0, "day": 0}).fit(X, y)


def test_transform_selects_columns_of_any_dtype(mixed_data):
    X, y = mixed_data
    selector = SparseBoostClassifier(max_features=3)
    pipeline = make_pipeline(selector, SparseBoostClassifier()).fit(X, y)
    pd.testing.assert_frame_equal(
        selector.transform(X.iloc[:, ::-1]), X.loc[:, selector.get_support()]
    )
    assert pipeline.score(X, y) > 0.5


def test_history_accounts_for_every_feature(wide_data):
    model = SparseBoostRegressor(alpha=3.0).fit(*wide_data)
    history = model.history_
    assert_array_equal(np.cumsum(history["added"] - history["pruned"]), history["active"])
    assert history["pruned"].sum() > 0
    assert history["active"][-1] == model.size_.features
    assert history["objective"][-1] == model.objective_


@pytest.mark.parametrize("standardize", [True, False])
def test_warm_start_begins_at_saved_optimum(mixed_data, standardize, tmp_path):
    model = SparseBoostClassifier(alpha=0.003, standardize=standardize).fit(*mixed_data)
    model.save(tmp_path / "m.json")
    resumed = load(tmp_path / "m.json").set_params(warm_start=True).fit(*mixed_data)
    assert len(resumed.history_["objective"]) == 0
    assert resumed.objective_ == pytest.approx(model.objective_, rel=1e-9)


@pytest.mark.parametrize("alpha", ["auto", 1.0])
def test_interrupt_keeps_resumable_model(wide_data, alpha, monkeypatch):
    step = NewtonStepper.step
    calls = iter(range(3))

    def step_or_interrupt(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return step(*arguments)

    model = SparseBoostRegressor(alpha=alpha)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(NewtonStepper, "step", step_or_interrupt)
        model.fit(*wide_data)
    assert model.score(*wide_data) > 0
    single_fit = SparseBoostRegressor(alpha=alpha).fit(*wide_data)
    assert model.set_params(warm_start=True).fit(*wide_data).objective_ == pytest.approx(
        single_fit.objective_
    )


@pytest.mark.parametrize("to_format", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_predictions_are_invariant_to_scale_and_offset(wide_data, loss, to_format):
    X = wide_data[0][:, :30]
    y = wide_data[1][:, 0] + 50 * wide_data[0][:, 0]
    rescaled_X = to_format((X + 1e6) * np.logspace(-12, 12, 30))
    expected = SparseBoostRegressor(loss=loss).fit(X, y).predict(X)
    scaled = SparseBoostRegressor(loss=loss).fit(rescaled_X, 1e5 * y + 1e9).predict(rescaled_X)
    assert_allclose((scaled - 1e9) / 1e5, expected, atol=0.05)


@pytest.mark.parametrize("loss", ["squared", "huber", "epsilon_insensitive"])
@pytest.mark.parametrize("scale", [0, 1e-3, 1e5])
def test_no_warning_at_an_exact_optimum_or_on_large_targets(loss, scale):
    X = np.random.default_rng(0).normal(size=(200, 4))
    y = scale * (X[:, 0] + 0.1 * np.sin(X[:, 1] * 9)) + 0.1
    model = SparseBoostRegressor(loss=loss).fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.2 * scale + 1e-9)


@pytest.mark.parametrize("to_format", [np.asarray, sp.csr_array])
def test_unseen_missing_value_uses_median_and_infinity_raises(to_format):
    X = np.array([[0.0], [0], [2], [3], [10]])
    model = SparseBoostRegressor(alpha=0.0).fit(to_format(X), X[:, 0])
    assert model.predict(to_format(np.array([[np.nan]]))) == pytest.approx(2)
    X[4] = np.inf
    for call in model.predict, lambda X: model.fit(X, np.arange(5)):
        with pytest.raises(ValueError, match="'x0' holds infinity"):
            call(to_format(X))


def test_multiclass_path_converges_in_few_newton_steps(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(12_000, 12)).cumsum(axis=1), np.arange(12_000) < 3])
    y = (X @ rng.normal(size=(13, 5)) + rng.gumbel(size=(12_000, 5))).argmax(axis=1)
    steps = []
    step = NewtonStepper.step
    monkeypatch.setattr(
        NewtonStepper, "step", lambda *arguments: steps.append(1) or step(*arguments)
    )
    path = SparseBoostClassifier().path(X, y)
    assert len(steps) <= 4 * len(path.alphas)
    monkeypatch.setattr("terseboost._solver.dense_models._MAX_COUPLED_WEIGHTS", 0)
    single_fit = SparseBoostClassifier(alpha=path.alphas[-1], tol=1e-7).fit(X, y)
    assert path.objectives[-1] == pytest.approx(single_fit.objective_, rel=1e-7)
