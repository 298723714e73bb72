"""A short table for a main effect, and a small grid for a pair effect."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._model.model import Model
from .condition_formatting import (
    choose_slope_unit,
    format_weight,
    get_output_names,
    is_multiplicative,
    to_multipliers,
)
from .effect import Effect
from .evidence import average_by_cell, compute_weight_of_evidence
from .layout import TextTable, format_rounded, format_share
from .shapes import Axis
from .simplification import merge_category_groups, merge_intervals, select_points

_MAX_EXACT_ROWS = 12  # an effect with more ranges is simplified to `_SIMPLIFIED_ROWS`
_MAX_EXACT_SLOPED_ROWS = 6
_MAX_DETAILED_ROWS = 18
_SIMPLIFIED_ROWS = 8
_MAX_CATEGORIES = 6  # in a row's label
_MAX_GRID_CATEGORIES = 4
_MAX_OUTPUT_COLUMNS = 4
_MAX_GRID_SHAPE = 7, 5
_MAX_DECIMALS = 12

_Formatter = Callable[[float], str]


def build_effect_tables(
    effect: Effect, is_complete: bool = False, is_detailed: bool = False
) -> list[TextTable]:
    """Format `effect`: in full if `is_complete`, or else in one short table.

    `is_detailed` adds every column of evidence.
    """
    title = f"{effect.name}: {format_share(effect.variance_share)} of the variance"
    values = effect.columns["effect"][effect.is_listed]
    outputs = np.argsort(-np.ptp(values, axis=0), kind="stable") if len(values) else np.arange(1)
    n_columns = _MAX_OUTPUT_COLUMNS if len(effect.axes) == 1 else 1
    if not is_complete and len(outputs) > n_columns:
        noun = "output that it moves" if n_columns == 1 else "outputs that it moves"
        title += f", for the {noun} most"
        outputs = outputs[:n_columns]
    outputs = np.sort(outputs)
    if len(effect.axes) == 2:
        return [table for o in outputs for table in _build_grids(effect, o, title, is_complete)]
    return [
        _build_main_table(
            effect, outputs[start : start + n_columns], title, is_complete, is_detailed
        )
        for start in range(0, len(outputs), n_columns)
    ]


def _make_formatter(model: Model, values: np.ndarray, is_complete: bool) -> _Formatter:
    """Return a formatter with the same decimals for all `values`, so that a column lines up."""
    magnitudes = np.abs(values[np.isfinite(values)])
    largest = magnitudes.max(initial=0) or 1.0
    has_multipliers = is_multiplicative(model)
    if has_multipliers or model.outputs.task != "regression":
        decimals = max(1 - math.floor(math.log10(largest)), 2) + is_complete
    else:  # one extreme value must not round the others to nothing
        typical = max(float(np.median(magnitudes)) if len(magnitudes) else 0, largest / 10)
        decimals = 2 + is_complete - math.floor(math.log10(typical))
    if abs(decimals) > _MAX_DECIMALS or (has_multipliers and largest > 4):
        return lambda value: format_weight(model, value, 3 + is_complete)
    if has_multipliers:
        return lambda value: f"×{to_multipliers(np.array(value)):,.{decimals}f}"

    def format_addend(value: float) -> str:
        rounded = round(float(value), decimals)
        return f"{rounded:+,.{max(decimals, 0)}f}" if rounded else "0"

    return format_addend


def _format_span(format_number: _Formatter, start: float, end: float) -> str:
    return " to ".join(dict.fromkeys([format_number(start), format_number(end)]))


def _group_ranges(effect: Effect, outputs: np.ndarray, is_complete: bool) -> list[list[int]]:
    """Return the ranges of each row of a main effect's table."""
    [axis] = effect.axes
    starts = effect.columns["effect_start"][:, outputs]
    listed = np.flatnonzero(effect.is_listed).tolist()
    regular = [i for i in listed if axis.ranges[i].kind in ("interval", "categories")]
    others = [[index] for index in listed[len(regular) :]]
    is_categorical = not axis.is_interval.any()
    if is_categorical and not axis.is_ordered:
        regular.sort(key=lambda index: -starts[index, 0])
    is_sloped = effect.coefficients[:, 1:].any()
    if is_complete or len(regular) <= (_MAX_EXACT_SLOPED_ROWS if is_sloped else _MAX_EXACT_ROWS):
        return [[index] for index in regular] + others
    weights = np.ones(len(starts)) if effect.totals is None else effect.totals.weights
    weights = weights[regular] / (weights.sum() or 1) + 1e-4
    if is_categorical:
        groups = merge_category_groups(starts[regular], weights, _SIMPLIFIED_ROWS)
    else:
        positions = np.column_stack(axis.get_finite_ends())[regular]
        values = np.stack([starts, effect.columns["effect_end"][:, outputs]], axis=1)[regular]
        groups = merge_intervals(positions, values, weights, _SIMPLIFIED_ROWS)
    return [[regular[position] for position in group] for group in groups] + others


