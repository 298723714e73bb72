"""Reads the offset: an input column that is added to the score with weight 1."""

from dataclasses import replace
from typing import Any

import numpy as np

from .dataset import Dataset
from .inputs import find_features
from .schema import Outputs, Schema
from .table import Table, get_feature_values, get_stored_column, set_columns


def parse_offset_feature(offset_feature: Any, schema: Schema, outputs: Outputs) -> int | None:
    """Validate the parameter `offset_feature`, and return its column index."""
    if offset_feature is None:
        return None
    if isinstance(offset_feature, bool) or not isinstance(offset_feature, str | int | np.integer):
        raise ValueError(
            f"offset_feature must be one column's name or index, but it is {offset_feature!r}."
        )
    [feature] = find_features([offset_feature], schema.names, schema.n_inputs, "offset_feature")
    if schema.get_kind(feature) != "number":
        raise ValueError(
            f"offset_feature={offset_feature!r} must be a column of numbers, but its kind is "
            f"{schema.get_kind(feature)!r}."
        )
    if outputs.count != 1:
        raise ValueError(
            f"offset_feature={offset_feature!r} needs a model with one score, but this one has "
            f"{outputs.count}. Use two classes, one target or one quantile level."
        )
    return feature


def read_offset(table: Table, feature: int) -> np.ndarray:
    """Return the offset of each row. Raise ValueError if one is missing or infinite."""
    offset: np.ndarray = get_feature_values(table, [feature])[0]
    invalid_rows = np.flatnonzero(~np.isfinite(offset))
    if len(invalid_rows):
        raise ValueError(
            f"The offset column {table.schema.get_name(feature)!r} is {offset[invalid_rows[0]]} "
            f"in {len(invalid_rows):,} row(s). It is added to the score, so it must be finite: "
            "fill in or drop those rows."
        )
    return offset


def split_offset(data: Dataset, feature: int | None) -> Dataset:
    """Move column `feature` to `Dataset.offset`. It becomes constant, so no term can read it."""
    if feature is None:
        return data
    zeros = np.zeros_like(get_stored_column(data.table, feature))
    table = set_columns(data.table, data.table.schema, {feature: zeros})
    return replace(data, table=table, offset=read_offset(data.table, feature))


def restore_offset(data: Dataset, feature: int | None) -> Dataset:
    """Copy `Dataset.offset` back to column `feature`, so that the model can score the table."""
    if feature is None or data.offset is None:
        return data
    column = np.zeros_like(get_stored_column(data.table, feature))
    rows = getattr(data.table, "rows", None)
    column[slice(None) if rows is None else rows] = data.offset
    return replace(data, table=set_columns(data.table, data.table.schema, {feature: column}))
