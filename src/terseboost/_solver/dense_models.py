"""Quadratic models of the loss on dense columns, based on Gram matrices."""

import math
from typing import Any

import numpy as np

from .._backend.matrix import Matrix
from .._data.partitioning import Partitioning
from .._kernels.linear.descent import descend_on_gram
from .._kernels.losses import MULTICLASS_LOG
from .objective import MULTICLASS_HESSIAN_SCALE, Evaluation, Loss, Penalty
from .quadratic import (
    COST_PER_DESCENT_PRODUCT,
    COST_PER_ELEMENT,
    COST_PER_GRAM_PRODUCT,
    DEFAULT_RELATIVE_TOLERANCE,
    FLOAT32_ERROR,
    STEP_OVERHEAD,
    compute_curvature_bound,
)

_SAMPLE_ROWS_PER_COLUMN = 10
_MIN_SAMPLE_ROWS = 1000
_GRAM_BLOCK_ROWS = 1024
# Convergence is slow if a step leaves more than this fraction of the violation.
_SLOW_CONVERGENCE_RATIO = 0.1
_FAST_LIFETIME_MULTIPLIER = 6  # Gram matrices are reused longer while convergence is fast
_MAX_COUPLED_WEIGHTS = 512
_STEPS_PER_SAMPLE_SIZE = 10  # the sample grows after this many steps at one alpha


def _sample_rows(
    curvature: np.ndarray, sample_size: int, partitioning: Partitioning
) -> tuple[np.ndarray, np.ndarray]:
    """Sample at most about `sample_size` rows, with probability proportional to `curvature`.

    The sampling is systematic. Returns the row indices and their curvature divided by their
    inclusion probability.
    """
    total = partitioning.communicator.sum(curvature.sum())
    probabilities = np.minimum(curvature * (sample_size / max(total, 1e-300)), 1.0)
    rows = partitioning.sample_systematic(probabilities)
    return rows, curvature[rows] / probabilities[rows]


def _estimate_step_cost(matrix: Matrix, loss: Loss) -> float:
    """Estimate the nanoseconds that one evaluation of the loss and its gradient takes."""
    n_elements = loss.partitioning.n_rows * (matrix.shape[1] + 5 * loss.n_outputs)
    return STEP_OVERHEAD + COST_PER_ELEMENT * n_elements


