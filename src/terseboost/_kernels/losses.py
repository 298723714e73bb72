"""The value, gradient and hessian of each loss, in float32 and float64.

A formula takes vectors of scores and targets, the loss parameter and `secant_fraction`. It returns
the loss and its gradient and hessian with respect to the score. Classification targets are
probabilities.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .jit import inline_helper, kernel
from .vectors import (
    broadcast_like,
    exp,
    load,
    log,
    maximum,
    minimum,
    prefetch,
    select,
    splat,
    store,
    sum_lanes,
    widen,
)

SQUARED = 0
HUBER = 1
EPSILON_INSENSITIVE = 2
LOG = 3
EXPONENTIAL = 4
MULTICLASS_LOG = 5
MULTICLASS_EXPONENTIAL = 6
POISSON = 7
GAMMA = 8
TWEEDIE = 9
PINBALL = 10

ROW_LANES = 16  # rows in a vector
_PINBALL_SMOOTHING = 0.03  # bounds the secant slope, for targets of standard deviation 1

Formula = Callable[[Any, Any, float, float], tuple[Any, Any, Any]]


def _compute_squared(score: Any, target: Any, _: float, __: float) -> tuple[Any, Any, Any]:
    residual = score - target
    return residual * residual / 2, residual, broadcast_like(1, score)


def _compute_huber(
    score: Any, target: Any, epsilon: float, secant_fraction: float
) -> tuple[Any, Any, Any]:
    residual = score - target
    gradient = minimum(maximum(residual, -epsilon), epsilon)
    abs_residual = abs(residual)
    hessian = select(abs_residual > epsilon, secant_fraction * epsilon / abs_residual, 1)
    return gradient * (residual - gradient / 2), gradient, hessian


@inline_helper
def _compute_softplus_parts(x: Any) -> tuple[Any, Any, Any]:
    """Return log(1 + exp(-|x|)), sigmoid(x) and sigmoid(-x)."""
    exp_negative = exp(-abs(x))
    sigmoid_abs = 1 / (1 + exp_negative)
    tail = (
        log(1 + exp_negative) + (exp_negative - (1 + exp_negative - 1)) * sigmoid_abs
    )  # corrects rounding in the sum
    return (
        tail,
        select(x > 0, sigmoid_abs, exp_negative * sigmoid_abs),
        select(x > 0, exp_negative * sigmoid_abs, sigmoid_abs),
    )


def _compute_epsilon_insensitive(
    score: Any, target: Any, epsilon: float, secant_fraction: float
) -> tuple[Any, Any, Any]:
    residual = score - target
    abs_residual = abs(residual)
    upper_tail, p_above, p_not_above = _compute_softplus_parts(residual - epsilon)
    lower_tail, p_below, p_not_below = _compute_softplus_parts(-residual - epsilon)
    secant = abs(p_above - p_below) / maximum(abs_residual, 1)
    hessian = maximum(p_above * p_not_above + p_below * p_not_below, secant_fraction * secant)
    return maximum(abs_residual - epsilon, 0) + upper_tail + lower_tail, p_above - p_below, hessian


def _compute_log_loss(score: Any, target: Any, _: float, __: float) -> tuple[Any, Any, Any]:
    tail, p_positive, p_negative = _compute_softplus_parts(score)
    value = tail + score * select(score > 0, 1 - target, -target)
    return value, (1 - target) * p_positive - target * p_negative, p_positive * p_negative


def _compute_exponential(score: Any, target: Any, _: float, __: float) -> tuple[Any, Any, Any]:
    odds = exp(score)
    increasing_part = (1 - target) * odds
    decreasing_part = target / odds
    return (
        increasing_part + decreasing_part,
        increasing_part - decreasing_part,
        increasing_part + decreasing_part,
    )


# The next three are half deviances under a log link. Each gradient is the difference of two
# positive parts, and with `secant_fraction=1` the hessian is their mean. A Newton step on any set
# of rows is then 2 tanh(d / 2), where d is the optimal step, so it never overshoots.


def _compute_poisson(
    score: Any, target: Any, _: float, secant_fraction: float
) -> tuple[Any, Any, Any]:
    mean = exp(score)
    gradient = mean - target
    return (
        gradient + target * (log(target) - score),
        gradient,
        mean - secant_fraction / 2 * gradient,
    )


def _compute_gamma(
    score: Any, target: Any, _: float, secant_fraction: float
) -> tuple[Any, Any, Any]:
    ratio = target * exp(-score)
    gradient = 1 - ratio
    return score - log(target) - gradient, gradient, ratio + secant_fraction / 2 * gradient


def _compute_tweedie(
    score: Any, target: Any, power: float, secant_fraction: float
) -> tuple[Any, Any, Any]:
    increasing_rate = 2 - power
    decreasing_rate = power - 1
    increasing_part = exp(increasing_rate * score)
    decreasing_part = target * exp(-decreasing_rate * score)
    saturated_loss = select(target > 0, exp(increasing_rate * log(target)), 0) * (
        1 / (increasing_rate * decreasing_rate)
    )
    mixing_weight = increasing_rate + secant_fraction * (0.5 - increasing_rate)
    hessian = mixing_weight * increasing_part + (1 - mixing_weight) * decreasing_part
    return (
        increasing_part * (1 / increasing_rate)
        + decreasing_part * (1 / decreasing_rate)
        - saturated_loss,
        increasing_part - decreasing_part,
        hessian,
    )


def _compute_pinball(score: Any, target: Any, level: float, _: float) -> tuple[Any, Any, Any]:
    residual = score - target
    gradient = select(
        residual > 0, 1 - level, select(residual < 0, -level, broadcast_like(0, score))
    )
    secant = select(abs(residual) > 0, abs(gradient), 0.5) / (_PINBALL_SMOOTHING + abs(residual))
    return gradient * residual, gradient, secant


@inline_helper
def _apply_weight(value: Any, weight: Any) -> Any:
    """Return `value * weight`, or 0 where `weight` is 0, even if `value` is not finite."""
    return select(weight > 0, value * weight, 0)


def _make_row_loop(formula: Formula) -> Callable[..., float]:
    """Return a compiled loop that applies `formula` to each output independently."""
    compiled_formula = inline_helper(formula)

    def evaluate_rows(
        parameters: np.ndarray,
        secant_fraction: float,
        scores: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        gradients: np.ndarray,
        hessians: np.ndarray,
        compute_value: bool,
    ) -> float:
        n_vectors = scores.shape[1] // ROW_LANES
        total = splat(0, np.float64, ROW_LANES)
        for output in range(len(scores)):
            first_vector = output * n_vectors
            parameter = parameters[output]
            weight_offset = first_vector if len(weights) == 1 else 0
            for index in range(first_vector, first_vector + n_vectors):
                score = load(scores, index, ROW_LANES)
                target = load(targets, index, ROW_LANES)
                weight = load(weights, index - weight_offset, ROW_LANES)
                value, gradient, hessian = compiled_formula(
                    score, target, parameter, secant_fraction
                )
                store(gradients, index, _apply_weight(gradient, weight))
                store(hessians, index, _apply_weight(hessian, weight))
                if compute_value:
                    total += widen(_apply_weight(value, weight))
        return sum_lanes(total)

    evaluate_rows.__qualname__ = f"{formula.__name__}_over_rows"  # names the compiled symbol
    return inline_helper(evaluate_rows)


_evaluate_squared = _make_row_loop(_compute_squared)
_evaluate_huber = _make_row_loop(_compute_huber)
_evaluate_epsilon_insensitive = _make_row_loop(_compute_epsilon_insensitive)
_evaluate_log_loss = _make_row_loop(_compute_log_loss)
_evaluate_exponential = _make_row_loop(_compute_exponential)
_evaluate_poisson = _make_row_loop(_compute_poisson)
_evaluate_gamma = _make_row_loop(_compute_gamma)
_evaluate_tweedie = _make_row_loop(_compute_tweedie)
_evaluate_pinball = _make_row_loop(_compute_pinball)


@inline_helper
def _evaluate_multiclass(
    is_log_loss: bool,
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    compute_value: bool,
) -> float:
    """Write the derivatives of a multiclass loss, and return its weighted sum.

    The exponential loss is the expectation over the true class y of Σ exp(score[k] - score[y]) for
    k ≠ y.
    """
    n_vectors = scores.shape[1] // ROW_LANES
    total = splat(0, np.float64, ROW_LANES)
    for first_vector in range(n_vectors):
        class_indices = range(first_vector, len(scores) * n_vectors, n_vectors)
        max_score = load(scores, first_vector, ROW_LANES)
        weight = load(weights, first_vector, ROW_LANES)
        for index in class_indices:
            # A CPU prefetches fewer streams than there may be classes.
            next_element = (index + 2) * ROW_LANES - 1
            prefetch(scores, next_element)
            prefetch(targets, next_element)
            max_score = maximum(max_score, load(scores, index, ROW_LANES))
        sum_odds = sum_inverses = value = broadcast_like(0, max_score)
        for index in class_indices:
            odds = exp(load(scores, index, ROW_LANES) - max_score)
            prefetch(gradients, (index + 2) * ROW_LANES - 1)
            prefetch(hessians, (index + 2) * ROW_LANES - 1)
            store(gradients, index, odds)
            sum_odds += odds
        if is_log_loss:
            inverse = 1 / sum_odds
            for index in class_indices:
                probability = load(gradients, index, ROW_LANES) * inverse
                target = load(targets, index, ROW_LANES)
                store(gradients, index, _apply_weight(probability - target, weight))
                store(hessians, index, _apply_weight(probability * (1 - probability), weight))
                value += target * (max_score - load(scores, index, ROW_LANES))
            if compute_value:
                value += log(sum_odds)
        else:
            for index in class_indices:
                inverse = load(targets, index, ROW_LANES) / load(gradients, index, ROW_LANES)
                store(hessians, index, inverse)
                sum_inverses += inverse
            for index in class_indices:
                odds = load(gradients, index, ROW_LANES)
                inverse = load(hessians, index, ROW_LANES)
                increasing_part = odds * (sum_inverses - inverse)
                decreasing_part = inverse * (sum_odds - odds)
                store(gradients, index, _apply_weight(increasing_part - decreasing_part, weight))
                store(hessians, index, _apply_weight(increasing_part + decreasing_part, weight))
                value += increasing_part
        if compute_value:
            total += widen(_apply_weight(value, weight))
    return sum_lanes(total)


@kernel
def compute_gradients_hessians(
    loss_code: int,
    parameters: np.ndarray,
    secant_fraction: float,
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    compute_value: bool,
) -> float:
    """Write the weighted gradients and diagonal hessians, and return the weighted sum of the loss.

    The arrays are (outputs, rows) and of one float type, with a multiple of `ROW_LANES` rows.
    `weights` may have a single row for all outputs, and a weight of 0 always gives zeros.
    `parameters` holds each output's epsilon, power or quantile level in float64.

    Where a loss is linear, the hessian is `secant_fraction` times the secant slope; 1 makes a step
    safe without a line search. The returned sum is 0 unless `compute_value` is true.
    """
    arguments = (
        parameters,
        secant_fraction,
        scores,
        targets,
        weights,
        gradients,
        hessians,
        compute_value,
    )
    if loss_code == SQUARED:
        return _evaluate_squared(*arguments)
    if loss_code == HUBER:
        return _evaluate_huber(*arguments)
    if loss_code == EPSILON_INSENSITIVE:
        return _evaluate_epsilon_insensitive(*arguments)
    if loss_code == LOG:
        return _evaluate_log_loss(*arguments)
    if loss_code == EXPONENTIAL:
        return _evaluate_exponential(*arguments)
    if loss_code == POISSON:
        return _evaluate_poisson(*arguments)
    if loss_code == GAMMA:
        return _evaluate_gamma(*arguments)
    if loss_code == TWEEDIE:
        return _evaluate_tweedie(*arguments)
    if loss_code == PINBALL:
        return _evaluate_pinball(*arguments)
    is_log_loss = loss_code == MULTICLASS_LOG
    return _evaluate_multiclass(
        is_log_loss, scores, targets, weights, gradients, hessians, compute_value
    )
