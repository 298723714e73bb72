"""Block coordinate descent on a quadratic model of the loss.

The intercept is re-optimized after each step, so uncentered columns do not slow convergence.
`weights` and `curvature` are flat (columns, outputs). `scratch` is as long as the largest block.
Descent stops after `max_epochs`, or once no step changes a gradient by more than `tolerance`.
"""

import numpy as np

from ..jit import helper, kernel, lane_kernel
from ..vectors import load, load_int, splat, store, widen
from .penalties import apply_prox, compute_block_penalty

_FULL_EPOCH_INTERVAL = 4  # the other epochs visit only the nonzero groups


@helper
def _update_group(
    penalty: int,
    strength: float,
    weights: np.ndarray,
    curvature: np.ndarray,
    offset: int,
    n_outputs: int,
    block: np.ndarray,
) -> float:
    """Take a proximal step on the group whose weights start at `offset`.

    `block` holds the group's gradient on entry and its weight change on return. Returns the largest
    absolute change times its curvature, which measures the optimality violation.
    """
    for i in range(block.size):
        block[i] = curvature[offset + i] * weights[offset + i] - block[i]
    apply_prox(penalty, block, curvature[offset : offset + block.size], strength, n_outputs)
    max_violation = 0.0
    for i in range(block.size):
        new_weight = block[i]
        block[i] = new_weight - weights[offset + i]
        weights[offset + i] = new_weight
        violation = abs(block[i]) * curvature[offset + i]
        max_violation = violation if violation > max_violation else max_violation
    return max_violation


