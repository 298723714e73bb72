"""Categorical columns: spelling normalization, and whether "NA" is a category."""

import contextlib
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .._data.schema import Category
from .cells import (
    MISSING_MARKERS,
    RawColumn,
    Text,
    any_true,
    count_true,
    get_distinct_text,
    is_text,
    match_regex,
    normalize_text,
    set_null,
)
from .dates import try_cast_iso_dates
from .numerals import parse_numerals
from .values import ValueReader

_MAX_NORMALIZED_CATEGORIES = 100_000  # columns with more distinct values hold names or IDs
_CODE_PATTERN = r"^[A-Z][A-Z0-9]{1,5}$"
_BOOLEAN_WORDS = "YES", "NO", "TRUE", "FALSE"
_MAX_TYPO_RATIO = 0.1  # of a lone variant's rows to those of the most frequent spelling

CategoryCounts = Counter[str]  # keyed by untrimmed text


def _normalize_spelling(text: str) -> str:
    """Return the key shared by all spellings of `text`.

    Text with digits or of up to two letters is a code, in which case matters: CO is not Co.
    """
    if any(map(str.isdigit, text)):
        return unicodedata.normalize("NFC", text).strip()
    key = unicodedata.normalize("NFKC", text).strip().rstrip(".") or text
    return key.casefold() if len(key) > 2 or key.casefold() == "no" else key


def _group_spellings(texts: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[_normalize_spelling(text)].append(text)
    return groups


def _detect_missing_markers(head: pa.Table) -> tuple[bool, bool]:
    """Return (some column has a marker other than "NA", a numeric column contains "NA")."""
    has_other_markers = has_na_in_numbers = False
    for column in head.columns:
        if not is_text(column) or not (text := normalize_text(column)).null_count:
            continue
        n_na = count_true(pc.equal(pc.utf8_trim_whitespace(column), "NA"))
        has_other_markers |= n_na < text.null_count < len(text)
        has_na_in_numbers |= bool(n_na and pc.all(parse_numerals(text).is_point_number).as_py())
    return has_other_markers, has_na_in_numbers


def is_na_a_category(
    column: RawColumn, head: pa.Table, value_reader: ValueReader, is_target: bool
) -> bool:
    """Return whether "NA" is a category, judging by the other markers in `column` and `head`."""
    is_na = pc.equal(pc.utf8_trim_whitespace(column.distinct), "NA")
    if "NA" in value_reader.added_missing or not any_true(is_na):
        return False
    text = normalize_text(column.distinct)
    is_code = pc.and_not(match_regex(text, _CODE_PATTERN), pc.is_in(text, pa.array(_BOOLEAN_WORDS)))
    is_category = bool(column.values.null_count or text.null_count > count_true(is_na))
    if not pc.all(is_code).as_py():
        is_category &= not is_target
    elif not is_category:
        has_other_markers, has_na_in_numbers = _detect_missing_markers(head)
        is_category = not has_na_in_numbers
        column.add_note("NA is missing; --categorical overrides")
        if not (has_other_markers or has_na_in_numbers):
            advice = f"Pass --categorical {shlex.quote(column.name)} or --missing NA."
            column.reject("value", "that may be a category or missing", is_na, advice)
    if is_category:
        column.add_note("NA is a category; --missing NA overrides")
    return is_category


def _encode_categories(column: RawColumn, distinct_values: Text) -> Any:
    """Return a dictionary array in which `distinct_values` replace `column.distinct`."""
    merged = pc.dictionary_encode(distinct_values)
    return pa.DictionaryArray.from_arrays(column.expand_to_rows(merged.indices), merged.dictionary)


def read_categories(column: RawColumn, value_reader: ValueReader, keeps_na: bool) -> Any:
    """Dictionary-encode `column` with missing values as nulls, without normalizing spellings."""
    added_missing = value_reader.added_missing
    if not is_text(column.values):
        encoded = value_reader.mask_sentinels(column.values).dictionary_encode()
        if added_missing and "string" in str(encoded.type):
            return normalize_text(encoded.cast(pa.string()), added_missing).dictionary_encode()
        return encoded
    markers = [marker for marker in MISSING_MARKERS if marker != "NA" or not keeps_na]
    text = get_distinct_text(column, [*markers, *added_missing])
    return _encode_categories(column, set_null(column.distinct, text.is_null()))


def count_categories(column: RawColumn) -> CategoryCounts | None:
    """Count the output of `read_categories`; return None if there are too many categories."""
    if len(column.distinct) > _MAX_NORMALIZED_CATEGORIES:
        return None
    values, counts = pc.value_counts(column.encoded.drop_null()).flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))


