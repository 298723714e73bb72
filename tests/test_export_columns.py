"""Exports on every type that a column may have: the right value or an error."""

import datetime as dt
import runpy

import numpy as np
import pandas as pd
import pytest
import runners
from databases import (
    DATABASE_ERRORS,
    DUCKDB,
    MARIADB,
    MYSQL,
    POSTGRES,
    SERVERS,
    SQLITE,
    assert_same_scores,
    parametrize_databases,
)
from random_models import (
    ISO_TEXTS,
    make_category_regressor,
    make_identity_regressor,
    make_random_model,
    make_random_rows,
    make_rule_regressor,
    make_timestamp_case,
    wrap_in_estimator,
)

from terseboost import load
from terseboost._data.schema import Schema
from terseboost._model.terms import Condition

SET_LOS_ANGELES_TIME_ZONE = "SET TimeZone = 'America/Los_Angeles'"


@parametrize_databases
@pytest.mark.parametrize("sql_type", ["FLOAT4", "NUMERIC(9, 2)", "TEXT"])
def test_float4_decimal_and_text_columns_are_read_as_numbers(database, sql_type, tmp_path):
    X = pd.DataFrame({"x": [*np.arange(-12, 12) / 10, np.nan, 12345.67]})
    steps = [Condition(0, threshold) for threshold in (-0.3, 0.1, 0.7, 0.9, 12345.66)]
    model = make_rule_regressor(
        Schema(1, ("x",)),
        *steps,
        Condition(0, threshold=-0.5, missing=0.2, negated=False, ramp_end=1.0),
    )
    rows = X.astype(object).where(X.notna(), None)
    assert_same_scores(database.run_export(model, rows, tmp_path, {"x": sql_type}), model, X)


@pytest.mark.parametrize(
    ("database", "sql_type"),
    [(DUCKDB, "BOOLEAN"), (MARIADB, "BOOLEAN"), (POSTGRES, "SMALLINT"), (DUCKDB, "UTINYINT")],
)
def test_boolean_and_integer_columns_are_interchangeable(database, sql_type, tmp_path):
    X = pd.DataFrame({"number": [0, 1, 1], "flag": [1, 1, 0]})
    schema = Schema(2, ("number", "flag"), {1: "boolean"})
    model = make_rule_regressor(schema, Condition(0, 0.5), Condition(1, 0.5))
    assert_same_scores(
        database.run_export(model, X, tmp_path, dict.fromkeys(X, sql_type)), model, X
    )


@parametrize_databases
def test_all_text_columns_from_csv_match_scores(database, tmp_path):
    model = wrap_in_estimator(make_random_model(1, "softmax"))
    X = make_random_rows(1, 60)
    X.to_csv(tmp_path / "rows.csv", index=False)
    text = pd.read_csv(tmp_path / "rows.csv", dtype=object, keep_default_na=False)
    text[::2] = text[::2].replace({"": "NA", "True": "TRUE"})
    assert_same_scores(database.run_export(model, text, tmp_path), model, X)


@pytest.mark.parametrize("sql_type", ["TIMESTAMPTZ", "TIMESTAMP", "DATE"])
@pytest.mark.parametrize(
    ("database", "setting"),
    [
        (DUCKDB, SET_LOS_ANGELES_TIME_ZONE),
        (POSTGRES, SET_LOS_ANGELES_TIME_ZONE),
        (POSTGRES, "SET TimeZone = 'Asia/Kolkata'; SET DateStyle = 'German'"),
        (POSTGRES, f"{SET_LOS_ANGELES_TIME_ZONE}; SET DateStyle = 'Postgres, DMY'"),
        (MARIADB, "SET time_zone = '-08:00'"),
        (MYSQL, "SET time_zone = '-08:00'"),
    ],
)
def test_timestamp_scores_ignore_session_settings(database, setting, sql_type, tmp_path):
    model, X = make_timestamp_case()
    if sql_type != "TIMESTAMPTZ" or database.dialect == "mysql":
        X["x"] = X.x.dt.tz_localize(None).dt.floor("D" if sql_type == "DATE" else "us")
    before = []
    if database.dialect == "mysql":
        before = ["SET time_zone = '+00:00'"]
        mysql_types = {"TIMESTAMPTZ": "TIMESTAMP(6) NULL", "TIMESTAMP": "DATETIME(6)"}
        sql_type = mysql_types.get(sql_type, sql_type)
    actual = database.run_export(model, X, tmp_path, {"x": sql_type}, before, [setting])
    assert_same_scores(actual, model, X)


@parametrize_databases
def test_iso_text_with_utc_offset_matches_scores(database, tmp_path):
    model, X = make_timestamp_case()
    zones = ["America/Los_Angeles", "Asia/Kolkata", "UTC", "America/St_Johns"]
    texts = [t.tz_convert(zone).isoformat() for zone in zones for t in X.x.dropna()]
    text = pd.DataFrame({"x": [item.replace("+00:00", "Z") for item in texts]})
    actual = database.run_export(model, text, tmp_path)
    assert_same_scores(actual, model, pd.concat([X.dropna()] * len(zones)))


