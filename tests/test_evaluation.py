"""Evaluation by positive class and by segment, and of rates, offsets and survival models."""

import json
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from random_models import wrap_in_estimator
from scipy import special, stats
from sklearn import metrics

from terseboost._data.schema import Outputs, Schema
from terseboost._inspection.evaluation import evaluate_estimator
from terseboost._inspection.layout import render_text
from terseboost._inspection.metric_formatting import build_metric_tables, format_metric_lines
from terseboost._model.link import Link
from terseboost._model.model import Model
from terseboost._model.survival import BaselineHazard
from terseboost._model.terms import Condition, Term

ROW_COUNT = 300
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.uniform(-2, 2, ROW_COUNT), "tariff": RNG.normal(0, 0.5, ROW_COUNT)})
WEIGHTS = RNG.uniform(0.1, 2, ROW_COUNT)
REGIONS = RNG.choice(np.array(["north", "south", None], object), ROW_COUNT)
LABELS = np.where(RNG.random(ROW_COUNT) < special.expit(X.x), "Stayed", "Churned")
RATES = RNG.poisson(np.exp(X.x / 2 + X.tariff) * WEIGHTS) / WEIGHTS
RAMP = Term("rule", (Condition(0, -1.5, ramp_end=1.5),), np.array([[2.0]]))
RATE_MODEL = Model(
    schema=Schema(2, ("x", "tariff")),
    outputs=Outputs("regression", 1, np.zeros(0)),
    intercept=np.array([-1.0]),
    terms=(RAMP,),
    link=Link("log"),
)
CHURN_MODEL = replace(
    RATE_MODEL,
    outputs=Outputs("binary", 1, np.array(["Churned", "Stayed"]), positive_index=0, threshold=0.35),
    link=Link("logistic"),
)


def make_rate_estimator(**fields):
    return wrap_in_estimator(replace(RATE_MODEL, **fields)).set_params(loss="poisson")


def format_metrics(result):
    return "\n".join([*format_metric_lines(result), render_text(build_metric_tables(result))])


@pytest.mark.parametrize(("threshold", "expected_threshold"), [(None, 0.35), (0.6, 0.6)])
def test_binary_metrics_refer_to_positive_class(threshold, expected_threshold):
    estimator = wrap_in_estimator(CHURN_MODEL)
    actual = evaluate_estimator(estimator, X, LABELS, WEIGHTS, threshold)
    probabilities = estimator.predict_proba(X)[:, 0]
    y_true = LABELS == "Churned"
    arguments = y_true, probabilities >= expected_threshold
    assert (actual["positive_class"], actual["threshold"]) == ("Churned", expected_threshold)
    assert actual["precision"] == approx(metrics.precision_score(*arguments, sample_weight=WEIGHTS))
    assert actual["recall"] == approx(metrics.recall_score(*arguments, sample_weight=WEIGHTS))
    assert actual["auc"] == approx(
        metrics.roc_auc_score(y_true, probabilities, sample_weight=WEIGHTS)
    )
    assert actual["mean_predicted"] == approx(np.average(probabilities, weights=WEIGHTS))
    assert actual["calibration"][-1]["actual"] > 0.6
    [row] = (row for row in actual["thresholds"] if row["threshold"] == expected_threshold)
    assert row == approx({name: actual[name] for name in row})
    text = format_metrics(actual)
    assert "positive class: Churned" in text
    assert "Thresholds on the probability of Churned" in text


def test_gini_and_lift_match_definitions():
    estimator = make_rate_estimator()
    actual = evaluate_estimator(estimator, X, RATES, WEIGHTS)
    predicted = estimator.predict(X)
    claim_shares = RATES * WEIGHTS / (RATES @ WEIGHTS)
    # The probability that a claim outranks a unit of exposure, less that of the reverse.
    signs = np.sign(predicted[:, None] - predicted)
    assert actual["gini"] == approx(claim_shares @ signs @ WEIGHTS / WEIGHTS.sum())
    # The ramp's upper end is tied, and holds more than a tenth of the exposure.
    is_top = predicted == predicted.max()
    assert np.average(is_top, weights=WEIGHTS) > 0.1
    top_rate = np.average(RATES[is_top], weights=WEIGHTS[is_top])
    assert actual["lift"] == approx(top_rate / np.average(RATES, weights=WEIGHTS))


def test_double_lift_groups_rows_by_correction_to_offset():
    step = Term("rule", (Condition(0, 0.0),), np.array([[0.7]]))
    estimator = make_rate_estimator(terms=(step,), offset_feature=1)
    actual = evaluate_estimator(estimator, X, RATES, WEIGHTS)
    columns = np.column_stack([np.exp(X.tariff), estimator.predict(X), RATES])
    for record, rows in zip(actual["double_lift"], [X.x < 0, X.x >= 0], strict=True):
        means = [record["offset_predicted"], record["predicted"], record["actual"]]
        assert means == approx(np.average(columns[rows], 0, WEIGHTS[rows]))
    assert "offset alone" in format_metrics(actual)


