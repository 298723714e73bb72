"""Reader for Parquet files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .diagnostics import LOCATION_COLUMN, Diagnostics
from .options import ReadContext

_BATCH_ELEMENTS = 1 << 20
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def _is_binary(arrow_type: Any) -> bool:
    value_type = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
    return str(value_type).startswith(("binary", "large_binary", "fixed_size_binary"))


def _normalize_type(column: Any) -> Any:
    """Cast `column` to one of the types that the other readers produce."""
    arrow_type = column.type
    if pa.types.is_decimal(arrow_type):  # through text, which rounds to the nearest float
        return column.cast(pa.string()).cast(pa.string() if arrow_type.scale == 0 else pa.float64())
    if isinstance(arrow_type, pa.UuidType):
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    if _is_binary(arrow_type):
        try:
            return column.cast(pa.binary()).cast(pa.string())
        except pa.ArrowInvalid:  # such as a hash; the Python API also uses str(bytes)
            return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    if str(arrow_type) in ("large_string", "string_view", "null"):
        return column.cast(pa.string())
    return column


class ParquetFile:
    separator = None

    def __init__(self, path: Path, context: ReadContext, diagnostics: Diagnostics) -> None:
        import pyarrow.parquet

        # Spark's INT96 timestamps reach the year 9999, which overflows in nanoseconds.
        self._file = pyarrow.parquet.ParquetFile(
            path, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        fields = self._file.schema_arrow
        dropped = set(filter(_PANDAS_INDEX.fullmatch, fields.names)).difference(context.names)
        if context.model is None:
            diagnostics.messages |= {f"Dropped {name!r}, a pandas index." for name in dropped}
        self._indices = [index for index, name in enumerate(fields.names) if name not in dropped]
        self.header: list[str] | None = [fields.names[index] for index in self._indices]
        self.width = len(self._indices)
        levels = (fields.pandas_metadata or {}).get("index_columns", [])
        self.index_names = {name for name in levels if len(levels) == 1 and isinstance(name, str)}
        self.binary_names = {field.name for field in fields if _is_binary(field.type)}

    def _normalize_batch(self, table: Any, rows_before: int) -> pa.Table:
        row_numbers = np.arange(rows_before + 1, rows_before + 1 + table.num_rows)
        columns = [_normalize_type(table[index]) for index in self._indices]
        return pa.table([*columns, row_numbers], names=[*map(str, self._indices), LOCATION_COLUMN])

    def read_all(self) -> pa.Table:
        return self._normalize_batch(self._file.read(), 0)

    def split_row_groups(self) -> list[range]:
        """Split the row groups into ranges of at least about `_BATCH_ELEMENTS` values."""
        count = self._file.num_row_groups
        step = 1 + count * _BATCH_ELEMENTS // (self._file.metadata.num_rows * self.width + 1)
        return [range(start, min(start + step, count)) for start in range(0, count or 1, step)]

    def read(self, row_groups: range) -> pa.Table:
        preceding_groups = map(self._file.metadata.row_group, range(row_groups.start))
        rows_before = sum(group.num_rows for group in preceding_groups)
        return self._normalize_batch(self._file.read_row_groups(row_groups), rows_before)

    def iter_batches(self) -> Iterator[pa.Table]:
        rows_before = 0
        for batch in self._file.iter_batches(1 + _BATCH_ELEMENTS // max(1, self.width)):
            yield self._normalize_batch(batch, rows_before)
            rows_before += batch.num_rows
