"""`accumulate_product_moments` by popcount, for factors in {-1, 0, 1} and equal row weights.

The *signs* of a vector are two bitsets, (2, words). The first marks the nonzero values. The second
marks the negative values, and is meaningful only where the first is set.
"""

from typing import Any

import numpy as np

from ..jit import helper, kernel
from ..vectors import count_bits, load, splat, to_bits
from .shapley import (
    FIRST_FACTOR,
    FIRST_MEAN,
    FIRST_PLAYER,
    LANES,
    N_PLAYERS,
    N_POINTS,
    STOP_FACTOR,
    PackedProducts,
    evaluate_factor,
)


@helper
def _pack_signs(signs: np.ndarray, vector_index: int, values: Any) -> None:
    """Write the signs of `values` to the bits of vector `vector_index`, which must be zero."""
    zero = splat(0, np.float64, LANES)
    shift = LANES * (vector_index & 1)
    signs[0, vector_index >> 1] |= to_bits(abs(values) > zero) << shift
    signs[1, vector_index >> 1] |= to_bits(values < zero) << shift


@helper
def _multiply_signs(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    """Multiply two sign arrays into `out`; return the counts of nonzero and negative results."""
    n_nonzero = n_negative = 0
    for word in range(out.shape[1]):
        nonzero = left[0, word] & right[0, word]
        negative = left[1, word] ^ right[1, word]
        out[0, word] = nonzero
        out[1, word] = negative
        n_nonzero += count_bits(nonzero)
        n_negative += count_bits(nonzero & negative)
    return n_nonzero, n_negative


@kernel
def accumulate_sign_counts(
    packed_arrays: tuple[Any, ...],
    product_indices: np.ndarray,
    factor_columns: np.ndarray,
    column_values: np.ndarray,
    row_weights: np.ndarray,
    scratch: np.ndarray,
    signs: np.ndarray,
    means: np.ndarray,
    product_moments: np.ndarray,
) -> None:
    """Accumulate `means` and `product_moments` for the products at `product_indices`.

    Each product must have a factor, and `row_weights` must be 0 or 1. `factor_columns` holds the
    column of each factor of these products, and -1 for other factors. `signs` must be zero, with an
    item for each factor followed by at least three for subsets of players.
    """
    packed = PackedProducts(*packed_arrays)
    subset_signs = signs[factor_columns.size :]
    for index in range(row_weights.size // LANES):
        _pack_signs(subset_signs[0], index, load(row_weights, index, LANES))
    n_rows = _multiply_signs(subset_signs[0], subset_signs[0], subset_signs[1])[0]
    for factor in range(factor_columns.size):
        for index in range(row_weights.size // LANES if factor_columns[factor] >= 0 else 0):
            x = load(column_values[factor_columns[factor]], index, LANES)
            _pack_signs(signs[factor], index, evaluate_factor(packed, factor, x, scratch[0], 0))
    for product_index in product_indices:
        product = packed.products[product_index]
        n_players = product[N_PLAYERS]
        product_means = means[product[FIRST_MEAN] :]
        n_nonzero = n_negative = 0
        for j in range(n_players):
            player = packed.players[product[FIRST_PLAYER] + j]
            player_slot = 1 if product[N_POINTS] else 1 << j
            for index in range(player[FIRST_FACTOR], player[STOP_FACTOR]):
                partial_product = subset_signs[player_slot if index > player[FIRST_FACTOR] else 0]
                n_nonzero, n_negative = _multiply_signs(
                    partial_product, signs[packed.members[index]], subset_signs[player_slot]
                )
            product_means[j if product[N_POINTS] else player_slot - 1] += n_nonzero - 2 * n_negative
            if product[N_POINTS]:
                n_nonzero, n_negative = _multiply_signs(
                    subset_signs[2 if j else 0], subset_signs[1], subset_signs[2]
                )
            for subset in range(1, player_slot):
                n_nonzero, n_negative = _multiply_signs(
                    subset_signs[subset],
                    subset_signs[player_slot],
                    subset_signs[subset + player_slot],
                )
                product_means[subset + player_slot - 1] += n_nonzero - 2 * n_negative
        if product[N_POINTS]:
            product_means[n_players] += n_rows
            product_means[n_players + 1] += n_nonzero - 2 * n_negative
        product_moments[product_index, 0] += n_nonzero - 2 * n_negative
        product_moments[product_index, 1] += n_nonzero
        product_moments[product_index, 2] += n_nonzero - n_negative
