"""Duchi and Singer's GradBoost and AdaBoost updates, which minimize an upper bound on the loss.

In their notation, `step_scale` is a, `mu_plus` is μ⁺, `mu_minus` is μ⁻ and `strength` is λ.
"""

import math

import numpy as np

from ..jit import helper, kernel
from ..losses import ROW_LANES, compute_gradients_hessians
from .penalties import L1, L1_LINF, apply_prox, compute_block_penalty

_EPSILON = 1e-300  # keeps a step finite when `mu_plus` or `mu_minus` is 0


@helper
def _solve_adaboost_l1(
    weight: float, mu_plus: float, mu_minus: float, step_scale: float, strength: float
) -> float:
    """Return the weight that minimizes AdaBoost's bound plus an L1 penalty, in closed form."""
    slope_at_zero = _compute_negative_slope(0.0, weight, mu_plus, mu_minus, step_scale)
    if abs(slope_at_zero) <= strength:
        return 0.0
    root = strength + math.sqrt(strength * strength + 4 * mu_plus * mu_minus) + _EPSILON
    if slope_at_zero > 0:
        return weight + step_scale * math.log(2 * mu_plus / root)
    return weight - step_scale * math.log(2 * mu_minus / root)


@helper
def _compute_negative_slope(
    new_weight: float, weight: float, mu_plus: float, mu_minus: float, step_scale: float
) -> float:
    """Return the negative derivative of AdaBoost's bound at `new_weight`."""
    exponent = (weight - new_weight) / step_scale
    exponent = exponent if abs(exponent) < 600 else math.copysign(600.0, exponent)
    return mu_plus * math.exp(exponent) - mu_minus * math.exp(-exponent)


@helper
def _solve_adaboost_linf(
    weights: np.ndarray,
    mu_plus: np.ndarray,
    mu_minus: np.ndarray,
    step_scale: float,
    strength: float,
    new_weights: np.ndarray,
) -> None:
    """Minimize AdaBoost's bound plus an L∞ penalty, by bisection on the group's norm."""
    low = high = 0.0
    for i in range(new_weights.size):
        new_weights[i] = weights[i] + step_scale / 2 * math.log(mu_plus[i] / mu_minus[i])
        high = abs(new_weights[i]) if abs(new_weights[i]) > high else high
    for iteration in range(64):  # iteration 0 tests whether the whole group becomes zero
        clip_limit = (low + high) / 2 if iteration else 0.0
        total_slope = 0.0
        for i in range(new_weights.size):
            if abs(new_weights[i]) > clip_limit:
                total_slope += abs(
                    _compute_negative_slope(
                        math.copysign(clip_limit, new_weights[i]),
                        weights[i],
                        mu_plus[i],
                        mu_minus[i],
                        step_scale,
                    )
                )
        if total_slope > strength:
            low = clip_limit
        else:
            high = clip_limit
        if low == high:
            break
    for i in range(new_weights.size):
        new_weights[i] = (
            new_weights[i]
            if abs(new_weights[i]) < high
            else math.copysign(high, new_weights[i]) + 0.0
        )


@helper
def _solve_adaboost_l2(
    penalty: int,
    weights: np.ndarray,
    mu_plus: np.ndarray,
    mu_minus: np.ndarray,
    step_scale: float,
    strength: float,
    n_outputs: int,
    new_weights: np.ndarray,
    curvature: np.ndarray,
) -> None:
    """Decrease AdaBoost's bound plus an L2 norm penalty, by a proximal step with backtracking."""
    for doubling in range(60):
        for i in range(new_weights.size):
            curvature[i] = (mu_plus[i] + mu_minus[i]) / step_scale * 2.0**doubling + 1e-100
            new_weights[i] = curvature[i] * weights[i] + mu_plus[i] - mu_minus[i]
        apply_prox(penalty, new_weights, curvature, strength, n_outputs)
        bound_change = compute_block_penalty(
            penalty, new_weights, n_outputs
        ) - compute_block_penalty(penalty, weights, n_outputs)
        bound_change *= strength
        for i in range(new_weights.size):
            change = (new_weights[i] - weights[i]) / step_scale
            bound_change += step_scale * (
                mu_plus[i] * math.expm1(-change) + mu_minus[i] * math.expm1(change)
            )
        if bound_change <= 1e-18:
            return


