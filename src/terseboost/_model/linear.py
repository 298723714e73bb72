"""Evaluating linear, lookup and factor terms."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data.design import make_infinity_error
from .._data.schema import Schema
from .._data.table import SparseTable, Table, get_feature_values
from .terms import Term, to_category_indices

_MAX_BLOCK_ELEMENTS = 1 << 17


def build_lookup_table(term: Term, schema: Schema) -> np.ndarray:
    """Return a row of weights for each category code, and a last one for missing values."""
    feature = term.conditions[0].feature
    codes = term.conditions[0].categories
    table = np.tile(term.weights[-1], (len(schema.categories[feature]) + 1, 1))
    table[codes] = term.weights[:-1]
    return table


def _stack_factor_terms(
    terms: Sequence[Term],
) -> list[tuple[tuple[int, ...], np.ndarray, np.ndarray, np.ndarray]]:
    """Return (features, left profiles, right profiles, weights) for each pair of features.

    Profiles have shape (categories + 1, terms). Their last row, of zeros, is for missing values.
    """
    terms_by_pair = defaultdict(list)
    for term in terms:
        if term.kind == "factor":
            terms_by_pair[tuple(condition.feature for condition in term.conditions)].append(term)
    tables = []
    for pair, pair_terms in terms_by_pair.items():
        left, right = (
            np.stack([np.append(term.profiles[side], 0) for term in pair_terms], axis=1)
            for side in (0, 1)
        )
        tables.append((pair, left, right, np.vstack([term.weights for term in pair_terms])))
    return tables


class LinearTerms:
    """Evaluates the linear, lookup and factor terms of a model with NumPy."""

    def __init__(self, terms: Sequence[Term], schema: Schema) -> None:
        linear_terms = [term for term in terms if term.kind == "linear"]
        self._schema = schema
        self._features = np.array([term.conditions[0].feature for term in linear_terms], np.intp)
        self._slopes = np.array([term.weights[0] for term in linear_terms])
        self._missing_weights = np.array([term.weights[1] for term in linear_terms])
        self._lookups = [
            (np.array([term.conditions[0].feature]), build_lookup_table(term, schema))
            for term in terms
            if term.kind == "lookup"
        ]
        self._factor_tables = _stack_factor_terms(terms)

    def add_scores(self, scores: np.ndarray, table: Table) -> None:
        """Add the terms' outputs on the rows of `table` to `scores` (rows, outputs)."""
        for features, left, right, weights in self._factor_tables:
            indices = to_category_indices(get_feature_values(table, features))
            block_size = 1 + _MAX_BLOCK_ELEMENTS // len(weights)
            for start in range(0, len(scores), block_size):
                block = slice(start, start + block_size)
                scores[block] += (left[indices[0, block]] * right[indices[1, block]]) @ weights
        for feature, weights in self._lookups:
            codes = get_feature_values(table, feature)[0]
            scores += weights[to_category_indices(codes)]
        if not len(self._features):
            return
        if isinstance(table, SparseTable):
            matrix = table.values[:, self._features].astype(np.float64)
            scores += self._multiply_by_slopes(matrix, matrix.data)
            return
        block_size = max(16, _MAX_BLOCK_ELEMENTS // len(self._features))
        for start in range(0, table.n_rows, block_size):
            matrix = table.get_block(self._features, start, min(start + block_size, table.n_rows)).T
            scores[start : start + block_size] += self._multiply_by_slopes(matrix, matrix)

    def _multiply_by_slopes(self, matrix: Any, values: np.ndarray) -> Any:
        """Return `matrix @ slopes`, with the missing-value weights where `matrix` is NaN.

        `values` is the data buffer of `matrix`, and may be overwritten.
        """
        if np.isfinite(values).all():
            return matrix @ self._slopes
        missing_mask = np.isnan(values)
        infinite_mask = np.isinf(values)
        if infinite_mask.any():
            values[...] = infinite_mask
            raise make_infinity_error(self._schema, self._features[matrix.sum(axis=0).argmax()])
        values[missing_mask] = 0
        contributions = matrix @ self._slopes
        values[...] = missing_mask
        return contributions + matrix @ self._missing_weights
