"""Spreadsheet output in which users' text is never evaluated as a formula."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._data.columns import is_numeral
from .._files import PathLike, open_atomic

_FORMULA_PREFIXES = ("=", "+", "-", "@")
# What XML cannot hold, and an underscore that would be read as the start of an escape.
_ESCAPED_PATTERN = re.compile(
    r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
)
_COLUMN_WIDTH_RANGE = 10, 110  # in characters; longer text wraps


class Sheet(NamedTuple):
    name: str
    rows: Sequence[Mapping[str, Any]]  # cells by header; None, NaN, infinity and "" are empty


def escape_spreadsheet_formula(cell: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    if not isinstance(cell, str) or len(cell) <= 1:
        return cell
    if cell.lstrip().startswith(_FORMULA_PREFIXES) and not is_numeral(cell):
        return f"'{cell}"
    return cell


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, float) and not math.isfinite(value))


def write_workbook(path: PathLike, sheets: Sequence[Sheet]) -> None:
    """Write an xlsx file with a header row on each sheet. Columns without values are omitted."""
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter

    workbook = Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets:
        worksheet = workbook.create_sheet(name)
        worksheet.freeze_panes = "A2"
        headers = [
            header
            for header in dict.fromkeys(header for row in rows for header in row)
            if not all(_is_empty(row.get(header)) or row[header] == "" for row in rows)
        ]
        for column_number, header in enumerate(headers, 1):
            width = _COLUMN_WIDTH_RANGE[0]
            for row_number, value in enumerate([header, *(row.get(header) for row in rows)], 1):
                if _is_empty(value):
                    continue
                cell = worksheet.cell(row_number, column_number)
                if isinstance(value, str):
                    cell.value = _ESCAPED_PATTERN.sub(lambda m: f"_x{ord(m[0]):04X}_", value)
                    cell.data_type = "s"  # openpyxl takes "=1+1" as a formula, "#N/A" as an error
                    width = max(width, len(value) + 2)
                    if len(value) > _COLUMN_WIDTH_RANGE[1]:
                        cell.alignment = Alignment(wrap_text=True, vertical="top")
                elif isinstance(value, float):
                    cell.value = repr(float(value))  # openpyxl would write 16 digits, not 17
                    cell.data_type = "n"
                else:
                    cell.value = value
            worksheet.cell(1, column_number).font = Font(bold=True)
            dimension = worksheet.column_dimensions[get_column_letter(column_number)]
            dimension.width = min(width, _COLUMN_WIDTH_RANGE[1])
    content = io.BytesIO()
    workbook.save(content)
    with open_atomic(path) as file:
        file.buffer.write(content.getvalue())
