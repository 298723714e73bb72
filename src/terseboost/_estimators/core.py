"""The internals of every estimator: reading the arguments of `fit`, and computing scores."""

import copy
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from .._communicator import SINGLE_PROCESS, Communicator
from .._data.column_checks import warn_of_leakage
from .._data.dataset import Dataset
from .._data.inputs import (
    InputData,
    match_columns,
    read_table,
    read_training_table,
    restore_categories,
)
from .._data.partitioning import Partitioning, is_dask
from .._data.schema import Outputs, Schema
from .._data.table import Table
from .._data.targets import (
    Target,
    read_groups,
    read_sample_weight,
)
from .._distributed.lazy import make_empty_input, map_rows
from .._losses.functions import LOSS_FUNCTIONS
from .._model.link import (
    compute_predictions,
)
from .._model.model import Model
from .._model.terms import CONDITIONAL_KINDS
from .._threads import Threads
from .._training.count_tables import is_count_table, split_counts
from .._training.validation import find_fold_groups
from .fit_inputs import FitInputs, check_validation_arguments
from .method_wrappers import use_default_error_state, wrap_public_methods
from .parameters import ParameterConstraint, check_parameters

_LOG_LINK_LOSSES = [loss.name for loss in LOSS_FUNCTIONS if loss.link == "log"]


@use_default_error_state
def _transform_rows(
    estimator: "EstimatorCore", transform: Callable[[Any, np.ndarray], np.ndarray], rows: Any
) -> np.ndarray:
    """Score one partition. The decorator holds a ContextVar, so Dask must pickle this by name."""
    return transform(estimator, estimator._compute_scores(rows))


