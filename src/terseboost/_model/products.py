"""Product terms packed for the kernels that compute their means and Shapley values.

The players of a product are the distinct features that it uses.
"""

import copy
import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from .._data.table import Table
from .._kernels.model.shapley import (
    BY_CATEGORY,
    COLUMN,
    FIRST_PLAYER,
    IDENTITY,
    LANES,
    N_PLAYERS,
    N_POINTS,
    RAMP,
    STEP,
    PackedProducts,
    accumulate_product_moments,
    accumulate_shapley_values,
)
from .._kernels.model.sign_counts import accumulate_sign_counts
from .._kernels.vectors import allocate_aligned_zeros
from .._threads import Threads
from .lowering import ByCategory, Factor, ProductTerm, Ramp, Step

Result = TypeVar("Result")

MAX_SAVED_JOINT_FEATURES = 4  # up to this many players, the model file has each subset's mean
MAX_JOINT_FEATURES = 10  # the same for a background; beyond it, distinct rows are cheaper
_MAX_BLOCK_ELEMENTS = 1 << 16  # so that a block of rows fits in the CPU cache
_MAX_BLOCK_OPERATIONS = 1 << 26  # bounds the delay of KeyboardInterrupt
_MAX_TASKS = 64  # each has sums of its own
_SIGNS = frozenset([-1.0, 0.0, 1.0])
_EMPTY = np.zeros(0)


def group_factors_by_feature(product_term: ProductTerm) -> dict[int, list[Factor]]:
    """Return the factors of each feature, in the order of the features."""
    players: dict[int, list[Factor]] = {}
    for factor in sorted(product_term.factors, key=lambda factor: factor.feature):
        players.setdefault(factor.feature, []).append(factor)
    return players


def compute_shapley_weight(n_players: int, coalition_size: int) -> float:
    """Return the Shapley weight of a coalition of `coalition_size` other players."""
    return 1 / (n_players * math.comb(n_players - 1, coalition_size))


@functools.cache
def _build_shapley_weight_table() -> np.ndarray:
    """Return the Shapley weights, indexed by [n_players - 1, coalition bit mask]."""
    weights = np.zeros((MAX_JOINT_FEATURES, 1 << (MAX_JOINT_FEATURES - 1)))
    for n in range(1, MAX_JOINT_FEATURES + 1):
        weights[n - 1, : 1 << (n - 1)] = [
            compute_shapley_weight(n, mask.bit_count()) for mask in range(1 << (n - 1))
        ]
    return weights


