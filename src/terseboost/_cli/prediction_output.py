"""Writers for the output of `predict`: CSV, TSV, JSON, JSON lines, Parquet and xlsx."""

import csv
import functools
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from .._inspection.layout import escape_control_characters
from .._inspection.spreadsheet import escape_spreadsheet_formula

Batches = Iterable[list[Any]]  # each batch has a NumPy or Arrow array per output column
Writer = Callable[[TextIO, list[str], Batches], None]

_MAX_SHEET_ROWS = 1_048_576
_MAX_CELL_LENGTH = 32_767
_MAX_SHEET_INTEGER = 10**15  # spreadsheets keep 15 digits


def _to_list(column: Any) -> list[Any]:
    return list(column.tolist() if isinstance(column, np.ndarray) else column.to_pylist())


def _iter_rows(batches: Batches) -> Iterator[tuple[Any, ...]]:
    for columns in batches:
        yield from zip(*map(_to_list, columns), strict=True)


def _iter_json_records(header: list[str], batches: Batches) -> Iterator[str]:
    for row in _iter_rows(batches):
        values = (None if type(x) is float and not math.isfinite(x) else x for x in row)
        yield json.dumps(dict(zip(header, values, strict=True)), default=str)


def _write_json_lines(stream: TextIO, header: list[str], batches: Batches) -> None:
    stream.writelines(f"{record}\n" for record in _iter_json_records(header, batches))


def _write_json_array(stream: TextIO, header: list[str], batches: Batches) -> None:
    stream.write("[")
    for index, record in enumerate(_iter_json_records(header, batches)):
        stream.write(f",\n{record}" if index else f"\n{record}")
    stream.write("\n]\n")


class _LineFeedStream:
    """Ends rows in a line feed. The `csv` module quotes only the line terminator's characters."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, line: str) -> None:
        self._stream.write(f"{line[:-2]}\n")


def _write_delimited(separator: str, stream: TextIO, header: list[str], batches: Batches) -> None:
    writer = csv.writer(_LineFeedStream(stream), delimiter=separator, lineterminator="\r\n")
    is_terminal = stream.isatty()
    # Defer the header until the first batch is read, so that an invalid file prints nothing.
    pending_rows = [_escape_strings(header, is_terminal)]
    for columns in batches:
        writer.writerows(pending_rows)
        pending_rows = []
        escaped_columns = [_escape_strings(_to_list(column), is_terminal) for column in columns]
        writer.writerows(zip(*escaped_columns, strict=True))
    writer.writerows(pending_rows)


def _escape_strings(values: list[Any], is_terminal: bool) -> list[Any]:
    """Escape control characters for a terminal, or else formulas for a spreadsheet."""
    if str not in set(map(type, values)):
        return values
    escape = escape_control_characters if is_terminal else escape_spreadsheet_formula
    escaped = {value: escape(value) for value in set(values) if isinstance(value, str)}
    return [escaped.get(value, value) for value in values]


def _write_parquet(stream: TextIO, header: list[str], batches: Batches) -> None:
    import pyarrow.parquet

    def build_table(columns: list[Any]) -> pa.Table:
        table = pa.table(columns, names=header)
        # A text column may be all missing in the first batch, which sets the schema.
        types = [pa.string() if kind == pa.null() else kind for kind in table.schema.types]
        return table.cast(pa.schema(zip(header, types, strict=True)))

    tables = map(build_table, batches)
    first = next(tables, None) or build_table([[]] * len(header))
    with pyarrow.parquet.ParquetWriter(stream.buffer, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_xlsx(stream: TextIO, header: list[str], batches: Batches) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("predictions")

    def make_cell(value: Any) -> Any:
        is_number = type(value) is float or (type(value) is int and abs(value) < _MAX_SHEET_INTEGER)
        is_naive_date = hasattr(value, "isoformat") and getattr(value, "tzinfo", None) is None
        if value is None or type(value) is bool or is_number or is_naive_date:
            return value
        text = ILLEGAL_CHARACTERS_RE.sub(lambda match: ascii(match[0])[1:-1], str(value))
        if len(text) > _MAX_CELL_LENGTH:
            raise ValueError(f"An xlsx cell holds {_MAX_CELL_LENGTH:,} characters. Write CSV.")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # never a formula or an error value
        return cell

    try:
        for index, row in enumerate(itertools.chain([header], _iter_rows(batches))):
            if index == _MAX_SHEET_ROWS:
                raise ValueError(f"An xlsx sheet holds {index:,} rows. Write CSV or Parquet.")
            sheet.append(list(map(make_cell, row)))
    finally:
        sheet.close()
    workbook.save(stream.buffer)


_write_csv = functools.partial(_write_delimited, ",")
_WRITERS: dict[str, Writer] = {
    ".csv": _write_csv,
    ".tsv": functools.partial(_write_delimited, "\t"),
    ".json": _write_json_array,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": _write_parquet,
    ".pq": _write_parquet,
    ".xlsx": _write_xlsx,
}
_GENERIC_SUFFIXES = ("", ".txt", ".out", ".dat", ".tmp")  # these name no format


def select_writer(output_path: Path | None, as_json: bool) -> Writer:
    """Return the writer for the suffix of `output_path`, or raise ValueError if there is none."""
    suffix = "" if output_path is None else output_path.suffix.lower()
    if as_json and suffix in (*_GENERIC_SUFFIXES, ".json", ".jsonl", ".ndjson"):
        return _write_json_lines
    if as_json:
        raise ValueError(f"--json writes JSON lines, but --output is {output_path}. Use .jsonl.")
    if suffix in _GENERIC_SUFFIXES:
        return _write_csv
    if suffix not in _WRITERS:
        raise ValueError(f"--output cannot be a {suffix} file. Use one of {', '.join(_WRITERS)}.")
    return _WRITERS[suffix]
