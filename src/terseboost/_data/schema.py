"""The input and output metadata that a model stores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

Category = str | int | float | bool
# Booleans are encoded as 0 and 1, dates as seconds since 1970 in UTC, and durations as seconds.
Kind = Literal["number", "boolean", "date", "duration", "category"]
TIME_KINDS = ("date", "duration")
Task = Literal["binary", "multiclass", "multilabel", "regression"]
DerivedKind = Literal["difference", "sum", "ratio", "calendar", "cross", "code"]
CalendarPart = Literal["hour", "day_of_week", "day_of_month", "month", "day_of_year"]
DAYS_OF_WEEK = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_OPERATOR_SYMBOLS = {
    "difference": "-",
    "sum": "+",
    "ratio": "/",
    "cross": "\N{MULTIPLICATION SIGN}",
}


class DerivedFeature(NamedTuple):
    """A feature that is computed from one or two inputs (see docs/model-format.md)."""

    kind: DerivedKind
    inputs: tuple[int, ...]
    part: CalendarPart | None = None  # of a "calendar" feature
    utc_offset: int = 0  # seconds that a "calendar" feature adds to its input
    # By category code: the pair of input codes of a "cross", or the number of a "code" feature.
    values: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Notation:
    """The value formats of the training file, which the command line applies to later files."""

    separator: str | None = None
    decimal: str | None = None  # "." or ","
    missing: tuple[str, ...] = ()  # user-specified missing-value markers
    zero_based: bool = False  # whether svmlight feature indices start at 0
    headerless_columns: tuple[str, ...] = ()  # all the columns of a file that had no header
    ignored_suffixes: tuple[str, ...] = ()  # flags after numbers, such as "p" in "70.5 p"
    percent_scale: int | None = None  # the plain number that equals 100%: 1 or 100
    min_year: int | None = None  # two-digit years are in the 100 years from this one
    # By column name:
    date_formats: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)  # such as "km" in "12 km"


@dataclass(frozen=True)
class Schema:
    """The features: the input columns, then the derived features.

    `kinds` omits numeric features, since tables can be very wide.
    """

    n_features: int  # inputs and derived features
    names: tuple[str, ...] | None = None  # of the inputs
    kinds: Mapping[int, Kind] = field(default_factory=dict)
    categories: Mapping[int, tuple[Category, ...]] = field(default_factory=dict)
    # Per feature, alternative spellings of its categories: {"GOLD ": "Gold"}.
    spellings: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    notation: Notation = field(default_factory=Notation)
    # Ordered categoricals: their categories are all the declared levels, in ascending order.
    ordered: frozenset[int] = frozenset()
    # The features that had missing values in training, or None if unknown.
    features_with_missing: frozenset[int] | None = None
    derived: tuple[DerivedFeature, ...] = ()  # set it with `replace_derived`
    # Per input, numbers that are read as missing. Only "code" features see them.
    missing_values: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    # Per date input, its most common UTC offset in training, in seconds, or None if it had no
    # time zone. An input is absent if that is unknown.
    utc_offsets: Mapping[int, int | None] = field(default_factory=dict)
    # Categorical inputs whose training categories were not kept, so that none counts as unseen.
    redacted: frozenset[int] = frozenset()

    @property
    def n_inputs(self) -> int:
        """The number of columns in the user's X."""
        return self.n_features - len(self.derived)

    def get_derived(self, feature: int) -> DerivedFeature | None:
        """Return the definition of `feature`, or None if it is an input."""
        return None if feature < self.n_inputs else self.derived[feature - self.n_inputs]

    def get_inputs(self, feature: int) -> tuple[int, ...]:
        """Return the inputs that `feature` is computed from. An input returns itself."""
        derived = self.get_derived(feature)
        return (feature,) if derived is None else derived.inputs

    def get_name(self, feature: int) -> str:
        """Return the name of `feature`. A "code" feature has the name of its input."""
        derived = self.get_derived(feature)
        if derived is None:
            return f"x{feature}" if self.names is None else self.names[feature]
        names = list(map(self.get_name, derived.inputs))
        if derived.kind == "code":
            return names[0]
        if derived.part is not None:
            return f"{derived.part.replace('_', ' ')} of {names[0]}"
        return f" {_OPERATOR_SYMBOLS[derived.kind]} ".join(names)

    @cached_property
    def code_features(self) -> dict[int, int]:
        """A map from each input that has special values to its "code" feature."""
        return {
            derived.inputs[0]: feature
            for feature, derived in enumerate(self.derived, self.n_inputs)
            if derived.kind == "code"
        }

    @cached_property
    def input_schema(self) -> "Schema":
        """This schema without its derived features."""
        return self.replace_derived(()) if self.derived else replace(self)

    def replace_derived(self, derived: Sequence[DerivedFeature]) -> "Schema":
        """Return a schema with the same inputs and exactly these `derived` features."""
        n_inputs = self.n_inputs
        kinds = {key: kind for key, kind in self.kinds.items() if key < n_inputs}
        categories = {key: values for key, values in self.categories.items() if key < n_inputs}
        for feature, definition in enumerate(derived, n_inputs):
            if definition.kind in ("cross", "code") or definition.part == "day_of_week":
                kinds[feature] = "category"
                categories[feature] = self._make_derived_categories(definition)
            elif definition.kind in ("difference", "sum") and all(
                self.get_kind(index) in TIME_KINDS for index in definition.inputs
            ):
                kinds[feature] = "duration"
        with_missing = self.features_with_missing
        if with_missing is not None:
            previous = {self.get_derived(feature) for feature in with_missing}
            with_missing = frozenset(feature for feature in with_missing if feature < n_inputs)
            with_missing |= {
                feature
                for feature, definition in enumerate(derived, n_inputs)
                if definition in previous
            }
        return replace(
            self,
            n_features=n_inputs + len(derived),
            kinds=kinds,
            categories=categories,
            features_with_missing=with_missing,
            derived=tuple(derived),
        )

    def _make_derived_categories(self, derived: DerivedFeature) -> tuple[Category, ...]:
        if derived.kind == "calendar":
            return DAYS_OF_WEEK
        if derived.kind == "code":
            return tuple(int(value) if value % 1 == 0 else value for value in derived.values)
        left, right = (self.categories[feature] for feature in derived.inputs)
        symbol = _OPERATOR_SYMBOLS["cross"]
        labels = tuple(f"{left[i]} {symbol} {right[j]}" for i, j in derived.values)
        if len(set(labels)) == len(labels):
            return labels
        return tuple(f"{left[i]!r} {symbol} {right[j]!r}" for i, j in derived.values)

    def get_kind(self, feature: int) -> Kind:
        return self.kinds.get(feature, "number")

    def had_missing_values(self, feature: int) -> bool:
        """Return whether `feature` had missing values in training, or True if unknown."""
        return self.features_with_missing is None or feature in self.features_with_missing

    @cached_property
    def codes(self) -> dict[int, dict[Category, int]]:
        """Per categorical feature, a map from each category and spelling to its integer code."""
        codes = {
            feature: dict(zip(categories, range(len(categories)), strict=True))
            for feature, categories in self.categories.items()
        }
        for feature, spellings in self.spellings.items():
            codes[feature] |= {
                text: codes[feature][category] for text, category in spellings.items()
            }
        return codes


@dataclass(frozen=True, eq=False)
class Outputs:
    """The prediction task. If multilabel, `labels` holds the negative, then the positive value."""

    task: Task
    count: int  # score columns; two classes need one
    labels: np.ndarray  # empty for regression
    names: tuple[str, ...] | None = None  # of the target columns
    flat: bool = True  # whether y had one dimension
    exposure: str | None = None  # the column of a file that its targets are divided by
    weight_column: str | None = None  # the column of a file that holds its sample weights
    positive_index: int = 1  # of two classes, the index of the positive one in `labels`
    # The positive class is predicted from this probability on. None is the rule `score > 0`.
    threshold: float | None = None
    # log(weight of the second class / weight of the first): what `class_weight` adds to log odds.
    class_weight_shift: float = 0.0
