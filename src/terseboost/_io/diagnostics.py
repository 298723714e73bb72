"""Row locations in files, and the warnings and errors that reading collects."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# Metadata column with each row's location: line_number + file_index * FILE_LOCATION_STRIDE.
LOCATION_COLUMN = "\0location"
FILE_LOCATION_STRIDE = 1 << 40
WEIGHT_COLUMN = "\0weight"  # metadata column with the row weights of an ARFF file
PARQUET_SUFFIXES = (".parquet", ".pq")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
_MAX_LISTED_LINES = 8


def quote_value(cell: object) -> str:
    """Return the repr of `cell` as text, truncated to 60 characters."""
    text = str(cell)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


class Template(NamedTuple):
    """The fixed parts of a message: "{prefix} 3 {noun}s {qualifier}, first at ... {advice}"."""

    prefix: str
    noun: str
    qualifier: str = ""
    advice: str = ""
    is_error: bool = False


class Diagnostics:
    """Collects warnings and errors, so that one run reports all of them."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._base_location = 0
        self.occurrences: list[tuple[int, int, str, Template]] = []  # location, count, example
        self.messages: set[str] = set()  # warnings without a location
        self.column_notes: dict[str, str] = {}  # why a column has its type, by column name

    def make_file_view(self, file_index: int) -> "Diagnostics":
        """Return a view that shares the messages and takes line numbers within one file."""
        view = copy.copy(self)
        view._base_location = file_index * FILE_LOCATION_STRIDE
        return view

    def format_location(self, location: int) -> str:
        file_index, line = divmod(location, FILE_LOCATION_STRIDE)
        path = self._paths[file_index]
        has_lines = path.suffix.lower() not in PARQUET_SUFFIXES + EXCEL_SUFFIXES
        return f"{'line' if has_lines else 'row'} {line} of {path}"

    def add(self, template: Template, location: int, example: str = "", count: int = 1) -> None:
        self.occurrences.append((self._base_location + location, count, example, template))

    @property
    def has_errors(self) -> bool:
        return any(template.is_error for *_, template in self.occurrences)

    def format_messages(self, is_error: bool) -> list[str]:
        """Return one line per template, with the counts of all batches summed."""
        groups = defaultdict(list)
        # Deduplicate, since every part of a file records the warnings about its header.
        for location, count, example, template in sorted(set(self.occurrences)):
            if template.is_error == is_error:
                groups[template].append((location, count, example))
        lines = []
        for (prefix, noun, qualifier, advice, _), entries in groups.items():
            count = sum(entry[1] for entry in entries)
            first, _, example = entries[0]
            summary = f"{prefix} {count:,} {noun}{'s' if count > 1 else ''} {qualifier}".rstrip()
            position = f"{'first at' if count > 1 else 'at'} {self.format_location(first)}"
            position += f" ({example})" if example else ""
            # The line numbers of a later file would need its name.
            if others := [str(line) for line, *_ in entries[1:] if line < FILE_LOCATION_STRIDE]:
                position += f", then {', '.join(others[:_MAX_LISTED_LINES])}"
            lines.append(f"{summary}, {position}. {advice}".rstrip())
        return lines

    def raise_errors(self, *other_errors: str) -> None:
        """Raise one ValueError with a line for each error, if any was recorded."""
        if lines := self.format_messages(is_error=True):
            lines += other_errors
            title = [f"The data has {len(lines)} problems:"] if len(lines) > 1 else []
            raise ValueError("\n  ".join(title + lines)) from None

    def warn(self) -> None:
        for line in [*self.format_messages(is_error=False), *sorted(self.messages)]:
            warnings.warn(line, stacklevel=2)
