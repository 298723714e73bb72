"""The layout of one feature along a chart's axis: values, scale, ticks and histogram."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._extras import import_extra
from .._model.model import Model
from .condition_formatting import choose_slope_unit, format_value
from .drawing import escape_label, format_tick
from .scales import Scale, choose_scale, choose_ticks
from .shapes import Axis

_MAX_CATEGORIES = 16
_MAX_WHOLE_VALUES = 30
_MAX_LABEL_LENGTH = 28  # characters
_AXIS_LENGTH = 46  # in characters of a tick label
_MAX_PLOTTABLE_NUMBER = 1e150
_MAX_PLOTTABLE_SECONDS = 3e10  # about 950 years from 1970
_SECONDS_PER_DAY = 86_400  # matplotlib's unit for dates
_UNIFORM_POINT_COUNT = 80  # two ramps on one feature multiply to a curve, which knots alone miss
_RANGE_QUANTILES = 0.005, 0.995
_PADDING_FRACTION = 0.1  # of the range, so that both sides of a step at its end are visible
_HISTOGRAM_BIN_COUNT = 30


class Level(NamedTuple):
    """A discrete position on an axis: categories with one effect, a special value or missing."""

    values: tuple[float, ...]  # the first is the one that is plotted
    label: str

    def contains(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values) if np.isnan(self.values[0]) else np.isin(values, self.values)


class ChartAxis:
    """A continuous `grid` of a feature's values, followed by discrete `levels`.

    Either may be empty. `values` has both, and `positions` their coordinates on the axis.
    """

    def __init__(
        self,
        model: Model,
        axes: Sequence[Axis],
        column: np.ndarray | None,
        category_effects: np.ndarray | None = None,
    ) -> None:
        """Lay out the feature of `axes`, one for each of the effects whose sum is drawn.

        `column` has the rows' values, if known. `category_effects` (categories,) sorts categories.
        """
        axis = axes[0]
        self._model = model
        self._feature = axis.feature
        self._kind = model.schema.get_kind(axis.feature)
        self._column = column
        self._is_whole = axis.domain.is_whole
        self._unit = 1.0  # feature values per axis coordinate
        self._scale = Scale()
        self._note = ""
        self.grid = np.zeros(0)
        self.has_whole_grid = False  # whether the grid is every whole number in its range
        if self._kind == "category":
            self.levels = self._list_category_levels(axes, category_effects)
        else:
            self.levels = self._build_numeric_layout(axes)
        if axis.feature in model.schema.redacted:  # the categories that no term lists
            self.levels.append(Level((np.nan,), "other" if self.levels else "any value"))
        elif axis.is_possible[-1] or (column is not None and np.isnan(column).any()):
            self.levels.append(Level((np.nan,), "missing"))
        self.values = np.append(self.grid, [level.values[0] for level in self.levels])
        self.positions = np.append(self.grid / self._unit, self._compute_level_positions())

    @property
    def is_discrete(self) -> bool:
        return not len(self.grid)

    @property
    def has_long_labels(self) -> bool:
        """Whether the levels' labels would overlap side by side."""
        lengths = [min(len(level.label), _MAX_LABEL_LENGTH) + 1 for level in self.levels]
        return self.is_discrete and len(lengths) * max(lengths, default=0) > _AXIS_LENGTH

    def _list_category_levels(
        self, axes: Sequence[Axis], effects: np.ndarray | None
    ) -> list[Level]:
        """Return a level per category or, if there are many, per group with one effect."""
        axis = axes[0]
        categories = self._model.schema.categories[axis.feature]
        counts: np.ndarray = np.ones(len(categories))
        if self._column is not None:
            codes = self._column[~np.isnan(self._column)].astype(np.intp)
            counts = np.bincount(codes, minlength=len(categories))
        if len(categories) > _MAX_CATEGORIES and len(axes) == 1:
            groups = [sorted(group.codes, key=lambda c: -counts[c]) for group in axis.ranges[:-1]]
        else:
            groups = [[code] for code in range(len(categories))]
        if len(groups) > _MAX_CATEGORIES:
            priorities = np.array([counts[group].sum() for group in groups], float)
            if effects is not None:
                group_effects = effects[[group[0] for group in groups]]
                priorities *= group_effects**2
                priorities[[group_effects.argmin(), group_effects.argmax()]] = np.inf
            kept = np.sort(np.argsort(-priorities, kind="stable")[:_MAX_CATEGORIES])
            groups = [groups[index] for index in kept]
            self._note = f"{sum(map(len, groups)):,} of {len(categories):,} categories"
        if effects is not None and not axis.is_ordered:
            groups.sort(key=lambda group: -effects[group[0]])
        return [
            Level(tuple(group), _format_group([str(categories[code]) for code in group]))
            for group in groups
        ]

    def _build_numeric_layout(self, axes: Sequence[Axis]) -> list[Level]:
        """Set the grid, and return the levels of a feature that is not categorical."""
        axis = axes[0]
        schema = self._model.schema
        if self._kind == "boolean":
            return [Level((0.0,), "false"), Level((1.0,), "true")]
        special_values = axis.partition.feature.special_values
        knots = self._filter_plottable(np.concatenate([item.partition.knots for item in axes]))
        numbers = np.zeros(0)
        if self._column is not None:
            numbers = self._filter_plottable(self._column[~np.isin(self._column, special_values)])
        if len(numbers) and np.ptp(numbers):
            self._is_whole = self._kind == "number" and not (numbers % 1).any()
            low, high = _choose_range_from_rows(numbers, knots)
        else:
            numbers = self._get_training_quantiles()
            extremes = self._filter_plottable(np.array(axis.domain[:2]))
            low, high = _choose_range_without_rows(np.append(numbers, knots), extremes)
        special_values = tuple(filter(self._has_rows, special_values))
        discrete_values = list(special_values)
        grid = np.zeros(0)
        if self._is_whole and high - low == 1 and low % 1 == 0:
            discrete_values = [low, high, *special_values]
        elif self._is_whole and 1 < high - low <= _MAX_WHOLE_VALUES:
            self.has_whole_grid = True
            grid = np.arange(np.floor(low), np.ceil(high) + 1)
        else:
            self._set_scale(numbers, low, high)
            thresholds = np.concatenate([item.thresholds for item in axes])
            knots = np.append(knots, np.nextafter(thresholds, -np.inf))
            uniform = self._compute_uniform_values(low, high, _UNIFORM_POINT_COUNT)
            grid = np.union1d(knots[(low <= knots) & (knots <= high)], uniform)
            if self._is_whole and high - low > 1:  # values between whole numbers do not occur
                grid = np.union1d(np.floor(grid), np.ceil(grid))
        self.grid = grid[~np.isin(grid, axis.partition.feature.missing_values)]
        return [
            Level((value,), format_value(schema, axis.feature, value)) for value in discrete_values
        ]

    def _has_rows(self, special_value: float) -> bool:
        """Return False if `special_value` is known to be in neither the given nor training rows."""
        statistics = self._model.statistics
        if statistics is None or self._feature not in statistics.histograms:
            return True
        edges, codes, counts = statistics.histograms[self._feature]
        training_count = counts[len(edges) + 1 : -1][codes == special_value].sum()
        return bool(training_count) or (self._column is not None and special_value in self._column)

    def _filter_plottable(self, values: np.ndarray) -> np.ndarray:
        """Drop NaN and values outside matplotlib's range, such as the sentinel date 9999-12-31."""
        limit = _MAX_PLOTTABLE_SECONDS if self._kind == "date" else _MAX_PLOTTABLE_NUMBER
        return np.asarray(values[np.abs(values) < limit])

    def _get_training_quantiles(self) -> np.ndarray:
        statistics = self._model.statistics
        if statistics is None or self._feature not in statistics.histograms:
            return np.zeros(0)
        return self._filter_plottable(statistics.histograms[self._feature].edges)

    def _set_scale(self, numbers: np.ndarray, low: float, high: float) -> None:
        if self._kind == "date":
            self._unit = _SECONDS_PER_DAY
            return
        if self._kind == "duration":
            self._unit, unit_name = choose_slope_unit(self._model.schema, self._feature, high - low)
            self._note = f"{unit_name}s"
        if len(numbers):
            self._scale = choose_scale(numbers / self._unit, low / self._unit, high / self._unit)
        if self._scale.width is not None:
            self._note = ", ".join(filter(None, [self._note, "tails compressed"]))

    def _compute_uniform_values(self, low: float, high: float, count: int) -> np.ndarray:
        """Return `count` feature values from `low` to `high`, equally far apart on the axis."""
        ends = self._scale.forward(np.array([low, high]) / self._unit)
        inner = self._scale.inverse(np.linspace(ends[0], ends[1], count))[1:-1] * self._unit
        return np.concatenate([[low], inner, [high]])

    def _to_level_positions(self, offsets: np.ndarray) -> np.ndarray:
        """Convert distances beyond the end of the grid, in characters, to axis coordinates."""
        start, stop = self._scale.forward(self.grid[[0, -1]] / self._unit)
        grid_length = max(_AXIS_LENGTH - self._get_level_edges()[-1], _AXIS_LENGTH / 2)
        return self._scale.inverse(stop + offsets * (stop - start) / grid_length)

    def _get_level_edges(self) -> np.ndarray:
        """Return the boundaries of the levels beyond the end of the grid, in characters."""
        return np.cumsum([3.0, *(len(level.label) + 1.5 for level in self.levels)])

    def _compute_level_positions(self) -> np.ndarray:
        if self.is_discrete:
            return np.arange(len(self.levels), dtype=float)
        edges = self._get_level_edges()
        return self._to_level_positions((edges[:-1] + edges[1:]) / 2)

    def compute_cell_edges(self) -> np.ndarray:
        """Return the edges of a heat map's cells. A grid value's cell starts at that value."""
        if self.is_discrete:
            return np.arange(len(self.levels) + 1) - 0.5
        offsets = self._get_level_edges() if self.levels else np.array([0.5])
        edges = np.append(self.positions[: len(self.grid)], self._to_level_positions(offsets))
        if self.has_whole_grid:  # cells are centred
            edges[: len(self.grid)] -= 0.5
            edges[len(self.grid) :] += self.grid[-1] + 0.5 - edges[len(self.grid)]
        return edges

    def compute_dot_positions(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a coordinate for each row, with jitter for discrete values. NaN if not shown."""
        jitter = rng.uniform(-0.3, 0.3, len(values))
        if not self.is_discrete:
            return np.asarray(self._to_grid_positions(values) + self.has_whole_grid * jitter)
        positions = np.full(len(values), np.nan)
        for position, level in enumerate(self.levels):
            positions[level.contains(values)] = position
        return positions + jitter

    def _to_grid_positions(self, values: np.ndarray) -> np.ndarray:
        """Return the axis coordinates of `values`, with NaN for those outside the grid."""
        is_inside = (self.grid[0] <= values) & (values <= self.grid[-1])
        is_inside &= ~np.isin(values, self.values[len(self.grid) :])
        return np.where(is_inside, values / self._unit, np.nan)

    def compute_histogram(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return (edges, heights) of the rows' histogram with gaps of height 0, or None."""
        column = self._column
        if column is None:
            return None
        heights = [np.count_nonzero(level.contains(column)) for level in self.levels]
        centers = self._scale.forward(self.positions[len(self.grid) :])
        half_width = 0.4
        bars = np.zeros((0, 3))
        if not self.is_discrete:
            ends = self._scale.forward(self.grid[[0, -1]] / self._unit)
            half_width = np.ptp(ends) / _HISTOGRAM_BIN_COUNT / 2
            bars = self._bin_numbers(self._to_grid_positions(column), half_width)
        level_bars = np.column_stack([centers - half_width, centers + half_width, heights])
        bars = np.vstack([bars, level_bars])
        edges = self._scale.inverse(bars[:, :2].ravel())
        return edges, np.column_stack([bars[:, 2], np.zeros(len(bars))]).ravel()

    def _bin_numbers(self, positions: np.ndarray, half_width: float) -> np.ndarray:
        """Return a row of (left, right, height) per bar, in the scale's transformed units."""
        positions = positions[~np.isnan(positions)]
        distinct, counts = np.unique(positions, return_counts=True)
        centers = self._scale.forward(distinct)
        min_gap = np.diff(centers).min(initial=np.inf)
        if min_gap >= 1.5 * half_width:  # there is room for a bar per value
            half_width = min(half_width, min_gap / 2)
            return np.column_stack([centers - half_width, centers + half_width, counts])
        edges = self._compute_uniform_values(self.grid[0], self.grid[-1], _HISTOGRAM_BIN_COUNT + 1)
        edges /= self._unit
        if self._is_whole:  # edges at whole numbers would alias
            edges = np.unique(np.append(np.ceil(edges[:-1]) - 0.5, np.floor(edges[-1]) + 0.5))
        counts = np.histogram(positions, edges)[0]
        edges = self._scale.forward(edges)
        return np.column_stack([edges[:-1], edges[1:], counts * 2 * half_width / np.diff(edges)])

    def apply_scale(self, axis: Any) -> None:
        """Set the scale of a matplotlib `axis`. Call it before drawing."""
        if self._scale.width is not None:
            functions = self._scale.forward, self._scale.inverse
            getattr(axis.axes, f"set_{axis.axis_name}scale")("function", functions=functions)

    def apply_labels(self, axis: Any) -> None:
        """Set the title and the ticks of a matplotlib `axis`."""
        title = escape_label(self._model.schema.get_name(self._feature))
        axis.set_label_text(f"{title} ({self._note})" if self._note else title)
        ticks, labels = ([], []) if self.is_discrete else self._list_grid_ticks()
        labels += [escape_label(level.label, _MAX_LABEL_LENGTH) for level in self.levels]
        axis.set_ticks([*ticks, *self.positions[len(self.grid) :]], labels)
        if axis.axis_name == "x" and self.has_long_labels:
            for label in axis.get_ticklabels():
                label.set(rotation=50, ha="right", rotation_mode="anchor")

    def _list_grid_ticks(self) -> tuple[list[float], list[str]]:
        low, high = self.grid[[0, -1]] / self._unit
        length = max(_AXIS_LENGTH - self._get_level_edges()[-1], _AXIS_LENGTH / 2)
        for max_count in range(7, 1, -1):
            if self._kind == "date":
                ticks, labels = _choose_date_ticks(low, high, max_count)
            else:
                ticks = self._choose_number_ticks(low, high, max_count)
                labels = list(map(format_tick, ticks))
            positions = self._scale.forward(np.array([low, *ticks, high]))
            min_gap = np.diff(positions[1:-1]).min(initial=np.inf) / np.ptp(positions)
            if min_gap * length >= max(map(len, labels), default=0) + 1:
                break
        return ticks, labels

    def _choose_number_ticks(self, low: float, high: float, max_count: int) -> list[float]:
        if self._scale.width is not None:
            return choose_ticks(low, high, self._scale.forward, max_count, is_whole=self._is_whole)
        ticker = import_extra("matplotlib.ticker", "plot")
        locator = ticker.MaxNLocator(max_count, steps=[1, 2, 5, 10], integer=self._is_whole)
        return [tick for tick in locator.tick_values(low, high) if low <= tick <= high]


def _format_group(names: list[str]) -> str:
    """Join category names, replacing those that do not fit a label by their count."""
    if len(text := ", ".join(names)) <= _MAX_LABEL_LENGTH or len(names) == 1:
        return text
    for count in range(min(len(names) - 1, _MAX_LABEL_LENGTH), 0, -1):
        suffix = f" and {len(names) - count:,} more"
        if len(text := ", ".join(names[:count])) + len(suffix) <= _MAX_LABEL_LENGTH:
            return text + suffix
    return f"{text[: _MAX_LABEL_LENGTH - len(suffix) - 3]}...{suffix}"


def _choose_range_from_rows(numbers: np.ndarray, knots: np.ndarray) -> tuple[float, float]:
    """Return a range with the central quantiles of `numbers`, and each knot between any two."""
    minimum = numbers.min()
    maximum = numbers.max()
    inner_knots = knots[(minimum <= knots) & (knots <= maximum)]
    required = np.append(inner_knots, np.quantile(numbers, _RANGE_QUANTILES))
    if not (padding := _PADDING_FRACTION * np.ptp(required)):  # nearly all values are equal
        return minimum, maximum
    return max(required.min() - padding, minimum), min(required.max() + padding, maximum)


def _choose_range_without_rows(required: np.ndarray, extremes: np.ndarray) -> tuple[float, float]:
    """Return a range around `required`, within the training (minimum, maximum) if known."""
    has_extremes = len(extremes) == 2 and extremes[0] < extremes[1]
    if has_extremes:
        required = required.clip(*extremes)
    if len(required) and (padding := np.ptp(required) / 2):
        low = required.min() - padding
        high = required.max() + padding
        return (max(low, extremes[0]), min(high, extremes[1])) if has_extremes else (low, high)
    if has_extremes:
        return extremes[0], extremes[1]
    center = required[0] if len(required) else 0.0
    padding = abs(center) / 2 or 1.0
    return center - padding, center + padding


def _choose_date_ticks(low: float, high: float, max_count: int) -> tuple[list[float], list[str]]:
    """Return ticks between two dates in days since 1970, with ISO labels in the coarsest unit."""
    dates = import_extra("matplotlib.dates", "plot")
    locator = dates.AutoDateLocator(minticks=2, maxticks=max(max_count, 4))
    ticks = locator.tick_values(dates.num2date(low), dates.num2date(high))
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    ticks = ticks[:: max(1, -(-len(ticks) // max_count))]
    times = np.round(ticks * _SECONDS_PER_DAY).astype(np.int64).astype("M8[s]")
    unit = next(unit for unit in "YMDms" if (times.astype(f"M8[{unit}]") == times).all())
    labels = [str(time).replace("T", " ") for time in times.astype(f"M8[{unit}]")]
    if unit in "ms":  # with the year, few times of day would fit
        labels = [label.partition("-")[2] for label in labels]
    return ticks.tolist(), labels
