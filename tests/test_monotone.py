"""Monotonic constraints hold for all inputs, even where the data violates them."""

import numpy as np
import pandas as pd
import pytest
import runners
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits
from workers import fit_on_workers

from terseboost import TerseClassifier, TerseRegressor, load

LEVELS = ["low", "fair", "good", "high", "top", "best"]
# Each column's values in increasing order, within the training range and beyond it.
GRIDS = {
    "amount": np.array([-np.inf, -1e9, *np.linspace(-4, 4, 161), 1e9, np.inf]),
    "count": np.arange(-1, 9, 0.5),
    "flag": np.array([False, True]),
    "grade": pd.Categorical(LEVELS, LEVELS, ordered=True),
    "day": pd.date_range("2019-06-01", "2023-06-01", freq="15D"),
}
TASKS = [
    TerseClassifier(),
    TerseClassifier(loss="exponential", class_weight="balanced"),
    TerseRegressor(),
    *(TerseRegressor(loss=loss) for loss in ("huber", "epsilon_insensitive", "quantile")),
    *(TerseRegressor(loss=loss) for loss in ("poisson", "gamma", "tweedie")),
    TerseRegressor(loss="quantile", quantile=[0.1, 0.5, 0.9]),
]
BUDGETS = [{}, {"max_terms": 6}, {"max_conditions": 25}, {"max_features": 4, "max_terms": 12}]
BUDGETS += [{"max_factors": 1}, {"early_stopping": False, "max_conditions": 60}, {"max_bins": 8}]


def make_frame(rng, n_rows=600):
    """Return a frame, and a signal that is non-monotonic in every column and has interactions."""
    X = pd.DataFrame(
        {
            "amount": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "count": rng.integers(8, size=n_rows),
            "flag": rng.random(n_rows) < 0.5,
            "grade": pd.Categorical.from_codes(rng.integers(-1, 6, n_rows), LEVELS, ordered=True),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "shop": rng.choice(list("abcd"), n_rows),
        }
    )
    ranks = X.rank(pct=True).fillna(0.5).to_numpy()
    waves = np.sin(ranks * rng.uniform(3, 9, 6) + rng.uniform(0, 6, 6))
    return X, 0.5 * waves.sum(axis=1) + (waves * waves[:, rng.permutation(6)]).sum(axis=1)


def make_random_problem(seed):
    rng = np.random.default_rng(seed)
    estimator = clone(TASKS[seed % len(TASKS)]).set_params(
        monotonic_cst={name: rng.choice([-1, 1]) for name in GRIDS if rng.random() < 0.7},
        form=rng.choice(["auto", "auto", "rule"]),
        ramps=rng.random() < 0.8,
        alpha=["auto", 1e-3][rng.integers(2)],
        penalty=rng.choice(["l1/l2", "l1", "l1/linf", "l2"]),
        effort=rng.choice(["full", "quick"]),
        **BUDGETS[seed % len(BUDGETS)],
    )
    X, signal = make_frame(rng)
    y = signal + rng.normal(0, 0.3, len(X))
    if seed % 3 == 0 and estimator.loss != "quantile":
        y = np.column_stack([y, X["count"] / 4 - y - 1])  # negatively correlated outputs
    if isinstance(estimator, TerseClassifier):
        return estimator, X, y > 0
    return estimator, X, np.exp(y / 2) if estimator.loss in ("poisson", "gamma", "tweedie") else y


def predict_scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_monotone(predict, X, constraints):
    for name, sign in constraints.items():
        grid = GRIDS[name]
        rows = X.loc[X.index.repeat(len(grid))].reset_index(drop=True)
        rows[name] = grid.take(np.tile(np.arange(len(grid)), len(X)))
        scores = np.asarray(predict(rows), float).reshape(len(X), len(grid), -1)
        assert (sign * np.diff(scores, axis=1)).min() >= -1e-12, name


@pytest.mark.parametrize("seed", range(20))
def test_random_fit_is_monotonic_at_every_size(seed):
    estimator, X, y = make_random_problem(seed)
    model = estimator.fit(X, y)
    assert model.size_.terms > 1
    for variant in [*map(model.at_size, model.size_curve_["terms"]), model.refit(X, y[::-1])]:
        assert_monotone(lambda rows: predict_scores(variant, rows), X[:40], model.monotonic_cst)  # noqa: B023


