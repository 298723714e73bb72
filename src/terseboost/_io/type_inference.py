"""Type inference for the columns of a training file."""

import re
import shlex
from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .._data.schema import Kind
from . import numerals
from .cells import RawColumn, Text, any_true, count_true, is_number, is_text, match_regex
from .dates import to_durations
from .diagnostics import quote_value
from .values import ValueReader

_MAX_LEVELS = 30  # from this many distinct numbers or dates on, categories would be useless
_RARE_FRACTION = 0.02
_SAMPLE_SIZE = 2000
_CODE_PATTERN = (
    r"^(\p{Lu}[\pL\d ./_-]*\d\pL*|\pL[\pL./_-]*\d+|\d+[/_-]?\p{Lu}[\p{Lu}\d]*|\d+([/_-]\d+)+)$"
)
_MULTIPLIERS = ("k", "K", "m", "M", "B", "bn")  # not units if the column also has other values
_ID_NAME = re.compile(r"(?i:(^|[ _.-])id$)|[a-z]I[dD]$")
_COUNTER_NAME = re.compile(r"(?i)(index|row|key|no|#)$")  # these also name measurements
_INDEX_NAME = re.compile(r"(?i)unnamed|(level_0|row\.?names|\.\.\.1)$")  # from pandas and R


def get_column_kind(column: Any) -> Kind:
    """Return the `Kind` that converts text to the type of `column`."""
    if pa.types.is_dictionary(column.type):
        return "category"
    if pa.types.is_duration(column.type) or pa.types.is_time(column.type):
        return "duration"
    return "date" if pa.types.is_temporal(column.type) else "number"


def infer_column(column: RawColumn, value_reader: ValueReader, is_target: bool) -> Any:
    """Convert `column` to numbers, booleans, dates or times; return None if it is categorical."""
    if pa.types.is_dictionary(column.values.type):
        return None
    if not is_text(column.values):
        values = value_reader.mask_sentinels(column.values)
        return None if pa.types.is_integer(values.type) and _are_codes(column, values) else values
    if (values := value_reader.try_cast_numbers(column)) is None:
        if (kind := _infer_text_kind(column, value_reader, is_target)) == "category":
            return None
        advice = f", or for text --categorical {shlex.quote(column.name)}"
        values = value_reader.convert(column, kind, advice)
        if is_target and len(column.distinct) < _MAX_LEVELS:
            # Among a few labels such a word may be a class, whose rows must not be dropped.
            text = pc.utf8_trim_whitespace(column.distinct)
            is_declared = pc.is_in(text, pa.array(value_reader.missing))
            is_word = pc.and_not(match_regex(text, "(?i)^(none|[-–—])$"), is_declared)
            advice = f"Pass --missing {pc.first(text.filter(is_word))}{advice}."
            column.reject("value", "that may be a class or missing", is_word, advice)
    return None if is_number(values) and _are_codes(column, values) else values


def convert_to_numbers(column: RawColumn, value_reader: ValueReader) -> Any:
    """Convert a column that the user declared numeric, detecting its unit."""
    if is_text(column.values) and value_reader.try_cast_numbers(column) is None:
        sample = value_reader.get_value_text(column).drop_null()[:_SAMPLE_SIZE]
        if unit := _find_unit(sample, value_reader):
            value_reader.units[column.name] = unit
    return value_reader.convert(column, "number")


def _find_unit(sample: Text, value_reader: ValueReader) -> str:
    """Return the unit, currency or "%" that most values of `sample` have, or ""."""
    number_text, units = numerals.split_unit(sample, value_reader.suffixes)
    units = units.filter(match_regex(number_text, r"\pN"))
    counts = Counter(filter(None, units.to_pylist()))
    unit = max(counts, key=counts.__getitem__, default="")
    if counts[unit] < max(3 if unit[:1].isalpha() else 1, len(units) / 2):
        return ""
    is_code = unit.isalpha() and unit.isupper() and not any_true(match_regex(sample, r" |\d[.,]\d"))
    return "" if is_code or (unit in _MULTIPLIERS and counts[unit] < len(units)) else unit


