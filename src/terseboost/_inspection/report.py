"""The HTML model report, for model validation and sign-off."""

import datetime
import inspect
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._data.offset import read_offset
from .._data.table import Table
from .._model.model import Model
from .._model.shapley import SHAPLEY_RELATIVE_TOLERANCE, has_reference
from .._threads import ONE_THREAD, Threads
from .._version import __version__
from .condition_formatting import format_weight, is_multiplicative, to_multipliers
from .drawing import Plot
from .drift import format_drift, has_drift_statistics, measure_drift
from .effect import get_positive_sign
from .effect_plots import importances
from .effects import EffectList, get_effects, read_feature_values
from .evaluation import compute_offset_metrics
from .evaluation_data import EvaluationData, read_evaluation_data, read_weights
from .evidence import compute_predicted_means
from .explain import explain_by_feature
from .fit_plots import error_by_size, learning_curve
from .html_page import render_blocks, render_list, render_page, render_plots, render_searchable
from .layout import Block, TextTable, format_count, format_rounded
from .metric_formatting import build_metric_tables, format_metric_lines
from .metric_plots import iter_metric_plots
from .metrics import compute_model_metrics
from .reasons import format_feature_value, format_short_value, get_score_names, resolve_direction
from .report_effects import can_decompose, render_effects
from .report_overview import (
    describe_drift,
    describe_model,
    describe_performance,
    describe_validation,
)
from .scorecard import Scorecard, find_scorecard_obstacle
from .summary import list_terms
from .survival_plots import draw_survival_by_hazard_ratio

_MAX_BACKGROUND_ROWS = 20_000
_MAX_LISTED_FEATURES = 100
_MAX_SCORECARD_CONDITIONS = 200
_MAX_FULL_LIST_PARAMETERS = 50_000  # a larger model's term list truncates each term
_EXAMPLE_QUANTILES = {"highest": 1.0, "high": 0.9, "middle": 0.5, "low": 0.1, "lowest": 0.0}
_REASONS_PER_SIGN = 3
_MAX_REPR_LENGTH = 300  # characters
_SECTION_HEADINGS = "Effects", "Survival", "Performance", "Scorecard", "Drift", "Reasons"
_SIGN_OFF_TABLE = TextTable(
    title="",
    header=["role", "name", "date", "signature"],
    rows=[[role, "", "", ""] for role in ("prepared by", "validated by", "approved by")],
    alignment="<<<<",
)


class _Rows(NamedTuple):
    """The rows that a report is on."""

    table: Table
    scores: np.ndarray
    weights: np.ndarray


def render_report(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    title: str = "Model report",
    sources: Mapping[str, str] | None = None,
) -> str:
    """Return the report as HTML. X adds drift and reasons; y adds performance and bands.

    `sources` maps labels to descriptions of the input files.
    """
    if X is None and (y is not None or sample_weight is not None):
        raise ValueError("y or sample_weight was given, but X is None. Pass X too.")
    model: Model = estimator._fitted_model
    provenance = dict(sources or {})
    rows = None
    table = None
    if X is not None:
        table = estimator._read_features(X)
        with Threads(estimator.n_jobs) as threads:
            scores = model.compute_scores(table, threads)
        rows = _Rows(table=table, scores=scores, weights=read_weights(sample_weight, table.n_rows))
        provenance["Rows"] = f"{table.n_rows:,}"
        if sample_weight is not None:
            provenance["Total weight"] = format_rounded(rows.weights.sum(), 9)

    # Sections keep this order, and those that stay empty are left out.
    sections = dict.fromkeys(_SECTION_HEADINGS, "")
    if rows is None or y is None:
        performance_paragraphs = [describe_validation(estimator)]
    else:
        data = read_evaluation_data(model, estimator.get_params(), rows.scores, y, rows.weights)
        performance_paragraphs, sections["Performance"] = _render_performance(
            estimator, data, rows.table
        )
        if data.targets.ndim == 1 and (data.targets == len(model.outputs.labels)).any():
            y = None  # the evidence for effects is undefined for a class that the model lacks
    effects = None
    if can_decompose(model, has_rows=X is not None):
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # X was read above
            effects = get_effects(estimator, X, y, sample_weight, keep_training_reference=True)
        sections["Effects"] = render_effects(effects, table) if effects else ""
        sections["Survival"] = _render_survival_curves(effects)
    overview = [describe_model(model, effects), *performance_paragraphs]
    sections["Scorecard"] = _render_scorecard(model)
    if rows is not None and has_drift_statistics(model):
        with Threads(estimator.n_jobs) as threads:
            drift = measure_drift(model, [X], threads)
        sections["Drift"] = render_blocks(format_drift(drift))
        overview.append(describe_drift(drift))
    if rows is not None and model.terms:
        sections["Reasons"] = render_blocks(_build_reason_blocks(model, rows))
    sections["Features"] = render_blocks([_build_feature_block(model, table)])
    sections["Training"] = render_plots(_iter_fit_plots(estimator))
    sections["Terms"] = _render_terms(model)
    sections["Sign-off"] = render_blocks([_SIGN_OFF_TABLE])
    sections["Settings"] = render_blocks(_iter_setting_blocks(estimator, provenance))
    sections = {heading: html for heading, html in sections.items() if html}
    return render_page(title, render_blocks(overview), sections)


