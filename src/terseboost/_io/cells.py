"""An unconverted column of a file, missing-value markers, and Arrow helpers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .diagnostics import LOCATION_COLUMN, Diagnostics, Template, quote_value

Text = Any  # an Arrow array or chunked array of strings

MISSING_MARKERS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N")
PLACEHOLDER = r"(?i)^(na|n/a|n\.a\.|nan|nat|null|none|[-–—.])$"  # missing, but not among categories
SPREADSHEET_ERROR = r"^(#¡?\p{Lu}[\p{Lu}/0¡]*[!?]|#NV|#N/D|Err:5\d\d)$"


def is_text(column: Any) -> bool:
    return bool(pa.types.is_string(column.type))


def is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def any_true(mask: Any) -> bool:
    return bool(pc.any(mask).as_py())


def count_true(mask: Any) -> int:
    return pc.sum(mask).as_py() or 0


def match_regex(text: Text, pattern: str) -> Any:
    return pc.match_substring_regex(text, pattern)


def set_null(values: Any, mask: Any) -> Any:
    """Return `values` with nulls where `mask` is true."""
    return pc.if_else(mask, None, values)


def normalize_text(text: Text, missing: Sequence[str] = MISSING_MARKERS) -> Text:
    """Trim whitespace, and replace the markers in `missing` with nulls."""
    text = pc.utf8_trim_whitespace(text)
    return set_null(text, pc.is_in(text, pa.array(missing, pa.string())))


class RawColumn:
    """A column as read from a file, with the location of each row.

    Slow conversions run on the `distinct` values; `expand_to_rows` maps their results to the rows.
    """

    def __init__(
        self, rows: pa.Table, name: str, diagnostics: Diagnostics, feature_name: str = ""
    ) -> None:
        self.name = feature_name or name  # the model's name may differ in letter case
        self.values = rows[name]
        self.locations = rows[LOCATION_COLUMN]
        self.diagnostics = diagnostics

    def replace_values(self, values: Any) -> "RawColumn":
        rows = pa.table({self.name: values, LOCATION_COLUMN: self.locations})
        return RawColumn(rows, self.name, self.diagnostics)

    @cached_property
    def encoded(self) -> Any:
        return self.values.dictionary_encode().combine_chunks()

    @property
    def distinct(self) -> Any:
        return self.encoded.dictionary

    def expand_to_rows(self, distinct_values: Any) -> Any:
        """Map an array with one element per distinct value to one with an element per row."""
        return distinct_values.take(self.encoded.indices)

    def record_rows(self, template: Template, row_mask: Any) -> None:
        """Record a warning or an error for the rows in `row_mask`, if there are any."""
        if count := count_true(row_mask):
            row = pc.index(row_mask, True).as_py()
            value = self.values[row].as_py()
            example = "" if value is None else quote_value(value)
            self.diagnostics.add(template, self.locations[row].as_py(), example, count)

    def warn(self, noun: str, reading: str, distinct_mask: Any, advice: str = "") -> None:
        """Record how the values in `distinct_mask` are read."""
        if any_true(distinct_mask):
            template = Template("Read", noun, f"of column {self.name!r} as {reading}", advice)
            self.record_rows(template, self.expand_to_rows(distinct_mask))

    def reject(self, noun: str, reason: str, distinct_mask: Any, advice: str) -> None:
        """Record an error for the values in `distinct_mask`."""
        if any_true(distinct_mask):
            template = Template(f"Column {self.name!r} has", noun, reason, advice, is_error=True)
            self.record_rows(template, self.expand_to_rows(distinct_mask))

    def add_note(self, note: str) -> None:
        self.diagnostics.column_notes[self.name] = note


def get_distinct_text(column: RawColumn, missing: Sequence[str]) -> Text:
    """Return the trimmed distinct values, null for `missing` markers and spreadsheet errors."""
    text = normalize_text(column.distinct, missing)
    is_error = match_regex(text, SPREADSHEET_ERROR)
    column.warn("spreadsheet error", "missing", is_error)
    return set_null(text, is_error)
