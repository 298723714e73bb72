"""Construction of the fixed-point histogram of one tile."""

from typing import Any

import numpy as np

from ..data.layout import (
    FIRST_COLUMN,
    FIRST_SLOT,
    HAS_MISSING,
    N_BINS,
    TILE_WIDTH,
    TOTAL_SLOT,
    ZERO_BIN,
    Layout,
)
from ..jit import helper
from ..vectors import (
    count_bits,
    count_trailing_zeros,
    load,
    load_int,
    prefetch,
    round_to_int32,
    splat,
    store,
)

NO_HISTOGRAM = -1  # a pool index that denotes an all-zero histogram
_PREFETCH_DISTANCE = 3  # in 64-row words
ROW_BUFFER_SIZE = 1024
SLOT_ALIGNMENT = 16  # a tile's slot count is a multiple of this, so whole vectors copy it


@helper
def load_fixed_point(lanes: int, values: np.ndarray, index: int, repeats: int) -> Any:
    """Return vector `index` of `values`, rounded to int32 and multiplied by `repeats`.

    Rounding first makes an integer sample weight exactly equivalent to repeating the row.
    """
    return round_to_int32(load(values, index, lanes)) * splat(repeats, np.int32, lanes)


@helper
def _recover_zero_bins(lanes: int, layout: Layout, tile: int, histogram: np.ndarray) -> None:
    """Set each sparse column's zero bin to the tile's total minus the column's other bins."""
    for column in range(layout.tiles[tile, FIRST_COLUMN], layout.tiles[tile + 1, FIRST_COLUMN]):
        first_slot = layout.columns[column, FIRST_SLOT]
        stop_slot = (
            first_slot + layout.columns[column, N_BINS] + layout.columns[column, HAS_MISSING]
        )
        zero_slot = first_slot + layout.columns[column, ZERO_BIN]
        remainder = load(histogram, layout.tiles[tile, TOTAL_SLOT], lanes) + load(
            histogram, zero_slot, lanes
        )
        for slot in range(first_slot, stop_slot):
            remainder -= load(histogram, slot, lanes)
        store(histogram, zero_slot, remainder)


@helper
def _unpack_row_indices(bits: int, first_row: int, row_buffer: np.ndarray) -> int:
    """Write the row indices of one bitset word to `row_buffer`, and return their count."""
    count = count_bits(bits)
    n_written = 0
    while n_written < count:
        for i in range(8):  # writing up to 7 extra indices avoids most branch mispredictions
            row_buffer[np.uint64(n_written + i)] = first_row + count_trailing_zeros(
                bits | -(1 << 63)
            )
            bits &= bits - 1
        n_written += 8
    return count


@helper
def _add_to_slot(lanes: int, histogram: np.ndarray, slot: int, value: Any) -> None:
    store(histogram, slot, load(histogram, slot, lanes) + value)


@helper
def add_rows(
    lanes: int,
    layout: Layout,
    tile: int,
    histogram: np.ndarray,
    values: np.ndarray,
    repeats: np.ndarray,
    chunk: int,
    selected_rows: np.ndarray,
    negated_rows: np.ndarray,
    multiplier: int,
    row_buffer: np.ndarray,
) -> None:
    """Add `multiplier` times the values of `selected_rows` to one chunk of a histogram.

    Selected rows that are also in `negated_rows` are subtracted instead. `histogram` is (slots,
    lanes). `row_buffer` is scratch for `ROW_BUFFER_SIZE` row indices.
    """
    n_chunks = values.shape[1]
    total_slot = layout.tiles[tile, TOTAL_SLOT]
    first_column = layout.tiles[tile, FIRST_COLUMN]
    stop_column = layout.tiles[tile + 1, FIRST_COLUMN]
    interleaved = histogram[total_slot + 1 :]
    width = stop_column - first_column
    sparse_tile = tile - (layout.tiles.shape[0] - 1 - layout.row_start.shape[0])
    total = load(histogram, total_slot, lanes)
    count = np.int64(0)
    for word in range(selected_rows.size):
        count += _unpack_row_indices(selected_rows[word], 64 * word, row_buffer[count:])
        if count <= ROW_BUFFER_SIZE - 64 and word < selected_rows.size - 1:
            continue
        for i in range(count):
            row = row_buffer[i]
            row_multiplier = repeats[row] * (
                multiplier - 2 * multiplier * (negated_rows[row >> 6] >> (row & 63) & 1)
            )
            value = load_fixed_point(lanes, values, row * n_chunks + chunk, row_multiplier)
            total += value
            if sparse_tile >= 0:
                for entry in range(
                    layout.row_start[sparse_tile, row], layout.row_start[sparse_tile, row + 1]
                ):
                    _add_to_slot(lanes, histogram, load_int(layout.row_slots, entry), value)
                continue
            code_index = ((row >> 6) * layout.codes.shape[1] + first_column) * 64 + (row & 63)
            # `codes` can exceed the CPU caches, so each row prefetches a line of a later word.
            prefetch(
                layout.codes,
                code_index + 64 * (_PREFETCH_DISTANCE * layout.codes.shape[1] + i % TILE_WIDTH),
            )
            for j in range(TILE_WIDTH):  # LLVM unrolls a constant trip count
                if j < width:
                    _add_to_slot(
                        lanes,
                        interleaved,
                        TILE_WIDTH * load_int(layout.codes, code_index + 64 * j) + j,
                        value,
                    )
        count = np.int64(0)
    store(histogram, total_slot, total)
    if sparse_tile >= 0:
        _recover_zero_bins(lanes, layout, tile, histogram)


@helper
def initialize_histogram(
    pool: np.ndarray,
    chunk: int,
    first_slot: int,
    stop_slot: int,
    target: int,
    base: int,
    subtrahend: int,
) -> None:
    """Set `pool[target] = pool[base] - pool[subtrahend]` on a range of slots of one chunk.

    `pool` is (histograms, chunks, slots, lanes). `base` and `subtrahend` may be `NO_HISTOGRAM`.
    """
    if base == target and subtrahend == NO_HISTOGRAM:
        return
    sums = pool[target, chunk, first_slot:stop_slot]
    base_sums = pool[base, chunk, first_slot:stop_slot]
    subtrahend_sums = pool[subtrahend, chunk, first_slot:stop_slot]
    for index in range(sums.size // SLOT_ALIGNMENT):
        value = splat(0, np.int32, SLOT_ALIGNMENT)
        if base != NO_HISTOGRAM:
            value = load(base_sums, index, SLOT_ALIGNMENT)
        if subtrahend != NO_HISTOGRAM:
            value -= load(subtrahend_sums, index, SLOT_ALIGNMENT)
        store(sums, index, value)
