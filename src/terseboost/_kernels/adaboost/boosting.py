"""Consecutive rounds of products on one thread. On few rows, calls from Python would dominate."""

from typing import Any, NamedTuple

import numpy as np

from ..jit import helper, lane_kernel
from ..struct_pointer import as_struct_pointer
from .histogram import NO_HISTOGRAM
from .rounds import (
    CONVERGED,
    LAST_EDGE,
    LOSS,
    MAX_EDGE,
    NEXT_FACTOR,
    PRODUCT_EDGE,
    advance_product,
    compute_alpha,
    compute_tolerance,
    is_edge_biased,
    record_round,
    should_restart,
    start_product,
)
from .row_sets import find_failing_rows, plan_histogram
from .search import decode_split, find_best_column, search_tiles_inline
from .weights import sum_class_edges_inline, update_weights_inline

# Fields of `ProductRecords.tests`.
COLUMN = 0
CUT = 1
MISSING_PASSES = 2
N_PASSES = 3  # the number of elements of `passes` in use; 0 for a numeric column
N_TEST_FIELDS = 4


class Workspace(NamedTuple):
    """The arrays of `CpuEdgeRows`, and scratch memory for one round."""

    layout_arrays: tuple[Any, ...]
    bin_arrays: tuple[Any, ...]  # see `find_failing_rows`
    columns: np.ndarray
    values: np.ndarray
    repeats: np.ndarray
    all_rows: np.ndarray
    high_weight_rows: np.ndarray
    pool: np.ndarray
    negated: np.ndarray
    flipped: np.ndarray
    column_results: np.ndarray
    slot_signs: np.ndarray
    cut_shifts: np.ndarray
    search_scratch: tuple[np.ndarray, np.ndarray]
    use_indicators: bool
    cursor: np.ndarray
    failing_rows: np.ndarray  # (factors, words)
    class_edges: np.ndarray  # int32 (2, chunks * lanes)
    votes: np.ndarray  # float32 (1, chunks * lanes)
    row_weights: np.ndarray  # float32 (64,)


class ProductRecords(NamedTuple):
    """The results of consecutive rounds."""

    has_test: np.ndarray  # bool (rounds, factors); false for a constant factor
    tests: np.ndarray  # int64 (rounds, factors, fields)
    passes: np.ndarray  # bool (rounds, factors, slots of the largest nominal column)
    leaves: np.ndarray  # (rounds, 1, 2, words): the rows where the product is -1 and +1
    weights: np.ndarray  # (rounds, 1, outputs)
    edges: np.ndarray
    losses: np.ndarray


@helper
def _xor_rows(target: np.ndarray, rows: np.ndarray) -> None:
    for word in range(target.size):
        target[word] ^= rows[word]