class EstimatorCore(BaseEstimator):
    # In addition to the shared constraints.
    _param_constraints: ClassVar[Mapping[str, ParameterConstraint]] = {}
    # The fitted attributes in the model file.
    _saved_attributes: ClassVar[Mapping[str, ParameterConstraint]] = {}
    _term_kinds: ClassVar[Sequence[str]] = CONDITIONAL_KINDS
    _saves_unread_categories: ClassVar[bool] = False
    _uses_category_order: ClassVar[bool] = True  # whether ordered categoricals are ordinal

    model_: Model
    categorical_features: Any
    cv: Any
    n_jobs: int | None
    random_state: Any
    warm_start: bool

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if cls.__module__.startswith(f"{__package__}."):  # a user's subclass keeps its methods
            wrap_public_methods(cls)
        super().__init_subclass__(**kwargs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _find_outputs(self, target: Target) -> Outputs:
        """Return the task and the classes or output columns of `target`."""
        raise NotImplementedError

    def _make_dataset(
        self,
        table: Table,
        target: Target,
        weights: np.ndarray,
        partitioning: Partitioning,
        outputs: Outputs,
    ) -> Dataset:
        """Encode `target`, and combine it with the features and the weights."""
        raise NotImplementedError

    def _annotate_outputs(self, outputs: Outputs, y: Any, data: Dataset) -> Outputs:
        """Return `outputs` with what depends on the parameters, such as the positive class."""
        return outputs

    @property
    def _warm_start_model(self) -> Model | None:
        """The model that `fit` continues from, or None."""
        return getattr(self, "model_", None) if self.warm_start else None

    @property
    def _needs_validation(self) -> bool:
        """Whether `fit` needs validation data."""
        return bool(getattr(self, "early_stopping", True))

    def _read_fit_inputs(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        X_val: Any,
        y_val: Any,
        groups: Any = None,
        sample_weight_val: Any = None,
    ) -> FitInputs:
        """Validate the parameters, encode the arguments of `fit`, and drop rows with weight 0."""
        check_parameters(self.get_params(deep=False), self._param_constraints)
        check_validation_arguments(X_val, y_val, sample_weight_val)
        source = InputData(X)
        input_partitioning = source.partitioning
        target = Target(y, source.n_rows, "y", input_partitioning)
        weights = read_sample_weight(sample_weight, source.n_rows, input_partitioning)
        row_indices = None
        if input_partitioning.communicator.any(not weights.all()):
            row_indices = np.flatnonzero(weights)
        target.select_rows(row_indices)

        initial_model = self._warm_start_model
        if initial_model is None:
            outputs = self._find_outputs(target)
            table = read_training_table(
                source, self.categorical_features, row_indices, self._uses_category_order
            )
        else:
            outputs = initial_model.outputs
            schema = restore_categories(source, initial_model.schema, type(self).__name__)
            table = read_table(source, schema, type(self).__name__)
            if row_indices is not None:
                table = table.take(row_indices)
        partitioning = input_partitioning
        if row_indices is not None:
            weights = weights[row_indices]
            partitioning = input_partitioning.take(row_indices)
        data = self._make_dataset(table, target, weights, partitioning, outputs)
        data = self._describe_weights(data, sample_weight)
        outputs = self._annotate_outputs(outputs, y, data)
        warn_of_leakage(data, outputs)

        validation = None
        if X_val is not None:
            validation = self._read_labelled_data(
                X_val, y_val, sample_weight_val, "y_val", table.schema, outputs
            )
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        has_user_splits = not isinstance(self.cv, int | np.integer | None)
        fold_positions = None
        if data.has_counts and self._needs_validation and not has_user_splits:
            data, source_rows, fold_positions = split_counts(data, seed)
            row_indices = source_rows if row_indices is None else row_indices[source_rows]
        group_keys = None
        if groups is not None:
            group_keys = read_groups(groups, source.n_rows, row_indices, input_partitioning)
        makes_folds = self._needs_validation and validation is None and not has_user_splits
        return FitInputs(
            data=data,
            outputs=outputs,
            validation=validation,
            seed=seed,
            kept_row_indices=row_indices,
            input_partitioning=input_partitioning,
            groups=groups,
            fold_groups=find_fold_groups(data, group_keys, makes_folds, fold_positions),
        )

    def _warn_if_empty(self, remedy: str, communicator: Communicator = SINGLE_PROCESS) -> None:
        """Warn if the model has no terms. `remedy` names the parameters to change."""
        if not self.model_.terms:
            communicator.warn(
                f"The fitted {type(self).__name__} has no terms, so it predicts a constant: "
                f"no feature reduced the loss. {remedy}",
                UserWarning,
            )

    def _describe_weights(self, data: Dataset, sample_weight: Any) -> Dataset:
        """Set `has_counts`, and the `weight_scale` that restores the user's `sample_weight`."""
        if sample_weight is not None:
            local_maxima = (
                np.asarray(sample_weight, float).max(initial=0),
                data.weights.max(initial=0),
            )
            user_maximum, maximum = data.communicator.max(np.array(local_maxima)).tolist()
            data = replace(data, weight_scale=user_maximum / maximum)
        weights_are_exposures = getattr(self, "loss", None) in _LOG_LINK_LOSSES
        return replace(data, has_counts=is_count_table(data, weights_are_exposures))

    def _read_labelled_data(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        y_name: str,
        schema: Schema,
        outputs: Outputs,
        inputs: Collection[int] | None = None,
    ) -> Dataset:
        """Encode X and y with an existing `schema` and `outputs`. `y_name` appears in errors.

        If `inputs` is given, only those columns of X are read.
        """
        source = InputData(X)
        if (
            inputs is not None
        ):  # a loaded model lacks the categories of columns that it did not read
            schema = restore_categories(source, schema, type(self).__name__, inputs)
        table = read_table(source, schema, type(self).__name__, inputs=inputs)
        partitioning = source.partitioning
        target = Target(y, table.n_rows, y_name, partitioning)
        target.select_rows(None)
        weight_name = "sample_weight_val" if y_name == "y_val" else "sample_weight"
        weights = read_sample_weight(sample_weight, table.n_rows, partitioning, weight_name)
        data = self._make_dataset(table, target, weights, partitioning, outputs)
        if sample_weight is None:
            return data
        return self._describe_weights(data.take(np.flatnonzero(weights)), sample_weight)

    def _is_compatible_model(self, model: Model) -> bool:
        """Return whether a loaded model matches this estimator and its fitted attributes."""
        matches_task = (model.outputs.task == "regression") == (not is_classifier(self))
        matches_task &= model.baseline_hazard is None
        return matches_task and all(term.kind in self._term_kinds for term in model.terms)

    def _set_model(self, model: Model) -> None:
        """Set `model_` and the scikit-learn attributes that derive from it."""
        self.model_ = model
        self.n_features_in_ = model.schema.n_inputs
        self.__dict__.pop("feature_names_in_", None)
        if model.schema.names is not None:
            self.feature_names_in_ = np.array(model.schema.names, object)

    @property
    def _fitted_model(self) -> Model:
        """`model_`, or NotFittedError before `fit`."""
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    def _read_features(self, X: Any) -> Table:
        return self._fitted_model.read_input(X, type(self).__name__)

    def _compute_scores(self, X: Any) -> np.ndarray:
        if (scores := self._fitted_model.try_score_small_batch(X)) is not None:
            return scores
        with Threads(self.n_jobs) as threads:
            return self._fitted_model.compute_scores(self._read_features(X), threads)

    def _to_predictions(self, scores: np.ndarray) -> np.ndarray:
        return compute_predictions(scores, self.model_.link, self.model_.outputs)

    def _apply_to_scores(self, X: Any, transform: Callable[[Any, np.ndarray], np.ndarray]) -> Any:
        """Return `transform(self, scores of X)`; lazily by partition for a Dask collection."""
        if type(X) is np.ndarray or not is_dask(X):
            return transform(self, self._compute_scores(X))
        model = self._fitted_model
        snapshot = copy.copy(self)  # a later fit must not change the lazy result
        snapshot.__dict__.update(n_jobs=1, _curve_models=None)
        match_columns(make_empty_input(X), model.schema, type(self).__name__, model.input_features)
        empty_result = transform(snapshot, model.make_initial_scores(0))
        return map_rows(functools.partial(_transform_rows, snapshot, transform), X, empty_result)
