"""Term descriptions and summaries, parsed back and compared with the model's scores."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose
from random_models import SCHEMA, TASKS, make_random_model, make_random_rows, wrap_in_estimator

from terseboost import AdaBoostMHClassifier, SparseBoostClassifier, TerseClassifier, load
from terseboost._data.schema import Outputs, Schema
from terseboost._model.link import Link
from terseboost._model.model import Model
from terseboost._model.terms import Condition, Term

NAMES = ("a", "b", "colour", "shop", "flag", "day")
COLOURS = ("c1", "c2", "c3", "c4", "c5")
SIMPLE_SCHEMA = replace(SCHEMA, names=NAMES, categories={2: COLOURS, 3: (7, 11, 13)})


def make_simple_rows(seed):
    X = make_random_rows(seed, 60).set_axis(NAMES, axis=1)
    return X.assign(colour=X.colour.map(dict(zip(SCHEMA.categories[2], COLOURS, strict=True))))


def parse_value(text, name):
    return pd.Timestamp(text) if name == "day" else eval(text.replace(",", ""))


def evaluate_predicate(text, row):
    """Parse one non-ramp condition from `text`, and evaluate it on `row`."""
    if text in ("always", "never"):
        return text == "always"
    name = re.search("|".join(rf"\b{name}\b" for name in NAMES), text)[0]
    if pd.isna(x := row[name]):
        return "missing" in text
    text = text.removeprefix("(").removesuffix(" or missing)")
    if match := re.fullmatch(r"\w+ is (\w+)", text):
        return {"present": True, "missing": False, "true": x, "false": not x}[match[1]]
    text = re.sub(r"(\d{4}-[\d :-]*\d)", r"pd.Timestamp('\1')", text).replace(" = ", " == ")
    return eval(text, {"pd": pd, name: x})


def evaluate_ramp(name, span, row):
    match = re.fullmatch(r"from (.*?) to (.*) \(missing counts as (.*)\)", span)
    first, last, imputed_value = (parse_value(part, name) for part in match.groups())
    return np.clip(
        ((imputed_value if pd.isna(row[name]) else row[name]) - first) / (last - first), 0, 1
    )


def evaluate_condition(text, row):
    match = re.fullmatch(r"(\w+) (?:rises|falls) (.*)", text)
    return evaluate_ramp(*match.groups(), row) if match else float(evaluate_predicate(text, row))


def evaluate_term(kind, text, row):
    start, _, condition_list = text.rpartition(" of: ")
    if start:
        return np.prod(
            [2 * evaluate_condition(part, row) - 1 for part in condition_list.split("; ")]
        )
    text = re.sub(
        r"^in full at first, then \S+ for each \S+ of (\w+), from (.*?) to (.*?) \(missing",
        r"\1 falls from \3 to \2 (missing",
        text,
    )
    text = re.sub(r"^\S+ for each \S+ of (\w+),", r"\1 rises", text.removeprefix("as "))
    activation = np.prod(
        [evaluate_condition(part, row) for part in re.split(" and |, where ", text)]
    )
    return 2 * activation - 1 if kind == "product" else activation


@pytest.mark.parametrize("seed", range(6))
def test_descriptions_reproduce_scores(seed):
    schema = replace(SIMPLE_SCHEMA, ordered=frozenset([2] * (seed % 2)))
    model = replace(
        make_random_model(seed, "binary", ["rule", "rule", "product"] * 8), schema=schema
    )
    estimator = wrap_in_estimator(model)
    X = make_simple_rows(seed)
    terms = estimator.terms()
    parsed_scores = [
        sum(
            term["effect"] * evaluate_term(term["kind"], term["description"], row) for term in terms
        )
        for row in X.to_dict("records")
    ]
    assert_allclose(model.intercept + parsed_scores, estimator.decision_function(X), atol=2e-3)


def make_charges_model(
    *conditions, weight=11_960.0, link="identity", missing_features=(), coverage=0.3
):
    schema = Schema(3, ("age", "bmi", "plan"), {2: "category"}, {2: ("a", "b", "c")})
    outputs = Outputs("regression", 1, np.zeros(0), ("charges",))
    term = Term("rule", conditions, np.array([[weight]]), coverage=coverage, importance=1)
    schema = replace(schema, features_with_missing=frozenset(missing_features))
    return wrap_in_estimator(Model(schema, outputs, np.zeros(1), (term,), Link(link)))


AGE = Condition(0, 18, ramp_end=64)
BMI = Condition(1, 22, 0.5, negated=True, ramp_end=30)
OLD = Condition(0, 30, missing=True)
YOUNG = Condition(0, 50, negated=True)


def make_plan_condition(*codes, negated=False):
    return Condition(2, categories=np.array(codes), negated=negated)


@pytest.mark.parametrize(
    "conditions, missing_features, expected",
    [
        ([AGE], [], "+260 for each unit of age, from 18 to 64"),
        (
            [make_plan_condition(0), AGE],
            [],
            "+260 for each unit of age, from 18 to 64, where plan = 'a'",
        ),
        (
            [BMI],
            [1],
            "in full at first, then -1,495 for each unit of bmi, from 22 to 30 "
            "(missing counts as 26)",
        ),
        ([AGE, BMI], [], "as age rises from 18 to 64 and bmi falls from 30 to 22"),
        ([Condition(0, 0.99999996, negated=True)], [], "age < 1"),
        ([Condition(0, 0.5991192779999999)], [], "age >= 0.599119"),
        (
            [Condition(0, 1.00000001), Condition(0, 1.00000002, negated=True)],
            [],
            "1.00000001 <= age < 1.00000002",
        ),
        ([OLD, YOUNG], [], "30 <= age < 50"),
        ([OLD, YOUNG], [0], "(30 <= age < 50 or missing)"),
        ([make_plan_condition(0, 1, 2)], [2], "plan is present"),
        ([make_plan_condition(0, 1, negated=True)], [], "plan = 'c'"),
        ([make_plan_condition(0, 1, negated=True)], [2], "(plan = 'c' or missing)"),
        ([Condition(0, 2015), Condition(1, 14060)], [], "age >= 2015 and bmi >= 14,060"),
    ],
)
def test_rule_description(conditions, missing_features, expected):
    assert (
        make_charges_model(*conditions, missing_features=missing_features).terms()[0]["description"]
        == expected
    )


def test_log_link_effects_are_multipliers():
    model = make_charges_model(OLD, make_plan_condition(0), weight=np.log(1.5), link="log")
    assert "×1.5 " in str(model.summary())
    assert model.terms()[0]["multiplier"] == pytest.approx(1.5)


@pytest.mark.parametrize("task", TASKS)
def test_summary_escapes_feature_names(task):
    model = make_random_model(0, task)
    names = ("<script>", "\x1b[31m", *SCHEMA.names[2:])
    terms = tuple(term._replace(importance=1.0) for term in model.terms)
    estimator = wrap_in_estimator(replace(model, schema=replace(SCHEMA, names=names), terms=terms))
    assert "strongest 11 of 22 terms, with 50%" in str(estimator.summary(11))
    assert "\x1b" not in str(estimator.summary(None))
    html = estimator.summary()._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


def test_notebook_repr_includes_summary_when_fitted(numeric_data):
    assert "A model of" not in TerseClassifier()._repr_mimebundle_()["text/html"]
    model = AdaBoostMHClassifier(n_estimators=3, early_stopping=False).fit(*numeric_data)
    assert model.summary()._repr_html_() in model._repr_mimebundle_()["text/html"]
    with sklearn.config_context(display="text"):
        assert list(model._repr_mimebundle_()) == ["text/plain"]


@pytest.mark.parametrize(
    "container", [np.array, sp.csr_array, lambda X: pd.DataFrame(X).astype({0: "O"})]
)
def test_schema_records_columns_with_missing_values(numeric_data, container, tmp_path):
    X = numeric_data[0].copy()
    y = numeric_data[1]
    X[0, 1] = X[5:40, 3] = np.nan
    model = SparseBoostClassifier(alpha=0.01).fit(container(X), y, np.arange(len(y)) > 0)
    model.save(tmp_path / "m.json")
    assert load(tmp_path / "m.json").model_.schema.features_with_missing == {3}
    assert "x1 (if missing" not in str(model.summary())
