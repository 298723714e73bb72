"""Boosting steps. Each samples rows and columns, finds a term, and takes a Newton step on it."""

import math
from typing import NamedTuple

import numpy as np

from ..jit import helper
from ..losses import compute_gradients_hessians
from ..vectors import load, load_int, select, splat, store
from .array_ops import LANES, dot, fill, find_nonzero
from .binned_data import COLUMN, N_CONDITIONS, add_steps, get_required_sign, multiply_conditions
from .histograms import assign_slots
from .term_search import (
    CATEGORY_PENALTY,
    CONDITION_PENALTY,
    MIN_CATEGORY_GAIN,
    MIN_GAIN_RATIO,
    RESTART_COLUMN,
    RIDGE,
    SearchContext,
    copy_condition,
    draw_uniform,
    find_term,
    load_term,
    refit_conditions,
    score_columns,
    try_as_product,
)

_CACHED_ROWS = 128  # rows whose channels fit in the cache together
_INITIAL_RESTARTS = 32  # random restarts in step 0
_RESTART_INTERVAL = 8  # steps between later random restarts


class BoostingRows(NamedTuple):
    """The per-row arrays of a boosting run.

    The first five are (outputs, rows), except that `weights` may be (1, rows).
    """

    scores: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray
    inverse_counts: np.ndarray  # (rows,): 1 / the independent rows that a row represents, or 0
    uniform_draws: np.ndarray  # longer than the row count
    row_scratch: np.ndarray  # (3, rows)
    derivative_sums: np.ndarray  # float64 (2, outputs): of the gradients and of the hessians
    output_scratch: np.ndarray  # float32 (2, outputs)


class BoostingParams(NamedTuple):
    """Boosting hyperparameters.

    The last three are in units of the *null gain*: the expected gain of an uninformative term on
    one output. The last four are copied to `SearchContext.params`.
    """

    loss: int
    learning_rate: float
    max_step: float
    ridge: float  # in units of summed hessians
    max_sampled_rows: float  # an upper bound on the expected row count of a search
    feature_fraction: float
    min_gain_ratio: float
    condition_penalty: float
    min_category_gain: float
    category_penalty: float


