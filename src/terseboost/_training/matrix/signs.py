"""Boosting products of two subset indicators: a sign for each user times a sign for each item."""

import math

import numpy as np

from ..._backend.factory import create_edge_rows
from ..._data.binning import BinCondition, bin_table
from ..._kernels.adaboost.rounds import FIXED_POINT_SCALE
from ..._kernels.data.layout import FEATURE
from ..._kernels.matrix_factors import add_factor_products
from ..edge_search import Candidate, find_product
from .observations import FactorModel, Observations, compute_truncated_svd

_SVD_RANK = 2
_SVD_ITERATIONS = 3  # few suffice, as each round starts from the previous round's vectors
# Small matrices use more singular vectors, and start a search from each.
_SMALL_MAX_ENTRIES = 400
_SMALL_SVD_RANK = 6


class SignLearner:
    """The weak learner: the product search, started from the gradients' singular vectors."""

    def __init__(self, observations: Observations, seed: int) -> None:
        self._observations = observations
        self._rng = np.random.default_rng(seed)
        threads = observations.loss.threads
        unit_weights = np.ones(len(observations.id_codes[0]))
        self._binned = bin_table(observations.table, unit_weights, None, threads)
        self._rows = create_edge_rows(self._binned, unit_weights, 1, 2, True, threads)
        self._is_small = observations.total_weight <= _SMALL_MAX_ENTRIES
        rank = _SMALL_SVD_RANK if self._is_small else _SVD_RANK
        self._right_vectors = np.zeros(
            (observations.padded_shape[1], min(rank, *observations.padded_shape))
        )
        self._column_by_axis = {
            axis: column for column, axis in enumerate(self._binned.columns[:, FEATURE].tolist())
        }

    def _get_id_codes(self, column: int) -> np.ndarray:
        return self._binned.lower_bounds[self._binned.get_bin_slice(column)].astype(np.intp)

    def set_targets(self, targets: np.ndarray) -> None:
        """Set the negative gradients that the signs should correlate with."""
        self._rows.values[:, 0] = (
            targets / max(np.abs(targets).sum(), 1e-300) * (FIXED_POINT_SCALE / 2)
        )
        self._rows.start_search(False, 0)
        self._targets = targets

    def optimize_signs(self, item_signs: np.ndarray) -> Candidate:
        """Refit the user signs and the item signs alternately, starting from `item_signs`."""
        column = self._column_by_axis.get(1)
        initial_tests = []
        if column is not None:
            initial_tests.append(
                BinCondition(column, passes=item_signs[self._get_id_codes(column)] > 0)
            )
        return find_product(
            self._rows, n_factors=2, tolerance=0, initial_tests=initial_tests, stop_early=False
        )

    def search(self) -> Candidate:
        """Return the sign product with the largest edge found on the targets."""
        shape = self._right_vectors.shape
        perturbed = self._right_vectors + 0.3 * self._rng.normal(size=shape) / math.sqrt(shape[0])
        matrix = self._observations.to_csr(self._targets)
        _, _, self._right_vectors = compute_truncated_svd(
            matrix.dot, matrix.T.dot, perturbed, _SVD_ITERATIONS
        )
        if self._is_small:
            starts = [*self._right_vectors.T, *perturbed.T]
        else:
            starts = [self._right_vectors[:, 0]]
        return max(map(self.optimize_signs, starts), key=lambda candidate: candidate.edge)

    def extract_signs(self, candidate: Candidate) -> list[np.ndarray]:
        """Return the user signs and the item signs, with 0 for an ID that has no entry."""
        signs = [np.sign(counts) for counts in self._observations.id_counts]
        for test in candidate.tests:
            assert test.passes is not None
            axis = self._binned.columns[test.column, FEATURE]
            signs[axis][self._get_id_codes(test.column)] *= 2.0 * test.passes - 1
        for axis_signs in signs:
            axis_signs[-1] = 0
        return signs


def _normalize_signs(signs: np.ndarray) -> np.ndarray:
    """Negate `signs` if needed to make the first nonzero one positive, so equal terms match."""
    return np.asarray(signs * signs[np.flatnonzero(signs)[:1]].prod())


class SignBooster:
    """AdaBoost for classes, and least-squares boosting for ratings. Equal terms are merged."""

    def __init__(
        self,
        observations: Observations,
        fit_biases: bool,
        learning_rate: float,
        max_rank: float,
        seed: int,
    ) -> None:
        self._observations = observations
        self._fit_biases = fit_biases
        self._learning_rate = learning_rate
        self._max_rank = max_rank
        self._baseline = observations.fit_baseline_model(fit_biases)
        self._scores = observations.compute_scores(self._baseline)
        self._learner: SignLearner | None = None
        if max(observations.shape) > 1 and np.ptp(observations.id_codes, axis=1).any():
            self._learner = SignLearner(observations, seed)
        self._terms: dict[bytes, tuple[np.ndarray, np.ndarray, float]] = {}

    def get_model(self) -> FactorModel:
        if not self._terms:
            return self._baseline
        user_signs, item_signs, weights = zip(*self._terms.values(), strict=True)
        factors = np.array(user_signs).T * weights, np.array(item_signs, float).T
        return self._baseline._replace(factors=factors)

    def run_round(self, alpha: float) -> bool:
        """Add or update one term. Return False if its edge is at most `alpha` or rank is full."""
        observations = self._observations
        if self._learner is None:
            return False
        hessians, residuals, _ = observations.compute_quadratic_approximation(self._scores)
        if self._fit_biases:
            # The scores change by the opposite of the in-place change of the residuals.
            self._scores += residuals
            self._baseline = observations.refit_biases(self._baseline, hessians, residuals)
            self._scores -= residuals
        targets = np.multiply(hessians, residuals, out=residuals)
        self._learner.set_targets(targets)
        candidate = self._learner.search()
        user_signs, item_signs = map(_normalize_signs, self._learner.extract_signs(candidate))
        user_codes, item_codes = observations.id_codes
        values = np.zeros(len(targets))
        add_factor_products(
            user_codes, item_codes, user_signs[:, None].copy(), item_signs[:, None].copy(), values
        )
        edge = float(targets @ values)
        max_edge = float(np.abs(targets).sum())
        if abs(edge) <= max(alpha, 1e-9 * max_edge, 1e-250):
            return False
        key = (user_signs > 0).tobytes() + (item_signs > 0).tobytes()
        if key not in self._terms and len(self._terms) >= self._max_rank:
            return False
        if observations.loss.function.name == "exponential":
            step = math.atanh(min((abs(edge) - alpha) / max_edge, 1 - 1e-6))
        else:
            step = (abs(edge) - alpha) / hessians.sum()
        step = math.copysign(self._learning_rate * step, edge)
        self._scores += step * values
        old_weight = self._terms[key][2] if key in self._terms else 0.0
        self._terms[key] = user_signs.astype(np.int8), item_signs.astype(np.int8), old_weight + step
        return True
