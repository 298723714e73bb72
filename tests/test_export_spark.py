"""The SQL export on Spark. It is skipped without pyspark, which is too heavy for every run."""

import pandas as pd
import pytest
from databases import assert_same_scores, get_reason_columns, to_python_rows
from numpy.testing import assert_allclose, assert_array_equal
from random_models import (
    ISO_TEXTS,
    add_random_reference,
    make_category_regressor,
    make_derived_model,
    make_derived_rows,
    make_identity_regressor,
    make_random_model,
    make_random_rows,
    make_timestamp_case,
    wrap_in_estimator,
)

pyspark_sql = pytest.importorskip("pyspark.sql")
SQL_TYPES = ["float", "double", "string", "decimal(5, 1)", "boolean", "timestamp_ntz"]


@pytest.fixture(scope="module")
def run_in_spark(tmp_path_factory):
    """A function that casts the text of X to `sql_types`, and runs a model's query on it."""
    directory = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.ui.enabled": False,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.warehouse.dir": str(directory),
        "spark.sql.session.timeZone": "America/Los_Angeles",
    }
    spark = pyspark_sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()

    def run_query(model, X, sql_types, **options):
        rows = [
            [index, *(None if value is None else str(value) for value in row)]
            for index, row in enumerate(to_python_rows(X))
        ]
        table = spark.createDataFrame(rows, ["row", *X])
        for name, sql_type in zip(X, sql_types, strict=True):
            table = table.withColumn(name, table[name].cast(sql_type))
        table.createOrReplaceTempView("data")
        model.export(directory / "m.sql", keep="row", dialect="spark", **options)
        result = spark.sql((directory / "m.sql").read_text(encoding="utf-8"))
        return pd.DataFrame(sorted(result.collect()), columns=result.columns)

    yield run_query
    spark.stop()


def test_classifier_matches_with_probabilities_and_reasons(run_in_spark):
    model = add_random_reference(make_random_model(0, "softmax"))
    X = make_random_rows(0, 60)
    actual = run_in_spark(model, X, SQL_TYPES, reasons=2, probabilities=True)
    assert_same_scores(actual, model, X)
    assert_array_equal(actual.prediction, model.predict(X))
    assert_allclose(actual.filter(like="probability"), model.predict_proba(X), atol=1e-9)
    assert_array_equal(get_reason_columns(actual), model.reasons(X, 2).features)


@pytest.mark.parametrize(
    ("task", "sql_types"),
    [
        ("binary", [*SQL_TYPES, "double", "decimal(9, 2)", "timestamp", "double", "string"]),
        ("quantile", ["string"] * 11),
    ],
)
def test_derived_model_matches(run_in_spark, task, sql_types):
    model = wrap_in_estimator(make_derived_model(0, task))
    X = make_derived_rows(0, 60)
    actual = run_in_spark(model, X, sql_types)
    assert_same_scores(actual, model, X)
    assert_allclose(actual.filter(like="prediction").squeeze(), model.predict(X), atol=1e-9)


def test_timestamps_ignore_session_time_zone(run_in_spark):
    model, X = make_timestamp_case()
    assert_same_scores(run_in_spark(model, X, ["timestamp"]), model, X)


@pytest.mark.parametrize(
    ("kind", "sql_type", "expected"),
    [
        ("number", "boolean", {"false": 0, "true": 1}),
        ("number", "string", {"NA": -1, "NaN": -1, "1e39": 1e39}),
        ("boolean", "decimal(20, 10)", {"0": 0, "1": 1}),
        ("date", "date", {"1969-12-31": -86_400}),
        ("date", "string", {**ISO_TEXTS, "": -1}),
    ],
)
def test_column_type_is_read(run_in_spark, kind, sql_type, expected):
    X = pd.DataFrame({"x": list(expected)})
    actual = run_in_spark(make_identity_regressor(kind), X, [sql_type])
    assert actual.prediction.tolist() == list(expected.values())


@pytest.mark.parametrize(
    ("kind", "sql_type", "text"),
    [("duration", "interval day", "1"), ("date", "bigint", "1600000000")],
)
def test_unreadable_type_is_an_error(run_in_spark, kind, sql_type, text):
    with pytest.raises(Exception, match="Not an? .* in `x`"):
        run_in_spark(make_identity_regressor(kind), pd.DataFrame({"x": [text]}), [sql_type])


def test_categories_ignore_collation_and_variable_syntax(run_in_spark):
    X = pd.DataFrame({"x": ["${spark.app.id}", "b", "B"]})
    model = make_category_regressor(tuple(X.x[:2]))
    actual = run_in_spark(model, X, ["string collate UTF8_LCASE"])
    assert actual.prediction.tolist() == [1, 2, 0]
