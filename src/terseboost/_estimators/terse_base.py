"""Fitting the Terse estimators."""

import copy
import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from .._data.dataset import Dataset
from .._data.derived import complete_table
from .._data.offset import parse_offset_feature, split_offset
from .._data.partitioning import is_dask
from .._data.schema import Outputs
from .._model.model import Model
from .._threads import Threads, limit_blas_threads
from .._training.outliers import clip_outliers
from .._training.reference import add_reference_statistics, add_reference_statistics_to_models
from .._training.statistics import attach_statistics_to_models, attach_training_statistics
from .._training.terse.compiling import compile_in_parallel
from .._training.terse.config import SizeBudget
from .._training.terse.fit import SizeCurve, TerseTrainer, prepare_data
from .._training.terse.objectives import Objective, create_objective, get_objective_class
from .._training.terse.refit import refit_weights
from .distributed import fit_on_cluster
from .editing import EditableEstimator
from .fit_inputs import FitInputs
from .losses import make_link, resolve_loss_parameter
from .parameters import NONE, ParameterConstraint, check_parameters, make_integer_constraint
from .serialization import NUMBER, make_array_dict_constraint, to_json_value
from .session import Session, open_fit_session
from .terse_config import add_feature_columns, create_config, get_monotone_signs, plan_validation

_RESUMABLE_CHANGES = ("n_jobs", "verbose", "warm_start", "cv")
_CHECKPOINT = ParameterConstraint(
    lambda value: isinstance(value, dict) and type(value.get("of")) is list, "a record of a fit"
)


