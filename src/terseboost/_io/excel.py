"""Reader for one worksheet of an xlsx file."""

import decimal
import io
import itertools
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from .diagnostics import LOCATION_COLUMN, Diagnostics, Template
from .header import HEAD_ROWS, HeadRows, find_header_row, find_layout
from .numerals import AMBIGUOUS_NUMBER
from .options import ReadContext, ReadOptions

_BATCH_ELEMENTS = 1 << 20
_FORMULA_ADVICE = "Recalculate the file in a spreadsheet program, and save it."


def _to_text(value: Any) -> str | None:
    if isinstance(value, float | decimal.Decimal) and re.match(AMBIGUOUS_NUMBER, str(value)):
        return f"{value}0"  # 1.2340 cannot be parsed as having a thousands separator
    return None if value is None else str(value)


def _get_value(cell: Any) -> Any:
    """Return the value of `cell`, and a percentage as the text that a CSV file would hold."""
    if type(cell.value) in (int, float) and cell.number_format.endswith(("0%", "0\\ %")):
        percentage = format(decimal.Decimal(repr(cell.value)).scaleb(2), "f")
        return f"{_to_text(decimal.Decimal(percentage))}%"
    return None if cell.value == "" else cell.value


def _build_column(values: list[Any]) -> Any:
    """Build a typed array if all `values` have one type, otherwise a string array."""
    types = {float if type(value) is int else type(value) for value in values} - {type(None)}
    return pa.array(values) if len(types) == 1 else pa.array(map(_to_text, values), pa.string())


def _iter_sheet_rows(sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    sheet.reset_dimensions()  # some programs save incorrect dimensions
    return enumerate(sheet.iter_rows(), 1)


def _read_head(sheet: Any) -> HeadRows:
    head = HeadRows([], [])
    for row_number, row in _iter_sheet_rows(sheet):
        if any(texts := ["" if cell.value is None else str(cell.value) for cell in row]):
            head.rows.append(texts)
            head.lines.append((row_number, row_number))
        if len(head.rows) == HEAD_ROWS:
            break
    width = max(map(len, head.rows), default=0)
    return head._replace(rows=[row + [""] * (width - len(row)) for row in head.rows])


def _find_merged_ranges(xml: bytes) -> dict[int, list[tuple[int, int]]]:
    """Map each merged range's first row number to its (column index, last row number)."""
    from openpyxl.utils import range_boundaries

    ranges = defaultdict(list)
    for reference in re.findall(rb'mergeCell ref="([A-Z0-9:]+)"', xml):
        column, first_row, _, last_row = range_boundaries(reference.decode())
        ranges[first_row].append((column - 1, last_row))
    return ranges


class ExcelFile:
    """Reads `options.sheet`, or else the first visible sheet with the expected columns."""

    separator = None

    def __init__(
        self, path: Path, options: ReadOptions, context: ReadContext, diagnostics: Diagnostics
    ) -> None:
        self._content = path.read_bytes()
        self._context = context
        self._diagnostics = diagnostics
        workbook = self._load_workbook(has_values=True)
        if options.sheet is not None and options.sheet not in workbook.sheetnames:
            raise ValueError(f"it has no sheet {options.sheet!r}, only {workbook.sheetnames}")
        visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        sheets = visible if options.sheet is None else [workbook[options.sheet]]
        heads = {sheet: head for sheet in sheets if (head := _read_head(sheet)).rows}
        if not heads:
            raise ValueError("it is empty")

        def rank(sheet: Any) -> tuple[int, bool]:
            rows = heads[sheet].rows
            return len(context.filter_names(rows[find_header_row(rows, context)])), len(rows[0]) > 1

        self._sheet = sheet = max(heads, key=rank)
        if len(heads) > 1:
            diagnostics.messages.add(f"Read sheet {sheet.title!r} of {path}. --sheet overrides.")
        layout = find_layout(heads[sheet], options.header, context, diagnostics)
        self.header, self.width, self._skipped_lines = layout

    def _load_workbook(self, has_values: bool) -> Any:
        from openpyxl import load_workbook

        return load_workbook(io.BytesIO(self._content), read_only=True, data_only=has_values)

    def _iter_row_values(self) -> Iterator[list[Any]]:
        """Yield each row's values, followed by its row number."""
        # In read-only mode, which streams, openpyxl reports neither merged cells nor this flag.
        with zipfile.ZipFile(io.BytesIO(self._content)) as archive:
            xml = archive.read(self._sheet._worksheet_path)
            is_uncalculated = re.search(rb'fullCalcOnLoad="[1t]', archive.read("xl/workbook.xml"))
        merged_ranges = _find_merged_ranges(xml)
        formula_rows: Any = itertools.repeat((0, ()))
        if re.search(rb"[<:]f[ >]", xml):
            formula_rows = _iter_sheet_rows(self._load_workbook(False)[self._sheet.title])
        del xml
        # XlsxWriter stores 0 as the result of every formula, and requests a recalculation.
        absent_results = (None, 0) if is_uncalculated else (None,)
        merged: dict[int, tuple[int, Any]] = {}  # column index -> (last row number, value)
        rows = zip(_iter_sheet_rows(self._sheet), formula_rows, strict=False)
        for (row_number, row), (_, formulas) in itertools.islice(rows, self._skipped_lines, None):
            for index, (cell, formula) in enumerate(zip(row[: self.width], formulas, strict=False)):
                is_absent = cell.data_type == "n" and cell.value in absent_results
                if is_absent and formula.data_type == "f":
                    self._reject_formula(index, cell)
            values = [*map(_get_value, row), *[None] * self.width][: self.width]
            for index, last_row_number in merged_ranges.get(row_number, ()):
                if index < self.width:
                    merged[index] = last_row_number, values[index]
            for index, (last_row_number, value) in merged.items():
                if row_number <= last_row_number:
                    values[index] = value
            yield [*values, row_number]

    def _reject_formula(self, index: int, cell: Any) -> None:
        name = (self.header and self.header[index].strip()) or f"column {index + 1}"
        if self._context.needs_column(name):
            reason = "without a saved value"
            error = Template(f"Column {name!r} has", "formula", reason, _FORMULA_ADVICE, True)
            self._diagnostics.add(error, cell.row, f"cell {cell.coordinate}")

    def _iter_data_rows(self) -> Iterator[list[Any]]:
        """Yield the rows up to the last value, since sheets often end in formatted empty rows."""
        pending = []
        for row in self._iter_row_values():
            pending.append(row)
            if row.count(None) < self.width:
                yield from pending
                pending.clear()

    def _build_table(self, rows: list[list[Any]]) -> pa.Table:
        columns = [_build_column([row[index] for row in rows]) for index in range(self.width)]
        columns.append(pa.array([row[-1] for row in rows], pa.int64()))
        return pa.table(columns, names=[*map(str, range(self.width)), LOCATION_COLUMN])

    def read_all(self) -> pa.Table:
        return self._build_table(list(self._iter_data_rows()))

    def iter_batches(self) -> Iterator[pa.Table]:
        rows = self._iter_data_rows()
        while part := list(itertools.islice(rows, 1 + _BATCH_ELEMENTS // self.width)):
            yield self._build_table(part)
