"""Which columns a term may combine: interaction constraints, and the rule on stacked ramps."""

from typing import NamedTuple

import numpy as np

from ..jit import helper, kernel
from .binned_data import (
    COLUMN,
    CONTINUOUS,
    KIND,
    N_CONDITIONS,
    START,
    STOP,
    VARIABLE,
    get_required_sign,
)

# Results of `get_column_access`.
FORBIDDEN = 0
NO_RAMP = 1
UNRESTRICTED = 2


class InteractionLimits(NamedTuple):
    max_variables: int  # distinct ones in a term
    allows_stacked_ramps: bool  # whether a term may have two ramps on one column
    # int64 (columns, words): bit s marks a column of set s. All of a term's columns must share a
    # set. Without words, any columns may be combined.
    set_masks: np.ndarray


@helper
def _is_ramp(columns: np.ndarray, condition: np.ndarray) -> bool:
    return columns[condition[COLUMN], KIND] == CONTINUOUS and condition[START] < condition[STOP]


@helper
def get_column_access(
    columns: np.ndarray, limits: InteractionLimits, term: np.ndarray, index: int, column: int
) -> int:
    """Return which conditions on `column` may stand at `term[index]`, given the others."""
    access = UNRESTRICTED
    variable_count = 1
    for other in range(term[-1, N_CONDITIONS]):
        if other == index:
            continue
        other_column = term[other, COLUMN]
        is_new = columns[other_column, VARIABLE] != columns[column, VARIABLE]
        for earlier in range(other):
            is_same = columns[term[earlier, COLUMN], VARIABLE] == columns[other_column, VARIABLE]
            is_new &= earlier == index or not is_same
        variable_count += is_new
        if other_column == column and _is_ramp(columns, term[other]):
            access = UNRESTRICTED if limits.allows_stacked_ramps else NO_RAMP
    shares_set = limits.set_masks.shape[1] == 0
    for word in range(limits.set_masks.shape[1]):
        mask = limits.set_masks[column, word]
        for other in range(term[-1, N_CONDITIONS]):
            if other != index:
                mask &= limits.set_masks[term[other, COLUMN], word]
        shares_set |= mask != 0
    return access if shares_set and variable_count <= limits.max_variables else FORBIDDEN


@kernel
def check_terms(
    columns: np.ndarray,
    limits: InteractionLimits,
    terms: np.ndarray,
    signs: np.ndarray,
    is_allowed: np.ndarray,
) -> None:
    """Write the sign that each term's weights must have, and whether it is within `limits`."""
    for term_index in range(len(terms)):
        term = terms[term_index]
        signs[term_index] = get_required_sign(columns, term, np.int64(-1))
        is_allowed[term_index] = True
        for index in range(term[-1, N_CONDITIONS]):
            access = get_column_access(columns, limits, term, index, np.int64(term[index, COLUMN]))
            if access == FORBIDDEN or (access == NO_RAMP and _is_ramp(columns, term[index])):
                is_allowed[term_index] = False
