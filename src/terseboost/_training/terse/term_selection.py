"""Stepwise selection of terms among candidates, by exact gains in a least squares problem."""

import numpy as np

from ..._kernels.terse.sweeps import (
    SweepState,
    find_best_candidate,
    find_weakest_selected,
    sweep_candidate,
)
from . import hyperparameters as hp
from .config import SizeBudget

_MAX_PENDING_SWEEPS = 128  # which are then applied to the matrix in one product


class StepwiseSelector:
    """Minimises ½ w'Gw - b'w over a subset of the columns, with the sweep operator on G.

    After the sweeps, a selected column's entry of b is its weights, and any other's is its
    residual. In both cases the squared entry over the diagonal is the column's gain. A sweep is a
    rank-one update of G. Updates are deferred, since only the diagonal and a few columns are read.
    """

    def __init__(
        self,
        gram: np.ndarray,
        right_side: np.ndarray,
        initial_count: int,
        sizes: np.ndarray,
        costs: np.ndarray,
        signs: np.ndarray,
        max_correlation: float,
    ) -> None:
        """The first `initial_count` columns start as selected.

        Each column has a size in conditions, a cost that divides its gain, and the sign that its
        weights must have, or 0. No two selected columns may correlate above `max_correlation`.
        """
        self._scales = 1 / np.sqrt(gram.diagonal())  # unit diagonals keep the sweeps accurate
        gram = gram * self._scales
        gram *= self._scales[:, None]
        right_side = right_side * self._scales[:, None]
        self._conflicts = (gram > max_correlation) | (gram < -max_correlation)
        old = slice(initial_count)
        new = slice(initial_count, None)
        inverse = np.linalg.inv(gram[old, old])
        swept = np.empty_like(gram)
        swept[old, old] = -inverse
        swept[old, new] = inverse @ gram[old, new]
        swept[new, old] = swept[old, new].T
        swept[new, new] = gram[new, new] - gram[new, old] @ swept[old, new]
        weights = inverse @ right_side[old]
        residuals = right_side[new] - gram[new, old] @ weights
        self.selected_mask = np.arange(len(gram)) < initial_count
        self.gain = 0.0
        self._candidates = SweepState(
            rhs=np.vstack([weights, residuals]).T.copy(),
            diagonal=swept.diagonal().copy(),
            is_selected=self.selected_mask,
            n_correlated=self._conflicts[old].sum(axis=0),
            sizes=np.array(sizes, float),
            costs=np.array(costs, float),
            signs=np.array(signs, float),
            priorities=np.zeros(len(gram)),
        )
        if len(gram):
            sweep_candidate(self._candidates, np.zeros(len(gram)), -1, 1.0)
        self._swept = swept
        self._pending_count = 0
        self._pending_columns = np.empty((_MAX_PENDING_SWEEPS, len(gram)))
        self._pending_ratios = np.empty((_MAX_PENDING_SWEEPS, len(gram)))  # column / pivot
        self._term_count = initial_count
        self._condition_count = int(sizes[old].sum())

    @property
    def weights(self) -> np.ndarray:
        """The optimal weights of the selected columns."""
        return np.asarray((self._candidates.rhs * self._scales).T[self.selected_mask])

    def _flip(self, index: int) -> None:
        """Select a column, or deselect it."""
        if self._pending_count == _MAX_PENDING_SWEEPS:
            self._swept -= self._pending_ratios.T @ self._pending_columns
            self._pending_count = 0
        count = self._pending_count
        candidates = self._candidates
        change = -1 if self.selected_mask[index] else 1
        pivot = candidates.diagonal.item(index)
        column = self._pending_columns[count]
        update = self._pending_ratios[:count, index] @ self._pending_columns[:count]
        np.subtract(self._swept[index], update, out=column)
        column[index] = pivot - change
        np.divide(column, pivot, out=self._pending_ratios[count])
        self._pending_count += 1
        self.gain += sweep_candidate(candidates, column, index, pivot)
        self.selected_mask[index] = change > 0
        accumulate = np.add if change > 0 else np.subtract
        accumulate(candidates.n_correlated, self._conflicts[index], out=candidates.n_correlated)
        self._term_count += change
        self._condition_count += change * int(candidates.sizes.item(index))

    def _find_best(self, max_size: float, min_gain: float) -> int | None:
        index = find_best_candidate(self._candidates, float(max_size), float(min_gain))
        return None if index < 0 else index

    def select_forward(self, budget: SizeBudget, min_gain: float) -> list[int]:
        """Add the best columns while the budget allows, and return their indices."""
        added: list[int] = []
        while self._term_count < budget.terms:
            index = self._find_best(budget.conditions - self._condition_count, min_gain)
            if index is None:
                break
            self._flip(index)
            added.append(index)
        return added

    def _select_backward(
        self, budget: SizeBudget, min_gain: float, protected_index: int = -1
    ) -> list[int]:
        """Remove the weakest columns until the budget holds, and any useless or invalid ones."""
        removed = []
        while self._term_count:
            index, gain = find_weakest_selected(self._candidates, protected_index)
            if gain > min_gain and budget.allows(self._term_count, self._condition_count):
                break
            self._flip(index)
            removed.append(index)
        return removed

    def prune(self, cost_multipliers: np.ndarray, min_gain: float) -> None:
        """Raise the columns' costs, and remove those that no longer gain `min_gain` for theirs."""
        self._candidates.costs[:] *= cost_multipliers
        if self._term_count:
            sweep_candidate(self._candidates, np.zeros(len(cost_multipliers)), -1, 1.0)
        self._select_backward(SizeBudget(), min_gain)

    def select(self, budget: SizeBudget, min_gain: float) -> None:
        """Exceed the budget and prune back, then swap single columns while that gains.

        A column must gain `min_gain` for each unit of its cost.
        """
        self.select_forward(budget.scale(1.15, slack=3), min_gain)
        self._select_backward(budget, min_gain)
        self.select_forward(budget, min_gain)
        self._select_backward(budget, min_gain)
        tried: list[int] = []
        for _ in range(hp.MAX_SELECTION_SWAPS):
            previous_gain = self.gain
            self._candidates.n_correlated[tried] += 1  # a conflict hides them from the search
            index = self._find_best(budget.conditions, min_gain)
            self._candidates.n_correlated[tried] -= 1
            if index is None:
                break
            tried.append(index)
            self._flip(index)
            flipped = [index]
            flipped += self._select_backward(budget, min_gain, protected_index=index)
            flipped += self.select_forward(budget, min_gain)
            flipped += self._select_backward(budget, min_gain)
            if self.gain <= previous_gain:
                for flipped_index in reversed(flipped):
                    self._flip(flipped_index)
