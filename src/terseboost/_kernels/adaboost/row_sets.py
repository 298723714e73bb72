"""Kernels that build and compare row sets (see `layout`)."""

from typing import Any

import numpy as np

from ..data.layout import N_BINS, ZERO_BIN
from ..jit import helper, kernel
from ..vectors import count_bits, count_trailing_zeros, load, load_int, splat, to_bits
from .histogram import NO_HISTOGRAM


@helper
def _is_passing(bin_index: int, cut: int, stop_bin: int, passes: np.ndarray) -> bool:
    return bool(passes[bin_index]) if passes.size else cut <= bin_index < stop_bin


@kernel
def find_failing_rows(
    bin_arrays: tuple[Any, ...],
    column: int,
    cut: int,
    missing_passes: bool,
    passes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the row set of the rows that fail `passes[bin]` or, if that is empty, `bin >= cut`.

    `bin_arrays` holds the column records, the dense codes, the sparse columns' CSC arrays (offsets,
    rows and bins), and the set of all rows.
    """
    columns, codes, offsets, rows, bins, all_rows = bin_arrays
    stop_bin = columns[column, N_BINS] + missing_passes
    sparse_column = column - codes.shape[1]
    if sparse_column >= 0:
        zero_passes = _is_passing(columns[column, ZERO_BIN], cut, stop_bin, passes)
        for word in range(out.size):
            out[word] = 0 if zero_passes else all_rows[word]
        for entry in range(offsets[sparse_column], offsets[sparse_column + 1]):
            row = load_int(rows, entry)
            differs = _is_passing(load_int(bins, entry), cut, stop_bin, passes) != zero_passes
            out[row >> 6] ^= np.int64(differs) << (row & 63)
        return
    low = splat(cut, np.uint8, 64)
    high = splat(stop_bin - 1, np.uint8, 64)
    for word in range(out.size):
        index = word * codes.shape[1] + column
        if passes.size:
            bits = 0
            for bit in range(64):
                bits |= np.int64(not passes[load_int(codes, 64 * index + bit)]) << bit
        else:
            word_bins = load(codes, index, 64)
            bits = to_bits((word_bins < low) | (word_bins > high))
        out[word] = bits & all_rows[word]


@kernel
def count_rows(rows: np.ndarray, other_rows: np.ndarray) -> int:
    """Return the size of the intersection of two row sets."""
    count = 0
    for word in range(rows.size):
        count += count_bits(rows[word] & other_rows[word])
    return count


@kernel
def sum_row_weights(row_sets: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Write the sum of `weights` over each of `row_sets`, or its size if `weights` is empty."""
    for i in range(out.size):
        total = 0.0
        for word in range(row_sets.shape[1]):
            bits = row_sets[i, word]
            if weights.size == 0:
                total += count_bits(bits)
                continue
            while bits:
                total += weights[64 * word + count_trailing_zeros(bits)]
                bits &= bits - 1
        out[i] = total


@kernel
def add_leaf_scores(
    leaves: np.ndarray, weights: np.ndarray, rows: np.ndarray, scores: np.ndarray
) -> None:
    """Add each node's output times its `weights` to `scores`, which has a row for each of `rows`.

    `leaves` is (terms, nodes, 2, words), and `weights` is (terms, nodes, outputs).
    """
    for term in range(weights.shape[0]):
        for node in range(weights.shape[1]):
            negative_rows = leaves[term, node, 0]
            positive_rows = leaves[term, node, 1]
            for i in range(rows.size):
                word = rows[i] >> 6
                bit = rows[i] & 63
                sign = (positive_rows[word] >> bit & 1) - (negative_rows[word] >> bit & 1)
                for output in range(weights.shape[2]):
                    scores[i, output] += sign * weights[term, node, output]


@kernel
def plan_histogram(
    cached: np.ndarray,
    n_cached: int,
    requested: np.ndarray,
    active: np.ndarray,
    slot: int,
    flipped: np.ndarray,
) -> tuple[int, int, int, int]:
    """Plan the histogram of the `active` rows in which the `requested` rows are negated.

    It starts from the histogram whose `cached` negated rows are nearest to `requested` or to its
    complement, in Hamming distance. Writes the nearer of the two to `cached[target]`, and the rows
    to add to `flipped`. Returns `search_tiles`'s (target, base, multiplier), and -1 for the
    complement or else 1.
    """
    target = min(slot % cached.shape[0], n_cached)
    if not n_cached:
        for word in range(active.size):
            flipped[word] = active[word]
            cached[target, word] = requested[word]
        return target, NO_HISTOGRAM, 1, 1
    n_active = 0
    for word in range(active.size):
        n_active += count_bits(active[word])
    source = 0
    min_distance = n_active + 1
    inversion_mask = 0
    for candidate in range(n_cached):
        distance = 0
        for word in range(active.size):
            distance += count_bits((cached[candidate, word] ^ requested[word]) & active[word])
        if distance < min_distance:
            source = candidate
            min_distance = distance
            inversion_mask = 0
        if n_active - distance < min_distance:
            source = candidate
            min_distance = n_active - distance
            inversion_mask = -1
    for word in range(active.size):
        signs = requested[word] ^ inversion_mask
        flipped[word] = (cached[source, word] ^ signs) & active[word]
        cached[target, word] = signs
    # Flipping a row's sign changes the cached histogram by twice the row's value.
    return target, source, 2, 1 + 2 * inversion_mask
