"""Matching a feature's categories in exports, whatever type the input column has."""

import contextlib
import datetime as dt
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._data.schema import Category, Schema
from .._model.lowering import ByCategory

LevelKind = Literal["text", "number", "boolean", "date"]
TRUE_TEXTS = ("true", "1", "1.0")
FALSE_TEXTS = ("false", "0", "0.0")

_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?")
_INTEGER = re.compile(r"(0|-?[1-9]\d*)(\.0)?")


class Levels(NamedTuple):
    """The categories that appear in some term. All others are treated as unseen."""

    kind: LevelKind  # "text" includes integers that a double cannot hold
    codes: np.ndarray  # schema codes, in ascending order
    values: list[Category]
    index_by_text: dict[str, int]  # index into `values` of every accepted spelling

    def build_index_by_number(self) -> dict[float, int]:
        """For numeric categories, map each accepted double to its index in `values`."""
        parsed = {
            float(text): index for text, index in self.index_by_text.items() if not text.isalpha()
        }
        return parsed | {float(value): index for index, value in enumerate(self.values)}

    def build_table(self, factor: ByCategory) -> np.ndarray:
        """Return the value of `factor` for each of `values`, then for any other category."""
        table = np.full(len(self.codes) + 1, factor.otherwise)
        table[np.searchsorted(self.codes, factor.codes)] = factor.values
        return table


def build_levels(schema: Schema, feature: int, codes: np.ndarray) -> Levels:
    """Return the Levels of `feature` for the category `codes`, which may repeat."""
    categories = schema.categories[feature]
    codes = np.unique(codes)
    kind = _infer_level_kind(categories)
    values = [categories[code] for code in codes.tolist()]
    index_by_text = {str(value): index for index, value in enumerate(values)}
    for text, canonical in schema.spellings.get(feature, {}).items():
        if canonical in index_by_text:
            index_by_text[text] = index_by_text[canonical]
    code_by_category = schema.codes[feature]
    for index, (value, code) in enumerate(zip(values, codes.tolist(), strict=True)):
        for text in _list_typed_spellings(str(value), kind):
            if code_by_category.get(float(text) if kind == "number" else text, code) == code:
                index_by_text.setdefault(text, index)
    return Levels(kind, codes, values, index_by_text)


def _infer_level_kind(categories: Sequence[Category]) -> LevelKind:
    """Return the type that all `categories` can be stored as."""
    if not categories:
        return "text"
    if sorted(str(category).lower() for category in categories[:3]) == ["false", "true"]:
        return "boolean"
    if all(not isinstance(c, str | bool) and abs(c) < 2**53 for c in categories):
        return "number"
    with contextlib.suppress(ValueError):  # text that only looks like a date
        if all(_DATE.fullmatch(str(category)) for category in categories):
            timestamps = {dt.datetime.fromisoformat(str(category)) for category in categories}
            if len(timestamps) == len(categories):
                return "date"
    return "text"


def _list_typed_spellings(text: str, kind: LevelKind) -> list[str]:
    """Return the spellings of `text` after storage in a numeric, boolean or date column."""
    if kind == "boolean":
        words = TRUE_TEXTS if text.lower() == "true" else FALSE_TEXTS
        return [*words, words[0].title(), words[0].upper()]
    if kind == "date":
        timestamp = dt.datetime.fromisoformat(text)
        date_only = [timestamp.date().isoformat()] if timestamp.time() == dt.time() else []
        return [
            *date_only,
            str(timestamp),
            timestamp.isoformat(),
            timestamp.isoformat(timespec="microseconds"),
        ]
    if kind == "number" and float(text) % 1:  # in single precision, by its value and as printed
        return [repr(float(np.float32(text))), str(np.float32(text))]
    integer_match = _INTEGER.fullmatch(text)
    if integer_match:
        return [integer_match[1], f"{integer_match[1]}.0"]
    return []
