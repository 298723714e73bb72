"""Proportional hazards models from the Terse trainer.

Given the cumulative baseline hazard H, Cox's partial likelihood is a Poisson loss on the event
indicators with the offset log H(time). So a fit alternates between estimating H and boosting.
"""

import copy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from .._data.dataset import Dataset
from .._data.offset import split_offset
from .._data.partitioning import Partitioning
from .._data.schema import Outputs, Schema
from .._data.table import Table
from .._data.targets import Target, read_sample_weight
from .._distributed.lazy import compute_dask_collections
from .._inspection.survival_metrics import compute_concordance_index, read_survival_target
from .._losses.hazard import estimate_cumulative_hazard
from .._model.link import Link
from .._model.model import Model
from .._model.survival import BaselineHazard
from .._threads import Threads
from .._training.terse.fit import SizeCurve
from .fit_inputs import FitInputs
from .parameters import ParameterConstraint
from .session import Session
from .terse import SHARED_CONSTRAINTS
from .terse_base import TerseEstimator

_PILOT_FITS = 2
_REFIT_ROUNDS = 3
_MIN_HAZARD_RATIO = 1e-3  # to H at the first event, for a row that is censored before it


def _stack_target(y: Any, name: str) -> np.ndarray | None:
    """Return a survival target as the columns (event, time)."""
    if y is None:
        return None
    return np.column_stack(read_survival_target(y, len(y), name)).astype(float)


def _estimate_hazard(data: Dataset, scores: np.ndarray) -> BaselineHazard:
    """`scores` are (rows,), without `data.offset`."""
    event, time = data.y.T
    if not data.communicator.any(event.any()):
        raise ValueError(
            "y has no events: every row with a positive weight is censored. A survival model "
            "needs rows whose event is True or 1."
        )
    scores = scores if data.offset is None else scores + data.offset
    return BaselineHazard(
        *estimate_cumulative_hazard(event, time, data.weights, scores, data.communicator)
    )


def _center_and_add_hazard(model: Model, data: Dataset, threads: Threads) -> Model:
    """Return the model with scores that average 0 on `data`, and the matching baseline hazard."""
    scores = model.compute_scores(data.table, threads)[:, 0]
    score_sum, total_weight = data.communicator.sum_each(scores @ data.weights, data.weights.sum())
    mean = round(score_sum / total_weight, 9)
    return replace(
        model,
        intercept=model.intercept - mean,
        link=Link("identity"),
        baseline_hazard=_estimate_hazard(data, scores - mean),
    )


