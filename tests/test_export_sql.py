"""The SQL export's text, results and options."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlglot
from databases import (
    DUCKDB,
    POSTGRES,
    SQLITE,
    assert_same_scores,
    get_reason_columns,
    parametrize_databases,
)
from numpy.testing import assert_allclose, assert_array_equal
from random_models import (
    DERIVED_SCHEMA,
    SCHEMA,
    add_random_reference,
    make_category_regressor,
    make_derived_model,
    make_derived_rows,
    make_random_model,
    make_random_rows,
    make_rule_regressor,
    wrap_in_estimator,
)

from terseboost import AdaBoostMHClassifier, load
from terseboost._data.schema import Notation, Outputs, Schema
from terseboost._inspection.scorecard import Scorecard
from terseboost._model.link import Link
from terseboost._model.model import Model
from terseboost._model.terms import Condition, Term


def test_query_text_has_one_readable_line_per_term(tmp_path):
    schema = Schema(
        n_features=3,
        names=("Age", "plan", "odds_1"),
        kinds={1: "category"},
        categories={1: ("basic", "gold")},
    )
    conditions = [
        Condition(0, threshold=44.752, missing=True, negated=True),
        Condition(1, categories=np.array([1])),
        Condition(2, threshold=0.4, missing=0.5, negated=False, ramp_end=0.7),
    ]
    path = tmp_path / "model.sql"
    make_rule_regressor(schema, *conditions).export(path)
    lines = path.read_text().splitlines()
    assert '  + CASE WHEN "Age" < 44.752 THEN 1 ELSE CAST(0 AS FLOAT8) END' in lines
    assert "  + CASE WHEN \"plan\" IN ('gold') THEN 2 ELSE CAST(0 AS FLOAT8) END" in lines
    assert (
        '>= 0.7 THEN 1 ELSE COALESCE(("odds_1_v2" - 0.4) / 0.3, 0.5) END AS score_0'
        in path.read_text()
    )


def test_unquoted_names_match_case_folded_table(tmp_path):
    model = make_rule_regressor(Schema(2, ("Age", "Order"), {}), Condition(0, 30), Condition(1, 5))
    path = tmp_path / "m.sql"
    model.export(path, table="People", keep="Age", quote_names=False)
    with POSTGRES.connect() as connection:
        connection.execute('CREATE TEMPORARY TABLE People AS SELECT 40 AS Age, 9 AS "order"')
        assert connection.execute(path.read_text()).fetchall() == [(40, 3, 3)]


def test_sqlite_supports_1100_classes(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": [0.0, 1, 2, 3]})
    terms = tuple(Term("rule", (Condition(0, t),), rng.normal(size=(1, 1100))) for t in (1, 2, 3))
    outputs = Outputs("multiclass", 1100, np.arange(1100))
    model = wrap_in_estimator(
        Model(
            schema=Schema(1, ("x",)),
            outputs=outputs,
            intercept=np.zeros(1100),
            terms=terms,
            link=Link("softmax"),
        )
    )
    assert_array_equal(SQLITE.run_export(model, X, tmp_path).prediction, model.predict(X))
    with pytest.raises(ValueError, match="columns at once"):
        model.export(tmp_path / "model.sql", probabilities=True)


@parametrize_databases
@pytest.mark.parametrize("task", ["binary", "softmax", "one_vs_rest"])
def test_probabilities_of_extreme_scores(database, task, tmp_path):
    model = make_random_model(0, task)
    X = make_random_rows(0, 9)
    model = wrap_in_estimator(replace(model, intercept=model.intercept * 3000 - 2000))
    actual = database.run_export(model, X, tmp_path, probabilities=True).filter(like="probability")
    assert_allclose(actual, model.predict_proba(X), atol=1e-9)


@parametrize_databases
@pytest.mark.parametrize("task", ["binary", "softmax", "multilabel", "quantile"])
def test_sql_reasons_match_estimator(database, task, tmp_path):
    model = add_random_reference(make_random_model(2, task))
    X = make_random_rows(2, 40)
    actual = database.run_export(model, X, tmp_path, reasons=7)
    assert_array_equal(get_reason_columns(actual), model.reasons(X, 7).features)
    assert_same_scores(actual, model, X)


@parametrize_databases
def test_reasons_are_by_input_and_toward_positive_class(database, tmp_path):
    model = add_random_reference(make_derived_model(0, "binary"))
    X = make_derived_rows(0, 30)
    stored = X.drop(columns="unused")
    stored.loc[0, "log exposure"] = np.nan
    actual = database.run_export(model, stored, tmp_path, reasons=3, probabilities=True)
    assert_array_equal(get_reason_columns(actual)[1:], model.reasons(X[1:], 3).features)
    assert actual.iloc[0, 1:].isna().all()  # the offset is missing


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_warehouse_query_matches_after_translation_to_duckdb(dialect, tmp_path):
    model = wrap_in_estimator(make_derived_model(1, "binary"))
    X = make_derived_rows(1, 30)
    model.export(tmp_path / "m.sql", dialect=dialect, keep="position")
    query = sqlglot.parse_one((tmp_path / "m.sql").read_text(encoding="utf-8"), dialect)
    for node in list(query.find_all(sqlglot.exp.Collate)):
        node.replace(node.this)  # DuckDB has no empty collation
    data = X.assign(position=range(len(X)), due=X["due"].dt.strftime("%Y-%m-%dT%H:%M:%S%z"))
    with DUCKDB.connect() as connection:
        connection.register("data", data)
        actual = connection.sql(query.sql("duckdb")).df().sort_values("position")
    assert_same_scores(actual, model, X)


def test_bigquery_aliases_have_only_supported_characters(tmp_path):
    model = make_derived_model(0, "quantile")
    outputs = replace(model.outputs, names=("y q0.1", "y q0.5", "y q0.9"))
    wrap_in_estimator(replace(model, outputs=outputs)).export(
        tmp_path / "m.sql", dialect="bigquery"
    )
    query = sqlglot.parse_one((tmp_path / "m.sql").read_text(encoding="utf-8"), "bigquery")
    aliases = {node.alias for node in query.find_all(sqlglot.exp.Alias)}
    assert {"prediction_y q0_1", "debt _ income"} <= aliases
    assert not re.search(r'[!"$()*,./;?@[\\\]^`{}~]', "".join(aliases))


def test_derived_features_of_long_names_stay_distinct(tmp_path):
    names = list(DERIVED_SCHEMA.names)
    names[6] = "debt " * 12 + "x"  # PostgreSQL would truncate its ratio and its difference alike
    model = make_derived_model(0, "identity")
    model = wrap_in_estimator(replace(model, schema=replace(model.schema, names=tuple(names))))
    X = make_derived_rows(0, 20).set_axis(names, axis=1)
    assert_same_scores(POSTGRES.run_export(model, X, tmp_path), model, X)


def test_reasons_for_version_1_model_raise(tmp_path):
    model = load(Path(__file__).parent / "saved" / "0.2.0" / "terse-binary.json")
    with pytest.raises(ValueError, match="version 1.*without reasons"):
        model.export(tmp_path / "model.sql", reasons=1)


@parametrize_databases
def test_scorecard_query_matches_points_and_reasons(database, mixed_data, tmp_path):
    X, y = mixed_data
    model = AdaBoostMHClassifier(n_estimators=15, n_factors=1).fit(X, y == "c")
    scorecard = Scorecard(model.model_, 600, 50, 20, None)
    actual = database.run_export(scorecard, X[:50], tmp_path, reasons=2)
    assert list(actual) == ["row", "points", "reason_1", "reason_2"]
    assert_array_equal(actual.points, scorecard.points(X[:50]), strict=True)
    assert_array_equal(get_reason_columns(actual), model.reasons(X[:50], 2).features)


@pytest.mark.parametrize("task", ["binary", "survival"])
def test_scorecard_query_supports_derived_features(task, tmp_path):
    model = make_derived_model(0, task)
    terms = tuple(
        term
        for term in model.terms
        if len(term.conditions) == 1 and term.conditions[0].ramp_end is None
    )
    model = add_random_reference(replace(model, terms=terms, offset_feature=None))
    scorecard = Scorecard(model.model_, 600, 50, 20, None)
    X = make_derived_rows(0, 30)
    actual = SQLITE.run_export(scorecard, X, tmp_path, reasons=2)
    assert_array_equal(actual.points, scorecard.points(X))
    assert_array_equal(get_reason_columns(actual), model.reasons(X, 2).features)
    header = "-- Higher points favour the class 1.\n" if task == "binary" else "WITH"
    assert (tmp_path / "model.sql").read_text(encoding="utf-8").startswith(header)


@pytest.mark.parametrize("dialect", ["bigquery", "mysql", "snowflake", "spark", "tsql"])
def test_dialect_parses_and_escapes_names(dialect, tmp_path):
    model = add_random_reference(make_derived_model(0, "softmax"))
    path = tmp_path / "m.sql"
    model.export(path, dialect=dialect, probabilities=True, reasons=1)
    (query,) = sqlglot.parse(path.read_text(encoding="utf-8"), dialect)
    texts = {item.name for item in query.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
    assert texts >= {*SCHEMA.categories[2][:4], SCHEMA.names[2]}
    columns = {item.name for item in query.find_all(sqlglot.exp.Column) if item.table == "source"}
    assert SCHEMA.names[2] in columns <= {*DERIVED_SCHEMA.names} - {"unused"}


def test_only_non_portable_dialects_require_sqlglot(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    model = make_category_regressor(("a", "b"))
    model.export(tmp_path / "model.sql", dialect="postgres")
    with pytest.raises(ImportError, match="sql extra"):
        model.export(tmp_path / "model.sql", dialect="mysql")


def test_unsupported_notation_warns(tmp_path):
    model = make_rule_regressor(Schema(1, notation=Notation(decimal=",")), Condition(0, 1.5))
    with pytest.warns(UserWarning, match="decimal commas"):
        model.export(tmp_path / "model.sql")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.sql", {"dialect": "mariadb"}, "MariaDB takes mysql"),
        ("m.sql", {"probabilities": True}, "no probabilities"),
        ("m.sql", {"reasons": -1}, "non-negative integer"),
        ("m.sql", {"prefix": "a"}, "C only"),
        ("m.py", {"reasons": 2}, "SQL only"),
        ("m.c", {"prefix": "a-b"}, "letters, digits"),
        ("m.c", {"precision": "half"}, "'double', 'float' or 'int'"),
    ],
)
def test_invalid_options_raise(name, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        make_category_regressor(("a", "b")).export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_cli_export_options_match_python_api(run_cli, clean_frame):
    run_cli("fit clean.csv --target label --method adaboost -o m.json")
    sql_options = "--dialect mysql --probabilities --reasons 2 --no-quote-names --keep id"
    load("m.json").export("m.sql", None, "data", ["id"], "mysql", True, 2, quote_names=False)
    assert run_cli(f"export m.json --to sql {sql_options}").out == Path("m.sql").read_text(
        encoding="utf-8"
    )
    run_cli("export m.json -o m.c --prefix a --precision float")
    assert "int a_predict_class(const float *x);" in Path("m.h").read_text()
