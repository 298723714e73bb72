"""Real factors that minimise the loss plus alpha times a weighted trace norm.

The trace norm is the minimum of ½ Σ (‖user factor‖² + ‖item factor‖²), here under `_FactorNorm`.
It is the ℓ1 norm over all rank-one terms, so a term is added when a singular value of the gradient
matrix exceeds alpha, and removed when its own singular value reaches zero.
"""

import numpy as np

from ..._kernels.matrix_factors import add_factor_products
from .observations import FactorModel, Observations, compute_truncated_svd

_MIN_CANDIDATES_PER_ROUND = 8
_SVD_ITERATIONS = 3
_PRUNING_THRESHOLD = 0.01  # a term's root mean square, relative to that of the residuals
_N_PATTERNS = 10
_MIN_IDS_FOR_PATTERNS = 50
_PATTERN_SCALE = 0.45


class _FactorNorm:
    """The weighted norm of user factors or of item factors.

    An ID's weight is the square root of its entry count. Which entries are observed also carries
    information, so components along `patterns`, the leading singular vectors of the observation
    mask, are scaled by `_PATTERN_SCALE`.
    """

    def __init__(self, counts: np.ndarray) -> None:
        clipped_counts = np.maximum(counts, 1)
        self.weights = np.sqrt(clipped_counts / clipped_counts.mean())
        self.patterns = np.zeros((len(counts), 0))
        self._sqrt_weights = np.sqrt(self.weights)[:, None]
        self._frequencies = counts / counts.sum()
        self._is_unobserved = np.append(counts[:-1] == 0, True)

    def _scale_patterns(self, vectors: np.ndarray, scale: float) -> np.ndarray:
        return np.asarray(vectors + (scale - 1) * self.patterns @ (self.patterns.T @ vectors))

    def to_euclidean(self, factors: np.ndarray) -> np.ndarray:
        """Return vectors whose Euclidean norms equal the weighted norms of `factors`."""
        return self._scale_patterns(self._sqrt_weights * factors, _PATTERN_SCALE)

    def from_euclidean(self, vectors: np.ndarray) -> np.ndarray:
        """Invert `to_euclidean`, with zeros for IDs that have no entries."""
        factors = self._scale_patterns(vectors, 1 / _PATTERN_SCALE) / self._sqrt_weights
        factors[self._is_unobserved] = 0
        return factors

    def transform_gradients(self, gradients: np.ndarray) -> np.ndarray:
        """Convert gradients with respect to factors to the coordinates of `to_euclidean`."""
        return self._scale_patterns(gradients / self._sqrt_weights, 1 / _PATTERN_SCALE)

    def compute_ridge_centers(self, factors: np.ndarray) -> np.ndarray:
        """Return the centres of a diagonal ridge that majorises the penalty at `factors`."""
        scaled = self._sqrt_weights * factors
        centers = scaled - self._scale_patterns(scaled, _PATTERN_SCALE**2)
        return np.asarray(centers / self._sqrt_weights)

    def compute_mean_squares(self, factors: np.ndarray) -> np.ndarray:
        return np.asarray(self._frequencies @ factors**2)


