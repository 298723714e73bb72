"""Factory functions that choose the backend for each trainer. Only a CPU backend exists."""

import numpy as np

from .._data.binning import BinnedTable
from .._data.design import DesignMatrix
from .._data.partitioning import Partitioning
from .._threads import Threads
from .bin_encoder import BinEncoder
from .binned_rows import BinnedRows
from .edge_rows import CpuEdgeRows
from .matrix import Matrix, StoredMatrix
from .rows import EdgeRows
from .term_rows import TermRows


def create_edge_rows(
    binned: BinnedTable,
    sample_weights: np.ndarray,
    n_outputs: int,
    n_histograms: int,
    indicators: bool,
    threads: Threads,
) -> EdgeRows:
    """Create the row backend for the AdaBoost search, which maximizes edges.

    `n_histograms` is the requested size of the histogram cache. With `indicators=False`,
    conditions test single categories only.
    """
    return CpuEdgeRows(binned, sample_weights, n_outputs, n_histograms, indicators, threads)


def create_design_matrix(
    design: DesignMatrix, partitioning: Partitioning, threads: Threads
) -> Matrix:
    return StoredMatrix(design.dense, design.sparse, partitioning, threads)


def create_term_rows(binned_rows: BinnedRows, encoder: BinEncoder) -> TermRows:
    """Create the row backend for the Terse search, which maximizes gains."""
    return TermRows(binned_rows, encoder)


def create_dense_matrix(values: np.ndarray, partitioning: Partitioning, threads: Threads) -> Matrix:
    return StoredMatrix(values, None, partitioning, threads)
