"""The two calls into the term search: boosting and revision.

They share one kernel, so that LLVM optimises the search and generates its code only once.
"""

import numpy as np

from ..jit import kernel
from ..struct_pointer import as_struct_pointer
from . import boosting, term_search
from .boosting import BoostingParams, BoostingRows
from .term_search import SearchContext

_EMPTY_VECTOR = np.zeros(0, np.float32)
_EMPTY_MATRIX = np.zeros((0, 0), np.float32)
# A revision passes these unused arguments. Other types than boosting's would compile again.
_UNUSED_BOOSTING_ARGUMENTS = (
    BoostingRows(
        scores=_EMPTY_MATRIX,
        targets=_EMPTY_MATRIX,
        weights=_EMPTY_MATRIX,
        gradients=_EMPTY_MATRIX,
        hessians=_EMPTY_MATRIX,
        inverse_counts=_EMPTY_VECTOR,
        uniform_draws=_EMPTY_VECTOR,
        row_scratch=_EMPTY_MATRIX,
        derivative_sums=np.zeros((0, 0)),
        output_scratch=_EMPTY_MATRIX,
    ),
    BoostingParams(0, *[0.0] * 9),
    np.zeros(0),
    np.zeros(0, np.int64),
    0,
    np.zeros((0, 0, 0), np.float32),
)


@kernel
def run_search(
    search: SearchContext,
    terms: np.ndarray,
    is_revision: bool,
    n_new_columns: int,
    can_extend: bool,
    rows: BoostingRows,
    params: BoostingParams,
    loss_parameters: np.ndarray,
    columns: np.ndarray,
    first_step: int,
    coefficients: np.ndarray,
) -> None:
    search_pointer = as_struct_pointer(search)
    if is_revision:
        term_search.revise_term(search_pointer, terms, n_new_columns, can_extend)
    else:
        rows_pointer = as_struct_pointer(rows)
        boosting.run_boosting_steps(
            search_pointer,
            rows_pointer,
            params,
            loss_parameters,
            columns,
            first_step,
            terms,
            coefficients,
        )


def revise_term(
    search: SearchContext, terms: np.ndarray, n_new_columns: int, can_extend: bool
) -> None:
    """Call `term_search.revise_term`."""
    run_search(search, terms, True, n_new_columns, can_extend, *_UNUSED_BOOSTING_ARGUMENTS)


def run_boosting_steps(
    search: SearchContext,
    rows: BoostingRows,
    params: BoostingParams,
    loss_parameters: np.ndarray,
    columns: np.ndarray,
    first_step: int,
    terms: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """Call `boosting.run_boosting_steps`."""
    arguments = rows, params, loss_parameters, columns, first_step, coefficients
    run_search(search, terms, False, 0, False, *arguments)