def _build_main_table(
    effect: Effect, outputs: np.ndarray, title: str, is_complete: bool, is_detailed: bool
) -> TextTable:
    model = effect.model
    [axis] = effect.axes
    # Merging would undo the splits at deciles, with which the evidence tests a slope.
    keeps_ranges = is_detailed and effect.is_listed.sum() <= _MAX_DETAILED_ROWS
    groups = _group_ranges(effect, outputs, is_complete or bool(keeps_ranges))
    starts = effect.columns["effect_start"]
    ends = effect.columns["effect_end"]
    listed_values = np.array([starts, ends])[:, effect.is_listed]
    format_number = _make_formatter(model, listed_values, is_complete)
    max_categories = None if is_complete else _MAX_CATEGORIES

    def format_label(group: list[int]) -> str:
        span = (
            format_number(starts[group[0], outputs[0]]),
            format_number(ends[group[-1], outputs[0]]),
        )
        if axis.is_interval[group[0]] and span[0] != span[1]:
            return axis.format_closed_interval(group[0], group[-1])
        return axis.format_label(group, max_categories)

    columns = [("range" if axis.is_interval.any() else "category", list(map(format_label, groups)))]

    def format_group(group: list[int], output: int) -> str:
        if axis.is_interval[group[0]]:
            return _format_span(format_number, starts[group[0], output], ends[group[-1], output])
        return _format_span(format_number, starts[group, output].min(), starts[group, output].max())

    headers = get_output_names(model.outputs)
    if model.outputs.count == 1:
        headers = [get_effect_header(model)]
    columns += [(headers[o], [format_group(group, o) for group in groups]) for o in outputs]
    if model.outputs.count == 1 and any(slopes := _format_slopes(effect, groups, columns[1][1])):
        is_straight = len(groups) == sum(map(len, groups)) and not effect.coefficients[:, 2:].any()
        columns.append(("slope" if is_straight else "mean slope", slopes))
    columns += _build_evidence_columns(effect, groups, format_number if is_detailed else None)
    if (n_ranges := sum(map(len, groups))) > len(groups):
        title += f", simplified from {n_ranges:,} ranges"
    if is_detailed and effect.information_value is not None:
        title += f"; information value {effect.information_value:.3f}"
    header, cells = zip(*columns, strict=True)
    return TextTable(title, header, list(zip(*cells, strict=True)), "<" + ">" * (len(header) - 1))


def get_effect_header(model: Model) -> str:
    if model.baseline_hazard is not None:
        return "hazard ratio"
    return "multiplier" if is_multiplicative(model) else "effect"


def _format_slopes(effect: Effect, groups: Sequence[Sequence[int]], spans: list[str]) -> list[str]:
    """Return the mean slope of each row whose text in `spans` changes. All share one unit."""
    [axis] = effect.axes
    firsts, lasts = axis.get_finite_ends()
    slopes = {}
    widths = []
    for row, group in enumerate(groups):
        width = lasts[group[-1]] - firsts[group[0]]
        change = effect.columns["effect_end"][group[-1]] - effect.columns["effect_start"][group[0]]
        if not effect.coefficients[group, 1:].any():
            continue
        if np.isinf(axis.lasts[group[-1]] - axis.firsts[group[0]]) and len(group) == 1:
            slopes[row] = effect.columns["slope"].item(group[0])  # a linear term of unknown range
        elif " to " in spans[row]:
            slopes[row] = change.item() / width
            widths.append(width)
    step, unit = choose_slope_unit(
        effect.model.schema, axis.feature, statistics.median_low(widths or [1.0])
    )
    cells = [""] * len(groups)
    for row, slope in slopes.items():
        cells[row] = f"{format_weight(effect.model, slope * step, 3)} per {unit}"
    return cells


def _build_evidence_columns(
    effect: Effect, groups: Sequence[Sequence[int]], format_number: _Formatter | None
) -> list[tuple[str, list[str]]]:
    """Return (header, cells) of the evidence. With `format_number`, include every column."""
    totals = effect.totals
    if totals is None:
        return []
    cells = np.full(len(totals.weights), len(groups))
    for row, group in enumerate(groups):
        cells[group] = row
    row_counts = np.bincount(cells, totals.row_counts, len(groups))[: len(groups)]
    if format_number is None:
        columns = [("rows", [format_share(count / row_counts.sum()) for count in row_counts])]
    else:
        columns = [("rows", [f"{count:,.0f}" for count in row_counts])]
        if (totals.weights != totals.row_counts).any():
            weights = np.bincount(cells, totals.weights, len(groups))[: len(groups)]
            columns.append(("exposure", [format_rounded(weight, 4) for weight in weights]))
    if effect.model.outputs.count > 1:
        return columns

    def average(name: str) -> np.ndarray:
        means = average_by_cell(cells, len(groups) + 1, effect.columns[name], totals.weights)
        return means[:-1, 0]

    is_rate = effect.model.outputs.task != "regression" or effect.model.baseline_hazard is not None
    names = [name for name in ("observed", "predicted") if name in effect.columns]
    means = np.array([average(name) for name in names])
    columns += zip(names, _format_means(means, is_rate), strict=True)
    if format_number is not None and "lower" in effect.columns:
        bands = zip(average("lower"), average("upper"), strict=True)
        texts = ["" if np.isnan(band[0]) else _format_span(format_number, *band) for band in bands]
        columns.append(("90% band of mean", texts))
    if format_number is not None and "weight_of_evidence" in effect.columns:
        grouped = totals._replace(
            row_counts=row_counts,
            weights=np.bincount(cells, totals.weights, len(groups))[: len(groups)],
            observed=average("observed")[:, None],
        )
        values = compute_weight_of_evidence(grouped)[0]
        columns.append(("WoE", ["" if np.isnan(value) else f"{value:+.2f}" for value in values]))
    return columns


