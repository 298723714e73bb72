"""Infers the kind of a column from any library, and converts it to numbers or category codes."""

import datetime as dt
import decimal
import itertools
import math
import numbers
from collections import Counter
from functools import cached_property
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np

from .hashing import hash_strings, mix_bits
from .schema import Category, Kind

_KIND_OF_DTYPE: dict[str, Kind] = {
    "f": "number", "i": "number", "u": "number", "b": "boolean", "M": "date", "m": "duration",
}  # fmt: skip
_KIND_OF_TYPE: list[tuple[Any, Kind]] = [
    (str | bytes, "category"),
    (bool | np.bool_, "boolean"),
    (dt.timedelta | np.timedelta64, "duration"),
    (dt.date | np.datetime64, "date"),
    (numbers.Real | decimal.Decimal, "number"),
    (dt.time, "duration"),  # since midnight
]
_KIND_LABELS: dict[Kind, str] = {
    "number": "numbers", "boolean": "booleans", "date": "dates", "duration": "durations",
    "category": "text",
}  # fmt: skip

_MAX_ROWS_WITHOUT_ARROW = 200  # short columns are faster to factorize in Python
# A text column is rejected as unparsed numbers if it has more distinct values than the first
# constant, and about the second fraction of them or more are numerals.
_NUMERIC_TEXT_MIN_DISTINCT = 20
_NUMERIC_TEXT_FRACTION = 0.9


def is_missing(value: Any) -> bool:
    if type(value) in (str, int):
        return False
    # bool(pandas.NA) raises, and pandas is optional, so the type is matched by name.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def are_str_or_int(values: list[Any]) -> bool:
    """Return whether `values` can skip the per-value `is_missing` and `as_category` calls."""
    return set(map(type, values)) <= {str, int}


def as_category(value: Any) -> Category:
    """Convert `value` to the canonical Python scalar that model files store."""
    if type(value) in (str, int):
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, dt.date | np.datetime64):
        return str(np.datetime64(round(_as_number(value) * 1e6), "us"))
    if isinstance(value, numbers.Real | decimal.Decimal) and math.isfinite(value):
        return int(value) if value == int(value) else float(value)  # type: ignore[arg-type]
    return str(value)


def _to_seconds(times: Any) -> Any:
    """Convert datetime64 to seconds since the Unix epoch, or timedelta64 to seconds."""
    # Casting to integer microseconds makes the result independent of the input's unit.
    kind = times.dtype.kind
    return (times.astype(f"{kind}8[us]") - np.zeros((), f"{kind}8[us]")) / np.timedelta64(1, "s")


def _convert_period(value: Any) -> Any:
    """Return the start time of a pandas Period, and any other value unchanged."""
    return value.start_time if type(value).__name__ == "Period" else value


def _as_number(value: Any) -> float:
    """Convert a scalar to float: NaN if it is missing, seconds for a date or duration."""
    if is_missing(value := _convert_period(value)):
        return math.nan
    if isinstance(value, dt.datetime) and value.tzinfo is not None:
        value = value.astimezone(dt.UTC).replace(tzinfo=None)
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date.min, value, tzinfo=None) - dt.datetime.min
    if isinstance(value, dt.date | np.datetime64):
        return float(_to_seconds(np.datetime64(value)))
    if isinstance(value, dt.timedelta | np.timedelta64):
        return float(_to_seconds(np.timedelta64(value)))
    return float(value)


def is_numeral(text: Any) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _encode_with_arrow(series: "nw.Series[Any]") -> tuple[list[Any], np.ndarray] | None:
    """Return (distinct values, inverse indices), or None if Arrow cannot encode `series`.

    This avoids creating a Python object for each row.
    """
    import pyarrow as pa  # imported lazily: fits on NumPy arrays do not need it

    try:
        array = series.to_arrow()
    except (pa.ArrowException, UnicodeError):
        return None
    value_type = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if not str(value_type).endswith(("string", "string_view", "int32", "int64")):
        return None
    encoded = pa.chunked_array(array if isinstance(array, pa.ChunkedArray) else [array])
    encoded = encoded.dictionary_encode().combine_chunks()
    distinct = np.array(encoded.dictionary.to_pylist(), object)
    inverse = encoded.indices.cast(pa.int64()).fill_null(len(distinct)).to_numpy()
    return _drop_unused_values(distinct, inverse)