class TerseEstimator(EditableEstimator):
    _saved_attributes: ClassVar[dict[str, ParameterConstraint]] = {
        "alpha_": NUMBER | NONE,
        "size_curve_": make_array_dict_constraint("terms", "conditions", "loss"),
        "unfinished_": _CHECKPOINT | NONE,
    }

    max_terms: int | None
    max_conditions: int | None
    max_factors: int | None
    max_features: int | None
    feature_costs: Any
    max_cost: float | None
    form: str
    ramps: bool
    monotonic_cst: Any
    offset_feature: Any
    effort: str
    alpha: Any
    penalty: str
    loss: str
    early_stopping: bool
    max_bins: int | None
    verbose: bool | int

    @property
    def _warm_start_model(self) -> None:
        """A fit resumes from the teacher's checkpoint, and never from a finished model."""

    @property
    def _numeric_alpha(self) -> float | None:
        return None if isinstance(self.alpha, str) else float(self.alpha)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        groups: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the model. `X_val` and `y_val` replace the rows that it would hold out.

        `sample_weight_val` weights the rows of `X_val`. Rows with the same value in `groups` stay
        in one fold.

        Ctrl-C raises KeyboardInterrupt as usual, and leaves the estimator fitted with the best
        model so far. With `warm_start=True` the next `fit` resumes, and gives the same model as
        an uninterrupted fit.
        """
        if is_dask(X):
            fit_on_cluster(self, X, y, sample_weight, X_val, y_val, groups, sample_weight_val)
            return self
        inputs = self._read_fit_inputs(X, y, sample_weight, X_val, y_val, groups, sample_weight_val)
        with (
            open_fit_session(self.n_jobs, self.verbose, "Boosting") as session,
            compile_in_parallel(session.threads),
        ):
            self._fit_inputs(inputs, session)
        self._warn_if_empty("early_stopping=False fits terms regardless.", inputs.data.communicator)
        return self

    def _parse_offset_feature(self, inputs: FitInputs) -> int | None:
        return parse_offset_feature(self.offset_feature, inputs.data.table.schema, inputs.outputs)

    def _fit_inputs(self, inputs: FitInputs, session: Session) -> None:
        threads = session.threads
        outputs = inputs.outputs
        offset_feature = self._parse_offset_feature(inputs)
        data = self._prepare_rows(inputs.data, offset_feature, "y")
        data, redundant_inputs = add_feature_columns(self, data, outputs, offset_feature, threads)
        schema = data.table.schema
        # The statistics that users read are in their own weights, such as years of exposure.
        user_data = replace(split_offset(inputs.data, offset_feature), table=data.table)
        data = replace(data, weights=data.weights / inputs.duplication_factor)
        if inputs.validation is not None:
            validation = self._prepare_rows(inputs.validation, offset_feature, None)
            table = complete_table(validation.table, schema)
            inputs = inputs._replace(validation=replace(validation, table=table))

        parameter = resolve_loss_parameter(self, data, outputs)
        if self.loss == "quantile":
            outputs = _expand_quantile_outputs(outputs, parameter)
        objective = create_objective(data, inputs.outputs, self.loss, parameter)
        self._target_scale = objective.scale
        config = create_config(self, schema, inputs.outputs, inputs.seed, redundant_inputs)
        config = config._replace(design_effect=inputs.design_effect)
        plan = plan_validation(
            self, inputs, data, config.hyperparameters, objective.needs_held_out_rows
        )
        link = objective.bound_link(make_link(self.loss, outputs), data)
        intercept = np.zeros(outputs.count)
        empty_model = Model(schema, outputs, intercept, (), link, offset_feature=offset_feature)
        prepared = prepare_data(data, objective, plan, config, threads)
        trainer = TerseTrainer(prepared, empty_model, plan, config)
        self._resume(trainer)

        def save_partial_model() -> None:
            checkpoint = {"of": self._get_fit_identity(trainer)} | trainer.create_checkpoint()
            self._store_fit_results(trainer.get_current_curve(), user_data, threads, checkpoint)

        session.save_partial_model = save_partial_model
        curve = self._finalize_weights(trainer.run(session.report), data, objective, threads)
        if inputs.validation is not None:
            curve.losses[:] = [
                objective.compute_model_loss(model, inputs.validation, threads)
                for model in curve.models
            ]
        self._store_fit_results(curve, user_data, threads, None)

    def _get_fit_identity(self, trainer: TerseTrainer) -> list[Any]:
        """Return what must be unchanged for a fit to resume."""
        parameters = [
            repr(to_json_value(value))
            for name, value in self.get_params().items()
            if name not in _RESUMABLE_CHANGES
        ]
        return [trainer.fingerprint, *parameters]

    def _resume(self, trainer: TerseTrainer) -> None:
        checkpoint = getattr(self, "unfinished_", None) if self.warm_start else None
        if not checkpoint:
            return
        if checkpoint["of"] != self._get_fit_identity(trainer):
            raise ValueError(
                "The interrupted fit had other data, validation rows or parameters, or another "
                "release of terseboost, so it cannot be resumed. Restore them, or set "
                "warm_start=False to start again."
            )
        trainer.restore_checkpoint(checkpoint)

    def _finalize_weights(
        self, curve: SizeCurve, data: Dataset, objective: Objective, threads: Threads
    ) -> SizeCurve:
        curve.models[:] = [
            replace(model, intercept=objective.calibrate_intercept(model, data, threads))
            for model in curve.models
        ]
        model = curve.models[curve.selected_index]
        if self._numeric_alpha is None:
            return curve
        model = self._solve_weights(model, data, threads)
        nonzero_terms = tuple(term for term in model.terms if term.weights.any())
        return curve.replace_selected(replace(model, terms=nonzero_terms))

    def _store_fit_results(
        self, curve: SizeCurve, data: Dataset, threads: Threads, checkpoint: dict[str, Any] | None
    ) -> None:
        described_terms = add_reference_statistics_to_models(
            [model.terms for model in curve.models],
            data,
            threads,
            not checkpoint,
            curve.selected_index,
        )
        described_models = [
            replace(model, terms=terms)
            for model, terms in zip(curve.models, described_terms, strict=True)
        ]
        selected_index = None if checkpoint else curve.selected_index
        self._curve_models = attach_statistics_to_models(
            described_models, data, threads, selected_index
        )
        self.size_curve_ = {
            "terms": np.array([model.size.terms for model in curve.models]),
            "conditions": np.array([model.size.conditions for model in curve.models]),
            "loss": np.array(curve.losses),
        }
        self.alpha_ = None if checkpoint else self._numeric_alpha
        self.unfinished_ = checkpoint
        self._set_model(self._curve_models[curve.selected_index])

    def _solve_weights(self, model: Model, data: Dataset, threads: Threads) -> Model:
        outputs = get_target_outputs(model)
        parameter = resolve_loss_parameter(self, data, outputs)
        signs = get_monotone_signs(self, model.schema, outputs)
        objective = create_objective(data, outputs, self.loss, parameter)
        return refit_weights(
            model, data, objective, parameter, self.penalty, self._numeric_alpha, signs, threads
        )

    def _prepare_rows(self, data: Dataset, offset_feature: int | None, name: str | None) -> Dataset:
        """Normalise the weights, split off the offset, and clip y. A warning calls y `name`."""
        data = split_offset(data.normalize_weights(), offset_feature)
        objective_class = get_objective_class(self.loss)
        if not objective_class.clips_outliers:
            return data
        return clip_outliers(data, objective_class.has_log_link, name)

    def _correct_model(self, model: Model, data: Dataset, threads: Threads) -> Model:
        rows = self._prepare_rows(data, model.offset_feature, "y")
        return self._solve_weights(model, rows, threads)

    def _refit_model(self, model: Model, X: Any, y: Any, sample_weight: Any) -> Model:
        outputs = get_target_outputs(model)
        data = self._read_labelled_data(
            X, y, sample_weight, "y", model.schema, outputs, inputs=model.input_features
        )
        model = replace(model, schema=data.table.schema)  # with any categories that it lacked
        with Threads(self.n_jobs) as threads, limit_blas_threads():
            model = self._correct_model(model, data, threads)
            model = replace(model, terms=add_reference_statistics(model.terms, data, threads))
            return attach_training_statistics(model, data, threads)

    def at_size(self, n_terms: int | None = None, *, conditions: int | None = None) -> Self:
        """Return a fitted copy with the largest model of `size_curve_` within these limits.

        A fit with `max_terms` or `max_conditions` does a little better.
        """
        model = self._fitted_model
        limits = {"n_terms": n_terms, "conditions": conditions}
        check_parameters(limits, dict.fromkeys(limits, make_integer_constraint(0) | NONE))
        if n_terms is None and conditions is None:
            raise ValueError("at_size needs n_terms or conditions.")
        if model.edits:
            raise ValueError("An edited model has one size only. Call at_size before editing.")
        if not hasattr(self, "_curve_models"):
            raise ValueError(
                "A model file holds one size only. Call at_size before saving, or fit again."
            )
        budget = SizeBudget(
            terms=math.inf if n_terms is None else n_terms,
            conditions=math.inf if conditions is None else conditions,
        )
        allowed = [
            candidate
            for candidate in self._curve_models
            if budget.allows(candidate.size.terms, candidate.size.conditions)
        ]
        resized = copy.copy(self)
        resized._set_model(allowed[-1])
        return resized


def get_target_outputs(model: Model) -> Outputs:
    """Return the outputs that y has: one, however many quantiles of it the model predicts."""
    if model.link.kind == "quantile":
        return replace(model.outputs, count=1, names=None)
    return model.outputs


def _expand_quantile_outputs(outputs: Outputs, levels: Any) -> Outputs:
    """Return one output for each quantile level of a single target."""
    if outputs.count > 1:
        raise ValueError(
            f'loss="quantile" needs one target, but y has {outputs.count} columns. Fit a model for '
            "each."
        )
    if np.ndim(levels) == 0:
        return outputs
    name = outputs.names[0] if outputs.names else "y"
    names = tuple(f"{name} q{level:g}" for level in levels)
    return replace(outputs, count=len(names), names=names, flat=False)
