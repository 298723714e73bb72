"""Selecting the columns that fit `max_features` and `max_cost`, by recursive elimination."""

import numpy as np

from ..._backend.term_rows import CategoryBuffer
from . import hyperparameters as hp
from .binned_model import count_conditions, get_condition_columns
from .boosting import BoostingRun, FitContext
from .config import FeatureBudget
from .subsampling import TrainingSubsample


def _estimate_importances(
    context: FitContext, subsample: TrainingSubsample, columns: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """Return the variance of the scores that each column contributes in a short pilot run.

    The run favours cheap columns and those in use, so one of two redundant columns gets it all.
    """
    params = context.boosting_params._replace(feature_fraction=1.0, min_gain_ratio=1.3)
    sample_weight = subsample.sample_weight
    run = BoostingRun(context._replace(boosting_params=params), 0, subsample, sample_weight)
    costs = np.maximum(costs, 0.1 * costs.mean())
    run.searcher.gain_multipliers[columns] = hp.UNUSED_COLUMN_GAIN * np.sqrt(costs.min() / costs)
    iterations = min(hp.PILOT_ITERATIONS + 2 * len(columns), 400, 5 + sample_weight.sum() / 10)
    history = run.advance_to(int(iterations), columns)
    values = subsample.rows.evaluate_terms(history.terms, CategoryBuffer(history.category_bins))
    fractions = sample_weight / sample_weight.sum()
    variances = (values * values) @ fractions - (values @ fractions) ** 2
    sizes = count_conditions(history.terms)
    per_condition = (history.coefficients[:, 0] ** 2).sum(axis=1) * variances / np.maximum(sizes, 1)
    used_columns = get_condition_columns(history.terms)
    return np.bincount(used_columns, per_condition.repeat(sizes), columns[-1] + 1)[columns]


def select_affordable_columns(
    budget: FeatureBudget,
    context: FitContext,
    subsample: TrainingSubsample,
    columns: np.ndarray,
    column_inputs: np.ndarray,
) -> np.ndarray:
    """Drop some inputs after each pilot run until the rest fit, and return their `columns`.

    `column_inputs` (all columns, 2) has each column's two inputs, or its only one twice.
    """
    max_cost = budget.max_cost * (1 + 1e-12)  # so that 0.1 and 0.2 fit 0.3
    columns = columns[(budget.costs[column_inputs[columns]] <= max_cost).all(axis=1)]
    while True:
        # Inputs follow the order of their columns, which does not depend on the user's order.
        inputs = np.array(list(dict.fromkeys(column_inputs[columns].ravel().tolist())), np.intp)
        order = np.argsort(inputs)
        input_indices = order[inputs.searchsorted(column_inputs[columns], sorter=order)]
        costs = budget.costs[inputs]
        exceeds_count = len(costs) > budget.max_features
        exceeds_cost = costs.sum() > max_cost
        if not exceeds_count and not exceeds_cost:
            return columns
        # The fraction of the exceeded budgets that each column takes.
        normalized_costs = costs * exceeds_cost / max(max_cost, 1e-300)
        normalized_costs += exceeds_count / budget.max_features
        column_costs = normalized_costs[input_indices].mean(axis=1)
        column_importances = _estimate_importances(context, subsample, columns, column_costs)
        importances = np.bincount(input_indices.ravel(), column_importances.repeat(2) / 2)
        by_ratio = np.lexsort((costs, -(importances + 1e-9) / np.maximum(normalized_costs, 1e-100)))
        by_importance = np.argsort(-importances, kind="stable")
        packings = [
            _pack_greedily(order, costs, budget.max_features, max_cost)
            for order in (by_ratio, by_importance)
        ]
        packed = max(packings, key=lambda indices: importances[indices].sum())
        reserves = by_ratio[~np.isin(by_ratio, packed) & (importances[by_ratio] > 0)]
        keep_count = min(
            int(hp.PILOT_KEEP_FRACTION * len(costs)), len(costs) - 1, 4 * len(packed) + 20
        )
        reserves = reserves[: max(keep_count - len(packed), 0)]
        columns = columns[np.isin(input_indices, np.concatenate([packed, reserves])).all(axis=1)]


def _pack_greedily(
    order: np.ndarray, costs: np.ndarray, max_features: float, max_cost: float
) -> np.ndarray:
    """Return the indices in `order` that fit the limits when they are taken in that order."""
    selected: list[int] = []
    for index in order.tolist():
        if len(selected) >= max_features:
            break
        if costs[index] <= max_cost:
            selected.append(index)
            max_cost -= costs[index]
    return np.array(selected, np.intp)