def _infer_text_kind(column: RawColumn, value_reader: ValueReader, is_target: bool) -> Kind:
    """Infer the `Kind` of a string column from a sample of its distinct values."""
    text = value_reader.get_value_text(column)
    distinct = pc.unique(text.drop_null())
    sample = distinct[:: len(distinct) // _SAMPLE_SIZE + 1]
    if len(distinct) <= 6 and numerals.to_booleans(distinct).null_count == 0:
        return "boolean"
    if not any_true(match_regex(sample, r"\pN")):
        return "category"
    unit = _find_unit(sample, value_reader)
    number_text, units = numerals.split_unit(sample, value_reader.suffixes)
    has_number = numerals.parse_numerals(number_text).to_floats(None).is_valid()
    has_symbol = match_regex(units, f"^({numerals.CURRENCY}|%)$")
    is_numeral = pc.and_(has_number, pc.or_(numerals.match_unit(units, unit), has_symbol))
    if _has_only_stray_values(column, text, sample, is_numeral) and not _has_codes(
        sample, is_numeral
    ):
        if unit:
            value_reader.units[column.name] = unit
        return "number"
    forms = pc.if_else(has_number, pc.binary_join_element_wise("numbers", units, " in "), "text")
    parsers = {"duration": to_durations, "date": value_reader.parse_date_sample}
    for kind in () if is_target else ("duration", "date"):  # class labels stay as written
        is_parsed = parsers[kind](sample).is_valid()
        if _has_only_stray_values(column, text, sample, is_parsed):
            return kind
        forms = pc.if_else(is_parsed, f"{kind}s", forms)
    examples = dict(zip(forms.to_pylist(), map(quote_value, sample.to_pylist()), strict=True))
    if len(examples) > 1 and count_true(pc.equal(forms, "text")) <= len(forms) / 2:
        parts = [f"{form.removesuffix(' in ')} ({value})" for form, value in examples.items()]
        column.add_note(f"mixes {', '.join(parts[:3])}")
    return "category"


def _has_only_stray_values(column: RawColumn, text: Text, sample: Text, is_parsed: Any) -> bool:
    """Return whether the unparsed values of `sample` are errors, rather than categories."""
    count = count_true(is_parsed)
    if count == len(sample) or count >= max(_MAX_LEVELS, 0.3 * len(sample)):
        return True
    words = sample.filter(pc.invert(is_parsed))
    word_fraction = count_true(column.expand_to_rows(pc.is_in(text, words))) / len(column.values)
    if count >= max(8, 0.8 * len(sample)):
        return word_fraction < 0.2
    is_rare = word_fraction <= _RARE_FRACTION and not any_true(match_regex(words, r"\d"))
    return is_rare and count > 0 and len(sample) < _MAX_LEVELS


def _has_codes(sample: Text, is_numeral: Any) -> bool:
    """Return whether codes such as "PC 17599" are too frequent among integers to be typos."""
    words = sample.filter(pc.invert(is_numeral))
    min_count = max(3, _RARE_FRACTION * len(sample), len(words) / 2)
    are_integers = pc.all(pc.ascii_is_decimal(sample.filter(is_numeral))).as_py()
    return bool(are_integers and count_true(match_regex(words, _CODE_PATTERN)) >= min_count)


def _are_codes(column: RawColumn, numbers: Any) -> bool:
    """Return whether numbers would merge distinct codes: 007 and 7, 3.1 and 3.10, long IDs."""
    # Measurements have values such as 3.05 or -2.5, which codes and versions do not.
    code_pattern = r"^(-?\d+|\d+\.(0|[1-9]\d*))$"
    head = column.values[:100].filter(numbers[:100].is_valid()).cast(pa.string())
    if any_true(pc.invert(match_regex(pc.utf8_trim_whitespace(head), code_pattern))):
        return False
    text = pc.unique(column.values.filter(numbers.is_valid())).cast(pa.string())
    text = pc.utf8_trim_whitespace(text)
    if not pc.all(match_regex(text, code_pattern)).as_py():
        return False
    is_padded = pc.all(pc.ascii_is_decimal(text)).as_py() and any_true(match_regex(text, r"^0\d"))
    codes = pc.unique(text.filter(match_regex(text, r"\.[1-9]|^-?[1-9]\d{15}")))
    if not is_padded and len(pc.unique(codes.cast(pa.float64()))) == len(codes):
        return False
    reason = "has leading zeros" if is_padded else "distinct values are equal as numbers"
    column.add_note(f"{reason}; --numeric overrides")
    return True


def is_row_id(column: Any, name: str, is_index: bool, n_dropped_rows: int) -> bool:
    """Return whether `column` identifies the rows, so that a model could only memorize it."""
    n_rows = len(column)
    is_index = is_index or bool(_INDEX_NAME.match(name))
    if pa.types.is_dictionary(column.type):
        return bool((n_rows >= 20 or is_index) and len(pc.unique(column)) > 0.95 * n_rows)
    if column.null_count or not is_number(column):
        return False
    if any(any_true(pc.not_equal(pc.floor(part), part)) for part in (column[:100], column)):
        return False
    if _ID_NAME.search(name):
        return bool(len(pc.unique(column)) == n_rows)
    low, high = pc.min_max(column).as_py().values()
    if is_index:
        # An index counts from 0 or 1, which years do not. It restarts in concatenated tables.
        starts_at_zero = 0 <= low <= 1 + n_dropped_rows + 5 * (high - low) / n_rows
        return bool(starts_at_zero and len(pc.unique(column)) >= min(n_rows, max(20, n_rows / 20)))
    if high - low >= n_rows + n_dropped_rows:
        return False
    if _COUNTER_NAME.match(name):
        return bool(len(pc.unique(column)) == n_rows)
    is_row_count = n_rows >= 20 and 0 <= low <= 1 + n_dropped_rows
    return bool(is_row_count and pc.all(pc.greater(column[1:], column[:-1])).as_py())
