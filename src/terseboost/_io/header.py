"""Header detection in the first rows of a text file or worksheet."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .._model.model import Model
from .cells import MISSING_MARKERS
from .diagnostics import Diagnostics, Template, quote_value
from .options import ReadContext

HEAD_ROWS = 200
_MAX_TITLE_ROWS = 50
_NUMERIC_TEXT = re.compile(r"\W*\d[\W\d]*([eET][-+]?\d[\W\d]*Z?)?")  # a number, a date or a time
_TITLES = Template("Skipped", "row", "above the table")

Row = Sequence[str]


class HeadRows(NamedTuple):
    """The first rows that are not empty, and the lines on which they start and end."""

    rows: list[list[str]]
    lines: list[tuple[int, int]]


class TextLayout(NamedTuple):
    header: list[str] | None
    width: int
    skipped_lines: int


def is_numeric_text(cell: str) -> bool:
    """Return whether `cell` looks like a number, a date or a time."""
    return len(cell) < 60 and bool(_NUMERIC_TEXT.fullmatch(cell.strip()))


def is_numeric_column(cells: Row) -> bool:
    values = [cell for cell in cells if cell.strip() not in MISSING_MARKERS]
    return sum(map(is_numeric_text, values)) > 0.8 * len(values)


def count_nonempty(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _find_first_full_row(rows: Sequence[Row]) -> int:
    """Return the index of the first row after titles and comments, which have fewer values."""
    counts = list(map(count_nonempty, rows))
    min_count = max(counts) / 2 + (max(counts) > 4)
    full = [index for index, count in enumerate(counts) if count > min_count]
    return min(full, key=lambda index: rows[index][0].startswith(("# ", "```", "sep=")))


def find_header_row(rows: Sequence[Row], context: ReadContext) -> int:
    """Return the index of the row with the most expected names, or of the first full row."""
    first_full = _find_first_full_row(rows)
    top = enumerate(rows[:_MAX_TITLE_ROWS])
    indices = [i for i, row in top if i < first_full or not any(map(is_numeric_text, row))]
    # Ties go to the fuller row, so that a header wins over a title that contains one name.
    indices = [first_full, *sorted(indices, key=lambda index: -count_nonempty(rows[index]))]
    return max(indices, key=lambda i: (len(context.filter_names(rows[i])), len(rows[i]) > 1))


def _is_number_sequence(cells: Sequence[str]) -> bool:
    """Return whether `cells` are column names such as 0, 1, 2 or 2019, 2020, 2021."""
    if not all(cell.isascii() and cell.isdigit() for cell in cells):
        return False
    numbers = list(map(int, cells))
    steps = {b - a for a, b in itertools.pairwise(numbers)}
    if not steps or min(steps) <= 0 <= max(steps):
        return False
    are_years = min(numbers) >= 1900 and max(numbers) < 2100
    return (
        are_years or numbers == [0, 1] or (len(steps) == 1 and min(steps) > 0 and len(numbers) > 2)
    )


def _is_data(row: Row, rows_below: Sequence[Row], context: ReadContext) -> bool:
    """Return whether the header candidate `row` resembles `rows_below`."""
    named = context.filter_names(row)
    if context.model is not None and named:
        return False
    numbers = []
    n_recurring = 0
    n_words = 0
    others = [other for other in rows_below if other != row]  # concatenated files repeat it
    for cell, *cells in itertools.zip_longest(row, *others, fillvalue=""):
        column = [text.strip() for text in cells if text.strip() not in MISSING_MARKERS]
        if cell.strip() in MISSING_MARKERS or not column:
            continue
        if is_numeric_text(cell):
            if any(map(is_numeric_text, column)):
                numbers.append(cell.strip())
        elif cell.strip() in column:
            n_recurring += 1
        elif cell in named or is_numeric_column(column):
            return False
        else:
            n_words += 1
    return bool((numbers and not _is_number_sequence(numbers)) or n_recurring > n_words)


def _join_header_rows(rows: Sequence[Row], context: ReadContext) -> list[str] | None:
    """Return joined names if `rows` start with group names, above names that need them."""
    upper, lower, *data = ([cell.strip() for cell in row] for row in rows)
    if len(upper) != len(lower) or count_nonempty(upper) < 2 or any(map(is_numeric_text, lower)):
        return None
    # A blank cell continues the group on its left, as a merged cell does.
    groups = upper[:1]
    for cell in upper[1:]:
        groups.append(cell or groups[-1])
    sizes = Counter(group for group, name in zip(groups, lower, strict=True) if name)
    names = [
        f"{group} {name}".strip() if name and (sizes[group] > 1 or not group) else cell or name
        for group, cell, name in zip(groups, upper, lower, strict=True)
    ]
    columns = itertools.zip_longest(lower, *data, fillvalue="")
    is_header = any(
        name not in MISSING_MARKERS and is_numeric_column(cells) for name, *cells in columns
    )
    has_groups = any(group and size > 1 for group, size in sizes.items())
    gain = len(context.filter_names(names)) - len(context.filter_names(lower))
    is_needed = gain > 0 or (gain == 0 and len({*lower} - {""}) < count_nonempty(names))
    is_unique = len({*names} - {""}) == count_nonempty(names)
    return names if is_header and has_groups and is_needed and is_unique else None


def find_layout(
    head: HeadRows, has_header: bool | None, context: ReadContext, diagnostics: Diagnostics
) -> TextLayout:
    """Return the header, the column count and the number of lines before the data."""
    rows = head.rows
    if not rows:
        raise ValueError("it is empty")
    first = last = find_header_row(rows, context)  # the indices of the header's rows
    header = rows[first]
    if has_header is None and context.notation.headerless_columns:
        has_header = bool(context.filter_names(header))
    if has_header is False:
        data_indices = (
            index
            for index, row in enumerate(rows)
            if any(map(is_numeric_text, row)) and count_nonempty(row) > 1
        )
        first = min(next(data_indices, first), _find_first_full_row(rows))
    else:
        for start in range(max(0, first - 2), min(first + 1, len(rows) - 2)):
            if names := _join_header_rows(rows[start : start + _MAX_TITLE_ROWS], context):
                header = names
                first = start
                last = start + 1
                break
    body = rows[last + 1 :]
    if has_header is None and _is_data(header, body, context):
        raise ValueError(
            f"its first row ({quote_value(', '.join(header))}) looks like data. Pass --no-header, "
            "which names the columns 'column 1' and so on, or --header if these are names"
        )
    if first:
        title = next(filter(str.strip, rows[0]))
        diagnostics.add(_TITLES, head.lines[0][0], quote_value(title), count=first)
    width = Counter(map(len, body or [header])).most_common(1)[0][0]
    if has_header is False:
        return TextLayout(header=None, width=width, skipped_lines=head.lines[first][0] - 1)
    first_cells = [row[0] for row in body if len(row) == width]
    if width > len(header) and not any(count_nonempty(row[len(header) :]) for row in body):
        header = header + [""] * (width - len(header))  # the rows end in a separator
    elif width == len(header) + 1 and len(set(first_cells)) == len(first_cells) > 1:
        header = ["", *header]  # R writes no name above its row names
    elif not count_nonempty(header[width:]):
        header = header[:width]
    return TextLayout(header=header, width=len(header), skipped_lines=head.lines[last][1])


def deduplicate_names(header: Sequence[str], diagnostics: Diagnostics) -> list[str]:
    """Name blank columns by position, and number repeated names as pandas does."""
    names = [name.strip() or f"column {index + 1}" for index, name in enumerate(header)]
    used_names = set(names)
    seen = set()
    for index, name in enumerate(names):
        if name in seen:
            candidates = (f"{name}.{number}" for number in itertools.count(1))
            names[index] = next(new for new in candidates if new not in used_names)
            used_names.add(names[index])
            diagnostics.column_notes[names[index]] = f"the header repeats {quote_value(name)}"
        seen.add(name)
    return names


def make_positional_names(width: int, model: Model | None) -> list[str]:
    """Name the columns of a headerless file, which may lack the training file's targets."""
    if model is None or model.schema.names is None:
        return [f"column {index + 1}" for index in range(width)]
    features = model.schema.names
    training_columns = model.schema.notation.headerless_columns
    unlabelled = [name for name in training_columns if name not in (model.outputs.names or ())]
    for names in training_columns, unlabelled, features:
        if len(names) == width:
            return list(names)
    raise ValueError(
        f"it has {width} columns and no header, but the model has {len(features)}. Give it a "
        "header, or only the model's columns in their order"
    )
