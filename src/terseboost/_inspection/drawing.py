"""Shared matplotlib helpers: axes, labels, legends and bar charts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._extras import import_extra
from .layout import format_rounded

Plot = tuple[str, Callable[..., Any]]  # (title, function that draws on `ax`)

MAX_LINES = 10
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "0.45", "linewidth": 0.8, "zorder": 1}


def get_or_create_axes(ax: Any) -> Any:
    return ax or import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def escape_label(text: str, max_length: int = 40) -> str:
    """Truncate `text` to `max_length`, and escape it so that it is not parsed as mathtext."""
    text = "".join(character if character.isprintable() else " " for character in text)
    if len(text) > max_length:
        text = f"{text[: max_length - 3]}..."
    return text.replace("$", r"\$")


def add_legend(
    ax: Any, lines: Sequence[Any], names: Sequence[str], max_length: int = 24, **options: Any
) -> None:
    # The leading space is needed because matplotlib skips labels that start with an underscore.
    labels = [f" {escape_label(name, max_length)}" for name in names]
    if not options:
        options = {"ncols": 2 if len(names) > 5 else 1}
    ax.legend(lines, labels, fontsize="small", **options)


def format_tick(value: float) -> str:
    """Format a tick value in at most about 7 characters, such as 2015, 25k or 1.5M."""
    for unit, suffix in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if max(unit, 1e4) <= abs(value) < 1e3 * unit and value % (unit / 100) == 0:
            return format_rounded(value / unit, 12) + suffix
    text = format_rounded(value, 12)
    return text.replace(",", "") if abs(value) < 1e4 else text


def set_number_ticks(axis: Any, max_count: int = 6) -> None:
    ticker = import_extra("matplotlib.ticker", "plot")
    axis.set_major_locator(ticker.MaxNLocator(max_count, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda value, _: format_tick(value))


def set_percent_ticks(axis: Any) -> None:
    set_number_ticks(axis)
    axis.set_major_formatter(lambda value, _: f"{format_rounded(100 * value)}%")


def add_bars(ax: Any, names: Sequence[str], values: np.ndarray, top: int) -> None:
    """Draw horizontal bars for the `top` non-zero values of largest magnitude."""
    largest = np.argsort(-np.abs(values), kind="stable")[:top]
    order = [index for index in largest[::-1] if values[index]]
    colors = ["C3" if values[index] < 0 else "C0" for index in order]
    ax.barh(range(len(order)), values[order], color=colors)
    ax.set_yticks(range(len(order)), [escape_label(names[index]) for index in order])
