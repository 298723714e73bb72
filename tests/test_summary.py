"""The summary of effects, parsed back and compared with the model."""

import re
from dataclasses import replace

import numpy as np
import pytest
from effect_models import (
    AGE,
    BINARY,
    INCOME,
    LATE,
    LATE_CODE,
    RAMP_TERMS,
    STEP_TERMS,
    attach_statistics,
    make_category_condition,
    make_loan_model,
    make_loan_rows,
    make_rule,
)
from random_models import DAY, FIRST_DAY, SCHEMA, TASKS, make_random_model, make_random_rows

from terseboost._inspection.effects import get_effects
from terseboost._inspection.layout import TextTable
from terseboost._model.survival import BaselineHazard
from terseboost._model.terms import Condition

X = make_loan_rows()


def get_tables(summary):
    return {b.title.partition(":")[0]: b for b in summary.blocks if isinstance(b, TextTable)}


def get_text(summary):
    return " ".join(str(summary).split())


def parse_whole_range(label):
    """Return the (first, last) whole numbers of a label."""
    numbers = [float(number) for number in re.findall(r"-?[\d.]+", label)]
    return -np.inf if "<=" in label else numbers[0], np.inf if ">=" in label else numbers[-1]


def look_up_effect(table, value):
    for label, cell, *_ in table.rows:
        effects = [float(text) for text in cell.split(" to ")]
        if isinstance(value, str):
            if value in label.split(", "):
                return effects[0]
        elif label == "missing" or np.isnan(value):
            if label == "missing" and np.isnan(value):
                return effects[0]
        elif value in (96, 98) or "code" in label:
            if label == f"{value:g} (code)":
                return effects[0]
        elif (ends := parse_whole_range(label))[0] <= value <= ends[1]:
            return effects[0] if len(effects) == 1 else np.interp(value, ends, effects)
    raise AssertionError(f"No row of {table.title} fits {value}.")


@pytest.mark.parametrize("positive_index", [0, 1])
def test_tables_reproduce_log_odds_of_positive_class(positive_index):
    terms = [*STEP_TERMS[:4], RAMP_TERMS[-2], make_rule(-0.7, STEP_TERMS[4].conditions[0])]
    outputs = replace(BINARY, positive_index=positive_index)
    estimator = attach_statistics(make_loan_model(terms, outputs), X)
    summary = estimator.summary(None)
    tables = get_tables(summary)
    start = float(re.search(r"start at (\S+),", get_text(summary))[1])
    totals = [
        start + sum(look_up_effect(table, row[name]) for name, table in tables.items())
        for row in X.to_dict("records")
    ]
    probabilities = estimator.predict_proba(X)[:, positive_index]
    np.testing.assert_allclose(totals, np.log(probabilities / (1 - probabilities)), atol=3e-3)
    assert f"log odds, of '{outputs.labels[positive_index]}' against" in get_text(summary)


def test_main_effect_includes_terms_that_offset_it():
    always = Condition(INCOME, 0)
    terms = make_rule(1, Condition(AGE, 50)), make_rule(-3, Condition(AGE, 50), always)
    table = get_tables(attach_statistics(make_loan_model(terms), X).summary())["age"]
    assert look_up_effect(table, 60) - look_up_effect(table, 40) == pytest.approx(-2, abs=0.011)


def test_ranges_are_possible_whole_and_signed():
    terms = (
        make_rule(6, Condition(LATE, 0, negated=True, ramp_end=3)),
        make_rule(1, Condition(INCOME, 0.5)),
    )
    estimator = attach_statistics(make_loan_model(terms), X.assign(income=X.age % 2))
    tables = get_tables(estimator.summary())
    labels = [row[0] for row in tables["late"].rows]
    assert labels == ["0 to 2", ">= 3", "96 (code)", "98 (code)", "missing"]
    assert tables["late"].rows[0][2] == "-2 per unit"
    assert [row[0] for row in tables["income"].rows] == ["0", "1"]
    assert "income = 1" in [term["description"] for term in estimator.terms()]