@pytest.mark.parametrize("database", [DUCKDB, POSTGRES, MARIADB, MYSQL])
def test_enum_column_may_lack_a_model_category(database, tmp_path):
    enum = "ENUM ('a', 'z')"
    X = pd.DataFrame({"x": ["a", "z", None]})
    sql_type, before = (
        (enum, []) if database.dialect == "mysql" else ("e", [f"CREATE TYPE e AS {enum}"])
    )
    actual = database.run_export(
        make_category_regressor(("a", "b")), X, tmp_path, {"x": sql_type}, before
    )
    assert actual.prediction.tolist() == [1, 0, 0]


FLOAT32_VALUES = tuple(np.float32([0.1, 0.7]).tolist())
DAYS = pd.to_datetime(["2020-01-01", "2020-02-29", "2021-01-01"])
CATEGORIES = {  # (categories, spellings, a column with both categories and another value)
    "spellings": (("Gold", "tin"), {"GOLD ": "Gold"}, ["GOLD ", "tin", "TIN"]),
    "integers as text": (("11", "7"), None, [11, 7, 1]),
    "integers as text, float column": (("11", "7"), None, [11.0, 7.0, 7.5]),
    "version string and integer": (("7", "v1.0"), None, ["7", "v1.0", "v1"]),
    "fractions from float32": (FLOAT32_VALUES, None, [0.1, 0.7, 0.3]),
    "booleans": ((False, True), None, pd.array([False, True, None])),
    "booleans read as text": (("False", "True"), None, pd.array([False, True, None])),
    "dates": (("2020-01-01T00:00:00.000000", "2020-02-29T00:00:00.000000"), None, DAYS),
    "dates read as text": (("2020-01-01", "2020-02-29"), None, DAYS),
    "long IDs": ((2**63 + 1, 2**63 + 2), None, [str(2**63 + k) for k in (1, 2, 3)]),
}


@pytest.mark.parametrize("runner", runners.ALL_RUNNERS)
@pytest.mark.parametrize("case", CATEGORIES)
def test_categories_match_across_column_types(case, runner, tmp_path):
    categories, spellings, column = CATEGORIES[case]
    scores, _ = runner(
        make_category_regressor(categories, spellings), pd.DataFrame({"x": column}), tmp_path
    )
    assert np.ravel(scores).tolist() == [1, 2, 0]


@pytest.mark.parametrize("runner", runners.ALL_RUNNERS)
def test_export_keeps_spellings_merged_by_cli(runner, run_cli, tmp_path):
    X = pd.DataFrame({"plan": ["Gold", "Gold", "gold", "GOLD ", "tin", "tin", "Tin", "lead"] * 20})
    X.assign(y=[4.5, 4.5, 4.5, 4.5, 2.5, 2.5, 2.5, 0] * 20).to_csv("rows.csv", index=False)
    run_cli("fit rows.csv --target y --method sparse --set alpha=0.0001 -o m.json")
    _, predictions = runner(load("m.json"), X[:8], tmp_path)
    assert np.ravel(predictions).round(1).tolist() == [4.5] * 4 + [2.5] * 3 + [0]


@parametrize_databases
@pytest.mark.parametrize("categories", [(0.1, 0.7), FLOAT32_VALUES])
def test_float_categories_in_single_precision(database, categories, tmp_path):
    X = pd.DataFrame({"x": [0.1, 0.7, 0.3]})
    actual = database.run_export(make_category_regressor(categories), X, tmp_path, {"x": "FLOAT4"})
    assert actual.prediction.tolist() == [1, 2, 0]


def read_literals(database, model, sql_type, literals, output_directory):
    """Return the predictions for a column x of `sql_type` that holds these SQL `literals`."""
    table = '`the "rows"`' if database.dialect == "mysql" else '"the ""rows"""'
    values = ", ".join(f"({index}, {literal})" for index, literal in enumerate(literals, 1))
    actual = database.run_export(
        model,
        pd.DataFrame({"x": [None]}),
        output_directory,
        {"x": sql_type},
        after=[f"INSERT INTO {table} VALUES {values}"],
    )
    return actual.prediction.tolist()[1:]


