"""Derived features, special values, offsets and thresholds in hand-built models."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from workers import make_random_partitioner, run_on_thread_workers

from terseboost._data.bins import choose_bins
from terseboost._data.dataset import Dataset
from terseboost._data.derived import DerivedFeature, add_derived_features, apply_special_values
from terseboost._data.inputs import InputData, read_training_table
from terseboost._data.offset import split_offset
from terseboost._data.partitioning import Partitioning, WorkerInput
from terseboost._data.schema import Outputs
from terseboost._data.table import get_feature_values
from terseboost._inspection.explain import explain_by_feature
from terseboost._model.editing import read_rule
from terseboost._model.link import Link, compute_predictions, compute_score_cutoff
from terseboost._model.model import Model
from terseboost._model.reader import ModelFileError, read_model
from terseboost._model.shapley import expand_shapley_values
from terseboost._model.statistics_file import serialize_statistics
from terseboost._model.survival import BaselineHazard
from terseboost._model.terms import Term
from terseboost._model.writer import write_model
from terseboost._threads import ONE_THREAD
from terseboost._training.reference import add_reference_statistics
from terseboost._training.statistics import attach_training_statistics

ROW_COUNT = 400
REGRESSION = Outputs("regression", 1, np.zeros(0))
CROSS_SYMBOL = "\N{MULTIPLICATION SIGN}"


def read_training(X):
    return read_training_table(InputData(X), None, None)


def build_model(table, rules, offset_feature=None):
    """Return a regression with weights 1, 2, 4, ... on `rules`, and its training statistics."""
    row_count = table.n_rows
    data = Dataset(
        table, np.zeros((row_count, 1)), np.ones(row_count), Partitioning.from_row_count(row_count)
    )
    data = split_offset(data, offset_feature)
    terms = [
        Term("rule", read_rule(rule, table.schema), np.array([[2.0**index]]))
        for index, rule in enumerate(rules)
    ]
    terms = add_reference_statistics(terms, data, ONE_THREAD)
    model = Model(
        table.schema, REGRESSION, np.zeros(1), terms, Link("identity"), (), offset_feature
    )
    return attach_training_statistics(model, data, ONE_THREAD)


def score(model, X):
    return model.compute_scores(model.read_input(X, "the model"), ONE_THREAD)[:, 0]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "debt": rng.choice([0, 1, 2.5, 7, np.nan], ROW_COUNT),
            "income": rng.choice([0, 1, 4, 96, 98, np.nan], ROW_COUNT),
            "base": rng.normal(size=ROW_COUNT),
            "role": rng.choice(["nurse", "porter", None], ROW_COUNT),
            "site": rng.choice(["north", "south"], ROW_COUNT),
            "pickup": pd.to_datetime(rng.integers(-2e9, 2e9, ROW_COUNT), unit="s"),
        }
    )


NUMERIC_RULES = [
    [{"feature": "debt / income", "at_least": 1.5}],
    [{"feature": "income", "in": [96]}],
    [{"feature": "income", "at_least": 3}],
]


def compute_expected_numeric_scores(frame):
    income = frame["income"].where(~frame["income"].isin([96, 98]))
    ratio = frame["debt"] / income.where(income != 0)
    return (ratio >= 1.5) + 2 * (frame["income"] == 96) + 4 * (income >= 3) + frame["base"]


@pytest.fixture(scope="module")
def model(frame):
    derived = [
        DerivedFeature("sum", (0, 1)),  # unused, so the others are renumbered
        DerivedFeature("ratio", (0, 1)),
        DerivedFeature("cross", (3, 4), values=((1, 0), (0, 1))),
        DerivedFeature("calendar", (5,), "day_of_week"),
    ]
    table = add_derived_features(apply_special_values(read_training(frame), {1: [98, 96]}), derived)
    rules = [
        *NUMERIC_RULES,
        [{"feature": f"role {CROSS_SYMBOL} site", "in": [f"nurse {CROSS_SYMBOL} south"]}],
        [{"feature": "day of week of pickup", "in": ["Sat", "Sun"]}],
    ]
    return build_model(table, rules, offset_feature=2)


def compute_expected_scores(frame):
    is_southern_nurse = (frame["role"] == "nurse") & (frame["site"] == "south")
    is_weekend = frame["pickup"].dt.day_of_week >= 5
    return compute_expected_numeric_scores(frame) + 8 * is_southern_nurse + 16 * is_weekend


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata", "Etc/GMT+8"])
def test_calendar_parts_match_pandas(zone):
    edge_cases = ["1969-12-31 23:59:59.5", "1970-01-01", "2000-02-29 23:59:59", "2024-12-31", None]
    edge_cases += ["1968-02-29 00:30", "2100-03-01"]
    random_times = pd.to_datetime(np.random.default_rng(0).integers(-7e8, 4e9, 500), unit="s")
    times = pd.Series([*pd.to_datetime(edge_cases, format="ISO8601"), *random_times])
    times = times.dt.tz_localize(zone)
    utc_offset = int(times[1].utcoffset().total_seconds()) if zone else 0
    expected = {
        "hour": times.dt.hour,
        "day_of_week": times.dt.day_of_week,
        "day_of_month": times.dt.day,
        "month": times.dt.month,
        "day_of_year": times.dt.day_of_year,
    }
    derived = [DerivedFeature("calendar", (0,), part, utc_offset) for part in expected]

    table = add_derived_features(read_training(times.to_frame("time")), derived)

    np.testing.assert_array_equal(get_feature_values(table, range(1, 6)), list(expected.values()))


def test_arithmetic_is_float64_and_missing_unless_finite():
    X = np.array([[1, 0], [0, 0], [np.nan, 1], [np.inf, 1], [3e38, -3e38], [1, 4]], np.float32)
    derived = [DerivedFeature(kind, (0, 1)) for kind in ("difference", "sum", "ratio")]

    table = add_derived_features(read_training(X), derived)

    nan = np.nan
    expected = [
        [1, 0, nan, nan, 2 * float(X[4, 0]), -3],
        [1, 0, nan, nan, 0, 5],
        [nan, nan, nan, nan, -1, 0.25],
    ]
    np.testing.assert_array_equal(get_feature_values(table, [2, 3, 4]), expected)
    assert table.schema.features_with_missing == {0, 2, 3, 4}


def test_scores_match_pandas_before_and_after_round_trip(model, frame, tmp_path):
    write_model(tmp_path / "first.json", model, {})
    loaded, _ = read_model(tmp_path / "first.json")
    write_model(tmp_path / "second.json", loaded, {})

    assert loaded.schema == model.schema
    assert (tmp_path / "first.json").read_text() == (tmp_path / "second.json").read_text()
    for candidate in model, loaded:
        np.testing.assert_allclose(score(candidate, frame), compute_expected_scores(frame))
    assert (model.size.conditions, model.size.features, model.schema.n_features) == (7, 5, 10)
    assert model.statistics.get_range(1) == (0, 4, True)
    assert model.statistics.get_range(7) == (0, 7, False)


@pytest.mark.parametrize("convert", [np.ascontiguousarray, np.asfortranarray, sp.csr_array])
def test_arrays_match_pandas_and_are_unmodified(frame, convert):
    numeric = frame[["debt", "income", "base"]]
    X = convert(numeric.to_numpy(copy=True))
    table = apply_special_values(read_training(X), {1: [96, 98]})
    table = add_derived_features(table, [DerivedFeature("ratio", (0, 1))])
    table = replace(table, schema=replace(table.schema, names=tuple(numeric)))
    model = build_model(table, NUMERIC_RULES, offset_feature=2)

    np.testing.assert_allclose(score(model, X), compute_expected_numeric_scores(frame))
    if convert is np.ascontiguousarray:
        np.testing.assert_array_equal(model.try_score_small_batch(X)[:, 0], score(model, X))
    np.testing.assert_array_equal(X.toarray() if sp.issparse(X) else X, numeric)


def test_shapley_values_are_split_between_inputs(model, frame):
    table = model.read_input(frame, "the model")
    values, base, _ = explain_by_feature(model, table, None, ONE_THREAD)

    is_southern_nurse = (frame["role"] == "nurse") & (frame["site"] == "south")
    half_cross_value = 4 * (is_southern_nurse - is_southern_nurse.mean())
    np.testing.assert_allclose(values.sum(axis=1)[:, 0] + base, compute_expected_scores(frame))
    np.testing.assert_allclose(values[:, 2, 0], frame["base"] - frame["base"].mean())
    np.testing.assert_allclose(values[:, 3:5, 0].T, [half_cross_value] * 2)
    importances = model.compute_feature_importances()
    assert importances.shape == (6,)
    assert importances[3] == importances[4] > 0
    for feature, product_terms in expand_shapley_values(model.scoring_terms, model.schema).items():
        expanded = np.zeros(ROW_COUNT)
        for weights, factors in product_terms:
            columns = [f.evaluate(get_feature_values(table, [f.feature])[0]) for f in factors]
            expanded += weights[0] * np.prod(columns, axis=0)
        np.testing.assert_allclose(expanded, values[:, feature, 0], atol=1e-12)


def test_missing_offset_raises(model, frame):
    with pytest.raises(ValueError, match="offset column 'base' is nan in 400 row"):
        score(model, frame.assign(base=np.nan))


@pytest.mark.parametrize("positive_index", [0, 1])
def test_threshold_applies_to_positive_class_including_ties(positive_index):
    scores = np.random.default_rng(0).normal(size=(50, 1))
    link = Link("logistic", scale=2.0, offset=0.3)
    probabilities = link.compute_probabilities(scores, both_classes=True)[:, positive_index]
    for threshold in [0.0, 1.0, *probabilities[:3]]:
        outputs = Outputs(
            "binary", 1, np.arange(2), positive_index=positive_index, threshold=threshold
        )

        predictions = compute_predictions(scores, link, outputs)

        np.testing.assert_array_equal(predictions == positive_index, probabilities >= threshold)
        cutoff = compute_score_cutoff(link, outputs)
        np.testing.assert_array_equal(predictions, scores[:, 0] > cutoff)


def test_optional_fields_round_trip(model, tmp_path):
    def round_trip(**changes):
        write_model(tmp_path / "model.json", replace(model, **changes), {})
        return read_model(tmp_path / "model.json")[0]

    link = round_trip(link=Link("quantile", minimum=0.0)).link
    np.testing.assert_array_equal(link.compute_values(np.array([[-2.0, 3, 1]])), [[0, 3, 3]])
    fields = {"weight_column": "n", "positive_index": 0, "threshold": 0.2, "class_weight_shift": 1}
    binary = Outputs("binary", 1, np.arange(2), **fields)
    outputs = round_trip(outputs=binary, link=Link("logistic")).outputs
    assert {name: getattr(outputs, name) for name in fields} == fields
    hazard = BaselineHazard(np.array([1.0, 3.0]), np.array([0.5, 2.0]))
    hazard = round_trip(baseline_hazard=hazard).baseline_hazard
    survival = hazard.compute_survival(np.log([2.0]), np.array([0.5, 1, 2, 9]))
    np.testing.assert_allclose(survival, np.exp([[0, -1, -1, -4]]))


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (("features", "derived", 0, "values"), [96, 96], "duplicate"),
        (("features", "derived", 1, "inputs"), [0, 6], "2 input column"),
        (("features", "derived", 1, "inputs"), [0, 3], "wrong kind"),
        (("features", "derived", 2, "values"), [["nurse", "east"]], "pairs"),
        (("features", "derived", 3, "part"), "week", "unknown value"),
        (("features", "missing_values", 0, "feature"), 3, "numeric features"),
        (("offset", "feature"), 0, "a term reads"),
        (("outputs", "threshold"), 0.5, "two classes"),
        (("link", "minimum"), 0, "only a quantile"),
        (("baseline_hazard",), {"times": [1, 2], "cumulative_hazard": [2, 1]}, "decrease"),
        (("statistics", "histograms", 0, "counts"), [1], "each bin"),
    ],
)
def test_invalid_version_3_fields_raise(model, tmp_path, keys, value, message):
    path = tmp_path / "model.json"
    write_model(path, model, {})
    document = json.loads(path.read_text(encoding="utf-8"))
    record = document
    for key in keys[:-1]:
        record = record[key]
    record[keys[-1]] = value
    path.write_text(json.dumps(document))

    with pytest.raises(ModelFileError, match=message):
        read_model(path)


@pytest.mark.parametrize("seed", range(3))
def test_workers_match_one_process(model, frame, seed):
    X = frame.assign(pickup=frame["pickup"].dt.tz_localize("Etc/GMT+8"))
    weights = np.random.default_rng(seed).integers(1, 3, ROW_COUNT).astype(float)
    get_partition = make_random_partitioner(ROW_COUNT, 3, np.random.default_rng(seed))

    def prepare(partitioning, rows):
        communicator = partitioning.communicator
        table = read_training(WorkerInput(X.iloc[rows], partitioning))
        table = apply_special_values(table, {1: [96, 98]}, communicator)
        table = add_derived_features(table, model.schema.derived[1:], communicator)
        data = Dataset(table, np.zeros((len(rows), 1)), weights[rows], partitioning)
        data = split_offset(data, 2)
        edges = {0: np.array([1.0, 5.0])}
        bins = choose_bins(data.table, data.weights, 8, ONE_THREAD, partitioning, edges)
        fitted = attach_training_statistics(replace(model, schema=table.schema), data, ONE_THREAD)
        statistics = serialize_statistics(replace(fitted.statistics, effects=None))
        return table.schema, statistics, bins.bin_weights.tolist(), bins.lower_bounds.tolist()

    results = run_on_thread_workers(3, lambda communicator: prepare(*get_partition(communicator)))

    assert results == [prepare(Partitioning.from_row_count(ROW_COUNT), np.arange(ROW_COUNT))] * 3


def test_documented_example_gives_documented_score(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "model-format.md").read_text(encoding="utf-8")
    (tmp_path / "model.json").write_text(page.partition("```json")[2].partition("```")[0])

    example, _ = read_model(tmp_path / "model.json")

    assert score(example, {"debt": 50, "income": 100, "plan": "trial"}) == pytest.approx([0.25])
