"""The table in which `fit` reports how each column was read."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from .._inspection.layout import TextTable, format_count, format_exact, render_text
from .._io.training_input import TrainingData
from .._io.type_inference import get_column_kind
from .console import print_diagnostic

_MAX_ROWS = 30  # further columns are listed only if they are targets or have a note
_MAX_EXAMPLE_WIDTH = 26
_HEADER = ("Column", "Read as", "Example", "Note")


def print_column_table(data: TrainingData, role_by_column: Mapping[str, str] | None = None) -> None:
    """Print a row for each column to standard error. An svmlight file has no named columns."""
    roles = {**dict.fromkeys(data.targets.column_names, "target"), **(role_by_column or {})}
    rows: list[tuple[str, ...]] = []
    omitted_kinds: Counter[str] = Counter()
    for name, reading in data.readings.items():
        kind = _describe_kind(data, name)
        note = _make_note(data, name, roles.get(name, ""))
        if len(rows) < _MAX_ROWS or note:
            rows.append((name, kind, _format_example(reading.example, reading.value), note))
        else:
            omitted_kinds[kind] += 1
    if not rows:
        return
    for line in render_text([TextTable("", _HEADER, rows, "<<<<")]).splitlines():
        print_diagnostic(line)
    for kind, count in omitted_kinds.items():
        print_diagnostic(f"and {format_count(count, 'more column')} read as {kind}")


def _describe_kind(data: TrainingData, name: str) -> str:
    value = data.readings[name].value
    if name in data.row_ids:
        return "row ID"
    if pa.types.is_boolean(value.type):
        return "boolean"
    if unit := data.notation.units.get(name):
        return f"number in {unit}"
    return get_column_kind(value)


def _make_note(data: TrainingData, name: str, role: str) -> str:
    if name in data.row_ids:
        return "not used; --numeric or --categorical overrides"
    notes = [role, data.readings[name].note]
    if date_format := data.notation.date_formats.get(name):
        notes.append(f"format {date_format}")
    spellings = data.spellings.get(name, {}).items()
    # Padding, and the Python API's names for bytes, are not worth a note.
    merged = [(old, new) for old, new in spellings if old.strip() not in (new, str(new.encode()))]
    if merged:
        old, new = merged[0]
        others = f" and {len(merged) - 1:,} more" if len(merged) > 1 else ""
        notes.append(f"merged {old!r} into {new!r}{others}; --categorical overrides")
    return "; ".join(filter(None, notes))


def _format_example(example: Any, value: Any) -> str:
    """Return the file's text, followed by the converted value if that is written differently."""
    if not value.is_valid:
        return "(missing)"
    converted = _format_value(value)
    text = example.as_py().strip() if pa.types.is_string(example.type) else converted
    if len(text) > _MAX_EXAMPLE_WIDTH:
        return f"{text[: _MAX_EXAMPLE_WIDTH - 3]}..."
    is_plain = text.lower() == converted.lower() or (
        "." in text and text.rstrip("0").rstrip(".") == converted
    )
    return text if is_plain else f"{text} -> {converted}"


def _format_value(value: Any) -> str:
    if pa.types.is_floating(value.type):
        return format_exact(value.as_py()).replace(",", "")
    if pa.types.is_timestamp(value.type):  # Arrow formats years that Python cannot hold
        return str(value.cast(pa.string())).replace(".000000", "").removesuffix(" 00:00:00")
    return str(value)
