"""Diagnostic plots of predictions against targets."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from .._data.targets import to_label_signs
from .._model.link import compute_class_probabilities
from .._model.model import Model
from .condition_formatting import get_output_names
from .drawing import (
    MAX_LINES,
    REFERENCE_LINE_STYLE,
    Plot,
    add_legend,
    escape_label,
    set_number_ticks,
    set_percent_ticks,
)
from .evaluation_data import EvaluationData
from .survival_plots import draw_survival_by_risk
from .weighted_statistics import Metrics, compute_lorenz_curve, split_by_quantile

_MAX_TARGETS = 4
_MAX_SCATTER_POINTS = 2000
_QUANTILE_BIN_COUNT = 20
_THRESHOLD_POINT_COUNT = 200
_RANGE_QUANTILES = 0.005, 0.995
_SCATTER_STYLE: dict[str, Any] = {
    "s": 7,
    "color": "0.4",
    "alpha": 0.35,
    "linewidths": 0,
    "rasterized": True,
}


def iter_metric_plots(model: Model, data: EvaluationData, metrics: Metrics) -> Iterator[Plot]:
    """Yield the plots for the model's task. `metrics` must be computed from `data`."""
    task = model.outputs.task
    if task == "multiclass":
        points = [(record["predicted"], record["actual"]) for record in metrics["calibration"]]
        labels = "probability of the predicted class", "share predicted correctly"
        yield "Calibration", partial(_draw_calibration, points, *labels)
    elif "calibration" in metrics:
        yield "Lift: actual against predicted", partial(_draw_lift, metrics)
    if "double_lift" in metrics:
        is_relative = model.link.kind == "log"
        yield "Double lift against the offset", partial(_draw_double_lift, metrics, is_relative)
    if task == "binary":
        yield from _iter_binary_plots(model, data, metrics)
    elif task != "regression":
        yield from _iter_multi_output_roc_plots(model, data)
    elif model.link.kind == "quantile":
        yield from _iter_quantile_plots(model, data, metrics)
    elif model.baseline_hazard is not None:
        arguments = model.baseline_hazard, data.scores[:, 0], data.survival_target, data.weights
        title = "Kaplan-Meier (solid) and predicted survival (dashed)"
        yield title, partial(draw_survival_by_risk, *arguments)
    else:
        yield from _iter_regression_plots(model, data)


def _iter_binary_plots(model: Model, data: EvaluationData, metrics: Metrics) -> Iterator[Plot]:
    positive_index = model.outputs.positive_index
    is_positive = data.targets == positive_index
    if is_positive.all() or not is_positive.any():
        return
    probabilities = compute_class_probabilities(data.scores, model.link, model.outputs)
    if "threshold" not in metrics:  # the decision changes at a score of 0
        boundary = compute_class_probabilities(np.zeros((1, 1)), model.link, model.outputs)
        metrics = metrics | {"threshold": boundary.item(positive_index)}
    arguments = probabilities[:, positive_index], is_positive, data.weights, metrics
    yield "ROC curve", partial(_draw_binary_roc_curve, *arguments)
    yield "Precision and recall by threshold", partial(_draw_threshold_curves, *arguments)


def _iter_multi_output_roc_plots(model: Model, data: EvaluationData) -> Iterator[Plot]:
    names = get_output_names(model.outputs)
    signs = to_label_signs(data.targets, len(names))
    probabilities = compute_class_probabilities(data.scores, model.link, model.outputs)
    # A ROC curve needs both positive and negative rows.
    valid_outputs = np.flatnonzero((signs > 0).any(axis=0) & (signs < 0).any(axis=0))
    if not valid_outputs.size:
        return
    positive_counts = (signs[:, valid_outputs] > 0).sum(axis=0)
    outputs = np.sort(valid_outputs[np.argsort(-positive_counts)[:MAX_LINES]])
    title = "ROC curves, each against the rest"
    if len(valid_outputs) > MAX_LINES:
        title += f", for the {MAX_LINES} most frequent"
    yield title, partial(_draw_roc_curves, probabilities, signs, data.weights, names, outputs)


def _iter_quantile_plots(model: Model, data: EvaluationData, metrics: Metrics) -> Iterator[Plot]:
    predictions = model.link.compute_values(data.scores)
    yield "Quantiles and actual values", partial(_draw_quantiles, predictions, data.targets[:, 0])
    if levels := metrics.get("levels"):
        points = [(record["level"], record["at_or_below"]) for record in levels]
        yield (
            "Calibration",
            partial(_draw_calibration, points, "level", "share of rows at or below"),
        )


