"""Split finding on one column's histogram.

A test's edge is the sum over outputs of |sum where it passes - sum where it fails|. Candidates
within `tolerance` of the maximum tie and the first wins, so rounding cannot change the model. The
column's bins start at `first_slot` and are `stride` slots apart.
"""

from typing import Any

import numpy as np

from ..jit import helper, inline_helper
from ..vectors import count_trailing_zeros, load, load_int, select, splat, sum_lanes, to_bits, widen

SCAN_LANES = 8  # `edges` needs this many elements of padding


@inline_helper
def _accumulate_edge(edges: np.ndarray, index: int, chunk: int, class_edges: Any) -> int:
    """Add one chunk's `class_edges` to `edges[index]`, and return that partial sum."""
    edge: int = sum_lanes(widen(abs(class_edges)))
    if chunk:
        edge += load_int(edges, index)
    edges[np.uint64(index)] = edge
    return edge


@helper
def _find_first_edge(edges: np.ndarray, min_edge: int) -> int:
    """Return the first index whose edge is at least `min_edge`, which must exist."""
    bound = splat(min_edge, np.int64, SCAN_LANES)
    for index in range(edges.size // SCAN_LANES):
        bits: int = to_bits(load(edges, index, SCAN_LANES) >= bound)
        if bits:
            return SCAN_LANES * index + count_trailing_zeros(bits)
    return 0


@helper
def scan_stumps(
    lanes: int,
    histogram: np.ndarray,
    total_slot: int,
    first_slot: int,
    stride: int,
    n_bins: int,
    has_missing: int,
    tolerance: int,
    edges: np.ndarray,
) -> int:
    """Fill `edges` for the stumps `bin >= split_bin`, and return the index of the best.

    Missing values pass at index `split_bin`, and fail at index `n_bins + split_bin`.
    """
    max_edge = 0  # partial sums are never above the final ones
    for chunk in range(histogram.shape[0]):
        sums = histogram[chunk]
        for missing_fails in range(1 + has_missing):
            class_edges = load(sums, total_slot, lanes)
            if missing_fails:
                missing_sum = load(sums, first_slot + stride * n_bins, lanes)
                class_edges -= missing_sum + missing_sum
            stump_edges = edges[missing_fails * n_bins :]
            for split_bin in range(n_bins):
                edge = _accumulate_edge(stump_edges, split_bin, chunk, class_edges)
                max_edge = edge if edge > max_edge else max_edge
                bin_sum = load(sums, first_slot + stride * split_bin, lanes)
                class_edges -= bin_sum + bin_sum
    return _find_first_edge(edges, max_edge - tolerance)


@helper
def scan_selectors(
    lanes: int,
    histogram: np.ndarray,
    total_slot: int,
    first_slot: int,
    stride: int,
    n_slots: int,
    tolerance: int,
    edges: np.ndarray,
) -> int:
    """Fill `edges` for each one-versus-rest category test, and return the best category."""
    max_edge = 0
    for chunk in range(histogram.shape[0]):
        sums = histogram[chunk]
        total = load(sums, total_slot, lanes)
        for category in range(n_slots):
            bin_sum = load(sums, first_slot + stride * category, lanes)
            edge = _accumulate_edge(edges, category, chunk, bin_sum + bin_sum - total)
            max_edge = edge if edge > max_edge else max_edge
    return _find_first_edge(edges, max_edge - tolerance)


@helper
def fit_indicator(
    lanes: int,
    histogram: np.ndarray,
    first_slot: int,
    stride: int,
    n_slots: int,
    initial_category: int,
    mode_category: int,
    tolerance: int,
    agreement: np.ndarray,
    slot_signs: np.ndarray,
) -> int:
    """Fit a sign per category by alternating optimization with the votes, and return the edge.

    Starts from `initial_category` versus the rest, and writes the signs to the column's slots in
    `slot_signs`. A category with zero agreement gets the sign of `mode_category`.
    """
    zero = splat(0, np.int32, lanes)
    signs = slot_signs[first_slot::stride]
    for category in range(n_slots):
        signs[category] = 1 if category == initial_category else -1
    previous_edge = -1 - tolerance
    while True:
        edge = 0
        for chunk in range(histogram.shape[0]):
            sums = histogram[chunk]
            class_edges = zero
            for category in range(n_slots):
                sign = splat(signs[category], np.int32, lanes)
                class_edges += sign * load(sums, first_slot + stride * category, lanes)
            edge += sum_lanes(widen(abs(class_edges)))
            for category in range(n_slots):
                bin_sum = load(sums, first_slot + stride * category, lanes)
                chunk_agreement = sum_lanes(
                    widen(select(class_edges > zero, bin_sum, zero - bin_sum))
                )
                agreement[category] = (
                    agreement[category] + chunk_agreement if chunk else chunk_agreement
                )
        if edge <= previous_edge + tolerance:
            return edge
        previous_edge = edge
        tie_break = 1 if agreement[mode_category] >= 0 else 0
        for category in range(n_slots):
            signs[category] = 1 if agreement[category] + tie_break > 0 else -1


@helper
def compute_constant_edge(lanes: int, histogram: np.ndarray, total_slot: int) -> int:
    """Return the edge of the best constant classifier."""
    edge = 0
    for chunk in range(histogram.shape[0]):
        edge += sum_lanes(widen(abs(load(histogram[chunk], total_slot, lanes))))
    return edge