def _render_performance(
    estimator: Any, data: EvaluationData, table: Table
) -> tuple[list[str], str]:
    """Return (paragraphs for the overview, the section's HTML)."""
    model = estimator.model_
    metrics = compute_model_metrics(model, estimator.get_params(), data)
    if model.offset_feature is not None:
        offsets = read_offset(table, model.offset_feature)
        metrics |= compute_offset_metrics(model, data, offsets[:, None])
    html = render_plots(iter_metric_plots(model, data, metrics))
    html += render_list(format_metric_lines(metrics))
    html += render_blocks(["The baseline is the best constant prediction for these rows."])
    return describe_performance(model, metrics), html + render_blocks(build_metric_tables(metrics))


def _render_survival_curves(effects: EffectList) -> str:
    model = effects.model
    if model.baseline_hazard is None:
        return ""
    text = "A row's hazard ratio is the product of its effects."
    if model.offset_feature is not None:
        text += " The offset multiplies it too."
    draw = partial(draw_survival_by_hazard_ratio, model.baseline_hazard, effects.base.item())
    return render_blocks([text]) + render_plots([("Predicted survival", draw)])


def _render_scorecard(model: Model) -> str:
    """Render the points on the default scale, if `model` is a scorecard of a readable size."""
    is_readable = 0 < model.size.conditions <= _MAX_SCORECARD_CONDITIONS
    if not is_readable or find_scorecard_obstacle(model) is not None:
        return ""
    scorecard = Scorecard(model, base_points=600, base_odds=50, double_odds=20, favour=None)
    return render_blocks(scorecard.blocks)


def _render_terms(model: Model) -> str:
    top = None if model.size.numbers <= _MAX_FULL_LIST_PARAMETERS else len(model.terms)
    introduction, *blocks = list_terms(model, top).blocks
    html = render_blocks([introduction])
    return html + render_searchable(blocks) if blocks else html


def _build_feature_block(model: Model, table: Table | None) -> Block:
    schema = model.schema
    feature_importances = model.compute_feature_importances()
    features = sorted(model.input_features, key=lambda index: (-feature_importances[index], index))
    title = f"The model reads {len(features):,} of {format_count(schema.n_inputs, 'feature')}"
    if not features:
        return f"{title}."
    if len(features) > _MAX_LISTED_FEATURES:
        features = features[:_MAX_LISTED_FEATURES]
        title += f"; these are the {len(features)} most important"
    header = ["feature", "importance"]
    rows = [[schema.get_name(index), f"{feature_importances[index]:.1%}"] for index in features]
    if table is not None:
        header += ["missing", "values"]
        for row, feature in zip(rows, features, strict=True):
            [values] = read_feature_values(table, [feature])
            present_values = values[~np.isnan(values)]
            row.append(f"{1 - len(present_values) / len(values):.1%}")
            row.append(_describe_distribution(model, feature, present_values))
    return TextTable(title=title, header=header, rows=rows, alignment="<>><"[: len(header)])


def _describe_distribution(model: Model, feature: int, present_values: np.ndarray) -> str:
    schema = model.schema
    kind = model.schema.get_kind(feature)
    if not present_values.size:
        return "none"
    if kind == "boolean":
        return f"{present_values.mean():.1%} true"
    if kind == "category":
        counts = np.bincount(present_values.astype(np.intp))
        mode = format_short_value(schema, feature, float(counts.argmax()))
        mode_fraction = counts.max() / len(present_values)
        levels = format_count(int(np.count_nonzero(counts)), "level")
        return f"{levels}; {mode_fraction:.0%} are {mode}"
    quantiles = np.quantile(present_values, [0, 0.5, 1], method="lower").tolist()
    low, median, high = (format_short_value(schema, feature, quantile) for quantile in quantiles)
    return f"{low} to {high}, median {median}"


