"""Exports, run by the real tools on rows at and next to every threshold."""

import ctypes
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import runners
from databases import require_tool
from numpy.testing import assert_allclose, assert_array_equal
from random_models import (
    TASKS,
    make_derived_model,
    make_derived_rows,
    make_random_model,
    make_random_rows,
    make_rule_regressor,
    wrap_in_estimator,
)

from terseboost import AdaBoostMHClassifier, SparseBoostRegressor, TerseClassifier, TerseRegressor
from terseboost._data.schema import DerivedFeature, Schema
from terseboost._inspection.scorecard import Scorecard
from terseboost._model.terms import Condition

LABELS_TO_ESCAPE = np.array(["'); DROP TABLE x; --", '*/ "\\ ??/ \n', "{ü}%s"])


def make_boundary_rows(model, X):
    """Return rows of X with each threshold and its neighbours, missing and unseen values."""
    X = X.astype(
        {name: int if name == "shop" else float for name in ("shop", "größe */") if name in X}
    )
    rows = [X[:30]]
    thresholds = {
        (condition.feature, condition.threshold)
        for term in model.model_.terms
        for condition in term.conditions
    }
    for feature, threshold in sorted(thresholds)[:150]:
        name = X.columns[feature]
        sample = X.sample(3, random_state=len(rows))
        if X[name].dtype.kind == "M" and np.isfinite(threshold):
            dates = pd.to_datetime(threshold + np.array([-0.5, 0, 1]), unit="s")
            rows.append(sample.assign(**{name: dates}))
        elif X[name].dtype.kind == "f" and np.isfinite(threshold) and threshold:
            rows.append(
                sample.assign(**{name: np.nextafter(threshold, [-np.inf, threshold, np.inf])})
            )
    for name in X:
        unseen_value = {"f": np.nan, "M": pd.NaT, "i": 999, "O": "unseen"}.get(X[name].dtype.kind)
        if unseen_value is not None:
            rows.append(X[:3].assign(**{name: unseen_value}).astype(X.dtypes))
    return pd.concat(rows, ignore_index=True)


def assert_export_matches(runner, model, X, output_directory):
    """Assert that the export run by `runner` gives the scores and predictions of `model`."""
    scores, predictions = runner(model, X, output_directory)
    expected = model.predict(X)
    if hasattr(model, "classes_"):
        assert_allclose(scores, model.decision_function(X).reshape(len(X), -1), rtol=0, atol=1e-9)
        assert_array_equal(np.reshape(predictions, expected.shape), expected)
    else:
        assert_allclose(scores, model._compute_scores(X), rtol=0, atol=1e-9)
        assert_allclose(np.reshape(predictions, expected.shape), expected, rtol=1e-13, atol=1e-9)


@pytest.mark.parametrize("runner", runners.ALL_RUNNERS)
@pytest.mark.parametrize(("seed", "task"), list(enumerate(TASKS)))
def test_export_matches_random_models(seed, task, runner, tmp_path):
    assert_export_matches(
        runner,
        wrap_in_estimator(make_random_model(seed, task)),
        make_random_rows(seed, 80),
        tmp_path,
    )


@pytest.mark.parametrize("runner", runners.ALL_RUNNERS)
@pytest.mark.parametrize(
    ("seed", "task"), list(enumerate(["binary", "binary", "softmax", "quantile", "survival"]))
)
def test_export_matches_derived_models(seed, task, runner, tmp_path):
    model = wrap_in_estimator(make_derived_model(seed, task))
    assert_export_matches(runner, model, make_derived_rows(seed, 60), tmp_path)


