"""The options of every command that reads a data file."""

from typing import Any

import click

from .option_groups import make_option_group

_OPTIONS = (
    click.option(
        "--encoding",
        default="utf-8",
        show_default=True,
        help="The text encoding, such as cp1252 or utf-16.",
    ),
    click.option("--separator", metavar="CHAR", help="The field separator. [default: detected]"),
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark. [default: detected]"
    ),
    click.option("--date-format", help="A date format, such as %d/%m/%Y. [default: detected]"),
    click.option("--sheet", help="The sheet of an xlsx file. [default: detected]"),
    click.option(
        "--zero-based/--one-based", default=None, help="The base of svmlight feature indices."
    ),
    click.option(
        "--header/--no-header", default=None, help="Whether the first row names the columns."
    ),
    click.option(
        "--missing",
        multiple=True,
        metavar="TEXT",
        help="Another marker of missing values, such as -999. Repeatable.",
    ),
    click.option(
        "--ignore-suffix",
        multiple=True,
        metavar="TEXT",
        help="A flag after numbers, such as p in 70.5 p. Repeatable.",
    ),
    click.option(
        "--percent-scale",
        type=click.Choice(["1", "100"]),
        help="The plain number that equals 100%, if only some values have a % sign.",
    ),
    click.option(
        "--min-year",
        type=click.IntRange(min=1, max=9900),
        metavar="YEAR",
        help="The earliest year that two digits can mean.",
    ),
)


def _build_read_options(**values: Any) -> Any:
    from .._io.options import ReadOptions  # a lazy import keeps --help fast

    return ReadOptions(**{name: value for name, value in values.items() if value != ()})


add_read_options = make_option_group("read_options", _OPTIONS, _build_read_options)