def _iter_setting_blocks(estimator: Any, provenance: Mapping[str, str]) -> Iterator[Block]:
    def format_parameter(value: Any) -> str:
        text = repr(value)
        return text if len(text) <= _MAX_REPR_LENGTH else f"{text[:_MAX_REPR_LENGTH]}..."

    defaults = inspect.signature(type(estimator)).parameters
    rows = [
        [name, format_parameter(value), format_parameter(defaults[name].default)]
        for name, value in estimator.get_params(deep=False).items()
    ]
    changed_rows = [[name, value, default] for name, value, default in rows if value != default]
    if changed_rows:
        yield TextTable(
            title="", header=["parameter", "value", "default"], rows=changed_rows, alignment="<<<"
        )
    unchanged = ", ".join(f"{name}={value}" for name, value, default in rows if value == default)
    yield f"At their defaults: {unchanged}."
    today = datetime.datetime.now(datetime.UTC).date()
    yield f"{type(estimator).__name__}, reported on {today} by terseboost {__version__}."
    yield " ".join(f"{name}: {value}." for name, value in provenance.items())


def _iter_fit_plots(estimator: Any) -> Iterator[Plot]:
    if estimator.model_.terms:
        yield "Importance of the features", partial(importances, estimator, 10)
    if estimator.model_.edits:  # the curves describe the unedited model
        return
    if hasattr(estimator, "size_curve_"):
        yield "Loss against size", partial(error_by_size, estimator)
    elif hasattr(estimator, "validation_curve_"):
        yield "Learning curve", partial(learning_curve, estimator)
    if hasattr(estimator, "path") and len(estimator.validation_curve_["alpha"]):
        curve = estimator.validation_curve_
        yield "Loss along the regularisation path", partial(_draw_loss_by_alpha, curve)


def _draw_loss_by_alpha(curve: dict[str, np.ndarray], ax: Any) -> None:
    ax.semilogx(curve["alpha"], curve["loss"], ".-")
    ax.set(xlabel="alpha", ylabel="validation loss")
    ax.invert_xaxis()


def _build_reason_blocks(model: Model, rows: _Rows) -> list[Block]:
    """Explain the rows at fixed quantiles of the prediction, for the default reasons output."""
    table, scores, _ = rows
    names = get_score_names(model.outputs)
    output = resolve_direction(model, None).output
    row_outputs = scores.argmax(axis=1) if output is None else np.full(len(scores), output)
    sign = get_positive_sign(model)
    y_pred = compute_predicted_means(model, scores)[np.arange(len(scores)), row_outputs]
    if model.baseline_hazard is not None:
        y_pred = to_multipliers(scores[:, 0])
    elif sign < 0:
        y_pred = 1 - y_pred
    order = np.argsort(y_pred, kind="stable")
    ranks_by_row = {
        int(order[round(quantile * (len(order) - 1))]): rank
        for rank, quantile in _EXAMPLE_QUANTILES.items()
    }
    background = None
    if not has_reference(model.terms):
        sample = np.random.default_rng(0).permutation(table.n_rows)[:_MAX_BACKGROUND_ROWS]
        background = table.take(np.sort(sample))
    examples = table.take(np.array(list(ranks_by_row)))
    explanation = explain_by_feature(model, examples, background, ONE_THREAD)
    if model.baseline_hazard is not None:
        y_pred = y_pred / to_multipliers(explanation.base)
    is_regression = model.outputs.task == "regression"
    table_rows = []
    for example_index, (row, rank) in enumerate(ranks_by_row.items()):
        prediction = format_rounded(y_pred[row]) if is_regression else f"{y_pred[row]:.1%}"
        if len(names) > 1 or not is_regression:
            prediction += f" for {names[row_outputs[row]]}"
        example = examples.take(np.array([example_index]))
        values = sign * explanation.values[example_index, :, row_outputs[row]]
        reasons = [_format_reasons(model, example, values, direction) for direction in (1, -1)]
        table_rows.append([f"{row + 1:,}", rank, prediction, *reasons])
    reference = "the training rows" if background is None else "these rows"
    unit = ", as multipliers" if is_multiplicative(model) else ""
    prediction_header = "prediction" if model.baseline_hazard is None else "hazard ratio"
    header = ["row", "rank", prediction_header, "raised by", "lowered by"]
    return [
        "The features that move each row's score most from the mean of "
        f"{reference}: their Shapley values{unit}. Rows count from 1, among those of this report.",
        TextTable(title="", header=header, rows=table_rows, alignment="<<<<<"),
    ]


def _format_reasons(model: Model, row: Table, values: np.ndarray, direction: int) -> str:
    """Return a line for each of the largest Shapley `values` whose sign is `direction`."""
    lines = []
    for feature in np.argsort(-direction * values, kind="stable")[:_REASONS_PER_SIGN].tolist():
        if direction * values[feature] > SHAPLEY_RELATIVE_TOLERANCE * np.abs(values).max():
            value = read_feature_values(row, [feature]).item()
            description = format_feature_value(model.schema, feature, value)
            lines.append(f"{description} ({format_weight(model, values[feature], 3)})")
    return "\n".join(lines)