@pytest.mark.parametrize("runner", [runners.run_python, runners.run_onnx, *runners.SQL_RUNNERS])
def test_derived_value_that_is_not_finite_is_missing(runner, tmp_path):
    derived = [DerivedFeature(kind, (0, 1)) for kind in ("ratio", "sum", "difference")]
    schema = Schema(2, ("a", "b")).replace_derived(derived)
    model = make_rule_regressor(schema, *(Condition(j, -np.inf) for j in (2, 3, 4)))
    rows = [(1e308, 1e308), (1e308, -1e308), (1e300, 1e-30), (0.0, 0.0), (np.nan, 1.0)]
    expected = [5, 3, 6, 6, 0]
    if runner not in (runners.run_mariadb, runners.run_mysql):
        rows += [(np.inf, np.inf), (1.0, -np.inf)]
        expected += [0, 1]
    X = pd.DataFrame(rows, columns=["a", "b"])
    assert np.ravel(runner(model, X, tmp_path)[0]).tolist() == model.predict(X).tolist() == expected


@pytest.mark.parametrize("runner", [runners.run_python, runners.run_onnx, runners.run_sqlite])
@pytest.mark.parametrize("positive_index", [0, 1])
def test_threshold_at_a_predicted_probability_includes_its_rows(runner, positive_index, tmp_path):
    model = make_random_model(0, "binary")
    X = make_random_rows(0, 20)
    probabilities = wrap_in_estimator(model).predict_proba(X)[:, positive_index]
    for threshold in 0.0, 1.0, *probabilities[:4].tolist():
        outputs = replace(model.outputs, positive_index=positive_index, threshold=threshold)
        _, labels = runner(wrap_in_estimator(replace(model, outputs=outputs)), X, tmp_path)
        assert_array_equal(np.ravel(labels) == positive_index, probabilities >= threshold)


@pytest.mark.parametrize("suffix", [".sql", ".py", ".onnx"])
def test_header_names_positive_class_on_one_line(suffix, tmp_path):
    model = make_derived_model(0, "binary")
    outputs = replace(model.outputs, labels=np.array(["Churned\nearly", "Stayed"]))
    path = tmp_path / f"model{suffix}"
    wrap_in_estimator(replace(model, outputs=outputs)).export(path)
    assert rb"The positive class is 'Churned\nearly'." in path.read_bytes()
    assert b"at least 0.3." in path.read_bytes()


def test_missing_offset_gives_nan_and_unused_column_may_be_absent(tmp_path):
    model = wrap_in_estimator(make_derived_model(0, "log"))
    X = make_derived_rows(0, 2)
    expected = [model.predict(X)[0], np.nan]
    X = X.drop(columns="unused")
    X.loc[1, "log exposure"] = np.nan
    assert_allclose(runners.run_onnx(model, X, tmp_path)[1], expected)
    model.export(tmp_path / "model.py")
    predict = runpy.run_path(tmp_path / "model.py")["predict"]
    assert_allclose([predict(row) for row in X.to_dict("records")], expected)


@pytest.mark.parametrize("runner", runners.ALL_RUNNERS)
@pytest.mark.parametrize("task", ["multiclass", "binary", "multilabel"])
def test_export_matches_fitted_classifiers(
    make_classifier, mixed_data, task, runner, fit_cache, tmp_path
):
    X, y = mixed_data
    classes = np.unique(y, return_inverse=True)[1]
    y = {
        "multiclass": LABELS_TO_ESCAPE[classes],
        "binary": 7 * (classes > 0),
        "multilabel": np.eye(3, dtype=int)[classes],
    }
    key = make_classifier, task
    if key not in fit_cache:
        fit_cache[key] = make_classifier().fit(X, y[task])
    model = fit_cache[key]
    assert_export_matches(runner, model, make_boundary_rows(model, X), tmp_path)


@pytest.mark.parametrize("runner", runners.ALL_RUNNERS)
@pytest.mark.parametrize("estimator_class", [TerseRegressor, SparseBoostRegressor])
@pytest.mark.filterwarnings("ignore:.*has no terms")
@pytest.mark.parametrize("outputs", ["one", "two", "constant"])
def test_export_matches_regressors_on_extreme_scales(
    estimator_class, outputs, runner, fit_cache, tmp_path
):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 4))
    X = pd.DataFrame(
        values * [1, 1e-30, 1e40, 1e-13] + [0, 0, 0, 1 / 3 * (estimator_class is TerseRegressor)],
        columns=list("abcd"),
    )
    y = {"one": values.sum(1), "two": values[:, :2] + values[:, 2:], "constant": np.full(300, 2.5)}
    key = estimator_class, outputs
    if key not in fit_cache:
        fit_cache[key] = estimator_class().fit(X, y[outputs])
    model = fit_cache[key]
    assert_export_matches(runner, model, make_boundary_rows(model, X), tmp_path)