def _format_means(means: np.ndarray, is_rate: bool) -> list[list[str]]:
    """Format percentages, or numbers with the decimals that give the median three digits."""
    magnitudes = np.abs(means[np.isfinite(means) & (means != 0)])
    decimals = 2 - math.floor(math.log10(np.median(magnitudes))) if len(magnitudes) else 0

    def format_mean(mean: float) -> str:
        if is_rate:
            return f"{mean:.{1 if decimals < 5 else 3}%}"
        if abs(decimals) > _MAX_DECIMALS:
            return format_rounded(mean, 3)
        return f"{round(mean, decimals) + 0.0:,.{max(decimals, 0)}f}"

    return [["" if np.isnan(mean) else format_mean(mean) for mean in row] for row in means.tolist()]


class GridPoint(NamedTuple):
    """A row or column of a pair's grid: a range on which the effect is constant, or one value."""

    range_index: int
    value: float
    label: str


def list_points(effect: Effect, position: int, is_complete: bool) -> list[GridPoint]:
    """Return the points of one axis between which the effect is linear."""
    axis: Axis = effect.axes[position]
    coefficients = np.moveaxis(effect.coefficients, (2 * position, 2 * position + 1), (0, 1))
    is_sloped = coefficients[:, 1:].any(axis=(1, 2, 3, 4)) & (axis.firsts != axis.lasts)
    firsts, lasts = axis.get_finite_ends()
    is_possible = axis.is_possible
    points = []
    for index in np.flatnonzero(is_possible).tolist():
        value_range = axis.ranges[index]
        has_next = index + 1 < len(is_possible) and is_possible[index + 1]
        has_next = has_next and axis.is_interval[index + 1]
        joins_next = has_next and value_range.high not in axis.thresholds
        if not is_sloped[index]:
            label = axis.format_label([index], None if is_complete else _MAX_GRID_CATEGORIES)
            if joins_next and is_sloped[index + 1] and axis.domain.is_whole:
                label = axis.format_interval(value_range.low, np.floor(value_range.high) + 1)
            points.append(GridPoint(index, firsts[index], label))
            continue
        joins_previous = index > 0 and is_possible[index - 1] and not is_sloped[index - 1]
        if not joins_previous or value_range.low in axis.thresholds:
            points.append(GridPoint(index, firsts[index], axis.format_value(firsts[index])))
        if not joins_next:
            prefix = "just below " if has_next and not axis.domain.is_whole else ""
            points.append(GridPoint(index, lasts[index], prefix + axis.format_value(lasts[index])))
    return points


def _build_grids(effect: Effect, output: int, title: str, is_complete: bool) -> list[TextTable]:
    """Return the pair effect on `output`, in as many grids as its columns need."""
    points = [list_points(effect, position, is_complete) for position in (0, 1)]
    arguments = [
        (np.array([p.range_index for p in axis], int), np.array([p.value for p in axis]))
        for axis in points
    ]
    values = effect.compute_in_ranges(*arguments)[..., output]
    axes = list(effect.axes)
    label_widths = [sum(len(point.label) + 8 for point in axis) for axis in points]
    if label_widths[1] > label_widths[0]:  # long or many labels fit better in rows
        axes.reverse()
        points.reverse()
        values = values.T
    if effect.model.outputs.count > 1:
        title += f": {get_output_names(effect.model.outputs)[output]}"
    if not is_complete and (np.array(values.shape) > _MAX_GRID_SHAPE).any():
        title += f", at some of its {values.shape[0]:,} × {values.shape[1]:,} points"
        rows = select_points(values, _MAX_GRID_SHAPE[0], bool(axes[0].is_interval[0]))
        columns = select_points(values.T, _MAX_GRID_SHAPE[1], bool(axes[1].is_interval[0]))
        points = [[points[0][row] for row in rows], [points[1][column] for column in columns]]
        values = values[np.ix_(rows, columns)]
    format_number = _make_formatter(effect.model, values, is_complete)
    tables = []
    for start in range(0, values.shape[1], _MAX_GRID_SHAPE[1]):
        block = slice(start, start + _MAX_GRID_SHAPE[1])
        header = [f"{axes[0].name} \\ {axes[1].name}", *(p.label for p in points[1][block])]
        cells = [
            [point.label, *map(format_number, row)]
            for point, row in zip(points[0], values[:, block], strict=True)
        ]
        tables.append(TextTable(title, header, cells, "<" + ">" * (len(header) - 1)))
    return tables