def _encode_pandas_categorical(series: "nw.Series[Any]") -> tuple[list[Any], np.ndarray] | None:
    """Return what `_encode_with_arrow` does, from the codes that pandas already holds."""
    categorical = series.to_native().array
    categories = categorical.categories
    if categories.inferred_type not in ("string", "integer"):
        return None
    inverse = categorical.codes.astype(np.intp)
    inverse[inverse < 0] = len(categories)
    return _drop_unused_values(np.asarray(categories), inverse)


def _drop_unused_values(values: np.ndarray, inverse: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the `values` that occur, and indices into them. Index `len(values)` becomes None."""
    is_used = np.bincount(inverse, minlength=len(values) + 1) > 0
    if is_used[:-1].all():
        return [*values.tolist(), None], inverse
    distinct = values[is_used[:-1]].tolist()
    return [*distinct, None] if is_used[-1] else distinct, (np.cumsum(is_used) - 1)[inverse]


def _is_ordered(series: "nw.Series[Any]") -> bool:
    if series.implementation.is_polars():  # polars.Categorical has no declared order
        return series.dtype == nw.Enum
    return nw.is_ordered_categorical(series)


class Column:
    """One input column, backed by a 1-D array or a series."""

    def __init__(self, name: str, source: "np.ndarray | nw.Series[Any]") -> None:
        self.name = name
        self._source = source
        dtype = None if isinstance(source, np.ndarray) else source.dtype
        self.is_categorical = isinstance(dtype, nw.Categorical | nw.Enum)
        self.unseen_summary: tuple[int, Category] | None = None  # see `as_codes`
        self._array: np.ndarray | None = None  # set only if the values have a NumPy dtype
        if dtype is None or not (self.is_categorical or dtype == nw.String):
            array = source if isinstance(source, np.ndarray) else source.to_numpy()
            if array.dtype.kind in _KIND_OF_DTYPE and array.ndim == 1:
                self._array = array

    @cached_property
    def is_ordered(self) -> bool:
        source = self._source
        return self.is_categorical and not isinstance(source, np.ndarray) and _is_ordered(source)

    @cached_property
    def _factorized(self) -> tuple[list[Any], np.ndarray]:
        """The distinct values, and each row's index into them."""
        source = self._source
        array = self._array
        # NumPy converts nullable integers to floats, which would merge IDs above 2**53.
        if array is not None and (
            source is array or array.dtype.kind != "f" or source.dtype.is_float()  # type: ignore[union-attr]
        ):
            distinct, inverse = np.unique(array, return_inverse=True)
            return list(distinct) if array.dtype.kind in "Mm" else distinct.tolist(), inverse
        is_series = array is None and not isinstance(source, np.ndarray)
        if is_series and len(source) > _MAX_ROWS_WITHOUT_ARROW:
            series = cast("nw.Series[Any]", source)
            native = series.to_native()
            has_codes = nw.dependencies.is_pandas_series(native) and native.dtype.name == "category"
            factorized = (_encode_pandas_categorical if has_codes else _encode_with_arrow)(series)
            if factorized is not None:
                return factorized
        values = source.tolist() if isinstance(source, np.ndarray) else source.to_list()
        try:
            index_by_value = {value: index for index, value in enumerate(dict.fromkeys(values))}
        except TypeError as error:
            raise self._make_type_error(str(error)) from None
        return list(index_by_value), np.fromiter(
            map(index_by_value.__getitem__, values), np.intp, len(values)
        )

    def _make_type_error(self, detail: str) -> TypeError:
        return TypeError(
            f"Column {self.name!r} holds a value that cannot be used ({detail}). Each cell of the "
            "argument must be a string, a real number, a boolean or a date: convert or drop it."
        )

    @cached_property
    def _non_missing_values(self) -> list[Any]:
        return [value for value in self._factorized[0] if not is_missing(value)]

    @cached_property
    def _examples(self) -> dict[Kind, Any]:
        """One value of each kind that the column holds."""
        if self._array is not None:
            kind = _KIND_OF_DTYPE[self._array.dtype.kind]
            return dict.fromkeys([kind], self._array[0]) if len(self._array) else {}
        examples: dict[Kind, Any] = {}
        for value in {type(value): value for value in self._non_missing_values}.values():
            kinds = [
                kind for types, kind in _KIND_OF_TYPE if isinstance(_convert_period(value), types)
            ]
            if not kinds:
                raise self._make_type_error(f"{value!r}, of type {type(value).__name__}")
            examples[kinds[0]] = value
        if "number" in examples:
            examples.pop("boolean", None)
        return examples

    def get_representative_values(self, declared: bool) -> list[Any]:
        """Return values that cover every kind in the column and every potential category."""
        if self.is_ordered:
            return list(self.get_categories())
        if declared or self.is_categorical or "category" in self._examples:
            return self._non_missing_values
        if self._array is not None:
            return list(self._array[self._array == self._array][:1])
        return list(self._examples.values())

    def infer_kind(self) -> Kind:
        """Return the column's kind. Raise ValueError for mixed kinds or numbers stored as text."""
        if self.is_categorical:
            return "category"
        advice = "Convert it to one type, or list it in categorical_features."
        if len(self._examples) > 1:
            examples = " and ".join(
                f"{_KIND_LABELS[kind]} ({value!r})" for kind, value in self._examples.items()
            )
            raise ValueError(f"Column {self.name!r} mixes {examples}. {advice}")
        kind: Kind = next(iter(self._examples)) if self._examples else "number"
        if kind == "category" and len(self._non_missing_values) > _NUMERIC_TEXT_MIN_DISTINCT:
            max_non_numerals = int((1 - _NUMERIC_TEXT_FRACTION) * len(self._non_missing_values))
            all_non_numerals = itertools.filterfalse(is_numeral, self._non_missing_values)
            non_numerals = list(itertools.islice(all_non_numerals, max_non_numerals + 1))
            are_digit_codes = all(
                value.isdigit() for value in self._non_missing_values
            )  # postcodes
            if len(non_numerals) <= max_non_numerals and not are_digit_codes:
                exception_text = f", apart from {non_numerals[0]!r}" if non_numerals else ""
                raise ValueError(
                    f"Column {self.name!r} is numbers stored as text{exception_text}. {advice}"
                )
        return kind

    def as_numbers(self, kind: Kind) -> np.ndarray:
        """Return the values of a feature of this `kind`, with NaN for missing ones."""
        accepted_kinds = {"number", "boolean"} if kind in ("number", "boolean") else {kind}
        for actual_kind, value in self._examples.items():
            if actual_kind not in accepted_kinds and self._non_missing_values:
                raise ValueError(
                    f"Column {self.name!r} held {_KIND_LABELS[kind]} during fit but has "
                    f"{_KIND_LABELS[actual_kind]} here, such as {value!r}. "
                    f"Convert it to {_KIND_LABELS[kind]}."
                )
        if self._array is not None:
            return _to_seconds(self._array) if self._array.dtype.kind in "Mm" else self._array
        distinct, inverse = self._factorized
        return np.array([_as_number(value) for value in distinct])[inverse]

    def count_non_missing(self) -> int:
        distinct, inverse = self._factorized
        is_present = np.array([not is_missing(value) for value in distinct], bool)
        return int(is_present[inverse].sum())

    def check_time_zone(self, was_zoned: bool) -> None:
        """Raise ValueError if the presence of a time zone differs from that in training."""
        if self._array is None:
            values = self._non_missing_values
            zone_flags = {getattr(value, "tzinfo", None) is not None for value in values}
        elif (self._array == self._array).any():
            zone_flags = {getattr(self._source.dtype, "time_zone", None) is not None}
        else:
            return
        if was_zoned and False in zone_flags:
            raise ValueError(
                f"Column {self.name!r} had a time zone during fit but has none here, so its times "
                "are ambiguous. Add their time zone, as with pandas' dt.tz_localize."
            )
        if not was_zoned and True in zone_flags:
            raise ValueError(
                f"Column {self.name!r} had no time zone during fit but has one here. Convert it to "
                "the local time of the training data, then remove the time zone."
            )

    def count_utc_offsets(self) -> Counter[int | None]:
        """Count the dates by their UTC offset in seconds, which is None without a time zone."""
        source = self._source
        if self._array is None:
            distinct, inverse = self._factorized
            counts: Counter[int | None] = Counter()
            for value, count in zip(distinct, np.bincount(inverse).tolist(), strict=False):
                if not is_missing(value):
                    offset = value.utcoffset() if isinstance(value, dt.datetime) else None
                    counts[None if offset is None else int(offset.total_seconds())] += count
            return counts
        is_present = self._array == self._array
        if isinstance(source, np.ndarray) or getattr(source.dtype, "time_zone", None) is None:
            return Counter({None: int(is_present.sum())} if is_present.any() else {})
        local_times = source.dt.replace_time_zone(None).to_numpy()
        offsets = _to_seconds(local_times - self._array)[is_present].astype(int)
        distinct_offsets, row_counts = np.unique(offsets, return_counts=True)
        return Counter(dict(zip(distinct_offsets.tolist(), row_counts.tolist(), strict=True)))

    def get_categories(self) -> tuple[Category, ...]:
        """Return an ordered column's levels, or else the sorted values: numbers, then text."""
        if self.is_ordered:
            source = self._source
            levels = source if isinstance(source, np.ndarray) else source.cat.get_categories()
            return tuple(dict.fromkeys(map(as_category, levels)))
        distinct = set(map(as_category, self._non_missing_values))
        text = {value for value in distinct if isinstance(value, str)}
        return *sorted(distinct - text), *sorted(text)

    def hash_values(self) -> np.ndarray:
        """Return a 64-bit hash of each row's value."""
        if self._array is not None and self._array.dtype.kind in "biu":
            return mix_bits(self._array.astype(np.int64))
        distinct, inverse = self._factorized
        return hash_strings(repr(as_category(value)) for value in distinct)[inverse]

    def as_codes(self, codes: dict[Any, int]) -> np.ndarray:
        """Return each row's category code, with NaN for missing and unseen values.

        If there are unseen values, `unseen_summary` is set to (row count, most frequent value).
        """
        values, inverse = self._factorized
        value_types = set(map(type, values)) - {type(None)}
        if not value_types <= {str, int}:
            values = [None if is_missing(value) else as_category(value) for value in values]
            value_types = set(map(type, values)) - {type(None)}
        text_flags = {value_type is str for value_type in value_types}
        if text_flags and codes and not any(isinstance(key, str) in text_flags for key in codes):
            example = next(value for value in values if value is not None)
            raise ValueError(
                f"Column {self.name!r} had categories such as {next(iter(codes))!r} during fit but "
                f"has {example!r} here, so none would match. Convert it to the type it had."
            )
        encoded = np.fromiter(map(codes.get, values, itertools.repeat(np.nan)), float, len(values))
        unmatched = np.flatnonzero(np.isnan(encoded)).tolist()
        unseen = [index for index in unmatched if values[index] is not None]
        float_indices = [index for index in unseen if type(values[index]) is float]
        if float_indices:
            float_values = [values[index] for index in float_indices]
            encoded[float_indices] = _match_float32_codes(float_values, codes)
            unseen = [index for index in unseen if np.isnan(encoded[index])]
        if unseen:
            row_counts = np.bincount(inverse, minlength=len(values))[unseen]
            self.unseen_summary = int(row_counts.sum()), values[unseen[row_counts.argmax()]]
        return encoded[inverse]


def _match_float32_codes(values: list[float], codes: dict[Any, int]) -> list[float]:
    """Return the codes of floats that were rounded to float32, in training or in `values`."""
    float_categories = [category for category in codes if type(category) is float]
    code_by_float32: dict[float, float] = {}
    for rounded, category in zip(
        np.array(float_categories, np.float32).tolist(), float_categories, strict=True
    ):
        code_by_float32[rounded] = math.nan if rounded in code_by_float32 else codes[category]
    return [
        code_by_float32.get(value, codes.get(rounded, math.nan) if rounded % 1 else math.nan)
        for value, rounded in zip(values, np.array(values, np.float32).tolist(), strict=True)
    ]
