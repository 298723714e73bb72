"""Interventional Shapley values of the features.

The reference distribution is a background table, or else the training rows, represented by the
means saved with each term.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from .._data.design import make_infinity_error
from .._data.schema import Schema
from .._data.table import Table, get_feature_values
from .._kernels.model.shapley import FIRST_MEAN, N_POINTS
from .._threads import ONE_THREAD, Threads
from .lowering import Factor, ProductTerm, lower_term
from .products import (
    MAX_JOINT_FEATURES,
    MAX_SAVED_JOINT_FEATURES,
    ProductEvaluator,
    compute_shapley_weight,
    group_factors_by_feature,
)
from .terms import Term

SHAPLEY_RELATIVE_TOLERANCE = (
    1e-12  # relative to a feature's total weight; below it is rounding error
)


def has_reference(terms: Sequence[Term]) -> bool:
    """Return whether every term with a non-zero weight has a saved reference."""
    return all(term.reference is not None or not term.weights.any() for term in terms)


def _load_saved_reference(
    terms: Sequence[Term],
) -> tuple[list[ProductTerm], ProductEvaluator, np.ndarray]:
    """Return (product terms, evaluator, means) from the references saved with `terms`."""
    if not has_reference(terms):
        raise ValueError(
            "This model has no training statistics, which version 1 files do not store. Pass "
            "reference rows, as in background=X_train, or refit the model."
        )
    terms = [term for term in terms if term.reference is not None]
    lowered = list(map(lower_term, terms))
    product_terms = list(itertools.chain(*lowered))
    products = ProductEvaluator(product_terms, MAX_SAVED_JOINT_FEATURES)
    saved_means = [term.reference.means for term in terms if term.reference is not None]
    mean_offsets = np.append(0, np.cumsum(products.n_means))[np.cumsum([0, *map(len, lowered)])]
    if np.diff(mean_offsets).tolist() != list(map(len, saved_means)):
        raise ValueError('The model file is damaged: a term has the wrong number of "means".')
    return product_terms, products, np.fromiter(itertools.chain(*saved_means), np.float64)


def _compute_reference_points(product_term: ProductTerm, background: Table) -> np.ndarray:
    """Return the unique rows of player values in `background`, each followed by its frequency."""
    players = group_factors_by_feature(product_term)
    columns = zip(players.values(), get_feature_values(background, list(players)), strict=True)
    values = [np.prod([factor.evaluate(x) for factor in factors], axis=0) for factors, x in columns]
    unique_rows, counts = np.unique(np.transpose(values), axis=0, return_counts=True)
    return np.column_stack([unique_rows, counts / counts.sum()])


def _compute_background_reference(
    terms: Sequence[Term], background: Table, threads: Threads
) -> tuple[list[ProductTerm], ProductEvaluator, np.ndarray]:
    """Return (product terms, evaluator, means) on `background`, exact for any product length."""
    product_terms = [product_term for term in terms for product_term in lower_term(term)]
    products = ProductEvaluator(product_terms, MAX_JOINT_FEATURES)
    means = (
        products.sum_moments(background, np.ones(background.n_rows), threads)[0] / background.n_rows
    )
    n_points = products.packed.products[:, N_POINTS].copy()
    if not n_points.any():
        return product_terms, products, means
    product_means = np.split(means, products.packed.products[1:, FIRST_MEAN])
    for index in np.flatnonzero(n_points):
        points = _compute_reference_points(product_terms[index], background)
        product_means[index] = np.append(points, product_means[index][-1])
        n_points[index] = len(points)
    return product_terms, products.copy_with_points(n_points), np.concatenate(product_means)


class ShapleyExplainer:
    """Computes Shapley values of a sum of terms.

    `base` is the terms' mean output, `features` the sorted inputs that they use, and `tolerances`
    the magnitude per input below which a Shapley value is rounding error. A derived feature's value
    is split equally between its inputs.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        schema: Schema,
        n_outputs: int,
        background: Table | None = None,
        threads: Threads = ONE_THREAD,
    ) -> None:
        self._schema = schema
        self._linear_features = [
            term.conditions[0].feature for term in terms if term.kind == "linear"
        ]
        if background is None:
            reference = _load_saved_reference(terms)
        else:
            reference = _compute_background_reference(terms, background, threads)
        product_terms, self._products, self._means = reference
        inputs = list(map(schema.get_inputs, self._products.features.tolist()))
        self.features = np.array(sorted(set().union(*inputs)), np.intp)
        self._input_indices = [self.features.searchsorted(indices) for indices in inputs]
        n_means = self._products.n_means
        weights = [product_term.weights for product_term in product_terms]
        self._weights = np.array(weights).reshape(-1, n_outputs)
        product_means = np.append(1.0, self._means)[np.where(n_means, np.cumsum(n_means), 0)]
        if background is not None and not np.isfinite(product_means).all():
            self._reject_infinite_values(background)
        self.base = np.einsum("i,ij->j", product_means, self._weights)
        total_weights = self._products.sum_by_feature(np.abs(self._weights).max(axis=1))
        self.tolerances = SHAPLEY_RELATIVE_TOLERANCE * self._sum_by_input(total_weights)

    def _sum_by_input(self, values: np.ndarray) -> np.ndarray:
        """Convert the first axis of `values` from the features of the terms to `features`."""
        if not self._schema.derived:
            return values
        sums = np.zeros((len(self.features), *values.shape[1:]))
        for indices, feature_values in zip(self._input_indices, values, strict=True):
            sums[indices] += feature_values / len(indices)
        return sums

    def _reject_infinite_values(self, table: Table) -> None:
        for feature in self._linear_features:
            if np.isinf(get_feature_values(table, [feature])).any():
                raise make_infinity_error(self._schema, feature)

    def compute_by_block(
        self, table: Table, threads: Threads, callback: Callable[[slice, np.ndarray], None]
    ) -> None:
        """Call `callback(rows, values)` per block; values are (features, outputs, padded rows)."""

        def check_and_forward(rows: slice, values: np.ndarray) -> None:
            if self._linear_features and not np.isfinite(values).all():
                self._reject_infinite_values(table.take(np.arange(rows.start, rows.stop)))
            callback(rows, self._sum_by_input(values))

        self._products.compute_shapley_values(
            self._means, self._weights, table, threads, check_and_forward
        )


