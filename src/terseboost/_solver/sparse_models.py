"""Quadratic models of the loss on sparse columns, with no curvature between outputs."""

import math

import numpy as np

from .._backend.matrix import Matrix, get_csc_arrays
from .._kernels.jit import get_lane_count
from .._kernels.linear.descent import compute_column_moments, descend_on_rows, update_all_groups
from .._kernels.vectors import allocate_aligned_zeros
from .objective import Evaluation, Loss, Penalty
from .quadratic import (
    COST_PER_ELEMENT,
    DEFAULT_RELATIVE_TOLERANCE,
    FLOAT32_ERROR,
    STEP_OVERHEAD,
    compute_curvature_bound,
)

# In link units. A rare column of a rare class has a near-zero hessian, so its step needs a limit.
_MAX_STEP = 10
_MAX_HESSIAN_PRODUCTS = 50


class SparseDescentModel:
    """A quadratic model minimized by coordinate descent that updates each row's gradient."""

    relative_tolerance = DEFAULT_RELATIVE_TOLERANCE

    def __init__(self, matrix: Matrix, loss: Loss, penalty: Penalty) -> None:
        indptr, rows, values = get_csc_arrays(matrix.to_csc())
        if not loss.row_fractions.all():  # as in a cross-validation fold
            weighted_entries = np.flatnonzero((loss.row_fractions > 0).take(rows))
            indptr = np.searchsorted(weighted_entries, indptr)
            rows = rows[weighted_entries]
            values = values[weighted_entries]
        self._penalty = penalty
        self._csc = (indptr, rows, values.astype(np.float32))
        self._lanes = get_lane_count(loss.n_outputs)
        self._has_link = loss.function.link != "identity"
        self._n_chunks = -(-loss.n_outputs // self._lanes)
        self._row_state = allocate_aligned_zeros(
            (matrix.shape[0], self._n_chunks, 2, self._lanes), np.float32
        )
        n_weights = matrix.shape[1] * loss.n_outputs
        epoch_cost = (len(rows) * self._n_chunks + 20 * n_weights) * 2 * COST_PER_ELEMENT
        step_cost = STEP_OVERHEAD + 5 * COST_PER_ELEMENT * matrix.shape[0] * loss.n_outputs
        self._max_epochs = 4 * 2 ** max(0, round(math.log2(1 + step_cost / epoch_cost)))

    def invalidate(self) -> None:
        """Do nothing: the model is rebuilt at every step."""

    def minimize(
        self,
        alpha: float,
        point: np.ndarray,
        gradient: np.ndarray,
        evaluation: Evaluation,
        tolerance: float,
    ) -> np.ndarray:
        """Return a point that approximately minimizes the model plus `alpha` times the penalty."""
        penalty = self._penalty
        lanes = self._lanes
        n_outputs = point.shape[1]
        hessians = evaluation.hessian
        if self._has_link:
            hessians = np.abs(evaluation.gradient)
            np.maximum(
                np.divide(hessians, _MAX_STEP, out=hessians), evaluation.hessian, out=hessians
            )
        sum_hessians = np.maximum(np.einsum("ij->j", hessians), 1e-300)
        hessian_scale = sum_hessians.max()  # keeps the hessians within the range of float32
        sum_hessians = sum_hessians / hessian_scale
        self._row_state[:, :, 0] = 0
        for chunk in range(self._n_chunks):
            hessian = hessians[:, chunk * lanes : (chunk + 1) * lanes]
            np.multiply(
                hessian, 1 / hessian_scale, out=self._row_state[:, chunk, 1, : hessian.shape[1]]
            )
        sums, squares = np.empty((2, len(point) - 1, self._n_chunks * lanes))
        compute_column_moments(lanes, *self._csc, self._row_state, sums, squares)
        squares = squares[:, :n_outputs] * (1 + 10 * FLOAT32_ERROR)
        gradient = gradient / hessian_scale
        curvature = compute_curvature_bound(penalty, squares, sums[:, :n_outputs], sum_hessians)
        new_point = point.copy()
        intercept_change = -gradient[-1] / sum_hessians
        descend_on_rows(
            lanes,
            penalty.code,
            penalty.group_start,
            alpha / hessian_scale * penalty.multipliers,
            new_point[:-1].ravel(),
            curvature,
            *self._csc,
            gradient,
            self._row_state,
            sums,
            sum_hessians,
            intercept_change,
            tolerance / hessian_scale,
            self._max_epochs,
            np.empty(penalty.max_width * n_outputs),
            np.zeros(self._n_chunks * lanes, np.float32),
        )
        new_point[-1] += intercept_change
        return new_point


class HessianProductModel:
    """A quadratic model minimized by accelerated proximal gradient, for distributed fits.

    Coordinate descent would need a network round trip per column. Here all groups step at once, and
    each step needs one Hessian-vector product.
    """

    relative_tolerance = DEFAULT_RELATIVE_TOLERANCE

    def __init__(self, matrix: Matrix, loss: Loss, penalty: Penalty) -> None:
        self._matrix = matrix
        self._communicator = loss.communicator
        self._penalty = penalty
        self._curvature_scale = 1.0  # backtracking multiplier of the diagonal bound

    def invalidate(self) -> None:
        """Do nothing: the model is rebuilt at every step."""

    def minimize(
        self,
        alpha: float,
        point: np.ndarray,
        gradient: np.ndarray,
        evaluation: Evaluation,
        tolerance: float,
    ) -> np.ndarray:
        """Return a point that approximately minimizes the model plus `alpha` times the penalty."""
        matrix = self._matrix
        penalty = self._penalty
        initial_weights = point[:-1]
        sums = matrix.multiply_transposed(evaluation.hessian)
        squares = matrix.multiply_transposed(evaluation.hessian, squared=True)
        sum_hessians = np.maximum(
            self._communicator.sum(np.einsum("ij->j", evaluation.hessian)), 1e-300
        )
        diagonal = compute_curvature_bound(penalty, squares, sums, sum_hessians)
        strengths = alpha * penalty.multipliers
        initial_gradient = gradient[:-1] - sums * (gradient[-1] / sum_hessians)
        scratch = np.empty(initial_weights.size)

        def compute_model_gradient(weights: np.ndarray) -> np.ndarray:
            change = weights - initial_weights
            product = matrix.multiply_transposed(matrix.multiply(change) * evaluation.hessian)
            return np.asarray(
                initial_gradient + product - sums * ((sums * change).sum(axis=0) / sum_hessians)
            )

        self._curvature_scale = max(self._curvature_scale / 2, 1.0)
        weights = initial_weights
        model_gradient = initial_gradient
        lookahead = initial_weights
        lookahead_gradient = initial_gradient
        momentum_steps = 0
        for _ in range(_MAX_HESSIAN_PRODUCTS):
            new_weights = lookahead.copy()
            bound = self._curvature_scale * diagonal
            scratch[:] = lookahead_gradient.ravel()
            violation = update_all_groups(
                penalty.code, penalty.group_start, strengths, new_weights.ravel(), bound, scratch
            )
            new_gradient = compute_model_gradient(new_weights)
            step = (new_weights - lookahead).ravel()
            curvature = (step * (new_gradient - lookahead_gradient).ravel()).sum()
            if curvature > 1.001 * (step * step * bound).sum():
                self._curvature_scale *= 2
                continue
            momentum_steps = (
                momentum_steps + 1
                if (step * bound * (new_weights - weights).ravel()).sum() >= 0
                else 1
            )
            momentum = (momentum_steps - 1) / (momentum_steps + 2)
            lookahead = new_weights + momentum * (new_weights - weights)
            lookahead_gradient = new_gradient + momentum * (new_gradient - model_gradient)
            weights = new_weights
            model_gradient = new_gradient
            if violation <= tolerance:
                break
        shift = (gradient[-1] + (sums * (weights - initial_weights)).sum(axis=0)) / sum_hessians
        return np.vstack([weights, point[-1] - shift])


def make_sparse_model(
    matrix: Matrix, loss: Loss, penalty: Penalty
) -> SparseDescentModel | HessianProductModel:
    """Return the quadratic model for sparse columns that suits the number of workers."""
    if loss.communicator.size == 1:
        return SparseDescentModel(matrix, loss, penalty)
    return HessianProductModel(matrix, loss, penalty)
