"""Validated, read-only input: numbers and category codes, with NaN for missing values."""

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy  # loads scipy.sparse, a slow import, on first use

from .._kernels.data.binning import extract_nonzero_entries
from .schema import Schema

_BATCH_ELEMENTS = 1 << 18  # converted to float64 at a time, to bound the extra memory


def is_sparse(values: Any) -> bool:
    """Return whether `values` is a SciPy sparse array or matrix, without importing its module."""
    return "scipy.sparse" in sys.modules and bool(scipy.sparse.issparse(values))


def is_contiguous_float64(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype == np.float64 and array.flags.c_contiguous


class Entries(NamedTuple):
    """The nonzero entries of adjacent columns, in CSC order."""

    start: np.ndarray  # int64 (n_columns + 1,) offsets into `rows` and `values`
    rows: np.ndarray  # uint32
    values: np.ndarray  # float64


@dataclass(frozen=True, eq=False)
class DenseTable:
    schema: Schema
    values: np.ndarray | list[np.ndarray]  # the user's 2-D array (not a copy), or columns
    rows: np.ndarray | None = None  # the selected row indices; None selects all rows

    @property
    def n_rows(self) -> int:
        if self.rows is not None:
            return len(self.rows)
        return len(self.values[0] if isinstance(self.values, list) else self.values)

    @property
    def n_elements(self) -> int:
        return self.n_rows * self.schema.n_features

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def get_block(self, features: np.ndarray, start_row: int, stop_row: int) -> np.ndarray:
        """Return a new float64 array of shape (len(features), stop_row - start_row)."""
        rows = slice(start_row, stop_row) if self.rows is None else self.rows[start_row:stop_row]
        if isinstance(self.values, list):
            out = np.empty((len(features), stop_row - start_row))
            for index, feature in enumerate(features):
                out[index] = self.values[feature][rows]
            return out
        if isinstance(rows, slice):
            return np.ascontiguousarray(self.values[rows].T[features], np.float64)
        return np.ascontiguousarray(self.values[rows, features[:, None]], np.float64)

    def get_contiguous_rows(self) -> np.ndarray | None:
        """Return the values if kernels can read them without conversion, or else None."""
        return self.values if self.rows is None and is_contiguous_float64(self.values) else None  # type: ignore[return-value]

    def copy_rows(self, features: np.ndarray, start_row: int, out: np.ndarray) -> None:
        """Fill `out`, of shape (n_rows, len(features)). `features` must be sorted."""
        stop_row = start_row + len(out)
        if isinstance(self.values, np.ndarray) and len(features) == self.schema.n_features:
            rows = slice(start_row, stop_row)
            out[:] = self.values[rows if self.rows is None else self.rows[rows]]
        else:
            out[:] = self.get_block(features, start_row, stop_row).T

    def find_features_with_missing(self) -> list[int]:
        # A column's minimum is NaN if any of its values is.
        if isinstance(self.values, list):
            minima = np.array([np.min(column, initial=0) for column in self.values], float)
        else:
            minima = self.values.min(axis=0, initial=0)
        candidates = np.flatnonzero(np.isnan(minima)).tolist()
        return [
            feature
            for feature in candidates
            if self.rows is None or np.isnan(get_feature_values(self, [feature])).any()
        ]

    def iter_column_batches(self) -> Iterator[tuple[int, int]]:
        """Yield (start, stop) feature ranges of about `_BATCH_ELEMENTS` values."""
        n_features = self.schema.n_features
        step = max(1, _BATCH_ELEMENTS // (self.n_rows + 1))
        return ((start, min(start + step, n_features)) for start in range(0, n_features, step))

    def get_entries(self, start: int, stop: int) -> Entries:
        """Return the nonzero entries of the features in range(start, stop)."""
        columns = self.get_block(np.arange(start, stop), 0, self.n_rows)
        indptr = np.zeros(stop - start + 1, np.int64)
        rows = np.empty(columns.size, np.uint32)
        # In-place compaction is safe: the write index never exceeds the read index.
        values = columns.reshape(-1)
        extract_nonzero_entries(columns, indptr, rows, values)
        return Entries(indptr, rows[: indptr[-1]], values[: indptr[-1]])

    def select_features(self, features: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return a table on which `get_block` is fast for `features`, and their indices in it."""
        return self, features


@dataclass(frozen=True, eq=False)
class SparseTable:
    """Sparse storage with the same interface as `DenseTable`."""

    schema: Schema
    values: Any  # SciPy array without duplicate entries: CSC, or CSR after `select_features`

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_elements(self) -> int:
        return int(self.values.nnz)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def get_block(self, features: np.ndarray, start_row: int, stop_row: int) -> np.ndarray:
        return np.ascontiguousarray(self.values[start_row:stop_row].T.toarray()[features], float)

    def get_contiguous_rows(self) -> None:
        return None

    def copy_rows(self, features: np.ndarray, start_row: int, out: np.ndarray) -> None:
        out[:] = self.get_block(features, start_row, start_row + len(out)).T

    def find_features_with_missing(self) -> list[int]:
        missing_entries = np.flatnonzero(np.isnan(self.values.data))
        return list(
            np.unique(np.searchsorted(self.values.indptr, missing_entries, "right") - 1).tolist()
        )

    def iter_column_batches(self) -> Iterator[tuple[int, int]]:
        cumulative_sizes = self.values.indptr + np.arange(self.schema.n_features + 1)
        boundaries = np.searchsorted(
            cumulative_sizes, np.arange(0, cumulative_sizes[-1], _BATCH_ELEMENTS)
        )
        bounds = np.unique([*boundaries, self.schema.n_features]).tolist()
        return itertools.pairwise(bounds)

    def get_entries(self, start: int, stop: int) -> Entries:
        indptr = self.values.indptr[start : stop + 1].astype(np.int64)
        segment = slice(indptr[0], indptr[-1])
        rows = self.values.indices[segment]
        values = self.values.data[segment]
        return Entries(indptr - indptr[0], rows.astype(np.uint32), values.astype(np.float64))

    def select_features(self, features: np.ndarray) -> tuple[Self, np.ndarray]:
        return replace(self, values=self.values[:, features].tocsr()), np.arange(len(features))


Table = DenseTable | SparseTable


def get_feature_values(table: Table, features: Any) -> np.ndarray:
    """Return `features` for all rows, as a dense (len(features), n_rows) array."""
    subtable, columns = table.select_features(np.asarray(features, np.intp))
    return subtable.get_block(columns, 0, table.n_rows)


def get_stored_column(table: Table, feature: int) -> np.ndarray:
    """Return `feature` as float64 for every stored row, ignoring `DenseTable.rows`. Read-only."""
    if isinstance(table, SparseTable):
        return np.asarray(table.values[:, [feature]].toarray()[:, 0], np.float64)
    values = table.values
    return np.asarray(values[feature] if isinstance(values, list) else values[:, feature], float)


def set_columns(table: Table, schema: Schema, columns: Mapping[int, np.ndarray]) -> Table:
    """Return a table with `schema`, in which `columns` replace or follow those of `table`.

    Each column has a value for every stored row. Other dense columns are not copied.
    """
    if not columns:
        return replace(table, schema=schema)
    if isinstance(table, SparseTable):
        order = np.arange(schema.n_features)
        order[list(columns)] = table.values.shape[1] + np.arange(len(columns))
        new_columns = [scipy.sparse.csc_array(column[:, None]) for column in columns.values()]
        return SparseTable(
            schema, scipy.sparse.hstack([table.values, *new_columns], format="csc")[:, order]
        )
    stored = table.values if isinstance(table.values, list) else table.values.T
    values = [
        columns[feature] if feature in columns else stored[feature]
        for feature in range(schema.n_features)
    ]
    return DenseTable(schema, values, table.rows)


def select_columns(table: Table, schema: Schema, features: Sequence[int]) -> Table:
    """Return a table with `schema`, whose columns are the `features` of `table`."""
    if isinstance(table, SparseTable):
        return SparseTable(schema, table.values[:, np.array(features, np.intp)])
    stored = table.values if isinstance(table.values, list) else table.values.T
    return DenseTable(schema, [stored[feature] for feature in features], table.rows)
