"""Evaluation metrics, as JSON-serializable values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import metrics

from .._model.link import compute_predictions
from .._model.model import Model
from .classification_metrics import compute_classification_metrics
from .condition_formatting import get_output_names
from .evaluation_data import EvaluationData, get_tweedie_power
from .survival_metrics import compute_survival_metrics
from .weighted_statistics import (
    Metrics,
    compute_decile_means,
    compute_gini,
    compute_lift,
    compute_mean,
    compute_quantiles,
)


def compute_model_metrics(
    model: Model,
    parameters: Mapping[str, Any],
    data: EvaluationData,
    threshold: float | None = None,
) -> Metrics:
    """Compute the metrics for the model's task and for the loss named in `parameters`.

    The "baseline" entry holds the metrics of the best constant prediction for these rows.
    `threshold` replaces the model's own.
    """
    result: Metrics = {"rows": len(data.weights)}
    if threshold is None:
        threshold = model.outputs.threshold
    if model.outputs.task != "regression":
        return result | compute_classification_metrics(model, data, threshold)
    if threshold is not None:
        raise ValueError(
            "threshold needs two classes or a multilabel target, but the task is regression."
        )
    if model.baseline_hazard is not None:
        return result | compute_survival_metrics(
            model.baseline_hazard, data.scores[:, 0], data.survival_target, data.weights
        )
    predicted = compute_predictions(data.scores, model.link, model.outputs)
    predicted = predicted.reshape(data.scores.shape)
    if model.link.kind == "quantile":
        levels = np.sort(parameters["quantile"], axis=None)
        return result | _compute_quantile_metrics(
            levels, predicted, data.targets[:, 0], data.weights
        )
    return result | _compute_regression_metrics(
        model, get_tweedie_power(parameters), predicted, data.targets, data.weights
    )


def _compute_regression_metrics(
    model: Model,
    power: float | None,
    predicted: np.ndarray,
    y_true: np.ndarray,
    weights: np.ndarray,
) -> Metrics:
    outputs = model.outputs
    metrics_by_output = {}
    for name, predicted_column, true_column in zip(
        get_output_names(outputs), predicted.T, y_true.T, strict=True
    ):
        is_labelled = ~np.isnan(true_column)
        if is_labelled.any():
            metrics_by_output[name] = _compute_output_metrics(
                predicted_column[is_labelled], true_column[is_labelled], weights[is_labelled], power
            )
    if not metrics_by_output:
        raise ValueError("The target is missing in every row.")
    if outputs.count == 1:
        calibration = compute_decile_means(
            predicted[:, 0], weights, predicted=predicted[:, 0], actual=y_true[:, 0]
        )
        return metrics_by_output.popitem()[1] | {"calibration": calibration}
    all_metrics = list(metrics_by_output.values())
    return _average_metrics(all_metrics) | {
        "baseline": _average_metrics(
            [output_metrics["baseline"] for output_metrics in all_metrics]
        ),
        "outputs": [
            {"output": name} | output_metrics for name, output_metrics in metrics_by_output.items()
        ],
    }


def _average_metrics(all_metrics: list[Metrics]) -> Metrics:
    """Average the metrics that all outputs have. The RMSE is the root of the mean MSE."""
    names = "mae", "r2", "deviance", "deviance_explained"
    common_names = [
        name for name in names if all(name in output_metrics for output_metrics in all_metrics)
    ]
    rmse = float(np.sqrt(np.mean([output_metrics["rmse"] ** 2 for output_metrics in all_metrics])))
    means = {
        name: float(np.mean([output_metrics[name] for output_metrics in all_metrics]))
        for name in common_names
    }
    return {"rmse": rmse} | means


def _compute_output_metrics(
    predicted: np.ndarray, y_true: np.ndarray, weights: np.ndarray, power: float | None
) -> Metrics:
    def compute_errors(predicted_mean: Any, predicted_median: Any) -> Metrics:
        predicted_mean = np.broadcast_to(predicted_mean, y_true.shape)
        predicted_median = np.broadcast_to(predicted_median, y_true.shape)
        result = {
            "rmse": metrics.root_mean_squared_error(y_true, predicted_mean, sample_weight=weights),
            "mae": metrics.mean_absolute_error(y_true, predicted_median, sample_weight=weights),
        }
        if power is not None and predicted_mean.all():
            result["deviance"] = metrics.mean_tweedie_deviance(
                y_true, predicted_mean, sample_weight=weights, power=power
            )
        return {name: float(value) for name, value in result.items()}

    mean = compute_mean(y_true, weights)
    result = compute_errors(predicted, predicted)
    baseline = compute_errors(mean, compute_quantiles(y_true, 0.5, weights))
    if np.ptp(y_true):
        result["r2"] = float(metrics.r2_score(y_true, predicted, sample_weight=weights))
        if "deviance" in result:
            result["deviance_explained"] = 1 - result["deviance"] / baseline["deviance"]
    if power is not None and mean:
        result["gini"] = compute_gini(predicted, y_true, weights)
        result["lift"] = compute_lift(predicted, y_true, weights)
    means = {"mean_predicted": compute_mean(predicted, weights), "mean_actual": mean}
    return result | means | {"baseline": baseline}


def _compute_quantile_metrics(
    levels: np.ndarray, predicted: np.ndarray, y_true: np.ndarray, weights: np.ndarray
) -> Metrics:
    def compute_pinball_loss(column: np.ndarray, level: float) -> float:
        return float(metrics.mean_pinball_loss(y_true, column, sample_weight=weights, alpha=level))

    records = [
        {
            "level": level,
            "pinball_loss": compute_pinball_loss(column, level),
            "at_or_below": compute_mean(y_true <= column, weights),
        }
        for level, column in zip(levels.tolist(), predicted.T, strict=True)
    ]
    constants = np.broadcast_to(compute_quantiles(y_true, levels, weights), predicted.shape)
    result = {
        "pinball_loss": float(np.mean([record["pinball_loss"] for record in records])),
        "baseline": {
            "pinball_loss": float(np.mean(list(map(compute_pinball_loss, constants.T, levels))))
        },
        "levels": records,
    }
    if len(levels) == 1:
        return result
    low = predicted[:, 0]
    high = predicted[:, -1]
    return result | {
        "interval_coverage": compute_mean((low <= y_true) & (y_true <= high), weights),
        "interval_width": compute_mean(high - low, weights),
    }