def expand_shapley_values(
    terms: Sequence[Term], schema: Schema | None = None
) -> dict[int, list[ProductTerm]]:
    """Express each input's Shapley value as a sum of product terms, for exporters.

    `schema` is required if the terms read derived features.

    The reference is the training rows. A feature's first product term is the constant, no two have
    the same factors, and equal factors are the same object.
    """
    product_terms, products, means = _load_saved_reference(terms)
    interned: dict[object, Factor] = {}
    sums: dict[int, dict[tuple[int, ...], np.ndarray]] = defaultdict(dict)
    for product_term, mean_offset in zip(
        product_terms, products.packed.products[:, FIRST_MEAN], strict=True
    ):
        players = group_factors_by_feature(product_term)
        if len(players) > MAX_JOINT_FEATURES:
            raise ValueError(
                f"Reasons can be exported for terms of up to {MAX_JOINT_FEATURES} features, but "
                f"one has {len(players)}. Fit with shorter terms, or use the method `reasons`."
            )
        player_factor_ids = [
            [id(interned.setdefault(_make_factor_key(factor), factor)) for factor in factors]
            for factors in players.values()
        ]
        subset_means = _compute_subset_means(len(players), means[mean_offset:])
        for mask in range(len(subset_means)):
            factor_ids: list[int] = []
            for player, player_ids in enumerate(player_factor_ids):
                if mask >> player & 1:
                    factor_ids += player_ids
            ids = tuple(sorted(factor_ids))
            complement_mean = subset_means[-1 - mask]
            for player, feature in enumerate(players):
                if mask >> player & 1:
                    coefficient = compute_shapley_weight(len(players), mask.bit_count() - 1)
                else:
                    coefficient = -compute_shapley_weight(len(players), mask.bit_count())
                contribution = coefficient * complement_mean * product_term.weights
                inputs = (feature,) if schema is None else schema.get_inputs(feature)
                for index in inputs:
                    sums[index][ids] = sums[index].get(ids, 0.0) + contribution / len(inputs)
    factors = {id(factor): (rank, factor) for rank, factor in enumerate(interned.values())}
    return {
        feature: [
            ProductTerm(
                weights, tuple(factor for _, factor in sorted(map(factors.__getitem__, ids)))
            )
            for ids, weights in sums[feature].items()
            if weights.any() or not ids
        ]
        for feature in sorted(sums)
    }


def _make_factor_key(factor: Factor) -> object:
    """Return a hashable key that is equal for equal factors."""
    fields = (value.tobytes() if isinstance(value, np.ndarray) else value for value in factor)
    return type(factor), *fields


def _compute_subset_means(n_players: int, saved_means: np.ndarray) -> list[float]:
    """Return the mean product of each subset of players, indexed by bit mask.

    Beyond MAX_SAVED_JOINT_FEATURES, proper subsets assume independent players, as in the kernels.
    """
    if n_players <= MAX_SAVED_JOINT_FEATURES:
        return [1.0, *saved_means[: (1 << n_players) - 1].tolist()]
    means = [1.0]
    for mean in saved_means[:n_players].tolist():
        means += [mean * other for other in means]
    return [*means[:-1], float(saved_means[n_players + 1])]
