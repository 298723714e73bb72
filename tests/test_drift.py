"""Drift checks, the warning about unusual batches, and dictionaries as rows."""

import warnings
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from test_derived_values import REGRESSION, build_model, read_training, score

from terseboost import AdaBoostMHClassifier, load
from terseboost._data.dataset import Dataset
from terseboost._data.derived import apply_special_values
from terseboost._data.partitioning import Partitioning
from terseboost._inspection.drift import format_drift, measure_drift
from terseboost._inspection.layout import render_text
from terseboost._model.link import Link
from terseboost._model.model import Model
from terseboost._model.reader import read_model
from terseboost._model.terms import Condition, Term
from terseboost._model.writer import write_model
from terseboost._threads import ONE_THREAD
from terseboost._training.statistics import attach_training_statistics

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make_frame(seed, row_count=2000):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": rng.lognormal(size=row_count),
            "late": rng.choice([0, 1, 2, 96], row_count),
            "debt": np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count)),
            "plan": rng.choice(["gold", "silver", "trial"], row_count, p=[0.6, 0.39, 0.01]),
            "day": pd.to_datetime(rng.integers(18_000, 18_500, row_count), unit="D"),
            "unread": rng.random(row_count),
        }
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rules = [
        [{"feature": "income", "rises": [0, 5]}],
        [{"feature": "late", "in": [96]}, {"feature": "debt", "at_least": 0.5}],
        [{"feature": "plan", "in": ["gold"]}, {"feature": "day", "at_least": "2019-06-01"}],
    ]
    path = tmp_path_factory.mktemp("drift") / "model.json"
    table = apply_special_values(read_training(make_frame(0)), {1: [96]})
    write_model(path, build_model(table, rules), {})
    return read_model(path)[0]


def check_drift(model, *batches, reference=None):
    drift = measure_drift(model, batches, ONE_THREAD, reference)
    return {record["feature"]: record for record in drift.records}


def compute_expected_psi(expected_bins, actual_bins):
    shares = pd.concat(
        [pd.Series(bins).value_counts(normalize=True) for bins in (expected_bins, actual_bins)],
        axis=1,
    )
    expected, actual = shares.fillna(0).clip(lower=1e-4).to_numpy().T
    return np.sum((actual - expected) * np.log(actual / expected))


def test_drift_matches_numpy_definition(model):
    train = make_frame(0)
    new = make_frame(1)
    new["income"] *= 2
    new.loc[:499, ["plan", "late", "debt"]] = ["platinum", 96, np.nan]
    new.loc[500:599, ["plan", "late"]] = [None, 7]

    records = check_drift(model, new[:700], new[700:])

    assert list(records) == ["income", "late", "debt", "plan", "day", None]
    for name in "income", "debt":
        deciles = np.nanquantile(train[name], np.arange(1, 10) / 10)
        bins = [
            np.where(frame[name].isna(), -1, np.digitize(frame[name], deciles))
            for frame in (train, new)
        ]
        assert records[name]["psi"] == pytest.approx(compute_expected_psi(*bins), abs=0.005)
        assert records[name]["missing_share"] == new[name].isna().mean()
        is_outside = (new[name] < train[name].min()) | (new[name] > train[name].max())
        assert records[name]["out_of_range_share"] == is_outside.mean()
    plans = new["plan"].replace("platinum", "trial").fillna("missing")
    assert records["plan"]["psi"] == pytest.approx(compute_expected_psi(train["plan"], plans))
    assert (records["plan"]["unseen_share"], records["plan"]["missing_share"]) == (0.25, 0.05)
    expected_late_psi = compute_expected_psi(train["late"], new["late"].replace(7, 2))
    assert records["late"]["psi"] == pytest.approx(expected_late_psi)
    assert (records["late"]["out_of_range_share"], records["late"]["missing_share"]) == (0.05, 0)
    edges = model.statistics.score_histograms[0].edges
    with pytest.warns(UserWarning, match="unseen"):
        bins = [np.digitize(score(model, frame), edges) for frame in (train, new)]
    assert records[None]["psi"] == pytest.approx(compute_expected_psi(*bins))


def test_fresh_rows_and_later_dates_are_stable(model):
    for seed in range(1, 6):
        assert max(record["psi"] for record in check_drift(model, make_frame(seed)).values()) < 0.05
    later = make_frame(1).assign(day=pd.Timestamp("2030-01-01"))
    day_record = check_drift(model, later)["day"]
    assert (day_record["psi"], day_record["out_of_range_share"]) == (0, 1)
    assert not measure_drift(model, [make_frame(1, 12)], ONE_THREAD).find_drifted()


def test_model_without_histograms_needs_reference_rows(model):
    new = make_frame(1).assign(income=1e3)
    for candidate in replace(model, statistics=None), model.drop_terms([0]):
        with pytest.raises(ValueError, match="reference=X_train"):
            check_drift(candidate, new)

    records = check_drift(replace(model, statistics=None), new, reference=make_frame(0))

    assert records == check_drift(model, new)