class GramModel:
    """A quadratic model whose Gram matrices are estimated from a sample and reused across steps.

    The Gram matrices affect only the step directions. Gradients are exact, and so is the optimum.
    """

    relative_tolerance = DEFAULT_RELATIVE_TOLERANCE

    def __init__(self, matrix: Matrix, loss: Loss, penalty: Penalty) -> None:
        self._matrix = matrix
        self._loss = loss
        self._penalty = penalty
        n_rows = loss.partitioning.n_rows
        n_columns = matrix.shape[1]
        n_hessians = loss.n_hessians
        step_cost = _estimate_step_cost(matrix, loss)
        row_cost = (
            n_hessians * (n_columns + 1) * (COST_PER_ELEMENT + COST_PER_GRAM_PRODUCT * n_columns)
        )
        sample_size = max(
            _MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN * n_columns, step_cost / row_cost / 2
        )
        use_all_rows = loss.has_constant_hessian or n_rows <= _MIN_SAMPLE_ROWS
        self._sample_size = None if use_all_rows else int(sample_size)
        self._lifetime = math.ceil(min(sample_size, n_rows) * row_cost / step_cost)
        epoch_cost = (n_columns + 1) * loss.n_outputs * (10 + COST_PER_DESCENT_PRODUCT * n_columns)
        self._max_epochs = 2 ** max(3, round(math.log2(2 * step_cost / epoch_cost)))
        self._dtype = np.float64 if n_rows <= _MIN_SAMPLE_ROWS else np.float32
        self._age = math.inf  # in steps
        self._alpha = math.nan
        self._tolerances: list[float] = []  # per step at `_alpha`; proportional to the violation

    def invalidate(self) -> None:
        """Mark the Gram matrices as stale, after the line search shortened a step."""
        if not self._loss.has_constant_hessian:
            self._age = math.inf

    def _is_stale(self) -> bool:
        if self._loss.has_constant_hessian:
            return self._age == math.inf
        is_slow = (
            len(self._tolerances) > 1
            and self._tolerances[-1] > _SLOW_CONVERGENCE_RATIO * self._tolerances[-2]
        )
        return self._age >= self._lifetime * (1 if is_slow else _FAST_LIFETIME_MULTIPLIER)

    def _compute_moments(
        self, rows: np.ndarray | None, curvature: np.ndarray, total: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the contribution of `rows` (None for all) to the weighted means of x xᵀ and x."""
        n_columns = self._matrix.shape[1]
        dtype = self._dtype
        products = np.zeros((n_columns, n_columns))
        means = np.zeros(n_columns)
        for start in range(0, len(curvature), _GRAM_BLOCK_ROWS):
            batch = slice(start, start + _GRAM_BLOCK_ROWS)
            sqrt_weights = np.sqrt(curvature[batch] / total).astype(dtype)
            block = self._matrix.get_dense_rows(batch if rows is None else rows[batch])
            block = np.multiply(block, sqrt_weights[:, None], dtype=dtype, casting="same_kind")
            products += block.T @ block
            means += sqrt_weights @ block
        return products, means

    def _refresh(self, evaluation: Evaluation) -> None:
        """Recompute the Gram matrices and the curvature bound at `evaluation`."""
        loss = self._loss
        sample_size = self._sample_size
        curvatures = np.ascontiguousarray(evaluation.hessian[:, : loss.n_hessians].T)
        samples = [
            _sample_rows(curvature, sample_size, loss.partitioning)
            if sample_size
            else (None, curvature)
            for curvature in curvatures
        ]
        self._sum_hessians = np.maximum(
            loss.communicator.sum(np.array([curvature.sum() for _, curvature in samples])), 1e-300
        )
        jobs = [(*sample, total) for sample, total in zip(samples, self._sum_hessians, strict=True)]
        work = len(jobs) * self._matrix.shape[1] ** 2 * _MIN_SAMPLE_ROWS / 20
        moments = loss.threads.map(lambda job: self._compute_moments(*job), jobs, work)
        local_products, local_means = zip(*moments, strict=True)
        self._gram, means = loss.communicator.sum_each(
            np.array(local_products), np.array(local_means)
        )
        for gram, mean, total in zip(self._gram, means, self._sum_hessians, strict=True):
            gram -= np.outer(mean, mean)
            gram *= total
        self._means = means.T
        diagonal = np.einsum("kjj->jk", self._gram)  # a view
        squares = diagonal + self._means**2 * self._sum_hessians
        if self._sample_size is not None:
            # If the sample misses the few rows where a column varies, steps would be too long.
            exact_squares = self._matrix.multiply_transposed(curvatures.T, squared=True)
            correction = np.maximum(0.9 * exact_squares - squares, 1e-5 * squares)
            diagonal += correction
            squares += correction
        shape = len(squares), self._loss.n_outputs
        sums = self._means * self._sum_hessians
        self._curvature = compute_curvature_bound(
            self._penalty, np.broadcast_to(squares, shape), sums, self._sum_hessians
        )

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
        self._tolerances = [*self._tolerances, tolerance] if alpha == self._alpha else [tolerance]
        self._alpha = alpha
        if self._is_stale():
            self._refresh(evaluation)
            self._age = 0
        self._age += 1
        new_point = point.copy()
        descend_on_gram(
            penalty.code,
            penalty.group_start,
            alpha * penalty.multipliers,
            new_point[:-1].ravel(),
            self._curvature,
            self._gram,
            self._center_gradient(gradient),
            tolerance,
            self._max_epochs,
            np.empty(penalty.max_width * point.shape[1]),
            np.zeros((2, new_point[:-1].size)),
        )
        new_point[-1] += self._compute_intercept_step(gradient[-1], (new_point - point)[:-1])
        return new_point

    def _center_gradient(self, gradient: np.ndarray) -> np.ndarray:
        """Return the weights' gradient at the optimal intercept, flat (outputs, columns)."""
        return np.ravel((gradient[:-1] - self._means * gradient[-1]).T)

    def _compute_intercept_step(self, gradient: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Return the optimal intercept change, given its `gradient` and the weights' `change`."""
        return np.asarray(-gradient / self._sum_hessians - (self._means * change).sum(axis=0))


class SoftmaxModel(GramModel):
    """A `GramModel` of the multiclass log loss that includes the curvature between classes."""

    relative_tolerance = 0.003

    def __init__(self, matrix: Matrix, loss: Loss, penalty: Penalty) -> None:
        super().__init__(matrix, loss, penalty)
        n_rows = loss.partitioning.n_rows
        n_classes = loss.n_outputs
        n_weights = (matrix.shape[1] + 1) * n_classes
        step_cost = _estimate_step_cost(matrix, loss)
        row_cost = n_weights * (COST_PER_ELEMENT + COST_PER_GRAM_PRODUCT * n_weights) / 2
        sample_size = max(
            _MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN * n_weights, step_cost / row_cost
        )
        self._sample_size = int(sample_size) if 2 * sample_size < n_rows else None
        self._lifetime = math.ceil(2 * (self._sample_size or n_rows) * row_cost / step_cost)
        epoch_cost = n_weights * (10 + COST_PER_DESCENT_PRODUCT * n_weights)
        self._max_epochs = 2 ** max(6, round(math.log2(3 * step_cost / epoch_cost)))
        group_ids = np.tile(np.repeat(np.arange(len(penalty.widths)), penalty.widths), n_classes)
        self._same_group_mask = group_ids[:, None] == group_ids

    def _is_stale(self) -> bool:
        if self._sample_size and len(self._tolerances) % _STEPS_PER_SAMPLE_SIZE == 0:
            # Convergence this slow indicates nearly collinear columns, which need a larger sample.
            self._sample_size = 3 * self._sample_size
            self._lifetime = 2 * self._lifetime
            if 2 * self._sample_size >= self._loss.partitioning.n_rows:
                self._sample_size = None
            return True
        return super()._is_stale()

    def minimize(self, *arguments: Any) -> np.ndarray:
        # BLAS may round differently on each worker, and all must take the same step.
        return self._loss.communicator.broadcast(super().minimize(*arguments))

    def _compute_outer_products(
        self, evaluation: Evaluation, rows: np.ndarray, sampling_weights: np.ndarray
    ) -> np.ndarray:
        """Return the weighted sums of p[k] x[i] p[l] x[j], where the last x is 1."""
        loss = self._loss
        width = self._matrix.shape[1] + 1
        products = np.zeros((width * loss.n_outputs,) * 2)
        weights = loss.weights.take(rows)
        probabilities = evaluation.gradient.T.take(rows, axis=1) / weights
        probabilities += loss.targets.take(rows, axis=0).T
        # The floor avoids float32 subnormals, and keeps absent classes' curvature positive.
        np.maximum(probabilities, 1e-9, out=probabilities)
        probabilities *= np.sqrt(weights * sampling_weights)
        probabilities = probabilities.astype(self._dtype, copy=False)
        for start in range(0, len(rows), _GRAM_BLOCK_ROWS):
            batch = slice(start, start + _GRAM_BLOCK_ROWS)
            columns = np.ones((width, len(rows[batch])), self._dtype)
            columns[:-1] = self._matrix.get_dense_rows(rows[batch]).T
            block = (probabilities[:, None, batch] * columns).reshape(len(products), -1)
            products += block @ block.T
        return np.asarray(loss.communicator.sum(products))

    def _refresh(self, evaluation: Evaluation) -> None:
        loss = self._loss
        n_classes = self._loss.n_outputs
        width = self._matrix.shape[1] + 1
        if self._sample_size is None:
            rows = np.flatnonzero(loss.weights)
            sampling_weights = np.ones(len(rows))
        else:
            traces = evaluation.hessian @ np.ones(n_classes)
            rows, sampled_traces = _sample_rows(traces, self._sample_size, loss.partitioning)
            is_positive = sampled_traces > 0
            sampling_weights = (sampled_traces / traces[rows])[is_positive]
            rows = rows[is_positive]
        hessian = -self._compute_outer_products(evaluation, rows, sampling_weights).reshape(
            n_classes, width, n_classes, width
        )
        # The probabilities sum to 1, so a class's diagonal block is minus the sum of the others.
        class_blocks = np.einsum("kikj->kij", hessian)  # both einsum results are writable views
        diagonal = np.einsum("kii->ki", class_blocks)
        class_blocks[:] = 0
        class_blocks[:] = -hessian.sum(axis=2)
        correction = FLOAT32_ERROR * (diagonal + diagonal[:, -1:])
        if self._sample_size is not None:  # see `GramModel._refresh`
            exact_diagonal = (
                self._matrix.multiply_transposed(evaluation.hessian, squared=True).T
                / MULTICLASS_HESSIAN_SCALE
            )
            correction[:, :-1] += (exact_diagonal - diagonal[:, :-1]) * (
                diagonal[:, :-1] < exact_diagonal / 4
            )
        diagonal += correction + 1e-100
        n_weights = n_classes * (width - 1)
        cross_hessian = hessian[:, :-1, :, -1].reshape(n_weights, n_classes)
        self._inverse_intercept_hessian = np.linalg.inv(hessian[:, -1, :, -1])
        self._means = cross_hessian @ self._inverse_intercept_hessian
        gram = hessian[:, :-1, :, :-1].reshape(n_weights, n_weights) - self._means @ cross_hessian.T
        # Gershgorin's bound on each group's block. Descent converges with over half of it.
        bound = 0.75 * np.abs(gram).sum(axis=1, where=self._same_group_mask)
        self._curvature = bound.reshape(n_classes, -1).T.ravel()
        self._gram = gram.reshape(n_classes, width - 1, n_weights)

    def _center_gradient(self, gradient: np.ndarray) -> np.ndarray:
        return np.asarray(gradient[:-1].T.ravel() - self._means @ gradient[-1])

    def _compute_intercept_step(self, gradient: np.ndarray, change: np.ndarray) -> np.ndarray:
        return np.asarray(
            -self._inverse_intercept_hessian @ gradient - change.T.ravel() @ self._means
        )


def make_dense_model(matrix: Matrix, loss: Loss, penalty: Penalty) -> GramModel:
    """Return a `SoftmaxModel` for a small multiclass log-loss problem, or else a `GramModel`."""
    is_small = (matrix.shape[1] + 1) * loss.n_outputs <= _MAX_COUPLED_WEIGHTS
    if loss.function.code == MULTICLASS_LOG and is_small:
        return SoftmaxModel(matrix, loss, penalty)
    return GramModel(matrix, loss, penalty)
