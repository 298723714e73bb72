"""Formatting of metrics as text lines and tables."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .layout import Block, TextTable, escape_control_characters, format_exact, format_rounded
from .weighted_statistics import Metrics

_MAX_CONFUSION_CLASSES = 26  # a wider matrix does not fit a screen

_SEGMENT_TOTALS = "rows", "weight", "actual_total", "expected_total", "actual_to_expected"
_SEGMENT_METRICS = (
    *("error", "log_loss", "auc", "flagged", "precision", "recall", "false_positive_rate"),
    *("concordance", "deviance", "gini", "rmse", "mae", "r2"),
    *("pinball_loss", "interval_coverage", "interval_width"),
)


def _format_total(value: float) -> str:
    """Format a sum with one decimal, or with four significant digits if it is small."""
    return f"{value:,.1f}" if abs(value) >= 10 else format_rounded(value)


_format_percent = "{:.2%}".format
_format_fraction = "{:.4f}".format
_format_amount = partial(format_rounded, digits=6)
# A metric's display label, and the function that formats its value.
_MetricFormat = tuple[str, Callable[[Any], str]]
_SCALAR_FORMATS: dict[str, _MetricFormat] = {
    "rows": ("rows", "{:,}".format),
    "events": ("events", "{:,}".format),
    "positive_class": ("positive class", escape_control_characters),
    "threshold": ("threshold", format_exact),
    "concordance": ("concordance index", _format_fraction),
    "error": ("error", _format_percent),
    "log_loss": ("log loss", _format_fraction),
    "auc": ("area under the ROC curve", _format_fraction),
    "ks": ("Kolmogorov-Smirnov statistic", _format_fraction),
    "deviance": ("mean deviance", _format_amount),
    "deviance_explained": ("deviance explained", _format_percent),
    "gini": ("Gini", _format_fraction),
    "lift": ("lift in the top decile", "{:.2f}".format),
    "pinball_loss": ("pinball loss", _format_amount),
    "interval_coverage": ("rows inside the interval", _format_percent),
    "interval_width": ("mean width of the interval", _format_amount),
    "rmse": ("root mean squared error", _format_amount),
    "mae": ("mean absolute error", _format_amount),
    "r2": ("R²", _format_fraction),
    "mean_predicted": ("mean predicted", _format_amount),
    "mean_actual": ("mean actual", _format_amount),
}
_COLUMN_FORMATS: dict[str, _MetricFormat] = {
    **_SCALAR_FORMATS,
    # Shorter labels, so that a table of segments fits 100 columns.
    "auc": ("AUC", _format_fraction),
    "lift": ("lift", "{:.2f}".format),
    "rmse": ("RMSE", _format_amount),
    "mae": ("MAE", _format_amount),
    "interval_coverage": ("inside the interval", _format_percent),
    "interval_width": ("mean width", _format_amount),
    "segment": ("segment", str),
    "weight": ("weight", _format_total),
    "actual_total": ("actual", _format_total),
    "expected_total": ("expected", _format_total),
    "actual_to_expected": ("actual / expected", "{:.3f}".format),
    "risk_group": ("risk", str),
    "time": ("time", _format_amount),
    "predicted_survival": ("predicted", "{:.1%}".format),
    "kaplan_meier": ("Kaplan-Meier", "{:.1%}".format),
    "offset_predicted": ("offset alone", format_rounded),
    "class": ("class", str),
    "output": ("output", str),
    "level": ("level", format_exact),
    "share": ("share", "{:.1%}".format),
    "mean_probability": ("mean probability", "{:.1%}".format),
    "predicted": ("predicted", format_rounded),
    "actual": ("actual", format_rounded),
    "flagged": ("rows flagged", "{:.1%}".format),
    "precision": ("precision", _format_percent),
    "recall": ("recall", _format_percent),
    "false_positive_rate": ("false positive rate", _format_percent),
    "at_or_below": ("rows at or below", _format_percent),
}


def _is_omitted(name: str, metrics: Metrics) -> bool:
    # With mostly zero targets the median is 0, whose MAE beats that of any good rate model.
    return name == "mae" and "deviance" in metrics


def format_metric_lines(metrics: Metrics) -> list[str]:
    """Return a line for each scalar metric, with its value for the constant baseline."""
    baseline = metrics["baseline"]
    lines = []
    for name, (label, formatter) in _SCALAR_FORMATS.items():
        if metrics.get(name) is None or _is_omitted(name, metrics):
            continue
        if "events" in metrics and name.startswith("mean_"):
            label = f"{name.removeprefix('mean_')} events per row"
        line = f"{label}: {formatter(metrics[name])}"
        if name in baseline:
            line += f" (baseline {formatter(baseline[name])})"
        lines.append(line)
    return lines


def _build_record_table(
    title: str, records: Sequence[Metrics], names: Sequence[str] | None = None
) -> TextTable:
    """Format `records`, with a column for each of `names`: by default, all that have a format."""
    if names is None:
        names = [name for name in records[0] if name in _COLUMN_FORMATS]
    rows = [
        [
            "-" if record.get(name) is None else _COLUMN_FORMATS[name][1](record[name])
            for name in names
        ]
        for record in records
    ]
    alignment = "".join("<" if _COLUMN_FORMATS[name][1] is str else ">" for name in names)
    return TextTable(
        title=title,
        header=[_COLUMN_FORMATS[name][0] for name in names],
        rows=rows,
        alignment=alignment,
    )


def _build_confusion_table(counts: list[list[float]], classes: list[str]) -> Block:
    if len(classes) > _MAX_CONFUSION_CLASSES:
        return f"The confusion matrix of {len(classes):,} classes is too wide to print."
    rows = [
        [name, *(format_rounded(count, 9) for count in row)]
        for name, row in zip([*classes, "(unknown to the model)"], counts, strict=False)
    ]
    title = "Confusion matrix: a column for each predicted class"
    return TextTable(
        title=title, header=["actual", *classes], rows=rows, alignment="<" + ">" * len(classes)
    )


def _build_segment_tables(metrics: Metrics) -> list[Block]:
    """Return tables of actual against expected, and of the metrics, with a row per segment."""
    records = [
        record | {"segment": "(missing)"} if record["segment"] is None else record
        for record in metrics["segments"]
    ]
    available_names = {name for record in records for name in record}
    if all(record["weight"] == record["rows"] for record in records):
        available_names.remove("weight")
    if "auc" in available_names:
        available_names.remove("gini")  # a linear function of the AUC
    total_names = [name for name in _SEGMENT_TOTALS if name in available_names]
    metric_names = [
        name
        for name in _SEGMENT_METRICS
        if name in available_names and not _is_omitted(name, metrics)
    ]
    if "actual_total" not in available_names:
        names = ["segment", *total_names, *metric_names]
        return [_build_record_table("Metrics by segment", records, names)]
    subject = "totals"
    if "positive_class" in metrics:
        subject = f"rows of class {metrics['positive_class']}"
    elif "events" in metrics:
        subject = "events"
    title = f"Actual against expected {subject}, by segment"
    return [
        _build_record_table(title, records, ["segment", *total_names]),
        _build_record_table("Metrics by segment", records, ["segment", *metric_names]),
    ]


def build_metric_tables(metrics: Metrics) -> list[Block]:
    """Return a table for each non-scalar metric."""
    classes = [record["class"] for record in metrics.get("classes", ())]
    if "positive_class" in metrics:
        prediction_label = f"probability of {metrics['positive_class']}"
    elif classes:
        prediction_label = "probability of the predicted class"
    else:
        prediction_label = "prediction"
    titles = {
        "classes": "Precision and recall",
        "outputs": "Errors by output",
        "levels": "Quantile levels",
        "calibration": f"Calibration: the mean {prediction_label}, by decile",
        "double_lift": "Double lift: means by decile of the model's correction to the offset",
        "survival": "Survival by third of risk, at the quartiles of the follow-up time",
        "thresholds": f"Thresholds on the {prediction_label}",
    }
    tables = []
    if "confusion" in metrics:
        tables.append(_build_confusion_table(metrics["confusion"], classes))
    tables += [
        _build_record_table(title, metrics[key]) for key, title in titles.items() if key in metrics
    ]
    if "segments" in metrics:
        tables += _build_segment_tables(metrics)
    return tables
