"""Unread columns, time zones, free text, leakage, and user-defined bin edges."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from test_derived_values import CROSS_SYMBOL, build_model, read_training, score

from terseboost._data.bins import BinCondition, choose_bins
from terseboost._data.column_checks import warn_of_leakage
from terseboost._data.dataset import Dataset
from terseboost._data.derived import DerivedFeature, add_derived_features
from terseboost._data.feature_parameters import parse_bin_edges, parse_special_values
from terseboost._data.inputs import InputData, read_training_table, restore_categories
from terseboost._data.partitioning import Partitioning
from terseboost._data.schema import Notation, Outputs, Schema
from terseboost._distributed.partitions import concatenate_parts
from terseboost._model.editing import add_rule_categories, read_rule
from terseboost._model.reader import read_model
from terseboost._model.terms import Term
from terseboost._model.writer import write_model
from terseboost._threads import ONE_THREAD

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FRAME = pd.DataFrame(
    {
        "amount": np.arange(120.0),
        "email": ["ann@secret", "bob@secret", "cy@secret"] * 40,
        "plan": ["gold", "silver"] * 60,
        "salary": 987_654.0 + np.arange(120),
        "grade": pd.Categorical(["low secret"] * 120, ["low secret", "high secret"], ordered=True),
    }
)


@pytest.fixture
def saved_path(tmp_path):
    """Save a model whose terms on all but "amount" and "plan" were removed."""
    cross = DerivedFeature("cross", (1, 2), values=((0, 0),))
    rules = [
        [{"feature": "amount", "at_least": 60}, {"feature": "plan", "in": ["gold"]}],
        [{"feature": f"email {CROSS_SYMBOL} plan", "in": [f"ann@secret {CROSS_SYMBOL} gold"]}],
        [{"feature": "salary", "at_least": 987_700}],
    ]
    model = build_model(add_derived_features(read_training(FRAME), [cross]), rules)
    schema = replace(
        model.schema,
        spellings={1: {"ANN@secret": "ann@secret"}},
        notation=Notation(units={"salary": "secret", "amount": "kg"}),
    )
    edits = ("removed [email is bob@secret]",)
    model = replace(model.drop_terms([1, 2]), schema=schema, edits=edits)
    write_model(tmp_path / "model.json", model, {})
    return tmp_path / "model.json"


def test_file_has_no_value_of_unread_columns(saved_path):
    text = saved_path.read_text(encoding="utf-8")
    loaded, _ = read_model(saved_path)

    assert "secret" not in text
    assert "9876" not in text
    assert loaded.schema.notation.units == {"amount": "kg"}
    assert loaded.edits == ("removed [a term on email]",)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_unread_columns_may_be_absent_or_invalid(saved_path, convert):
    loaded, _ = read_model(saved_path)
    expected = (FRAME["amount"] >= 60) & (FRAME["plan"] == "gold")

    for frame in FRAME, FRAME[["plan", "amount"]], FRAME.assign(salary="text", email=1.5):
        np.testing.assert_array_equal(score(loaded, convert(frame)), expected)
    with pytest.raises(ValueError, match=r"lacks the column\(s\) 'plan',"):
        score(loaded, convert(FRAME[["amount"]]))


def test_redacted_column_accepts_rules_and_regains_categories(saved_path):
    loaded, _ = read_model(saved_path)
    rule = [{"feature": "email", "in": ["bob@secret"]}]

    schema = add_rule_categories(rule, loaded.schema)

    term = Term("rule", read_rule(rule, schema), np.ones((1, 1)))
    edited = replace(loaded, schema=schema, terms=(term,))
    np.testing.assert_array_equal(score(edited, FRAME), FRAME["email"] == "bob@secret")
    restored = restore_categories(InputData(FRAME), schema, "the model")
    assert restored.categories[1] == ("bob@secret", "ann@secret", "cy@secret")
    assert restored.categories[4] == ("low secret", "high secret")
    assert (restored.ordered, restored.redacted) == ({4}, set())


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, lambda X: X.astype(object)])
def test_time_zone_mismatch_raises(convert):
    naive = pd.DataFrame({"time": pd.date_range("2024-03-20", periods=30)})
    zoned = naive.assign(time=naive["time"].dt.tz_localize("Europe/Paris"))
    in_utc = zoned.assign(time=zoned["time"].dt.tz_convert("UTC"))
    rules = [[{"feature": "time", "at_least": "2024-04-01"}]]
    naive_model = build_model(read_training(convert(naive)), rules)
    zoned_model = build_model(read_training(convert(zoned)), rules)

    assert zoned_model.schema.utc_offsets == {0: 7200}
    np.testing.assert_array_equal(score(zoned_model, convert(in_utc)), score(zoned_model, zoned))
    assert score(zoned_model, convert(naive[:1].assign(time=pd.NaT))).tolist() == [0]
    with pytest.raises(ValueError, match="'time' had a time zone during fit but has none"):
        score(zoned_model, convert(naive))
    with pytest.raises(ValueError, match="'time' had no time zone during fit but has one"):
        score(naive_model, convert(zoned))


def test_free_text_warns_and_is_not_stored():
    frame = pd.DataFrame(
        {
            "note": [f"called about invoice {index}" for index in range(100)],
            "product": [f"large red widget {index % 25}" for index in range(100)],
        }
    )

    with pytest.warns(UserWarning, match="'note' looks like free text") as caught:
        schema = read_training(frame).schema

    assert len(caught) == 1
    assert [len(schema.categories[feature]) for feature in (0, 1)] == [0, 25]
    assert len(read_training_table(InputData(frame), ["note"], None).schema.categories[0]) == 100


def test_column_present_in_one_class_warns():
    y = np.arange(200) % 2
    frame = pd.DataFrame(
        {
            "cancel_reason": np.where(y == 1, "price", None),
            "rare": np.where(np.isin(np.arange(200), [1, 3, 5]), 1.0, np.nan),
            "often_missing": np.where(np.arange(200) < 50, 1.0, np.nan),
        }
    )
    data = Dataset(read_training(frame), y, np.ones(200), Partitioning.from_row_count(200))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_of_leakage(data, Outputs("binary", 1, np.array(["Stayed", "Churned"])))

    [warning] = caught
    assert "'cancel_reason' has a value in 100 rows, all of class 'Churned'" in str(warning.message)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_bins_follow_user_edges(convert):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    X[:, 1] = rng.choice([-3, 0, 0.1, 5, 7, np.inf, np.nan], 300)
    weights = rng.random(300)
    table = read_training(convert(X))
    edges = parse_bin_edges({1: [6.123456789, 0.1, -9, 3, 2, np.inf]}, table.schema)

    bins = choose_bins(table, weights, 16, ONE_THREAD, bin_edges=edges)

    thresholds = [bins.compute_threshold(BinCondition(1, cut)) for cut in (1, 2, 3)]
    assert thresholds == [0.1, 3, 6.123456789]  # no row is below -9 or from 2 to 3
    assert (bins.min_values[1], bins.max_values[1]) == (-9, 6.123456789)
    groups = [[-3, 0], [0.1], [5], [7, np.inf]]
    expected_weights = [weights[np.isin(X[:, 1], group)].sum() for group in groups]
    np.testing.assert_allclose(bins.bin_weights[bins.get_bin_slice(1)], expected_weights)
    default_bins = choose_bins(table, weights, 16, ONE_THREAD)
    np.testing.assert_array_equal(bins.lower_bounds[-16:], default_bins.lower_bounds[-16:])


def test_feature_parameters_are_validated():
    schema = Schema(3, ("late", "day", "plan"), {1: "date", 2: "category"}, {2: ("gold",)})

    assert parse_special_values({"late": np.array([98, 96, 98])}, schema) == {0: (96, 98)}
    assert parse_bin_edges({"day": ["1970-01-02"]}, schema)[1].tolist() == [86_400]
    for parameter, message in [
        ([96], "must be a dictionary"),
        ({"age": [1]}, "'age', which is not a column"),
        ({"plan": [1]}, "kind is 'category'"),
        ({"late": [np.nan]}, r"special_values\['late'\] must list"),
        ({"late": ["96"]}, r"special_values\['late'\] must list"),
        ({"late": [1], 0: [2]}, "twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            parse_special_values(parameter, schema)


@pytest.mark.parametrize("max_bins", [4, 255])
def test_difference_and_ratio_are_split_where_inputs_are_equal(max_bins):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(1000, 2)) * [3, 1]
    X[:2, 0] = X[:2, 1]
    X[2, 0] = np.nan
    derived = [DerivedFeature(kind, (0, 1)) for kind in ("difference", "ratio")]
    table = add_derived_features(read_training(X), derived)

    bins = choose_bins(table, np.ones(1000), max_bins, ONE_THREAD)

    for column, break_even in (2, 0.0), (3, 1.0):
        weights = bins.bin_weights[bins.get_bin_slice(column)]
        cut = bins.lower_bounds[bins.get_bin_slice(column)].searchsorted(break_even)
        assert bins.compute_threshold(BinCondition(column, int(cut))) == break_even
        assert len(weights) <= max_bins
        assert (weights > 0).all()
        expected = (X[:, 0] < X[:, 1]).sum(), 2, 999
        assert (weights[:cut].sum(), weights[cut], weights.sum()) == expected


def test_concatenated_partitions_keep_category_order():
    parts = [FRAME[:2].astype({"email": "category"}), FRAME[2:].astype({"email": "category"})]

    merged = concatenate_parts(parts)

    assert merged["grade"].dtype == FRAME["grade"].dtype
    assert merged["email"].tolist() == FRAME["email"].tolist()
    assert concatenate_parts([part["grade"] for part in parts]).dtype == FRAME["grade"].dtype
