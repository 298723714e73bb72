"""The dialects that need sqlglot, and choosing a dialect by name."""

import re
from typing import Any

from ..._data.schema import Category
from ..._extras import import_extra
from ..options import ExportOptions
from .dialects import FENCE, PLACEHOLDER_PUNCTUATION, PortableDialect, Steps, reject_nul

_PORTABLE_DIALECTS = (None, "duckdb", "postgres", "sqlite")
_NUMERAL_PATTERN = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"


class _SqlglotDialect(PortableDialect):
    """A dialect that uses sqlglot for quoting and types, and has regular expressions."""

    fence = ""

    def __init__(self, options: ExportOptions) -> None:
        super().__init__(options)
        self._exp = import_extra("sqlglot.expressions", "sql")
        self._generator = (
            import_extra("sqlglot", "sql").Dialect.get_or_raise(options.dialect).generator()
        )

    def _generate_sql(self, node: Any) -> str:
        return str(self._generator.generate(node))

    def quote_identifier(self, name: str) -> str:
        return self._generate_sql(self._exp.to_identifier(reject_nul(name), quoted=True))

    def quote_string(self, text: str) -> str:
        return self._generate_sql(self._exp.Literal.string(reject_nul(text)))

    def cast(self, expression: str, to: str) -> str:
        return self._generate_sql(
            self._exp.Cast(this=self._exp.var(expression), to=self._exp.DataType.build(to))
        )

    def _concatenate(self, left: str, right: str) -> str:
        return f"CONCAT({left}, {right})"

    def _raise_error(self, message: str) -> str:
        return self.cast_to_double(message)

    def _has_content(self, text: str) -> str:
        return f"REGEXP_INSTR({text}, '[^{PLACEHOLDER_PUNCTUATION}a-zA-Z]') > 0"

    def _is_numeral(self, text: str) -> str:
        return f"REGEXP_INSTR({text}, '{_NUMERAL_PATTERN}') > 0"

    def _extract_zone(self, time: str) -> str:
        return f"REGEXP_REPLACE({time}, '^[0-9:. ]+', '')"


class _MySQL(_SqlglotDialect):
    fence = FENCE

    def _raise_error(self, message: str) -> str:
        """A cast only warns, but an overflow is an error that quotes the expression."""
        return f"EXP(1000 + LENGTH({message}))"

    def cast_to_text(self, column: str) -> str:
        """The text of a BIT is its bytes, but COALESCE makes it a number."""
        return (
            f"IF(CHARSET(CONCAT({column})) = 'binary', CAST(COALESCE({column}) AS CHAR), "
            f"CAST({column} AS CHAR))"
        )

    def read_category(self, column: str) -> str:
        text = f"IF(CHARSET(CONCAT({column})) = 'binary', CAST(COALESCE({column}) AS BINARY), "
        return f"{text}CAST(CONVERT({column} USING utf8mb4) AS BINARY))"

    def read_number(self, column: str) -> str:
        """Use a FLOAT's text if its six digits are enough. COALESCE makes an ENUM its text."""
        text = self.cast_to_text(column)
        value = f"CAST(COALESCE({column}) AS DOUBLE)"
        return (
            f"CASE WHEN NOT {self._is_numeral(text)}\n      THEN {self._read_non_numeral(column)}\n"
            f"    WHEN ABS({value}) > 3.4e38 THEN {value}\n"
            f"    WHEN CAST({text} AS FLOAT) = {value} THEN CAST({text} AS DOUBLE)\n"
            f"    ELSE {value} END"
        )

    def _split_timestamp(self, column: str) -> tuple[str, str]:
        """A TIMESTAMP prints in the session's zone, and only information_schema identifies it."""
        *database, table = map(self.quote_string, self._options.table.split("."))
        column_name = self.quote_string(
            column.removeprefix("source.").strip("`").replace("``", "`")
        )
        is_zoned = (
            "EXISTS (SELECT 1 FROM information_schema.columns WHERE data_type = 'timestamp' AND "
            f"table_schema = {database[-1] if database else 'DATABASE()'} AND table_name = {table} "
            f"AND column_name = {column_name})"
        )
        text = f"TRIM(CAST({column} AS CHAR))"
        microseconds = f"CAST(NULLIF(UNIX_TIMESTAMP({column}), 0) * 1000000 AS DOUBLE)"
        return (
            f"CASE WHEN {is_zoned}\n    THEN {microseconds} END",
            f"CASE WHEN {is_zoned}\n    OR {text} LIKE '0000-00-00%' THEN '' ELSE {text} END",
        )

    def _count_epoch_days(self, text: str) -> str:
        return f"DATEDIFF(SUBSTR({text}, 1, 10), '1970-01-01')"

    def _extract_zone(self, time: str) -> str:
        return f"CAST({super()._extract_zone(time)} AS CHAR)"


class _Spark(_SqlglotDialect):
    def quote_string(self, text: str) -> str:
        return super().quote_string(text).replace("${", r"\u0024{")  # no variable substitution

    def format_comment(self, line: str) -> str:
        return super().format_comment(line.replace("${", r"\u0024{"))

    def _raise_error(self, message: str) -> str:
        return self.cast_to_double(f"RAISE_ERROR({message})")

    def read_category(self, column: str) -> str:
        """The cast gives the default collation, which is binary."""
        return self.cast_to_text(column)

    def read_number(self, column: str) -> str:
        value = f"TRY_CAST({self.cast_to_text(column)} AS DOUBLE)"
        return f"NANVL(COALESCE({value},\n    {self._read_non_numeral(column)}), NULL)"

    def _split_timestamp(self, column: str) -> tuple[str, str]:
        is_zoned = f"TYPEOF({column}) = 'timestamp'"
        microseconds = self.cast_to_double(f"UNIX_MICROS(CAST({column} AS TIMESTAMP))")
        return (
            f"CASE WHEN {is_zoned} THEN {microseconds} END",
            f"CASE WHEN {is_zoned} THEN '' ELSE TRIM({self.cast_to_text(column)}) END",
        )

    def _count_epoch_days(self, text: str) -> str:
        return f"UNIX_DATE(TRY_CAST(SUBSTR({text}, 1, 10) AS DATE))"


