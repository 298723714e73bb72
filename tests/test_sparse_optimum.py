"""Every loss, penalty and update against CVXPY and against the optimality conditions."""

import functools
import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit, softmax, xlogy

from terseboost import SparseBoostClassifier, SparseBoostRegressor

ALPHA = 0.04
EPSILON = 0.5
N_ROWS = 60
N_FEATURES = 6
PENALTY_FACTORS = np.array([1, 1, 0, 2, 1, 0.5])
PENALTIES = "l1", "l1/l2", "l1/linf", "l2"
LOG_LINK_LOSSES = "poisson", "gamma", "tweedie"
REGRESSION_LOSSES = "squared", "huber", "epsilon_insensitive", *LOG_LINK_LOSSES
LOSSES_BY_TASK = {
    "binary": ("log", "exponential"),
    "multiclass": ("log", "exponential"),
    "tasks": ("log", "exponential"),
    "one output": REGRESSION_LOSSES[:3],
    "outputs": REGRESSION_LOSSES[:3],
    "rates": ("poisson", "tweedie"),
    "amount": ("gamma",),
}


def is_supported(task, loss, penalty, update):
    if update == "adaboost":
        sparse = penalty in ("l1", "l1/linf") or (penalty == "l1/l2" and task == "binary")
        return loss not in REGRESSION_LOSSES and sparse
    return update == "auto" or loss not in ("exponential", *LOG_LINK_LOSSES)


COMBINATIONS = [
    (task, *rest)
    for task, losses in LOSSES_BY_TASK.items()
    for rest in itertools.product(losses, PENALTIES, ["auto", "gradboost", "adaboost"])
]


@functools.cache
def make_data(task):
    rng = np.random.default_rng(len(task))
    X = rng.normal(1, [1, 3, 0.5, 1, 2, 1], (N_ROWS, N_FEATURES)) * (
        rng.random((N_ROWS, N_FEATURES)) < [1, 1, 0.4, 0.4, 0.3, 0.4]
    )
    signal = (X - X.mean(0))[:, :4] @ rng.normal(0, 0.6, (4, 3)) + rng.normal(size=(N_ROWS, 3))
    missing = np.where(rng.random((N_ROWS, 3)) < 0.15, np.nan, 0)
    y = {
        "binary": (signal[:, 0] > 0) * 1,
        "multiclass": signal.argmax(axis=1),
        "tasks": (signal > 0) + missing,
        "one output": signal[:, 0],
        "outputs": signal + missing,
        "rates": np.floor(np.exp(signal / 2)) + missing,
        "amount": np.exp(signal[:, 0] / 2),
    }[task]
    return X, y, rng.uniform(0.5, 2, N_ROWS)


def build_mean_loss(task, loss, scores):
    _, y, weights = make_data(task)
    fractions = weights / weights.sum()
    if task == "multiclass":
        true_class_scores = cp.sum(
            cp.multiply(np.eye(3)[y], scores), axis=1, keepdims=True
        ) @ np.ones((1, 3))
        return fractions @ (
            cp.log_sum_exp(scores - true_class_scores, axis=1)
            if loss == "log"
            else cp.sum(cp.exp(scores - true_class_scores), axis=1) - 1
        )
    Y = np.nan_to_num(y).reshape(N_ROWS, -1)
    is_observed = ~np.isnan(y).reshape(N_ROWS, -1)
    losses = {
        "log": lambda: cp.logistic(cp.multiply(1 - 2 * Y, scores)),
        "exponential": lambda: cp.exp(cp.multiply(1 - 2 * Y, scores)),
        "squared": lambda: cp.square(scores - Y) / 2,
        "huber": lambda: cp.huber(scores - Y, EPSILON) / 2,
        "epsilon_insensitive": lambda: (
            cp.logistic(scores - Y - EPSILON) + cp.logistic(Y - scores - EPSILON)
        ),
        "poisson": lambda: cp.exp(scores) - cp.multiply(Y, scores) + xlogy(Y, Y) - Y,
        "gamma": lambda: scores + cp.multiply(Y, cp.exp(-scores)) - np.log(Y) - 1,
        "tweedie": lambda: (
            cp.exp(0.7 * scores) / 0.7 + cp.multiply(Y, cp.exp(-0.3 * scores)) / 0.3 - Y**0.7 / 0.21
        ),
    }[loss]()
    return cp.sum(cp.multiply(is_observed * fractions[:, None], losses))


def compute_deviations(task):
    X, _, weights = make_data(task)
    return np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())


