"""Merges the kinds and categories of the columns that the workers of a distributed fit hold."""

from typing import Any, NamedTuple

import numpy as np

from .._communicator import Communicator
from .columns import Column

_MAX_DISTRIBUTED_CATEGORIES = 1 << 20


class _ColumnMetadata(NamedTuple):
    is_categorical: bool
    is_ordered: bool
    values: list[Any]


def merge_worker_columns(
    columns: dict[int, Column], declared: set[int], communicator: Communicator
) -> dict[int, Column]:
    """Return short columns that hold the kinds and categories of all workers' `columns`."""
    if communicator.size == 1:
        return columns

    def check_category_count(feature: int, values: list[Any]) -> list[Any]:
        if len(values) > _MAX_DISTRIBUTED_CATEGORIES:
            raise ValueError(
                f"Column {columns[feature].name!r} has over {_MAX_DISTRIBUTED_CATEGORIES:,} "
                "categories, the maximum for a fit on Dask. Drop it, or group its values."
            )
        return values

    def merge_metadata(
        feature: int, left: _ColumnMetadata, right: _ColumnMetadata
    ) -> _ColumnMetadata:
        is_categorical = left.is_categorical or right.is_categorical
        if not (left.values and right.values):
            return (left if left.values else right)._replace(is_categorical=is_categorical)
        values = check_category_count(feature, list(dict.fromkeys([*left.values, *right.values])))
        return _ColumnMetadata(is_categorical, left.is_ordered and left == right, values)

    def merge_lists(
        left: list[_ColumnMetadata], right: list[_ColumnMetadata]
    ) -> list[_ColumnMetadata]:
        return list(map(merge_metadata, columns, left, right))

    local_metadata = [
        _ColumnMetadata(
            is_categorical=column.is_categorical,
            is_ordered=column.is_ordered,
            values=check_category_count(
                feature, column.get_representative_values(feature in declared)
            ),
        )
        for feature, column in columns.items()
    ]
    global_metadata = communicator.combine(local_metadata, merge_lists)
    merged_columns = {}
    for feature, metadata in zip(columns, global_metadata, strict=True):
        values = np.fromiter(metadata.values, object, len(metadata.values))
        column = Column(columns[feature].name, values)
        column.is_categorical = metadata.is_categorical
        column.is_ordered = metadata.is_ordered
        merged_columns[feature] = column
    return merged_columns
