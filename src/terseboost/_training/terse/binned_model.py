"""Models whose conditions refer to bins. Their terms are the int32 arrays that the kernels read."""

from typing import NamedTuple

import numpy as np

from ..._kernels.terse.binned_data import (
    COLUMN,
    CONTINUOUS,
    IS_PRODUCT,
    KIND,
    MISSING,
    N_BINS,
    N_CONDITIONS,
    NEGATED,
    NOMINAL,
    START,
    STOP,
)


class BinnedModel(NamedTuple):
    terms: np.ndarray  # (terms, max conditions + 1, fields)
    weights: np.ndarray  # (terms, outputs)
    intercept: np.ndarray
    distillation_loss: float = np.inf  # on the rows that it was fitted to

    @property
    def n_conditions(self) -> int:
        return int(count_conditions(self.terms).sum())

    def take(self, selection: np.ndarray) -> "BinnedModel":
        """Return the model with the terms that an index array or a mask selects."""
        return self._replace(terms=self.terms[selection], weights=self.weights[selection])


def count_conditions(terms: np.ndarray) -> np.ndarray:
    return terms[:, -1, N_CONDITIONS]


def get_condition_mask(terms: np.ndarray) -> np.ndarray:
    """Return a (terms, max conditions) mask of the slots that hold a condition."""
    return np.asarray(np.arange(terms.shape[1] - 1) < count_conditions(terms)[:, None])


def get_condition_columns(terms: np.ndarray) -> np.ndarray:
    """Return the column of every condition, in the order of the terms."""
    return np.asarray(terms[:, :-1, COLUMN][get_condition_mask(terms)])


def count_used_columns(terms: np.ndarray, columns: np.ndarray) -> int:
    """Return how many of `columns` the terms read."""
    return int(np.isin(columns, get_condition_columns(terms)).sum()) if len(columns) else 0


def count_extra_categories(terms: np.ndarray, column_fields: np.ndarray) -> np.ndarray:
    """Return how many categories each term lists, beyond the first of each condition."""
    mask = get_condition_mask(terms)
    mask &= column_fields[terms[:, :-1, COLUMN] * mask, KIND] == NOMINAL
    return np.asarray(((terms[:, :-1, STOP] - terms[:, :-1, START] - 1) * mask).sum(axis=1))


def have_steps(terms: np.ndarray, column_fields: np.ndarray, min_bins: int) -> np.ndarray:
    """Mark the terms with a threshold on a column that allows ramps and has many values."""
    mask = get_condition_mask(terms)
    fields = column_fields[terms[:, :-1, COLUMN] * mask]
    mask &= (fields[..., KIND] == CONTINUOUS) & (fields[..., N_BINS] >= min_bins)
    return np.asarray((mask & (terms[:, :-1, START] == terms[:, :-1, STOP])).any(axis=1))


def are_long_products(terms: np.ndarray) -> np.ndarray:
    """Mark the ±1 products of more than two conditions, which are hard to read."""
    return np.asarray((terms[:, -1, IS_PRODUCT] > 0) & (count_conditions(terms) > 2))


def list_shortened_terms(terms: np.ndarray) -> np.ndarray:
    """Return every term that results from removing one condition of one of `terms`."""
    term_indices, removed_slots = np.nonzero(get_condition_mask(terms))
    slots = np.arange(terms.shape[1])
    slots = np.minimum(slots + (slots >= removed_slots[:, None]), slots[-1])
    shortened = terms[term_indices[:, None], slots]
    shortened[:, -1, N_CONDITIONS] -= 1
    return np.asarray(shortened)


def list_prefixes(terms: np.ndarray) -> np.ndarray:
    """Return each term's first condition, its first two, and so on up to the complete term."""
    term_indices, last_slots = np.nonzero(get_condition_mask(terms))
    prefixes = terms[term_indices]
    prefixes[:, -1, N_CONDITIONS] = last_slots + 1
    return np.asarray(prefixes)


def _find_first_occurrences(terms: np.ndarray) -> np.ndarray:
    """Return, for each term, the index of the first term that equals it."""
    cleared = terms.copy()
    cleared[:, :-1][~get_condition_mask(terms)] = 0
    first_indices: dict[bytes, int] = {}
    occurrences = [
        first_indices.setdefault(term.tobytes(), index) for index, term in enumerate(cleared)
    ]
    return np.array(occurrences, np.intp)


def find_distinct_terms(terms: np.ndarray) -> np.ndarray:
    """Return the index of the first occurrence of each term that has conditions."""
    is_first = _find_first_occurrences(terms) == np.arange(len(terms))
    return np.flatnonzero(is_first & (count_conditions(terms) > 0))


def simplify_terms(
    model: BinnedModel, column_fields: np.ndarray, category_bins: np.ndarray
) -> BinnedModel:
    """Return an equivalent model without cancelling factors, and in which lone ramps rise."""
    terms = model.terms.copy()
    weights = model.weights.copy()
    intercept = model.intercept.copy()
    for term, term_weights in zip(terms, weights, strict=True):
        factors: dict[tuple[int, ...], list[int]] = {}  # by test, whether negated or not
        is_product = term[-1, IS_PRODUCT]
        for condition in term[: term[-1, N_CONDITIONS] * is_product].tolist():
            column, start, stop = condition[COLUMN], condition[START], condition[STOP]
            key: tuple[int, ...] = (column, start, condition[MISSING])
            if column_fields[column, KIND] == NOMINAL:
                key = (column, *category_bins[start:stop].tolist())
            elif start < stop:  # the square of a ramp is not 1
                key = (-1, id(condition))
            if (twin := factors.pop(key, None)) is None:
                factors[key] = condition
            elif twin[NEGATED] != condition[NEGATED]:
                term_weights *= -1
        if is_product and len(factors) < term[-1, N_CONDITIONS]:
            term[: len(factors)] = np.reshape(list(factors.values()), (-1, term.shape[1]))
            term[-1, N_CONDITIONS] = len(factors)
            intercept += 0 if factors else term_weights
        first = term[0]
        is_ramp = column_fields[first[COLUMN], KIND] != NOMINAL and first[START] < first[STOP]
        if term[-1, N_CONDITIONS] == 1 and is_ramp and first[NEGATED]:
            first[NEGATED] = 0
            intercept += 0 if is_product else term_weights
            term_weights *= -1
    return merge_equal_terms(BinnedModel(terms, weights, intercept))


def merge_equal_terms(model: BinnedModel) -> BinnedModel:
    """Return an equivalent model in which equal terms are summed into one."""
    weights = np.zeros_like(model.weights)
    np.add.at(weights, _find_first_occurrences(model.terms), model.weights)
    keep_mask = weights.any(axis=1) & (count_conditions(model.terms) > 0)
    return BinnedModel(model.terms, weights, model.intercept).take(keep_mask)
