"""Loss values against reference formulas, and their derivatives against finite differences."""

import numba
import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax, xlogy

from terseboost import SparseBoostClassifier
from terseboost._backend.matrix import StoredMatrix
from terseboost._communicator import SINGLE_PROCESS
from terseboost._kernels import losses, vectors
from terseboost._losses.functions import LOSS_FUNCTIONS
from terseboost._solver.objective import PENALTIES, Loss, Penalty
from terseboost._solver.solver import Solver
from terseboost._threads import Threads

SHAPE = 3, 48


def compute_huber_loss(score, target, epsilon):
    return np.where(
        abs(score - target) <= epsilon,
        (score - target) ** 2 / 2,
        epsilon * (abs(score - target) - epsilon / 2),
    )


def compute_tweedie_loss(score, target, power):
    mean = np.exp(score)
    return (
        target ** (2 - power) / (1 - power) / (2 - power)
        - target * mean ** (1 - power) / (1 - power)
        + mean ** (2 - power) / (2 - power)
    )


REFERENCE_LOSSES = {
    losses.SQUARED: lambda score, target, _: (score - target) ** 2 / 2,
    losses.HUBER: compute_huber_loss,
    losses.EPSILON_INSENSITIVE: lambda score, target, epsilon: (
        np.logaddexp(0, score - target - epsilon) + np.logaddexp(0, target - score - epsilon)
    ),
    losses.LOG: lambda score, target, _: (
        target * np.logaddexp(0, -score) + (1 - target) * np.logaddexp(0, score)
    ),
    losses.EXPONENTIAL: lambda score, target, _: (
        target * np.exp(-score) + (1 - target) * np.exp(score)
    ),
    losses.MULTICLASS_LOG: lambda score, target, _: -target * log_softmax(score, axis=0),
    losses.MULTICLASS_EXPONENTIAL: lambda score, target, _: (
        target * (np.exp(score).sum(axis=0) / np.exp(score) - 1)
    ),
    losses.POISSON: lambda score, target, _: (
        xlogy(target, target / np.exp(score)) - target + np.exp(score)
    ),
    losses.GAMMA: lambda score, target, _: (
        np.log(np.exp(score) / target) + target / np.exp(score) - 1
    ),
    losses.TWEEDIE: compute_tweedie_loss,
    losses.PINBALL: lambda score, target, quantile: np.maximum(
        quantile * (target - score), (quantile - 1) * (target - score)
    ),
}
MULTICLASS = losses.MULTICLASS_LOG, losses.MULTICLASS_EXPONENTIAL


def make_rows(code, rng):
    scores, targets = 2 * rng.normal(size=(2, *SHAPE))
    if code in MULTICLASS:
        targets = softmax(targets * rng.choice([1, 1e4], SHAPE[1]), axis=0)  # soft and hard
    elif code in (losses.LOG, losses.EXPONENTIAL):
        targets = expit(targets * rng.choice([1, 1e4], SHAPE))
    elif code in (losses.POISSON, losses.TWEEDIE, losses.GAMMA):
        targets = np.exp(targets) * (code == losses.GAMMA or rng.random(SHAPE) < 0.7)
    parameters = np.array([0.2, 0.5, 0.9]) + (code == losses.TWEEDIE)
    return scores, targets, parameters


def evaluate_kernel(
    code, parameters, secant_fraction, *arrays, dtype=np.float64, compute_value=True
):
    """Return (loss, gradients, hessians) for `arrays`: scores, targets and weights."""
    arrays = [np.ascontiguousarray(array, dtype) for array in arrays]
    outputs = np.full((2, *arrays[0].shape), np.nan, dtype)
    return losses.compute_gradients_hessians(
        code, parameters, secant_fraction, *arrays, *outputs, compute_value
    ), *outputs


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("code", REFERENCE_LOSSES)
def test_derivatives_match_finite_differences(code, dtype):
    rng = np.random.default_rng(code)
    scores, targets, parameters = make_rows(code, rng)
    weights = rng.random((1 if code in MULTICLASS or code % 2 else 3, SHAPE[1]))

    def compute_row_losses(scores):
        return (weights * REFERENCE_LOSSES[code](scores, targets, parameters[:, None])).sum(axis=0)

    value, gradients, hessians = evaluate_kernel(
        code, parameters, 0.0, scores, targets, weights, dtype=dtype
    )
    assert value == pytest.approx(
        compute_row_losses(scores).sum(), rel=30 * float(np.finfo(dtype).eps)
    )
    for output, shift in enumerate(1e-4 * np.eye(3)[:, :, None]):
        above = compute_row_losses(scores + shift)
        center = compute_row_losses(scores)
        below = compute_row_losses(scores - shift)
        np.testing.assert_allclose(gradients[output], (above - below) / 2e-4, 1e-5, 1e-5)
        if code != losses.PINBALL:
            np.testing.assert_allclose(
                hessians[output], (above - 2 * center + below) / 1e-8, 1e-3, 1e-4
            )
    without_value = evaluate_kernel(
        code, parameters, 0.0, scores, targets, weights, dtype=dtype, compute_value=False
    )
    np.testing.assert_array_equal(without_value[1:], (gradients, hessians))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("code", REFERENCE_LOSSES)