def merge_category_counts(
    left: CategoryCounts | None, right: CategoryCounts | None
) -> CategoryCounts | None:
    if left is None or right is None or len(merged := left + right) > _MAX_NORMALIZED_CATEGORIES:
        return None
    return merged


def _is_ordinary_case(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())


def find_canonical_spellings(counts: CategoryCounts, is_exact: bool) -> dict[str, str]:
    """Map each padded or evidently misspelt value to its most frequent spelling.

    The evidence is that the variant is rare, or that other values of the column have variants too.
    """
    totals: CategoryCounts = Counter()
    for text, count in counts.items():
        totals[text.strip()] += count
    # Several irregular capitalizations, as in AaBb and aaBb, carry meaning.
    groups = [
        group
        for group in _group_spellings(text for text, _ in totals.most_common()).values()
        if len(group) > 1 and len(group) - sum(map(_is_ordinary_case, group)) <= 1
    ]
    canonical = {}
    for top, *variants in () if is_exact else groups:
        for variant in variants:
            is_same = unicodedata.normalize("NFKC", variant) == unicodedata.normalize("NFKC", top)
            is_rare = totals[variant] <= max(min(1, totals[top] - 1), _MAX_TYPO_RATIO * totals[top])
            if is_same or is_rare or len(groups) > 1:
                canonical[variant] = top
    spellings = {text: canonical.get(text.strip(), text.strip()) for text in counts}
    return {old: new for old, new in spellings.items() if old != new}


def apply_spellings(column: RawColumn, changes: Mapping[str, str]) -> Any:
    """Trim the output of `read_categories`, and replace the spellings in `changes`."""
    old = pa.array(list(changes), pa.string())
    new = pa.array(list(changes.values()), pa.string()).take(pc.index_in(column.distinct, old))
    return _encode_categories(column, pc.coalesce(new, pc.utf8_trim_whitespace(column.distinct)))


class CategoryMatcher:
    """Converts a column to the type and spelling of a model's categories or labels."""

    def __init__(self, categories: Sequence[Category], spellings: Mapping[str, str]) -> None:
        self._categories = categories
        self._are_integers = all(type(value) is int for value in categories)
        words = [value for value in categories if isinstance(value, str)]
        self._texts = pa.array([*words, *spellings], pa.string())
        self._canonical_texts = pa.array([*words, *spellings.values()], pa.string())

    @cached_property
    def _categories_by_key(self) -> dict[str, list[str]]:
        return _group_spellings(map(str, self._categories))

    def _lookup_canonical(self, text: Text) -> Text:
        return self._canonical_texts.take(pc.index_in(text, self._texts))

    def _match_dates(self, text: Text) -> Text | None:
        """Match date categories by timestamp, since file formats print dates differently."""
        timestamps = try_cast_iso_dates(text)
        if timestamps is None or (known := try_cast_iso_dates(self._texts)) is None:
            return None
        return self._canonical_texts.take(pc.index_in(timestamps, known))

    def _match_spelling(self, text: str) -> str | None:
        """Return the only category that `text` is a spelling variant of, or None."""
        # An integer may have been saved as "3.0", and the Python API names bytes "b'text'".
        for variant in text, re.sub(r"^(-?\d+)\.0+$", r"\1", text), str(text.encode()):
            candidates = self._categories_by_key.get(_normalize_spelling(variant), [])
            if len(candidates) == 1:
                return candidates[0]
        return None

    def read(self, column: RawColumn, value_reader: ValueReader) -> Any:
        """Return `column` as the model's categories; unknown values are kept as they are."""
        if self._categories and not len(self._texts):
            if is_text(column.values) and self._are_integers:
                with contextlib.suppress(pa.ArrowInvalid):  # exact, even for long IDs
                    return pc.cast(normalize_text(column.values, value_reader.missing), pa.int64())
            return value_reader.convert(column, "number")
        column = column.replace_values(column.values.cast(pa.string()))
        # The model's categories take precedence over missing-value markers.
        trimmed = normalize_text(column.distinct, value_reader.added_missing)
        untrimmed = set_null(column.distinct, trimmed.is_null())
        resolved = pc.coalesce(self._lookup_canonical(untrimmed), self._lookup_canonical(trimmed))
        if resolved.null_count:
            unknown = set_null(get_distinct_text(column, value_reader.missing), resolved.is_valid())
            if (matched := self._match_dates(unknown)) is None:
                variants = [text and self._match_spelling(text) for text in unknown.to_pylist()]
                matched = pa.array(variants, pa.string())
                column.warn("value", "another spelling of a known category", matched.is_valid())
            resolved = pc.coalesce(resolved, matched, unknown)
        return _encode_categories(column, resolved)