@kernel
def update_all_groups(
    penalty: int,
    group_start: np.ndarray,
    strengths: np.ndarray,
    weights: np.ndarray,
    curvature: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Take a proximal step on all groups at once, and return the largest violation.

    `gradient` is flat (columns, outputs), and is overwritten.
    """
    n_outputs = weights.size // max(group_start[-1], 1)
    max_violation = 0.0
    for group in range(strengths.size):
        offset = group_start[group] * n_outputs
        stop = group_start[group + 1] * n_outputs
        violation = _update_group(
            penalty, strengths[group], weights, curvature, offset, n_outputs, gradient[offset:stop]
        )
        max_violation = violation if violation > max_violation else max_violation
    return max_violation


@kernel
def descend_on_gram(
    penalty: int,
    group_start: np.ndarray,
    strengths: np.ndarray,
    weights: np.ndarray,
    curvature: np.ndarray,
    gram: np.ndarray,
    gradient: np.ndarray,
    tolerance: float,
    max_epochs: int,
    scratch: np.ndarray,
    previous: np.ndarray,
) -> None:
    """Run coordinate descent on a Gram matrix, with Nesterov momentum between epochs.

    The momentum restarts when the objective increases. `gradient` is flat (outputs, columns).
    `gram` is (1 or outputs, columns, columns) or, if it includes the curvature between outputs,
    (outputs, columns, outputs * columns). `previous` is (2, weights) of zeros, and stores the
    previous epoch's weights and gradient.
    """
    n_columns, n_coupled = gram.shape[1:]
    n_outputs = weights.size // max(n_columns, 1)
    momentum_steps = 0
    previous_penalty = 0.0
    for epoch in range(max_epochs):
        max_violation = new_penalty = 0.0
        for group in range(strengths.size):
            first_column = group_start[group]
            width = group_start[group + 1] - group_start[group]
            block = scratch[: width * n_outputs]
            offset = first_column * n_outputs
            for j in range(width):
                for k in range(n_outputs):
                    block[j * n_outputs + k] = gradient[k * n_columns + first_column + j]
            violation = _update_group(
                penalty, strengths[group], weights, curvature, offset, n_outputs, block
            )
            max_violation = violation if violation > max_violation else max_violation
            group_weights = weights[offset : offset + block.size]
            new_penalty += strengths[group] * compute_block_penalty(
                penalty, group_weights, n_outputs
            )
            for j in range(width):
                for k in range(n_outputs):
                    change = block[j * n_outputs + k]
                    if change != 0:
                        gram_row = gram[k if gram.shape[0] > 1 else 0, first_column + j]
                        coupled_gradient = gradient[
                            k * n_columns if n_coupled == n_columns else 0 :
                        ]
                        for other in range(n_coupled):
                            coupled_gradient[other] += change * gram_row[other]
        if max_violation <= tolerance:
            break
        objective_change = new_penalty - previous_penalty
        for j in range(n_columns if momentum_steps > 1 else 0):
            for k in range(n_outputs):
                i = j * n_outputs + k
                gradient_index = k * n_columns + j
                objective_change += (
                    (gradient[gradient_index] + previous[1, gradient_index])
                    * (weights[i] - previous[0, i])
                    / 2
                )
        if momentum_steps > 1 and objective_change > 0:
            momentum_steps = 1
            for i in range(weights.size):
                weights[i] = previous[0, i]
                gradient[i] = previous[1, i]
            continue
        momentum = momentum_steps / (momentum_steps + 3) if epoch + 1 < max_epochs else 0.0
        momentum_steps = momentum_steps + 1
        previous_penalty = new_penalty
        for i in range(weights.size):
            weight = weights[i]
            derivative = gradient[i]
            weights[i] += momentum * (weight - previous[0, i])
            gradient[i] += momentum * (derivative - previous[1, i])
            previous[0, i] = weight
            previous[1, i] = derivative


@lane_kernel
def compute_column_moments(
    lanes: int,
    indptr: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    row_state: np.ndarray,
    sums: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Write the hessian-weighted sums of x and x² for each CSC column.

    `sums` and `squares` are (columns, chunks, lanes). `row_state` is as in `descend_on_rows`.
    """
    n_chunks = row_state.shape[1]
    for column in range(indptr.size - 1):
        for chunk in range(n_chunks):
            first_moment = second_moment = splat(0, np.float64, lanes)
            for entry in range(indptr[column], indptr[column + 1]):
                x = splat(values[np.uint64(entry)], np.float64, lanes)
                index = 2 * (load_int(rows, entry) * n_chunks + chunk) + 1
                product = x * widen(load(row_state, index, lanes))
                first_moment += product
                second_moment += x * product
            store(sums, column * n_chunks + chunk, first_moment)
            store(squares, column * n_chunks + chunk, second_moment)


@lane_kernel
def descend_on_rows(
    lanes: int,
    penalty: int,
    group_start: np.ndarray,
    strengths: np.ndarray,
    weights: np.ndarray,
    curvature: np.ndarray,
    indptr: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
    row_state: np.ndarray,
    column_sums: np.ndarray,
    total_curvature: np.ndarray,
    intercept_change: np.ndarray,
    tolerance: float,
    max_epochs: int,
    scratch: np.ndarray,
    output_buffer: np.ndarray,
) -> None:
    """Run coordinate descent on a CSC matrix, in time proportional to its entry count.

    `gradient` (columns, outputs) is the initial gradient. `row_state` (rows, chunks, 2, lanes)
    holds the change in each row's gradient, excluding `intercept_change`, and the row's hessian.
    `output_buffer` is scratch for one row's outputs. `row_state`, `output_buffer` and `values` are
    float32, which limits the precision of the steps but not of the optimum.
    """
    n_chunks = row_state.shape[1]
    n_outputs = intercept_change.size
    is_full_epoch = True
    for epoch in range(max_epochs):
        max_violation = 0.0
        for group in range(strengths.size):
            first_column = group_start[group]
            width = group_start[group + 1] - group_start[group]
            block = scratch[: width * n_outputs]
            offset = first_column * n_outputs
            should_update = is_full_epoch
            for i in range(block.size):
                should_update |= weights[offset + i] != 0
            if not should_update:
                continue
            for j in range(width):
                for chunk in range(n_chunks):
                    total = splat(0, np.float32, lanes)
                    for entry in range(indptr[first_column + j], indptr[first_column + j + 1]):
                        x = values[np.uint64(entry)]
                        total += x * load(
                            row_state, 2 * (load_int(rows, entry) * n_chunks + chunk), lanes
                        )
                    store(output_buffer, chunk, total)
                for k in range(n_outputs):
                    change = (
                        output_buffer[k] + intercept_change[k] * column_sums[first_column + j, k]
                    )
                    block[j * n_outputs + k] = gradient[first_column + j, k] + change
            violation = _update_group(
                penalty, strengths[group], weights, curvature, offset, n_outputs, block
            )
            max_violation = violation if violation > max_violation else max_violation
            for j in range(width if violation > 0 else 0):
                for k in range(n_outputs):
                    output_buffer[k] = block[j * n_outputs + k]
                    intercept_change[k] -= (
                        output_buffer[k] * column_sums[first_column + j, k] / total_curvature[k]
                    )
                for chunk in range(n_chunks):
                    step = load(output_buffer, chunk, lanes)
                    for entry in range(indptr[first_column + j], indptr[first_column + j + 1]):
                        x = values[np.uint64(entry)]
                        index = 2 * (load_int(rows, entry) * n_chunks + chunk)
                        hessian = load(row_state, index + 1, lanes)
                        store(row_state, index, load(row_state, index, lanes) + x * step * hessian)
        if max_violation <= tolerance and (is_full_epoch or epoch == 1):
            break
        is_full_epoch = max_violation <= tolerance or (epoch + 1) % _FULL_EPOCH_INTERVAL == 0
