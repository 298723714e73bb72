"""Inner loops of stepwise term selection with the sweep operator."""

from typing import NamedTuple

import numpy as np

from ..jit import kernel

# The fraction of a candidate's variance that the selected columns must leave unexplained.
_MIN_RESIDUAL_VARIANCE = 1e-4


class SweepState(NamedTuple):
    """The swept normal equations. Arrays are (candidates,) unless stated otherwise."""

    rhs: np.ndarray  # (outputs, candidates): the swept right-hand side
    diagonal: np.ndarray  # of the swept Gram matrix
    is_selected: np.ndarray
    n_correlated: np.ndarray  # the number of selected columns that are highly correlated with each
    sizes: np.ndarray  # condition counts
    costs: np.ndarray
    signs: np.ndarray  # the required sign of each weight, or 0
    priorities: np.ndarray  # gain per unit of cost; negative if the weight has the wrong sign


@kernel
def sweep_candidate(state: SweepState, column: np.ndarray, pivot_index: int, pivot: float) -> float:
    """Sweep candidate `pivot_index` in or out, update all priorities, and return the gain.

    `column` is that candidate's column of the swept Gram matrix. With a zero `column` and
    `pivot_index=-1`, only the priorities are updated.
    """
    rhs = state.rhs
    diagonal = state.diagonal
    priorities = state.priorities
    gain = 0.0
    for index in range(len(priorities)):
        diagonal[index] -= column[index] * column[index] / pivot
    for output in range(len(rhs)):
        row = rhs[output]
        weight = rhs[output, pivot_index] / pivot
        gain += weight * weight * pivot
        for index in range(len(priorities)):
            row[index] -= column[index] * weight
    if pivot_index >= 0:
        diagonal[pivot_index] = -1 / pivot
    for index in range(len(priorities)):
        sum_squares = total = 0.0
        for output in range(len(rhs)):
            sum_squares += rhs[output, index] ** 2
            total += rhs[output, index]
        priority = sum_squares / (abs(diagonal[index]) + 1e-300) / state.costs[index]
        priorities[index] = -priority - 1e-300 if state.signs[index] * total < 0 else priority
    return gain


@kernel
def find_best_candidate(state: SweepState, max_conditions: float, min_priority: float) -> int:
    """Return the eligible candidate with the highest priority above `min_priority`, or -1.

    Ties go to the lowest index.
    """
    best_index = -1
    best_priority = min_priority
    for index in range(len(state.priorities)):
        is_eligible = state.n_correlated[index] == 0 and state.sizes[index] <= max_conditions
        if (
            state.priorities[index] > best_priority
            and is_eligible
            and state.diagonal[index] > _MIN_RESIDUAL_VARIANCE
        ):
            best_index = index
            best_priority = state.priorities[index]
    return best_index


@kernel
def find_weakest_selected(state: SweepState, protected_index: int) -> tuple[int, float]:
    """Return the index and priority of the selected candidate to remove first.

    The priority is negative if the candidate violates its sign or the correlation limit.
    Otherwise `protected_index` is removed last. Ties go to the lowest index.
    """
    weakest_index = -1
    min_priority = np.inf
    for index in range(len(state.priorities)):
        priority = state.priorities[index]
        if priority < 0 or state.n_correlated[index] > 1:
            priority = -1 / (abs(priority) + 1e-100)
        elif index == protected_index:
            priority = 1e100
        if state.is_selected[index] and (weakest_index < 0 or priority < min_priority):
            weakest_index = index
            min_priority = priority
    return weakest_index, min_priority
