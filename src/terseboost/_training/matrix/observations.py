"""The observed entries of a users × items matrix, and a factor model of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ..._data.dataset import Dataset
from ..._data.schema import Outputs
from ..._data.table import DenseTable, get_feature_values
from ..._kernels.matrix_factors import add_factor_products, refit_factor
from ..._model.terms import Condition, Term
from ..._solver.objective import Loss
from ..._threads import Threads

_BIAS_RIDGE = 4.0  # in multiples of the mean hessian of an entry
_BASELINE_ITERATIONS = 4

MatrixProduct = Callable[[np.ndarray], np.ndarray]


class FactorModel(NamedTuple):
    """score = intercept + user bias + item bias + dot(user factors, item factors)"""

    intercept: float
    biases: tuple[np.ndarray, np.ndarray]
    factors: tuple[np.ndarray, np.ndarray]  # (users, rank) and (items, rank)


class Observations:
    """Entries sorted by user. Pairs such as `id_codes` are indexed by axis: 0 users, 1 items."""

    def __init__(self, data: Dataset, outputs: Outputs, loss: str, threads: Threads) -> None:
        schema = data.table.schema
        self.shape = len(schema.categories[0]), len(schema.categories[1])
        # One extra code per axis represents a missing or unknown ID, with no bias or factor.
        self.padded_shape = self.shape[0] + 1, self.shape[1] + 1
        user_codes, item_codes = (
            np.nan_to_num(get_feature_values(data.table, [axis])[0], nan=self.shape[axis]).astype(
                np.uint32
            )
            for axis in (0, 1)
        )
        order = np.argsort(user_codes.astype(np.int64) * self.padded_shape[1] + item_codes)
        self.id_codes = user_codes[order], item_codes[order]
        data = data.drop_table().take(order)
        self.loss = Loss.from_dataset(loss, 0.0, data, outputs, threads)
        self.total_weight = float(data.compute_loss_weights().sum())
        self.id_counts = [
            np.bincount(codes, data.weights, size)
            for codes, size in zip(self.id_codes, self.padded_shape, strict=True)
        ]
        indptr = np.searchsorted(
            self.id_codes[0], np.arange(self.padded_shape[0] + 1, dtype=np.uint32)
        )
        self._indptr = indptr.astype(np.int32 if len(order) < 2**31 else np.int64)
        self._sum_buffers = [np.empty((size, 2)) for size in self.padded_shape]
        self.table = DenseTable(schema, list(self.id_codes))
        self.data = replace(data, table=self.table)

    def to_csr(self, values: np.ndarray) -> Any:
        """Return a CSR array with one of `values` per entry, without copying them."""
        return sp.csr_array(
            (values, self.id_codes[1].view(np.int32), self._indptr), shape=self.padded_shape
        )

    def compute_scores(self, model: FactorModel) -> np.ndarray:
        user_codes, item_codes = self.id_codes
        scores = model.intercept + model.biases[0][user_codes] + model.biases[1][item_codes]
        user_factors, item_factors = map(np.ascontiguousarray, model.factors)
        add_factor_products(user_codes, item_codes, user_factors, item_factors, scores)
        return scores

    def compute_loss(self, model: FactorModel) -> float:
        return self.loss.evaluate(self.compute_scores(model)[:, None]).value

    def compute_quadratic_approximation(
        self, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return (hessians, residuals, loss): a least-squares model of the loss at `scores`."""
        evaluation = self.loss.evaluate(scores[:, None])
        bound = self.loss.function.hessian_bound  # using it makes every step a descent step
        hessians = evaluation.hessian if bound is None else self.loss.weights * bound
        residuals = -evaluation.gradient[:, 0] / np.maximum(hessians[:, 0], 1e-300)
        return hessians[:, 0], residuals, evaluation.value

    def refit_factor(
        self,
        axis: int,
        hessians: np.ndarray,
        residuals: np.ndarray,
        factor_pair: tuple[np.ndarray, np.ndarray],
        ridges: np.ndarray,
    ) -> None:
        """Refit `factor_pair[axis]` by ridge regression, updating it and `residuals` in place."""
        ridges = np.append(ridges[:-1], 1e200)  # keeps the unknown ID's factor at 0
        refit_factor(
            self.id_codes[axis],
            self.id_codes[1 - axis],
            hessians,
            residuals,
            factor_pair[axis],
            factor_pair[1 - axis],
            ridges,
            self._sum_buffers[axis],
        )

    def refit_biases(
        self, model: FactorModel, hessians: np.ndarray, residuals: np.ndarray
    ) -> FactorModel:
        """Return `model` with a refitted intercept and biases. `residuals` is updated in place."""
        shift = float(hessians @ residuals / max(hessians.sum(), 1e-300))
        residuals -= shift
        user_biases = model.biases[0].copy()
        item_biases = model.biases[1].copy()
        ridge = _BIAS_RIDGE * hessians.sum() / self.total_weight
        n_users, n_items = self.padded_shape
        self.refit_factor(
            1, hessians, residuals, (np.ones(n_users), item_biases), np.full(n_items, ridge)
        )
        self.refit_factor(
            0, hessians, residuals, (user_biases, np.ones(n_items)), np.full(n_users, ridge)
        )
        return model._replace(intercept=model.intercept + shift, biases=(user_biases, item_biases))

    def fit_baseline_model(self, biases: bool) -> FactorModel:
        """Return a model of rank 0: all zeros or, if `biases`, with fitted intercept and biases."""
        n_users, n_items = self.padded_shape
        model = FactorModel(
            intercept=0.0,
            biases=(np.zeros(n_users), np.zeros(n_items)),
            factors=(np.zeros((n_users, 0)), np.zeros((n_items, 0))),
        )
        if not biases:
            return model
        model = model._replace(intercept=float(self.loss.compute_baseline_prediction()[0]))
        for _ in range(_BASELINE_ITERATIONS):
            hessians, residuals, _ = self.compute_quadratic_approximation(
                self.compute_scores(model)
            )
            model = self.refit_biases(model, hessians, residuals)
        return model

    def build_terms(self, model: FactorModel) -> tuple[Term, ...]:
        """Convert the biases to lookup terms, and the factors to terms with unit mean squares."""
        user_frequencies, item_frequencies = (counts / counts.sum() for counts in self.id_counts)
        terms = []
        for axis, biases in enumerate(model.biases):
            if biases.any():
                condition = Condition(axis, categories=np.arange(self.shape[axis], dtype=np.int32))
                terms.append(Term("lookup", (condition,), np.append(biases[:-1], 0)[:, None]))
        for user_factor, item_factor in zip(model.factors[0].T, model.factors[1].T, strict=True):
            user_scale = _compute_rms(user_factor, user_frequencies)
            item_scale = _compute_rms(item_factor, item_frequencies)
            term = Term(
                "factor",
                (Condition(0), Condition(1)),
                np.array([[user_scale * item_scale]]),
                profiles=(user_factor[:-1] / user_scale, item_factor[:-1] / item_scale),
            )
            terms.append(term)
        return tuple(terms)


def _compute_rms(factor: np.ndarray, frequencies: np.ndarray) -> float:
    """Return the weighted root mean square, or 1 for zeros. It is exact for scaled signs."""
    max_value = np.abs(factor).max()
    is_sign_vector = np.isin(np.abs(factor), [0, max_value]).all()
    return float(max_value if is_sign_vector else np.sqrt(frequencies @ factor**2)) or 1.0


def compute_truncated_svd(
    multiply: MatrixProduct,
    multiply_transposed: MatrixProduct,
    right: np.ndarray,
    n_iterations: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (left vectors, singular values, right vectors) by subspace iteration from `right`."""
    for _ in range(n_iterations):
        left = np.linalg.qr(multiply(right))[0]
        right = multiply_transposed(left)
    right, singular_values, rotation = np.linalg.svd(right, full_matrices=False)
    return left @ rotation.T, singular_values, right
