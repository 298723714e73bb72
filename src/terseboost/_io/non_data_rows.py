"""Removal of non-data rows: units, totals, footnotes, empty rows and repeated headers."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import PLACEHOLDER, is_text
from .diagnostics import LOCATION_COLUMN, Diagnostics, Template, quote_value
from .header import HEAD_ROWS, count_nonempty, is_numeric_column, is_numeric_text
from .options import ReadContext
from .totals import TOTALS_LABEL, find_totals, match_totals_labels
from .values import ValueReader

PROSE = re.compile(r"[#*`(\[©†]+ ?[^\W\d]|```|.*[^\W\d]: |.*[^\W\d]{2} \S+ [^\W\d]{2}")
_MARKED_COMMENT = re.compile(r"(?i)[#*]+ |[©†]|```|(sources?|notes?): ")
_BRACKETED = re.compile(r"[(\[].*[)\]]")
_UNIT = re.compile(r"[(\[].*[)\]]|\D{1,3}|\D+/\D+")

COMMENT_WARNING = Template("Dropped", "comment line")
_TOTALS = Template("Dropped", "totals row")
_KEPT_TOTALS = Template("Kept", "row", "with a totals label but no sums", "Delete it if not data.")
_EMPTY = Template("Dropped", "empty row")
_HEADERS = Template("Dropped", "repeated header row")
_UNITS = Template("Dropped", "row", "of units")


def _to_text_rows(rows: pa.Table) -> list[list[str]]:
    columns = (column.to_pylist() for column in rows.drop_columns(LOCATION_COLUMN).columns)
    cells = (["" if cell is None else str(cell).strip() for cell in values] for values in columns)
    return list(map(list, zip(*cells, strict=True)))


def match_empty_rows(rows: pa.Table) -> np.ndarray:
    columns = rows.drop_columns(LOCATION_COLUMN).columns
    if not all(column.null_count for column in columns):
        return np.zeros(len(rows), bool)
    return np.asarray(functools.reduce(pc.and_, map(pc.is_null, columns)))


class NonDataRowFilter:
    """Drops the rows that cannot be data. A row that could be is kept."""

    def __init__(self, context: ReadContext, reader: ValueReader, diagnostics: Diagnostics) -> None:
        self._has_targets = context.has_targets
        self._category_codes = () if context.model is None else context.model.schema.codes.values()
        self._value_reader = reader
        self._diagnostics = diagnostics

    def filter_rows(
        self, rows: pa.Table, header: Sequence[str] | None, is_first: bool, is_last: bool
    ) -> pa.Table:
        """Return a batch of `rows` without its non-data rows."""
        if self._has_targets:
            rows = self._drop_rows(_EMPTY, rows, np.flatnonzero(match_empty_rows(rows)))
        rows = self._drop_repeated_headers(rows, header or ())
        head = _to_text_rows(rows[: HEAD_ROWS // 4]) if is_first or is_last else []
        if is_first and header and len(head) > 2 and self._is_units_row(head[0], head[1:]):
            rows = self._drop_rows(_UNITS, rows, [0])
        if not is_last:
            return rows
        while len(rows) > 1 and self._is_footnote(_to_text_rows(rows[-1:])[0], head):
            rows = self._drop_rows(COMMENT_WARNING, rows, [len(rows) - 1])
            while len(rows) and match_empty_rows(rows[-1:])[0]:
                rows = rows[:-1]
        if is_first:
            values = rows.drop_columns(LOCATION_COLUMN)
            totals = find_totals(values, self._value_reader.decimal, not self._has_targets).tolist()
            if not self._has_targets:
                totals = [index for index in totals if not self._is_category(rows, index)]
            rows = self._drop_rows(_TOTALS, rows, totals)
        has_label = match_totals_labels(rows[-HEAD_ROWS:])
        if self._has_targets and has_label.sum() == 1 and has_label[-1]:
            self._record_row(_KEPT_TOTALS, rows, len(rows) - 1)
        return rows

    def _is_category(self, rows: pa.Table, index: int) -> bool:
        """Return whether the totals label of a row is a category of the model."""
        (row,) = _to_text_rows(rows.slice(index, 1))
        labels = [cell for cell in row if re.match(TOTALS_LABEL, cell[:200])]
        return any(label in codes for codes in self._category_codes for label in labels)

    def _is_units_row(self, row: Sequence[str], rows_below: Sequence[Sequence[str]]) -> bool:
        """Return whether `row` has words above numeric columns, and no value of a data row."""
        units = []
        has_text = False
        lacks_unit = False
        for cell, *column in zip(row, *rows_below, strict=True):
            if cell in self._value_reader.missing or re.match(PLACEHOLDER, cell):
                lacks_unit |= is_numeric_column(column)
            elif is_numeric_text(cell) or cell in column or re.match("#.|Err:", cell):
                return False
            elif is_numeric_column(column):
                units.append(cell)
            else:
                has_text |= not _BRACKETED.fullmatch(cell)
        if has_text:  # a data row with stray words, unless it describes every column
            return len(set(units)) > 1 and not lacks_unit
        return len(row) > 1 and (len(units) > 1 or any(map(_UNIT.fullmatch, units)))

    def _is_footnote(self, row: Sequence[str], head: Sequence[Sequence[str]]) -> bool:
        if len(row) < 2 or count_nonempty(row) != 1 or not PROSE.match(row[0][:200]):
            return False
        # A name such as "John van Dyke" is prose too, so `predict` needs more evidence.
        is_invalid_value = is_numeric_column([other[0] for other in head if any(other[1:])])
        return self._has_targets or is_invalid_value or bool(_MARKED_COMMENT.match(row[0]))

    def _record_row(self, template: Template, rows: pa.Table, index: int, count: int = 1) -> None:
        example = next(map(quote_value, filter(None, _to_text_rows(rows.slice(index, 1))[0])), "")
        self._diagnostics.add(template, rows[LOCATION_COLUMN][index].as_py(), example, count)

    def _drop_rows(self, template: Template, rows: pa.Table, indices: Any) -> pa.Table:
        """Drop the rows at the sorted `indices`, and record a warning."""
        if not len(indices):
            return rows
        start = int(indices[0])
        self._record_row(template, rows, start, len(indices))
        if indices[-1] - start == len(indices) - 1:  # without a copy
            return pa.concat_tables([rows.slice(0, start), rows.slice(start + len(indices))])
        return rows.filter(~np.isin(np.arange(rows.num_rows), indices))

    def _drop_repeated_headers(self, rows: pa.Table, header: Sequence[str]) -> pa.Table:
        """Drop headers repeated by file concatenation, identified by their last two names."""
        names = [(index, name) for index, name in enumerate(header) if name.strip()][-2:]
        if not names or any(not is_text(rows[i]) or is_numeric_text(name) for i, name in names):
            return rows
        is_header = functools.reduce(pc.and_, (pc.equal(rows[i], name) for i, name in names))
        return self._drop_rows(_HEADERS, rows, np.flatnonzero(is_header.fill_null(False)))