def test_double_lift_of_classifier_refers_to_positive_class():
    estimator = wrap_in_estimator(replace(CHURN_MODEL, offset_feature=1))
    records = pd.DataFrame(evaluate_estimator(estimator, X, LABELS)["double_lift"])
    assert records.share @ records.offset_predicted == approx(special.expit(-X.tariff).mean())
    assert records.actual.iloc[0] < 0.4 < 0.6 < records.actual.iloc[-1]


@pytest.mark.parametrize("task", ["binary", "rate"])
def test_segments_match_evaluation_of_their_rows(task):
    estimator = wrap_in_estimator(CHURN_MODEL) if task == "binary" else make_rate_estimator()
    y = LABELS if task == "binary" else RATES
    weights = WEIGHTS * (np.arange(ROW_COUNT) % 7 > 0)
    actual = evaluate_estimator(estimator, X.assign(region=REGIONS), y, weights, by="region")
    assert [record["segment"] for record in actual["segments"]] == ["north", "south", None]
    for record in actual["segments"]:
        rows = np.equal(REGIONS, record["segment"])
        expected = evaluate_estimator(estimator, X[rows], y[rows], weights[rows])
        names = record.keys() & expected.keys()
        assert {"rows", "gini", "lift"} < names
        assert {name: record[name] for name in names} == {name: expected[name] for name in names}
        if task == "binary":
            totals = weights[rows] @ np.c_[y == "Churned", estimator.predict_proba(X)[:, 0]][rows]
        else:
            totals = weights[rows] @ np.c_[y, estimator.predict(X)][rows]
        assert [record["actual_total"], record["expected_total"]] == approx(totals)
        assert record["actual_to_expected"] == approx(totals[0] / totals[1])
    json.dumps(actual, allow_nan=False)
    text = format_metrics(actual)
    assert "(missing)" in text
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([10, 9], [9, 10]),
        (pd.Series(pd.Categorical(["high", "low"], ["low", "mid", "high"], True)), ["low", "high"]),
        (pd.Categorical(["high", "low"], ["low", "high"], True), ["low", "high"]),
        (pd.cut(pd.Series([12, 3]), [2, 10, 20]), ["(2, 10]", "(10, 20]"]),
        (pd.Series(pd.to_datetime(["2024-02-01", None])), ["2024-02-01", None]),
        (pd.Series(pd.period_range("2024Q1", periods=2, freq="Q")), ["2024Q1", "2024Q2"]),
        (pl.Series([True, False]), [False, True]),
    ],
)
def test_segments_are_ordered_json_values(values, expected):
    actual = evaluate_estimator(wrap_in_estimator(CHURN_MODEL), X[:2], LABELS[:2], by=values)
    assert [record["segment"] for record in actual["segments"]] == expected
    json.dumps(actual, allow_nan=False)
    assert "Metrics by segment" in format_metrics(actual)


def test_dask_frame_matches_pandas_frame():
    estimator = make_rate_estimator(offset_feature=1)
    frame = X.assign(region=REGIONS)
    actual = evaluate_estimator(estimator, dd.from_pandas(frame, 3), RATES, by="region")
    assert actual == evaluate_estimator(estimator, frame, RATES, by="region")


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("town", "by is 'town', but X has no column"),
        ([1, 2], r"by has shape \(2,\), but X has 1200 rows"),
        (np.arange(1200), "by has 1,200 distinct values"),
    ],
)
def test_invalid_by_raises(by, message):
    with pytest.raises(ValueError, match=message):
        evaluate_estimator(make_rate_estimator(), pd.concat([X] * 4), np.tile(RATES, 4), by=by)


def test_survival_metrics_match_scipy_and_closed_form():
    grid = np.arange(1, 41) / 10
    model = replace(RATE_MODEL, link=Link("identity"), baseline_hazard=BaselineHazard(grid, grid))
    estimator = wrap_in_estimator(model)
    scores = estimator.predict(X)
    rng = np.random.default_rng(1)
    event_times = rng.exponential(np.exp(-scores))
    censoring_times = rng.uniform(0, 3, ROW_COUNT)
    event = event_times <= censoring_times
    time = np.ceil(10 * np.minimum(event_times, censoring_times)) / 10
    y = pd.DataFrame({"event": event, "time": time})
    actual = evaluate_estimator(estimator, X, y, by=REGIONS)

    assert 0.65 < actual["concordance"] < 0.8
    assert actual["mean_predicted"] == approx(np.mean(time * np.exp(scores)))
    assert sum(record["actual_total"] for record in actual["segments"]) == approx(event.sum())
    thirds = dict(zip(["low", "middle", "high"], np.argsort(scores).reshape(3, -1), strict=True))
    assert len(actual["survival"]) == 9
    for record in actual["survival"]:
        rows = thirds[record["risk_group"]]
        curve = stats.ecdf(stats.CensoredData.right_censored(time[rows], ~event[rows])).sf
        assert record["kaplan_meier"] == approx(curve.evaluate(record["time"]))
        expected = np.exp(-record["time"] * np.exp(scores[rows])).mean()
        assert record["predicted_survival"] == approx(expected)
    assert "concordance index: 0." in format_metrics(actual)
    assert evaluate_estimator(estimator, X, y.assign(event=False))["concordance"] is None
