"""Formatting numbers as SQL literals, in plain decimal form where databases parse it exactly."""

import math
from fractions import Fraction

import numpy as np

_DOUBLE_DECIMAL_DIGITS = 15
_MAX_SAFE_ULP_ERROR = 0.499  # closer to a tie, a parser that rounds twice may be off by one ULP


def format_number(value: float) -> str:
    """Format a number for arithmetic, where an error of one ULP is harmless."""
    return repr(float(value) + 0.0).removesuffix(".0")


def format_with_exponent(value: float) -> str:
    """Format a number so that most databases parse it as a double, not a decimal."""
    text = format_number(value)
    if "e" in text:
        return text
    return f"{text}e0"


def format_exact(value: float) -> str:
    """Format a number for comparisons, so that every parser yields exactly `value`."""
    if math.isinf(value):
        raise ValueError(
            "SQL has no portable infinity for a threshold. Clip the column and fit again."
        )
    text = format_number(value)
    error = abs(Fraction(text) - Fraction(value)) / Fraction(math.ulp(value))
    if "e" not in text and len(text.lstrip("-0.").replace(".", "")) <= _DOUBLE_DECIMAL_DIGITS:
        if error < _MAX_SAFE_ULP_ERROR:
            return text
        return f"{value:.17e}"
    if error < 0.25:
        return format_with_exponent(value)
    return f"{value:.17e}"


def format_timestamp(seconds: float) -> str:
    """Format Unix `seconds` exactly, with a comment that has the ISO date."""
    if abs(seconds) > 1e11:
        return format_exact(seconds)
    timestamp = np.datetime_as_string(np.datetime64(round(seconds * 1e6), "us"), "auto")
    return f"{format_exact(seconds)} /* {timestamp} */"


def format_difference(start: float, end: float) -> str:
    """Format `end - start`, as the decimal difference if that is within 1e-14 relative."""
    decimal_difference = float(Fraction(repr(end)) - Fraction(repr(start)))
    return format_number(
        decimal_difference
        if math.isclose(decimal_difference, end - start, rel_tol=1e-14)
        else end - start
    )


def format_addend(text: str) -> str:
    """Prefix the expression `text` with "+ ", or turn its leading minus sign into "- "."""
    if text.startswith("-"):
        return f"- {text[1:]}"
    return f"+ {text}"
