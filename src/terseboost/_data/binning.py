"""Maps the values of a table to bin indices, for the term search."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._kernels.data.binning import assign_bins, scatter_bins
from .._kernels.data.layout import FEATURE, count_bitset_words
from .._kernels.vectors import allocate_aligned_zeros
from .._threads import Threads
from .bins import OPERATIONS_PER_ELEMENT, Bins, choose_bins
from .bins import BinCondition as BinCondition
from .partitioning import Partitioning
from .table import Table


@dataclass(frozen=True, eq=False)
class BinnedTable(Bins):
    """Bin definitions, plus the bin index of each row in each column."""

    n_rows: int  # local to this worker
    partitioning: Partitioning
    codes: np.ndarray  # uint8 (n_words, n_dense, 64): bin indices of the dense columns
    sparse: Any  # CSC bin indices of the other columns; omits the bin that contains 0

    def take(self, columns: np.ndarray) -> "BinnedTable":
        """Return the subset with the given `columns`, which must be sorted."""
        n_dense = int(np.searchsorted(columns, self.n_dense))
        codes = allocate_aligned_zeros((len(self.codes), n_dense, 64), np.uint8)
        np.take(self.codes, columns[:n_dense], axis=1, out=codes, mode="clip")
        sparse = self.sparse[:, columns[n_dense:] - self.n_dense]
        selected_columns = self.columns[columns]
        return replace(self, columns=selected_columns, n_dense=n_dense, codes=codes, sparse=sparse)


def bin_table(
    table: Table,
    weights: np.ndarray,
    max_bins: int | None,
    threads: Threads,
    partitioning: Partitioning | None = None,
) -> BinnedTable:
    """Choose bins from `table` and assign its rows to them."""
    bins = choose_bins(table, weights, max_bins, threads, partitioning)
    return bin_rows(bins, table, threads, partitioning)


def bin_rows(
    bins: Bins, table: Table, threads: Threads, partitioning: Partitioning | None = None
) -> BinnedTable:
    """Assign the rows of `table` to `bins`, which must come from those rows or a superset."""
    is_dense, is_sparse = np.zeros((2, table.schema.n_features), bool)
    features = bins.columns[:, FEATURE]
    is_dense[features[: bins.n_dense]] = True
    is_sparse[features[bins.n_dense :]] = True
    n_words = count_bitset_words(table.n_rows)

    def bin_batch(batch: tuple[int, int]) -> tuple[np.ndarray, ...]:
        """Return the dense codes, then the sparse columns' entry counts, rows and bin indices."""
        start, stop = batch
        indptr, rows, values = table.get_entries(start, stop)
        entry_bins = np.empty(len(values), np.uint32)
        zero_bins = np.empty(stop - start, np.int64)
        bin_start = bins.bin_start[start : stop + 1]
        assign_bins(indptr, values, bin_start, bins.lower_bounds, entry_bins, zero_bins)

        dense_columns = np.flatnonzero(is_dense[start:stop])
        codes = np.empty((len(dense_columns), n_words * 64), np.uint8)
        scatter_bins(indptr, rows, entry_bins, zero_bins, dense_columns, codes)
        dense_codes = codes.reshape(len(dense_columns), n_words, 64).transpose(1, 0, 2)

        sparse_mask = is_sparse[start:stop]
        entry_counts = np.diff(indptr)
        stored = np.flatnonzero(np.repeat(sparse_mask, entry_counts))
        entry_zero_bins = np.repeat(zero_bins[sparse_mask], entry_counts[sparse_mask])
        stored = stored[entry_bins[stored] != entry_zero_bins]
        stored_counts = np.diff(np.searchsorted(stored, indptr))[sparse_mask]
        return dense_codes, stored_counts, rows[stored], entry_bins[stored]

    batches = threads.map(
        bin_batch, table.iter_column_batches(), OPERATIONS_PER_ELEMENT * table.n_elements
    )
    dense_codes, *sparse_entries = zip(*batches, strict=True)
    codes = allocate_aligned_zeros((n_words, bins.n_dense, 64), np.uint8)
    np.concatenate(dense_codes, axis=1, out=codes)
    entry_counts, rows, entry_bins = map(np.concatenate, sparse_entries)
    indptr = np.append(0, np.cumsum(entry_counts))
    shape = (table.n_rows, len(entry_counts))
    index_dtype = np.int32 if max(indptr[-1], *shape) < 2**31 else np.int64
    sparse = sp.csc_array(
        (entry_bins, rows.astype(index_dtype), indptr.astype(index_dtype)), shape=shape
    )
    return BinnedTable(
        **{field.name: getattr(bins, field.name) for field in fields(Bins)},
        n_rows=table.n_rows,
        partitioning=partitioning or Partitioning.from_row_count(table.n_rows),
        codes=codes,
        sparse=sparse,
    )
