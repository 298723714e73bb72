"""The terms that a search may return."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._kernels.terse.binned_data import IS_PRODUCT, N_CONDITIONS, N_FIELDS
from .._kernels.terse.constraints import InteractionLimits, check_terms

_NO_SETS = np.zeros((0, 0), np.int64)
_BITS_PER_WORD = 63


class TermConstraints(NamedTuple):
    max_rule_length: int
    max_product_length: int
    max_variables: int = 1 << 30  # distinct features in a term
    allows_stacked_ramps: bool = True
    set_masks: np.ndarray = _NO_SETS  # see `InteractionLimits`

    @property
    def max_length(self) -> int:
        return max(self.max_rule_length, self.max_product_length)

    @property
    def interaction_limits(self) -> InteractionLimits:
        return InteractionLimits(self.max_variables, self.allows_stacked_ramps, self.set_masks)

    def create_empty_terms(self, count: int = 0) -> np.ndarray:
        """Return an array of `count` terms without conditions (see `binned_data`)."""
        return np.zeros((count, self.max_length + 1, N_FIELDS), np.int32)

    def restrict_to_sets(self, sets: Sequence[np.ndarray], column_count: int) -> "TermConstraints":
        """Return constraints under which a term's columns all lie in one of `sets`."""
        masks = np.zeros((column_count, 1 + len(sets) // _BITS_PER_WORD), np.int64)
        for index, columns in enumerate(sets):
            word, bit = divmod(index, _BITS_PER_WORD)
            masks[columns, word] |= 1 << bit
        return self._replace(set_masks=masks)

    def filter_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return those of `columns` that a term may read."""
        return columns[self.set_masks[columns].any(axis=1)] if self.set_masks.size else columns

    def are_satisfied(self, terms: np.ndarray, column_fields: np.ndarray) -> np.ndarray:
        """Return whether each term satisfies these constraints."""
        max_lengths = np.where(
            terms[:, -1, IS_PRODUCT], self.max_product_length, self.max_rule_length
        )
        is_allowed = _run_check(terms, column_fields, self)[1]
        return np.asarray(is_allowed & (terms[:, -1, N_CONDITIONS] <= max_lengths))


def get_required_signs(terms: np.ndarray, column_fields: np.ndarray) -> np.ndarray:
    """Return the sign that monotone constraints require of each term's weights, or 0."""
    return _run_check(terms, column_fields, TermConstraints(1, 1))[0]


def _run_check(
    terms: np.ndarray, column_fields: np.ndarray, constraints: TermConstraints
) -> tuple[np.ndarray, np.ndarray]:
    signs = np.empty(len(terms), np.int64)
    is_allowed = np.empty(len(terms), bool)
    limits = constraints.interaction_limits
    check_terms(column_fields, limits, np.ascontiguousarray(terms), signs, is_allowed)
    return signs, is_allowed
