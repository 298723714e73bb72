"""Warns when most rows of a batch are outside a feature's training range, or newly missing."""

from typing import NamedTuple

import numpy as np

from .._data.schema import Schema
from .._data.table import Table, get_feature_values
from .._data.unseen import UnseenCategoryCounter
from .._data.user_warnings import warn_caller
from .histograms import get_input_values
from .statistics import TrainingStatistics

MIN_MONITORED_ROWS = 20  # a smaller batch may be unusual by chance
_MAX_TRAINING_MISSING_SHARE = 0.01  # with more, missing values are expected
_MAX_LISTED_FEATURES = 5
_RANGE_TOLERANCE = 2.0**-23  # relative; conversion to or from float32 stays in range
# The rows of a large batch that are screened, as fractions. The golden ratio avoids aliasing.
_SCREENED_POSITIONS = np.sort(np.arange(64) * (5**0.5 - 1) / 2 % 1)
_MIN_SCREENED_SHARE = 0.25  # of those rows, for a feature to be counted in all rows


class InputLimits(NamedTuple):
    """The values that training had in each monitored input."""

    features: np.ndarray
    minimum: np.ndarray  # (features, 1)
    maximum: np.ndarray  # (features, 1)
    allows_missing: np.ndarray


def get_value_limits(statistics: TrainingStatistics, feature: int) -> tuple[float, float]:
    """Return the training range of `feature` with a rounding tolerance, or an infinite range."""
    value_range = statistics.get_range(feature)
    if value_range is None:
        return -np.inf, np.inf
    minimum, maximum, is_whole = value_range
    tolerance = 0.0 if is_whole else _RANGE_TOLERANCE
    return minimum - tolerance * abs(minimum), maximum + tolerance * abs(maximum)


def build_input_limits(
    statistics: TrainingStatistics | None, schema: Schema, inputs: frozenset[int]
) -> InputLimits:
    """Return the limits of those `inputs` that have statistics."""
    features = []
    limits = []
    allows_missing = []
    if statistics is not None:
        for feature in sorted(inputs & statistics.histograms.keys() - schema.redacted):
            minimum, maximum = get_value_limits(statistics, feature)
            counts = statistics.histograms[feature].counts
            features.append(feature)
            # Dates are expected to move past the end of the training period.
            limits.append((minimum, np.inf if schema.get_kind(feature) == "date" else maximum))
            allows_missing.append(counts[-1] > _MAX_TRAINING_MISSING_SHARE * counts.sum())
    bounds = np.array(limits).reshape(-1, 2)
    return InputLimits(
        features=np.array(features, np.intp),
        minimum=bounds[:, :1],
        maximum=bounds[:, 1:],
        allows_missing=np.array(allows_missing, bool),
    )


class InputMonitor:
    """Counts suspicious values over the batches of one call, to warn at most once."""

    def __init__(self, schema: Schema, limits: InputLimits) -> None:
        self.unseen = UnseenCategoryCounter()
        self._schema = schema
        self._limits = limits
        self._n_rows = 0
        self._counts: dict[int, np.ndarray] = {}  # by index in `limits`: (out of range, missing)

    def add(self, table: Table) -> None:
        """Count the suspicious values of the features that fail a screen of a few rows."""
        self._n_rows += table.n_rows
        if table.n_rows < MIN_MONITORED_ROWS or not len(self._limits.features):
            return
        sample = table
        if table.n_rows > len(_SCREENED_POSITIONS):
            sample = table.take((_SCREENED_POSITIONS * table.n_rows).astype(np.intp))
        values = get_feature_values(sample, self._limits.features)
        is_in_range = (values >= self._limits.minimum) & (values <= self._limits.maximum)
        is_in_range |= np.isnan(values) & self._limits.allows_missing[:, None]
        screened_counts = sample.n_rows - is_in_range.sum(axis=1)
        for index in np.flatnonzero(screened_counts > _MIN_SCREENED_SHARE * sample.n_rows).tolist():
            counts = self._count_values(table, index)
            self._counts[index] = self._counts.get(index, 0) + counts

    def _count_values(self, table: Table, index: int) -> np.ndarray:
        """Return the out-of-range and unexpected missing counts of one monitored feature."""
        feature, minimum, maximum, allows_missing = (array[index] for array in self._limits)
        values, is_special = get_input_values(table, [int(feature)])
        is_outside = ((values < minimum) | (values > maximum)) & ~is_special
        return np.array([is_outside.sum(), 0 if allows_missing else np.isnan(values).sum()])

    def warn(self, inputs: frozenset[int]) -> None:
        """Warn of unseen categories in `inputs`, and of features that are mostly suspicious."""
        self.unseen.warn(self._schema, inputs)
        problems = []
        for index, (n_outside, n_missing) in sorted(self._counts.items()):
            feature = int(self._limits.features[index])
            name = self._schema.get_name(feature)
            n_missing -= self.unseen.get_count(feature)
            if 2 * n_outside > self._n_rows:
                problems.append(f"{name!r} is outside its training range in {n_outside:,} rows")
            elif 2 * n_missing > self._n_rows:
                problems.append(
                    f"{name!r} is missing in {n_missing:,} rows, but rarely or never in training"
                )
        if len(problems) > _MAX_LISTED_FEATURES:
            problems[_MAX_LISTED_FEATURES:] = [f"{len(problems) - _MAX_LISTED_FEATURES:,} more"]
        if problems:
            warn_caller(
                f"Most of these {self._n_rows:,} rows differ from the training data: "
                f"{'; '.join(problems)}. Check the units and the source of each such column."
            )