class _BigQuery(_SqlglotDialect):
    def sanitize_alias(self, name: str) -> str:
        return re.sub(r"[^\w &%=+:'<>#|-]", "_", name)

    def read_category(self, column: str) -> str:
        return f"COLLATE({self.cast_to_text(column)}, '')"

    def read_number(self, column: str) -> str:
        value = f"SAFE_CAST({column} AS FLOAT64)"
        return (
            f"IF(IS_NAN({value}), NULL, COALESCE({value},\n    {self._read_non_numeral(column)}))"
        )

    def _split_timestamp(self, column: str) -> tuple[str, str]:
        """Every date type is cast to ISO text, and a TIMESTAMP to UTC with its offset."""
        return self.cast_to_double("NULL"), f"TRIM({self.cast_to_text(column)})"

    def _count_epoch_days(self, text: str) -> str:
        return f"UNIX_DATE(SAFE_CAST(SUBSTR({text}, 1, 10) AS DATE))"


class _Snowflake(_SqlglotDialect):
    def read_category(self, column: str) -> str:
        return f"COLLATE({self.cast_to_text(column)}, '')"

    def read_number(self, column: str) -> str:
        return f"NULLIF(CAST({column} AS DOUBLE), CAST('NaN' AS DOUBLE))"

    def _split_timestamp(self, column: str) -> tuple[str, str]:
        """The text of a date type depends on the session, and a DATE has no EPOCH_MICROSECOND."""
        type_name = f"TYPEOF(TO_VARIANT({column}))"
        microseconds = (
            f"CASE WHEN {type_name} IN ('DATE', 'TIMESTAMP_NTZ')\n"
            f"    THEN DATE_PART(EPOCH_MICROSECOND, CAST({column} AS TIMESTAMP_NTZ))\n"
            f"    WHEN {type_name} IN ('TIMESTAMP_LTZ', 'TIMESTAMP_TZ')\n"
            f"    THEN DATE_PART(EPOCH_MICROSECOND, CAST({column} AS TIMESTAMP_TZ)) END"
        )
        is_typed = f"{type_name} = 'DATE' OR {type_name} LIKE 'TIMESTAMP%'"
        return (
            self.cast_to_double(microseconds),
            f"CASE WHEN {is_typed} THEN '' ELSE TRIM({self.cast_to_text(column)}) END",
        )

    def _count_epoch_days(self, text: str) -> str:
        return f"DATE_PART(EPOCH_SECOND, TRY_TO_DATE(SUBSTR({text}, 1, 10))) / 86400"


class _SQLServer(_SqlglotDialect):
    """It has no regular expressions, and casts empty text to 0 or to the year 1900."""

    def quote_string(self, text: str) -> str:
        return "N" + super().quote_string(text)

    def format_label(self, value: Category) -> str:
        return super().format_label(int(value) if isinstance(value, bool) else value)

    def _has_content(self, text: str) -> str:
        return f"{text} LIKE '%[^{PLACEHOLDER_PUNCTUATION}a-zA-Z]%'"

    def _is_numeral(self, text: str) -> str:
        return f"{text} LIKE '%[0-9]%' AND TRY_CAST({text} AS FLOAT) IS NOT NULL"

    def read_category(self, column: str) -> str:
        return f"CAST({column} AS NVARCHAR(4000)) COLLATE Latin1_General_BIN2"

    def read_number(self, column: str) -> str:
        is_numeral = self._is_numeral(self.cast_to_text(column))
        return (
            f"CASE WHEN {is_numeral} THEN CAST({column} AS FLOAT)\n"
            f"    ELSE {self._read_non_numeral(column)} END"
        )

    def read_timestamp(self, column: str, name: str, time: str, zone: str) -> Steps:
        seconds = f"DATEDIFF_BIG(MICROSECOND, '1970-01-01', CAST({column} AS DATETIMEOFFSET)) / 1e6"
        return [
            {name: f"CASE WHEN {self._has_content(self.cast_to_text(column))} THEN {seconds} END"}
        ]


_SQLGLOT_DIALECTS = {
    "bigquery": _BigQuery, "mysql": _MySQL, "snowflake": _Snowflake, "spark": _Spark,
    "tsql": _SQLServer,
}  # fmt: skip


def create_dialect(options: ExportOptions) -> PortableDialect:
    """Return the dialect that `options.dialect` names."""
    if options.dialect in _PORTABLE_DIALECTS:
        return PortableDialect(options)
    if options.dialect not in _SQLGLOT_DIALECTS:
        names = ", ".join(sorted([*_SQLGLOT_DIALECTS, *filter(None, _PORTABLE_DIALECTS)]))
        raise ValueError(
            f"dialect must be one of {names}, but it is {options.dialect!r}. MariaDB takes mysql, "
            "and SQL Server tsql."
        )
    return _SQLGLOT_DIALECTS[options.dialect](options)
