"""The features of effects, and the ranges on which an effect is one polynomial.

A numeric feature and its "code" feature are one feature here. Its values are the numbers that the
user gave, special values included, with NaN for missing values.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._data.schema import Schema
from .._data.table import Table, get_feature_values
from .lowering import Factor, Identity, Ramp, Step
from .terms import Term, to_category_indices

BasisFunction = tuple[Factor, ...]  # the product of factors that read one effect feature
FeatureSet = tuple[int, ...]  # the sorted indices of an effect's features
ZERO_TOLERANCE = 1e-12  # relative to the largest coefficient; below it is rounding error
_MIN_DEDUPLICATED_BASES = 12  # fewer are faster to evaluate than their values are to sort


def _stack_factors(bases: Sequence[BasisFunction]) -> Iterator[tuple[int, list[int], Factor]]:
    """Yield (index within a basis, distinct basis indices, a factor with a row for each of them).

    Steps, and ramps, of one column are stacked into a factor whose fields are column vectors. The
    first factors of all bases come first.
    """
    for depth in range(max(map(len, bases), default=0)):
        groups: dict[tuple[type, int], list[int]] = defaultdict(list)
        for index, basis in enumerate(bases):
            if depth < len(basis):
                groups[type(basis[depth]), basis[depth].feature].append(index)
        for (kind, feature), indices in groups.items():
            factors = [bases[index][depth] for index in indices]
            if kind in (Step, Ramp) and len(factors) > 1:
                fields = np.fromiter(itertools.chain(*factors), float).reshape(len(factors), -1)
                yield depth, indices, kind(feature, *fields.T[1:, :, None])
            else:
                for index, factor in zip(indices, factors, strict=True):
                    yield depth, [index], factor


class EffectFeature(NamedTuple):
    """One axis of an effect."""

    index: int  # type: ignore[assignment]
    n_categories: int | None = None  # None if numeric
    code_feature: int | None = None
    special_values: tuple[float, ...] = ()  # the categories of `code_feature`
    missing_values: tuple[float, ...] = ()

    @staticmethod
    def read_all(features: Sequence["EffectFeature"], table: Table) -> np.ndarray:
        """Return the values of `features`, of shape (features, rows)."""
        columns = get_feature_values(table, [feature.index for feature in features])
        for feature, column in zip(features, columns, strict=True):
            if feature.code_feature is not None:
                [codes] = get_feature_values(table, [feature.code_feature])
                is_special = ~np.isnan(codes)
                column[is_special] = np.take(feature.special_values, codes[is_special].astype(int))
        return columns

    def find_special_codes(self, values: np.ndarray) -> np.ndarray:
        """Return the index of each value in `special_values`, or NaN."""
        codes = np.full(len(values), np.nan)
        for code, special_value in enumerate(self.special_values):
            codes[values == special_value] = code
        return codes

    def mask_missing_values(self, values: np.ndarray) -> np.ndarray:
        """Return `values` as numeric conditions read them: NaN for each of `missing_values`."""
        if not self.missing_values:
            return values
        return np.where(np.isin(values, self.missing_values), np.nan, values)

    def evaluate(self, bases: Sequence[BasisFunction], values: np.ndarray) -> np.ndarray:
        """Return the value of each basis function, of shape (bases, values)."""
        columns = {self.index: self.mask_missing_values(values)}
        if self.code_feature is not None:
            columns[self.code_feature] = self.find_special_codes(values)
        result = np.ones((len(bases), len(values)))
        for depth, indices, factor in _stack_factors(bases):
            factor_values = factor.evaluate(columns[factor.feature])
            result[indices] = result[indices] * factor_values if depth else factor_values
        return result

    def evaluate_rows(self, bases: Sequence[BasisFunction], values: np.ndarray) -> np.ndarray:
        """Return the result of `evaluate`, evaluating repeated `values` once if they are many."""
        if len(bases) >= _MIN_DEDUPLICATED_BASES:
            distinct_values, indices = np.unique(values, return_inverse=True)
            if 3 * len(distinct_values) < 2 * len(values):
                return self.evaluate(bases, distinct_values).take(indices, axis=1)
        return self.evaluate(bases, values)


class EffectFeatures:
    """Maps the columns of a schema to effect features."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._input_by_code_feature = {
            code_feature: feature for feature, code_feature in schema.code_features.items()
        }

    def get_index(self, column: int) -> int:
        """Return the index of the effect feature that `column` belongs to."""
        return self._input_by_code_feature.get(column, column)

    def find_term_features(self, term: Term) -> FeatureSet:
        return tuple(sorted({self.get_index(condition.feature) for condition in term.conditions}))

    def get_feature(self, index: int) -> EffectFeature:
        schema = self._schema
        if index in schema.categories:
            return EffectFeature(index, n_categories=len(schema.categories[index]))
        code_feature = schema.code_features.get(index)
        special_values = ()
        if code_feature is not None:
            special_values = schema.derived[code_feature - schema.n_inputs].values
        return EffectFeature(
            index=index,
            code_feature=code_feature,
            special_values=tuple(special_values),
            missing_values=tuple(schema.missing_values.get(index, ())),
        )

    def group_factors(self, factors: Iterable[Factor]) -> dict[int, BasisFunction]:
        """Return the factors of each effect feature, in ascending order of the features."""
        groups: dict[int, BasisFunction] = {}
        for factor in factors:
            index = self.get_index(factor.feature)
            groups[index] = (*groups.get(index, ()), factor)
        return dict(sorted(groups.items()))