def test_formatted_drift_names_the_drifted_feature(model):
    drift = measure_drift(model, [make_frame(1).assign(debt=np.nan)], ONE_THREAD)

    lines = render_text(format_drift(drift)).splitlines()

    assert lines[0].startswith("In 2,000 rows, 1 of 5 features drifted")
    assert lines[5].split()[::2] == ["debt", "100.0%", "0.0%"]
    assert lines[5].endswith("yes")


def test_unusual_batch_warns_once(model):
    new = make_frame(1).assign(income=1e3, plan=None, day=pd.Timestamp("1970-01-01"))

    with pytest.warns(UserWarning, match="Most of these 2,000 rows") as caught:
        score(model, new)

    [warning] = caught
    for text in "'income' is outside", "'plan' is missing in 2,000", "'day' is outside":
        assert text in str(warning.message)


@pytest.mark.parametrize(
    ("row_count", "changes"),
    [
        (2000, {"day": pd.Timestamp("2030-01-01"), "debt": np.nan, "late": 96, "unread": 1e9}),
        (2000, {"income": [1e3, 1.0] * 1000}),
        (19, {"income": 1e3}),
    ],
)
def test_ordinary_batch_does_not_warn(model, row_count, changes):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        score(model, make_frame(1, row_count).assign(**changes))
    assert not caught


def test_small_array_path_warns():
    X = np.random.default_rng(0).random((100, 2))
    model = build_model(read_training(X), [[{"feature": 1, "at_least": 0.5}]])
    with pytest.warns(UserWarning, match="'x1' is outside its training range in 100 rows"):
        assert model.try_score_small_batch(X + 2) is not None


def test_dictionary_is_one_row(model):
    frame = make_frame(1, 10)
    rows = frame.drop(columns="unread").to_dict("records")
    for row, expected in zip(rows, score(model, frame), strict=True):
        debt = None if np.isnan(row["debt"]) else row["debt"]
        json_row = row | {"day": row["day"].isoformat(), "debt": debt, "extra": {"a": [1]}}
        assert score(model, row).tolist() == score(model, json_row).tolist() == [expected]
    with pytest.raises(ValueError, match=r"lacks the column.*'late'"):
        score(model, {"income": 1.0})
    with pytest.raises(ValueError, match="'day' held dates"):
        score(model, rows[0] | {"day": "yesterday"})
    with pytest.raises(TypeError, match="'income' holds a value"):
        score(model, rows[0] | {"income": [1.0, 2.0]})


def test_loaded_estimator_checks_drift_warns_and_resumes(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"amount": rng.random(200), "email": rng.choice(["a@b.c", "d@e.f"], 200)})
    y = (X["amount"] > 0.5) ^ ((X["email"] == "a@b.c") & (X["amount"] > 0.8))
    parameters = {"n_factors": 1, "early_stopping": False, "warm_start": True, "random_state": 0}
    fitted = AdaBoostMHClassifier(n_estimators=1, **parameters).fit(X, y)
    fitted.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")

    assert "a@b.c" not in (tmp_path / "model.json").read_text(encoding="utf-8")
    assert loaded.predict({"amount": 0.6}).tolist() == [True]
    assert loaded.check_drift(dd.from_pandas(X, npartitions=3)) == fitted.check_drift(X)
    for batch in X.assign(amount=9.0), np.full((50, 2), 9.0):
        with pytest.warns(UserWarning, match="'amount' is outside") as caught:
            loaded.predict(batch)
        assert [warning.filename for warning in caught] == [__file__]
    for estimator in fitted, loaded:
        estimator.set_params(n_estimators=10).fit(X, y)
    assert loaded.size_.features == 2
    np.testing.assert_allclose(loaded.decision_function(X), fitted.decision_function(X))


def test_wide_sparse_and_dense_statistics_match_numpy():
    rng = np.random.default_rng(0)
    X = rng.choice([0, 0, 0, 2, -1.5, np.nan], (50, 300))
    X[:, :4] = [0, np.nan, 3, -2]
    X[0, 4] = np.inf
    finite = np.where(np.isfinite(X), X, np.nan)
    terms = tuple(Term("rule", (Condition(index, 1.0),), np.ones((1, 1))) for index in range(300))
    for convert in np.asarray, sp.csr_array:
        table = read_training(convert(X))
        data = Dataset(table, np.zeros((50, 1)), np.ones(50), Partitioning.from_row_count(50))
        wide_model = Model(table.schema, REGRESSION, np.zeros(1), terms, Link("identity"))

        statistics = attach_training_statistics(wide_model, data, ONE_THREAD).statistics

        assert statistics.get_range(1) is None
        for feature in 0, *range(2, 300):
            values = finite[:, feature]
            expected_range = np.nanmin(values), np.nanmax(values), -1.5 not in values
            assert statistics.get_range(feature) == expected_range
            [edge], _, counts = statistics.histograms[feature]
            assert edge == pytest.approx(np.nanmean(values), rel=1e-5)
            masks = X[:, feature] < edge, X[:, feature] >= edge, np.isnan(X[:, feature])
            np.testing.assert_array_equal(counts, np.sum(masks, axis=1))
