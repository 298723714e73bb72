"""Metrics for `score`. They read y as `fit` does: any labels, columns by name, and NaN masks."""

from typing import Any

import numpy as np
from sklearn.metrics import d2_pinball_score, r2_score

from .._data.schema import Outputs
from .._data.targets import Target, align_target, encode_values, read_sample_weight


def _read_weighted_target(
    y: Any, n_rows: int, sample_weight: Any
) -> tuple[Target, np.ndarray, np.ndarray]:
    """Return (target, row_indices, weights) of the rows with a positive sample weight."""
    target = Target(y, n_rows, "The target")
    weights = read_sample_weight(sample_weight, n_rows, target.partitioning)
    row_indices = np.flatnonzero(weights)
    target.select_rows(row_indices)
    if target.missing.all():
        raise ValueError("The target is missing in every row.")
    return target, row_indices, weights[row_indices]


def compute_accuracy(y: Any, y_pred: np.ndarray, sample_weight: Any, outputs: Outputs) -> float:
    """Return the weighted fraction of rows whose non-missing labels are all predicted correctly."""
    target, row_indices, weights = _read_weighted_target(y, len(y_pred), sample_weight)
    y_true, missing_mask = align_target(target, outputs)
    y_true = y_true.reshape(len(row_indices), -1)
    missing_mask = missing_mask.reshape(len(row_indices), -1)
    target_label = y_true[~missing_mask][0]
    model_label = outputs.labels[0]
    if isinstance(target_label, str) != isinstance(model_label, str):
        raise ValueError(
            f"The target has labels such as {target_label!r}, but the model's are such as "
            f"{model_label!r}, so none would match. Convert y to the type it had during fit."
        )
    y_pred = y_pred[row_indices].reshape(y_true.shape)
    is_correct = np.ones(y_true.shape, bool)
    is_correct[~missing_mask] = y_true[~missing_mask] == y_pred[~missing_mask]
    return float(np.average(is_correct.all(axis=1), weights=weights * ~missing_mask.all(axis=1)))


def compute_r2_score(y: Any, y_pred: np.ndarray, sample_weight: Any, outputs: Outputs) -> float:
    """Return R² on the non-missing targets, averaged over the outputs."""
    target, row_indices, weights = _read_weighted_target(y, len(y_pred), sample_weight)
    y_true = encode_values(target, outputs)
    y_pred = y_pred[row_indices].reshape(y_true.shape)
    scores = [
        r2_score(true_column[mask], predicted_column[mask], sample_weight=weights[mask])
        for true_column, predicted_column, mask in zip(
            y_true.T, y_pred.T, ~np.isnan(y_true.T), strict=True
        )
        if mask.any()
    ]
    return float(np.mean(scores))


def compute_d2_pinball_score(
    y: Any, y_pred: np.ndarray, sample_weight: Any, outputs: Outputs, levels: np.ndarray
) -> float:
    """Return the D² pinball score, averaged over the quantile `levels`.

    `outputs` describes the single target, and `y_pred` has a column for each level.
    """
    target, row_indices, weights = _read_weighted_target(y, len(y_pred), sample_weight)
    (y_true,) = encode_values(target, outputs).T
    predicted_columns = y_pred[row_indices].reshape(len(row_indices), -1).T
    scores = [
        d2_pinball_score(y_true, column, sample_weight=weights, alpha=level)
        for column, level in zip(predicted_columns, levels, strict=True)
    ]
    return float(np.mean(scores))
