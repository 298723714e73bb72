"""The binned columns and in-memory binned rows on which the Terse trainer searches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.bins import OPERATIONS_PER_ELEMENT, Bins
from .._data.table import Table
from .._kernels.data import layout
from .._kernels.data.binning import assign_bins, scatter_bins
from .._kernels.terse.array_ops import LANES
from .._kernels.terse.binned_data import (
    CONTINUOUS,
    DENSE_ROW,
    DISCRETE,
    EXCLUDED_BIN,
    FIRST_BIN,
    HAS_MISSING,
    KIND,
    MONOTONE,
    N_BINS,
    N_COLUMN_FIELDS,
    NOMINAL,
    VARIABLE,
    ZERO_BIN,
)
from .._kernels.vectors import allocate_aligned_zeros
from .._threads import Threads

MAX_COLUMN_BINS = 65_000  # so that a code fits in uint16
_SPARSE_THRESHOLD = 7 / 8  # a column is sparse if its zero bin has more than this weight fraction
_MAX_ALL_DENSE_COLUMNS = 32  # a table with at most this many columns has no sparse ones
_MAX_CORRELATION_COLUMNS = 2000
_MAX_CORRELATION_ROWS = 1000


class BinnedColumns:
    """Metadata of the non-constant columns, dense ones first.

    Columns are sorted by statistics of their values, so that the input's column order does not
    affect the model. `fields`, `edges` and `means` have the layout of `BinnedData`.
    """

    def __init__(
        self, bins: Bins, ramps: bool, monotone: np.ndarray, min_missing_rows: float = 0
    ) -> None:
        """A numeric column with under `min_missing_rows` missing values imputes its median."""
        self.bins = bins
        self.order, is_sparse = _sort_columns(bins)  # `order` indexes `bins.columns`
        source_fields = bins.columns[self.order]
        features = source_fields[:, layout.FEATURE]
        self.features = features
        self.n_dense = int(np.count_nonzero(~is_sparse))

        n_columns = len(self.order)
        n_bins = np.minimum(source_fields[:, layout.N_BINS], MAX_COLUMN_BINS)
        minimums = bins.min_values[features]
        maximums = bins.max_values[features]
        is_continuous = ramps & (maximums / 2 - minimums / 2 < 1e300) & (n_bins > 2)
        is_continuous &= ~np.isin(features, list(bins.schema.categories))
        self.fields = fields = np.zeros((n_columns, N_COLUMN_FIELDS), np.int64)
        fields[:, N_BINS] = n_bins
        fields[:, FIRST_BIN] = np.cumsum(n_bins + 1) - n_bins - 1
        fields[:, KIND] = np.where(is_continuous, CONTINUOUS, DISCRETE)
        fields[source_fields[:, layout.IS_NOMINAL] > 0, KIND] = NOMINAL
        fields[:, HAS_MISSING] = source_fields[:, layout.HAS_MISSING]
        present_weights = np.add.reduceat(np.append(bins.bin_weights, 0), bins.bin_start[:-1])
        has_few_missing = bins.total_weight - present_weights[features] < min_missing_rows - 1e-6
        fields[has_few_missing & (fields[:, KIND] != NOMINAL), HAS_MISSING] = 0
        fields[:, VARIABLE] = np.arange(n_columns)
        for feature, code_feature in bins.schema.code_features.items():
            group = np.flatnonzero(np.isin(features, [feature, code_feature]))
            fields[group, VARIABLE] = group[:1]
        fields[:, MONOTONE] = monotone[features]
        fields[:, DENSE_ROW] = np.where(is_sparse, -1, np.arange(n_columns))
        fields[:, ZERO_BIN] = source_fields[:, layout.ZERO_BIN]
        fields[:, EXCLUDED_BIN] = -1
        for column in np.flatnonzero(fields[:, KIND] == NOMINAL).tolist():
            fields[column, EXCLUDED_BIN] = self._find_excluded_bin(column)

        bin_columns = np.repeat(np.arange(n_columns), n_bins + 1)
        bin_indices = np.arange(len(bin_columns)) - fields[bin_columns, FIRST_BIN]
        source_bins = bins.bin_start[features][bin_columns]
        source_bins = source_bins + np.minimum(bin_indices, n_bins[bin_columns] - 1)
        edges = np.where(bin_indices < n_bins[bin_columns], bins.lower_bounds[source_bins], np.inf)
        edges = edges.clip(minimums[bin_columns], maximums[bin_columns])
        self.edges = np.where(is_continuous[bin_columns], edges, bin_indices)
        self.means = np.where(is_continuous[bin_columns], bins.bin_means[source_bins], bin_indices)
        self.weights = bins.bin_weights[source_bins]

    def __len__(self) -> int:
        return len(self.order)

    def _find_excluded_bin(self, column: int) -> int:
        """Return the code of unseen categories if they will outweigh its training rows, else -1.

        Unseen categories are about as frequent as those seen once (the Good-Turing estimate). An
        effect fitted to that code would then be wrong for most rows that get it.
        """
        weights = self.bins.bin_weights[self.bins.get_bin_slice(self.order[column])]
        if self.fields[column, HAS_MISSING]:
            training_weight = self.bins.total_weight - weights.sum()
        else:
            training_weight = weights.max()
        if weights[weights <= 1].sum() > training_weight:
            return int(self.compute_bin_codes(column)[-1])
        return -1

    def compute_bin_codes(self, column: int) -> np.ndarray:
        """Return the code of each of the column's bins, followed by the code of a missing value.

        Beyond `MAX_COLUMN_BINS`, the categories with the lowest weights are treated as missing.
        If training had no missing values, they get the code of the mode or the median.
        """
        bins = self.bins
        source_column = self.order[column]
        weights = bins.bin_weights[bins.get_bin_slice(source_column)]
        fields = bins.columns[source_column]
        retained_bins = np.sort(np.argsort(-weights, kind="stable")[:MAX_COLUMN_BINS])
        missing_code = len(retained_bins)
        codes = np.full(len(weights) + 1, missing_code)
        codes[retained_bins] = np.arange(len(retained_bins))
        if not self.fields[column, HAS_MISSING]:
            if fields[layout.IS_NOMINAL]:
                default_bin = fields[layout.MOST_FREQUENT_BIN]
            else:
                default_bin = bins.get_median_bin(source_column)
            codes[codes == missing_code] = codes[default_bin]
        return codes


def _sort_columns(bins: Bins) -> tuple[np.ndarray, np.ndarray]:
    """Return the canonical order of `bins.columns`, and whether each sorted column is sparse."""
    fields = bins.columns
    features = fields[:, layout.FEATURE]
    n_bins = fields[:, layout.N_BINS]
    zero_weights = bins.bin_weights[bins.bin_start[features] + fields[:, layout.ZERO_BIN]]
    is_sparse = zero_weights > _SPARSE_THRESHOLD * bins.total_weight
    is_sparse &= (n_bins <= MAX_COLUMN_BINS) & (len(fields) > _MAX_ALL_DENSE_COLUMNS)
    bin_features = np.repeat(np.arange(len(bins.min_values)), np.diff(bins.bin_start))
    bin_indices = np.arange(len(bin_features)) - bins.bin_start[bin_features]
    rank_sums = np.bincount(bin_features, bin_indices * bins.bin_weights)[features]
    maximums = bins.max_values[features]
    minimums = bins.min_values[features]
    order = np.lexsort(
        (features, maximums, minimums, rank_sums.astype(np.float32), n_bins, is_sparse)
    )
    return order, is_sparse[order]


@lru_cache(16)
def _get_empty_sparse(n_rows: int) -> Any:
    return sp.csc_array((n_rows, 0), dtype=np.uint16)


@dataclass(frozen=True, eq=False)
class BinnedRows:
    """The bin codes of some rows, in the column order of a `BinnedColumns`."""

    dense: np.ndarray  # uint16 (dense columns, rows): each row's bin
    sparse: Any  # CSC array (rows, sparse columns): 1 + the bin; the zero bin is not stored

    @classmethod
    def from_table(cls, table: Table, columns: BinnedColumns, threads: Threads) -> "BinnedRows":
        """Bin all rows of `table`."""
        bins = columns.bins
        n_dense = columns.n_dense
        n_rows = table.n_rows
        n_bins = np.diff(bins.bin_start)
        feature_columns = np.full(table.schema.n_features, -1)  # -1 for a constant feature
        feature_columns[columns.features] = np.arange(len(columns))
        has_missing = np.ones(len(feature_columns), bool)
        has_missing[columns.features] = columns.fields[:, HAS_MISSING]
        dense = np.empty((n_dense, n_rows), np.uint16)

        def encode_batch(bounds: tuple[int, int]) -> tuple[np.ndarray, ...]:
            """Fill `dense` for a range of features; return their sparse (codes, rows, columns)."""
            start, stop = bounds
            indptr, rows, values = table.get_entries(start, stop)
            batch_columns = feature_columns[start:stop]
            codes = np.empty(len(values), np.uint32)
            zero_bins = np.empty(stop - start, np.int64)
            bin_start = bins.bin_start[start : stop + 1]
            assign_bins(indptr, values, bin_start, bins.lower_bounds, codes, zero_bins)

            # Codes differ from bins for unexpected missing values and for too many categories.
            nan_entries = np.flatnonzero(values != values)
            nan_features = start + np.unique(indptr.searchsorted(nan_entries, "right") - 1)
            oversized_features = start + np.flatnonzero(n_bins[start:stop] > MAX_COLUMN_BINS)
            recoded_features = np.union1d(
                nan_features[~has_missing[nan_features]], oversized_features
            )
            for index in recoded_features - start:
                if batch_columns[index] >= 0:
                    bin_codes = columns.compute_bin_codes(batch_columns[index])
                    entries = slice(indptr[index], indptr[index + 1])
                    codes[entries] = bin_codes[codes[entries]]
                    zero_bins[index] = bin_codes[zero_bins[index]]

            dense_indices = np.flatnonzero((batch_columns >= 0) & (batch_columns < n_dense))
            dense_codes = np.empty((len(dense_indices), n_rows), np.uint16)
            scatter_bins(indptr, rows, codes, zero_bins, dense_indices, dense_codes)
            dense[batch_columns[dense_indices]] = dense_codes

            sparse_entries = np.flatnonzero(np.repeat(batch_columns >= n_dense, np.diff(indptr)))
            entry_features = indptr.searchsorted(sparse_entries, "right") - 1
            is_stored = codes[sparse_entries] != zero_bins[entry_features]
            sparse_entries = sparse_entries[is_stored]
            return (
                (codes[sparse_entries] + 1).astype(np.uint16),
                rows[sparse_entries],
                batch_columns[entry_features[is_stored]] - n_dense,
            )

        batches = threads.map(
            encode_batch, table.iter_column_batches(), OPERATIONS_PER_ELEMENT * table.n_elements
        )
        entry_codes, entry_rows, entry_columns = map(np.concatenate, zip(*batches, strict=True))
        shape = (n_rows, len(columns) - n_dense)
        return cls(
            dense=dense, sparse=sp.csc_array((entry_codes, (entry_rows, entry_columns)), shape)
        )

    @classmethod
    def from_dense(cls, dense: np.ndarray) -> "BinnedRows":
        return cls(dense=dense, sparse=_get_empty_sparse(dense.shape[1]))

    @classmethod
    def concatenate(cls, parts: Sequence["BinnedRows"]) -> "BinnedRows":
        """Concatenate the rows of `parts`."""
        if len(parts) == 1:
            return parts[0]
        dense = np.hstack([part.dense for part in parts])
        if not parts[0].sparse.shape[1]:
            return cls.from_dense(dense)
        return cls(dense=dense, sparse=sp.vstack([part.sparse for part in parts], "csc", np.uint16))

    @property
    def n_rows(self) -> int:
        return int(self.dense.shape[1])

    def take(self, rows: np.ndarray) -> "BinnedRows":
        dense = self.dense.take(rows, axis=1)
        if not self.sparse.shape[1]:
            return BinnedRows.from_dense(dense)
        return BinnedRows(dense=dense, sparse=self.sparse.tocsr()[rows].tocsc())

    def hash_rows(self, rng: np.random.Generator) -> np.ndarray:
        """Return a uint64 hash per row. Two distinct rows collide with probability at most 2⁻⁴⁸."""
        n_dense = len(self.dense)
        multipliers = rng.integers(2**64, size=n_dense + self.sparse.shape[1], dtype=np.uint64)
        dense_hashes = np.einsum("j,ji->i", multipliers[:n_dense], self.dense)
        return np.asarray(dense_hashes + self.sparse @ multipliers[n_dense:], np.uint64)

    def group_correlated_columns(self, min_correlation: float) -> np.ndarray:
        """Group dense columns by the correlation of their codes, and return each one's group id.

        A group's id is the index of its first column.
        """
        indices = np.arange(len(self.dense))
        group_ids = indices.copy()
        codes = self.dense[:_MAX_CORRELATION_COLUMNS, :_MAX_CORRELATION_ROWS].astype(np.float32)
        codes -= codes.mean(axis=1, keepdims=True)
        codes /= np.linalg.norm(codes, axis=1, keepdims=True) + 1e-6
        for column, is_correlated in enumerate(np.abs(codes @ codes.T) > min_correlation):
            is_correlated[column] = True
            is_first_in_group = (group_ids == indices)[: len(codes)]
            group_ids[column] = (is_correlated & is_first_in_group).argmax()
        return group_ids

    def mix_with_donors(
        self,
        donors: "BinnedRows",
        probability: float,
        group_ids: np.ndarray,
        rng: np.random.Generator,
    ) -> "BinnedRows":
        """Return these rows with each group of columns taken from `donors` with `probability`."""
        is_donated = rng.integers(256, size=self.dense.shape, dtype=np.uint8) < 256 * probability
        mixed = replace(self, dense=np.where(is_donated[group_ids], donors.dense, self.dense))
        if not self.sparse.nnz:
            return mixed
        retained = self.sparse.copy()
        donated = donors.sparse.copy()
        retained.data *= rng.random(retained.nnz) >= probability
        donated.data *= rng.random(donated.nnz) < probability
        return replace(mixed, sparse=retained.maximum(donated))

    @cached_property
    def n_padded(self) -> int:
        """The row count, rounded up to a multiple of `LANES`."""
        return self.n_rows + -self.n_rows % LANES

    def pad_rows(self, values: np.ndarray) -> np.ndarray:
        """Return `values` (..., rows) as an aligned float32 array, zero-padded to `n_padded`."""
        out = allocate_aligned_zeros((*values.shape[:-1], self.n_padded), np.float32)
        out[..., : self.n_rows] = values
        return out
