"""Plots of feature importances, effects and Shapley values."""

from typing import Any

import numpy as np

from .._data.inputs import InputData, find_features, read_table
from .._data.schema import Schema
from .._data.table import Table
from .._extras import import_extra
from .._threads import ONE_THREAD
from .drawing import add_bars, escape_label, get_or_create_axes, set_percent_ticks
from .effect import get_positive_sign
from .effect_charts import build_chart, build_joint_chart, set_shared_limits
from .effects import EffectList, get_effects, read_feature_values
from .explain import explain_by_feature
from .layout import format_rounded, format_share
from .reasons import format_feature_value, get_score_names

_GRID_COLUMN_COUNT = 3
_MAX_EXPLAINED_TITLE_LENGTH = 28  # characters
_GRID_CELL_SIZE = 4.2, 3.1  # inches


def importances(estimator: Any, top: int = 15, ax: Any = None) -> Any:
    """Plot the largest of `feature_importances_`."""
    ax = get_or_create_axes(ax)
    values = estimator.feature_importances_
    schema = estimator.model_.schema
    used_features = np.flatnonzero(values)
    add_bars(
        ax, [schema.get_name(feature) for feature in used_features], values[used_features], top
    )
    ax.set(xlabel="share of the importance")
    set_percent_ticks(ax.xaxis)
    return ax


def effect(
    estimator: Any,
    X: Any,
    features: Any,
    output: int | None = None,
    ax: Any = None,
    y: Any = None,
    sample_weight: Any = None,
) -> Any:
    """Plot the main effect of one feature, or the whole effect of two as a heat map.

    The effect is averaged over X or, if X is None, over the training rows. y adds a 90% band.
    Missing and special values are at the end of the axis, and grey bars are a histogram of X.
    `output` is a column of the scores. By default, the outputs that vary most are shown.
    """
    model = estimator._fitted_model
    indices = _find_effect_features(model.schema, features)
    if len(set(indices)) != len(indices) or len(indices) not in (1, 2):
        raise ValueError(
            f"features must be one column or two distinct columns, but it is {features!r}."
        )
    effect_list = get_effects(estimator, X, y, sample_weight)
    table = None
    if X is not None:  # `read_input` skips the columns that no term reads
        inputs = model.input_features.union(*map(model.schema.get_inputs, indices))
        table = read_table(InputData(X), model.schema, type(estimator).__name__, inputs=inputs)
    main_effects = [effect_list.find_or_create([index]) for index in indices]
    if len(indices) == 1:
        chart = build_chart(main_effects[0], table, output)
    else:
        chart = build_joint_chart(effect_list.find_or_create(indices), main_effects, table, output)
    return chart.draw(get_or_create_axes(ax))


def _find_effect_features(schema: Schema, features: Any) -> list[int]:
    """Return the indices of `features`: inputs as in `find_features`, or derived ones by name."""
    names = schema.names
    if schema.derived:
        code_features = schema.code_features.values()  # they have their inputs' names
        names = tuple(
            "" if feature in code_features else schema.get_name(feature)
            for feature in range(schema.n_features)
        )
    return find_features(features, names, schema.n_inputs, "features")


def effects(
    estimator: Any, X: Any = None, y: Any = None, sample_weight: Any = None, top: int = 6
) -> Any:
    """Plot the `top` strongest effects in a grid, and return the figure.

    The effects are those of `summary`. X adds a histogram of each feature, and y a 90% band.
    A title gives the effect's share of the score's variance.
    """
    if not isinstance(top, int | np.integer) or top < 1:
        raise ValueError(f"top must be an integer of at least 1, but it is {top!r}.")
    effect_list = get_effects(estimator, X, y, sample_weight, keep_training_reference=True)
    if not effect_list:
        raise ValueError("The model predicts a constant, so it has no effects to plot.")
    table = None if X is None else estimator._read_features(X)
    figure = import_extra("matplotlib.pyplot", "plot").figure()
    draw_effect_grid(effect_list, top, table, figure)
    return figure


def draw_effect_grid(effect_list: EffectList, top: int, table: Table | None, figure: Any) -> None:
    """Resize `figure`, and draw a chart for each of the `top` strongest effects."""
    shown = effect_list[:top]
    charts = [build_chart(shown_effect, table) for shown_effect in shown]
    set_shared_limits(charts)
    n_columns = 2 if len(shown) == 4 else min(len(shown), _GRID_COLUMN_COUNT)
    n_rows = -(-len(shown) // n_columns)
    figure.set_size_inches(np.multiply(_GRID_CELL_SIZE, [n_columns, n_rows]))
    figure.set_layout_engine("constrained")
    # With subfigures, one chart's long category labels do not narrow the others in its column.
    cells = figure.subfigures(n_rows, n_columns, squeeze=False, wspace=0.03, hspace=0.03).ravel()
    for shown_effect, chart, cell in zip(shown, charts, cells, strict=False):
        ax = chart.draw(cell.subplots())
        ax.spines[["top", "right"]].set_visible(False)
        title = f"{escape_label(shown_effect.name)}: {format_share(shown_effect.variance_share)}"
        if len(title) < _MAX_EXPLAINED_TITLE_LENGTH:
            title += " of the variance"
        cell.suptitle(title, fontsize="medium", fontweight="bold")


def explanation(
    estimator: Any,
    X: Any,
    row: int = 0,
    background: Any = None,
    output: int | None = None,
    top: int = 12,
    ax: Any = None,
) -> Any:
    """Plot the Shapley values of one row of X, against `background` or the training rows.

    `output` is a column of the scores. By default, it is the one that is highest for this row.
    With two classes, the values are toward the positive class.
    """
    row_table = estimator._read_features(X).take(np.array([row]))
    model = estimator.model_
    background_table = None if background is None else estimator._read_features(background)
    shapley = explain_by_feature(model, row_table, background_table, ONE_THREAD)
    sign = get_positive_sign(model)
    base = sign * shapley.base
    values = sign * shapley.values[0]
    scores = base + values.sum(axis=0)
    if output is None:
        output = int(scores.argmax())
    features = np.argsort(-np.abs(values[:, output]))[:top]
    feature_values = read_feature_values(row_table, features.tolist())[:, 0]
    labels = [
        format_feature_value(model.schema, feature, value)
        for feature, value in zip(features.tolist(), feature_values.tolist(), strict=True)
    ]
    ax = get_or_create_axes(ax)
    add_bars(ax, labels, values[features, output], top)
    row_score = format_rounded(scores[output], 3)
    base_score = format_rounded(base[output], 3)
    name = escape_label(get_score_names(model.outputs)[output])
    ax.set(xlabel=f"score of {name}:\n{row_score} here, {base_score} on average")
    return ax