@helper
def _sample_rows(search: SearchContext, rows: BoostingRows, params: BoostingParams) -> float:
    """Importance-sample rows by their derivatives, write their channels, and return the null gain.

    A row's outputs share their mean hessian, and the gradients are rescaled to compensate. Also
    sets `rows.derivative_sums` and the regularization in `search.params`.
    """
    gradients = rows.gradients
    hessians = rows.hessians
    n_outputs, n_rows = rows.scores.shape
    n_blocks = n_rows // LANES
    ones = rows.row_scratch[0]
    shared_hessians = rows.row_scratch[1]
    gradient_norms = rows.row_scratch[2]
    sums = rows.derivative_sums
    scales = rows.output_scratch[0]
    means = rows.output_scratch[1]
    node = search.node
    fill(ones, 1.0)
    sum_hessians = 0.0
    for output in range(n_outputs):
        sums[0, output] = dot(gradients[output], ones)
        sums[1, output] = dot(hessians[output], ones) + 1e-20
        sum_hessians += sums[1, output] / n_outputs
    ridge = params.ridge
    zero = splat(0, np.float32, LANES)
    output_fraction = splat(1 / n_outputs, np.float32, LANES)
    for output in range(n_outputs):
        scales[output] = math.sqrt((sum_hessians + ridge) / (sums[1, output] + ridge))
        scale = scales[output]
        for block in range(n_blocks):
            index = output * n_blocks + block
            hessian = load(hessians, index, LANES)
            gradient = abs(load(gradients, index, LANES)) * scale
            partial_hessian = load(shared_hessians, block, LANES) if output else zero
            store(shared_hessians, block, partial_hessian + hessian * output_fraction)
            partial_norm = load(gradient_norms, block, LANES) if output else zero
            store(gradient_norms, block, partial_norm + gradient)

    # Half of the sample is drawn in proportion to the gradients, and half to the hessians.
    gradient_rate = params.max_sampled_rows / 2 / (dot(gradient_norms, ones) + 1e-20)
    hessian_rate = params.max_sampled_rows / 2 / sum_hessians
    is_sampled = node.is_sampled
    importance_weights = gradient_norms  # overwrites it, block by block
    # A random offset into one fixed sequence is much faster than drawing for every row.
    draws_offset = int(draw_uniform(search.state) * (rows.uniform_draws.size - n_rows))
    draws = rows.uniform_draws[draws_offset:]
    for block in range(n_blocks):
        hessian = load(shared_hessians, block, LANES)
        probability = load(gradient_norms, block, LANES) * gradient_rate + hessian * hessian_rate
        is_drawn = load(draws, block, LANES) < probability
        importance = select(is_drawn, select(probability < 1, 1 / probability, 1), zero)
        store(is_sampled, block, select(is_drawn, zero + 1, zero))
        store(importance_weights, block, importance)
        store(shared_hessians, block, hessian * importance)

    # Channel 1 is the constant basis column with norm 1, and the gradients are centered.
    sampled_indices = node.rows
    channels = node.channels
    width = channels.shape[1]
    inverse_counts = rows.inverse_counts
    n_sampled = find_nonzero(is_sampled, sampled_indices)
    sampled_hessian = dot(shared_hessians, ones) + 1e-20
    basis_value = np.float32(1 / math.sqrt(sampled_hessian))
    scaled_gradients = ones  # both buffers are free to be overwritten
    per_count_gradients = node.parent_values
    sum_squares = 0.0
    for output in range(n_outputs):
        output_gradients = gradients[output]
        scale = scales[output]
        for block in range(n_blocks):
            value = (
                load(output_gradients, block, LANES)
                * load(importance_weights, block, LANES)
                * scale
            )
            store(scaled_gradients, block, value)
            store(per_count_gradients, block, value * load(inverse_counts, block, LANES))
        sum_squares += dot(scaled_gradients, per_count_gradients)
        means[output] = dot(scaled_gradients, is_sampled) / sampled_hessian
    for start in range(0, n_sampled, _CACHED_ROWS):
        stop = start + _CACHED_ROWS
        batch = range(start, stop if stop < n_sampled else n_sampled)
        for output in range(n_outputs):
            output_gradients = gradients[output]
            scale = scales[output]
            mean = means[output]
            for index in batch:
                row = load_int(sampled_indices, index)
                row_hessian = load(shared_hessians, row, 1)
                row_gradient = load(output_gradients, row, 1) * load(importance_weights, row, 1)
                store(channels, row * width + 2 + output, row_gradient * scale - row_hessian * mean)
                if not output:
                    store(channels, row * width, row_hessian)
                    store(channels, row * width + 1, row_hessian * basis_value)

    null_gain = sum_squares / sampled_hessian / n_outputs
    search_params = search.params
    search_params[RIDGE] = ridge
    search_params[MIN_GAIN_RATIO] = params.min_gain_ratio
    search_params[CONDITION_PENALTY] = params.condition_penalty * null_gain
    search_params[MIN_CATEGORY_GAIN] = params.min_category_gain * null_gain
    search_params[CATEGORY_PENALTY] = params.category_penalty * null_gain
    return null_gain


@helper
def _sample_columns(search: SearchContext, columns: np.ndarray, fraction: float) -> None:
    """Activate a random `fraction` of `columns`, at least one, preserving their order."""
    n_requested = max(1, int(fraction * len(columns) + draw_uniform(search.state)))
    n_selected = np.int64(0)
    for index in range(len(columns)):
        if draw_uniform(search.state) * (len(columns) - index) < n_requested - n_selected:
            search.coarse_layout.columns[n_selected] = columns[index]
            n_selected += 1
    assign_slots(search.coarse_data, search.coarse_layout, n_selected)


