"""Histograms of a term's rows, in the format that `condition_scan` reads.

The histograms of several columns share one (slots, channels) array. Slot 0 is the sum over all the
rows, and each column has one slot per bin and one for missing values.
"""

from typing import NamedTuple

import numpy as np

from ..jit import helper
from ..vectors import from_bits, load, load_int, select, splat, store, widen
from .array_ops import LANES, find_nonzero
from .binned_data import (
    DENSE_ROW,
    FIRST_ENTRY,
    N_BINS,
    STOP_ENTRY,
    ZERO_BIN,
    BinnedData,
    multiply_conditions,
)
from .condition_scan import CHANNEL_LANES

_MEDIUM_LANES = 8
SLOTS_PER_WORD = 4  # 16-bit slot indices; accumulation is memory bound, and packing saves loads
_CACHED_LANES = 48  # lanes times words whose histograms fit in the L1 cache together

# Fields of `HistogramLayout.counts`.
N_COLUMNS = 0
_N_PACKED = 1  # the leading columns whose slot indices are in `packed_slots`


class SearchNode(NamedTuple):
    """The rows on which a condition is searched: the analogue of a tree node."""

    channels: np.ndarray  # (rows, channels): each row's contribution to a histogram
    is_sampled: np.ndarray  # (rows,): 1 or 0
    condition_values: np.ndarray  # (max conditions, rows): of the current term
    parent_values: np.ndarray  # (rows,): the term without the searched condition; 0 if not sampled
    rows: np.ndarray  # uint32: the indices where `parent_values` is nonzero
    n_rows: np.ndarray  # int64 (1,): the used length of `rows`


class HistogramLayout(NamedTuple):
    """The columns of a histogram array, dense ones first, and their slots."""

    columns: np.ndarray  # int64; only the first `counts[N_COLUMNS]` are used
    counts: np.ndarray  # int64 (2,)
    first_slots: np.ndarray  # int64: each column's first slot, and then the total slot count
    packed_slots: np.ndarray  # int64 (words, rows): each row's slots in the leading columns


def pad_channel_count(n_channels: int) -> int:
    """Round `n_channels` up to a histogram width: 4, 8 or a multiple of 16."""
    if n_channels <= CHANNEL_LANES:
        lanes = CHANNEL_LANES
    elif n_channels <= _MEDIUM_LANES:
        lanes = _MEDIUM_LANES
    else:
        lanes = LANES
    return n_channels + -n_channels % lanes


@helper
def select_rows(node: SearchNode, term: np.ndarray, skipped_index: int) -> None:
    """Set `node` to the sampled rows where `term`, without condition `skipped_index`, is not 0."""
    multiply_conditions(
        term, skipped_index, node.condition_values, node.is_sampled, node.parent_values
    )
    node.n_rows[0] = find_nonzero(node.parent_values, node.rows)


