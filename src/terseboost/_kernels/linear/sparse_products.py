"""Products of a CSC matrix with a dense matrix that has one column per output.

They are vectorized across outputs, whereas SciPy processes one output at a time.
"""

import numpy as np

from ..jit import kernel
from ..vectors import load, load_int, splat, store

_LANES = 4
_WIDE_LANES = 16


@kernel
def add_sparse_product(
    indptr: np.ndarray, rows: np.ndarray, values: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Add `X @ weights` to `out` (rows, outputs), where X is the CSC matrix."""
    n_outputs = out.shape[1]
    for column in range(len(weights)):
        column_weights = weights[column]
        is_nonzero = False
        for k in range(n_outputs):
            is_nonzero |= column_weights[k] != 0
        for entry in range(indptr[column], indptr[column + 1] if is_nonzero else 0):
            x = values[np.uint64(entry)]
            out_row = out[np.uint64(load_int(rows, entry))]
            for k in range(n_outputs // _LANES):
                store(out_row, k, load(out_row, k, _LANES) + load(column_weights, k, _LANES) * x)
            for k in range(n_outputs & -_LANES, n_outputs):
                store(out_row, k, load(out_row, k, 1) + load(column_weights, k, 1) * x)


@kernel
def compute_transposed_product(
    indptr: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    row_values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write `X.T @ row_values` to `out` (columns, outputs), where X is the CSC matrix."""
    n_outputs = out.shape[1]
    for column in range(len(out)):
        entries = range(indptr[column], indptr[column + 1])
        out_row = out[column]
        for k in range(n_outputs // _WIDE_LANES):
            wide_sum = splat(0, np.float64, _WIDE_LANES)
            for entry in entries:
                row = row_values[np.uint64(load_int(rows, entry))]
                wide_sum += load(row, k, _WIDE_LANES) * values[np.uint64(entry)]
            store(out_row, k, wide_sum)
        for k in range((n_outputs & -_WIDE_LANES) // _LANES, n_outputs // _LANES):
            narrow_sum = splat(0, np.float64, _LANES)
            for entry in entries:
                row = row_values[np.uint64(load_int(rows, entry))]
                narrow_sum += load(row, k, _LANES) * values[np.uint64(entry)]
            store(out_row, k, narrow_sum)
        for k in range(n_outputs & -_LANES, n_outputs):
            scalar_sum = splat(0, np.float64, 1)
            for entry in entries:
                flat_index = load_int(rows, entry) * n_outputs + k
                scalar_sum += load(row_values, flat_index, 1) * values[np.uint64(entry)]
            store(out_row, k, scalar_sum)