@pytest.mark.parametrize(
    ("database", "sql_type", "literals"),
    [
        *((database, "DECIMAL(10, 2)", ["0", "1"]) for database in SERVERS),
        *((database, "BIT(1)", ["b'0'", "b'1'"]) for database in (MARIADB, MYSQL)),
        (DUCKDB, "BOOLEAN", ["FALSE", "TRUE"]),
        (MYSQL, "ENUM('1', '0')", ["'0'", "'1'"]),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_flag_is_read_from_any_numeric_type(database, sql_type, literals, tmp_path):
    for kind in "number", "boolean":
        model = make_identity_regressor(kind)
        assert read_literals(database, model, sql_type, literals, tmp_path) == [0, 1]
    model = make_category_regressor(("0", "1"))
    assert read_literals(database, model, sql_type, literals, tmp_path) == [1, 2]


@parametrize_databases
def test_boolean_words_are_read(database, tmp_path):
    literals = ["'Y'", "'no'", "'t'", "'FALSE'", "'NA'", "''"]
    actual = read_literals(database, make_identity_regressor("boolean"), "TEXT", literals, tmp_path)
    assert actual == [1, 0, 1, 0, -1, -1]


@parametrize_databases
def test_integer_text_categories_match_decimal_column(database, tmp_path):
    model = make_category_regressor(("100", "7"))
    literals = ["100", "7", "7.5", "10"]
    assert read_literals(database, model, "DECIMAL(10, 2)", literals, tmp_path) == [1, 2, 0, 0]


@parametrize_databases
def test_iso_text_variants_give_the_same_instant(database, tmp_path):
    literals = [f"'{text}'" for text in [*ISO_TEXTS, "", "NaT"]]
    actual = read_literals(database, make_identity_regressor("date"), "TEXT", literals, tmp_path)
    assert actual == [*ISO_TEXTS.values(), -1, -1]


def test_duckdb_nanoseconds_are_truncated_in_any_session(tmp_path):
    texts = ["2020-12-31 23:59:59.999999999", "1969-03-14 09:30:00.123456789"]
    X = pd.DataFrame({"x": texts})
    model = make_identity_regressor("date")
    types = {"x": "TIMESTAMP_NS"}
    actual = DUCKDB.run_export(model, X, tmp_path, types, [SET_LOS_ANGELES_TIME_ZONE])
    assert actual.prediction.tolist() == model.predict(X.astype("M8[ns]")).tolist()


@pytest.mark.parametrize(
    ("database", "sql_type"),
    [
        (SQLITE, "TEXT COLLATE NOCASE"),
        (SQLITE, "TEXT COLLATE RTRIM"),
        (DUCKDB, "TEXT COLLATE NOCASE.NOACCENT"),
        (POSTGRES, 'TEXT COLLATE "POSIX"'),
        (MYSQL, "TEXT COLLATE utf8mb4_general_ci"),
    ],
)
def test_categories_ignore_column_collation(database, sql_type, tmp_path):
    model = make_category_regressor(("Gold", "gold"))
    literals = ["'Gold'", "'gold'", "'GOLD'", "'göld'", "'gold '"]
    assert read_literals(database, model, sql_type, literals, tmp_path) == [1, 2, 0, 0, 0]


@parametrize_databases
def test_doubles_outside_single_precision_are_read(database, tmp_path):
    literals = ["1e39", "-1e300", "1e-50"]
    model = make_identity_regressor("number")
    actual = read_literals(database, model, "DOUBLE PRECISION", literals, tmp_path)
    assert actual == pytest.approx(list(map(float, literals)), rel=1e-15, abs=0)


def test_sqlite_reads_infinity_from_text(tmp_path):
    model = make_rule_regressor(Schema(1, ("x",)), Condition(0, 1e300), Condition(0, -1e300))
    assert read_literals(SQLITE, model, "TEXT", ["'inf'", "'-Infinity'"], tmp_path) == [3, 0]


@pytest.mark.parametrize(
    ("database", "kind", "sql_type", "literal"),
    [
        *(
            (database, *case)
            for database in SERVERS
            for case in [
                ("number", "TEXT", "'1,234'"),
                ("number", "DATE", "'2020-01-02'"),
                ("boolean", "TEXT", "'oui'"),
                ("date", "BIGINT", "1600000000"),
                ("date", "TEXT", "'2020-01-02 03:04 PM'"),
            ]
        ),
        (SQLITE, "number", "BLOB", "x'0100000000000000'"),
        (MYSQL, "duration", "TIME", "'01:00:00'"),
        (MARIADB, "date", "TEXT", "'2020-13-45'"),
        (DUCKDB, "duration", "INTERVAL", "'1 hour'"),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_unreadable_value_is_an_error(database, kind, sql_type, literal, tmp_path):
    with pytest.raises(DATABASE_ERRORS, match="(?i)Not an? |overflow|conver|cast|invalid input"):
        read_literals(database, make_identity_regressor(kind), sql_type, [literal], tmp_path)


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("date", np.datetime64("2020-01-02T00:00:01.5", "ns"), 1_577_923_201.5),
        ("date", np.datetime64("1969-12-31", "D"), -86_400),
        ("date", np.datetime64("NaT", "ns"), -1),
        ("date", pd.Timestamp("1970-01-01 02:00:00.250000999+02:00"), 0.25),
        ("duration", np.timedelta64(1_500_000_000, "ns"), 1.5),
        ("duration", np.timedelta64(2, "h"), 7200),
        ("duration", dt.time(1, 30), 5400),
    ],
)
def test_python_reads_times_in_any_unit(kind, value, expected, tmp_path):
    make_identity_regressor(kind).export(tmp_path / "model.py")
    assert runpy.run_path(tmp_path / "model.py")["predict"]([value]) == expected