def build_objective(task, loss, penalty, W, b, standardize=True):
    scaled = cp.multiply(compute_deviations(task)[:, None] ** standardize, W)
    order = {"l1": 1, "l1/l2": 2, "l1/linf": "inf"}.get(penalty)
    norms = cp.norm(scaled, order, axis=1) if order else cp.sum(cp.square(scaled), axis=1) / 2
    return (
        build_mean_loss(task, loss, make_data(task)[0] @ W + np.ones((N_ROWS, 1)) @ b)
        + ALPHA * PENALTY_FACTORS @ norms
    )


@functools.cache
def solve_with_cvxpy(task, loss, penalty, standardize=True):
    n_outputs = 1 if task in ("binary", "one output", "amount") else 3
    W = cp.Variable((N_FEATURES, n_outputs))
    b = cp.Variable((1, n_outputs))
    objective = cp.Minimize(build_objective(task, loss, penalty, W, b, standardize))
    return cp.Problem(objective).solve(cp.CLARABEL)


def make_estimator(loss, **parameters):
    parameters = {"alpha": ALPHA, "loss": loss, "penalty_factor": PENALTY_FACTORS} | parameters
    if loss in REGRESSION_LOSSES:
        return SparseBoostRegressor(epsilon=EPSILON, power=1.3, **parameters)
    return SparseBoostClassifier(**parameters)


def compute_score_gradients(task, loss, scores):
    _, y, weights = make_data(task)
    Y = np.eye(3)[y] if task == "multiclass" else y.reshape(N_ROWS, -1)
    if task == "multiclass":
        odds = np.exp(scores - scores[np.arange(N_ROWS), y, None])
        gradients = (
            softmax(scores, axis=1) - Y if loss == "log" else odds - Y * odds.sum(1, keepdims=True)
        )
    else:
        gradients = {
            "log": expit(scores) - Y,
            "exponential": (1 - 2 * Y) * np.exp((1 - 2 * Y) * scores),
            "squared": scores - Y,
            "huber": np.clip(scores - Y, -EPSILON, EPSILON),
            "epsilon_insensitive": expit(scores - Y - EPSILON) - expit(Y - scores - EPSILON),
            "poisson": np.exp(scores) - Y,
            "gamma": 1 - Y * np.exp(-scores),
            "tweedie": np.exp(0.7 * scores) - Y * np.exp(-0.3 * scores),
        }[loss]
    return np.nan_to_num(gradients) * (weights / weights.sum())[:, None]


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("to_format", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "task, loss, penalty, update",
    [combination for combination in COMBINATIONS if is_supported(*combination)],
)
def test_fit_reaches_optimum(task, loss, penalty, update, to_format):
    X, y, weights = make_data(task)
    model = make_estimator(loss, penalty=penalty, update=update).fit(to_format(X), y, weights)
    W = model.coef_.T
    b = model.intercept_[None]
    actual = build_objective(task, loss, penalty, W, b).value
    assert actual == pytest.approx(solve_with_cvxpy(task, loss, penalty), rel=1e-6)
    assert model.objective_ == pytest.approx(actual, rel=1e-10)
    assert (np.diff(model.history_["objective"]) <= 1e-14).all()
    assert model.violation_ <= model.tol

    gradients = compute_score_gradients(task, loss, X @ W + b)
    negative_gradient = -(X.T @ gradients) / compute_deviations(task)[:, None]
    scaled = W * compute_deviations(task)[:, None]
    np.testing.assert_allclose(gradients.sum(axis=0), 0, atol=1e-4)
    if penalty == "l2":
        np.testing.assert_allclose(
            negative_gradient, ALPHA * PENALTY_FACTORS[:, None] * scaled, atol=1e-4
        )
        return
    # A subgradient of a norm lies in the dual ball, and its product with the weights is the norm.
    order, dual = {"l1": (1, np.inf), "l1/l2": (2, 2), "l1/linf": (np.inf, 1)}[penalty]
    assert (np.linalg.norm(negative_gradient, dual, axis=1) <= ALPHA * PENALTY_FACTORS + 1e-4).all()
    norms = ALPHA * PENALTY_FACTORS * np.linalg.norm(scaled, order, axis=1)
    np.testing.assert_allclose((negative_gradient * scaled).sum(axis=1), norms, atol=2e-4)


