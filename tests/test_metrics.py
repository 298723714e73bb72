"""Metrics, compared with scikit-learn, SciPy and direct computation."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import ks_2samp
from sklearn import metrics
from sklearn.dummy import DummyClassifier

from terseboost import SparseBoostClassifier, SparseBoostRegressor, load
from terseboost._inspection.layout import format_rounded, format_signed

FIT_COMMAND = "fit clean.csv --target label --method sparse --set alpha=0.02 -o m.json"


def flatten_values(value):
    if isinstance(value, dict):
        return flatten_values([item for name, item in value.items() if name != "rows"])
    return (
        [leaf for item in value for leaf in flatten_values(item)]
        if isinstance(value, list)
        else [value]
    )


@pytest.mark.parametrize("threshold", [None, 0.2])
def test_binary_metrics_match_sklearn(numeric_data, threshold):
    X = numeric_data[0]
    y = numeric_data[1] == 2
    model = SparseBoostClassifier(alpha=0.02).fit(X, y)
    actual = model.evaluate(X, y, threshold=threshold)
    probabilities = model.predict_proba(X)[:, 1]
    predicted = probabilities >= (threshold or 0.5)
    constant = DummyClassifier().fit(X, y)
    assert actual["confusion"] == metrics.confusion_matrix(y, predicted).tolist()
    assert actual["precision"] == approx(metrics.precision_score(y, predicted))
    assert actual["recall"] == approx(metrics.recall_score(y, predicted))
    assert actual["auc"] == approx(metrics.roc_auc_score(y, probabilities))
    assert actual["ks"] == approx(ks_2samp(probabilities[y], probabilities[~y]).statistic)
    assert actual["baseline"]["error"] == approx(1 - constant.score(X, y))
    assert actual["baseline"]["log_loss"] == approx(metrics.log_loss(y, constant.predict_proba(X)))
    assert sum(row["share"] * row["actual"] for row in actual["calibration"]) == approx(y.mean())
    assert actual["calibration"][0]["predicted"] == approx(np.sort(probabilities)[:30].mean())
    assert len(actual["thresholds"]) > 5
    for row in actual["thresholds"]:
        assert row["precision"] == approx(
            metrics.precision_score(y, probabilities >= row["threshold"])
        )
        assert row["recall"] == approx(metrics.recall_score(y, probabilities >= row["threshold"]))


@pytest.mark.parametrize(
    "task", ["binary", "multiclass", "multilabel", "single_output", "multi_output"]
)
def test_sample_weights_equal_repeated_rows(numeric_data, task):
    X, classes = numeric_data
    y = {"binary": classes > 0, "multiclass": classes, "multilabel": X[:, :2] + X[:, 2:4] ** 3 > 0}
    y |= {"single_output": X[:, 0] + classes, "multi_output": X[:, :2] + classes[:, None]}
    estimator_class = (
        SparseBoostRegressor if task in ("single_output", "multi_output") else SparseBoostClassifier
    )
    model = estimator_class(alpha=0.02).fit(X, y[task])
    weights = np.arange(len(X)) % 3
    repeated = model.evaluate(X.repeat(weights, axis=0), y[task].repeat(weights, axis=0))
    assert flatten_values(model.evaluate(X, y[task], weights)) == approx(flatten_values(repeated))


def test_unknown_class_counts_as_error(numeric_data):
    X, y = numeric_data
    actual = SparseBoostClassifier(alpha=0.02).fit(X, y).evaluate(X[:4], [7] * 4)
    assert actual["error"] == 1
    assert sum(actual["confusion"][3]) == 4
    json.dumps(actual, allow_nan=False)


def test_regression_errors_are_in_target_scale(numeric_data):
    X = numeric_data[0]
    y = 1000 * (numeric_data[0][:, 0] + numeric_data[1])
    model = SparseBoostRegressor(alpha=0.02).fit(X, y)
    actual = model.evaluate(X, y)
    assert actual["mae"] == approx(np.abs(model.predict(X) - y).mean())
    assert actual["baseline"] == approx({"rmse": y.std(), "mae": np.abs(y - np.median(y)).mean()})
    with pytest.raises(ValueError, match="needs two classes"):
        model.evaluate(X, y, threshold=0.3)


def test_cli_threshold_applies_to_predictions_and_metrics(run_cli, clean_frame):
    run_cli(FIT_COMMAND)
    run_cli("predict m.json clean.csv --threshold 0.8 -o out.csv")
    flagged = pd.read_csv("out.csv").prediction == "yes"
    assert flagged.tolist() == (load("m.json").predict_proba(clean_frame)[:, 1] >= 0.8).tolist()
    stdout = run_cli("evaluate m.json clean.csv --threshold 0.8").out
    assert (
        f"error: {(flagged != (clean_frame.label == 'yes')).mean():.2%} (baseline 50.00%)" in stdout
    )
    for title in "Confusion matrix", "Precision and recall", "Calibration", "Thresholds on":
        assert title in stdout
    weighted = json.loads(run_cli("evaluate m.json clean.csv --weight id --json").out)
    assert np.sum(weighted["confusion"]) == clean_frame.id.sum()


def test_number_formatting():
    actual = [format_signed(value) for value in (14062.3, -0.000123456, -0.0, 2.0, 3e-20)]
    assert actual == ["+14,060", "-0.0001235", "0", "+2", "+3e-20"]
    assert format_rounded(1234567.891, 9) == "1,234,567.89"