@pytest.mark.parametrize("runner", runners.ALL_RUNNERS)
def test_export_supports_thousands_of_terms(numeric_data, runner, fit_cache, tmp_path):
    X = pd.DataFrame(numeric_data[0], columns=list("abcde"))
    y = numeric_data[1]
    if "thousands" not in fit_cache:
        model = AdaBoostMHClassifier(n_estimators=3000, early_stopping=False)
        fit_cache["thousands"] = model.fit(X, y)
    assert_export_matches(runner, fit_cache["thousands"], X[:20], tmp_path)


@pytest.mark.parametrize("runner", runners.ALL_RUNNERS)
def test_export_supports_is_missing_condition(runner, tmp_path):
    X = pd.DataFrame({"a": [1.0, np.nan, -np.inf, np.inf] * 10})
    n_rows = 2 if runner in (runners.run_mariadb, runners.run_mysql) else 4  # no infinity
    assert_export_matches(runner, TerseClassifier().fit(X, X.a.isna() * 1), X[:n_rows], tmp_path)


ONNX_MEMORY_SCRIPT = """
import resource, sys, numpy, onnxruntime
session, X = onnxruntime.InferenceSession(sys.argv[1]), numpy.ones((50_000, 5))
assert session.run(["scores"], {"X": X[:0]})[0].shape == (0, 1)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
session.run(None, {"X": X})
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts memory in Linux's units")
def test_onnx_peak_memory_is_bounded(tmp_path):
    ramps = (
        Condition(index % 5, index / 900, ramp_end=2.0 if index % 2 else None)
        for index in range(900)
    )
    path = tmp_path / "model.onnx"
    make_rule_regressor(Schema(5), *ramps).export(path)
    # Through a shell, since a forked child would start from this process's peak.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", ONNX_MEMORY_SCRIPT, path]
    assert int(subprocess.check_output(command)) < 50_000  # kB; all factors at once are 360 MB


@pytest.mark.parametrize("to", ["c", "python", "onnx"])
def test_scorecard_export_matches_points(mixed_data, to, tmp_path):
    X = mixed_data[0][["size", "größe */"]].dropna().astype(float)
    y = mixed_data[1][mixed_data[0]["size"].notna()]
    model = AdaBoostMHClassifier(n_estimators=9, n_factors=1, early_stopping=False).fit(X, y == "c")
    scorecard = Scorecard(model.model_, 600, 50, 20, None)
    path = tmp_path / "card"
    scorecard.export(path, to)
    rows = np.ascontiguousarray(X)
    if to == "python":
        points = list(map(runpy.run_path(path)["points"], rows))
    elif to == "onnx":
        points = onnxruntime.InferenceSession(path).run(["points"], {"X": rows})[0]
    else:
        function = runners.compile_library(path).predict_points
        function.restype = ctypes.c_long
        points = [function(row.ctypes) for row in rows]
    assert_array_equal(points, scorecard.points(X), strict=True)


def test_unknown_format_raises(numeric_data, tmp_path):
    with pytest.raises(ValueError, match="c, sql, onnx, python or xlsx"):
        TerseClassifier(effort="quick").fit(*numeric_data).export(tmp_path / "model.txt")


def test_c_fails_to_compile_with_fast_math(numeric_data, tmp_path):
    require_tool(shutil.which("gcc"), "gcc")
    path = tmp_path / "model.c"
    TerseClassifier(effort="quick").fit(*numeric_data).export(path)
    process = subprocess.run(
        ["gcc", "-Ofast", "-fsyntax-only", path], capture_output=True, text=True
    )
    assert process.returncode
    assert "Fast math misreads missing values" in process.stderr
