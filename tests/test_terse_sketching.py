"""Boosting on sketches of many outputs, compared with NumPy definitions and the exact search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from terseboost import TerseClassifier, TerseRegressor
from terseboost._kernels.terse.boosting import BoostingParams, BoostingRows
from terseboost._training.terse import hyperparameters as hp
from terseboost._training.terse.sketching import _compute_joint_step

OUTPUT_COUNT = hp.MAX_UNSKETCHED_OUTPUTS + 2
RIDGE = 0.7


def compute_step(values, gradients, hessians, learning_rate, max_step=np.inf):
    rows = BoostingRows(*[gradients] * 10)._replace(hessians=hessians)
    params = BoostingParams(0, learning_rate, max_step, RIDGE, *[0.0] * 6)
    return _compute_joint_step(values, rows, params)


def generate_derivatives(seed):
    rng = np.random.default_rng(seed)
    values = rng.random((5, 320), np.float32) ** 3
    gradients = rng.standard_normal((4, 320), np.float32) + values[0]
    return values, gradients, rng.random((4, 320), np.float32) + np.float32(0.1)


def generate_classes(row_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 6))
    signals = np.column_stack([X[:, :3], (X[:, 3] > 0) * (X[:, 4] > 0) * 2])
    scores = signals @ rng.normal(size=(4, OUTPUT_COUNT))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_full_joint_step_matches_weighted_ridge_regression(seed):
    values, gradients, hessians = generate_derivatives(seed)
    coefficients = compute_step(values, gradients, hessians, learning_rate=1.0)
    design = np.vstack([values, np.ones(320)])
    for output, hessian in enumerate(hessians):
        gram = design * hessian @ design.T + np.diag([RIDGE] * 5 + [0])
        expected = np.linalg.solve(gram, -design @ gradients[output])
        assert_allclose(coefficients[:, 0, output], expected[:-1], atol=1e-3)
        assert coefficients[:, 1, output].sum() == pytest.approx(expected[-1], abs=5e-3)


def test_repeated_term_does_not_exceed_its_full_step():
    values, gradients, hessians = generate_derivatives(0)
    full_weights = compute_step(values[:1], gradients, hessians, 1.0)[0, 0]
    single_weights = compute_step(values[:1], gradients, hessians, 0.5)[0, 0]
    summed_weights = compute_step(values[[0] * 8], gradients, hessians, 0.5)[:, 0].sum(axis=0)
    assert_allclose(single_weights / full_weights, 0.5, rtol=1e-4)
    ratios = summed_weights / full_weights  # 8 / 9 without the ridge
    assert ratios.min() > 8 / 9 and ratios.max() < 1


def test_joint_step_is_clipped():
    values, gradients, hessians = generate_derivatives(0)
    weights = compute_step(values, gradients, hessians / 1000, 0.5, max_step=2.0)[:, 0]
    assert np.abs(weights).max() == 1


def test_sketches_are_about_as_accurate_as_exact_search(monkeypatch):
    X, y = generate_classes(5000)

    def compute_test_loss():
        model = TerseClassifier(effort="quick").fit(X[:3000], y[:3000])
        return log_loss(y[3000:], model.predict_proba(X[3000:]), labels=model.classes_)

    sketched_loss = compute_test_loss()
    monkeypatch.setattr(hp, "MAX_UNSKETCHED_OUTPUTS", OUTPUT_COUNT)
    exact_loss = compute_test_loss()
    assert sketched_loss != exact_loss
    assert sketched_loss < 1.02 * exact_loss < 0.8 * np.log(OUTPUT_COUNT)


def test_sketched_fit_does_not_depend_on_threads():
    X, y = generate_classes(700)
    scores = [
        TerseClassifier(max_conditions=4, n_jobs=n_jobs).fit(X, y).decision_function(X)
        for n_jobs in (1, 2)
    ]
    assert_array_equal(*scores)


def test_many_outputs_stay_monotone():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    Y = X[:, :1] + np.sin(4 * X[:, :1]) + rng.normal(size=(400, OUTPUT_COUNT))
    model = TerseRegressor(effort="quick", monotonic_cst=[1, 0]).fit(X, Y)
    predictions = model.predict(np.column_stack([np.linspace(-3, 3, 200), np.zeros(200)]))
    assert np.diff(predictions, axis=0).min() >= -1e-9
    assert (predictions[-1] - predictions[0]).min() > 2
