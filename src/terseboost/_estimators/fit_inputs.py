"""The validated and encoded arguments of `fit`, and their cross-validation folds."""

from typing import Any, NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._data.partitioning import Partitioning
from .._data.schema import Outputs
from .._training.validation import (
    Fold,
    FoldGroups,
    count_required_folds,
    make_shuffled_folds,
    make_user_folds,
)


def check_validation_arguments(X_val: Any, y_val: Any, sample_weight_val: Any) -> None:
    """Raise ValueError if the validation arguments of `fit` are incomplete."""
    if (X_val is None) != (y_val is None):
        raise ValueError("X_val and y_val must be passed together. Pass both or neither.")
    if X_val is None and sample_weight_val is not None:
        raise ValueError("sample_weight_val weights the rows of X_val. Pass X_val and y_val too.")


class FitInputs(NamedTuple):
    data: Dataset  # the rows with a positive sample weight
    outputs: Outputs
    validation: Dataset | None  # X_val and y_val
    seed: int
    kept_row_indices: np.ndarray | None  # the input row behind each row of `data`; None means all
    input_partitioning: Partitioning  # of all input rows, including those with weight 0
    groups: Any  # as passed to `fit`
    fold_groups: FoldGroups  # sets of rows that must stay in one fold

    @property
    def duplication_factor(self) -> float:
        """The mean number of occurrences of a distinct row.

        It is 1 unless the fit makes its own folds and duplicates exceed their expected number.
        """
        return self.fold_groups.duplication_factor

    @property
    def design_effect(self) -> float:
        """The most by which dependence within `groups` can multiply the variance of a mean.

        That is the number of distinct rows for each group, and 1 without `groups`.
        """
        if self.groups is None:
            return 1.0
        distinct_row_count = self.data.partitioning.n_rows / self.duplication_factor
        return max(distinct_row_count / float(self.fold_groups.group_counts.sum()), 1.0)

    def make_folds(self, cv: Any) -> list[Fold]:
        """Return the folds of `cv`. An integer gives shuffled folds that split no fold group."""
        if isinstance(cv, int | np.integer):
            return make_shuffled_folds(self.data, self.fold_groups, 1 / int(cv), int(cv), self.seed)
        return make_user_folds(
            cv,
            self.data,
            self.fold_groups,
            self.groups,
            self.kept_row_indices,
            self.input_partitioning,
        )

    def count_required_folds(self, n_folds: int, min_validation_rows: int) -> int:
        """Return how many of `n_folds` hold out `min_validation_rows` and enough of each class."""
        return count_required_folds(
            self.fold_groups, n_folds, min_validation_rows, self.outputs.count
        )

    def make_validation_folds(
        self, cv: Any, validation_fraction: float, min_validation_rows: int
    ) -> list[Fold]:
        """Return the folds of `cv` or, if it is None, just enough for `min_validation_rows`."""
        if cv is not None:
            return self.make_folds(cv)
        n_folds = self.count_required_folds(
            int(1 / validation_fraction + 1e-9), min_validation_rows
        )
        return make_shuffled_folds(
            self.data, self.fold_groups, validation_fraction, n_folds, self.seed
        )
