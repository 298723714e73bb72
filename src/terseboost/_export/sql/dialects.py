"""The portable SQL dialect: quoting, casts, and reading a column of any type.

Every reader gives the right value or makes the query fail. Only NULL, NaN and text without digits,
such as '' or 'NA', are missing.
"""

import re
import string

from ..._data.schema import Category
from ..options import ExportOptions
from .literals import format_with_exponent
from .query import format_case

Steps = list[dict[str, str]]  # the columns of consecutive steps of a query

# An optimization fence: it stops planners from inlining a step's expressions into every use.
FENCE = " LIMIT 1000000000000000000 OFFSET 0"
PLACEHOLDER_PUNCTUATION = "- ?/.#_()<>*"  # with letters, what a missing-value placeholder holds
_ISO_DATE_PATTERN = "'____-__-__%'"
_BOOLEAN_WORDS = (("false", "f", "no", "n"), ("true", "t", "yes", "y"))
_MISSING_WORDS = ("", "na", "n/a", "nan", "<na>", "null", "none", "?", "-")


def reject_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}. Remove it and fit again.")
    return text


class PortableDialect:
    """The SQL that SQLite, DuckDB and PostgreSQL all run, and the base of the other dialects.

    No function tells a column's type in all three. But COALESCE('1', column) gives the literal that
    type, or leaves it text in SQLite, and planners fold a test of it to a constant.
    """

    fence = FENCE

    def __init__(self, options: ExportOptions) -> None:
        self._options = options

    def quote_identifier(self, name: str) -> str:
        return '"' + reject_nul(name).replace('"', '""') + '"'

    def quote_string(self, text: str) -> str:
        return "'" + reject_nul(text).replace("'", "''") + "'"

    def sanitize_alias(self, name: str) -> str:
        """Replace the characters that the name of a result column cannot hold."""
        return name

    def format_comment(self, line: str) -> str:
        return f"-- {line}\n"

    def cast(self, expression: str, to: str) -> str:
        return f"CAST({expression} AS {to})"

    def cast_to_double(self, expression: str) -> str:
        """Cast to a double. Among decimals alone, arithmetic would be slow or overflow."""
        return self.cast(expression, "FLOAT8")

    def cast_to_text(self, column: str) -> str:
        return self.cast(column, "TEXT")

    def format_label(self, value: Category) -> str:
        if isinstance(value, str):
            return self.quote_string(value)
        if isinstance(value, int):
            return str(value).upper()
        return format_with_exponent(value)

    def format_source_name(self, name: str) -> str:
        """Format the name of an input table or column, unquoted if `quote_names` allows it."""
        is_unquoted = not self._options.quote_names and re.fullmatch(
            r"[A-Za-z_][A-Za-z0-9_]*", name
        )
        if is_unquoted:
            return name
        return self.quote_identifier(name)

    def _concatenate(self, left: str, right: str) -> str:
        return f"{left} || {right}"

    def _raise_error(self, message: str) -> str:
        """Return a numeric expression that fails. SQLite reports only "integer overflow"."""
        return f"ABS(CAST({message} AS BIGINT) - 9223372036854775807 - 1)"

    def _reject_value(self, expected: str, column: str, text: str) -> str:
        """Return a numeric expression that fails with a message about the value `text`."""
        prefix = self.quote_string(f"Not {expected} in {column.removeprefix('source.')}: ")
        return self._raise_error(self._concatenate(prefix, text))

    def _has_content(self, text: str) -> str:
        """Return a predicate: `text` is not a placeholder for a missing value, such as 'NA'."""
        return f"LTRIM(LOWER({text}), '{string.ascii_lowercase}{PLACEHOLDER_PUNCTUATION}') <> ''"

    def _is_numeral(self, text: str) -> str:
        return (
            f"LTRIM({text}, ' +-.') BETWEEN '0' AND '9z' AND "
            f"LTRIM({text}, ' +-.0123456789eE') = '' AND {text} NOT LIKE '____-__-__'"
        )

    def _read_non_numeral(self, column: str) -> str:
        """Return 1 or 0 for true or false, NULL for a placeholder, and otherwise an error."""
        text = self.cast_to_text(column)
        return self.cast_to_double(
            f"CASE LOWER({text}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE\n      "
            f"CASE WHEN {self._has_content(text)}\n      "
            f"THEN {self._reject_value('a number', column, text)} END END"
        )

    def read_category(self, column: str) -> str:
        """Return `column` as text that compares exactly, whatever its collation.

        SQLite has no collation "C", but ignores it in a subquery, and drops the column's own.
        """
        return f'COALESCE({self.cast_to_text(column)}, (SELECT CAST(NULL AS TEXT) COLLATE "C"))'

    def read_number(self, column: str) -> str:
        """Return `column` as a double.

        A REAL is read as the decimal that it prints as, so that its 0.7 is at least 0.7. Text is
        slow in DuckDB, so only values that a REAL could hold go through it.
        """
        text = self.cast_to_text(column)
        value = self.cast_to_double(column)
        typed_one = f"COALESCE('1', {column})"
        may_be_text = f"{self.cast_to_text(typed_one)} = '1' AND {typed_one} <> '1 '"
        is_infinity = f"LTRIM(LOWER({text}), '+-') IN ('inf', 'infinity')"
        # SQLite alone casts the text 'inf' to 0.
        overflow = self.cast_to_double(f"REPLACE(LOWER({text}), 'inf', '9e999')")
        needs_no_text = f"{value} = ROUND({value}) OR ABS({value}) < 1e-37"
        return (
            f"CASE WHEN {may_be_text} THEN CASE\n"
            f"      WHEN {self._is_numeral(text)} THEN {value}\n"
            f"      WHEN {is_infinity} THEN COALESCE(NULLIF({value}, 0), {overflow})\n"
            f"      ELSE {self._read_non_numeral(column)} END\n"
            f"    WHEN {needs_no_text}\n      THEN NULLIF({value}, 'NaN')\n"
            f"    WHEN {value} = CAST({column} AS REAL) THEN {self.cast_to_double(text)}\n"
            f"    ELSE {value} END"
        )

    def read_boolean(self, column: str, name: str, missing_words: list[str] | None) -> Steps:
        """Return the steps that convert `column` to a double in the column `name`.

        Unknown text is an error unless it is in `missing_words`, or that is None.
        """

        def format_membership(words: tuple[str, ...]) -> str:
            return f"{name} IN ({', '.join(map(self.quote_string, words))})"

        branches = [
            (format_membership(words), str(value)) for value, words in enumerate(_BOOLEAN_WORDS)
        ]
        branches.append((self._is_numeral(name), self.cast_to_double(name)))
        if missing_words is not None:
            is_missing = format_membership((*_MISSING_WORDS, *map(str.lower, missing_words)))
            branches.append((f"NOT ({is_missing})", self._reject_value("a boolean", column, name)))
        return [
            {name: f"LOWER(TRIM({self.cast_to_text(column)}))"},
            {name: self.cast_to_double(format_case(branches, "NULL"))},
        ]

    def _split_timestamp(self, column: str) -> tuple[str, str]:
        """Return (Unix microseconds, a time of day to add to them), or else (NULL, ISO text).

        The three databases share no date function, so dates are read from their text. But
        PostgreSQL's text is not ISO under every DateStyle.
        """
        text = f"TRIM({self.cast_to_text(column)})"
        timestamp = f"CAST({column} AS TIMESTAMP)"
        is_typed = f"COALESCE('2000-01-01', {column}) = '2000-1-1'"
        is_styled = f"{is_typed} AND {text} NOT LIKE {_ISO_DATE_PATTERN}"
        days = self.cast_to_double(f"CAST({column} AS DATE) - CAST('1970-01-01' AS DATE)")
        time_of_day = (
            f"CASE WHEN LENGTH({text}) > LENGTH({self.cast_to_text(timestamp)})\n      "
            f"THEN {self.cast_to_text(f'CAST(CAST({column} AS TIMESTAMPTZ) AS TIMETZ)')} "
            f"ELSE {self.cast_to_text(f'CAST({timestamp} AS TIME)')} END"
        )
        return (
            f"CASE WHEN {is_styled}\n    THEN {days} * 86400000000 END",
            f"CASE WHEN {is_styled}\n    THEN {time_of_day}\n    ELSE {text} END",
        )

    def _count_epoch_days(self, text: str) -> str:
        """Return the days from 1970 to the date that the ISO `text` starts with.

        Years start in March, so that the leap day comes last.
        """

        def parse_field(start: int, length: int = 2) -> str:
            return f"CAST(SUBSTR({text}, {start}, {length}) AS INTEGER)"

        def divide_floor(value: str, divisor: int) -> str:
            return f"({value} - {value} % {divisor}) / {divisor}"

        year = f"({parse_field(1, 4)} - CASE WHEN {parse_field(6)} < 3 THEN 1 ELSE 0 END)"
        month_days = divide_floor(f"(153 * (({parse_field(6)} + 9) % 12) + 2)", 5)
        leap_days = (
            f"{divide_floor(year, 4)} - {divide_floor(year, 100)} + {divide_floor(year, 400)}"
        )
        return f"365 * {year} + {leap_days} + {month_days} + {parse_field(9)} - 719469"

    def _extract_zone(self, time: str) -> str:
        """Return what follows the time of day in the text `time`."""
        return f"LTRIM({time}, '0123456789:. ')"

    def read_timestamp(self, column: str, name: str, time: str, zone: str) -> Steps:
        """Return the steps that convert `column` to Unix seconds in the column `name`.

        Until the last step `name` holds microseconds. `time` and `zone` name temporary columns.
        """

        def parse_digits(text: str, start: int, length: int = 2) -> str:
            digits = self._concatenate("'0'", f"SUBSTR({text}, {start}, {length})")
            return self.cast_to_double(digits)

        typed_microseconds, text = self._split_timestamp(column)
        invalid_date = self._reject_value("an ISO date", column, time)
        days = self.cast_to_double(f"COALESCE({self._count_epoch_days(time)}, {invalid_date})")
        midnight = (
            f"CASE WHEN {name} IS NOT NULL THEN {name}\n"
            f"    WHEN {time} LIKE {_ISO_DATE_PATTERN} THEN {days} * 86400000000\n"
            f"    WHEN {self._has_content(time)} THEN {invalid_date} END"
        )
        zone_text = self._extract_zone(time)
        offset = self._concatenate(f"REPLACE({zone}, ':', '')", "'000000'")
        offset_seconds = (
            f"({parse_digits(offset, 2)} * 3600 + {parse_digits(offset, 4)} * 60 + "
            f"{parse_digits(offset, 6)})"
        )
        invalid_time = self._reject_value("an ISO time", column, self._concatenate(time, zone))
        signed_offset = (
            f"CASE WHEN SUBSTR({time}, 3, 1) NOT IN ('', ':') THEN {invalid_time}\n"
            f"      WHEN UPPER({zone}) IN ('', 'Z', 'UTC') THEN 0\n"
            f"      WHEN {zone} LIKE '+__%' THEN {offset_seconds}\n"
            f"      WHEN {zone} LIKE '-__%' THEN -{offset_seconds}\n"
            f"      ELSE {invalid_time} END"
        )
        seconds = (
            f"({name} + ({parse_digits(time, 1)} * 3600 + {parse_digits(time, 4)} * 60\n"
            f"    - {signed_offset}) * 1000000\n"
            f"    + ROUND({parse_digits(time, 7, 9)} * 1000000)) / 1000000"
        )
        return [
            {name: typed_microseconds, time: text},
            {
                name: midnight,
                time: f"CASE WHEN {name} IS NULL THEN SUBSTR({time}, 12) ELSE {time} END",
            },
            {
                time: f"RTRIM(SUBSTR({time}, 1, LENGTH({time}) - LENGTH({zone_text})))",
                zone: zone_text,
            },
            {name: f"CASE WHEN {name} IS NOT NULL THEN {seconds} END"},
        ]
