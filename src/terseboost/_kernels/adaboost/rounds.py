"""The decisions and the scalar arithmetic of a boosting round.

`Booster` calls these kernels between the backend's operations, and `boost_products` calls them
without returning to Python. Both therefore give the same model.
"""

import math

import numpy as np

from ..jit import kernel

# Each output's absolute values sum to about this at most, so that no int32 sum overflows.
FIXED_POINT_SCALE = 2.0**30
MAX_EDGE = 1 - 1e-6  # a term with this edge counts as perfect
_TIE_TOLERANCE = 2.0**-22  # relative to the total weight: a few float32 rounding errors
# Weight trimming: the search skips a row whose weight, relative to the mean, is below both limits.
_TRIM_THRESHOLD_PER_EDGE = 4.0  # times the last round's edge
_MAX_TRIM_THRESHOLD = 0.4

# Fields of a booster's `state`. Edges are relative to the total weight.
LEARNING_RATE = 0
EFFECTIVE_ROW_COUNT = 1
NULL_EDGE = 2  # the largest edge that noise would give
IS_RESTART_SCHEDULED = 3  # for the next round
TOTAL_WEIGHT = 4  # in fixed point
LAST_EDGE = 5
LOSS = 6
N_STATE_FIELDS = 7

# Fields of a product search's `cursor`.
PRODUCT_EDGE = 0
NEXT_FACTOR = 1  # the index of the factor to refit, or CONVERGED
N_CONVERGED = 2
CONSTANTS_CONVERGED = 3
N_CURSOR_FIELDS = 4
CONVERGED = -1


@kernel
def start_product(cursor: np.ndarray, first_factor: int, tolerance: int) -> None:
    cursor[PRODUCT_EDGE] = -1 - tolerance
    cursor[NEXT_FACTOR] = first_factor
    cursor[N_CONVERGED] = cursor[CONSTANTS_CONVERGED] = 0


@kernel
def advance_product(
    cursor: np.ndarray,
    has_test: np.ndarray,
    test_edge: int,
    constant_edge: int,
    tolerance: int,
    stop_early: bool,
) -> bool:
    """Return whether to replace factor `cursor[NEXT_FACTOR]`, and move on to the next one.

    The edges are those of the product with the best test, and with a constant, as that factor.
    `has_test` is false for a constant factor, and is updated for the replacement.
    """
    factor = cursor[NEXT_FACTOR]
    beats_constant = test_edge > constant_edge + tolerance
    edge = test_edge if beats_constant else constant_edge
    is_redundant = not beats_constant and has_test[factor] and edge >= cursor[PRODUCT_EDGE]
    is_replaced = edge > cursor[PRODUCT_EDGE] + tolerance or is_redundant
    if is_replaced:
        has_test[factor] = beats_constant
        cursor[PRODUCT_EDGE] = edge
        cursor[N_CONVERGED] = cursor[CONSTANTS_CONVERGED] = 0
    if not has_test[factor]:
        cursor[CONSTANTS_CONVERGED] = 1
    cursor[NEXT_FACTOR] = CONVERGED
    while is_replaced or not stop_early:
        cursor[N_CONVERGED] += 1
        if cursor[N_CONVERGED] == has_test.size:
            break
        factor = (factor + 1) % has_test.size
        # All constant factors have the same virtual labels, so one search covers them all.
        if has_test[factor] or not cursor[CONSTANTS_CONVERGED]:
            cursor[NEXT_FACTOR] = factor
            break
    return is_replaced


@kernel
def compute_tolerance(state: np.ndarray) -> int:
    """Return the difference in fixed point within which edges tie."""
    return int(_TIE_TOLERANCE * state[TOTAL_WEIGHT])


@kernel
def is_edge_biased(edge: int, trimmed_edge: int, tolerance: int) -> bool:
    """Return whether the `edge` on all rows is too far below that on the high-weight rows."""
    return edge <= tolerance or 2 * edge <= trimmed_edge


@kernel
def should_restart(state: np.ndarray, edge: int) -> bool:
    """Return whether to try random restarts, which requires an `edge` at the noise level.

    They run when scheduled, and right after a round with a significant edge.
    """
    relative_edge = edge / state[TOTAL_WEIGHT]
    has_dropped = state[LAST_EDGE] > max(state[NULL_EDGE], 2 * relative_edge)
    is_scheduled = state[IS_RESTART_SCHEDULED] > 0
    return bool(relative_edge < state[NULL_EDGE] and (is_scheduled or has_dropped))


@kernel
def compute_alpha(state: np.ndarray, edge: int, total_weight: int) -> float:
    return float(state[LEARNING_RATE] * math.atanh(min(edge / total_weight, MAX_EDGE)))


@kernel
def record_round(
    state: np.ndarray, alpha: float, edge: int, total_weight: int, max_output_weight: int
) -> tuple[float, float, float]:
    """Update `state`, and return the last three arguments of `EdgeRows.reweight`.

    Their multipliers make the weights fill the fixed-point range.
    """
    error_weight = (total_weight - edge) / 2
    decay = math.exp(-2 * alpha)  # of correct votes relative to wrong ones, so no weight grows
    remaining_weight = error_weight + decay * (total_weight - error_weight)
    max_weight = float(max_output_weight)
    max_weight_bound = decay * max_weight + (1 - decay) * min(error_weight, max_weight)
    max_rounding_error = state[EFFECTIVE_ROW_COUNT] / 2
    scale = FIXED_POINT_SCALE / (max_weight_bound + max_rounding_error)
    relative_edge = min(edge / total_weight, MAX_EDGE)
    state[TOTAL_WEIGHT] = remaining_weight * scale
    state[LAST_EDGE] = relative_edge
    state[LOSS] = state[LOSS] * math.exp(alpha) * remaining_weight / total_weight
    state[IS_RESTART_SCHEDULED] = 0
    relative_threshold = min(_TRIM_THRESHOLD_PER_EDGE * relative_edge, _MAX_TRIM_THRESHOLD)
    trim_threshold = relative_threshold * state[TOTAL_WEIGHT] / state[EFFECTIVE_ROW_COUNT]
    return decay * scale, scale, trim_threshold
