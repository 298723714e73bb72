"""Compiling a first fit's kernels on two cores, by calling them on a tiny table.

Numba compiles one function at a time in a process. So `compiler_process.py` puts the search into
the cache while this process compiles the rest of training. Whatever both miss is compiled when it
is needed.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from ..._backend.binned_rows import BinnedColumns, BinnedRows
from ..._backend.term_rows import CategoryBuffer
from ..._data.bins import choose_bins
from ..._kernels.jit import print_compilation_notice
from ..._kernels.terse import binned_data, term_replacement
from ..._losses.functions import get_loss_function
from ..._threads import ONE_THREAD, Threads
from .compiler_process import (
    CONSTRAINTS,
    ROW_COUNT,
    make_rows,
    make_table,
    open_compiler_process,
    wait_for_search_kernel,
)
from .config import SizeBudget
from .objectives import compute_derivatives
from .term_selection import StepwiseSelector


@contextlib.contextmanager
def compile_in_parallel(threads: Threads) -> Iterator[None]:
    """Compile the kernels of training in two processes, unless they are cached.

    During the block, the second process compiles those that the end of a fit needs.
    """
    with open_compiler_process(threads) as child:
        if child is not None:
            print_compilation_notice()
            _compile_training_kernels()
            wait_for_search_kernel(child)
        yield


def _make_ones(*shape: int) -> np.ndarray:
    return np.ones((*shape, ROW_COUNT), np.float32)


def _compile_training_kernels() -> None:
    # The loss comes first, since the search calls it.
    loss = get_loss_function("squared", "regression")
    compute_derivatives(loss, np.zeros(1), _make_ones(1), _make_ones(1), _make_ones(1))
    table = make_table()
    bins = choose_bins(table, np.ones(ROW_COUNT), None, ONE_THREAD)
    BinnedRows.from_table(table, BinnedColumns(bins, True, np.zeros(1)), ONE_THREAD)

    rows = make_rows()
    terms = CONSTRAINTS.create_empty_terms(1)
    categories = CategoryBuffer()
    one = np.ones(1)
    neighbors = np.ones((1, 1), np.int64)
    rows.add_to_scores(terms, categories, np.zeros((1, 2, 1), np.float32), _make_ones(1))
    StepwiseSelector(np.eye(1), np.eye(1), 0, one, one, one, 1.0).select(SizeBudget(), 0.0)
    CONSTRAINTS.are_satisfied(terms, rows.binned_data.columns)
    binned_data.convert_narrow_ramps(rows.binned_data, terms, 0.0)
    values = rows.evaluate_terms(terms, categories)
    student = term_replacement.LeastSquaresModel.create(
        terms, values, np.zeros((2, 1)), _make_ones(), _make_ones(1), 1.0, neighbors
    )
    term_replacement.write_search_channels(
        student, 0, _make_ones(1), np.zeros((ROW_COUNT, 4), np.float32)
    )
    term_replacement.replace_term(
        student, 0, rows.binned_data, categories.bins, terms, 0.0, 0.0, rows.allocate_scratch(2, 1)
    )