@helper
def _find_product(
    lanes: int,
    space: Workspace,
    records: ProductRecords,
    index: int,
    active_rows: np.ndarray,
    tolerance: int,
    stop_early: bool,
) -> None:
    """Write the tests and leaves of round `index`, as `edge_search.find_product` finds them."""
    has_test = records.has_test[index]
    negative_rows = records.leaves[index, 0, 0]
    for factor in range(has_test.size):
        has_test[factor] = False
    for word in range(negative_rows.size):
        negative_rows[word] = 0
    start_product(space.cursor, np.int64(0), tolerance)
    n_cached = np.int64(0)
    while space.cursor[NEXT_FACTOR] != CONVERGED:
        factor = space.cursor[NEXT_FACTOR]
        failing_rows = space.failing_rows[factor]
        if has_test[factor]:
            _xor_rows(negative_rows, failing_rows)
        target, base, multiplier, _ = plan_histogram(
            space.negated, n_cached, negative_rows, active_rows, factor, space.flipped
        )
        n_cached = max(n_cached, target + 1)
        constant_edge = search_tiles_inline(
            lanes,
            space.layout_arrays,
            space.values,
            space.repeats,
            space.pool,
            target,
            base,
            np.int64(NO_HISTOGRAM),
            space.flipped,
            space.negated[target],
            multiplier,
            space.use_indicators,
            tolerance,
            space.column_results,
            space.slot_signs,
            space.search_scratch,
            np.int64(0),
            len(space.layout_arrays[1]) - 1,
        )
        column, split_index, edge = find_best_column(space.columns, space.column_results, tolerance)
        is_replaced = advance_product(
            space.cursor, has_test, edge, constant_edge, tolerance, stop_early
        )
        if is_replaced and has_test[factor]:
            test = records.tests[index, factor]
            passes = records.passes[index, factor]
            cut, missing_passes, n_passes = decode_split(
                space.layout_arrays,
                space.slot_signs,
                space.cut_shifts,
                space.use_indicators,
                column,
                split_index,
                passes,
            )
            test[COLUMN] = column
            test[CUT] = cut
            test[MISSING_PASSES] = missing_passes
            test[N_PASSES] = n_passes
            find_failing_rows(
                space.bin_arrays, column, cut, missing_passes, passes[:n_passes], failing_rows
            )
        if has_test[factor]:
            _xor_rows(negative_rows, failing_rows)
    for word in range(negative_rows.size):
        records.leaves[index, 0, 1, word] = space.all_rows[word] ^ negative_rows[word]


@helper
def _assign_votes(lanes: int, space: Workspace, leaves: np.ndarray) -> tuple[int, int, int]:
    """Write `space.votes`, and return the edge, the total weight and the largest output weight."""
    sums = space.class_edges
    for output in range(sums.shape[1]):
        sums[0, output] = sums[1, output] = 0
    sum_class_edges_inline(
        lanes, space.values, space.repeats, leaves, sums, np.int64(0), leaves.shape[2]
    )
    edge = total_weight = max_output_weight = 0
    for output in range(sums.shape[1]):
        space.votes[0, output] = 1 if sums[0, output] > 0 else -1
        edge += abs(sums[0, output])
        total_weight += sums[1, output]
        max_output_weight = max(max_output_weight, sums[1, output])
    return edge, total_weight, max_output_weight


@lane_kernel
def boost_products(
    lanes: int,
    workspace_fields: tuple[Any, ...],
    record_fields: tuple[Any, ...],
    state: np.ndarray,
    n_rounds: int,
    use_heuristics: bool,
    stop_early: bool,
) -> int:
    """Run up to `n_rounds`, and return their number.

    Stops after a perfect term, and before a round that has no edge or needs a second search.
    """
    space = as_struct_pointer(Workspace(*workspace_fields))
    records = as_struct_pointer(ProductRecords(*record_fields))
    active_rows = space.high_weight_rows if use_heuristics else space.all_rows
    for index in range(n_rounds):
        tolerance = compute_tolerance(state)
        _find_product(lanes, space, records, index, active_rows, tolerance, stop_early)
        leaves = records.leaves[index]
        edge, total_weight, max_output_weight = _assign_votes(lanes, space, leaves)
        if is_edge_biased(edge, space.cursor[PRODUCT_EDGE], tolerance):
            return index
        if use_heuristics and should_restart(state, edge):
            return index
        alpha = compute_alpha(state, edge, total_weight)
        correct_multiplier, incorrect_multiplier, trim_threshold = record_round(
            state, alpha, edge, total_weight, max_output_weight
        )
        update_weights_inline(
            lanes,
            space.values,
            leaves,
            space.votes,
            correct_multiplier,
            incorrect_multiplier,
            trim_threshold,
            space.high_weight_rows,
            space.row_weights,
            np.int64(0),
            leaves.shape[2],
        )
        for output in range(records.weights.shape[2]):
            records.weights[index, 0, output] = alpha * space.votes[0, output]
        records.edges[index] = state[LAST_EDGE]
        records.losses[index] = state[LOSS]
        if state[LAST_EDGE] >= MAX_EDGE:
            return index + 1
    return n_rounds
