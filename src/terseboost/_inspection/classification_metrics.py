"""Metrics of binary, multiclass and multilabel models."""

import numpy as np
from sklearn import metrics

from .._data.schema import Outputs
from .._model.link import compute_class_probabilities, compute_predictions, predict_with_threshold
from .._model.model import Model
from .condition_formatting import get_output_names
from .evaluation_data import EvaluationData, encode_labels
from .weighted_statistics import (
    Metrics,
    compute_decile_means,
    compute_lift,
    compute_mean,
    compute_quantiles,
    divide_or_none,
)

_THRESHOLD_LEVELS = [*np.linspace(0.1, 0.9, 9), 0.95, 0.99]
_MIN_PROBABILITY = 1e-15  # clipping keeps the log loss finite


def compute_classification_metrics(
    model: Model, data: EvaluationData, threshold: float | None
) -> Metrics:
    """Compute a classifier's metrics. `threshold` is a probability of the positive class."""
    outputs = model.outputs
    result: Metrics = {}
    if threshold is None:
        predicted = compute_predictions(data.scores, model.link, outputs)
    else:
        predicted = predict_with_threshold(threshold, data.scores, model.link, outputs)
        result["threshold"] = threshold
    probabilities = compute_class_probabilities(data.scores, model.link, outputs)
    if outputs.task == "multilabel":
        return result | _compute_multilabel_metrics(
            outputs, probabilities, predicted, data.targets, data.weights
        )
    y_pred = encode_labels(predicted, outputs)
    result |= _compute_class_metrics(outputs, probabilities, y_pred, data.targets, data.weights)
    if outputs.task == "multiclass":
        confidences = probabilities.max(axis=1)
        result["calibration"] = compute_decile_means(
            confidences, data.weights, predicted=confidences, actual=y_pred == data.targets
        )
        return result
    positive_index = outputs.positive_index
    result["positive_class"] = str(outputs.labels[positive_index])
    is_positive = data.targets == positive_index
    result |= _compute_decision_metrics(y_pred == positive_index, is_positive, data.weights)
    positive_scores = data.scores[:, 0] * (2 * positive_index - 1)
    return result | _compute_ranking_metrics(
        positive_scores, probabilities[:, positive_index], is_positive, data.weights, threshold
    )


def _compute_decision_metrics(
    is_flagged: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> Metrics:
    true_positive_weight = weights @ (is_flagged & is_positive)
    false_positive_weight = weights @ (is_flagged & ~is_positive)
    return {
        "flagged": compute_mean(is_flagged, weights),
        "precision": divide_or_none(true_positive_weight, weights @ is_flagged),
        "recall": divide_or_none(true_positive_weight, weights @ is_positive),
        "false_positive_rate": divide_or_none(false_positive_weight, weights @ ~is_positive),
    }


def _compute_ranking_metrics(
    scores: np.ndarray,
    probabilities: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray,
    model_threshold: float | None,
) -> Metrics:
    result: Metrics = {
        "mean_predicted": compute_mean(probabilities, weights),
        "mean_actual": compute_mean(is_positive, weights),
        "calibration": compute_decile_means(
            probabilities, weights, predicted=probabilities, actual=is_positive
        ),
    }
    if is_positive.all() or not is_positive.any():
        return result
    false_positive_rates, true_positive_rates, _ = metrics.roc_curve(
        is_positive, scores, sample_weight=weights
    )
    auc = float(metrics.auc(false_positive_rates, true_positive_rates))
    # Rounded quantiles of the probabilities give useful thresholds at any class balance.
    quantiles = compute_quantiles(probabilities, _THRESHOLD_LEVELS, weights)
    thresholds = {0.5, *(float(f"{value:.2g}") for value in quantiles)} - {0, 1}
    if model_threshold is not None:
        thresholds.add(model_threshold)
    return result | {
        "auc": auc,
        "gini": 2 * auc - 1,
        "ks": float(np.abs(true_positive_rates - false_positive_rates).max()),
        "lift": compute_lift(scores, is_positive, weights),
        "thresholds": [
            {"threshold": threshold}
            | _compute_decision_metrics(probabilities >= threshold, is_positive, weights)
            | {"error": compute_mean((probabilities >= threshold) != is_positive, weights)}
            for threshold in sorted(thresholds)
        ],
    }


def _compute_log_loss(true_class_probabilities: np.ndarray, weights: np.ndarray) -> float:
    return compute_mean(-np.log(np.maximum(true_class_probabilities, _MIN_PROBABILITY)), weights)


def _build_class_record(
    name: str,
    true_positive_weight: float,
    actual_weight: float,
    predicted_weight: float,
    expected_weight: float,
    total_weight: float,
) -> Metrics:
    return {
        "class": name,
        "share": divide_or_none(actual_weight, total_weight),
        "mean_probability": divide_or_none(expected_weight, total_weight),
        "precision": divide_or_none(true_positive_weight, predicted_weight),
        "recall": divide_or_none(true_positive_weight, actual_weight),
    }


def _compute_class_metrics(
    outputs: Outputs,
    probabilities: np.ndarray,
    y_pred: np.ndarray,
    y_true: np.ndarray,
    weights: np.ndarray,
) -> Metrics:
    n_classes = len(outputs.labels)
    confusion = metrics.confusion_matrix(
        y_true, y_pred, labels=np.arange(n_classes + 1), sample_weight=weights
    )
    actual_weights = confusion.sum(axis=1)
    predicted_weights = confusion.sum(axis=0)
    total_weight = weights.sum()
    one_hot = y_true[:, None] == np.arange(n_classes)
    true_class_probabilities = (probabilities * one_hot).sum(axis=1)
    return {
        "error": compute_mean(y_pred != y_true, weights),
        "log_loss": _compute_log_loss(true_class_probabilities, weights),
        "baseline": {
            "error": compute_mean(y_true != actual_weights.argmax(), weights),
            "log_loss": _compute_log_loss(actual_weights[y_true] / total_weight, weights),
        },
        "classes": [
            _build_class_record(
                str(label),
                confusion[class_index, class_index],
                actual_weights[class_index],
                predicted_weights[class_index],
                weights @ probabilities[:, class_index],
                total_weight,
            )
            for class_index, label in enumerate(outputs.labels)
        ],
        "confusion": confusion[: n_classes + bool(actual_weights[-1]), :n_classes].tolist(),
    }


def _compute_multilabel_metrics(
    outputs: Outputs,
    probabilities: np.ndarray,
    predicted: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
) -> Metrics:
    y_true = signs > 0
    y_pred = predicted == outputs.labels[1]
    label_weights = weights[:, None] * (signs != 0)
    total_weights = label_weights.sum(axis=0)
    true_positive_weight = (label_weights * (y_true & y_pred)).sum(axis=0)
    actual_weights = (label_weights * y_true).sum(axis=0)
    predicted_weights = (label_weights * y_pred).sum(axis=0)
    positive_rates = actual_weights / np.where(total_weights, total_weights, 1)
    return {
        "error": compute_mean(y_pred != y_true, label_weights),
        "log_loss": _compute_log_loss(
            np.where(y_true, probabilities, 1 - probabilities), label_weights
        ),
        "baseline": {
            "error": compute_mean((positive_rates > 0.5) != y_true, label_weights),
            "log_loss": _compute_log_loss(
                np.where(y_true, positive_rates, 1 - positive_rates), label_weights
            ),
        },
        "classes": list(
            map(
                _build_class_record,
                get_output_names(outputs),
                true_positive_weight,
                actual_weights,
                predicted_weights,
                (label_weights * probabilities).sum(axis=0),
                total_weights,
            )
        ),
    }