def test_threshold_between_whole_days_is_a_date():
    rows = make_random_rows(0)
    terms = (make_rule(1, Condition(5, FIRST_DAY + DAY / 2)),)
    model = replace(make_random_model(0, "log", ()), terms=terms)
    estimator = attach_statistics(model, rows.assign(day=rows.day.dt.floor("D")))
    labels = [row[0] for row in get_tables(estimator.summary())["day"].rows]
    assert labels == ["< 2020-09-15", ">= 2020-09-15", "missing"]


def test_special_values_are_named_and_listed_if_they_occurred():
    one_code, both_codes = (make_category_condition(LATE_CODE, *codes) for codes in [[0], [0, 1]])
    terms = [make_rule(1, c) for c in (one_code, both_codes, one_code._replace(negated=True))]
    estimator = attach_statistics(make_loan_model(terms), X[X.late != 98])
    descriptions = {term["description"] for term in estimator.terms()}
    assert descriptions == {"late = 96", "late in {96, 98}", "late != 96"}
    labels = [row[0] for row in get_tables(estimator.summary())["late"].rows]
    assert labels == ["present", "96 (code)", "missing"]


def test_pair_grid_has_the_values_of_the_effect():
    terms = [make_rule(2, Condition(AGE, 30, ramp_end=60), Condition(INCOME, 50))]
    estimator = attach_statistics(make_loan_model(terms), X)
    table = get_tables(estimator.summary())["age and income"]
    assert list(table.header) == ["age \\ income", "< 50", ">= 50"]
    assert [row[0] for row in table.rows] == ["<= 30", ">= 60"]
    corners = X[:4].assign(age=[30, 30, 60, 60], income=[49, 50, 49, 50])
    expected = get_effects(estimator).find([AGE, INCOME]).evaluate(corners)
    cells = [float(cell) for row in table.rows for cell in row[1:]]
    np.testing.assert_allclose(cells, expected, atol=0.005)


def test_long_curve_is_simplified_and_keeps_its_shape():
    terms = [make_rule(0.1 * np.sign(50 - age), Condition(AGE, age)) for age in range(20, 79)]
    estimator = attach_statistics(make_loan_model(terms), X)
    table = get_tables(estimator.summary())["age"]
    assert "simplified from 59 ranges" in table.title
    assert len(table.rows) <= 8
    actual = [look_up_effect(table, age) for age in X.age]
    np.testing.assert_allclose(actual, get_effects(estimator)[0].evaluate(X), atol=0.11)
    assert len(get_tables(estimator.summary(None))["age"].rows) == 59


def test_top_limits_effects_and_states_unexplained_share():
    estimator = attach_statistics(make_loan_model(), X)
    summary = estimator.summary(2)
    scores = estimator.predict(X)
    residuals = scores - sum(effect.evaluate(X) for effect in get_effects(estimator)[:2])
    share = float(re.search(r"2 strongest, below, leave (\S+)%", get_text(summary))[1])
    assert share == pytest.approx(100 * residuals.var() / scores.var(), abs=0.5)
    assert len(get_tables(summary)) == 2


def test_log_link_and_survival_show_multipliers():
    baseline = BaselineHazard(np.ones(1), np.ones(1))
    terms = [make_rule(np.log(2), Condition(AGE, 50))]
    for header, fields in (
        ("multiplier", {"link": "log"}),
        ("hazard ratio", {"baseline_hazard": baseline}),
    ):
        table = get_tables(attach_statistics(make_loan_model(terms, **fields), X).summary())["age"]
        young, old = (float(row[1].removeprefix("×")) for row in table.rows)
        assert table.header[1] == header
        assert old / young == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("task", TASKS)
def test_summary_fits_100_columns_and_escapes_names(task):
    names = ("<script>", "\x1b[31m", "a very long name " * 8, *SCHEMA.names[3:])
    model = make_random_model(0, task, ("rule", "product") * 4 + ("tree", "linear", "lookup"))
    rows = make_random_rows(0).set_axis(names, axis=1)
    estimator = attach_statistics(replace(model, schema=replace(SCHEMA, names=names)), rows)
    for summary in estimator.summary(), estimator.summary(None):
        assert max(map(len, str(summary).splitlines())) <= 100
        assert "\x1b" not in str(summary)
        assert "&lt;script&gt;" in summary._repr_html_()
        assert "<script>" not in summary._repr_html_()
