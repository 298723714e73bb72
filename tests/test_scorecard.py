"""Scorecards: points against the model's own odds or risks."""

import csv
import sqlite3
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from effect_models import (
    AGE,
    BINARY,
    INCOME,
    STEP_TERMS,
    attach_statistics,
    make_loan_model,
    make_loan_rows,
    make_rule,
)
from numpy.testing import assert_allclose
from random_models import SCHEMA, make_random_model, make_random_rows, wrap_in_estimator

from terseboost._inspection.scorecard import Scorecard
from terseboost._model.survival import BaselineHazard
from terseboost._model.terms import Condition


def make_additive_classifier(seed):
    """Return a binary classifier whose terms are univariate and have no ramps."""
    model = make_random_model(seed, "binary", ["rule", "product"] * 20)
    terms = []
    for term in model.terms:
        non_ramps = [condition for condition in term.conditions if condition.ramp_end is None]
        conditions = tuple(
            condition for condition in non_ramps if condition.feature == non_ramps[0].feature
        )
        if conditions:
            terms.append(term._replace(conditions=conditions))
    return wrap_in_estimator(
        replace(model, terms=tuple(terms), link=model.link._replace(offset=0.3))
    )


@pytest.mark.parametrize("seed", range(4))
def test_points_match_log_odds_within_rounding_error(seed):
    model = make_additive_classifier(seed)
    X = make_random_rows(seed, 2000)
    favoured_class = seed % 2
    probabilities = model.predict_proba(X)
    scorecard = model.scorecard(500, 10, 15, favour=favoured_class or None)
    errors = scorecard.points(X) - (
        500
        + 15 * np.log2(probabilities[:, favoured_class] / probabilities[:, 1 - favoured_class] / 10)
    )
    assert scorecard.points(X).dtype.kind == "i"
    assert scorecard.rounding_error / 2 < np.abs(errors).max() <= scorecard.rounding_error + 1e-9
    assert scorecard.rounding_error <= (1 + model.size_.features) / 2


def test_records_reproduce_points():
    model = make_additive_classifier(0).model_
    terms = tuple(term for term in model.terms if term.conditions[0].feature < 2)
    scorecard = wrap_in_estimator(replace(model, terms=terms)).scorecard()
    X = make_random_rows(0)
    lines = pd.DataFrame(scorecard.records).fillna({"at_least": -np.inf, "below": np.inf})
    total = lines.points[0]
    for line in lines[1:].itertuples():
        x = X[line.feature]
        in_range = x.isna() if "missing" in line.range else (line.at_least <= x) & (x < line.below)
        total += line.points * in_range
    assert total.tolist() == scorecard.points(X).tolist()


def test_scorecard_rejects_unsupported_model_and_scale():
    with pytest.raises(ValueError, match="ramps=False"):
        wrap_in_estimator(make_random_model(0, "binary")).scorecard()
    with pytest.raises(ValueError, match="two classes"):
        wrap_in_estimator(make_random_model(0, "softmax")).scorecard()
    with pytest.raises(ValueError, match="base_odds must be a number above 0"):
        make_additive_classifier(0).scorecard(base_odds=0)


def test_scorecard_escapes_feature_names(tmp_path):
    schema = replace(SCHEMA, names=("=cmd()", "<b>", *SCHEMA.names[2:]))
    scorecard = wrap_in_estimator(
        replace(make_additive_classifier(0).model_, schema=schema)
    ).scorecard()
    scorecard.to_csv(tmp_path / "card.csv")
    with open(tmp_path / "card.csv", encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert [int(line["points"]) for line in lines] == [
        record["points"] for record in scorecard.records
    ]
    assert "'=cmd()" in [line["feature"] for line in lines]
    assert not any(line["range"].startswith(("=", "-")) for line in lines)
    assert "&lt;b&gt;" in scorecard._repr_html_()
    assert "<b>" not in scorecard._repr_html_()


@pytest.mark.parametrize("positive_index", [0, 1])
def test_points_cover_pairs_and_special_values_and_undo_class_weights(positive_index):
    X = make_loan_rows()
    outputs = replace(BINARY, positive_index=positive_index, class_weight_shift=1.5)
    estimator = attach_statistics(make_loan_model(STEP_TERMS, outputs), X)
    scorecard = estimator.scorecard()
    log_odds = (estimator.decision_function(X) - 1.5) * (-1 if positive_index else 1)
    expected = 600 + 20 * (log_odds - np.log(50)) / np.log(2)
    assert np.abs(scorecard.points(X) - expected).max() <= scorecard.rounding_error + 1e-9
    assert f"More points favour '{outputs.labels[1 - positive_index]}'" in str(scorecard)
    ranges = [record["range"] for record in scorecard.records]
    assert {"late = 96 (code)", "late = 0", "late >= 1", "age <= 49 and plan = 'a'"} <= set(ranges)


def test_feature_without_points_is_never_a_reason(tmp_path):
    X = make_loan_rows()
    terms = make_rule(1, Condition(AGE, 50)), make_rule(0.01, Condition(INCOME, 60))
    scorecard = attach_statistics(make_loan_model(terms, BINARY), X).scorecard()
    scorecard.export(tmp_path / "card.sql", reasons=2)
    connection = sqlite3.connect(":memory:")
    X.to_sql("data", connection)
    rows = pd.read_sql((tmp_path / "card.sql").read_text(encoding="utf-8"), connection)
    connection.close()
    assert rows.points.tolist() == scorecard.points(X).tolist()
    assert "income" not in str(scorecard)
    assert not rows.isin(["income"]).any(axis=None)
    assert (rows.reason_1 == "age").tolist() == (X.age >= 50).tolist()


def test_survival_points_imply_the_risks_of_the_model():
    X = make_loan_rows()
    baseline = BaselineHazard(np.array([1.0, 4, 9]), np.array([0.05, 0.2, 0.6]))
    estimator = attach_statistics(make_loan_model(STEP_TERMS, baseline_hazard=baseline), X)
    scorecard = Scorecard(estimator.model_, 600, 50, 10, None, times=[2, 9])
    cumulative_hazards = np.exp(estimator.predict(X))[:, None] * [0.05, 0.6]
    errors = 10 * np.log2(-np.log1p(-scorecard.risk(X)) / cumulative_hazards)
    assert np.abs(errors).max() <= scorecard.rounding_error + 1e-9 < 4
    assert scorecard.points(X).min() >= 0
    risks = pd.DataFrame(scorecard.risk_records).pivot(index="points", columns="time").risk
    interpolated = np.interp(scorecard.points(X), risks.index, risks[9.0])
    assert_allclose(interpolated, scorecard.risk(X)[:, 1], atol=0.01)
    assert "by time 9" in str(scorecard)
    for times in [], [-1], "soon":
        with pytest.raises(ValueError, match="times must be one or more numbers"):
            Scorecard(estimator.model_, 600, 50, 10, None, times)