def _iter_regression_plots(model: Model, data: EvaluationData) -> Iterator[Plot]:
    names = get_output_names(model.outputs)
    predictions = model.link.compute_values(data.scores)
    targets = data.targets
    weights = data.weights
    for output, name in enumerate(names[:_MAX_TARGETS]):
        is_finite = np.isfinite(targets[:, output] - predictions[:, output])
        if not is_finite.any():
            continue
        suffix = f" of {name}" if len(names) > 1 else ""
        y_pred = predictions[is_finite, output]
        y_true = targets[is_finite, output]
        row_weights = weights[is_finite]
        if model.link.kind != "log" or np.median(y_true):  # those of rare events show nothing
            draw = partial(_draw_residuals, y_pred, y_true, row_weights)
            yield f"Residuals{suffix} against predictions", draw
        if model.link.kind == "log" and y_true.any():
            yield f"Lorenz curve{suffix}", partial(_draw_lorenz_curve, y_pred, y_true, row_weights)
        else:
            draw = partial(_draw_residual_histogram, y_pred, y_true, row_weights)
            yield f"Distribution of the residuals{suffix}", draw


def _get_column(records: list[Metrics], name: str) -> np.ndarray:
    return np.array([record[name] for record in records])


def _draw_decile_lines(
    records: list[Metrics], columns: dict[str, np.ndarray], metrics: Metrics, ax: Any
) -> None:
    """Draw the first of `columns` as bars and the others as lines, over each record's share."""
    widths = _get_column(records, "share")
    centers = widths.cumsum() - widths / 2
    bar_values, *line_values = columns.values()
    artists = [ax.bar(centers, bar_values, widths, color="0.8", edgecolor="white")]
    for values in line_values:
        artists += ax.plot(centers, values, "o-", markersize=4)
    add_legend(ax, artists, list(columns))
    set_percent_ticks(ax.xaxis)
    if "positive_class" in metrics:
        ax.set_ylabel(f"share of class {escape_label(metrics['positive_class'], 20)}")
        set_percent_ticks(ax.yaxis)
    else:
        ax.set_ylabel("mean")
        set_number_ticks(ax.yaxis)


def _draw_lift(metrics: Metrics, ax: Any) -> None:
    records = metrics["calibration"]
    columns = {name: _get_column(records, name) for name in ("actual", "predicted")}
    _draw_decile_lines(records, columns, metrics, ax)
    ax.set_xlabel("deciles, lowest predictions first")


def _draw_double_lift(metrics: Metrics, is_relative: bool, ax: Any) -> None:
    """Draw the double lift. If `is_relative`, each series is divided by its overall mean."""
    records = metrics["double_lift"]
    labels = {"actual": "actual", "predicted": "model", "offset_predicted": "offset alone"}
    columns = {label: _get_column(records, name) for name, label in labels.items()}
    if is_relative:
        shares = _get_column(records, "share")
        columns = {label: values / (shares @ values or 1) for label, values in columns.items()}
    _draw_decile_lines(records, columns, metrics, ax)
    ax.set_xlabel("deciles of the correction to the offset")
    if is_relative:
        ax.set_ylabel("mean / overall mean")


def _finish_roc_axes(ax: Any) -> None:
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    set_percent_ticks(ax.xaxis)
    set_percent_ticks(ax.yaxis)


def _draw_binary_roc_curve(
    probabilities: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray,
    metrics: Metrics,
    ax: Any,
) -> None:
    ax.plot(*roc_curve(is_positive, probabilities, sample_weight=weights)[:2])
    marker = ax.plot(metrics["false_positive_rate"], metrics["recall"], "o", color="0.15")
    add_legend(ax, marker, ["this model's decisions"], loc="lower right")
    _finish_roc_axes(ax)


def _draw_threshold_curves(
    probabilities: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray,
    metrics: Metrics,
    ax: Any,
) -> None:
    false_positive_rates, recalls, thresholds = roc_curve(
        is_positive, probabilities, sample_weight=weights, drop_intermediate=False
    )
    # The first point flags no row, and precision is mostly noise on the highest 0.5% of the rows.
    true_positive_shares = recalls * metrics["mean_actual"]
    flagged_shares = true_positive_shares + false_positive_rates * (1 - metrics["mean_actual"])
    levels = np.linspace(0.005, 1, _THRESHOLD_POINT_COUNT)
    points = np.unique(np.searchsorted(flagged_shares[:-1], levels))
    precisions = true_positive_shares[points] / flagged_shares[points]
    curves = np.column_stack([precisions, recalls[points], flagged_shares[points]])
    artists = ax.plot(thresholds[points], curves)
    artists.append(ax.axvline(metrics["threshold"], color="0.15", linestyle=":"))
    add_legend(ax, artists, ["precision", "recall", "rows flagged", "this model"])
    ax.set_xlabel(f"threshold on the probability of {escape_label(metrics['positive_class'], 16)}")
    set_percent_ticks(ax.yaxis)


