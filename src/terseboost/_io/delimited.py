"""Reader for CSV and other delimited text; all columns are read as strings.

Arrow reads while each line is one complete row. From the first block that is not, the slower `csv`
module is used, since it reports each row's line number and can validate quotes.
"""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .cells import is_text
from .diagnostics import LOCATION_COLUMN, Diagnostics, Template, quote_value
from .header import (
    HEAD_ROWS,
    HeadRows,
    count_nonempty,
    find_header_row,
    find_layout,
    is_numeric_text,
)
from .non_data_rows import COMMENT_WARNING, PROSE, match_empty_rows
from .options import ReadContext, ReadOptions
from .totals import TOTALS_WORDS

_SEPARATORS = ",;\t| "
_BLOCK_BYTES = 1 << 22  # the header, and each cell, must fit in this
_HEAD_CELLS = 20_000
_MIN_HEAD_ROWS = 20  # wide files are sampled with fewer rows
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}
_FOOTER = Template("Dropped", "footer line")
_PADDED = Template("Read the absent last cells of", "row", "as missing")


class _Dialect(NamedTuple):
    separator: str
    skips_spaces: bool  # after a separator: before a quote, or where spaces align the columns

    def make_reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        if self.separator == " " and self.skips_spaces:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        return csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.skips_spaces, strict=strict
        )

    def read_head(self, lines: list[str]) -> HeadRows:
        reader = self.make_reader(lines)
        head = HeadRows([], [])
        last_line = 0
        with contextlib.suppress(csv.Error):  # a wrong separator can exceed the field size limit
            for row in reader:
                if any(map(str.strip, row)):
                    head.rows.append(row)
                    head.lines.append((last_line + 1, reader.line_num))
                last_line = reader.line_num
                max_rows = min(HEAD_ROWS, _HEAD_CELLS // (len(row) + 1))
                if len(head.rows) >= max(_MIN_HEAD_ROWS, max_rows):
                    break
        return head


def _score_regularity(head: HeadRows, separator: str) -> tuple[int, int]:
    """Return (row count, width) for the most frequent row width, or (0, 0) if it is rare."""
    widths = Counter(len(row) for row in head.rows if len(row) > 1)
    best = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return best if best[0] >= len(head.rows) * (0.8 if separator == " " else 0.5) else (0, 0)


def _try_separator(lines: list[str], separator: str) -> tuple[_Dialect, HeadRows]:
    """Return the dialect for `separator`, and the first rows that it parses.

    Spaces are skipped only if that changes more than padding, since Arrow cannot skip them.
    """
    dialects = [_Dialect(separator, skips_spaces) for skips_spaces in (True, False)]
    skipping, plain = [(dialect, dialect.read_head(lines)) for dialect in dialects]
    stripped = [[list(map(str.strip, row)) for row in head.rows] for _, head in (skipping, plain)]
    if stripped[0] == stripped[1]:
        return plain

    def score(split: tuple[_Dialect, HeadRows]) -> float:
        return _score_regularity(split[1], separator)[0] / (len(split[1].rows) or 1)

    return max(skipping, plain, key=score)


def _find_dialect(
    lines: list[str], user_separator: str | None, context: ReadContext
) -> tuple[_Dialect, HeadRows]:
    """Return the dialect that best fits `lines`, and the first rows that it parses."""
    if user_separator is not None:
        separator = _SEPARATOR_NAMES.get(user_separator, user_separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
            raise ValueError(f"--separator is {separator!r}, but takes one character, tab or space")
        return _try_separator(lines, separator)

    def rank(split: tuple[_Dialect, HeadRows]) -> tuple[Any, ...]:
        (separator, _), head = split
        header = head.rows[find_header_row(head.rows, context)] if head.rows else []
        n_names = len(context.filter_names(header))
        if len(header) == n_names == 1:  # one column, which nothing may split
            return 1, all(len(row) == 1 for row in head.rows), 0, 0
        n_regular, width = _score_regularity(head, separator)
        if separator == " ":  # spaces also occur within text
            return n_names if n_regular else 0, False, n_regular, width
        return n_names, n_regular > 0, n_regular, width

    separators = dict.fromkeys((context.notation.separator or "") + _SEPARATORS)
    # An absent separator is a candidate too: it represents a single-column file.
    absent = [char for char in separators if not any(char in line for line in lines)]
    candidates = [char for char in separators if char not in absent[1:]]
    return max((_try_separator(lines, candidate) for candidate in candidates), key=rank)


def _is_footer(row: list[str]) -> bool:
    """Return whether a row of the wrong width is a total, or prose without other values."""
    is_prose = PROSE.match(row[0][:200]) and not any(map(is_numeric_text, row[1:]))
    return bool(is_prose or re.fullmatch(rf"(?i)\W*(grand )?({TOTALS_WORDS})\W*", row[0][:200]))


def _count_to_last_value(row: list[str]) -> int:
    return max(index + 1 for index, cell in enumerate(row) if cell.strip())


def _add_line_numbers(table: pa.Table, lines_before: int) -> pa.Table:
    lines = np.arange(lines_before + 1, lines_before + 1 + table.num_rows)
    return table.append_column(LOCATION_COLUMN, pa.array(lines))


def _has_line_break(table: pa.Table) -> bool:
    columns = filter(is_text, table.columns)
    buffers = (chunk.buffers()[2] for column in columns for chunk in column.chunks)
    return any(b"\n" in text or b"\r" in text for text in map(bytes, filter(None, buffers)))


class DelimitedFile:
    def __init__(
        self, path: Path, options: ReadOptions, context: ReadContext, diagnostics: Diagnostics
    ) -> None:
        self._path = path
        self._encoding = options.encoding
        self._diagnostics = diagnostics
        csv.field_size_limit(_BLOCK_BYTES)
        with self._open_text() as text:
            lines = text.readlines(_BLOCK_BYTES)[: 10 * HEAD_ROWS]
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        self._dialect, head = _find_dialect(lines, options.separator, context)
        self.separator: str | None = self._dialect.separator
        layout = find_layout(head, options.header, context, diagnostics)
        self.header, self.width, self._skipped_lines = layout
        self._names = [str(index) for index in range(self.width)]
        self._keeps_empty_rows = not context.has_targets
        # A row may omit last cells only if other rows have no values there either.
        body = [row for row, (line, _) in zip(*head, strict=True) if line > self._skipped_lines]
        lengths = sorted(_count_to_last_value(row) for row in body if count_nonempty(row) > 1)
        self._min_width = max(lengths[:2], default=self.width) if self.width > 1 else 0

    def _open_text(self) -> TextIO:
        return io.TextIOWrapper(pa.input_stream(str(self._path)), self._encoding, newline="")

    def _make_arrow_options(self) -> dict[str, Any]:
        return {
            "read_options": pyarrow.csv.ReadOptions(
                column_names=self._names,
                skip_rows=self._skipped_lines,
                encoding=self._encoding,
                block_size=_BLOCK_BYTES,
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        }

    def read_all(self) -> pa.Table:
        if not self._dialect.skips_spaces:
            with contextlib.suppress(pa.ArrowInvalid):
                table = pyarrow.csv.read_csv(str(self._path), **self._make_arrow_options())
                if not _has_line_break(table):
                    return _add_line_numbers(table, self._skipped_lines)
                del table
        return pa.concat_tables([self._build_table([]), *self.iter_batches()])

    def iter_batches(self) -> Iterator[pa.Table]:
        lines_before = self._skipped_lines
        if not self._dialect.skips_spaces:
            with (
                contextlib.suppress(pa.ArrowInvalid),
                pyarrow.csv.open_csv(str(self._path), **self._make_arrow_options()) as reader,
            ):
                for batch in reader:
                    table = _add_line_numbers(pa.table(batch), lines_before)
                    # Arrow cannot tell a blank line from a row of missing values.
                    has_empty_row = self._keeps_empty_rows and match_empty_rows(table).any()
                    if has_empty_row or _has_line_break(table):
                        break
                    yield table
                    lines_before += table.num_rows
                else:
                    return
        rows = self._iter_rows(lines_before)
        while part := list(itertools.islice(rows, 1 + _BLOCK_BYTES // (16 * self.width))):
            yield self._build_table(part)

    def _build_table(self, rows: list[tuple[int, list[str]]]) -> pa.Table:
        cells = pa.array(list(itertools.chain.from_iterable(row for _, row in rows)), pa.string())
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        columns = [cells[index :: self.width] for index in range(self.width)]
        lines = pa.array([line for line, _ in rows], pa.int64())
        return pa.table([*columns, lines], names=[*self._names, LOCATION_COLUMN])

    def _iter_records(self, lines_before: int) -> Iterator[tuple[int, list[str]]]:
        """Yield (first line number, fields) for each record."""
        with self._open_text() as text:
            source, raw_lines = itertools.tee(itertools.islice(text, lines_before, None))
            reader = self._dialect.make_reader(source)
            line = lines_before + 1
            try:
                for row in reader:
                    line_count = lines_before + reader.line_num + 1 - line
                    record_lines = list(itertools.islice(raw_lines, line_count))
                    if len(record_lines) > 1:
                        self._check_quotes(record_lines)
                    if line == 1 and row:
                        row[0] = row[0].removeprefix("\ufeff")
                    yield line, row
                    line += len(record_lines)
            except csv.Error:
                raise ValueError(
                    f"line {line} opens a quote that does not close in its row. Close or remove "
                    'it; a quote within a quoted cell is written ""'
                ) from None

    def _check_quotes(self, lines: list[str]) -> None:
        """Raise csv.Error if an unbalanced quote joined `lines` into one record."""
        list(self._dialect.make_reader(lines, strict=True))
        are_rows = all(line.count(self._dialect.separator) == self.width - 1 for line in lines)
        if are_rows and (self.width - 1) * (len(lines) - 1) > 1:
            raise csv.Error

    def _iter_rows(self, lines_before: int) -> Iterator[tuple[int, list[str]]]:
        """Yield rows of `self.width` fields. Only comments and a footer may have another width."""
        advice = "Correct the row; a cell that contains the separator needs quotes."
        error = Template("Found", "row", f"without exactly {self.width} cells", advice, True)
        footer: list[tuple[int, str]] = []
        for line, row in self._iter_records(lines_before):
            if len(row) == self.width or (
                len(row) >= self._min_width and not count_nonempty(row[self.width :])
            ):
                while footer and count_nonempty(row):  # data follows, so that was no footer
                    self._diagnostics.add(error, *footer.pop())
                if len(row) < self.width:
                    self._diagnostics.add(_PADDED, line)
                yield line, (row + [""] * self.width)[: self.width]
            elif not count_nonempty(row):
                continue
            elif row[0].startswith(("#", "```") if len(row) == 1 else "# "):
                self._diagnostics.add(COMMENT_WARNING, line, quote_value(row[0]))
            else:
                text = quote_value(self._dialect.separator.join(row))
                if _is_footer(row):
                    footer.append((line, text))
                else:
                    self._diagnostics.add(error, line, text)
        for line, text in footer:
            self._diagnostics.add(_FOOTER, line, text)
