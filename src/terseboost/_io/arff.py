"""Reader for Weka's ARFF format.

SciPy's reader lacks sparse rows, weights, strings and non-ASCII text; liac-arff lacks dates and
weights.
"""

import contextlib
import datetime as dt
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .cells import RawColumn, set_null
from .dates import to_naive_utc
from .diagnostics import LOCATION_COLUMN, WEIGHT_COLUMN, Diagnostics, quote_value

_BATCH_ELEMENTS = 1 << 20
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%.*|[{}'"]|[^\s,{}%'"]+""")
_ESCAPE = re.compile(r"\\(.)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_SPECIAL_CHARACTER = re.compile(r"""['"%{}]""")
_JAVA_FIELD = re.compile(r"'([^']*)'|([A-Za-z])\2*|%")
_JAVA_FIELDS = {
    "y": "%Y", "yy": "%y", "M": "%m", "MMM": "%b", "MMMM": "%B", "d": "%d", "D": "%j", "H": "%H",
    "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "Z": "%z", "X": "%z", "z": "%Z",
    "E": "%a", "EEEE": "%A", "%": "%%",
}  # fmt: skip


class _Attribute(NamedTuple):
    name: str
    kind: str  # numeric, string, date or nominal
    values: tuple[str, ...] = ()  # the declared values of a nominal attribute
    date_format: str = "%Y-%m-%dT%H:%M:%S"

    @property
    def sparse_default(self) -> str:
        """The value of this attribute when a sparse row omits it."""
        if self.kind == "date":
            return dt.datetime.fromtimestamp(0, dt.UTC).strftime(self.date_format)
        return "0" if self.kind == "numeric" else (*self.values, "?")[0]


def _tokenize_line(line: str) -> list[str]:
    """Split a line at commas and spaces. Quoted tokens keep their quotes."""
    if not _SPECIAL_CHARACTER.search(line):
        return line.replace(",", " ").split()
    tokens = [token for token in _TOKEN.findall(line) if token[0] != "%"]
    if "'" in tokens or '"' in tokens:
        raise ValueError("opens a quote that it does not close")
    return tokens


def _unquote_token(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return _ESCAPE.sub(lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _translate_date_format(java_format: str) -> str:
    """Convert a Java SimpleDateFormat pattern to a strptime format."""

    def translate_field(match: re.Match[str]) -> str:
        if match[1] is not None:
            return match[1].replace("%", "%%") or "'"
        if not (field := _JAVA_FIELDS.get(match[0], _JAVA_FIELDS.get(match[0][0]))):
            raise ValueError(f"has a date format with {match[0]!r}, which cannot be read")
        return field

    return _JAVA_FIELD.sub(translate_field, java_format)


def _parse_attribute(tokens: list[str]) -> _Attribute:
    """Parse the tokens that follow `@attribute`."""
    name, kind, *arguments = tokens if len(tokens) > 1 else ("?", "")
    name = _unquote_token(name)
    kind = kind.lower()
    if kind == "{" and arguments[-1:] == ["}"]:
        return _Attribute(name, "nominal", tuple(map(_unquote_token, arguments[:-1])))
    if kind == "date" and arguments:
        date_format = _translate_date_format(_unquote_token(arguments[0]))
        return _Attribute(name, kind, date_format=date_format)
    if kind not in ("numeric", "real", "integer", "string", "date"):
        raise ValueError("declares no numeric, nominal, string or date attribute")
    return _Attribute(name, kind if kind in ("string", "date") else "numeric")


def _parse_value(attribute: _Attribute, text: str | None) -> Any:
    """Parse `text` as a numeric or date attribute; return None if it is invalid."""
    try:
        if attribute.kind == "numeric":
            return float(text or "")
        return to_naive_utc(dt.datetime.strptime(text or "", attribute.date_format))
    except (ValueError, OverflowError, re.error):
        return None


class ArffFile:
    separator = None

    def __init__(self, path: Path, encoding: str, diagnostics: Diagnostics) -> None:
        self._path = path
        self._encoding = encoding
        self._diagnostics = diagnostics
        self._attributes: list[_Attribute] = []
        header_lines = self._iter_parsed_lines(self._parse_header_line)
        self._skipped_lines = next((line for line, is_last in header_lines if is_last), 0)
        if not (self._skipped_lines and self._attributes):
            raise ValueError("it has no attributes before a line @data")
        self.header: list[str] | None = [attribute.name for attribute in self._attributes]
        self.width = len(self._attributes)
        self._sparse_defaults = [attribute.sparse_default for attribute in self._attributes]

    def _iter_parsed_lines(self, parse: Any, lines_before: int = 0) -> Iterator[tuple[int, Any]]:
        """Yield (line number, `parse(tokens)`) for each non-empty line."""
        with io.TextIOWrapper(pa.input_stream(str(self._path)), self._encoding) as file:
            for line_number, line in itertools.islice(enumerate(file, 1), lines_before, None):
                try:
                    if tokens := _tokenize_line(line.removeprefix("\ufeff")):
                        yield line_number, parse(tokens)
                except ValueError as error:
                    example = quote_value(line.strip())
                    raise ValueError(f"line {line_number} ({example}) {error}") from None

    def _parse_header_line(self, tokens: list[str]) -> bool:
        """Record an attribute declaration, and return whether the line is `@data`."""
        if tokens[0].lower() == "@attribute":
            self._attributes.append(_parse_attribute(tokens[1:]))
        return tokens[0].lower() == "@data"

    def _parse_row(self, tokens: list[str]) -> list[str]:
        """Return one token per attribute, followed by the row's weight."""
        weight = "1"
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
            weight = tokens[-2]
            tokens = tokens[:-3]
        if tokens[0] == "{" and tokens[-1] == "}":
            pairs = tokens[1:-1]
            tokens = self._sparse_defaults.copy()
            for index, value in itertools.zip_longest(pairs[::2], pairs[1::2]):
                if value is None or not index.isdecimal() or int(index) >= self.width:
                    raise ValueError(f"needs pairs of an index below {self.width} and a value")
                tokens[int(index)] = value
        if len(tokens) != self.width:
            raise ValueError(f"has {len(tokens)} values for {self.width} attributes")
        return [*tokens, weight]

    def _convert_column(self, attribute: _Attribute, tokens: Any, lines: Any) -> Any:
        """Convert `tokens` to the type of `attribute`; record an error for invalid ones."""
        tokens = set_null(tokens, pc.equal(tokens, "?"))
        if attribute.kind == "numeric":
            with contextlib.suppress(pa.ArrowInvalid):
                return tokens.cast(pa.float64())
        rows = pa.table({attribute.name: tokens, LOCATION_COLUMN: lines})
        raw_column = RawColumn(rows, attribute.name, self._diagnostics)
        texts = [token and _unquote_token(token) for token in raw_column.distinct.to_pylist()]
        if attribute.kind in ("numeric", "date"):
            arrow_type = pa.float64() if attribute.kind == "numeric" else pa.timestamp("us")
            values = pa.array([_parse_value(attribute, text) for text in texts], arrow_type)
        else:
            values = pa.array(texts, pa.string())
        if attribute.kind == "nominal":
            is_declared = pc.is_in(values, pa.array(attribute.values, pa.string()))
            values = pc.if_else(is_declared, values, None)
        reason = f"outside its declared {attribute.kind} type"
        raw_column.reject("value", reason, values.is_null(), "A missing value is written ?.")
        column = raw_column.expand_to_rows(values)
        return column.dictionary_encode() if attribute.kind == "nominal" else column

    def _build_table(self, rows: list[tuple[int, list[str]]]) -> pa.Table:
        tokens = pa.array(list(itertools.chain.from_iterable(row for _, row in rows)), pa.string())
        lines = pa.array([line for line, _ in rows], pa.int64())
        attributes = [*self._attributes, _Attribute("weight", "numeric")]
        *columns, weights = (
            self._convert_column(attribute, tokens[index :: len(attributes)], lines)
            for index, attribute in enumerate(attributes)
        )
        names = [*map(str, range(self.width)), LOCATION_COLUMN, WEIGHT_COLUMN]
        return pa.table([*columns, lines, weights], names=names)

    def read_all(self) -> pa.Table:
        return pa.concat_tables(list(self.iter_batches()) or [self._build_table([])])

    def iter_batches(self) -> Iterator[pa.Table]:
        rows = self._iter_parsed_lines(self._parse_row, self._skipped_lines)
        while part := list(itertools.islice(rows, 1 + _BATCH_ELEMENTS // self.width)):
            yield self._build_table(part)
