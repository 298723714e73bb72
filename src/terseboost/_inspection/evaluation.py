"""Evaluation of an estimator: overall, against its offset, and for each segment of the rows."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._data.columns import Column
from .._data.inputs import as_array, as_frame
from .._data.partitioning import is_dask
from .._distributed.lazy import compute_dask_collections
from .._model.link import compute_class_probabilities
from .._model.model import Model
from .evaluation_data import EvaluationData, read_evaluation_data
from .metrics import compute_model_metrics
from .weighted_statistics import Metrics, compute_decile_means

_MAX_SEGMENTS = 1000
_OVERALL_ONLY_METRICS = {
    "baseline",
    "calibration",
    "confusion",
    "positive_class",
    "survival",
    "threshold",
    "thresholds",
}


def evaluate_estimator(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    threshold: float | None = None,
    by: Any = None,
) -> Metrics:
    """Return the metrics of a fitted estimator. Any argument may be a Dask collection."""
    model: Model = estimator._fitted_model
    [by] = compute_dask_collections(_select_column(X, by) if isinstance(by, str) else by)
    scores, offsets, y, sample_weight = compute_dask_collections(
        _compute_scores(estimator, X), _compute_offsets(estimator, X), y, sample_weight
    )
    parameters = estimator.get_params()
    data = read_evaluation_data(model, parameters, scores, y, sample_weight)
    metrics = compute_model_metrics(model, parameters, data, threshold)
    if offsets is not None:
        metrics |= compute_offset_metrics(model, data, offsets)
    if by is not None:
        segments = _find_segments(by, len(scores), data.row_indices)
        metrics["segments"] = [
            {"segment": name} | _evaluate_segment(model, parameters, data.take(rows), threshold)
            for name, rows in segments.items()
        ]
    return metrics


def _compute_scores(estimator: Any, X: Any) -> Any:
    return estimator._apply_to_scores(X, lambda _, scores: scores)


def _compute_offsets(estimator: Any, X: Any) -> Any:
    """Return the offsets (rows, 1), or None. As scores, they are lazy for a Dask collection."""
    model = estimator.model_
    if model.offset_feature is None:
        return None
    offset_estimator = copy.copy(estimator)
    offset_estimator.model_ = replace(model, terms=(), intercept=np.zeros(1), statistics=None)
    return _compute_scores(offset_estimator, X)


def compute_offset_metrics(model: Model, data: EvaluationData, offsets: np.ndarray) -> Metrics:
    """Return the double lift: mean predictions and targets by decile of score less offset.

    `offsets` is (input rows, 1). Quantile and survival models predict no mean, and have none.
    """
    if model.link.kind == "quantile" or model.baseline_hazard is not None:
        return {}
    offsets = offsets[data.row_indices]
    corrections = (data.scores - offsets)[:, 0]
    both_scores = np.vstack([data.scores, offsets])
    if model.outputs.task == "binary":
        positive_index = model.outputs.positive_index
        corrections *= 2 * positive_index - 1
        probabilities = compute_class_probabilities(both_scores, model.link, model.outputs)
        predictions = probabilities[:, positive_index]
        actual = data.targets == positive_index
    else:
        predictions = model.link.compute_values(both_scores)[:, 0]
        actual = data.targets[:, 0]
    predicted, offset_predicted = np.split(predictions, 2)
    records = compute_decile_means(
        _remove_rounding_error(corrections, np.abs(both_scores).max()),
        data.weights,
        offset_predicted=offset_predicted,
        predicted=predicted,
        actual=actual,
    )
    return {"double_lift": records}


def _remove_rounding_error(differences: np.ndarray, magnitude: float) -> np.ndarray:
    """Round differences of values up to `magnitude`, so that equal corrections stay tied."""
    return np.asarray(np.round(differences / (magnitude or 1.0), 10))


def _select_column(X: Any, name: str) -> Any:
    frame = X if is_dask(X) else as_frame(X)
    if name not in getattr(frame, "columns", ()):
        raise ValueError(
            f"by is {name!r}, but X has no column of that name. Add the column to X, or pass an "
            "array with a value for each row."
        )
    return frame[name]  # type: ignore[index]


def _find_segments(values: Any, n_rows: int, row_indices: np.ndarray) -> dict[Any, np.ndarray]:
    """Return a mask over `row_indices` for each distinct value, in order. Missing is None."""
    if type(values).__name__ == "Categorical":  # from pandas.cut; an array would lose the order
        values = nw.dependencies.get_pandas().Series(values)
    source = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(source, nw.Series):
        source = as_array(values)
    if source.shape != (n_rows,):
        raise ValueError(
            f"by has shape {source.shape}, but X has {n_rows} rows. Pass the name of a column of "
            "X, or an array with a value for each row."
        )
    column = Column("by", source[row_indices])
    categories = column.get_categories()
    if len(categories) > _MAX_SEGMENTS:
        raise ValueError(
            f"by has {len(categories):,} distinct values, but the limit is {_MAX_SEGMENTS:,}. "
            "Group them first, as with pandas.qcut."
        )
    codes = column.as_codes({category: code for code, category in enumerate(categories)})
    segments = {
        _remove_midnight(category): codes == code for code, category in enumerate(categories)
    }
    segments[None] = np.isnan(codes)
    return {name: rows for name, rows in segments.items() if rows.any()}


def _remove_midnight(category: Any) -> Any:
    return category.removesuffix("T00:00:00.000000") if isinstance(category, str) else category


def _evaluate_segment(
    model: Model, parameters: Mapping[str, Any], data: EvaluationData, threshold: float | None
) -> Metrics:
    total_weight = float(data.weights.sum())
    record: Metrics = {"rows": len(data.weights), "weight": total_weight}
    is_labelled = (
        data.targets != 0 if model.outputs.task == "multilabel" else ~np.isnan(data.targets)
    )
    if not is_labelled.any():
        return record
    metrics = compute_model_metrics(model, parameters, data, threshold)
    if "mean_actual" in metrics:
        actual = total_weight * metrics["mean_actual"]
        expected = total_weight * metrics["mean_predicted"]
        record["actual_total"] = actual
        record["expected_total"] = expected
        record["actual_to_expected"] = actual / expected if expected > 0 and actual >= 0 else None
    if model.outputs.task == "binary":
        del metrics["classes"]  # the scalar metrics describe the positive class
    return record | {
        name: value for name, value in metrics.items() if name not in _OVERALL_ONLY_METRICS
    }