@helper
def assign_slots(data: BinnedData, layout: HistogramLayout, n_columns: int) -> None:
    """Assign slots to the first `n_columns` of `layout.columns`, and pack the rows' slots."""
    first_slots = layout.first_slots
    columns = layout.columns
    fields = data.columns
    n_packed = 0
    first_slots[0] = 1
    for j in range(n_columns):
        first_slots[j + 1] = first_slots[j] + fields[columns[j], N_BINS] + 1
        fits = j < SLOTS_PER_WORD * len(layout.packed_slots) and first_slots[j + 1] <= 1 << 16
        n_packed += fits and fields[columns[j], DENSE_ROW] >= 0
    layout.counts[N_COLUMNS] = n_columns
    layout.counts[_N_PACKED] = n_packed
    codes = data.codes
    n_blocks = codes.shape[1] // 4
    last = n_packed - 1
    for j in range(0, n_packed, SLOTS_PER_WORD):
        words = layout.packed_slots[j // SLOTS_PER_WORD]
        # A partly filled word repeats the last column.
        offset0 = fields[columns[j], DENSE_ROW] * n_blocks
        offset1 = fields[columns[j + 1 if j + 1 < last else last], DENSE_ROW] * n_blocks
        offset2 = fields[columns[j + 2 if j + 2 < last else last], DENSE_ROW] * n_blocks
        offset3 = fields[columns[j + 3 if j + 3 < last else last], DENSE_ROW] * n_blocks
        packed_first_slots = 0
        for k in range(j, j + SLOTS_PER_WORD if j + SLOTS_PER_WORD < n_packed else n_packed):
            packed_first_slots += first_slots[k] << 16 * (k - j)
        for block in range(n_blocks):
            low = widen(load(codes, offset0 + block, 4))
            low += widen(load(codes, offset1 + block, 4)) * (1 << 16)
            high = widen(load(codes, offset2 + block, 4))
            high += widen(load(codes, offset3 + block, 4)) * (1 << 16)
            store(words, block, low + high * (1 << 32) + packed_first_slots)


@helper
def _accumulate_rows(
    lanes: int, data: BinnedData, node: SearchNode, layout: HistogramLayout, out: np.ndarray
) -> None:
    """Add the node's rows to the zeroed histograms `out`, `lanes` channels at a time."""
    channels = node.channels
    parent_values = node.parent_values
    rows = node.rows
    n_node_rows = node.n_rows[0]
    n_rows = len(parent_values)
    packed_slots = layout.packed_slots
    n_packed = layout.counts[_N_PACKED]
    # `0 + lanes` converts the literal to an ordinary integer.
    n_chunks = channels.shape[1] // LANES if 0 + lanes == LANES else 1
    batch_size = SLOTS_PER_WORD * (_CACHED_LANES // (0 + lanes))
    # Without a dense column, the total needs a separate pass over the rows.
    needs_total = not n_packed and (
        not layout.counts[N_COLUMNS] or data.columns[layout.columns[0], DENSE_ROW] < 0
    )
    for chunk in range(n_chunks):
        is_squared = from_bits(np.int64(chunk == 0), lanes)  # channel 0 sums h p²
        total = splat(0, np.float32, lanes)
        for start in range(0, n_packed + needs_total, batch_size):
            n_columns = n_packed - start if n_packed - start < batch_size else batch_size
            words = packed_slots[start // SLOTS_PER_WORD :]
            total = splat(0, np.float32, lanes)
            for index in range(n_node_rows):
                word_index = row = load_int(rows, index)
                p = splat(parent_values[np.uint64(row)], np.float32, lanes)
                value = load(channels, row * n_chunks + chunk, lanes) * p * select(is_squared, p, 1)
                total += value
                for _ in range(n_columns >> 2):
                    word = load_int(words, word_index)
                    word_index += n_rows
                    for k in range(SLOTS_PER_WORD):
                        slot = (word >> 16 * k & 0xFFFF) * n_chunks + chunk
                        store(out, slot, load(out, slot, lanes) + value)
                word = load_int(words, word_index) if n_columns & 3 else 0
                for k in range(SLOTS_PER_WORD - 1):
                    if k < n_columns & 3:
                        slot = (word >> 16 * k & 0xFFFF) * n_chunks + chunk
                        store(out, slot, load(out, slot, lanes) + value)
        for j in range(n_packed, layout.counts[N_COLUMNS]):
            fields = data.columns[layout.columns[j]]
            first_slot = layout.first_slots[j]
            is_dense = fields[DENSE_ROW] >= 0
            if is_dense:
                column_rows = rows
                codes = data.codes[fields[DENSE_ROW]]
                stop = n_node_rows
            else:
                column_rows = data.entry_rows
                codes = data.entry_codes
                stop = fields[STOP_ENTRY]
            column_total = splat(0, np.float32, lanes)
            for index in range(fields[FIRST_ENTRY], stop):
                row = load_int(column_rows, index)
                p = splat(parent_values[np.uint64(row)], np.float32, lanes)
                value = load(channels, row * n_chunks + chunk, lanes) * p * select(is_squared, p, 1)
                slot = (first_slot + load_int(codes, row if is_dense else index)) * n_chunks + chunk
                store(out, slot, load(out, slot, lanes) + value)
                column_total += value
            if is_dense:
                total = column_total
            else:
                store(out, (first_slot + fields[ZERO_BIN]) * n_chunks + chunk, total - column_total)
        store(out, chunk, total)


@helper
def build_histograms(
    data: BinnedData, node: SearchNode, layout: HistogramLayout, out: np.ndarray
) -> None:
    """Write the node's histograms for the layout's columns to `out` (slots, channels)."""
    width = out.shape[1]
    n_slots = layout.first_slots[layout.counts[N_COLUMNS]]
    for index in range(n_slots * width // CHANNEL_LANES):
        store(out, index, splat(0, np.float32, CHANNEL_LANES))
    if width == CHANNEL_LANES:
        _accumulate_rows(CHANNEL_LANES, data, node, layout, out)
    elif width == _MEDIUM_LANES:
        _accumulate_rows(_MEDIUM_LANES, data, node, layout, out)
    else:
        _accumulate_rows(LANES, data, node, layout, out)


@helper
def derive_histograms(
    root: np.ndarray, inside: np.ndarray, n_slots: int, offset: float, slope: float, out: np.ndarray
) -> None:
    """Write the histograms of `offset + slope * p`, from those of 1 (`root`) and p (`inside`).

    This generalizes histogram subtraction, which is `offset=1, slope=-1`.
    """
    offsets = splat(offset, np.float32, CHANNEL_LANES)
    slopes = splat(slope, np.float32, CHANNEL_LANES)
    for index in range(n_slots * out.shape[1] // CHANNEL_LANES):
        root_part = offsets * load(root, index, CHANNEL_LANES)
        store(out, index, root_part + slopes * load(inside, index, CHANNEL_LANES))
    # Channel 0 is quadratic in p. Its cross term comes from channel 1: h p times a constant.
    constant_scale = np.float32(offset * offset)
    quadratic_scale = np.float32(slope * slope)
    linear_scale = np.float32(2 * offset * slope) * root[0, 0] / root[0, 1]
    for slot in range(n_slots):
        squares = constant_scale * root[slot, 0] + quadratic_scale * inside[slot, 0]
        out[slot, 0] = squares + linear_scale * inside[slot, 1]
