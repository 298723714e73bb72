"""Charts of effects: curves with bands for one feature, and lines or a heat map for two."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data.table import Table
from .._model.model import Model
from .chart_axis import ChartAxis
from .condition_formatting import get_output_names, is_multiplicative
from .drawing import (
    MAX_LINES,
    REFERENCE_LINE_STYLE,
    add_legend,
    escape_label,
    format_tick,
    set_number_ticks,
)
from .effect import Effect
from .effect_tables import get_effect_header, list_points
from .scales import choose_ticks

_MAX_PAIR_LINES = 5
_MAX_UNIT_NAME_LENGTH = 18  # characters
_MAX_BANDS = 3  # more would hide each other
_MAX_HEAT_MAP_ROWS = 400
_HISTOGRAM_HEIGHT = 0.16  # fraction of the axes
_MAX_SHARED_SPAN = 3.0  # times the median span of the charts
_BAND_MARGIN = 0.08  # of a shared scale's span
_MAX_LOG_MULTIPLIER = 50.0
_OUTSIDE_LEGEND_OPTIONS: dict[str, Any] = {
    "loc": "upper left",
    "bbox_to_anchor": (1, 1),
    "handlelength": 0.8,
    "frameon": False,
}


class CurveChart:
    """Effects along one feature: `values` is (axis values, curves), in units of the score."""

    def __init__(
        self,
        model: Model,
        axis: ChartAxis,
        values: np.ndarray,
        names: Sequence[str] = (),
        band: tuple[np.ndarray, np.ndarray] | None = None,
        legend_title: str | None = None,
        output: int | None = None,
    ) -> None:
        self._model = model
        self._axis = axis
        self._values = values
        self._names = names
        self.band = band
        self._legend_title = legend_title
        self._output = output
        self.curve_limits = np.array([values.min(initial=0), values.max(initial=0)])
        self.limits = self.curve_limits
        if band is not None:  # a band where there are few rows must not flatten the curve
            margin = np.ptp(self.limits) / 2
            band_limits = np.array([band[0].min(initial=0), band[1].max(initial=0)])
            self.limits = band_limits.clip(self.limits[0] - margin, self.limits[1] + margin)

    def draw(self, ax: Any) -> Any:
        axis = self._axis
        is_horizontal = axis.has_long_labels
        feature_axis, value_axis = (ax.yaxis, ax.xaxis) if is_horizontal else (ax.xaxis, ax.yaxis)
        axis.apply_scale(feature_axis)
        if is_multiplicative(self._model):
            getattr(ax, f"set_{value_axis.axis_name}scale")("log")
        artists = [self._draw_curve(ax, index) for index in range(self._values.shape[1])]
        draw_reference_line = ax.axvline if is_horizontal else ax.axhline
        draw_reference_line(to_effect_units(self._model, np.zeros(1))[0], **REFERENCE_LINE_STYLE)
        has_histogram = self._draw_histogram(ax)
        axis.apply_labels(feature_axis)
        if axis.is_discrete:
            ends = -0.6, len(axis.levels) - 0.4
            getattr(ax, f"set_{feature_axis.axis_name}lim")(ends[::-1] if is_horizontal else ends)
        if is_horizontal and len(axis.levels) > 10:
            ax.tick_params(axis="y", labelsize="small")
        self._format_value_axis(value_axis, has_histogram)
        if self._legend_title is not None:
            title = escape_label(self._legend_title, 30)
            add_legend(ax, artists, self._names, max_length=40, title=title, title_fontsize="small")
        elif self._names:
            add_legend(ax, artists, self._names, **_OUTSIDE_LEGEND_OPTIONS)
        return ax

    def _draw_curve(self, ax: Any, index: int) -> Any:
        """Draw one curve with its band, and return its artist for the legend."""
        axis = self._axis
        color = f"C{index}"
        values = to_effect_units(self._model, self._values[:, index])
        band = None
        if self.band is not None:
            band = to_effect_units(self._model, np.array(self.band)[..., index])
        n_points = len(axis.grid)
        artists = []
        if n_points:
            positions = axis.positions[:n_points]
            marker = "." if axis.has_whole_grid else ""
            artists = ax.plot(positions, values[:n_points], color=color, marker=marker)
            if band is not None:
                ax.fill_between(positions, *band[:, :n_points], color=color, alpha=0.2, linewidth=0)
        if axis.levels:
            positions = axis.positions[n_points:]
            if axis.is_discrete:  # markers of several curves must not hide each other
                n_curves = self._values.shape[1]
                positions = positions + 0.6 * ((index + 0.5) / n_curves - 0.5)
            if band is not None:
                draw_intervals = ax.hlines if axis.has_long_labels else ax.vlines
                draw_intervals(positions, *band[:, n_points:], color=color, alpha=0.3, linewidth=5)
            points = [positions, values[n_points:]]
            if axis.has_long_labels:
                points.reverse()
            artists.append(ax.scatter(*points, s=26, color=color, zorder=3))
        return artists[0]

    def _draw_histogram(self, ax: Any) -> bool:
        """Draw where the rows are, and return whether they are known."""
        histogram = self._axis.compute_histogram()
        if histogram is None:
            return False
        edges, heights = histogram
        heights = heights * _HISTOGRAM_HEIGHT / heights.max(initial=1)
        style = {"step": "post", "color": "0.85", "linewidth": 0, "zorder": 0}
        if self._axis.has_long_labels:
            ax.fill_betweenx(edges, heights, transform=ax.get_yaxis_transform(), **style)
        else:
            ax.fill_between(edges, heights, transform=ax.get_xaxis_transform(), **style)
        return True

    def _format_value_axis(self, axis: Any, has_histogram: bool) -> None:
        padding = 0.06 * (np.ptp(self.limits) or 1.0)
        low, high = self.limits + np.array([-padding, padding])
        bottom = low - has_histogram * (high - low) * _HISTOGRAM_HEIGHT / (1 - _HISTOGRAM_HEIGHT)
        limits = to_effect_units(self._model, np.array([bottom, high]))
        getattr(axis.axes, f"set_{axis.axis_name}lim")(*limits)
        max_count = 4 if axis.axis_name == "x" else 7
        _set_effect_ticks(self._model, axis, limits[0], limits[1], max_count)
        axis.set_label_text(_format_effect_unit(self._model, self._output))


class HeatMapChart:
    """An effect of two features: `values` is (x values, y values), in units of the score."""

    def __init__(
        self,
        model: Model,
        axes: Sequence[ChartAxis],
        values: np.ndarray,
        columns: Sequence[np.ndarray | None],
        output: int,
    ) -> None:
        self._model = model
        self._axes = axes
        self._values = values
        self._columns = columns
        self._output = output

    def draw(self, ax: Any) -> Any:
        model = self._model
        x_axis, y_axis = self._axes
        x_axis.apply_scale(ax.xaxis)
        y_axis.apply_scale(ax.yaxis)
        edges = [axis.compute_cell_edges() for axis in self._axes]
        limit = np.abs(self._values).max() or 1.0
        style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "rasterized": True}
        mesh = ax.pcolormesh(*edges, self._values.T, **style)
        for axis, ends, draw_line in zip(self._axes, edges, (ax.axvline, ax.axhline), strict=True):
            if axis.levels and not axis.is_discrete:
                draw_line(ends[len(axis.grid)], color="white", linewidth=3)
        x_column, y_column = self._columns
        if x_column is not None and y_column is not None:
            rng = np.random.default_rng(0)
            rows = rng.permutation(len(x_column))[:_MAX_HEAT_MAP_ROWS]
            x = x_axis.compute_dot_positions(x_column[rows], rng)
            y = y_axis.compute_dot_positions(y_column[rows], rng)
            ax.scatter(x, y, s=3, color="black", alpha=0.3, linewidths=0, rasterized=True)
        x_axis.apply_labels(ax.xaxis)
        y_axis.apply_labels(ax.yaxis)
        ax.tick_params(labelsize="small")
        colorbar = ax.figure.colorbar(mesh, ax=ax, label=_format_effect_unit(model, self._output))
        if is_multiplicative(model):
            low, high = to_effect_units(model, np.array([-limit, limit]))
            ticks = _choose_multiplier_ticks(low, high, 6)
            colorbar.set_ticks(np.log(ticks), labels=[f"×{format_tick(tick)}" for tick in ticks])
        else:
            _set_effect_ticks(model, colorbar.ax.yaxis, -limit, limit, max_count=6)
        return ax


Chart = CurveChart | HeatMapChart


def to_effect_units(model: Model, scores: np.ndarray) -> np.ndarray:
    """Convert scores to multipliers if the model's effects multiply."""
    if not is_multiplicative(model):
        return scores
    return np.asarray(np.exp(scores.clip(-_MAX_LOG_MULTIPLIER, _MAX_LOG_MULTIPLIER)))


