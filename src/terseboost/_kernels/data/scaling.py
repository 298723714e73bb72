"""Column statistics and standardization for the linear models. NaN is missing."""

import numpy as np

from ..jit import kernel


@kernel
def accumulate_dense_moments(
    values: np.ndarray, weights: np.ndarray, origin: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> None:
    """Rescale `values` (rows, columns) in place to (x - origin) * scale, and sum their moments.

    Adds to `out` (3, columns) the weight of the missing values and the weighted sums of x and x².
    """
    missing_weight = out[0]
    first_moment = out[1]
    second_moment = out[2]
    for row in range(values.shape[0]):
        weight = weights[row]
        row_values = values[row]
        for column in range(row_values.size):
            x = (row_values[column] - origin[column]) * scale[column]
            row_values[column] = x
            missing_weight[column] += 0.0 if x == x else weight
            x = x if x == x else 0.0
            first_moment[column] += weight * x
            second_moment[column] += weight * x * x


@kernel
def rescale_dense(values: np.ndarray, origin: np.ndarray, scale: np.ndarray) -> None:
    """Rescale `values` (rows, columns) in place to (x - origin) * scale, and replace NaN by 0."""
    for row in range(values.shape[0]):
        row_values = values[row]
        for column in range(row_values.size):
            x = (row_values[column] - origin[column]) * scale[column]
            row_values[column] = x if x == x else 0.0


@kernel
def compute_max_abs_values(indptr: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Write the largest absolute value of each CSC column."""
    for column in range(indptr.size - 1):
        max_abs = 0.0
        for entry in range(indptr[column], indptr[column + 1]):
            abs_value = abs(values[np.uint64(entry)])
            max_abs = abs_value if abs_value > max_abs else max_abs
        out[column] = max_abs


@kernel
def compute_sparse_moments(
    indptr: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    """Multiply CSC columns by `scale` in place, and write their moments.

    `out` is as in `accumulate_dense_moments`.
    """
    for column in range(indptr.size - 1):
        missing_weight = first_moment = second_moment = 0.0
        for entry in range(indptr[column], indptr[column + 1]):
            x = values[np.uint64(entry)] = values[np.uint64(entry)] * scale[column]
            weight = weights[np.uint32(rows[np.uint64(entry)])]
            missing_weight += 0.0 if x == x else weight
            first_moment += weight * x if x == x else 0.0
            second_moment += weight * x * x if x == x else 0.0
        out[0, column] = missing_weight
        out[1, column] = first_moment
        out[2, column] = second_moment


@kernel
def rescale_sparse(
    indptr: np.ndarray, values: np.ndarray, mean: np.ndarray, deviation: np.ndarray
) -> None:
    """Replace NaN in CSC columns by `mean`, and divide by `deviation`, in place."""
    for column in range(indptr.size - 1):
        for entry in range(indptr[column], indptr[column + 1]):
            x = values[np.uint64(entry)]
            values[np.uint64(entry)] = (x if x == x else mean[column]) / deviation[column]
