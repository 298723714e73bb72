"""Means and Shapley values of products of single-column factors, vectorized across rows.

A product's *players* are the distinct columns that it reads, and a player's value is the product of
its factors. A subset of players is a bitmask. `column_values` is (columns, rows), with a multiple
of LANES rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..jit import helper, kernel
from ..vectors import load, select, splat, store, sum_lanes

LANES = 32

# Kinds of factor.
STEP = 0
RAMP = 1
BY_CATEGORY = 2
IDENTITY = 3

# Fields of `PackedProducts.factors`.
KIND = 0
START = 1  # a threshold, a ramp's start, or the start of a category lookup table
SCALE = 2  # 1 / ramp width, or the lookup table's last index, which is for unlisted categories
BELOW = 3
ABOVE = 4
MISSING = 5

# Fields of `PackedProducts.players`.
COLUMN = 0
FIRST_FACTOR = 1
STOP_FACTOR = 2

# Fields of `PackedProducts.products`.
FIRST_PLAYER = 0
N_PLAYERS = 1
FIRST_MEAN = 2
N_POINTS = 3  # 0 if the product has a mean for every subset of its players


class PackedProducts(NamedTuple):
    """Products of factors as flat arrays.

    A product's reference distribution is stored in a separate array `means`, from FIRST_MEAN. It is
    either the mean of each nonempty subset of players, or a list of points followed by the mean of
    the product. A point is a value for each player followed by the point's weight.
    """

    products: np.ndarray  # int64 (products, fields)
    players: np.ndarray  # int64 (players, fields)
    members: np.ndarray  # int64: the players' factors, as indices into `factors`
    factors: np.ndarray  # float64 (distinct factors, fields)
    tables: np.ndarray  # float64


@helper
def _broadcast(value: float) -> Any:
    return splat(value, np.float64, LANES)


@helper
def evaluate_factor(
    packed: PackedProducts, factor_index: int, x: Any, scratch: np.ndarray, scratch_index: int
) -> Any:
    """Evaluate a factor on the vector `x`. May overwrite vector `scratch_index` of `scratch`."""
    factor = packed.factors[factor_index]
    result = x
    if factor[KIND] == STEP:
        result = select(
            x >= _broadcast(factor[START]), _broadcast(factor[ABOVE]), _broadcast(factor[BELOW])
        )
    elif factor[KIND] == RAMP:
        fraction = (x - _broadcast(factor[START])) * _broadcast(factor[SCALE])
        fraction = select(fraction > _broadcast(0.0), fraction, _broadcast(0.0))
        fraction = select(fraction < _broadcast(1.0), fraction, _broadcast(1.0))
        result = _broadcast(factor[BELOW]) + fraction * _broadcast(factor[ABOVE] - factor[BELOW])
    elif factor[KIND] == BY_CATEGORY:
        last_index = _broadcast(factor[SCALE])
        store(
            scratch,
            scratch_index,
            select(x < last_index, x, last_index) + _broadcast(factor[START]),
        )
        for lane in range(np.uint64(scratch_index * LANES), np.uint64((scratch_index + 1) * LANES)):
            scratch[lane] = packed.tables[np.uint64(np.int64(scratch[lane]))]
        result = load(scratch, scratch_index, LANES)
    return select(x >= x, result, _broadcast(factor[MISSING]))


@helper
def _evaluate_players(
    packed: PackedProducts,
    product: np.ndarray,
    column_values: np.ndarray,
    vector_index: int,
    values: np.ndarray,
) -> None:
    """Write each player's value on the rows of vector `vector_index` to `values`."""
    for j in range(product[N_PLAYERS]):
        player = packed.players[product[FIRST_PLAYER] + j]
        value = _broadcast(1.0)
        x = load(column_values[player[COLUMN]], vector_index, LANES)
        for member in range(player[FIRST_FACTOR], player[STOP_FACTOR]):
            value *= evaluate_factor(packed, packed.members[member], x, values, j)
        store(values, j, value)


@helper
def _multiply_subsets(
    n_players: int, values: np.ndarray, multiplier: Any, subset_products: np.ndarray
) -> None:
    """Write `multiplier` times the product of each subset of players, indexed by bitmask."""
    store(subset_products, 0, multiplier)
    for j in range(n_players):
        value = load(values, j, LANES)
        for subset in range(1 << j):
            store(subset_products, subset + (1 << j), load(subset_products, subset, LANES) * value)


@helper
def _add_vector(array: np.ndarray, vector_index: int, vector: Any) -> None:
    store(array, vector_index, load(array, vector_index, LANES) + vector)