def _choose_multiplier_ticks(low: float, high: float, max_count: int) -> list[float]:
    return choose_ticks(low, high, np.log, max_count, preferred=[1.0])


def _set_effect_ticks(model: Model, axis: Any, low: float, high: float, max_count: int) -> None:
    if is_multiplicative(model):
        ticks = _choose_multiplier_ticks(low, high, max_count + 2)
        axis.set_ticks(ticks, [f"×{format_tick(tick)}" for tick in ticks])
        axis.set_ticks([], minor=True)
    else:
        set_number_ticks(axis, max_count)
        axis.set_major_formatter(lambda x, _: ("+" if x > 0 else "") + format_tick(x))


def _format_effect_unit(model: Model, output: int | None) -> str:
    """Return the title of an effect's axis. `output` is the one score column shown, if any."""
    outputs = model.outputs
    if outputs.task == "binary":
        name = str(outputs.labels[outputs.positive_index])
        if outputs.names and len(outputs.names[0] + name) <= _MAX_UNIT_NAME_LENGTH - 3:
            name = f"{outputs.names[0]} = {name}"
    elif outputs.count > 1:
        name = "" if output is None else get_output_names(outputs)[output]
    else:
        name = model.target_names[0] if model.target_names else ""
    if model.baseline_hazard is not None:
        return get_effect_header(model)
    unit = "log odds" if outputs.task != "regression" and model.link.scale == 1 else "score"
    if is_multiplicative(model):
        unit = "multiplier"
    elif outputs.task == "regression":
        return f"effect on {escape_label(name, _MAX_UNIT_NAME_LENGTH) or 'the prediction'}"
    return f"{unit} of {escape_label(name, _MAX_UNIT_NAME_LENGTH)}" if name else unit