@helper
def _update_gradient(
    loss_code: int,
    parameters: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    gradient: np.ndarray,
    block: np.ndarray,
) -> None:
    """Recompute `gradient` at `rows`.

    `scores`, `targets` and `gradient` are (rows, outputs). `block` is scratch of shape (5, outputs,
    `ROW_LANES`).
    """
    for batch_start in range(0, rows.size, ROW_LANES):
        batch_rows = rows[batch_start : batch_start + ROW_LANES]
        for k in range(scores.shape[1]):
            column = k if weights.shape[1] > 1 else 0
            for lane in range(batch_rows.size):
                row = np.uint32(batch_rows[lane])
                block[0, k, lane] = scores[row, k]
                block[1, k, lane] = targets[row, k]
                block[2, k, lane] = weights[row, column]
        compute_gradients_hessians(
            loss_code, parameters, 0.0, block[0], block[1], block[2], block[3], block[4], False
        )
        for k in range(scores.shape[1]):
            for lane in range(batch_rows.size):
                gradient[np.uint32(batch_rows[lane]), k] = block[3, k, lane]


@kernel
def sweep_groups(
    use_adaboost: bool,
    hessian_bound: float,
    is_multiclass: bool,
    loss_code: int,
    parameters: np.ndarray,
    penalty: int,
    group_start: np.ndarray,
    overlap: np.ndarray,
    strengths: np.ndarray,
    weights: np.ndarray,
    indptr: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
    targets: np.ndarray,
    row_weights: np.ndarray,
    gradient: np.ndarray,
    block: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Update each group of a CSC matrix once, and keep `scores` and `gradient` up to date.

    `hessian_bound` is GradBoost's bound on the curvature, 1 / c. `overlap` is each group's maximum
    number of nonzero columns in a row. `block` is scratch for `_update_gradient`, and `scratch` is
    (4, largest block size).
    """
    n_outputs = scores.shape[1]
    for group in range(strengths.size):
        first_column = group_start[group]
        width = group_start[group + 1] - group_start[group]
        strength = strengths[group]
        block_size = width * n_outputs
        group_weights = weights[first_column * n_outputs : first_column * n_outputs + block_size]
        mu_plus = scratch[0, :block_size]
        mu_minus = scratch[1, :block_size]
        curvature = scratch[2, :block_size]
        new_weights = scratch[3, :block_size]
        max_abs_value = _EPSILON
        for j in range(width):
            for k in range(n_outputs):
                positive_sum = negative_sum = squares = _EPSILON
                for entry in range(indptr[first_column + j], indptr[first_column + j + 1]):
                    x = values[entry]
                    row = rows[entry]
                    correlation = -x * gradient[row, k]
                    if correlation > 0:
                        positive_sum += correlation
                    else:
                        negative_sum -= correlation
                    squares += x * x * row_weights[row, k if row_weights.shape[1] > 1 else 0]
                    max_abs_value = abs(x) if abs(x) > max_abs_value else max_abs_value
                i = j * n_outputs + k
                mu_plus[i] = positive_sum
                mu_minus[i] = negative_sum
                curvature[i] = hessian_bound * overlap[group] * squares + 1e-100

        step_scale = 1 / (max_abs_value * overlap[group] * (2 if is_multiclass else 1))
        if not use_adaboost:
            for i in range(block_size):
                new_weights[i] = curvature[i] * group_weights[i] + mu_plus[i] - mu_minus[i]
            apply_prox(penalty, new_weights, curvature, strength, n_outputs)
        elif block_size == 1 or strength == 0 or (width == 1 and penalty == L1):
            for i in range(block_size):
                new_weights[i] = _solve_adaboost_l1(
                    group_weights[i], mu_plus[i], mu_minus[i], step_scale, strength
                )
        elif penalty == L1_LINF:
            _solve_adaboost_linf(
                group_weights, mu_plus, mu_minus, step_scale, strength, new_weights
            )
        else:
            _solve_adaboost_l2(
                penalty,
                group_weights,
                mu_plus,
                mu_minus,
                step_scale,
                strength,
                n_outputs,
                new_weights,
                curvature,
            )

        has_changed = False
        for j in range(width):
            for k in range(n_outputs):
                change = new_weights[j * n_outputs + k] - group_weights[j * n_outputs + k]
                group_weights[j * n_outputs + k] = new_weights[j * n_outputs + k]
                if change != 0:
                    has_changed = True
                    for entry in range(indptr[first_column + j], indptr[first_column + j + 1]):
                        scores[rows[entry], k] += change * values[entry]
        if has_changed:
            affected_rows = rows[indptr[first_column] : indptr[first_column + width]]
            _update_gradient(
                loss_code, parameters, affected_rows, scores, targets, row_weights, gradient, block
            )