@pytest.mark.parametrize("seed", [1, 16, 19])
def test_saved_and_exported_models_are_monotonic(seed, tmp_path):
    estimator, X, y = make_random_problem(seed)
    estimator.fit(X, y).save(tmp_path / "m.json")
    model = load(tmp_path / "m.json")
    assert model.monotonic_cst == estimator.monotonic_cst
    assert_monotone(lambda rows: predict_scores(model, rows), X[:40], model.monotonic_cst)
    for run_export in runners.run_python, runners.run_c, runners.run_onnx, runners.run_sqlite:
        assert_monotone(
            lambda rows: run_export(model, rows, tmp_path)[0],  # noqa: B023
            X[:2],
            model.monotonic_cst,
        )


def test_distributed_fit_is_monotonic():
    estimator, X, y = make_random_problem(2)
    model = fit_on_workers(estimator.set_params(alpha=1e-3), 0, X, y)
    assert_monotone(model.predict, X[:40], estimator.monotonic_cst)


def test_wide_sparse_fit_is_monotonic():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 120)) * (rng.random((2000, 120)) < 0.1)
    y = np.sin(2 * X[:, :4]).sum(axis=1) + X[:, 4]
    signs = np.resize([1, -1], 120)
    model = TerseRegressor(monotonic_cst=signs, max_conditions=30).fit(sp.csr_array(X), y)
    X_shifted = X + signs * rng.random(X.shape) * (rng.random(X.shape) < 0.02)
    changes = model.predict(X_shifted) - model.predict(X)
    assert changes.min() >= -1e-12 and changes.max() > 0.5


def test_accuracy_matches_constrained_trees_and_missing_values_are_unconstrained():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y_true = np.tanh(2 * X[:, 0]) * (1 + (X[:, 2] ** 2 > 1)) - np.maximum(X[:, 1], 0)
    X[::10, 1], y_true[::10] = np.nan, y_true[::10] + np.maximum(X[::10, 1], 0) - 1
    y = y_true + rng.normal(0, 0.5, 3000)
    with threadpool_limits(1):
        actual_errors, baseline_errors = (
            estimator_class(monotonic_cst=[1, -1, 0]).fit(X, y).predict(X) - y_true
            for estimator_class in (TerseRegressor, HistGradientBoostingRegressor)
        )
    assert np.mean(actual_errors**2) < 1.1 * np.mean(baseline_errors**2)
    assert abs(actual_errors[::10].mean()) < 0.1


def test_constraint_formats_are_equivalent():
    X, y = make_frame(np.random.default_rng(0), 200)
    formats = [1, 0, 0, -1, 0, 0], {"amount": 1, "grade": -1}, {0: 1, 3: -1}
    first, *others = (
        TerseRegressor(monotonic_cst=constraints, max_terms=4).fit(X, y).predict(X)
        for constraints in (
            *formats,
            pd.Series({"grade": -1, "amount": 1}),
            np.array(formats[0], float),
        )
    )
    assert_array_equal(others, [first] * 4)


def test_feature_opposing_its_constraint_is_unused():
    X = np.random.default_rng(0).random((500, 2))
    model = TerseRegressor(monotonic_cst=[1, 0]).fit(X, X[:, 1] - X[:, 0])
    assert_allclose(model.feature_importances_, [0, 1], atol=0.03)


@pytest.mark.parametrize(
    "parameters, n_classes, message",
    [
        ({"monotonic_cst": {"shop": 1}}, 2, "'shop', whose categories have no order"),
        ({"monotonic_cst": {"count": 1}, "categorical_features": ["count"]}, 2, "'count', whose"),
        ({"monotonic_cst": {"amount": 1}}, 3, "y has 3 classes"),
        ({"monotonic_cst": {"amount": 1}, "form": "product"}, 2, 'form="product"'),
        ({"monotonic_cst": {"amuont": 1}}, 2, "monotonic_cst.*'amuont'"),
        ({"monotonic_cst": {"amount": 2}}, 2, "-1, 0 or 1"),
        ({"monotonic_cst": {"amount": "up"}}, 2, "-1, 0 or 1"),
        ({"monotonic_cst": [1, 0]}, 2, "each of the 6 columns"),
        ({"monotonic_cst": "up"}, 2, "monotonic_cst must"),
        ({"monotonic_cst": 1}, 2, "monotonic_cst must"),
    ],
)
def test_invalid_constraint_raises(parameters, n_classes, message):
    X, _ = make_frame(np.random.default_rng(0), 60)
    with pytest.raises(ValueError, match=message):
        TerseClassifier(**parameters).fit(X, np.arange(60) % n_classes)
