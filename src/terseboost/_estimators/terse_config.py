"""From a Terse estimator's parameters to the trainer's configuration and validation plan."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._backend.term_constraints import TermConstraints
from .._data.dataset import Dataset
from .._data.derived import add_derived_features, apply_special_values
from .._data.feature_parameters import parse_bin_edges, parse_special_values
from .._data.inputs import find_features, read_per_feature_values
from .._data.schema import Outputs, Schema
from .._threads import Threads
from .._training.derived.parameters import extend_monotone_signs, parse_derived_kinds
from .._training.derived.search import find_derived_features
from .._training.terse.config import FeatureBudget, FitConfig, SizeBudget, ValidationPlan
from .._training.terse.hyperparameters import (
    EFFECT_RIDGE_RATIO,
    EFFECT_STAGES,
    FULL,
    MIN_QUANTILE_VALIDATION_ROWS,
    MIN_VALIDATION_ROWS,
    MULTICLASS_OVERRUN_RATIO,
    QUICK,
    Hyperparameters,
)
from .._training.terse.monotone import parse_monotone_signs
from .fit_inputs import FitInputs

_DEFAULT_MAX_FACTORS = 6
_MAX_FACTORS = 16  # the search tries no more, whatever the user allows
_MAX_VARIABLES = {"no_interactions": 1, "pairwise": 2}


def _parse_interaction_sets(interaction_cst: Any, schema: Schema) -> list[np.ndarray] | None:
    """Return the sets of features. As in scikit-learn, those in no set form one more."""
    if interaction_cst is None or isinstance(interaction_cst, str):
        return None
    sets = []
    for group in interaction_cst:
        if isinstance(group, str) or not np.iterable(group):
            raise ValueError(
                "interaction_cst must hold sets of features, such as [{0, 1}, {'age', 'bmi'}], "
                f"but it holds {group!r}."
            )
        features = find_features(list(group), schema.names, schema.n_inputs, "interaction_cst")
        sets.append(np.array(features, np.intp))
    listed = np.concatenate([np.zeros(0, np.intp), *sets])
    return [*sets, np.setdiff1d(np.arange(schema.n_inputs), listed)]


def _create_feature_budget(estimator: Any, schema: Schema) -> FeatureBudget | None:
    costs = read_per_feature_values(estimator.feature_costs, schema, "feature_costs")
    if costs is not None and estimator.max_cost is None:
        raise ValueError("feature_costs has no effect alone. Set max_cost too.")
    if estimator.max_features is None and estimator.max_cost is None:
        return None
    return FeatureBudget(
        max_features=estimator.max_features or math.inf,
        costs=np.ones(schema.n_inputs) if costs is None else costs,
        max_cost=math.inf if estimator.max_cost is None else estimator.max_cost,
    )


def get_monotone_signs(estimator: Any, schema: Schema, outputs: Outputs) -> np.ndarray:
    """Return the score's required slope in each feature of `schema`, derived ones included."""
    signs = parse_monotone_signs(estimator.monotonic_cst, schema, outputs, estimator.form)
    return extend_monotone_signs(signs, schema)


def add_feature_columns(
    estimator: Any, data: Dataset, outputs: Outputs, offset_feature: int | None, threads: Threads
) -> tuple[Dataset, tuple[int, ...]]:
    """Add columns for special values and derived features. Also return the inputs they replace."""
    schema = data.table.schema
    special_values = parse_special_values(estimator.special_values, schema)
    fixed_features = set(parse_bin_edges(estimator.bin_edges, schema))
    if offset_feature in fixed_features | special_values.keys():
        raise ValueError(
            f"offset_feature={estimator.offset_feature!r} is added to the score as it is, so it "
            "cannot be in special_values or bin_edges."
        )
    data = replace(data, table=apply_special_values(data.table, special_values, data.communicator))
    interaction_sets = _parse_interaction_sets(estimator.interaction_cst, schema)
    # These limits promise how many of the user's columns a term joins.
    limits_terms = estimator.max_factors == 1 or isinstance(estimator.interaction_cst, str)
    is_unaffordable = estimator.max_conditions == 1  # a feature of two inputs costs a second one
    if is_unaffordable or (limits_terms and isinstance(estimator.derived_features, str)):
        interaction_sets = []
    derived, redundant_inputs = find_derived_features(
        data,
        outputs,
        estimator.loss,
        parse_derived_kinds(estimator.derived_features),
        get_monotone_signs(estimator, data.table.schema, outputs),
        excluded_inputs=fixed_features
        | ({offset_feature} if offset_feature is not None else set()),
        interaction_sets=interaction_sets and [group.tolist() for group in interaction_sets],
        is_quick=estimator.effort == "quick",
        threads=threads,
    )
    table = add_derived_features(data.table, derived, data.communicator)
    return replace(data, table=table), redundant_inputs


