"""The public methods that all estimators, all classifiers and all regressors share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from .._data.dataset import Dataset
from .._data.partitioning import Partitioning
from .._data.schema import Outputs
from .._data.table import Table
from .._data.targets import (
    Target,
    compute_class_weights,
    encode_classes,
    encode_values,
    infer_classification_outputs,
    infer_regression_outputs,
)
from .._distributed.lazy import compute_dask_collections, iter_partitions
from .._export.formats import export_model
from .._export.options import ExportOptions
from .._files import PathLike, open_atomic
from .._inspection.drift import measure_drift
from .._inspection.effects import EffectList, get_effects
from .._inspection.evaluation import evaluate_estimator
from .._inspection.explain import Explanation, explain_by_feature, explain_by_term
from .._inspection.layout import Document
from .._inspection.notebook import render_notebook_html
from .._inspection.rating_tables import write_rating_tables
from .._inspection.reasons import Reasons, find_reasons, resolve_direction
from .._inspection.report import render_report
from .._inspection.summary import summarize_model
from .._inspection.term_formatting import build_term_records, format_term
from .._losses.functions import get_loss_function
from .._model.link import (
    compute_class_log_probabilities,
    compute_class_probabilities,
)
from .._model.model import Model, Size
from .._model.writer import write_model
from .._threads import Threads
from .core import EstimatorCore
from .method_wrappers import use_default_error_state
from .output_formats import check_output_suffix, is_workbook_export
from .parameters import check_parameters, make_choice_constraint, make_integer_constraint
from .positive_class import (
    get_ordered_levels,
    record_class_weight_shift,
    replace_threshold,
    resolve_positive_class,
)
from .scoring import compute_accuracy, compute_r2_score
from .serialization import to_json_value


class Estimator(EstimatorCore):
    @property
    def size_(self) -> Size:
        """The model's numbers of terms, conditions, features and stored numbers."""
        return self._fitted_model.size

    @property
    @use_default_error_state
    def feature_importances_(self) -> np.ndarray:
        """Each feature's fraction of the mean absolute Shapley values on the training rows."""
        return self._fitted_model.compute_feature_importances()

    def summary(self, top: int | Literal["auto"] | None = "auto") -> Document:
        """Return a readable summary. `str()` gives text, and a notebook shows HTML.

        It has a short table for each of the `top` strongest effects, or all of them in full for
        None. "auto" is all of up to 24 effects, or else the strongest 12.
        """
        constraint = make_integer_constraint(1) | make_choice_constraint("auto", None)
        check_parameters({"top": top}, {"top": constraint})
        return summarize_model(self._fitted_model, top)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        render_diagram = super()._repr_html_  # absent if scikit-learn is set to display text
        return lambda: (
            (render_notebook_html(self) if "model_" in vars(self) else "") + render_diagram()
        )

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html

    def get_effects(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> EffectList:
        """Return the main effects and the pair effects of the score, strongest first.

        A main effect is a feature's centred partial dependence, over the rows of X or by default
        the training rows. A pair effect is the pair's, less its two main effects. Each has
        `features`, `variance_share`, `records` for a data frame, and `evaluate(X)`, its part of
        each row's score. With X and y, records have `row_count`, `observed` and `predicted`, and
        a Terse model's main effects a 90% band from `lower` to `upper`.
        """
        if "factor" in self._term_kinds:
            raise ValueError(
                f"A {type(self).__name__} has no effects. Read its biases and factors instead."
            )
        return get_effects(self, *compute_dask_collections(X, y, sample_weight))

    def terms(self) -> list[dict[str, Any]]:
        """Return a record for each term, the most important first. A data frame accepts them.

        A record has the term's index, its kind, a description, its coverage (the fraction of the
        training rows that it describes), its importance and its effect on each output's score.
        Under a log link it also has the effect as a multiplier.
        """
        return build_term_records(self._fitted_model)

    def explain(self, X: Any, by: str = "feature", background: Any = None) -> Explanation:
        """Split each row's scores among the features or, with `by="term"`, the terms.

        `values` is (rows, features or terms, outputs), and adds up to the scores less `base`.
        Features get their exact Shapley values: what they add when the other features are drawn
        from the rows of `background`, or by default from the training rows, of which the model
        keeps a summary. Terms get their output, less its mean over `background` if given.
        """
        if by not in ("feature", "term"):
            raise ValueError(f"by must be 'feature' or 'term', but it is {by!r}.")
        model = self._fitted_model
        table = self._read_features(X)
        background_table = None if background is None else self._read_features(background)
        if by == "term":
            term_names = [format_term(model, term, 8) for term in model.terms]
            return explain_by_term(model, table, background_table, term_names)
        with Threads(self.n_jobs) as threads:
            return explain_by_feature(model, table, background_table, threads)

    def reasons(self, X: Any, top: int = 3, toward: Any = None, background: Any = None) -> Reasons:
        """Return the features that contribute most to each row's score, by the values of `explain`.

        `features` has their names and `values` the size of each contribution. Both are (rows, top),
        largest first, padded with None and 0 where fewer features contribute in that direction.
        `toward` is a class: by default the positive one of two, or the predicted one of many. For a
        regression it is "higher", the default, or "lower". With several outputs it is an output's
        name or index, or a pair such as ("price", "lower"): by default the most probable label, the
        first target or the middle quantile level.
        """
        direction = resolve_direction(self._fitted_model, toward)
        table = self._read_features(X)
        background_table = None if background is None else self._read_features(background)
        with Threads(self.n_jobs) as threads:
            return find_reasons(self.model_, table, top, direction, background_table, threads)

    def evaluate(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        threshold: float | None = None,
        by: Any = None,
    ) -> dict[str, Any]:
        """Return the metrics that suit the task and the loss, as `terseboost evaluate --json` does.

        "baseline" has those of the best constant prediction for these rows. `threshold` replaces
        the model's own probability from which the positive class is predicted. `by` is the name of
        a column of X, or an array with a value for each row: "segments" then has a record for each
        value, with actual against expected and the metrics.
        """
        return evaluate_estimator(self, X, y, sample_weight, threshold, by)

    def check_drift(self, X: Any, reference: Any = None) -> list[dict[str, Any]]:
        """Compare the rows of X with the training rows, or with the rows of `reference`.

        There is a record for each feature that the model reads, and a last one for the score,
        whose `feature` is None. Each has the population stability index `psi`, `missing_share`,
        `unseen_share` and `out_of_range_share`. An index above 0.25 is commonly taken as drift.
        A model file from before format version 3 needs `reference`.
        """
        model = self._fitted_model
        [reference] = compute_dask_collections(reference)
        with Threads(self.n_jobs) as threads:
            return measure_drift(model, iter_partitions(X), threads, reference).records

    def report(
        self, path: PathLike, X: Any = None, y: Any = None, sample_weight: Any = None
    ) -> None:
        """Write a self-contained HTML report of the model, its parameters and its data.

        It opens with what the model does and how well, and has a chart for each effect. X adds
        drift and the reasons for a few rows, whose values it shows. y adds performance, bands and
        observed means. It needs matplotlib.
        """
        check_output_suffix(path, "html")
        page = render_report(self, *compute_dask_collections(X, y, sample_weight))
        with open_atomic(path) as file:
            file.write(page)

    def export(
        self,
        path: PathLike,
        to: str | None = None,
        table: str = "data",
        keep: Sequence[str] = (),
        dialect: str | None = None,
        probabilities: bool = False,
        reasons: int = 0,
        prefix: str | None = None,
        precision: str = "double",
        quote_names: bool = True,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
    ) -> None:
        """Write the model as "c", "sql", "onnx", "python" or "xlsx": `to`, or else by the suffix.

        The SQL selects from `table`, and copies the columns in `keep`, such as a key. It
        adds columns of `probabilities` and of that many `reasons` if asked. By default it runs on
        SQLite, DuckDB and PostgreSQL; `dialect` may be "mysql", "spark", "bigquery", "snowflake"
        or "tsql". `quote_names=False` is for a table that was created without quotes.

        C gets a header beside it. `prefix` namespaces its symbols, to link several models, and
        `precision="float"` or `"int"` (fixed point) suits a microcontroller.

        "xlsx" gives rating tables, for a model whose terms read at most two features: a base value
        and a sheet for each effect. X, y and `sample_weight` add the evidence of those rows.
        """
        options = ExportOptions(
            table=table,
            keep=keep,
            dialect=dialect,
            probabilities=probabilities,
            reasons=reasons,
            prefix=prefix,
            precision=precision,
            quote_names=quote_names,
        )
        if is_workbook_export(path, to, options):
            X, y, sample_weight = compute_dask_collections(X, y, sample_weight)
            effects = get_effects(
                self, X, y, sample_weight, keep_training_reference=True, split_ranges=False
            )
            write_rating_tables(path, effects)
            return
        if X is not None or y is not None or sample_weight is not None:
            raise ValueError('X, y and sample_weight are only for to="xlsx". Remove them.')
        export_model(self._fitted_model, path, to, options)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, for `terseboost.load`. The file is replaced atomically."""
        model = self._fitted_model
        parameters = self.get_params(deep=False)
        if not isinstance(parameters.get("cv"), int | np.integer | None):
            parameters["cv"] = None  # the splits index the training rows
        # A user's subclass is saved as its terseboost base class.
        library_class = next(
            cls for cls in type(self).__mro__ if cls.__module__.startswith(f"{__package__}.")
        )
        record = {
            "class": library_class.__name__,
            "parameters": {name: to_json_value(value) for name, value in parameters.items()},
            "fitted": {name: to_json_value(getattr(self, name)) for name in self._saved_attributes},
        }
        write_model(path, model, record, redact=not self._saves_unread_categories)


def _reject_survival_target(target: Target, estimator: Estimator) -> None:
    if target.values.dtype.names or set(target.names or ()) == {"event", "time"}:
        raise ValueError(
            f"y holds an event and a time for each row, which {type(estimator).__name__} does not "
            "model. Use TerseSurvival."
        )


class Classifier(ClassifierMixin, Estimator):
    class_weight: Any
    pos_label: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _find_outputs(self, target: Target) -> Outputs:
        _reject_survival_target(target, self)
        target.flatten_single_column()
        return infer_classification_outputs(target)

    def _annotate_outputs(self, outputs: Outputs, y: Any, data: Dataset) -> Outputs:
        # A worker that holds no rows may have lost the dtype of y.
        levels = data.communicator.sum(get_ordered_levels(y))
        outputs = resolve_positive_class(outputs, getattr(self, "pos_label", None), levels)
        return record_class_weight_shift(outputs, data)

    def _make_dataset(
        self,
        table: Table,
        target: Target,
        weights: np.ndarray,
        partitioning: Partitioning,
        outputs: Outputs,
    ) -> Dataset:
        target.flatten_single_column()
        y = encode_classes(target, outputs)
        if self.class_weight is None:
            return Dataset(table, y, weights, partitioning)
        multipliers = compute_class_weights(
            self.class_weight, y, weights, outputs, partitioning.communicator
        )
        return Dataset(table, y, weights, partitioning, multipliers)

    def _set_model(self, model: Model) -> None:
        super()._set_model(model)
        is_multilabel = model.outputs.task == "multilabel"
        self.classes_ = np.arange(model.outputs.count) if is_multilabel else model.outputs.labels

    def _to_decision_values(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0] if self.model_.outputs.task == "binary" else scores

    def _to_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return compute_class_probabilities(scores, self.model_.link, self.model_.outputs)

    def set_threshold(self, threshold: float | None) -> Self:
        """Predict the positive class where its probability is at least `threshold`. Return self.

        It needs two classes. The threshold is saved with the model and applied by every export.
        None restores the default, which predicts the more probable class, and so does a new `fit`.
        """
        model = self._fitted_model
        self._set_model(replace(model, outputs=replace_threshold(model.outputs, threshold)))
        return self

    def decision_function(self, X: Any) -> Any:
        """Return the scores: (rows,) for two classes, or else a column per class or label."""
        return self._apply_to_scores(X, Classifier._to_decision_values)

    def predict(self, X: Any) -> Any:
        """Return each row's class or, for several labels, its value for each."""
        return self._apply_to_scores(X, Estimator._to_predictions)

    def predict_proba(self, X: Any) -> Any:
        """Return a column of probabilities for each of `classes_`."""
        return self._apply_to_scores(X, Classifier._to_probabilities)

    def _to_log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return compute_class_log_probabilities(scores, self.model_.link, self.model_.outputs)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`, which stays finite where that rounds to 0."""
        return self._apply_to_scores(X, Classifier._to_log_probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy: the fraction of the rows that are predicted correctly."""
        y, y_pred, sample_weight = compute_dask_collections(y, self.predict(X), sample_weight)
        return compute_accuracy(y, y_pred, sample_weight, self.model_.outputs)


class Regressor(RegressorMixin, Estimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _find_outputs(self, target: Target) -> Outputs:
        _reject_survival_target(target, self)
        return infer_regression_outputs(target)

    def _make_dataset(
        self,
        table: Table,
        target: Target,
        weights: np.ndarray,
        partitioning: Partitioning,
        outputs: Outputs,
    ) -> Dataset:
        values = encode_values(target, outputs)
        get_loss_function(getattr(self, "loss", "squared"), outputs.task).check_targets(
            values, target
        )
        return Dataset(table, values, weights, partitioning)

    def predict(self, X: Any) -> Any:
        """Return each row's value, or a row of values if y had columns."""
        return self._apply_to_scores(X, Estimator._to_predictions)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the outputs."""
        y, y_pred, sample_weight = compute_dask_collections(y, self.predict(X), sample_weight)
        return compute_r2_score(y, y_pred, sample_weight, self.model_.outputs)