class RealBooster:
    """Adds rank-one terms greedily, and refits them by alternating least squares."""

    def __init__(
        self, observations: Observations, fit_biases: bool, max_rank: float, seed: int
    ) -> None:
        self._observations = observations
        self._fit_biases = fit_biases
        self._max_rank = min(max_rank, *observations.shape)
        self._rng = np.random.default_rng(seed)
        self.set_model(observations.fit_baseline_model(fit_biases))
        self._previous_alpha = np.inf
        self._previous_objective = np.inf
        user_norm = _FactorNorm(observations.id_counts[0])
        item_norm = _FactorNorm(observations.id_counts[1])
        self._norms = user_norm, item_norm
        if min(observations.shape) >= _MIN_IDS_FOR_PATTERNS:
            user_norm.patterns, _, item_norm.patterns = self._compute_svd(
                observations.loss.row_fractions, _N_PATTERNS, n_iterations=6
            )

    def get_model(self) -> FactorModel:
        return self._model

    def set_model(self, model: FactorModel) -> None:
        self._scores = self._observations.compute_scores(model)
        self._model = model

    def _compute_svd(
        self, values: np.ndarray, rank: int, n_iterations: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the truncated SVD, under the weighted norms, of the matrix of entry `values`."""
        matrix = self._observations.to_csr(values)
        user_norm, item_norm = self._norms
        return compute_truncated_svd(
            lambda right: user_norm.transform_gradients(matrix @ item_norm.from_euclidean(right)),
            lambda left: item_norm.transform_gradients(matrix.T @ user_norm.from_euclidean(left)),
            self._rng.normal(size=(matrix.shape[1], rank)),
            n_iterations,
        )

    def compute_max_alpha(self) -> float:
        """Return the alpha above which no term is added: the gradient's top singular value."""
        hessians, residuals, _ = self._observations.compute_quadratic_approximation(self._scores)
        _, singular_values, _ = self._compute_svd(hessians * residuals, rank=2, n_iterations=8)
        return float(singular_values[0])

    def run_round(self, alpha: float, tolerance: float = 2e-4) -> bool:
        """Add, refit and prune terms. Return False instead if the objective has converged."""
        observations = self._observations
        model = self._model
        hessians, residuals, loss = observations.compute_quadratic_approximation(self._scores)
        squared_norm = sum(
            np.sum(norm.to_euclidean(axis_factors) ** 2)
            for norm, axis_factors in zip(self._norms, model.factors, strict=True)
        )
        objective = loss + alpha / 2 * squared_norm
        has_converged = (
            alpha == self._previous_alpha
            and self._previous_objective - objective <= tolerance * objective
        )
        self._previous_alpha = alpha
        self._previous_objective = objective
        if has_converged:
            return False

        if self._fit_biases:
            model = observations.refit_biases(model, hessians, residuals)
        factors = self._add_terms(model, alpha, hessians, residuals)
        centers = [
            norm.compute_ridge_centers(axis_factors.T).T
            for norm, axis_factors in zip(self._norms, factors, strict=True)
        ]
        for term_index in range(len(factors[0])):
            factor_pair = factors[0][term_index], factors[1][term_index]
            for axis, norm in enumerate(self._norms):
                ridges = alpha * norm.weights
                factors[axis][term_index] -= centers[axis][term_index]
                observations.refit_factor(axis, hessians, residuals, factor_pair, ridges)
                factors[axis][term_index] += centers[axis][term_index]
        residual_rms = np.sqrt(hessians @ residuals**2 / max(hessians.sum(), 1e-300))
        pruned_factors = self._prune_terms(factors, _PRUNING_THRESHOLD * residual_rms)
        self.set_model(model._replace(factors=pruned_factors))
        return True

    def _add_terms(
        self, model: FactorModel, alpha: float, hessians: np.ndarray, residuals: np.ndarray
    ) -> list[np.ndarray]:
        """Return the old and new factors as (rank, IDs). Subtract new terms from `residuals`."""
        user_factors = list(model.factors[0].T)
        item_factors = list(model.factors[1].T)
        rank = len(user_factors)
        n_candidates = int(min(max(_MIN_CANDIDATES_PER_ROUND, rank // 2), self._max_rank - rank))
        if n_candidates > 0:
            left, singular_values, right = self._compute_svd(
                hessians * residuals, n_candidates, _SVD_ITERATIONS
            )
            left = self._norms[0].from_euclidean(left)
            right = self._norms[1].from_euclidean(right)
            user_codes, item_codes = self._observations.id_codes
            for index in np.flatnonzero(singular_values > alpha):
                values = np.zeros(len(residuals))
                add_factor_products(
                    user_codes,
                    item_codes,
                    left[:, [index]].copy(),
                    right[:, [index]].copy(),
                    values,
                )
                weighted = hessians * values
                coefficient = (weighted @ residuals - alpha) / max(weighted @ values, 1e-300)
                if coefficient > 0:
                    residuals -= coefficient * values
                    user_factors.append(np.sqrt(coefficient) * left[:, index])
                    item_factors.append(np.sqrt(coefficient) * right[:, index])
        n_users, n_items = self._observations.padded_shape
        return [np.reshape(user_factors, (-1, n_users)), np.reshape(item_factors, (-1, n_items))]

    def _prune_terms(
        self, factors: list[np.ndarray], min_rms: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rotate to singular vectors, which lowers the penalty, and drop terms below `min_rms`."""
        user_norm, item_norm = self._norms
        user_q, user_r = np.linalg.qr(user_norm.to_euclidean(factors[0].T))
        item_q, item_r = np.linalg.qr(item_norm.to_euclidean(factors[1].T))
        left, singular_values, right = np.linalg.svd(user_r @ item_r.T)
        user_factors = user_norm.from_euclidean(user_q @ (left * np.sqrt(singular_values)))
        item_factors = item_norm.from_euclidean(item_q @ (right.T * np.sqrt(singular_values)))
        user_squares = user_norm.compute_mean_squares(user_factors)
        item_squares = item_norm.compute_mean_squares(item_factors)
        keep_mask = np.sqrt(user_squares * item_squares) > min_rms
        return user_factors[:, keep_mask], item_factors[:, keep_mask]
