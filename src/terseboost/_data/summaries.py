"""Sorted, weighted column values, from which bins and medians are computed."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._kernels.data.binning import find_medians
from .._threads import Threads
from .dataset import Dataset
from .partitioning import Partitioning
from .schema import Schema
from .table import DenseTable, Entries, SparseTable, Table, get_feature_values

# Workers exchange up to this many distinct values per column. A column with more is sampled.
_MAX_VALUES_PER_COLUMN = 1 << 16
_MAX_TOTAL_VALUES = 1 << 21
_MIN_VALUES_PER_BIN = 4
_MEDIAN_SAMPLE_ROWS = 1 << 15
_SAMPLE_SEED = 20090614


class ColumnSummary(NamedTuple):
    """Adjacent columns. `indptr` (n_columns + 1,) holds offsets into `values` and `weights`."""

    indptr: np.ndarray
    values: np.ndarray  # nonzero values, sorted within each column, NaN last
    weights: np.ndarray
    nonzero_counts: np.ndarray
    zero_weights: np.ndarray
    has_missing: np.ndarray


def summarize_entries(
    entries: Entries, row_weights: np.ndarray | None, n_rows: int
) -> ColumnSummary:
    """Sort each column's nonzero values with their weights, and sum the weight of its zeros."""
    values = entries.values.copy()
    nonzero_counts = np.diff(entries.start)
    weights = np.ones(len(values)) if row_weights is None else row_weights[entries.rows]
    indptr = entries.start.tolist()
    for column in np.flatnonzero(nonzero_counts > 1).tolist():
        segment = slice(indptr[column], indptr[column + 1])
        if row_weights is None:
            values[segment].sort()
        else:
            order = values[segment].argsort()
            values[segment] = values[segment][order]
            weights[segment] = weights[segment][order]
    has_entries = nonzero_counts > 0
    zero_weights = (n_rows - nonzero_counts).astype(float)
    if row_weights is not None:
        remainders = np.full(len(nonzero_counts), row_weights.sum())
        remainders[has_entries] -= np.add.reduceat(weights, entries.start[:-1][has_entries])
        # Rounding must not give zero weight to a column that contains zeros.
        zero_weights = np.maximum(remainders, 1e-300) * (nonzero_counts < n_rows)
    has_missing = np.zeros(len(nonzero_counts), bool)
    has_missing[has_entries] = np.isnan(values[entries.start[1:][has_entries] - 1])
    return ColumnSummary(
        indptr=entries.start,
        values=values,
        weights=weights,
        nonzero_counts=nonzero_counts,
        zero_weights=zero_weights,
        has_missing=has_missing,
    )


class _ValueCounts(NamedTuple):
    """Weighted distinct values by column, without NaN. An `overflowed` column lists none."""

    columns: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    overflowed: np.ndarray


def _deduplicate_values(value_counts: _ValueCounts, limits: np.ndarray) -> _ValueCounts:
    """Merge adjacent equal values, and drop the columns with more values than `limits`."""
    columns, values, weights, overflowed = value_counts
    is_new = np.ones(len(values), bool)
    is_new[1:] = (values[1:] != values[:-1]) | (columns[1:] != columns[:-1])
    starts = np.flatnonzero(is_new)
    columns = columns[starts]
    values = values[starts]
    weights = np.add.reduceat(weights, starts)
    overflowed = overflowed | (np.bincount(columns, minlength=len(limits)) > limits)
    keep_mask = ~overflowed[columns]
    return _ValueCounts(columns[keep_mask], values[keep_mask], weights[keep_mask], overflowed)


def _merge_value_counts(limits: np.ndarray, *operands: _ValueCounts) -> _ValueCounts:
    """Return the sorted union of `operands`, summing the weights of equal values."""
    columns, values, weights = map(
        np.concatenate, zip(*(operand[:3] for operand in operands), strict=True)
    )
    # Complex numbers sort lexicographically, and the stable sort is fast on presorted runs.
    pairs = np.column_stack([columns, values]).view(np.complex128)[:, 0]
    order = pairs.argsort(kind="stable")
    overflowed = np.any([operand.overflowed for operand in operands], axis=0)
    return _deduplicate_values(
        _ValueCounts(columns[order], values[order], weights[order], overflowed), limits
    )


