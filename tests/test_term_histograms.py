"""The Terse search's histograms, compared with sums in NumPy."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from terseboost._kernels.pipelines import KernelCompiler
from terseboost._kernels.struct_pointer import as_struct_pointer
from terseboost._kernels.terse.binned_data import (
    DENSE_ROW,
    FIRST_ENTRY,
    N_BINS,
    N_COLUMN_FIELDS,
    N_CONDITIONS,
    N_FIELDS,
    STOP_ENTRY,
    ZERO_BIN,
    BinnedData,
)
from terseboost._kernels.terse.histograms import (
    HistogramLayout,
    SearchNode,
    assign_slots,
    build_histograms,
    select_rows,
)

N_ROWS = 208
N_DENSE = 60
N_SPARSE = 3


@numba.njit(pipeline_class=KernelCompiler, _nrt=False)
def build_term_histograms(data, node, layout, term, out):
    data = as_struct_pointer(data)
    node = as_struct_pointer(node)
    layout = as_struct_pointer(layout)
    assign_slots(data, layout, len(layout.columns))
    select_rows(node, term, np.int64(-1))
    build_histograms(data, node, layout, out)


def make_random_data(rng):
    """Return random bins (columns, rows), and the same bins as `BinnedData`."""
    n_bins = rng.integers(1, 40, N_DENSE + N_SPARSE)
    n_bins[[54, 56]] = 40_000  # together they overflow a 16-bit slot index
    bins = rng.integers(n_bins[:, None] + 1, size=(len(n_bins), N_ROWS)).astype(np.uint16)
    bins[N_DENSE:] = np.where(rng.random((N_SPARSE, N_ROWS)) < 0.2, bins[N_DENSE:], 1)
    entry_columns, entry_rows = np.nonzero(bins[N_DENSE:] != 1)
    indptr = np.searchsorted(entry_columns, np.arange(N_SPARSE + 1))
    fields = np.zeros((len(n_bins), N_COLUMN_FIELDS), np.int64)
    fields[:, N_BINS] = n_bins
    fields[:, ZERO_BIN] = 1
    fields[:, DENSE_ROW] = [*range(N_DENSE), *[-1] * N_SPARSE]
    fields[N_DENSE:, FIRST_ENTRY] = indptr[:-1]
    fields[N_DENSE:, STOP_ENTRY] = indptr[1:]
    return bins, BinnedData(
        columns=fields,
        edges=np.zeros(0),
        means=np.zeros(0),
        codes=bins[:N_DENSE],
        entry_rows=entry_rows.astype(np.uint32),
        entry_codes=bins[N_DENSE + entry_columns, entry_rows],
        centered_values=np.zeros((0, 0), np.float32),
    )


@pytest.mark.parametrize("width", [4, 8, 16, 32])
@pytest.mark.parametrize("n_words", [0, 2, 25])
@pytest.mark.parametrize("columns", [[], [3], [61], [0, 5, 9, 62], range(7), range(63)], ids=str)
def test_histograms_sum_channels_weighted_by_term_values(columns, n_words, width):
    rng = np.random.default_rng(width)
    bins, data = make_random_data(rng)
    node = SearchNode(
        channels=rng.normal(size=(N_ROWS, width)).astype(np.float32),
        is_sampled=(rng.random(N_ROWS) < 0.7).astype(np.float32),
        condition_values=rng.uniform(-0.5, 1.5, (2, N_ROWS)).clip(0, 1).astype(np.float32),
        parent_values=np.zeros(N_ROWS, np.float32),
        rows=np.zeros(N_ROWS, np.uint32),
        n_rows=np.zeros(1, np.int64),
    )
    term = np.zeros((3, N_FIELDS), np.int32)
    term[-1, N_CONDITIONS] = 2
    layout = HistogramLayout(
        columns=np.array(columns, np.int64),
        counts=np.zeros(2, np.int64),
        first_slots=np.zeros(len(columns) + 1, np.int64),
        packed_slots=np.zeros((n_words, N_ROWS), np.int64),
    )
    slot_counts = data.columns[layout.columns, N_BINS] + 1
    actual = np.full((1 + slot_counts.sum(), width), np.nan, np.float32)
    build_term_histograms(data, node, layout, term, actual)

    values = node.is_sampled * node.condition_values.prod(axis=0)
    contributions = node.channels * values[:, None]
    contributions[:, 0] *= values
    expected = np.zeros(actual.shape)
    expected[0] = contributions.sum(axis=0)
    for column, first_slot in zip(columns, 1 + np.cumsum(slot_counts) - slot_counts, strict=True):
        np.add.at(expected, first_slot + bins[column].astype(int), contributions)
    assert_allclose(actual, expected, atol=1e-4)
