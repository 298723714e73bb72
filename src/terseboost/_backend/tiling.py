"""Partitioning of binned columns into tiles, and of tiles into jobs for threads."""

import itertools

import numpy as np

from .._data.binning import BinnedTable
from .._kernels.adaboost.histogram import SLOT_ALIGNMENT
from .._kernels.data.layout import (
    FIRST_COLUMN,
    FIRST_SLOT,
    HAS_MISSING,
    N_BINS,
    TILE_WIDTH,
    TOTAL_SLOT,
    Layout,
)

_SPARSE_TILE_SLOTS = 8192  # half a megabyte of 16-lane sums
_SPARSE_TILE_ENTRIES_PER_ROW = (
    8  # below this, iterating over the rows costs more than the cache saves
)
_JOBS_PER_THREAD = 24  # balances the load when cost estimates are wrong


def _partition_by_cost(costs: np.ndarray, max_parts: int) -> np.ndarray:
    """Return the start indices of at most `max_parts` contiguous ranges of similar total cost."""
    preceding_cost = np.cumsum(costs) - costs
    return np.unique(preceding_cost * max_parts // max(costs.sum(), 1), return_index=True)[1]


def make_layout(binned: BinnedTable, n_threads: int) -> Layout:
    """Partition the columns into tiles for `n_threads` threads, and assign histogram slots."""
    columns = binned.columns.copy()
    sparse = binned.sparse
    n_dense = binned.n_dense
    n_slots = columns[:, N_BINS] + columns[:, HAS_MISSING]

    dense_starts = np.arange(0, n_dense, min(TILE_WIDTH, max(1, -(-n_dense // n_threads))))
    target_tile_count = max(n_threads, n_slots[n_dense:].sum() // _SPARSE_TILE_SLOTS)
    max_tile_count = max(1, sparse.nnz // (_SPARSE_TILE_ENTRIES_PER_ROW * binned.n_rows + 1))
    sparse_starts = _partition_by_cost(
        n_slots[n_dense:] + np.diff(sparse.indptr), min(target_tile_count, max_tile_count)
    )
    tile_starts = np.concatenate([dense_starts, n_dense + sparse_starts, [len(columns)]])

    tile_indices = np.searchsorted(tile_starts, np.arange(len(columns)), side="right") - 1
    slot_offsets = np.concatenate(
        [np.arange(n_dense), np.cumsum(n_slots[n_dense:]) - n_slots[n_dense:]]
    )
    dense_sizes = TILE_WIDTH * np.maximum.reduceat(n_slots[:n_dense], dense_starts)
    tile_sizes = 1 + np.concatenate(
        [dense_sizes, np.add.reduceat(n_slots[n_dense:], sparse_starts)]
    )
    tile_sizes += -tile_sizes % SLOT_ALIGNMENT
    tiles = np.stack([tile_starts, np.concatenate([[0], np.cumsum(tile_sizes)])], axis=1)
    columns[:, FIRST_SLOT] = (
        tiles[tile_indices, TOTAL_SLOT] + 1 + slot_offsets - slot_offsets[tile_starts[tile_indices]]
    )

    row_start = np.empty((len(sparse_starts), binned.n_rows + 1), np.int64)
    row_slots = np.empty(sparse.nnz, np.uint32)
    sparse_bounds = tile_starts[len(dense_starts) :] - n_dense
    for tile, (start, stop) in enumerate(itertools.pairwise(sparse_bounds)):
        csr = sparse[:, start:stop].tocsr()
        offset = int(sparse.indptr[start])
        row_start[tile] = csr.indptr.astype(np.int64) + offset
        first_slots = columns[n_dense + start : n_dense + stop, FIRST_SLOT].astype(np.uint32)
        row_slots[offset : offset + csr.nnz] = first_slots[csr.indices] + csr.data
    return Layout(
        columns=columns, tiles=tiles, codes=binned.codes, row_start=row_start, row_slots=row_slots
    )


def count_tile_entries(layout: Layout, n_rows: int) -> np.ndarray:
    """Return the number of histogram additions that each tile needs for all rows."""
    n_dense_tiles = len(layout.tiles) - 1 - len(layout.row_start)
    dense_counts = np.diff(layout.tiles[: n_dense_tiles + 1, FIRST_COLUMN]) * n_rows
    return np.concatenate([dense_counts, layout.row_start[:, -1] - layout.row_start[:, 0] + n_rows])


def make_jobs(layout: Layout, n_rows: int, n_threads: int) -> list[tuple[int, int]]:
    """Return (first_tile, stop_tile) ranges. The sparse tiles, the largest, come first."""
    costs = count_tile_entries(layout, n_rows) + np.diff(layout.tiles[:, TOTAL_SLOT])
    bounds = [*_partition_by_cost(costs, _JOBS_PER_THREAD * n_threads).tolist(), len(costs)]
    return list(itertools.pairwise(bounds))[::-1]
