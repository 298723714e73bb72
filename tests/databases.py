"""Real databases, which run an exported query on a frame's rows."""

import contextlib
import os
import sqlite3
from collections.abc import Callable
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pymysql
import pytest
from numpy.testing import assert_allclose

TABLE = 'the "rows"'
_SQL_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP"}


def require_tool(is_available, tool_name):
    """Skip the test if a tool is unavailable. Fail instead in CI, which must have all tools."""
    if is_available:
        return
    if os.environ.get("TERSEBOOST_ALL_TOOLS"):
        pytest.fail(f"needs {tool_name}")
    pytest.skip(f"needs {tool_name}")


def to_python_rows(X):
    """Return the rows of X as lists of Python values, with None for missing values."""
    values = X.astype(object).where(X.notna(), None).to_numpy().tolist()
    return [
        [v.to_pydatetime() if isinstance(v, pd.Timestamp) else v for v in row] for row in values
    ]


def _get_server_address(variable):
    require_tool(address := os.environ.get(variable), f"a server in {variable}")
    return address


def _connect_to_mysql(variable):
    connection = pymysql.connect(unix_socket=_get_server_address(variable), user="root")
    name = "terseboost_tests" + os.environ.get("PYTEST_XDIST_WORKER", "")
    connection.query(f"DROP DATABASE IF EXISTS {name}")
    connection.query(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
    connection.select_db(name)
    return connection


class Database(NamedTuple):
    name: str
    connect: Callable
    placeholder: str = "?"
    dialect: str | None = None

    def _to_stored_value(self, value, row_index, dtype_kind):
        if hasattr(value, "isoformat") and (self.name == "sqlite" or getattr(value, "tzinfo", 0)):
            return value.isoformat()
        may_be_nan = self.name in ("duckdb", "postgres") and dtype_kind == "f"
        if value is None and may_be_nan and row_index % 2:
            return np.nan
        return value

    def run_export(self, model, X, output_directory, types=(), before=(), after=(), **options):
        """Store X, with these SQL `types` by name, and return the query's result as a frame.

        The statements `before` and `after` run before and after X is inserted.
        """
        path = output_directory / "model.sql"
        is_mysql = self.dialect == "mysql"
        model.export(path, table=TABLE, keep="row", dialect=self.dialect, **options)
        quote = "`" if is_mysql else '"'
        default_types = _SQL_TYPES | ({"M": "DATETIME(6)"} if is_mysql else {})
        table, *names = (quote + n.replace(quote, 2 * quote) + quote for n in [TABLE, "row", *X])
        zoned_type = "TEXT" if is_mysql else "TIMESTAMPTZ"  # MySQL's TIMESTAMP starts in 1970
        types = dict.fromkeys(X.select_dtypes("datetimetz"), zoned_type) | dict(types)
        types = [types.get(name) or default_types.get(X[name].dtype.kind, "TEXT") for name in X]
        columns = ", ".join(map(" ".join, zip(names, ["INTEGER", *types], strict=True)))
        kinds = [dtype.kind for dtype in X.dtypes]
        values = [
            value
            for row_index, row in enumerate(to_python_rows(X))
            for value in [
                row_index,
                *(self._to_stored_value(v, row_index, k) for v, k in zip(row, kinds, strict=True)),
            ]
        ]
        placeholders = ", ".join([f"({', '.join([self.placeholder] * len(names))})"] * len(X))
        with contextlib.closing(self.connect()) as connection:  # which commits nothing
            cursor = connection.cursor()
            for statement in *before, f"CREATE TABLE {table} ({columns})":
                cursor.execute(statement)
            cursor.execute(f"INSERT INTO {table} VALUES {placeholders}", values)
            for statement in *after, path.read_text(encoding="utf-8"):
                cursor.execute(statement)
            names = [column[0] for column in cursor.description]
            return pd.DataFrame(sorted(cursor.fetchall()), columns=names)


SQLITE = Database("sqlite", lambda: sqlite3.connect(":memory:"))
DUCKDB = Database("duckdb", duckdb.connect)
POSTGRES = Database(
    "postgres",
    lambda: psycopg.connect(_get_server_address("TERSEBOOST_POSTGRES"), options="-c jit=off"),
    "%s",
)
MARIADB = Database("mariadb", lambda: _connect_to_mysql("TERSEBOOST_MARIADB"), "%s", "mysql")
MYSQL = Database("mysql", lambda: _connect_to_mysql("TERSEBOOST_MYSQL"), "%s", "mysql")
SERVERS = [SQLITE, DUCKDB, POSTGRES, MARIADB, MYSQL]
DATABASE_ERRORS = (sqlite3.Error, duckdb.Error, psycopg.Error, pymysql.Error)
parametrize_databases = pytest.mark.parametrize(
    "database", SERVERS, ids=lambda database: database.name
)


def assert_same_scores(actual, model, X):
    assert_allclose(actual.filter(like="score_"), model._compute_scores(X), rtol=0, atol=1e-9)


def get_reason_columns(actual):
    return actual.filter(like="reason_").astype(object).where(pd.notna, None)
