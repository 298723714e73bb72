"""Monotone constraints. A sum of terms is monotone in a feature if each term is."""

from typing import Any

import numpy as np

from ..._data.inputs import find_features
from ..._data.schema import Outputs, Schema
from ..._model.terms import Condition, Term


def parse_monotone_signs(
    monotonic_cst: Any, schema: Schema, outputs: Outputs, form: str
) -> np.ndarray:
    """Validate `monotonic_cst`, and return -1, 0 or 1 for each input, as signs of the score."""
    signs = np.zeros(schema.n_inputs, np.int64)
    if monotonic_cst is None:
        return signs
    is_mapping = hasattr(monotonic_cst, "items")
    by_key = dict(monotonic_cst.items() if is_mapping else enumerate(monotonic_cst))
    are_signs = all(np.ndim(value) == 0 and value in (-1, 0, 1) for value in by_key.values())
    if not are_signs or not (is_mapping or len(by_key) == schema.n_inputs):
        raise ValueError(
            f"monotonic_cst must give -1, 0 or 1 for each of the {schema.n_inputs} columns, as a "
            "list, or for some of them as a dictionary by name."
        )
    features = find_features(list(by_key), schema.names, schema.n_inputs, "monotonic_cst")
    signs[features] = list(by_key.values())
    if not signs.any():
        return signs
    if outputs.task == "multiclass":
        raise ValueError(
            f"monotonic_cst needs two classes or a regression, but y has {outputs.count} classes."
        )
    if form == "product":
        raise ValueError('monotonic_cst cannot hold with form="product". Use "auto" or "rule".')
    for feature in np.flatnonzero(signs).tolist():
        if feature in schema.categories and feature not in schema.ordered:
            raise ValueError(
                f"monotonic_cst names {schema.get_name(feature)!r}, "
                "whose categories have no order. "
                "Make it an ordered categorical, or leave it out."
            )
    return signs if outputs.positive_index else -signs


def _get_slope(condition: Condition, schema: Schema) -> int | None:
    """Return 1 if a condition's value rises in its feature, -1 if it falls, None if both."""
    if condition.categories is None:
        slope = int(condition.threshold > -np.inf)
    else:
        codes = np.arange(len(schema.categories[condition.feature]))
        is_listed = np.isin(codes, condition.categories)
        changes = set(np.diff(is_listed.astype(int)).tolist()) - {0}
        if len(changes) > 1:
            return None
        slope = sum(changes)
    return -slope if condition.negated else slope


def get_required_sign(term: Term, monotone_signs: np.ndarray, schema: Schema) -> int | None:
    """Return the sign that a term's weights must have: 0 for any, and None if no sign is valid."""
    signs = set()
    for condition in term.conditions:
        if constraint := int(monotone_signs[condition.feature]):
            slope = _get_slope(condition, schema)
            if slope is None:
                return None
            signs |= {slope * constraint} - {0}
    if len(signs) > 1 or (signs and term.kind == "product" and len(term.conditions) > 1):
        return None
    return sum(signs)
