"""Formatting numbers, strings and arrays as C source."""

import math
import string
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

_UNESCAPED_CHARACTERS = string.ascii_letters + string.digits + " +-.,:;=<>()[]_"
_ESCAPES = [
    chr(byte) if chr(byte) in _UNESCAPED_CHARACTERS else f"\\{byte:03o}" for byte in range(256)
]
FLOAT32_MAX = float(np.finfo(np.float32).max)


def format_string(value: Any) -> str:
    """Return a string literal, with octal escapes for quotes, comment marks and trigraphs."""
    encoded = str(value).encode()
    if b"\0" in encoded:
        raise ValueError(f"C cannot hold the NUL character in {value!r}. Remove it and fit again.")
    return f'"{"".join(map(_ESCAPES.__getitem__, encoded))}"'


def format_number(value: float, precision: str) -> str:
    """Return a literal of the C type `precision`, which is "double" or "float"."""
    if math.isinf(value):
        if value > 0:
            return "INFINITY"
        return "-INFINITY"
    if precision == "double":
        return repr(float(value))
    if abs(value) > FLOAT32_MAX:
        raise ValueError(
            f"The model holds the number {value:g}, which is too large for a float. Export in "
            "double precision, or rescale the column and fit again."
        )
    return f"{np.float32(value)!s}f"


def format_threshold(value: float, precision: str) -> str:
    """Return a threshold literal. Floats compare by their decimal form, so 0.7f >= 0.7 holds."""
    literal = format_number(value, precision)
    if precision == "float" and math.isfinite(value) and float(literal[:-1]) != value:
        nearest = np.float32(value)
        if float(nearest) < value:
            return format_number(float(np.nextafter(nearest, np.float32(np.inf))), precision)
    return literal


def format_comment(text: str) -> str:
    """Return one line of ASCII `text`, with escapes for comment delimiters and trigraphs."""
    return "".join(_ESCAPES[ord(letter)] if letter in "*?" else letter for letter in text)


def format_initializer(items: Iterable[Any]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def format_int32(value: int) -> str:
    """Return an int32 literal. C parses -2147483648 as the negation of a wider integer."""
    return "(-2147483647 - 1)" if value == -(2**31) else str(value)


def select_integer_type(max_value: int) -> str:
    """Return the smallest unsigned C type that holds `max_value`."""
    return next(f"uint{bits}_t" for bits in (8, 16, 32, 64) if max_value < 2**bits)


def define_array(declaration: str, items: Iterable[str], filler: str = "0") -> str:
    """Define an array in flash memory. C has no empty arrays, so those hold `filler`."""
    lines = []
    line = ""
    for item in list(items) or [filler]:
        if line and len(line) + len(item) > 94:
            lines.append(line)
            line = ""
        line += f" {item},"
    rows = textwrap.indent("\n".join([*lines, line]), "   ")
    return f"{declaration}[] TERSEBOOST_FLASH = {{\n{rows}\n}};"


def define_strings(name: str, values: Iterable[Any]) -> dict[str, str]:
    """Return a definition by name for each value. Bare literals would be copied to RAM on AVR."""
    definitions = {}
    for index, value in enumerate(values):
        variable = f"{name}_{index}"
        literal = format_string(value)
        definitions[variable] = f"static const char {variable}[] TERSEBOOST_FLASH = {literal};"
    return definitions