def _draw_roc_curves(
    scores: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    names: list[str],
    outputs: np.ndarray,
    ax: Any,
) -> None:
    for output in outputs:
        labelled_weights = weights * (signs[:, output] != 0)
        false_positive_rates, true_positive_rates, _ = roc_curve(
            signs[:, output] > 0, scores[:, output], sample_weight=labelled_weights
        )
        ax.plot(false_positive_rates, true_positive_rates)
    add_legend(ax, list(ax.lines), [names[output] for output in outputs])
    _finish_roc_axes(ax)


def _draw_calibration(points: list[tuple[float, float]], xlabel: str, ylabel: str, ax: Any) -> None:
    ax.plot(*np.transpose(points), "o-")
    limits = [np.min(points), np.max(points)]
    ax.plot(limits, limits, **REFERENCE_LINE_STYLE)
    ax.set(xlabel=xlabel, ylabel=ylabel)


def _draw_scatter(x: np.ndarray, y: np.ndarray, ax: Any) -> None:
    """Draw a scatter plot of a random sample of the rows, excluding outliers."""
    rows = np.random.default_rng(0).permutation(len(y))[:_MAX_SCATTER_POINTS]
    for values in x, y:
        low, high = np.quantile(values, _RANGE_QUANTILES, method="nearest")
        rows = rows[(low <= values[rows]) & (values[rows] <= high)]
    ax.scatter(x[rows], y[rows], **_SCATTER_STYLE)
    set_number_ticks(ax.xaxis)
    set_number_ticks(ax.yaxis)


def _compute_binned_means(key: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average `values` (rows, columns) within quantile bins of `key`."""
    bin_masks = split_by_quantile(key, weights, _QUANTILE_BIN_COUNT)
    return np.array([np.average(values[rows], 0, weights[rows]) for rows in bin_masks])


def _draw_residuals(y_pred: np.ndarray, y_true: np.ndarray, weights: np.ndarray, ax: Any) -> None:
    _draw_scatter(y_pred, y_true - y_pred, ax)
    means = _compute_binned_means(y_pred, np.column_stack([y_pred, y_true - y_pred]), weights)
    add_legend(ax, ax.plot(*means.T, ".-"), ["mean"])
    ax.axhline(0, **REFERENCE_LINE_STYLE)
    ax.set(xlabel="predicted", ylabel="actual less predicted")


def _draw_residual_histogram(
    y_pred: np.ndarray, y_true: np.ndarray, weights: np.ndarray, ax: Any
) -> None:
    residuals = y_true - y_pred
    low, high = np.quantile(residuals, _RANGE_QUANTILES)
    if not low < high:
        low -= 0.5
        high += 0.5
    edges = np.linspace(low, high, 41)
    ax.stairs(np.histogram(residuals, edges, weights=weights / weights.sum())[0], edges, fill=True)
    ax.axvline(0, **REFERENCE_LINE_STYLE)
    ax.set(xlabel="actual less predicted", ylabel="share of rows")
    set_number_ticks(ax.xaxis)
    set_percent_ticks(ax.yaxis)


def _draw_lorenz_curve(
    y_pred: np.ndarray, y_true: np.ndarray, weights: np.ndarray, ax: Any
) -> None:
    ax.plot(*compute_lorenz_curve(y_pred, y_true, weights))
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    ax.set(xlabel="share of weight, lowest predictions first", ylabel="share of the actual total")
    set_percent_ticks(ax.xaxis)
    set_percent_ticks(ax.yaxis)


def _draw_quantiles(y_pred: np.ndarray, y_true: np.ndarray, ax: Any) -> None:
    mean_prediction = y_pred.mean(axis=1)
    _draw_scatter(mean_prediction, y_true, ax)
    means = _compute_binned_means(mean_prediction, y_pred, np.ones(len(y_true)))
    lines = ax.plot(means.mean(axis=1), means, color="C0")
    add_legend(ax, lines[:1], ["predicted quantiles"])
    ax.set(xlabel="mean of the predicted quantiles", ylabel="actual")
