"""In-memory sets of binned rows, stored as bitsets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data.binning import BinCondition, BinnedTable
from .._kernels.adaboost.row_sets import add_leaf_scores, find_failing_rows, sum_row_weights
from .._kernels.data.layout import pack_row_set
from .rows import RowSet

# Limits of the LRU cache of each test's failing rows.
_CACHE_BYTES = 1 << 20
_MIN_CACHE_SIZE = 16
_NO_LOOKUP_TABLE = np.zeros(0, bool)


class CpuRowSets:
    """The CPU implementation of `RowSets`."""

    def __init__(self, binned: BinnedTable, sample_weights: np.ndarray) -> None:
        self.binned = binned
        self.communicator = binned.partitioning.communicator
        # An empty array makes `sum_row_weights` count bits, which is faster.
        self._sample_weights = np.zeros(0) if (sample_weights == 1).all() else sample_weights
        self.all_rows = self.from_mask(np.ones(binned.n_rows, bool))
        self.no_rows = np.zeros_like(self.all_rows)
        self._bin_arrays = (
            np.ascontiguousarray(binned.columns),
            binned.codes,
            binned.sparse.indptr.astype(np.int64),
            binned.sparse.indices.astype(np.int32, copy=False).view(np.uint32),
            binned.sparse.data,
            self.all_rows,
        )
        self._failing_rows_cache: dict[object, RowSet] = {}
        self._max_cache_size = max(_MIN_CACHE_SIZE, _CACHE_BYTES // self.all_rows.nbytes)

    def from_mask(self, mask: np.ndarray) -> RowSet:
        return pack_row_set(mask)

    def to_mask(self, rows: RowSet) -> np.ndarray:
        bits = np.unpackbits(rows.view(np.uint8), count=self.binned.n_rows, bitorder="little")
        return bits.view(bool)

    def get_failing_rows(self, test: BinCondition) -> RowSet:
        key = test if test.passes is None else (test.column, np.packbits(test.passes).tobytes())
        rows = self._failing_rows_cache.pop(key, None)  # reinserted below as the most recent entry
        if rows is None:
            rows = self._compute_failing_rows(test)
            if len(self._failing_rows_cache) >= self._max_cache_size:
                del self._failing_rows_cache[next(iter(self._failing_rows_cache))]
        self._failing_rows_cache[key] = rows
        return rows

    def _compute_failing_rows(self, test: BinCondition) -> RowSet:
        out = np.empty_like(self.all_rows)
        passes = _NO_LOOKUP_TABLE if test.passes is None else test.passes
        find_failing_rows(self._bin_arrays, test.column, test.cut, test.missing, passes, out)
        return out

    def add_scores(
        self, leaves: Sequence[Any], weights: np.ndarray, rows: np.ndarray, scores: np.ndarray
    ) -> None:
        add_leaf_scores(np.asarray(leaves), weights, rows, scores)

    def compute_weight_fractions(self, sets: Sequence[RowSet]) -> np.ndarray:
        packed: np.ndarray = np.asarray(sets)
        out = np.empty(packed.shape[:-1])
        sum_row_weights(packed.reshape(out.size, -1), self._sample_weights, out.reshape(-1))
        return np.asarray(self.communicator.sum(out) / self.binned.total_weight)
