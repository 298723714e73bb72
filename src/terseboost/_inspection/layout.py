"""Number formatting, and rendering of paragraphs and tables as text or HTML."""

import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from html import escape
from typing import NamedTuple

_LINE_WIDTH = 100
_MIN_WRAPPED_WIDTH = 12  # narrower columns hold numbers, which must not wrap
_COLUMN_SEPARATOR = "  "
_FIXED_NOTATION_RANGE = 1e-6, 1e15  # other magnitudes use scientific notation


class TextTable(NamedTuple):
    """A table of formatted cells. `alignment` has "<" or ">" for each column."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    alignment: str


Block = str | TextTable  # a string is a paragraph


def format_exact(value: float) -> str:
    """Format `value` as the shortest decimal that round-trips, such as 14,060.5."""
    if value and not _FIXED_NOTATION_RANGE[0] <= abs(value) < _FIXED_NOTATION_RANGE[1]:
        return repr(float(value))
    # Adding 0.0 turns -0.0 into 0.0.
    return f"{Decimal(repr(float(value) + 0.0)):,f}".removesuffix(".0")


def format_rounded(value: float, digits: int = 4) -> str:
    """Format `value` with `digits` significant digits."""
    return format_exact(float(f"{value:.{digits}g}")) if math.isfinite(value) else str(value)


def format_signed(value: float, digits: int = 4) -> str:
    text = format_rounded(value, digits)
    return f"+{text}" if value > 0 else text


def format_share(share: float) -> str:
    """Format a fraction as a percentage, with a decimal below 10%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.995 <= share < 0.9995:
        return f"{share:.1%}"
    return f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural, such as "1,200 rows"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, to prevent terminal escape injection from user data."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def _wrap_text(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False) if len(text) > width else [text]


def _iter_table_lines(table: TextTable) -> Iterator[str]:
    """Yield the lines of `table`. The widest columns wrap to fit `_LINE_WIDTH`."""
    rows = [
        [escape_control_characters(cell) for cell in row] for row in [table.header, *table.rows]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths = [min(width, _LINE_WIDTH) for width in widths]
    available_width = _LINE_WIDTH - len(_COLUMN_SEPARATOR) * (len(widths) - 1)
    while sum(widths) > available_width and max(widths) > _MIN_WRAPPED_WIDTH:
        widths[widths.index(max(widths))] -= 1
    if table.title:
        yield from _wrap_text(escape_control_characters(table.title), _LINE_WIDTH)
    for row in rows:
        for line in itertools.zip_longest(*map(_wrap_text, row, widths), fillvalue=""):
            cells = zip(line, table.alignment, widths, strict=True)
            padded_cells = (f"{cell:{align}{width}}" for cell, align, width in cells)
            yield _COLUMN_SEPARATOR.join(padded_cells).rstrip()


def render_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(
        textwrap.fill(
            escape_control_characters(block),
            _LINE_WIDTH,
            break_on_hyphens=False,
            break_long_words=False,
        )
        if isinstance(block, str)
        else "\n".join(_iter_table_lines(block))
        for block in blocks
    )


def _render_table_html(table: TextTable) -> str:
    def render_row(row: Sequence[str], tag: str) -> str:
        cells = []
        for cell, align in zip(row, table.alignment, strict=True):
            text_align = "left" if align == "<" else "right"
            cells.append(f'<{tag} style="text-align:{text_align}">{escape(cell)}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>"

    caption = ""
    if table.title:
        caption = f'<caption style="text-align:left">{escape(table.title)}</caption>'
    body = "\n".join(render_row(row, "td") for row in table.rows)
    head = render_row(table.header, "th")
    return f"<table>{caption}<thead>{head}</thead><tbody>{body}</tbody></table>"


def render_html(blocks: Iterable[Block]) -> str:
    return "\n".join(
        f"<p>{escape(block)}</p>" if isinstance(block, str) else _render_table_html(block)
        for block in blocks
    )


class Document:
    """Paragraphs and tables. `str()` gives text, and a notebook shows HTML."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = list(blocks)

    def __repr__(self) -> str:
        return render_text(self.blocks)

    def _repr_html_(self) -> str:
        # These CSS classes stop MathJax from typesetting names that contain dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{render_html(self.blocks)}</div>'