def _select_entries(
    indptr: np.ndarray, values: np.ndarray, keep_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and columns of the non-missing entries in `keep_mask`."""
    indices = np.flatnonzero(keep_mask & (values == values))
    return indices, np.searchsorted(indptr, indices, side="right") - 1


def _detect_overflow_from_prefix(entries: Entries, limits: np.ndarray) -> np.ndarray:
    """Mark the columns in which a prefix already exceeds `limits`, to avoid a full sort."""
    overflowed = np.zeros(len(limits), bool)
    for column in np.flatnonzero(np.diff(entries.start) > 4 * limits):
        prefix = entries.values[entries.start[column] :][: int(2 * limits[column])]
        overflowed[column] = len(np.unique(prefix)) > limits[column] + 1
    return overflowed


class DistributedSummaries:
    """Column summaries over all workers' rows, independent of the partitioning.

    They are exact, except that a high-cardinality numeric column is sampled by global row index.
    """

    def __init__(
        self,
        table: Table,
        row_weights: np.ndarray | None,
        partitioning: Partitioning,
        max_bins: int | None,
        threads: Threads,
    ) -> None:
        self._table = table
        self._row_weights = row_weights
        communicator = partitioning.communicator
        n_features = table.schema.n_features
        operations = 10 * table.n_elements
        max_values = min(_MAX_VALUES_PER_COLUMN, _MAX_TOTAL_VALUES // n_features)
        self._limits = np.full(
            n_features, max(max_values, _MIN_VALUES_PER_BIN * (max_bins or np.inf)), float
        )
        self._limits[list(table.schema.categories)] = np.inf
        self.batches: Sequence[tuple[int, int]] = communicator.combine(
            list(table.iter_column_batches()), lambda left, right: max(left, right, key=len)
        )

        results = threads.map(self._count_batch_values, self.batches, operations)
        *local_fields, nonzero_counts, zero_weights, n_missing = map(
            np.concatenate, zip(*results, strict=True)
        )
        value_counts = communicator.combine(
            _ValueCounts(*local_fields), functools.partial(_merge_value_counts, self._limits)
        )
        self._nonzero_counts, self._zero_weights, self._n_missing = communicator.sum_each(
            nonzero_counts, zero_weights, n_missing
        )
        self.is_sampled = bool(value_counts.overflowed.any())
        if self.is_sampled:
            non_missing_counts = np.maximum(self._nonzero_counts - self._n_missing, 1)
            self._sampling_rates = np.where(
                value_counts.overflowed, self._limits / non_missing_counts, 0
            )
            draws = partitioning.draw_uniform(np.random.default_rng(_SAMPLE_SEED))
            rows = np.flatnonzero(draws < self._sampling_rates.max())
            weights = None if row_weights is None else row_weights[rows]
            sample_batch = functools.partial(
                self._sample_batch_values, table.take(rows), weights, draws[rows]
            )
            merge = functools.partial(_merge_value_counts, np.full(n_features, np.inf))
            sample = communicator.combine(
                merge(*threads.map(sample_batch, self.batches, operations)), merge
            )
            value_counts = merge(value_counts._replace(overflowed=sample.overflowed), sample)
        self._value_counts = value_counts
        self._indptr = np.searchsorted(value_counts.columns, np.arange(n_features + 1))

    def _count_batch_values(self, batch: tuple[int, int]) -> tuple[np.ndarray, ...]:
        """Return the `_ValueCounts` fields, nonzero counts, zero weights and missing counts."""
        entries = self._table.get_entries(*batch)
        limits = self._limits[slice(*batch)]
        indptr, rows, values = entries
        nonzero_counts = np.diff(indptr)
        overflowed = _detect_overflow_from_prefix(entries, limits)
        n_missing = np.diff(np.searchsorted(np.flatnonzero(values != values), indptr))
        if overflowed.all() and self._row_weights is None:
            empty = np.zeros(0)
            zero_weights = (self._table.n_rows - nonzero_counts).astype(float)
            return (
                empty.astype(np.intp),
                empty,
                empty,
                overflowed,
                nonzero_counts,
                zero_weights,
                n_missing,
            )
        # Overflowed columns only need their zero weights, so a constant makes their sort cheap.
        if overflowed.any():
            values = np.where(np.repeat(overflowed, nonzero_counts), 1.0, values)
        summary = summarize_entries(
            Entries(indptr, rows, values), self._row_weights, self._table.n_rows
        )
        indices, columns = _select_entries(
            indptr, summary.values, np.repeat(~overflowed, nonzero_counts)
        )
        value_counts = _deduplicate_values(
            _ValueCounts(columns, summary.values[indices], summary.weights[indices], overflowed),
            limits,
        )
        return (
            batch[0] + value_counts.columns,
            *value_counts[1:],
            nonzero_counts,
            summary.zero_weights,
            n_missing,
        )

    def _sample_batch_values(
        self, table: Table, weights: np.ndarray | None, draws: np.ndarray, batch: tuple[int, int]
    ) -> _ValueCounts:
        """Sample the overflowed columns of `batch`, with inverse-probability weights."""
        sampling_rates = self._sampling_rates[slice(*batch)]
        overflowed = np.zeros(len(self._limits), bool)
        if not sampling_rates.any():
            return _ValueCounts(np.zeros(0, np.intp), np.zeros(0), np.zeros(0), overflowed)
        indptr, rows, values = table.get_entries(*batch)
        indices, columns = _select_entries(
            indptr, values, draws[rows] < np.repeat(sampling_rates, np.diff(indptr))
        )
        sample = Entries(np.searchsorted(indices, indptr), rows[indices], values[indices])
        summary = summarize_entries(sample, weights, table.n_rows)
        return _ValueCounts(
            batch[0] + columns,
            summary.values,
            summary.weights / sampling_rates[columns],
            overflowed,
        )

    def get_summary(self, start: int, stop: int) -> ColumnSummary:
        """Return the summary of the features in range(start, stop)."""
        indptr = self._indptr[start : stop + 1]
        batch = slice(start, stop)
        segment = slice(indptr[0], indptr[-1])
        return ColumnSummary(
            indptr=indptr - indptr[0],
            values=self._value_counts.values[segment],
            weights=self._value_counts.weights[segment],
            nonzero_counts=self._nonzero_counts[batch],
            zero_weights=self._zero_weights[batch],
            has_missing=self._n_missing[batch] > 0,
        )


def compute_medians(data: Dataset, features: np.ndarray, threads: Threads) -> np.ndarray:
    """Return the weighted medians of numeric `features`, on a row sample if `data` is large."""
    if (n_rows := data.partitioning.n_rows) > _MEDIAN_SAMPLE_ROWS:
        sample_indices = np.random.default_rng(_SAMPLE_SEED).choice(
            n_rows, _MEDIAN_SAMPLE_ROWS, replace=False
        )
        data = data.take(data.partitioning.to_local_indices(sample_indices))
    schema = Schema(len(features))
    weights = None if (data.weights == 1).all() else data.weights
    table: Table
    if isinstance(data.table, SparseTable):
        table = SparseTable(schema, data.table.values[:, features])
    else:
        table = DenseTable(schema, get_feature_values(data.table, features).T)
    summaries = None
    if data.communicator.size > 1:
        summaries = DistributedSummaries(table, weights, data.partitioning, 1, threads)

    def compute_batch_medians(batch: tuple[int, int]) -> np.ndarray:
        if summaries is None:
            summary = summarize_entries(table.get_entries(*batch), weights, table.n_rows)
        else:
            summary = summaries.get_summary(*batch)
        batch_medians = np.empty(batch[1] - batch[0])
        distinct_values, distinct_weights = np.empty((2, np.diff(summary.indptr).max() + 1))
        find_medians(
            summary.indptr,
            summary.values,
            summary.weights,
            summary.zero_weights,
            distinct_values,
            distinct_weights,
            batch_medians,
        )
        return batch_medians

    batches = summaries.batches if summaries else table.iter_column_batches()
    return np.concatenate(threads.map(compute_batch_medians, batches, 10 * table.n_elements))
