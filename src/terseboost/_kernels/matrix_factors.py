"""Kernels of matrix factorization, which iterate over the observed entries."""

import numpy as np

from .jit import kernel


@kernel
def refit_factor(
    indices: np.ndarray,
    other_indices: np.ndarray,
    curvature: np.ndarray,
    residuals: np.ndarray,
    factor: np.ndarray,
    other_factor: np.ndarray,
    ridges: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Refit one factor of a rank-one term by ridge regression, and update `residuals`.

    `indices` and `other_indices` hold each entry's uint32 index into `factor` and `other_factor`.
    `sums` is scratch of shape (factor.size, 2).
    """
    for index in range(factor.size):
        sums[index, 0] = -ridges[index] * factor[index]
        sums[index, 1] = ridges[index] + 1e-300
    for entry in range(indices.size):
        x = other_factor[other_indices[entry]]
        sums[indices[entry], 0] += curvature[entry] * x * residuals[entry]
        sums[indices[entry], 1] += curvature[entry] * x * x
    for index in range(factor.size):
        sums[index, 0] /= sums[index, 1]
        factor[index] += sums[index, 0]
    for entry in range(indices.size):
        residuals[entry] -= sums[indices[entry], 0] * other_factor[other_indices[entry]]


@kernel
def add_factor_products(
    users: np.ndarray,
    items: np.ndarray,
    user_factors: np.ndarray,
    item_factors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` the dot product of each entry's rows of `user_factors` and `item_factors`."""
    for entry in range(out.size):
        user_vector = user_factors[users[entry]]
        item_vector = item_factors[items[entry]]
        total = 0.0
        for k in range(user_vector.size):
            total += user_vector[k] * item_vector[k]
        out[entry] += total
