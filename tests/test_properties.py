"""Invariance tests for every estimator, on seeded tables."""

import functools

import numpy as np
import pandas as pd
import pytest
import runners
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import terseboost as tb
from terseboost import _threads

ESTIMATORS = [
    tb.TerseClassifier(),
    tb.TerseRegressor(),
    tb.AdaBoostMHClassifier(n_estimators=25),
    tb.AdaBoostMHClassifier(learner="tree", n_nodes=4, n_estimators=10),
    tb.SparseBoostClassifier(tol=1e-9),
    tb.SparseBoostRegressor(tol=1e-9),
    tb.MatrixBoostClassifier(),
    tb.MatrixBoostRegressor(),
    tb.MatrixBoostRegressor(factors="sign", n_estimators=30),
]


class EstimatorCase:
    """An estimator with its training and validation data."""

    def __init__(self, estimator, seed):
        self.estimator = estimator
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        self.is_matrix = hasattr(estimator, "recommend")
        rng = self.rng
        row_count = 500 + 111 * seed
        if self.is_matrix:
            X = np.column_stack(np.divmod(rng.permutation(30 * 40)[:row_count], 40))
            y = rng.normal(size=30)[X[:, 0]] * rng.normal(1, 1, 40)[X[:, 1]]
        else:
            X = rng.normal(size=(row_count, 6)) * (rng.random((row_count, 6)) < 0.7)
            y = X[:, 0] + X[:, 1] * X[:, 2] + (X[:, 3] > 0)
            X[rng.random(X.shape) < 0.05] = np.nan
        y += rng.normal(0, 0.3, row_count)
        if is_classifier(estimator):
            y = np.digitize(y, [0.1] if self.is_matrix or seed % 2 else [-0.3, 0.8])
        self.X = X[100:]
        self.y = y[100:]
        self.X_val = X[:100]
        self.y_val = y[:100]

    def fit(self, rows=slice(None), convert=np.asarray, weights=None, **parameters):
        model = clone(self.estimator).set_params(**parameters)
        return model.fit(
            convert(self.X[rows]), self.y[rows], weights, convert(self.X_val), self.y_val
        )

    @functools.cached_property
    def reference_model(self):
        return self.fit(n_jobs=1)

    def compute_scores(self, model, convert=np.asarray):
        return getattr(model, "decision_function", model.predict)(convert(self.X))


CASES = [EstimatorCase(estimator, seed) for estimator in ESTIMATORS for seed in range(3)]


@pytest.fixture(params=CASES, ids=lambda case: f"{case.estimator}-{case.seed}")
def case(request):
    request.param.rng = np.random.default_rng([request.param.seed, 1])  # independent of test order
    return request.param


def to_named_frame(X):
    return pd.DataFrame(X).add_prefix("x")


def test_row_order_invariance(case):
    shuffled = case.fit(case.rng.permutation(len(case.y)))
    assert_allclose(
        case.compute_scores(shuffled), case.compute_scores(case.reference_model), atol=1e-6
    )


def test_column_order_invariance(case):
    order = np.roll(np.arange(case.X.shape[1]), 1)
    weights = case.rng.uniform(1, 2, len(case.y))  # since the first of two tied columns wins

    def reorder_columns(X):
        return to_named_frame(X).iloc[:, order]

    expected = case.fit(convert=to_named_frame, weights=weights)
    assert_array_equal(
        case.compute_scores(expected, reorder_columns),
        case.compute_scores(expected, to_named_frame),
    )
    if not case.is_matrix:  # matrix estimators require the user in the first column
        actual = case.fit(convert=reorder_columns, weights=weights)
        assert_allclose(
            case.compute_scores(actual, to_named_frame),
            case.compute_scores(expected, to_named_frame),
            atol=1e-6,
        )


def test_sparse_input_matches_dense(case):
    def to_sparse(X):
        return sp.coo_array((np.ones(len(X)), X.T)) if case.is_matrix else sp.csr_array(X)

    assert_allclose(
        case.compute_scores(case.fit(convert=to_sparse), to_sparse),
        case.compute_scores(case.reference_model),
        atol=1e-6,
    )


def test_integer_weights_match_repeated_rows(case):
    weights = case.rng.integers(4, size=len(case.y))
    repeated = case.fit(np.repeat(np.arange(len(weights)), weights))
    assert_allclose(
        case.compute_scores(case.fit(weights=weights)), case.compute_scores(repeated), atol=1e-6
    )


def test_thread_count_invariance(case, monkeypatch):
    monkeypatch.setattr(_threads, "_MIN_PARALLEL_OPERATIONS", 0)
    assert_array_equal(
        case.compute_scores(case.fit(n_jobs=3)), case.compute_scores(case.reference_model)
    )


def test_save_load_round_trip(case, tmp_path):
    first_path = tmp_path / "first.json"
    second_path = tmp_path / "second.json"
    model = case.reference_model
    model.save(first_path)
    loaded = tb.load(first_path)
    loaded.save(second_path)
    assert_array_equal(case.compute_scores(loaded), case.compute_scores(model))
    assert first_path.read_bytes() == second_path.read_bytes()


def test_exports_match_model_scores(case, tmp_path):
    model = case.fit(convert=to_named_frame)
    for runner in runners.run_python, runners.run_c, runners.run_onnx, runners.run_sqlite:
        actual = runner(model, to_named_frame(case.X[:40]), tmp_path)[0]
        assert_allclose(
            np.squeeze(actual), case.compute_scores(model, to_named_frame)[:40], atol=1e-9
        )
