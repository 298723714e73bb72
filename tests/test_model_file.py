import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from terseboost import AdaBoostMHClassifier, TerseClassifier, load


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def test_save_load_round_trip_is_exact(make_classifier, mixed_data, path):
    X, y = mixed_data
    model = make_classifier(class_weight={"a": 2}, categorical_features=["größe */"]).fit(X, y)
    model.save(path)
    original_bytes = path.read_bytes()
    loaded = load(path)
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert loaded.size_ == model.size_
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded.feature_names_in_, X.columns)
    loaded.save(path)
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    "labels",
    [[True, False], np.array([1, 2], "uint8"), [0.0, 1.0], np.array(["2020", "2021"], "M8[D]")],
)
def test_labels_and_infinite_thresholds_round_trip(labels, path):
    X = np.array([[np.inf], [np.finfo(float).max], [np.nan], [-np.inf]])
    for y in np.asarray(labels)[[[0, 1, 1, 1], [1, 1, 0, 1]]]:
        AdaBoostMHClassifier().fit(X, y).save(path)
        json.loads(path.read_text(), parse_constant=pytest.fail)
        assert_array_equal(load(path).predict(X), y, strict=True)


def compute_documented_scores(document, row):
    """Compute the scores of `row` as docs/model-format.md defines them."""

    def evaluate_condition(condition):
        value = row[condition["feature"]]
        if "in" in condition:
            return value in condition["in"]
        if "not_in" in condition:
            return value not in condition["not_in"]
        if value != value:
            return condition["missing"]
        if ends := condition.get("rises", condition.get("falls")):
            return np.interp(value, ends, [0, 1] if "rises" in condition else [1, 0])
        if "below" in condition:
            return value < float(condition["below"])
        return value >= float(condition["at_least"])

    scores = np.array(document["intercept"])
    for term in document["terms"]:
        results = [evaluate_condition(record) for record in term.get("conditions", [])]
        weights = term["weights"]
        value = row[term.get("feature", 0)]
        if term["kind"] == "linear":
            scores += term["otherwise"] if value != value else value * np.array(weights)
        elif term["kind"] == "lookup":
            scores += (
                weights[term["in"].index(value)] if evaluate_condition(term) else term["otherwise"]
            )
        elif term["kind"] == "rule":
            scores += np.prod(results) * np.array(weights)
        elif term["kind"] == "product":
            scores += np.prod(2 * np.array(results) - 1) * np.array(weights)
        elif term["kind"] == "factor":
            special = {record["feature"]: record for record in document["features"]["special"]}
            a, b = (
                dict(zip(special[j]["categories"], profile, strict=True)).get(row[j], 0)
                for j, profile in zip(term["features"], term["profiles"], strict=True)
            )
            scores += a * b * np.array(weights)
        elif term["kind"] == "tree":
            node = 0
            while child := term["children"][node][results[node]]:
                node = child
            scores += (1 if results[node] else -1) * np.array(weights[node])
    return scores


def test_scores_match_documented_file_format(make_classifier, mixed_data, path):
    X = mixed_data[0].drop(columns="day")
    y = mixed_data[1]
    model = make_classifier().fit(X, y)
    model.save(path)
    document = json.loads(path.read_text(encoding="utf-8"))
    expected = [compute_documented_scores(document, row) for row in X[:45].to_numpy().tolist()]
    for n_rows in 1, 7, 8, 45:
        assert_allclose(model.decision_function(X[:n_rows]), expected[:n_rows], atol=1e-12)


SAVE_WITH_SIZE_LIMIT_SCRIPT = """
import resource, signal, sys, terseboost
model = terseboost.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
model.save(sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("signal_handler", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_interrupted_save_keeps_original_file(numeric_data, path, signal_handler):
    TerseClassifier(effort="quick").fit(*numeric_data).save(path)
    original_bytes = path.read_bytes()
    command = [sys.executable, "-c", SAVE_WITH_SIZE_LIMIT_SCRIPT]
    process = subprocess.run([*command, path, signal_handler], capture_output=True, text=True)
    assert path.read_bytes() == original_bytes
    if signal_handler == "SIG_DFL":
        assert process.returncode == -signal.SIGXFSZ
    else:
        assert "File too large" in process.stderr
        assert list(path.parent.iterdir()) == [path]


def test_truncated_foreign_nested_and_newer_files_raise(numeric_data, path):
    AdaBoostMHClassifier(n_estimators=3).fit(*numeric_data).save(path)
    text = path.read_text()
    for content, message in [
        (text[: len(text) // 2], "truncated"),
        ("", "truncated"),
        ("[" * 200_000, "not JSON"),
        ("[1]", "lacks"),
        (text.replace('"version":3', '"version":99'), "upgrade terseboost"),
    ]:
        path.write_text(content)
        with pytest.raises(ValueError, match=message):
            load(path)


LONG_LABELS = ["x" * 10**6, *map(str, range(1999))]


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (
            lambda document: document["estimator"].update({"class": "TerseRegressor"}),
            "loss must be",
        ),
        (
            lambda document: document["estimator"].update(
                {"class": "TerseRegressor", "parameters": {}}
            ),
            "not the",
        ),
        (lambda document: document["estimator"]["fitted"].update(size_curve_=3), "size_curve_"),
        (
            lambda document: document["terms"][0].update(
                conditions=document["terms"][0]["conditions"] * 10_001
            ),
            "10,000",
        ),
        (
            lambda document: document["outputs"].update(
                dtype="str", count=2000, labels=LONG_LABELS
            ),
            "4 GiB",
        ),
    ],
)
def test_inconsistent_or_memory_exhausting_files_raise(numeric_data, path, mutate, message):
    TerseClassifier(effort="quick").fit(*numeric_data).save(path)
    document = json.loads(path.read_text())
    mutate(document)
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        load(path)


def test_oversized_file_raises_before_reading(path):
    with path.open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(ValueError, match="larger than 2 GiB"):
        load(path)
