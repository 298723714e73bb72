"""Split search for AdaBoost.MH: build a histogram, scan it, and select the best column."""

from typing import Any

import numpy as np

from ..data.layout import (
    FEATURE,
    FIRST_COLUMN,
    FIRST_SLOT,
    HAS_MISSING,
    IS_NOMINAL,
    MOST_FREQUENT_BIN,
    N_BINS,
    TILE_WIDTH,
    TOTAL_SLOT,
    Layout,
)
from ..jit import helper, kernel, lane_kernel
from .histogram import add_rows, initialize_histogram
from .scan import compute_constant_edge, fit_indicator, scan_selectors, scan_stumps

# Rows of `column_results`.
EDGE = 0
SPLIT_INDEX = 1  # the result of `scan_stumps` or `scan_selectors`


def _search_tiles(
    lanes: int,
    layout_arrays: tuple[Any, ...],
    values: np.ndarray,
    repeats: np.ndarray,
    pool: np.ndarray,
    target: int,
    base: int,
    subtrahend: int,
    selected_rows: np.ndarray,
    negated_rows: np.ndarray,
    multiplier: int,
    use_indicators: bool,
    tolerance: int,
    column_results: np.ndarray,
    slot_signs: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
    first_tile: int,
    stop_tile: int,
) -> int:
    """Build and scan a histogram on a range of tiles, and return the constant classifier's edge.

    See `initialize_histogram` and `add_rows` for the histogram arguments. Writes each column's best
    test to `column_results` (2, columns), and the signs of indicators to `slot_signs`. `scratch`
    holds a uint32 array of `ROW_BUFFER_SIZE`, and an int64 array with two elements per bin of the
    largest column, plus `SCAN_LANES`.
    """
    layout = Layout(*layout_arrays)
    histogram = pool[target]
    columns = layout.columns
    row_buffer, edges = scratch
    for tile in range(first_tile, stop_tile):
        total_slot = layout.tiles[tile, TOTAL_SLOT]
        stop_slot = layout.tiles[tile + 1, TOTAL_SLOT]
        for chunk in range(histogram.shape[0]):
            initialize_histogram(pool, chunk, total_slot, stop_slot, target, base, subtrahend)
            add_rows(
                lanes,
                layout,
                tile,
                histogram[chunk],
                values,
                repeats,
                chunk,
                selected_rows,
                negated_rows,
                multiplier,
                row_buffer,
            )
        for column in range(layout.tiles[tile, FIRST_COLUMN], layout.tiles[tile + 1, FIRST_COLUMN]):
            first_slot = columns[column, FIRST_SLOT]
            n_bins = columns[column, N_BINS]
            has_missing = columns[column, HAS_MISSING]
            n_slots = n_bins + has_missing
            stride = TILE_WIDTH if column < layout.codes.shape[1] else 1
            if columns[column, IS_NOMINAL]:
                split_index = scan_selectors(
                    lanes, histogram, total_slot, first_slot, stride, n_slots, tolerance, edges
                )
            else:
                split_index = scan_stumps(
                    lanes,
                    histogram,
                    total_slot,
                    first_slot,
                    stride,
                    n_bins,
                    has_missing,
                    tolerance,
                    edges,
                )
            column_results[EDGE, column] = edges[split_index]
            column_results[SPLIT_INDEX, column] = split_index
            if columns[column, IS_NOMINAL] and use_indicators:
                mode_category = columns[column, MOST_FREQUENT_BIN]
                column_results[EDGE, column] = fit_indicator(
                    lanes,
                    histogram,
                    first_slot,
                    stride,
                    n_slots,
                    split_index,
                    mode_category,
                    tolerance,
                    edges,
                    slot_signs,
                )
    return compute_constant_edge(lanes, histogram, layout.tiles[first_tile, TOTAL_SLOT])


search_tiles = lane_kernel(_search_tiles)
search_tiles_inline = helper(_search_tiles)


@kernel
def find_best_column(
    columns: np.ndarray, column_results: np.ndarray, tolerance: int
) -> tuple[int, int, int]:
    """Return (column, split_index, edge) of the best column.

    Among edges within `tolerance` of the maximum, the lowest feature index wins.
    """
    edges = column_results[EDGE]
    best = 0
    for column in range(edges.size):
        if edges[column] > edges[best]:
            best = column
    min_tied_edge = edges[best] - tolerance
    for column in range(edges.size):
        if edges[column] >= min_tied_edge and columns[column, FEATURE] < columns[best, FEATURE]:
            best = column
    return best, column_results[SPLIT_INDEX, best], edges[best]


@kernel
def decode_split(
    layout_arrays: tuple[Any, ...],
    slot_signs: np.ndarray,
    cut_shifts: np.ndarray,
    use_indicators: bool,
    column: int,
    split_index: int,
    passes: np.ndarray,
) -> tuple[int, bool, int]:
    """Return (cut, whether missing values pass, length of `passes`) for a column's best test.

    A nominal test is written to `passes`, oriented as by `Bins.make_category_condition`. A cut
    is moved by its slot's element of `cut_shifts`.
    """
    layout = Layout(*layout_arrays)
    fields = layout.columns[column]
    n_bins = fields[N_BINS]
    stride = TILE_WIDTH if column < layout.codes.shape[1] else 1
    if not fields[IS_NOMINAL]:
        cut = split_index % n_bins
        return cut + cut_shifts[fields[FIRST_SLOT] + stride * cut], split_index < n_bins, 0
    n_slots = n_bins + fields[HAS_MISSING]
    for category in range(n_slots):
        sign = slot_signs[fields[FIRST_SLOT] + stride * category]
        passes[category] = sign > 0 if use_indicators else category == split_index
    missing_passes = passes[n_bins if fields[HAS_MISSING] else fields[MOST_FREQUENT_BIN]]
    for category in range(n_slots):
        passes[category] ^= missing_passes
    return 0, False, n_slots