def create_config(
    estimator: Any, schema: Schema, outputs: Outputs, seed: int, redundant_inputs: tuple[int, ...]
) -> FitConfig:
    form = estimator.form
    max_factors = int(min(estimator.max_factors or _DEFAULT_MAX_FACTORS, _MAX_FACTORS))
    constraints = TermConstraints(
        max_rule_length=1 if form == "product" else max_factors,
        max_product_length=1 if form == "rule" else max_factors,
    )
    if isinstance(estimator.interaction_cst, str):
        constraints = constraints._replace(max_variables=_MAX_VARIABLES[estimator.interaction_cst])
    hyperparameters = QUICK if estimator.effort == "quick" else FULL
    if outputs.task == "multiclass":
        hyperparameters = hyperparameters._replace(
            overrun_ratio=MULTICLASS_OVERRUN_RATIO, constant_penalty_iterations=math.inf
        )
    if estimator.max_effects is not None:
        hyperparameters = hyperparameters._replace(
            stages=EFFECT_STAGES, student_ridge_ratio=EFFECT_RIDGE_RATIO
        )
    is_leaf_size_automatic = isinstance(estimator.min_samples_leaf, str)
    return FitConfig(
        constraints=constraints,
        budget=SizeBudget(estimator.max_terms or math.inf, estimator.max_conditions or math.inf),
        feature_budget=_create_feature_budget(estimator, schema),
        max_effects=estimator.max_effects,
        interaction_sets=_parse_interaction_sets(estimator.interaction_cst, schema),
        prefers_simple_terms=form == "auto" and max_factors > 1,
        min_samples_leaf=None if is_leaf_size_automatic else int(estimator.min_samples_leaf),
        ramps=bool(estimator.ramps),
        monotone_signs=get_monotone_signs(estimator, schema, outputs),
        bin_edges=parse_bin_edges(estimator.bin_edges, schema.input_schema),
        max_bins=estimator.max_bins,
        only_products=form == "product",
        hyperparameters=hyperparameters,
        seed=seed,
        redundant_inputs=redundant_inputs,
    )


def plan_validation(
    estimator: Any,
    inputs: FitInputs,
    data: Dataset,
    hyperparameters: Hyperparameters,
    needs_held_out_rows: bool,
) -> ValidationPlan:
    """By default each run holds out one fold. The user's own folds only stop the runs."""
    fold_count = hyperparameters.fold_count
    # Each output costs time, so many outputs get fewer runs.
    ensemble_rows = hyperparameters.ensemble_rows / math.sqrt(inputs.outputs.count)

    def make_default_folds() -> list[Any]:
        row_count = int(ensemble_rows // fold_count)
        run_count = inputs.count_required_folds(fold_count, row_count)
        fraction = MIN_VALIDATION_ROWS / inputs.fold_groups.group_counts.sum()
        run_count = min(run_count, max(hyperparameters.max_runs, math.ceil(fold_count * fraction)))
        if needs_held_out_rows:
            quantile_runs = inputs.count_required_folds(fold_count, MIN_QUANTILE_VALIDATION_ROWS)
            run_count = max(run_count, quantile_runs)
        return inputs.make_folds(fold_count)[: max(run_count, hyperparameters.min_runs)]

    stops_early = estimator.early_stopping
    uses_default_folds = stops_early and inputs.validation is None and estimator.cv is None
    if uses_default_folds and (folds := make_default_folds()):
        return ValidationPlan(folds, len(folds), None, early_stopping=True)
    run_count = math.ceil(ensemble_rows / data.communicator.sum(data.weights.sum()))
    run_count = max(min(run_count, fold_count // 2), hyperparameters.min_runs)
    full_runs = [None] * run_count
    if not stops_early:
        folds = make_default_folds() if needs_held_out_rows else []
        return ValidationPlan([*full_runs, *folds], run_count, None, early_stopping=False)
    if inputs.validation is not None:
        return ValidationPlan(full_runs, run_count, inputs.validation, early_stopping=True)
    folds = [] if estimator.cv is None else inputs.make_folds(estimator.cv)
    return ValidationPlan([*full_runs, *folds], run_count, None, early_stopping=bool(folds))
