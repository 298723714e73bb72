"""Parsing of formatted numbers and booleans. All text must have passed `normalize_text`."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .cells import Text, match_regex, set_null

CURRENCY = r"(?:US|R|[ACS])?\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR"
_CURRENCY_SYMBOLS = {"US$": "$", "USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_LETTERS = r"A-Za-zµº°\x{c0}-\x{1fff}\x{3040}-\x{d7ff}"  # \pL takes 50 ms to compile, in each call
# Such as km/h, sq ft or l/100km, but not the exponent in 1e5.
_UNIT = r"(?P<unit>[L][L²³/.]{0,11}(?: [L]{1,4}\.?)?|[a-df-z][L/]{0,3}\d{1,3}[L]{0,2})"
_UNIT = _UNIT.replace("L", _LETTERS)
_WITH_UNIT = rf"^(?P<number>[-+−]?[\d.,' \x{{a0}}\x{{202f}}]*\d)[ \x{{a0}}]?{_UNIT}$"
AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}%?$"  # 1.234 or 1234


def _make_number_pattern(decimal: str, thousands: str) -> str:
    fraction = rf"([{decimal}]\d*)?"
    grouped = rf"[1-9]\d{{0,2}}([{thousands}' ]\d{{3}})+"
    if thousands == ",":
        grouped += r"|[1-9]\d?(,\d\d)+,\d{3}"  # Indian digit grouping
    plain = rf"(\d+{fraction}|[{decimal}]\d+)(e[+-]?\d+|%)?"
    return rf"(?i)^[+-]?(({grouped}){fraction}%?|{plain}|inf|infinity)$"


_WITH_POINT = _make_number_pattern(".", ",")
_WITH_COMMA = _make_number_pattern(",", ".")


class Numerals(NamedTuple):
    """Text without currency symbols, and masks of the valid numbers for each decimal mark."""

    stripped_text: Text
    is_point_number: Any
    is_comma_number: Any

    def match_only(self, mark: str) -> Any:
        """Return a mask of the values that are numbers only if `mark` is the decimal mark."""
        if mark == ".":
            return pc.and_not(self.is_point_number, self.is_comma_number)
        return pc.and_not(self.is_comma_number, self.is_point_number)

    def match_ambiguous(self, marks: str) -> Any:
        """Return a mask of the values in which one of `marks` may also separate thousands."""
        return match_regex(self.stripped_text, AMBIGUOUS_NUMBER.replace(".,", marks))

    def to_floats(self, decimal: str | None) -> Any:
        """Return float64 values, null for non-numbers. `decimal` disambiguates 1,234."""
        text = pc.replace_substring_regex(self.stripped_text, "[' ]", "")
        digits = pc.if_else(
            self.is_comma_number if decimal == "," else self.match_only(","),
            pc.replace_substring(pc.replace_substring(text, ".", ""), ",", "."),
            pc.if_else(self.is_point_number, pc.replace_substring(text, ",", ""), None),
        )
        return pc.cast(pc.replace_substring(digits, "%", "e-2"), pa.float64())


def parse_numerals(text: Text) -> Numerals:
    """Strip currency symbols, normalize signs, and test each value with both decimal marks."""
    stripped_text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in (
        (CURRENCY, ""),
        ("−", "-"),
        ("’", "'"),
        (r"(^|\D) +| +(\D|$)", r"\1\2"),  # spaces stay only between digits
        (r"^(?:\((.+)\)|(.+)-)$", r"-\1\2"),  # accounting notation for negative numbers
    ):
        stripped_text = pc.replace_substring_regex(stripped_text, pattern, replacement)
    is_point_number = match_regex(stripped_text, _WITH_POINT)
    return Numerals(stripped_text, is_point_number, match_regex(stripped_text, _WITH_COMMA))


def try_cast_numbers(text: Text, decimal: str | None) -> Any:
    """Return float64 values if all of `text` is unformatted numbers, otherwise None."""
    if len(text) > 100 and try_cast_numbers(text[:100], decimal) is None:
        return None  # a failing cast would go through every cell
    if decimal != "." and pc.any(pc.match_substring(text, ".")).as_py():
        return None
    with contextlib.suppress(pa.ArrowInvalid):
        return pc.cast(pc.replace_substring(text, ",", ".") if decimal == "," else text, "float64")
    return None


def parse_sentinels(markers: Sequence[str], decimal: str | None) -> Any:
    """Return the finite numbers among the missing-value `markers`."""
    numbers = parse_numerals(pa.array(markers, pa.string())).to_floats(decimal)
    return pc.unique(numbers.filter(pc.is_finite(numbers)))


def format_numbers(numbers: Any) -> Text:
    """Return text that has one reading under either decimal mark: 1.234 becomes 1.2340."""
    return pc.replace_substring_regex(numbers.cast(pa.string()), AMBIGUOUS_NUMBER, r"\00")


def split_unit(text: Text, ignored_suffixes: Sequence[str] = ()) -> tuple[Text, Text]:
    """Return `text` without suffixes such as "km/h", and each value's unit, or "" for none.

    Currencies and "%" are units too, but stay in the text for `parse_numerals`.
    """
    parts = pc.extract_regex(text, _WITH_UNIT)
    suffixes = pc.struct_field(parts, "unit")
    suffixes = set_null(suffixes, pc.is_in(suffixes, pa.array(ignored_suffixes, pa.string())))
    symbols = pc.extract_regex(text, f"(?P<symbol>{CURRENCY}|%)")
    units = pc.coalesce(suffixes, pc.struct_field(symbols, "symbol"), "")
    for code, symbol in _CURRENCY_SYMBOLS.items():
        units = pc.if_else(pc.equal(units, code), symbol, units)
    return pc.coalesce(pc.struct_field(parts, "number"), text), units


def match_unit(units: Text, unit: str) -> Any:
    """Return a mask of the `units` that are `unit`, its singular or plural, or absent."""
    is_word = len(singular := unit.removesuffix("s")) > 2  # "1 year" and "2 years", but not "ms"
    return pc.is_in(units, pa.array(["", singular, f"{singular}s"] if is_word else ["", unit]))


def to_booleans(text: Text) -> Any:
    """Return booleans, null where a cell is not true or false."""
    return pc.index_in(pc.utf8_lower(text), pa.array(["false", "true"])).cast(pa.bool_())