@kernel
def accumulate_product_moments(
    packed_arrays: tuple[Any, ...],
    product_indices: np.ndarray,
    column_values: np.ndarray,
    row_weights: np.ndarray,
    scratch: np.ndarray,
    means: np.ndarray,
    product_moments: np.ndarray,
) -> None:
    """Accumulate weighted sums over the rows for the products at `product_indices`.

    `means` receives their reference distributions, as a single point if N_POINTS > 0.
    `product_moments` (products, 3) receives the sums of the product, of its square and of `product
    > 0`. `scratch` is (3, LANES * the maximum subset or player count of a product).
    """
    packed = PackedProducts(*packed_arrays)
    values = scratch[0]
    subset_products = scratch[1]
    sums = scratch[2]
    for product_index in product_indices:
        product = packed.products[product_index]
        n_players = product[N_PLAYERS]
        is_point = product[N_POINTS] > 0
        n_means = n_players + 2 if is_point else (1 << n_players) - 1
        total = squares = positive_weight = _broadcast(0.0)
        for mean_index in range(n_means):
            store(sums, mean_index, total)
        for vector_index in range(row_weights.size // LANES):
            weight = load(row_weights, vector_index, LANES)
            product_value = _broadcast(1.0)
            _evaluate_players(packed, product, column_values, vector_index, values)
            for j in range(n_players):
                product_value *= load(values, j, LANES)
            total += product_value * weight
            squares += product_value * product_value * weight
            positive_weight += select(product_value > _broadcast(0.0), weight, _broadcast(0.0))
            if is_point:
                for j in range(n_players):
                    _add_vector(sums, j, load(values, j, LANES) * weight)
                _add_vector(sums, n_players, weight)
                _add_vector(sums, n_players + 1, product_value * weight)
            else:
                _multiply_subsets(n_players, values, weight, subset_products)
                for mean_index in range(n_means):
                    _add_vector(sums, mean_index, load(subset_products, mean_index + 1, LANES))
        for mean_index in range(n_means):
            means[product[FIRST_MEAN] + mean_index] += sum_lanes(load(sums, mean_index, LANES))
        product_moments[product_index, 0] += sum_lanes(total)
        product_moments[product_index, 1] += sum_lanes(squares)
        product_moments[product_index, 2] += sum_lanes(positive_weight)


@helper
def _compute_shapley_from_subsets(
    n_players: int, means: np.ndarray, shapley_weights: np.ndarray, scratch: np.ndarray
) -> None:
    """Write each player's Shapley value to `scratch[2]`, by enumerating the coalitions.

    The players outside a coalition are replaced by the mean of their product.
    """
    values = scratch[0]
    subset_products = scratch[1]
    result = scratch[2]
    all_players = (1 << n_players) - 1
    _multiply_subsets(n_players, values, _broadcast(1.0), subset_products)
    for j in range(n_players):
        sum_with_player = sum_without_player = _broadcast(0.0)
        for subset in range(1 << (n_players - 1)):
            lower_bits = subset & ((1 << j) - 1)
            coalition = (subset - lower_bits) * 2 + lower_bits
            absent_players = all_players - coalition - (1 << j)
            coalition_weight = shapley_weights[subset]
            value = load(subset_products, coalition, LANES)
            sum_with_player += value * _broadcast(
                coalition_weight * means[absent_players - 1] if absent_players else coalition_weight
            )
            sum_without_player += value * _broadcast(
                coalition_weight * means[all_players - coalition - 1]
            )
        store(result, j, sum_with_player * load(values, j, LANES) - sum_without_player)


@helper
def _compute_shapley_from_points(
    n_players: int, n_points: int, points: np.ndarray, quadrature: np.ndarray, scratch: np.ndarray
) -> None:
    """Write each player's Shapley value to `scratch[2]`, by integrated gradients.

    For a product, the integral of a player's partial derivative along the line from a point to the
    row is its Shapley value. `quadrature` (nodes, 2) holds abscissas and weights that integrate it
    exactly.
    """
    values = scratch[0]
    prefix_products = scratch[1]
    result = scratch[2]
    # The product's mean over the points minus its true mean, split equally among the players.
    excess = -points[n_points * (n_players + 1)]
    for j in range(n_players):
        store(result, j, _broadcast(0.0))
    for point_start in range(0, n_points * (n_players + 1), n_players + 1):
        point = points[point_start:]
        point_weight = points[point_start + n_players]
        product_value = point_weight
        for j in range(n_players):
            product_value *= point[j]
        excess += product_value
        for node in range(quadrature.shape[0]):
            path_fraction = _broadcast(quadrature[node, 0])
            prefix = _broadcast(point_weight * quadrature[node, 1])
            suffix = _broadcast(1.0)
            for j in range(n_players):
                change = load(values, j, LANES) - _broadcast(point[j])
                store(prefix_products, j, prefix * change)
                prefix *= _broadcast(point[j]) + path_fraction * change
            for j in range(n_players - 1, -1, -1):
                _add_vector(result, j, load(prefix_products, j, LANES) * suffix)
                suffix *= _broadcast(point[j]) + path_fraction * (
                    load(values, j, LANES) - _broadcast(point[j])
                )
    for j in range(n_players):
        _add_vector(result, j, _broadcast(excess / n_players))


@kernel
def accumulate_shapley_values(
    packed_arrays: tuple[Any, ...],
    means: np.ndarray,
    shapley_weights: np.ndarray,
    quadrature: np.ndarray,
    weights: np.ndarray,
    column_values: np.ndarray,
    row_weights: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
    abs_sums: np.ndarray,
) -> None:
    """Add the products' Shapley values times their `weights` to `out` (columns, outputs, rows).

    `shapley_weights[n - 1, s]` is the fraction of the permutations of n players in which exactly
    subset s precedes a given player. If `row_weights` is not empty, `abs_sums` accumulates each
    player's weighted sum of absolute Shapley values.
    """
    packed = PackedProducts(*packed_arrays)
    for product_index in range(packed.products.shape[0]):
        product = packed.products[product_index]
        n_players = product[N_PLAYERS]
        product_means = means[product[FIRST_MEAN] :]
        for vector_index in range(column_values.shape[1] // LANES if n_players else 0):
            _evaluate_players(packed, product, column_values, vector_index, scratch[0])
            if product[N_POINTS]:
                _compute_shapley_from_points(
                    n_players, product[N_POINTS], product_means, quadrature, scratch
                )
            else:
                _compute_shapley_from_subsets(
                    n_players, product_means, shapley_weights[n_players - 1], scratch
                )
            for j in range(n_players):
                value = load(scratch[2], j, LANES)
                player = product[FIRST_PLAYER] + j
                column_out = out[packed.players[player, COLUMN]]
                for output in range(weights.shape[1]):
                    if weights[product_index, output]:
                        _add_vector(
                            column_out[output],
                            vector_index,
                            value * _broadcast(weights[product_index, output]),
                        )
                if row_weights.size:
                    abs_sums[player] += sum_lanes(
                        abs(value) * load(row_weights, vector_index, LANES)
                    )


@kernel
def find_top_contributions(
    contributions: np.ndarray,
    thresholds: np.ndarray,
    top_columns: np.ndarray,
    top_values: np.ndarray,
) -> None:
    """Find the largest `contributions` (columns, rows) of each row, in descending order.

    `top_columns` and `top_values` are (ranks, rows) and must be zero; `top_columns` is 1-based.
    Only contributions above their column's entry in `thresholds` count. The first column wins a
    tie.
    """
    for vector_index in range(contributions.shape[1] // LANES):
        for column in range(contributions.shape[0]):
            value = load(contributions[column], vector_index, LANES)
            column_number = _broadcast(column + 1.0)
            candidate = value = select(
                value > _broadcast(thresholds[column]), value, _broadcast(0.0)
            )
            for rank in range(top_values.shape[0]):
                ranked_value = load(top_values[rank], vector_index, LANES)
                ranked_column = load(top_columns[rank], vector_index, LANES)
                is_displaced = candidate > ranked_value
                store(top_values[rank], vector_index, select(is_displaced, value, ranked_value))
                store(
                    top_columns[rank],
                    vector_index,
                    select(is_displaced, column_number, ranked_column),
                )
                value = select(is_displaced, ranked_value, value)
                column_number = select(is_displaced, ranked_column, column_number)


@kernel
def accumulate_deviations(
    indptr: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    row_weights: np.ndarray,
    centers: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Accumulate each CSC column's weighted deviations from its entry in `centers`.

    Adds to `sums` (columns, 4) the weight of the non-missing entries, the weight of the missing
    entries, the sum of the deviations and the sum of their absolute values.
    """
    for column in range(centers.size):
        present_weight = missing_weight = signed_sum = absolute_sum = 0.0
        for entry in range(np.uint64(indptr[column]), np.uint64(indptr[column + 1])):
            weight = row_weights[rows[entry]]
            difference = values[entry] - centers[column]
            if math.isnan(difference):
                missing_weight += weight
            else:
                present_weight += weight
                signed_sum += weight * difference
                absolute_sum += weight * abs(difference)
        for field, value in enumerate((present_weight, missing_weight, signed_sum, absolute_sum)):
            sums[column, field] += value