class TerseSurvival(TerseEstimator):
    """A small proportional hazards model. Its score is the log hazard ratio to an average row.

    y is a frame with the columns `event` and `time`, or scikit-survival's structured array.
    `event` is True where the event occurred at `time`, and False where the row is censored then.
    Tied times follow Breslow's method. The parameters and attributes are those of
    `TerseClassifier`, apart from `loss`, `class_weight` and `pos_label`. A monotone constraint of
    1 means that the hazard never falls. The loss of `size_curve_` is the half Poisson deviance of
    the events against their expected numbers.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(2, size=(400, 1))
    >>> time = rng.exponential(np.where(X[:, 0], 1, 4))
    >>> y = np.rec.fromarrays([time < 5, time.clip(max=5)], names="event,time")
    >>> model = TerseSurvival().fit(X, y)
    >>> model.predict_survival_function([[0], [1]], times=[1]).round(1).tolist()
    [[0.8], [0.4]]
    """

    _param_constraints: ClassVar[dict[str, ParameterConstraint]] = SHARED_CONSTRAINTS
    loss = "poisson"

    def __init__(
        self,
        *,
        max_effects: int | None = None,
        max_terms: int | None = None,
        max_conditions: int | None = None,
        max_factors: int | None = None,
        max_features: int | None = None,
        feature_costs: Any = None,
        max_cost: float | None = None,
        form: str = "auto",
        ramps: bool = True,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        min_samples_leaf: int | str = "auto",
        derived_features: Any = "auto",
        special_values: Any = None,
        bin_edges: Any = None,
        offset_feature: str | int | None = None,
        effort: str = "full",
        alpha: float | str = "auto",
        penalty: str = "l1/l2",
        early_stopping: bool = True,
        cv: Any = None,
        categorical_features: Any = None,
        max_bins: int | None = 255,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool | int = False,
    ) -> None:
        self.max_effects = max_effects
        self.max_terms = max_terms
        self.max_conditions = max_conditions
        self.max_factors = max_factors
        self.max_features = max_features
        self.feature_costs = feature_costs
        self.max_cost = max_cost
        self.form = form
        self.ramps = ramps
        self.monotonic_cst = monotonic_cst
        self.interaction_cst = interaction_cst
        self.min_samples_leaf = min_samples_leaf
        self.derived_features = derived_features
        self.special_values = special_values
        self.bin_edges = bin_edges
        self.offset_feature = offset_feature
        self.effort = effort
        self.alpha = alpha
        self.penalty = penalty
        self.early_stopping = early_stopping
        self.cv = cv
        self.categorical_features = categorical_features
        self.max_bins = max_bins
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _find_outputs(self, target: Target) -> Outputs:
        return Outputs("regression", 1, np.zeros(0))

    def _make_dataset(
        self,
        table: Table,
        target: Target,
        weights: np.ndarray,
        partitioning: Partitioning,
        outputs: Outputs,
    ) -> Dataset:
        return Dataset(table, target.values, weights, partitioning)

    def _read_fit_inputs(self, X: Any, y: Any, *arguments: Any, **options: Any) -> FitInputs:
        return super()._read_fit_inputs(X, _stack_target(y, "y"), *arguments, **options)

    def _read_labelled_data(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        y_name: str,
        schema: Schema,
        outputs: Outputs,
        inputs: Any = None,
    ) -> Dataset:
        y = _stack_target(y, y_name)
        return super()._read_labelled_data(X, y, sample_weight, y_name, schema, outputs, inputs)

    def _is_compatible_model(self, model: Model) -> bool:
        has_known_terms = all(term.kind in self._term_kinds for term in model.terms)
        return has_known_terms and model.baseline_hazard is not None

    def _prepare_rows(self, data: Dataset, offset_feature: int | None, name: str | None) -> Dataset:
        """Return the Poisson problem under the current estimate of the hazard."""
        data = split_offset(data.normalize_weights(), offset_feature)
        event, time = data.y.T
        floor = _MIN_HAZARD_RATIO * self._hazard.cumulative_hazard[0]
        offset = np.log(np.maximum(self._hazard.evaluate(time), floor))
        offset = offset if data.offset is None else offset + data.offset
        return replace(data, y=event[:, None], offset=offset)

    def _fit_inputs(self, inputs: FitInputs, session: Session) -> None:
        """Quick pilot fits estimate the hazard, starting from that of the model without terms."""
        data = split_offset(inputs.data, self._parse_offset_feature(inputs))
        self._hazard = _estimate_hazard(data, np.zeros(data.n_rows))
        for _ in range(_PILOT_FITS):
            pilot = copy.copy(self).set_params(effort="quick", warm_start=False, alpha="auto")
            TerseEstimator._fit_inputs(pilot, inputs, Session(session.threads, lambda *_: None))
            self._hazard = pilot.model_.baseline_hazard or self._hazard
        super()._fit_inputs(inputs, session)

    def _store_fit_results(
        self, curve: SizeCurve, data: Dataset, threads: Threads, checkpoint: dict[str, Any] | None
    ) -> None:
        models = [_center_and_add_hazard(model, data, threads) for model in curve.models]
        super()._store_fit_results(curve._replace(models=models), data, threads, checkpoint)

    def _correct_model(self, model: Model, data: Dataset, threads: Threads) -> Model:
        rows = split_offset(data, model.offset_feature)
        worker = copy.copy(self)
        model = _center_and_add_hazard(model, rows, threads)
        for _ in range(_REFIT_ROUNDS):
            worker._hazard = model.baseline_hazard or self._hazard
            model = TerseEstimator._correct_model(worker, model, data, threads)
            model = _center_and_add_hazard(model, rows, threads)
        return model

    def predict(self, X: Any) -> Any:
        """Return each row's log hazard ratio. A higher value means an earlier event."""
        return self._apply_to_scores(X, TerseEstimator._to_predictions)

    def predict_survival_function(self, X: Any, times: Any) -> Any:
        """Return the probability of no event up to each of `times`, as (rows, times).

        It stays constant after the last event in training.
        """
        hazard = self._fitted_model.baseline_hazard
        time_array = np.atleast_1d(np.asarray(times, float))
        if hazard is None or time_array.ndim != 1 or not (time_array >= 0).all():
            raise ValueError(f"times must be a list of numbers of at least 0, but it is {times!r}.")
        return self._apply_to_scores(
            X, lambda _, scores: hazard.compute_survival(scores[:, 0], time_array)
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return Harrell's concordance index: 0.5 for a random order, and 1 for a perfect one."""
        y, risk, sample_weight = compute_dask_collections(y, self.predict(X), sample_weight)
        target = read_survival_target(y, len(risk))
        weights = read_sample_weight(
            sample_weight, len(risk), Partitioning.from_row_count(len(risk))
        )
        concordance = compute_concordance_index(target, risk, weights)
        if concordance is None:
            raise ValueError("y has no pair of rows in which one event precedes the other's time.")
        return concordance