@pytest.mark.parametrize(
    "task, loss, penalty, update",
    [combination for combination in COMBINATIONS if not is_supported(*combination)],
)
def test_unsupported_combinations_raise(task, loss, penalty, update):
    with pytest.raises(ValueError, match=f'update="{update}" does not support (loss|penalty)='):
        make_estimator(loss, penalty=penalty, update=update).fit(*make_data(task))


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("task, loss", [("multiclass", "log"), ("outputs", "huber")])
@pytest.mark.parametrize("descent", ["gram", "rows"])
def test_fit_reaches_optimum_without_standardization(task, loss, penalty, descent, monkeypatch):
    if descent == "rows":
        monkeypatch.setattr("terseboost._backend.matrix._MAX_FILL_RATIO", 0)
    model = make_estimator(loss, penalty=penalty, standardize=False).fit(*make_data(task))
    actual = build_objective(
        task, loss, penalty, model.coef_.T, model.intercept_[None], False
    ).value
    assert actual == pytest.approx(solve_with_cvxpy(task, loss, penalty, False), rel=1e-6)


@pytest.mark.parametrize("update", ["auto", "rows", "gradboost", "adaboost"])
@pytest.mark.parametrize("penalty", ["l1", "l1/l2", "l1/linf"])
def test_categories_and_missing_indicators_are_penalized_as_groups(penalty, update, monkeypatch):
    if not is_supported("multiclass", "log", penalty, update):
        pytest.skip("the update does not support this penalty")
    if update == "rows":
        update = "auto"
        monkeypatch.setattr("terseboost._backend.matrix._MAX_FILL_RATIO", 0)
    X, y, weights = make_data("multiclass")
    fractions = weights / weights.sum()
    level = (y + (X[:, 2] > 0)) % 4
    is_missing = X[:, 3] > 0
    mean = np.average(X[~is_missing, 0], weights=weights[~is_missing])
    deviation = np.sqrt(np.cov(X[~is_missing, 0], aweights=weights[~is_missing], ddof=0))
    one_hot = np.eye(4)[level]
    groups = [
        np.column_stack([np.where(is_missing, 0, X[:, 0] - mean) / deviation, is_missing]),
        one_hot / np.sqrt(1 - ((fractions @ one_hot) ** 2).sum()),
    ]
    blocks = [cp.Variable((group.shape[1], 3)) for group in groups]
    scores = (
        groups[0] @ blocks[0] + groups[1] @ blocks[1] + np.ones((N_ROWS, 1)) @ cp.Variable((1, 3))
    )
    norm = {
        "l1": lambda block: cp.sum(cp.norm(block, 2, axis=0)),
        "l1/l2": lambda block: cp.norm(block, "fro"),
        "l1/linf": lambda block: cp.max(cp.abs(block)),
    }[penalty]
    objective = build_mean_loss("multiclass", "log", scores) + ALPHA * sum(map(norm, blocks))
    expected = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)

    frame = pd.DataFrame(
        {
            "x": np.where(is_missing, np.nan, X[:, 0]),
            "level": np.array(["a", "b", "c", None])[level],
        }
    )
    model = SparseBoostClassifier(alpha=ALPHA, penalty=penalty, update=update).fit(
        frame, y, weights
    )
    assert model.objective_ == pytest.approx(expected, rel=1e-6)
    np.testing.assert_allclose(model.predict_proba(frame), softmax(scores.value, axis=1), atol=2e-3)


@pytest.mark.parametrize("update, loss", [("gradboost", "log"), ("adaboost", "exponential")])
def test_first_update_matches_paper_formula(update, loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = np.where(x + rng.normal(size=200) > np.quantile(x, 0.4), 1, -1)
    x = (x - x.mean()) / x.std()
    total_penalty = 200 * ALPHA
    log_odds = np.log((y > 0).sum() / (y < 0).sum())
    if update == "gradboost":
        expected = 4 / (x @ x) * ((x * y) @ expit(-y * log_odds) - total_penalty)
    else:
        contributions = x * y * np.exp(-y * log_odds / 2)
        positive_sum = contributions[contributions > 0].sum()
        negative_sum = -contributions[contributions < 0].sum()
        expected = (
            np.log(
                2
                * positive_sum
                / (total_penalty + np.sqrt(total_penalty**2 + 4 * positive_sum * negative_sum))
            )
            / abs(x).max()
        )
    with pytest.warns(match="max_iter=1"):
        model = SparseBoostClassifier(alpha=ALPHA, loss=loss, update=update, max_iter=1).fit(
            x[:, None], y
        )
    assert model.coef_.item() == pytest.approx(expected, rel=1e-9)