@functools.cache
def _compute_quadrature_nodes(n_players: int) -> np.ndarray:
    """Return Gauss-Legendre (position, weight) rows on [0, 1], exact to degree n_players - 1."""
    positions, weights = np.polynomial.legendre.leggauss((n_players + 1) // 2)
    return np.column_stack([(positions + 1) / 2, weights / 2])


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + count)` for each start and count."""
    return np.asarray(
        np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    )


def _is_sign(factor: Factor) -> bool:
    """Return whether all values of `factor` are -1, 0 or 1."""
    if isinstance(factor, ByCategory):
        return factor.otherwise in _SIGNS and bool((np.sign(factor.values) == factor.values).all())
    return isinstance(factor, Step) and _SIGNS.issuperset(factor[2:])


class ProductEvaluator:
    """Computes moments and Shapley values of products of factors. Term weights are not stored.

    A product of more than `max_joint_features` players has a single reference point, unless
    `copy_with_points` changes that.
    """

    def __init__(self, product_terms: Sequence[ProductTerm], max_joint_features: int) -> None:
        all_factors = [factor for product_term in product_terms for factor in product_term.factors]
        keys = [id(factor) if type(factor) is ByCategory else factor for factor in all_factors]
        unique_factors = dict(zip(keys, all_factors, strict=True))
        index_by_key = dict(zip(unique_factors, itertools.count()))
        self._tables = [_EMPTY]
        self._n_table_values = 0
        records = [self._pack_factor(factor) for factor in unique_factors.values()]
        self._factors = np.array(records, np.float64).reshape(-1, 6)
        self._tables = [np.concatenate(self._tables)]
        self._factor_features = np.array(
            [factor.feature for factor in unique_factors.values()], np.int64
        )
        self._is_sign_factor = np.array(list(map(_is_sign, unique_factors.values())), bool)

        factor_indices = np.fromiter(map(index_by_key.__getitem__, keys), np.int64)
        factor_counts = np.array(
            [len(product_term.factors) for product_term in product_terms], np.int64
        )
        product_indices = np.arange(len(factor_counts)).repeat(factor_counts)
        self._factor_indices = factor_indices[
            np.lexsort((self._factor_features[factor_indices], product_indices))
        ]
        features = self._factor_features[self._factor_indices]
        player_starts = np.flatnonzero(
            np.diff(product_indices, prepend=-1) | np.diff(features, prepend=-1)
        )
        players = np.column_stack(
            [features[player_starts], player_starts, np.append(player_starts, len(keys))[1:]]
        )
        n_players = np.bincount(product_indices[player_starts], minlength=len(factor_counts))
        n_non_sign_factors = np.bincount(
            product_indices[~self._is_sign_factor[factor_indices]], minlength=len(factor_counts)
        )
        self._is_sign_product = (n_non_sign_factors == 0) & (factor_counts > 0)
        self._pack_products(players, n_players, n_players > max_joint_features)

    def _pack_factor(self, factor: Factor) -> tuple[float, ...]:
        """Return the kernel's record of `factor`, and store its table if it is categorical."""
        if isinstance(factor, Step):
            return STEP, factor.threshold, 0.0, *factor[2:]
        if isinstance(factor, Ramp):
            slope = min(1 / (factor.end - factor.start), sys.float_info.max)
            return RAMP, factor.start, slope, *factor[3:]
        if isinstance(factor, ByCategory):
            table = factor.build_table()
            offset = self._n_table_values
            self._tables.append(table)
            self._n_table_values += len(table)
            return BY_CATEGORY, offset, len(table) - 1, 0.0, 0.0, factor.otherwise
        return IDENTITY, 0.0, 0.0, 0.0, 0.0, 0.0

    def _pack_products(
        self, players: np.ndarray, n_players: np.ndarray, n_points: np.ndarray
    ) -> None:
        """Build `packed`. The feature indices in `players` are replaced by column indices."""
        self.features, players[:, COLUMN] = np.unique(players[:, COLUMN], return_inverse=True)
        n_subsets = 1 << np.where(n_points, 0, n_players)
        self.n_means = np.where(n_points, n_points * (n_players + 1) + 1, n_subsets - 1)
        player_offsets = np.cumsum(n_players) - n_players
        mean_offsets = np.cumsum(self.n_means) - self.n_means
        products = np.column_stack([player_offsets, n_players, mean_offsets, n_points])
        self.packed = PackedProducts(
            products=products,
            players=players,
            members=self._factor_indices,
            factors=self._factors,
            tables=self._tables[0],
        )
        self._max_players = int(n_players.max(initial=1))
        self._scratch_size = LANES * max(int(n_subsets.max(initial=1)), self._max_players + 2)
        self._operations_per_row = 1 + int(n_players @ (n_subsets + n_points * n_players + 4)) / 4

    def _copy_subset(self, indices: np.ndarray, n_points: np.ndarray) -> Self:
        products = self.packed.products[indices]
        subset = copy.copy(self)
        players = self.packed.players[
            concatenate_ranges(products[:, FIRST_PLAYER], products[:, N_PLAYERS])
        ]
        players[:, COLUMN] = self.features[players[:, COLUMN]]
        subset._is_sign_product = self._is_sign_product[indices]
        subset._pack_products(players, products[:, N_PLAYERS], n_points)
        return subset

    def take(self, indices: np.ndarray) -> Self:
        """Return a copy with only the products at `indices`."""
        return self._copy_subset(indices, self.packed.products[indices, N_POINTS])

    def copy_with_points(self, n_points: np.ndarray) -> Self:
        """Return a copy in which product i has `n_points[i]` reference points."""
        return self._copy_subset(np.arange(len(n_points)), n_points)

    def sum_by_feature(self, values: np.ndarray) -> np.ndarray:
        """Sum the per-product `values` over the products that use each feature."""
        player_values = values.repeat(self.packed.products[:, N_PLAYERS])
        return np.bincount(self.packed.players[:, COLUMN], player_values)

    def _map_blocks(
        self,
        table: Table,
        n_outputs: int,
        threads: Threads,
        create_state: Callable[[], Result],
        visit: Callable[[Result, slice, np.ndarray, np.ndarray], None],
    ) -> list[Result]:
        """Call `visit(state, rows, block_values, scratch)` per block, and return each task's state.

        The split into tasks is independent of the thread count, so sums are reproducible.
        """
        if not len(self.n_means):
            return []
        operations = self._operations_per_row + len(self.packed.players) * n_outputs / 4
        max_rows = _MAX_BLOCK_ELEMENTS / (1 + len(self.features) * (1 + n_outputs))
        block_size = LANES * max(4, int(min(max_rows, _MAX_BLOCK_OPERATIONS / operations)) // LANES)
        n_rows = table.n_rows
        table, columns = table.select_features(self.features)
        task_size = block_size * (1 + n_rows // block_size // _MAX_TASKS)

        def run_task(task_start: int) -> Result:
            state = create_state()
            scratch = allocate_aligned_zeros((3, self._scratch_size), np.float64)
            for start in range(task_start, min(task_start + task_size, n_rows), block_size):
                rows = slice(start, min(start + block_size, n_rows))
                visit(
                    state, rows, _pad_to_lanes(table.get_block(columns, start, rows.stop)), scratch
                )
            return state

        return threads.map(run_task, range(0, n_rows, task_size), operations * (n_rows - task_size))

    def sum_moments(
        self, table: Table, row_weights: np.ndarray, threads: Threads
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted sums (means, moments) over the rows; see `add_moments`."""
        is_counted = self._is_sign_product & (row_weights == 1).all()
        arrays = tuple(self.packed)
        counted_indices = np.flatnonzero(is_counted)
        summed_indices = np.flatnonzero(~is_counted)
        is_used = self._is_sign_factor & np.isin(self._factor_features, self.features)
        columns = np.where(is_used, np.searchsorted(self.features, self._factor_features), -1)

        def create_sums() -> tuple[np.ndarray, np.ndarray]:
            return np.zeros(self.n_means.sum()), np.zeros((len(self.n_means), 3))

        def visit(sums: Any, rows: slice, block_values: np.ndarray, scratch: np.ndarray) -> None:
            weights = _pad_to_lanes(row_weights[rows].copy())
            accumulate_product_moments(
                arrays, summed_indices, block_values, weights, scratch, *sums
            )
            shape = len(columns) + self._scratch_size // LANES, 2, -(-len(weights) // 64)
            signs = np.zeros(shape, np.int64)
            accumulate_sign_counts(
                arrays, counted_indices, columns, block_values, weights, scratch, signs, *sums
            )

        task_sums = self._map_blocks(table, 0, threads, create_sums, visit)
        means, moments = (
            functools.reduce(np.add, addends)
            for addends in zip(create_sums(), *task_sums, strict=True)
        )
        return means, moments

    def compute_shapley_values(
        self,
        means: np.ndarray,
        weights: np.ndarray,
        table: Table,
        threads: Threads,
        callback: Callable[[slice, np.ndarray], None],
        row_weights: np.ndarray = _EMPTY,
    ) -> np.ndarray:
        """Call `callback(rows, values)` per block; values are (features, outputs, padded rows).

        If `row_weights` is given, return each player's weighted sum of absolute Shapley values,
        before multiplication by `weights`.
        """
        arrays = tuple(self.packed)
        coalition_weights = _build_shapley_weight_table()
        nodes = _compute_quadrature_nodes(self._max_players)

        def create_sums() -> np.ndarray:
            return np.zeros(len(self.packed.players))

        def visit(
            absolute_sums: np.ndarray, rows: slice, block_values: np.ndarray, scratch: np.ndarray
        ) -> None:
            shapley_values = np.zeros((len(block_values), weights.shape[1], block_values.shape[1]))
            block_weights = _pad_to_lanes(row_weights[rows].copy())
            accumulate_shapley_values(
                arrays,
                means,
                coalition_weights,
                nodes,
                weights,
                block_values,
                block_weights,
                scratch,
                shapley_values,
                absolute_sums,
            )
            callback(rows, shapley_values)

        return sum(
            self._map_blocks(table, weights.shape[1], threads, create_sums, visit), create_sums()
        )


def _pad_to_lanes(values: np.ndarray) -> np.ndarray:
    """Pad the last axis with zeros to a multiple of LANES."""
    padding = -values.shape[-1] % LANES
    if not padding:
        return values
    return np.concatenate([values, np.zeros((*values.shape[:-1], padding))], axis=-1)
