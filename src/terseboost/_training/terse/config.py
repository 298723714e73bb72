"""The settings of one fit, as the estimator derives them from its parameters."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._backend.term_constraints import TermConstraints
from ..._data.dataset import Dataset
from ..validation import Fold
from .hyperparameters import READABLE_CONDITIONS, READABLE_TERMS, Hyperparameters


class SizeBudget(NamedTuple):
    """Upper limits on a model's terms and conditions."""

    terms: float = math.inf
    conditions: float = math.inf

    @property
    def approximate_conditions(self) -> float:
        """The conditions that both limits allow, at three conditions for each term."""
        return min(self.conditions, 3 * self.terms)

    def allows(self, term_count: int, condition_count: int) -> bool:
        return term_count <= self.terms and condition_count <= self.conditions

    def scale(self, multiple: float, slack: float) -> "SizeBudget":
        """Return the budget with each limit replaced by `limit * multiple + slack`."""
        return SizeBudget(self.terms * multiple + slack, self.conditions * multiple + slack)


def is_readable(term_count: float, condition_count: float) -> bool:
    """Return whether a model of this size is small enough to be read by a person."""
    return term_count <= READABLE_TERMS or condition_count <= READABLE_CONDITIONS


class FeatureBudget(NamedTuple):
    max_features: float
    costs: np.ndarray  # of each feature
    max_cost: float


class FitConfig(NamedTuple):
    constraints: TermConstraints
    budget: SizeBudget
    feature_budget: FeatureBudget | None
    max_effects: int | None
    interaction_sets: list[np.ndarray] | None  # of features; each term lies within one
    prefers_simple_terms: bool
    min_samples_leaf: int | None  # None is "auto"
    ramps: bool
    monotone_signs: np.ndarray  # -1, 0 or 1 for each feature
    max_bins: int | None
    bin_edges: dict[int, np.ndarray]  # by feature
    only_products: bool
    hyperparameters: Hyperparameters
    seed: int
    redundant_inputs: tuple[int, ...]  # dates that only their calendar parts should stand for
    design_effect: float = 1.0  # multiplies variances in tests on rows that are not independent


class ValidationPlan(NamedTuple):
    """The teacher's boosting runs, and the rows that stop them."""

    folds: Sequence[Fold | None]  # one for each run; a run with None trains on all rows
    ensemble_size: int  # the first runs form the teacher; any others only validate
    validation_data: Dataset | None
    early_stopping: bool
