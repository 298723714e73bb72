"""The ranges of an effect's feature, limited to possible values and described in words."""

from collections.abc import Sequence

import numpy as np

from .._model.effects_features import Partition
from .._model.model import Model
from .condition_formatting import (
    format_categories,
    format_interval,
    format_value,
    get_domain,
    round_up_noon,
    shorten_bound,
)


class Axis:
    """One feature of an effect. Each array has an entry for each range of `partition`.

    `firsts` and `lasts` are the ends of the values that an interval can hold, given the training
    minimum and maximum and whether the feature is whole. They are NaN for other kinds of range.
    `training_counts` ends with the row counts of the special values and of missing values.
    """

    def __init__(
        self,
        model: Model,
        partition: Partition,
        thresholds: np.ndarray,
        training_counts: np.ndarray | None,
    ) -> None:
        self._model = model
        self.partition = partition
        self.ranges = partition.ranges
        self.feature = partition.feature.index
        self.name = model.schema.get_name(self.feature)
        self.thresholds = thresholds
        self.domain = domain = get_domain(model, self.feature)
        self.is_interval = np.array([r.kind == "interval" for r in self.ranges])
        lows = np.where(self.is_interval, [r.low for r in self.ranges], np.nan)
        highs = np.array([r.high for r in self.ranges])
        self.firsts = np.maximum(np.ceil(lows) if domain.is_whole else lows, domain.minimum)
        self.lasts = np.minimum(np.ceil(highs) - 1 if domain.is_whole else highs, domain.maximum)
        is_empty = (self.firsts > self.lasts) | (highs <= domain.minimum)
        self.is_possible = ~is_empty
        self.is_possible[-1] = model.schema.had_missing_values(self.feature)
        if training_counts is not None:
            n_last = 1 + len(partition.feature.special_values)
            self.is_possible[-n_last:] = training_counts[-n_last:] > 0

        knots = partition.knots
        distances = np.diff([-np.inf, *knots, np.inf])
        gaps = np.minimum(distances[:-1], distances[1:])
        self._short_bounds = {
            knot: shorten_bound(domain, knot, knot not in thresholds, gap)
            for knot, gap in zip(knots.tolist(), gaps.tolist(), strict=True)
        }

    def get_finite_ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (`firsts`, `lasts`), with the range's origin where they are not finite."""
        origins = np.array([r.origin for r in self.ranges])
        firsts = np.where(np.isfinite(self.firsts) & self.is_possible, self.firsts, origins)
        lasts = np.where(np.isfinite(self.lasts) & self.is_possible, self.lasts, origins)
        return firsts, lasts

    def compute_powers(self, values: np.ndarray, indices: np.ndarray, count: int) -> np.ndarray:
        """Return `count` powers of the variable t of ranges `indices`, at `values`."""
        origins = np.array([self.ranges[index].origin for index in indices])
        scales = np.array([self.ranges[index].scale for index in indices])
        return np.vander((values - origins) / scales, count, increasing=True)

    def _shorten_value(self, value: float) -> float:
        if value in self._short_bounds:
            return self._short_bounds[value]
        return shorten_bound(self.domain, float(value), True)

    def format_value(self, value: float) -> str:
        """Format a knot, or a training minimum or maximum."""
        value = round_up_noon(self._model, self.feature, self._shorten_value(value))
        return format_value(self._model.schema, self.feature, value)

    def format_interval(self, low: float, high: float, with_name: bool = False) -> str:
        short_low = self._shorten_value(low)
        short_high = self._shorten_value(high)
        return format_interval(self._model, self.feature, short_low, short_high, with_name)

    def format_closed_interval(self, first: int, last: int) -> str:
        """Describe intervals `first` to `last`, up to the training minimum and maximum."""
        low = self.firsts.item(first)
        high = self.ranges[last].high
        if np.isfinite(low) and high > self.domain.maximum:
            return f"{self.format_value(low)} to {self.format_value(self.domain.maximum)}"
        return self.format_interval(low, high)

    def format_condition(self, index: int) -> str:
        """Describe a range with the feature's name, such as "18 <= age < 64"."""
        schema = self._model.schema
        value_range = self.ranges[index]
        if value_range.kind == "interval":
            return self.format_interval(value_range.low, value_range.high, with_name=True)
        if value_range.kind == "special":
            return f"{self.name} = {self.format_label([index])}"
        if value_range.kind == "missing":
            return f"{self.name} is missing"
        mask = np.isin(np.arange(len(schema.categories[self.feature])), value_range.codes)
        return format_categories(schema, self.feature, mask, None)

    def format_label(self, indices: Sequence[int], max_categories: int | None = None) -> str:
        """Describe adjacent intervals, or category groups, without the feature's name."""
        schema = self._model.schema
        first = self.ranges[indices[0]]
        if first.kind == "interval":
            is_before_minimum = -np.inf < first.low < self.domain.minimum < first.high
            low = self.domain.minimum if is_before_minimum else first.low
            high = self.ranges[indices[-1]].high
            is_after_maximum = low <= self.domain.maximum < high and not self.domain.is_whole
            return self.format_interval(low, np.inf if is_after_maximum else high)
        if first.kind == "special":
            return f"{format_value(schema, self.feature, first.low)} (code)"
        if first.kind == "missing":
            return "missing"
        codes = sorted(code for index in indices for code in self.ranges[index].codes)
        categories = schema.categories[self.feature]
        if self.is_ordered and len(codes) == codes[-1] - codes[0] + 1 > 2:
            return f"{categories[codes[0]]} to {categories[codes[-1]]}"
        if max_categories is None or len(codes) <= max_categories + 1:
            return ", ".join(str(categories[code]) for code in codes)
        text = ", ".join(str(categories[code]) for code in codes[:max_categories])
        return f"{text} and {len(codes) - max_categories:,} more"

    @property
    def is_ordered(self) -> bool:
        """Whether the categories have an order of their own, as levels or weekdays do."""
        schema = self._model.schema
        if self.feature >= schema.n_inputs:
            return schema.derived[self.feature - schema.n_inputs].kind == "calendar"
        return self.feature in schema.ordered
