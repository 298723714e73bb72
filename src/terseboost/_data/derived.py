"""Computes derived features, and converts the numbers in `Schema.missing_values` to NaN."""

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._communicator import SINGLE_PROCESS, Communicator
from .schema import DerivedFeature as DerivedFeature
from .schema import Schema
from .table import Table, get_feature_values, get_stored_column, select_columns, set_columns

_ARITHMETIC = {"difference": np.subtract, "sum": np.add, "ratio": np.divide}
_SECONDS_PER_DAY = 86_400
_EPOCH_DAY_OF_WEEK = 3  # 1970-01-01 was a Thursday
_MAX_CALENDAR_SECONDS = 2.0**53


def compute_derived_values(derived: DerivedFeature, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Return the values of `derived`, given a float64 array for each of `derived.inputs`."""
    if derived.kind == "calendar":
        return _compute_calendar_part(inputs[0] + derived.utc_offset, derived.part)
    if derived.kind == "code":
        return _find_codes(inputs[0], derived)
    if derived.kind == "cross":
        return _find_codes(_combine_codes(inputs[0], inputs[1]), derived)
    with np.errstate(all="ignore"):
        values = _ARITHMETIC[derived.kind](inputs[0], inputs[1])
    values[np.isinf(values)] = np.nan
    return np.asarray(values)


def _combine_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return one number per pair of codes. It is exact for up to 2**26 categories per input."""
    return first * 2**26 + second


@functools.lru_cache(maxsize=64)  # converting thousands of pairs takes longer than a prediction
def _sort_keys(derived: DerivedFeature) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted keys of `derived.values`, then NaN, and the category code of each."""
    keys = np.array(derived.values, np.float64)
    if derived.kind == "cross":
        keys = _combine_codes(*keys.reshape(-1, 2).T)
    codes = np.argsort(keys)
    return np.append(keys[codes], np.nan), np.append(codes, np.nan)


def _find_codes(values: np.ndarray, derived: DerivedFeature) -> np.ndarray:
    """Return the category code of each of `values`, or NaN where `derived` has no such key."""
    keys, codes = _sort_keys(derived)
    indices = keys[:-1].searchsorted(values)
    return np.where(keys[indices] == values, codes[indices], np.nan)


def _compute_calendar_part(seconds: np.ndarray, part: str | None) -> np.ndarray:
    is_valid = np.abs(seconds) < _MAX_CALENDAR_SECONDS
    whole_seconds = np.floor(np.where(is_valid, seconds, 0)).astype(np.int64)
    days = whole_seconds // _SECONDS_PER_DAY
    dates = days.astype("M8[D]")
    if part == "hour":
        values = whole_seconds // 3600 % 24
    elif part == "day_of_week":
        values = (days + _EPOCH_DAY_OF_WEEK) % 7
    elif part == "month":
        values = dates.astype("M8[M]").astype(np.int64) % 12 + 1
    else:
        period_starts = dates.astype("M8[M]" if part == "day_of_month" else "M8[Y]")
        values = (dates - period_starts).astype(np.int64) + 1
    return np.where(is_valid, values, np.nan)


def compute_columns(
    schema: Schema,
    get_input: Callable[[int], np.ndarray],
    inputs: Container[int] | None = None,
) -> dict[int, np.ndarray]:
    """Return the derived columns, and the input columns in which numbers became missing.

    `get_input(feature)` returns the raw float64 values of an input. If `inputs` is given, other
    input columns are not converted.
    """
    columns = {}
    for feature, numbers in schema.missing_values.items():
        if inputs is None or feature in inputs:
            values = get_input(feature)
            columns[feature] = np.where(np.isin(values, numbers), np.nan, values)
    for feature, derived in enumerate(schema.derived, schema.n_inputs):
        input_values = [
            columns[index] if index in columns and derived.kind != "code" else get_input(index)
            for index in derived.inputs
        ]
        columns[feature] = compute_derived_values(derived, input_values)
    return columns


def complete_table(table: Table, schema: Schema, inputs: Container[int] | None = None) -> Table:
    """Convert a table of raw inputs to one with all the features of `schema`."""
    columns = compute_columns(schema, lambda feature: get_stored_column(table, feature), inputs)
    return set_columns(table, schema, columns)


def complete_rows(rows: np.ndarray, schema: Schema, inputs: Container[int]) -> np.ndarray:
    """Return `complete_table` for a 2-D float64 array, as a new array."""
    completed = np.empty((len(rows), schema.n_features))
    completed[:, : schema.n_inputs] = rows
    for feature, values in compute_columns(schema, rows.T.__getitem__, inputs).items():
        completed[:, feature] = values
    return completed


def add_derived_features(
    table: Table, derived: Sequence[DerivedFeature], communicator: Communicator = SINGLE_PROCESS
) -> Table:
    """Append a column for each of `derived`, and extend the schema."""
    columns = {
        feature: _compute_stored_column(table, definition)
        for feature, definition in enumerate(derived, table.schema.n_features)
    }
    schema = table.schema.replace_derived((*table.schema.derived, *derived))
    return _record_missing(set_columns(table, schema, columns), list(columns), communicator)


def apply_missing_values(
    table: Table,
    numbers: Mapping[int, Sequence[float]],
    communicator: Communicator = SINGLE_PROCESS,
) -> Table:
    """Convert each feature's `numbers` to NaN. Call it before adding other derived features."""
    missing_values = dict(table.schema.missing_values)
    columns = {}
    for feature, feature_numbers in numbers.items():
        all_numbers = {*missing_values.get(feature, ()), *map(float, feature_numbers)}
        missing_values[feature] = tuple(sorted(all_numbers))
        values = get_stored_column(table, feature)
        columns[feature] = np.where(np.isin(values, missing_values[feature]), np.nan, values)
    schema = replace(table.schema, missing_values=missing_values)
    return _record_missing(set_columns(table, schema, columns), list(columns), communicator)


def apply_special_values(
    table: Table,
    codes: Mapping[int, Sequence[float]],
    communicator: Communicator = SINGLE_PROCESS,
) -> Table:
    """Move each feature's `codes` to a "code" feature, leaving NaN in the feature itself."""
    derived = [
        DerivedFeature("code", (feature,), values=tuple(sorted(set(map(float, feature_codes)))))
        for feature, feature_codes in sorted(codes.items())
    ]
    table = add_derived_features(table, derived, communicator)
    return apply_missing_values(table, codes, communicator)


def align_derived_features(table: Table, schema: Schema) -> Table:
    """Return `table` with the derived columns of `schema`, reusing those that it has."""
    if table.schema.derived == schema.derived:
        return replace(table, schema=schema)
    absent = [derived for derived in schema.derived if derived not in table.schema.derived]
    table = add_derived_features(table, absent)
    indices = [schema.n_inputs + table.schema.derived.index(derived) for derived in schema.derived]
    return select_columns(table, schema, [*range(schema.n_inputs), *indices])


def _compute_stored_column(table: Table, derived: DerivedFeature) -> np.ndarray:
    inputs = [get_stored_column(table, feature) for feature in derived.inputs]
    return compute_derived_values(derived, inputs)


def _record_missing(table: Table, features: list[int], communicator: Communicator) -> Table:
    """Add those of `features` that have missing values to `Schema.features_with_missing`."""
    previous = table.schema.features_with_missing
    if previous is None or not features:
        return table
    local_features = frozenset(
        feature for feature in features if np.isnan(get_feature_values(table, [feature])).any()
    )
    with_missing = previous.union(*communicator.gather(local_features))
    return replace(table, schema=replace(table.schema, features_with_missing=with_missing))