class Range(NamedTuple):
    """The values `low <= value < high`, one special value `low`, some categories, or missing."""

    kind: Literal["interval", "special", "categories", "missing"]
    low: float = np.nan
    high: float = np.nan
    codes: tuple[int, ...] = ()

    @property
    def origin(self) -> float:
        """The value at which the variable t of the range's polynomial is 0."""
        return next((bound for bound in (self.low, self.high) if math.isfinite(bound)), 0.0)

    @property
    def scale(self) -> float:
        """The change of the value that adds 1 to t: the width, or 1 if that is not finite."""
        width = self.high - self.low
        return width if math.isfinite(width) else 1.0

    @property
    def first_value(self) -> float:
        """A value in the range: its lower bound or first category."""
        return float(self.codes[0]) if self.codes else self.low


class Partition:
    """Ranges that cover all values of a feature. The last is for missing values.

    Intervals come first, in ascending order, and then special values. Unseen categories count as
    missing.
    """

    def __init__(self, feature: EffectFeature, ranges: Sequence[Range]) -> None:
        self.feature = feature
        self.ranges = list(ranges)
        self.knots = np.array([r.low for r in ranges if r.kind == "interval"][1:])

    def __len__(self) -> int:
        return len(self.ranges)

    def locate(self, values: np.ndarray) -> np.ndarray:
        """Return the index of each value's range."""
        feature = self.feature
        missing_index = len(self.ranges) - 1
        if feature.n_categories is not None:
            index_by_code = np.full(feature.n_categories + 1, missing_index)
            for index, value_range in enumerate(self.ranges):
                index_by_code[list(value_range.codes)] = index
            return np.asarray(index_by_code[to_category_indices(values)])
        indices = np.searchsorted(self.knots, values, "right")
        indices[np.isnan(feature.mask_missing_values(values))] = missing_index
        for index, special_value in enumerate(feature.special_values, len(self.knots) + 1):
            indices[values == special_value] = index
        return indices

    def expand(self, bases: Sequence[BasisFunction]) -> np.ndarray:
        """Return each basis function as a polynomial in t = (value - origin) / scale per range.

        The shape is (bases, ranges, degree + 1), with the constant coefficient first.
        """
        feature = self.feature
        is_interval = np.array([r.kind == "interval" for r in self.ranges])
        lows = np.array([r.first_value for r in self.ranges])
        highs = np.array([r.high for r in self.ranges])
        columns = {feature.index: lows.copy()}
        columns[feature.index][~is_interval] = feature.mask_missing_values(lows[~is_interval])
        if feature.code_feature is not None:
            special_lows = np.where(is_interval, np.nan, lows)
            columns[feature.code_feature] = feature.find_special_codes(special_lows)
        degree = max(sum(type(f) in (Ramp, Identity) for f in basis) for basis in bases)
        polynomials = np.zeros((len(bases), len(self.ranges), degree + 1))
        polynomials[..., 0] = 1
        for _, indices, factor in _stack_factors(bases):
            start = factor.evaluate(columns[factor.feature])
            change = np.zeros(len(lows))
            if isinstance(factor, Ramp):
                change = np.where(is_interval, factor.evaluate(highs) - start, 0)
            elif isinstance(factor, Identity):
                start = np.where(is_interval, [r.origin for r in self.ranges], start)
                change = np.where(is_interval, [r.scale for r in self.ranges], 0)
            previous = polynomials[indices]
            updated = previous * start[..., None]
            updated[..., 1:] += previous[..., :-1] * change[..., None]
            polynomials[indices] = updated
        return polynomials


def find_knots(bases: Iterable[BasisFunction]) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted, finite (thresholds, thresholds and ramp ends) of `bases`."""
    factors = [factor for basis in bases for factor in basis]
    thresholds = np.unique([factor.threshold for factor in factors if isinstance(factor, Step)])
    thresholds = thresholds[np.isfinite(thresholds)]
    ramp_ends = [end for f in factors if isinstance(f, Ramp) for end in (f.start, f.end)]
    return thresholds, np.union1d(thresholds, ramp_ends)


def build_interval_partition(feature: EffectFeature, knots: np.ndarray) -> Partition:
    bounds = [-np.inf, *knots.tolist(), np.inf]
    intervals = [Range("interval", low, high) for low, high in itertools.pairwise(bounds)]
    specials = [Range("special", value) for value in feature.special_values]
    return Partition(feature, [*intervals, *specials, Range("missing")])


def build_partition(
    feature: EffectFeature, bases: Sequence[BasisFunction], weights: np.ndarray
) -> Partition:
    """Return the ranges on which each column of `weights.T @ bases` is one polynomial.

    Adjacent intervals, and any categories, are merged where all columns are the same constants.
    """
    if feature.n_categories is not None:
        codes = np.arange(feature.n_categories, dtype=float)
        values = feature.evaluate(bases, codes).T @ weights
        values = np.round(values / (ZERO_TOLERANCE * np.abs(values).max(initial=0) or 1.0))
        groups: dict[bytes, list[int]] = {}
        for code, row in enumerate(values + 0.0):  # adding 0.0 turns -0.0 into 0.0
            groups.setdefault(row.tobytes(), []).append(code)
        ranges = [Range("categories", codes=tuple(group)) for group in groups.values()]
        return Partition(feature, [*ranges, Range("missing")])
    knots = find_knots(bases)[1]
    polynomials = build_interval_partition(feature, knots).expand(bases)[:, : len(knots) + 1]
    coefficients = np.tensordot(polynomials, weights, (0, 0))  # (intervals, powers, columns)
    tolerance = ZERO_TOLERANCE * np.abs(coefficients).max()
    is_constant = (np.abs(coefficients[:, 1:]) <= tolerance).all(axis=(1, 2))
    is_unchanged = (np.abs(np.diff(coefficients[:, 0], axis=0)) <= tolerance).all(axis=1)
    is_redundant = is_unchanged & is_constant[:-1] & is_constant[1:]
    return build_interval_partition(feature, knots[~is_redundant])
