"""The pool of cached histograms, and their parallel construction."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._data.binning import BinnedTable
from .._kernels.adaboost.row_sets import count_rows
from .._kernels.data.layout import (
    FIRST_SLOT,
    HAS_MISSING,
    N_BINS,
    TILE_WIDTH,
    TOTAL_SLOT,
    count_bitset_words,
)
from .._kernels.vectors import allocate_aligned_zeros
from .._threads import Threads
from .rows import RowSet
from .tiling import count_tile_entries, make_jobs, make_layout

_POOL_BYTES = 16 << 20  # the pool's memory limit is this or the size of the binned data, if larger
EMPTY_ROW_SET = np.zeros(0, np.int64)  # as `selected_rows`, makes a kernel scan without adding rows


class HistogramPool:
    """A pool of up to `max_histograms` histograms of `values` (rows, chunks, lanes).

    `allocate_scratch(max_bins)` returns one thread's working memory.
    """

    def __init__(
        self,
        binned: BinnedTable,
        values: np.ndarray,
        max_histograms: int,
        allocate_scratch: Callable[[int], Any],
        threads: Threads,
    ) -> None:
        self._threads = threads
        self._n_dense = binned.n_dense
        self._communicator = binned.partitioning.communicator
        n_rows = binned.n_rows
        _, self._n_chunks, lanes = values.shape
        n_entries = binned.codes.size + binned.sparse.nnz
        n_threads = threads.count if threads.should_parallelize(n_entries * self._n_chunks) else 1
        self.layout = layout = make_layout(binned, n_threads)
        self.layout_arrays = tuple(layout)  # Numba passes a plain tuple faster than a named one
        self.n_slots = int(layout.tiles[-1, TOTAL_SLOT])
        self._entries_per_row = count_tile_entries(layout, n_rows).sum() / max(n_rows, 1)

        max_bins = int(layout.columns[:, N_BINS].max(initial=1))
        jobs = make_jobs(layout, n_rows, n_threads) if n_threads > 1 else []
        self._jobs = [(allocate_scratch(max_bins), *job) for job in jobs]
        self.is_serial = not jobs and self._communicator.size == 1
        self.serial_scratch = allocate_scratch(max_bins)
        self._serial_job = (self.serial_scratch, 0, len(layout.tiles) - 1)

        capacity = max(_POOL_BYTES, n_entries) // max(1, self.n_slots * self._n_chunks * lanes * 4)
        pool_size = self._communicator.combine(min(max_histograms, max(2, capacity)), min)
        self.pool = allocate_aligned_zeros(
            (pool_size, self._n_chunks, self.n_slots, lanes), np.int32
        )
        # The rows that are negated in each histogram of the pool.
        self.negated = np.zeros((pool_size, count_bitset_words(n_rows)), np.int64)
        self.flipped = np.zeros_like(self.negated[0])

    def run_kernel(
        self, kernel: Callable[..., Any], arguments: tuple[Any, ...], selected_rows: RowSet
    ) -> Any:
        """Call `kernel(*arguments, scratch, first_tile, stop_tile)` over all tiles.

        Uses threads if `selected_rows` is large enough. Returns the first job's result.
        """
        if self._jobs:
            n_entries = count_rows(selected_rows, selected_rows) * self._entries_per_row
            work = (n_entries + 4 * self.n_slots) * self._n_chunks
            if self._threads.should_parallelize(work):
                return self._threads.map(lambda job: kernel(*arguments, *job), self._jobs, work)[0]
        return kernel(*arguments, *self._serial_job)

    @cached_property
    def _packing(self) -> tuple[np.ndarray, np.ndarray]:
        """The slots in tiling-independent order, and each slot's index in that order.

        The order is the total, then each column's bins. Each worker tiles the columns to suit its
        local rows, so workers exchange histograms in this order.
        """
        columns = self.layout.columns
        counts = columns[:, N_BINS] + columns[:, HAS_MISSING]
        strides = np.where(np.arange(len(columns)) < self._n_dense, TILE_WIDTH, 1)
        starts = columns[:, FIRST_SLOT] - strides * (np.cumsum(counts) - counts)
        slots = np.repeat(starts, counts) + np.repeat(strides, counts) * np.arange(counts.sum())
        packed_indices = np.zeros(self.n_slots, np.intp)
        packed_indices[slots] = 1 + np.arange(len(slots))
        return np.append(0, slots), packed_indices

    @cached_property
    def reduced_pool(self) -> np.ndarray:
        """A pool of two histograms that are summed over all workers."""
        return allocate_aligned_zeros((2, *self.pool.shape[1:]), np.int32)

    @property
    def bin_slots(self) -> np.ndarray:
        """The slots of each column's bins, in the order of the columns."""
        return self._packing[0][1:]

    def reduce_histogram(self, source: int, sign: int, target: int) -> None:
        """Set `reduced_pool[target]` to the sum over all workers of `sign * pool[source]`."""
        slots, packed_indices = self._packing
        packed = self.pool[source].take(slots, axis=1)
        packed = self._communicator.sum(packed if sign > 0 else -packed)
        packed.take(packed_indices, axis=1, out=self.reduced_pool[target], mode="clip")