@helper
def _find_term_with_restarts(
    search: SearchContext,
    params: BoostingParams,
    columns: np.ndarray,
    step: int,
    significant_gain: float,
    term: np.ndarray,
) -> None:
    """Find `term`, and leave its conditions' values in `search.node.condition_values`.

    No single condition of an XOR has any gain. So if the greedy gain is at most
    `significant_gain`, some steps also restart from random columns. A column whose restart wins
    is tried again in the next step.
    """
    state = search.state
    candidate = search.candidate_term
    restart_column = state[RESTART_COLUMN]
    is_retry = restart_column >= 0
    _sample_columns(search, columns, 1.0 if step == 0 or is_retry else params.feature_fraction)
    gain = find_term(search, term, np.int64(-1))
    n_restarts = 0
    if is_retry:
        n_restarts = 1
    elif gain <= significant_gain:
        if step == 0:
            n_restarts = min(_INITIAL_RESTARTS, len(columns))
        elif step % _RESTART_INTERVAL == 0:
            n_restarts = 1
    state[RESTART_COLUMN] = -1
    offset = int(draw_uniform(state) * len(columns))
    min_gain = 0.0 if is_retry else significant_gain
    allows_interactions = len(term) > 2
    for restart in range(n_restarts if allows_interactions else 0):
        start_column = restart_column if is_retry else columns[(offset + restart) % len(columns)]
        candidate_gain = find_term(search, candidate, start_column)
        if candidate[-1, N_CONDITIONS] > 1 and candidate_gain > max(gain, min_gain):
            candidate_gain = try_as_product(search, candidate, candidate_gain)
            gain = refit_conditions(search, candidate, candidate_gain)
            state[RESTART_COLUMN] = start_column
            for index in range(len(term)):
                copy_condition(candidate[index], term[index])
    if n_restarts:
        load_term(search, term)


@helper
def _compute_newton_step(
    rows: BoostingRows, params: BoostingParams, sign: int, weights: np.ndarray, offsets: np.ndarray
) -> None:
    """Write a clipped, shrunken Newton step: the term's `weights` and the intercept's `offsets`.

    The term's values are in `rows.row_scratch[0]`. A weight opposite to `sign` becomes 0.
    """
    values = rows.row_scratch[0]
    squares = rows.row_scratch[1]
    for block in range(values.size // LANES):
        store(squares, block, load(values, block, LANES) * load(values, block, LANES))
    max_step = params.max_step
    ridge = params.ridge
    for output in range(len(weights)):
        sum_gradients = rows.derivative_sums[0, output]
        sum_hessians = rows.derivative_sums[1, output]
        mean = dot(values, rows.hessians[output]) / sum_hessians
        variance = abs(dot(squares, rows.hessians[output]) - mean * mean * sum_hessians)
        weight = (mean * sum_gradients - dot(values, rows.gradients[output])) / (variance + ridge)
        weight = 0.0 if weight * sign < 0 else min(max(weight, -max_step), max_step)
        intercept_step = min(max(-sum_gradients / (sum_hessians + ridge), -max_step), max_step)
        weights[output] = params.learning_rate * weight
        offsets[output] = params.learning_rate * (intercept_step - weight * mean)


@helper
def run_boosting_steps(
    search: SearchContext,
    rows: BoostingRows,
    params: BoostingParams,
    loss_parameters: np.ndarray,
    columns: np.ndarray,
    first_step: int,
    terms: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """Run `len(terms)` boosting steps on the sorted `columns`, updating `rows.scores`.

    Each step writes its term to `terms`, with no conditions if it finds none, and its weights and
    intercept offsets to `coefficients` (terms, 2, outputs). If `terms` is empty, this only fills
    `search.column_gains`, for all columns.
    """
    log_n_candidates = math.log(LANES * LANES * len(search.data.columns))
    for step in range(max(len(terms), 1)):
        compute_gradients_hessians(
            params.loss,
            loss_parameters,
            1.0,
            rows.scores,
            rows.targets,
            rows.weights,
            rows.gradients,
            rows.hessians,
            np.bool_(False),
        )
        null_gain = _sample_rows(search, rows, params)
        if not len(terms):
            score_columns(search)
            return
        term = terms[step]
        values = rows.row_scratch[0]
        significant_gain = null_gain * (len(rows.scores) + 5 * log_n_candidates)
        _find_term_with_restarts(search, params, columns, first_step + step, significant_gain, term)
        for index in range(term[-1, N_CONDITIONS]):
            search.gain_multipliers[term[index, COLUMN]] = 1
        multiply_conditions(term, np.int64(-1), search.node.condition_values, values[:0], values)
        if not term[-1, N_CONDITIONS]:
            fill(values, 0.0)
        sign = get_required_sign(search.data.columns, term, np.int64(-1))
        _compute_newton_step(rows, params, sign, coefficients[step, 0], coefficients[step, 1])
        add_steps(rows.row_scratch[:1], coefficients[step : step + 1], rows.scores)
