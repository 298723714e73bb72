"""Conversion of text to numbers, dates and times, in one notation for a whole file."""

import datetime as dt
import shlex
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .._data.schema import Kind, Notation
from . import cells, dates, numerals
from .cells import RawColumn, Text, any_true, count_true, is_number, is_text, match_regex, set_null
from .diagnostics import Diagnostics
from .options import ReadOptions

_MIN_OVERRIDE_COUNT = 20  # values needed to override the training file's notation
_DECIMAL_SAMPLE_SIZE = 50_000
_MAX_LISTED_OPTIONS = 12
_PERCENT_ADVICE = "Pass --percent-scale 100 if 5 means 5%, or --percent-scale 1 if 0.05 does."


def _format_options(option: str, values: Text) -> str:
    listed = pc.unique(values).to_pylist()[:_MAX_LISTED_OPTIONS]
    return " ".join(
        f"{option} {shlex.quote(' '.join(value[:60].splitlines()))}" for value in listed
    )


class ValueReader:
    """Converts columns. Precedence: user options, the model's notation, then inference."""

    def __init__(self, options: ReadOptions, saved_notation: Notation) -> None:
        self._options = options
        self._saved_notation = saved = saved_notation
        self.decimal = str(options.decimal) if options.decimal else saved.decimal
        user_missing = map(str.strip, options.missing or ())
        self.added_missing = tuple(dict.fromkeys([*saved.missing, *user_missing]))
        self.missing = (*cells.MISSING_MARKERS, *self.added_missing)
        self.suffixes = tuple(sorted({*saved.ignored_suffixes, *(options.ignore_suffix or ())}))
        self.units = dict(saved.units)
        self._percent_scale = int(options.percent_scale or 0) or saved.percent_scale
        self._min_year = options.min_year or saved.min_year
        self._date_formats: dict[str, str] = {}  # inferred from this file, by column name
        self._detected_mark: str | None = None  # in the previous files
        self._is_mark_ambiguous = False

    def get_notation(self) -> Notation:
        return replace(
            self._saved_notation,
            decimal=self.decimal,
            missing=self.added_missing,
            ignored_suffixes=self.suffixes,
            percent_scale=self._percent_scale,
            min_year=self._min_year,
            date_formats={name: text for name, text in sorted(self._date_formats.items()) if text},
            units=dict(sorted(self.units.items())),
        )

    def detect_decimal_mark(
        self, rows: pa.Table, separator: str | None, diagnostics: Diagnostics
    ) -> None:
        """Infer the decimal mark from the first `rows`, by majority of unambiguous numbers."""
        head = rows.slice(0, max(20, _DECIMAL_SAMPLE_SIZE // rows.num_columns))
        chunks = [chunk for column in head.columns if is_text(column) for chunk in column.chunks]
        if self._options.decimal or not chunks or not head.num_rows:
            return
        text = pa.concat_arrays(chunks)
        # Plain integers are valid under both marks, and parsing is slow.
        text = cells.normalize_text(text.filter(pc.invert(pc.ascii_is_decimal(text))))
        parsed = numerals.parse_numerals(numerals.split_unit(text)[0])
        margin = count_true(parsed.match_only(".")) - count_true(parsed.match_only(","))
        if margin:
            mark = "." if margin > 0 else ","
            if self._detected_mark not in (None, mark):
                raise ValueError(f"its decimal mark is {mark!r}, unlike in the previous files")
            self._detected_mark = mark
            differs = self._saved_notation.decimal not in (None, mark)
            self._is_mark_ambiguous = differs and abs(margin) < _MIN_OVERRIDE_COUNT
            self.decimal = None if self._is_mark_ambiguous else mark
            if differs and self.decimal:
                diagnostics.messages.add(f"The decimal mark is {mark!r}, unlike in training.")
        elif not (self.decimal or self._is_mark_ambiguous):
            if separator == ",":
                self.decimal = "."
            elif separator != ";" and any_true(is_ambiguous := parsed.match_ambiguous(".")):
                self.decimal = "."
                diagnostics.messages.add(
                    f"Numbers such as {parsed.stripped_text.filter(is_ambiguous)[0]} are read with "
                    "a decimal point. If it separates thousands, pass --decimal ,"
                )

    def get_value_text(self, column: RawColumn) -> Text:
        """Return the distinct values of a non-categorical column, null where they are missing."""
        text = cells.get_distinct_text(column, self.missing)
        return set_null(text, match_regex(text, cells.PLACEHOLDER))

    def try_cast_numbers(self, column: RawColumn) -> Any:
        """Return the numbers if all cells are plain numbers or missing, or else None."""
        if self.units.get(column.name) == "%":
            return None
        numbers = numerals.try_cast_numbers(column.values, self.decimal)
        if numbers is None:
            sample = cells.normalize_text(column.values[:100], self.missing)
            if numerals.try_cast_numbers(sample, self.decimal) is None:
                return None
            text = cells.normalize_text(column.values, self.missing)
            numbers = numerals.try_cast_numbers(text, self.decimal)
        return None if numbers is None else self.mask_sentinels(numbers)

    def mask_sentinels(self, values: Any) -> Any:
        """Replace numeric markers, as in --missing -999, with nulls, comparing by value."""
        if not (self.added_missing and is_number(values)):
            return values
        sentinels = numerals.parse_sentinels(self.added_missing, self.decimal)
        return set_null(values, pc.is_in(values.cast(pa.float64(), safe=False), sentinels))

    def convert(self, column: RawColumn, kind: Kind, extra_advice: str = "") -> Any:
        """Convert `column` to a non-categorical `kind`, and record errors for invalid values."""
        if pa.types.is_dictionary(column.values.type):
            column = column.replace_values(column.values.cast(column.values.type.value_type))
        # As text, 20240131 is a date but 45322 is not, and 5 lacks the column's percent sign.
        if is_number(column.values) and (kind == "date" or self.units.get(column.name) == "%"):
            column = column.replace_values(numerals.format_numbers(column.values))
        if not is_text(column.values):
            return self.mask_sentinels(column.values)
        if kind == "date":
            is_plain = not (self._options.date_format or self.added_missing)
            if is_plain and (timestamps := dates.try_cast_iso_dates(column.values)) is not None:
                return dates.attach_time_zone(timestamps, column.values)
        elif (numbers := self.try_cast_numbers(column)) is not None:
            return dates.seconds_to_durations(numbers) if kind == "duration" else numbers
        text = self.get_value_text(column)
        if kind == "date":
            values = dates.attach_time_zone(self._parse_dates(column, text), text)
        elif kind == "duration":
            seconds = self._parse_numbers(column, text)
            values = pc.coalesce(dates.to_durations(text), dates.seconds_to_durations(seconds))
        elif (values := numerals.to_booleans(text)).null_count > text.null_count:
            values = pc.coalesce(self._parse_numbers(column, text), values.cast(pa.float64()))
        if values.null_count > text.null_count:
            is_invalid = pc.and_(text.is_valid(), values.is_null())
            options = _format_options("--missing", text.filter(is_invalid))
            advice = f"For missing values pass {options}{extra_advice}."
            column.reject("value", f"that cannot be read as a {kind}", is_invalid, advice)
        return column.expand_to_rows(self.mask_sentinels(values))

    def _parse_numbers(self, column: RawColumn, text: Text) -> Any:
        """Parse `text` in the column's unit, and record errors for other units."""
        text, units = numerals.split_unit(text, self.suffixes)
        values = self._parse_numerals(column, text)
        units = set_null(units, self.mask_sentinels(values).is_null())
        currencies = units.filter(match_regex(units, f"^({numerals.CURRENCY})$"))
        if len(currencies):  # a column of plain numbers accepts any one currency
            self.units.setdefault(column.name, currencies[0].as_py())
        unit = self.units.get(column.name, "")
        # These values are percentages in a plain column, or the reverse. 0% is 0 on any scale.
        is_rescaled = pc.equal(units, "" if unit == "%" else "%").fill_null(False)
        is_other = pc.and_not(
            pc.and_not(units.is_valid(), is_rescaled), numerals.match_unit(units, unit)
        )
        if unit:
            column.reject("value", f"in another unit than {unit}", is_other, "Convert the values.")
        elif any_true(is_other):
            options = _format_options("--ignore-suffix", units.filter(is_other))
            column.reject("number", "with a suffix", is_other, f"For flags pass {options}.")
        if self._percent_scale is None:
            reason = (
                f"{'without' if unit == '%' else 'with'} %, unlike its other or training values"
            )
            is_ambiguous = pc.and_(is_rescaled, pc.not_equal(values, 0))
            column.reject("number", reason, is_ambiguous, _PERCENT_ADVICE)
        elif self._percent_scale == 100:
            # As text, since 0.29 * 100 is below 29 and could cross a threshold.
            text = pc.replace_substring(text, "%", "")
            text = pc.replace_substring_regex(text, r"\d$", r"\0%") if unit == "%" else text
            values = pc.if_else(is_rescaled, self._parse_numerals(column, text), values)
        return values

    def _parse_numerals(self, column: RawColumn, text: Text) -> Any:
        """Parse `text` with the column's decimal mark, and record an error if it is ambiguous."""
        parsed = numerals.parse_numerals(text)
        if self._options.decimal:
            return parsed.to_floats(self.decimal)
        marks = [mark for mark in ".," if any_true(parsed.match_only(mark))]
        if self.decimal is None and len(marks) == 1 and not self._is_mark_ambiguous:
            self.decimal = marks[0]
        # In a column that contains 1,5 the value 1,234 is ambiguous, regardless of other columns.
        ambiguous_marks = "".join(set(marks) - {self.decimal})
        if self.decimal is None or marks == [ambiguous_marks]:
            ambiguous_marks = ".,"
        if ambiguous_marks:
            reason = "with either a decimal mark or a thousands separator"
            advice = "Pass the decimal mark: --decimal , or --decimal ."
            column.reject("number", reason, parsed.match_ambiguous(ambiguous_marks), advice)
        return parsed.to_floats(self.decimal)

    def parse_date_sample(self, text: Text) -> Any:
        """Parse `text` with the most likely date format, for type inference."""
        parser = dates.DateParser(text, self._options.date_format)
        return parser.read(parser.infer_formats(50)[0])

    def _parse_dates(self, column: RawColumn, text: Text) -> Any:
        """Parse `text` as UTC timestamps, and record an error if the century is ambiguous."""
        if not self._options.date_format and (values := dates.try_cast_iso_dates(text)) is not None:
            return values
        fixed_format = self._options.date_format or self._date_formats.get(column.name)
        date_format = fixed_format or self._saved_notation.date_formats.get(column.name, "")
        if date_format:
            values = dates.DateParser(text, date_format, self._min_year).read(date_format)
        if fixed_format or (date_format and values.null_count == text.null_count):
            self._date_formats[column.name] = date_format
        else:
            date_format, values = self._infer_date_format(column, text, date_format)
        if "%y" in date_format and self._min_year is None:
            # A year well in the future is as likely to be a birth in the previous century.
            is_future = pc.greater(pc.year(values), dt.date.today().year + 1)
            is_ambiguous = pc.and_not(is_future, match_regex(text, r"^\d{4}"))
            advice = "Pass the earliest possible year, as in --min-year 1930 or --min-year 2000."
            column.reject("two-digit year", "in an unknown century", is_ambiguous, advice)
        return values

    def _infer_date_format(self, column: RawColumn, text: Text, saved: str) -> tuple[str, Any]:
        """Return the best format and its timestamps. `saved` is the model's format, or ""."""
        parser = dates.DateParser(text, None, self._min_year)
        values = {date_format: parser.read(date_format) for date_format in parser.infer_formats()}
        min_null_count = min(timestamps.null_count for timestamps in values.values())
        best, *ties = (key for key in values if values[key].null_count == min_null_count)
        if saved:
            values[saved] = dates.DateParser(text, saved, self._min_year).read(saved)
            if saved in (best, *ties):
                return saved, values[saved]
            contradicts = pc.and_(values[saved].is_null(), values[best].is_valid())
            if count_true(column.expand_to_rows(contradicts)) < _MIN_OVERRIDE_COUNT:
                ties.append(saved)
            else:
                column.warn("date", f"{best}, not {saved} as in training", contradicts)
        for tie in ties:
            advice = f"Pass --date-format {best} or --date-format {tie}"
            differs = pc.not_equal(values[best], values[tie])
            column.reject("date", "with two readings", differs, advice)
        if not ties:  # values such as 01/01/2024 do not determine the format
            self._date_formats[column.name] = best
        return best, values[best]