def test_extreme_scores_give_finite_results_and_zero_weight_gives_zeros(code, dtype):
    scores, targets, parameters = make_rows(code, np.random.default_rng(0))
    weights = np.ones((1, SHAPE[1]))
    weights[:, :5] = 0
    targets[:, :3] = np.nan
    scores[:, 3:5] = np.inf
    value, *actual = evaluate_kernel(
        code, parameters, 1.0, 1e4 * scores, targets, weights, dtype=dtype
    )
    assert np.isfinite(value) and np.isfinite(actual).all() and (actual[1] >= 0).all()
    assert not np.array(actual)[..., :5].any()


@pytest.mark.parametrize("shift", [-12, -3, -0.5, 0.5, 3, 12])
@pytest.mark.parametrize(
    "code", [losses.HUBER, losses.EPSILON_INSENSITIVE, losses.POISSON, losses.GAMMA, losses.TWEEDIE]
)
def test_newton_step_with_full_secant_decreases_loss(code, shift):
    scores, targets, parameters = make_rows(code, np.random.default_rng(0))
    scores = scores / 4 + shift
    weights = np.ones((1, SHAPE[1]))
    before, gradients, hessians = evaluate_kernel(code, parameters, 1.0, scores, targets, weights)
    scores -= (gradients.sum(axis=1) / hessians.sum(axis=1))[:, None]
    assert evaluate_kernel(code, parameters, 1.0, scores, targets, weights)[0] < before


def _apply_vector_functions(x, out):
    for index in range(x.size // 16):
        vector = vectors.load(x, index, 16)
        vectors.store(out[0], index, vectors.exp(vector))
        vectors.store(out[1], index, vectors.log(abs(vector)))
        vectors.store(out[2], index, vectors.sqrt(abs(vector)))


@pytest.mark.parametrize(("dtype", "max_abs"), [(np.float32, 40), (np.float64, 300)])
def test_vector_exp_log_sqrt_match_numpy(dtype, max_abs):
    rng = np.random.default_rng(0)
    x = (rng.uniform(-max_abs, max_abs, 4096) * 10.0 ** rng.choice([0, -2, -20], 4096)).astype(
        dtype
    )
    actual = np.empty((3, x.size), dtype)
    exact = x.astype(np.float64)
    numba.njit(_apply_vector_functions)(x, actual)
    expected = np.exp(exact), np.log(abs(exact)), np.sqrt(abs(exact))
    np.testing.assert_allclose(actual, expected, rtol=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "function", LOSS_FUNCTIONS, ids=lambda function: f"{function.name}-{function.link}"
)
def test_baseline_prediction_is_optimal_constant_or_median(function):
    rng = np.random.default_rng(0)
    _, targets, parameters = make_rows(function.code, rng)
    weights = rng.random((1, SHAPE[1]))
    baseline = function.compute_baseline_prediction(
        targets.T, weights.T, parameters, SINGLE_PROCESS
    )[:, None]
    if function.parameter == "epsilon":
        median = np.quantile(targets, 0.5, 1, weights=weights[0], method="inverted_cdf")
        np.testing.assert_array_equal(baseline[:, 0], median)
        return
    shifts = np.vstack([np.zeros(3), 1e-3 * np.eye(3), -1e-3 * np.eye(3)])[..., None]
    reference_loss = REFERENCE_LOSSES[function.code]
    shifted_losses = [
        (weights * reference_loss(baseline + shift, targets, parameters[:, None])).sum()
        for shift in shifts
    ]
    assert np.argmin(shifted_losses) == 0


@pytest.mark.parametrize("n_classes", [2, 3])
def test_solver_recovers_true_weights_from_soft_targets(n_classes):
    rng = np.random.default_rng(0)
    n_outputs = 1 if n_classes == 2 else n_classes
    X = rng.normal(size=(100, 4))
    true_weights = rng.normal(size=(4, n_outputs))
    if n_outputs > 1:
        true_weights -= true_weights.mean(axis=1, keepdims=True)
    targets = expit(X @ true_weights) if n_outputs == 1 else softmax(X @ true_weights, axis=1)
    problem = SparseBoostClassifier()._read_fit_inputs(
        X, np.arange(100) % n_classes, None, None, None
    )
    loss = Loss.from_dataset("log", 0, problem.data, problem.outputs, Threads(1), targets)
    penalty = Penalty(PENALTIES["l2"], np.ones(4, int), np.ones(4), np.zeros(4, bool), np.ones(4))
    solver = Solver(StoredMatrix(X, None, loss.partitioning, loss.threads), loss, penalty)
    solver.solve(0.0, 1e-9)
    np.testing.assert_allclose(solver.weights, true_weights, atol=1e-6)
