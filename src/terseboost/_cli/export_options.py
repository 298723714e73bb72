"""The options of every command that exports a model."""

import click

from .option_groups import make_option_group

_OPTIONS = (
    click.option(
        "--table", default="data", show_default=True, help="SQL: the table to select from."
    ),
    click.option(
        "--keep",
        multiple=True,
        metavar="COL",
        help="SQL: copy a column, such as an ID, to the result. Repeatable.",
    ),
    click.option(
        "--dialect",
        help="SQL: mysql (and MariaDB), spark, bigquery, snowflake or tsql. "
        "[default: SQLite, DuckDB and PostgreSQL]",
    ),
    click.option("--probabilities", is_flag=True, help="SQL: add a column for each class."),
    click.option(
        "--reasons",
        type=click.IntRange(min=0),
        default=0,
        show_default=True,
        metavar="N",
        help="SQL: add the N features that contribute most.",
    ),
    click.option(
        "--quote-names/--no-quote-names",
        default=True,
        show_default=True,
        help="SQL: quote identifiers. Disable for a table created without quotes.",
    ),
    click.option(
        "--prefix", help="C: a prefix for all symbols, so that several models can be linked."
    ),
    click.option(
        "--precision",
        type=click.Choice(["double", "float", "int"]),
        default="double",
        show_default=True,
        help="C: the type of all numbers; int is fixed point.",
    ),
)


add_export_options = make_option_group("export_options", _OPTIONS, dict)
