"""The `derived_features` parameter, and the constraints that derived features inherit."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._data.schema import DerivedFeature, Schema

DERIVED_KINDS = ("calendar", "difference", "sum", "ratio", "cross")
_INPUT_SLOPES = {"difference": (1, -1), "sum": (1, 1)}


def parse_derived_kinds(derived_features: Any) -> frozenset[str]:
    """Validate `derived_features`, and return the kinds to search for."""
    if derived_features is None:
        return frozenset()
    if isinstance(derived_features, str) and derived_features == "auto":
        return frozenset(DERIVED_KINDS)
    is_list = isinstance(derived_features, list | tuple | set | frozenset)
    if is_list or (isinstance(derived_features, np.ndarray) and derived_features.ndim == 1):
        kinds = list(derived_features)
        if all(isinstance(kind, str) and kind in DERIVED_KINDS for kind in kinds):
            return frozenset(kinds)
    raise ValueError(
        f"derived_features must be 'auto', None or a list out of {list(DERIVED_KINDS)}, "
        f"but it is {derived_features!r}."
    )


def get_derived_sign(derived: DerivedFeature, monotone_signs: np.ndarray) -> int | None:
    """Return the monotone sign that keeps the inputs' constraints, or None if no sign does."""
    input_signs = monotone_signs[list(derived.inputs)]
    if derived.kind == "code" or not input_signs.any():
        return 0
    if derived.kind not in _INPUT_SLOPES:
        return None
    signs = set((input_signs * _INPUT_SLOPES[derived.kind]).tolist()) - {0}
    return signs.pop() if len(signs) == 1 else None


def extend_monotone_signs(monotone_signs: np.ndarray, schema: Schema) -> np.ndarray:
    """Return a sign for each feature of `schema`, given at least those of its inputs."""
    signs = np.zeros(schema.n_features, np.int64)
    signs[: schema.n_inputs] = monotone_signs[: schema.n_inputs]
    for feature, derived in enumerate(schema.derived, schema.n_inputs):
        sign = get_derived_sign(derived, signs)
        if sign is None:
            raise ValueError(
                f"monotonic_cst cannot hold, because the model has the derived feature "
                f"{schema.get_name(feature)!r}, which is not monotone in the constrained "
                "direction. Call fit with this monotonic_cst."
            )
        signs[feature] = sign
    return signs


class SearchConstraints(NamedTuple):
    """What the estimator's parameters allow a derived feature to be."""

    kinds: Collection[str]
    monotone_signs: np.ndarray
    excluded_inputs: Collection[int]
    interaction_sets: Sequence[Collection[int]] | None

    def has_candidates(self, schema: Schema) -> bool:
        """Return False if no feature is possible, so that the search can be skipped."""
        if "calendar" in self.kinds and "date" in schema.kinds.values():
            return True
        allows_pairs = self.interaction_sets is None or len(self.interaction_sets) > 0
        return allows_pairs and schema.n_inputs > 1 and bool(set(self.kinds) - {"calendar"})

    def allows(self, derived: DerivedFeature) -> bool:
        inputs = set(derived.inputs)
        if derived.kind not in self.kinds or not inputs.isdisjoint(self.excluded_inputs):
            return False
        if get_derived_sign(derived, self.monotone_signs) is None:
            return False
        if len(inputs) == 1 or self.interaction_sets is None:
            return True
        return any(inputs.issubset(features) for features in self.interaction_sets)