def _read_columns(effect: Effect, table: Table | None) -> Sequence[np.ndarray | None]:
    return [None] * len(effect.axes) if table is None else list(effect.read_values(table))


def _select_outputs(values: np.ndarray, output: int | None, max_count: int) -> np.ndarray:
    """Return `output`, or else up to `max_count` columns of `values` that vary most."""
    if output is not None:
        return np.array([output])
    spans = np.ptp(values.reshape(-1, values.shape[-1]), axis=0)
    return np.sort(np.argsort(-spans, kind="stable")[:max_count])


def build_chart(effect: Effect, table: Table | None, output: int | None = None) -> Chart:
    """Return the chart of a main effect or a pair effect. `table` adds where its rows are."""
    columns = _read_columns(effect, table)
    if len(effect.axes) == 1:
        return _build_main_chart(effect, columns[0], output)
    points = [list_points(effect, position, is_complete=False) for position in (0, 1)]
    axes = [
        ChartAxis(effect.model, [axis], column)
        for axis, column in zip(effect.axes, columns, strict=True)
    ]
    line_candidates = [index for index in (0, 1) if len(points[index]) <= _MAX_PAIR_LINES]
    if not line_candidates:
        values = effect.compute_grid(*(axis.values for axis in axes))
        if axes[0].has_long_labels:  # long labels are easier to read on the vertical axis
            values = values.swapaxes(0, 1)
            return _build_heat_map(effect.model, axes[::-1], values, columns[::-1], output)
        return _build_heat_map(effect.model, axes, values, columns, output)
    line_position = min(line_candidates, key=lambda i: (not axes[i].is_discrete, len(points[i])))
    line_points = points[line_position]
    axis = axes[1 - line_position]
    arguments = [
        (effect.axes[1 - line_position].partition.locate(axis.values), np.nan_to_num(axis.values)),
        (np.array([p.range_index for p in line_points]), np.array([p.value for p in line_points])),
    ]
    if line_position == 0:
        values = effect.compute_in_ranges(*arguments[::-1]).swapaxes(0, 1)
    else:
        values = effect.compute_in_ranges(*arguments)
    [output] = _select_outputs(values, output, 1)
    return CurveChart(
        effect.model,
        axis,
        values[..., output],
        names=[point.label for point in line_points],
        legend_title=effect.axes[line_position].name,
        output=output,
    )


def _build_main_chart(effect: Effect, column: np.ndarray | None, output: int | None) -> CurveChart:
    model = effect.model
    category_effects = None
    if categories := model.schema.categories.get(effect.feature_indices[0]):
        values = effect.compute_grid(np.arange(len(categories)))
        category_effects = values[:, _select_outputs(values, output, 1)[0]]
    axis = ChartAxis(model, effect.axes, column, category_effects)
    values = effect.compute_grid(axis.values)
    outputs = _select_outputs(values, output, MAX_LINES)
    band = effect.compute_band(axis.values) if len(outputs) <= _MAX_BANDS else None
    if band is not None:
        band = band[0][:, outputs], band[1][:, outputs]
    names = get_output_names(model.outputs)
    return CurveChart(
        model,
        axis,
        values[:, outputs],
        names=[names[index] for index in outputs] if len(names) > 1 else (),
        band=band,
    )


def _build_heat_map(
    model: Model,
    axes: Sequence[ChartAxis],
    values: np.ndarray,
    columns: Sequence[np.ndarray | None],
    output: int | None,
) -> HeatMapChart:
    [output] = _select_outputs(values, output, 1)
    return HeatMapChart(model, axes, values[..., output], columns, output)


def build_joint_chart(
    pair: Effect, main_effects: Sequence[Effect], table: Table | None, output: int | None
) -> HeatMapChart:
    """Return a heat map of a pair effect plus its two `main_effects`, in the order of those."""
    positions = [pair.feature_indices.index(main.feature_indices[0]) for main in main_effects]
    columns = [_read_columns(main, table)[0] for main in main_effects]
    axes = [
        ChartAxis(pair.model, [main.axes[0], pair.axes[position]], column)
        for main, position, column in zip(main_effects, positions, columns, strict=True)
    ]
    values = pair.compute_grid(*(axes[position].values for position in positions))
    values = values.transpose(*positions, 2)
    values = values + main_effects[0].compute_grid(axes[0].values)[:, None]
    values = values + main_effects[1].compute_grid(axes[1].values)
    return _build_heat_map(pair.model, axes, values, columns, output)


def set_shared_limits(charts: Sequence[Chart]) -> None:
    """Give the charts one scale, except those whose effect is large enough to flatten the rest."""
    curve_charts = [chart for chart in charts if isinstance(chart, CurveChart)]
    if not curve_charts:
        return
    limits = np.array([chart.curve_limits for chart in curve_charts])
    spans = np.ptp(limits, axis=1)
    shared = limits[spans <= _MAX_SHARED_SPAN * np.median(spans)]
    for chart in curve_charts:
        low = min(chart.curve_limits[0], shared.min())
        high = max(chart.curve_limits[1], shared.max())
        chart.limits = np.array([low, high]) + _BAND_MARGIN * np.array([low - high, high - low])
