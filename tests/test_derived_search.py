"""The search for derived features finds planted ones, finds none in noise, and is invariant."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import expit
from workers import make_random_partitioner, run_on_thread_workers

from terseboost import TerseClassifier, TerseRegressor
from terseboost._data.schema import DerivedFeature, Schema
from terseboost._training.derived import hyperparameters, search
from terseboost._training.derived.parameters import (
    DERIVED_KINDS,
    extend_monotone_signs,
    parse_derived_kinds,
)
from terseboost._training.derived.search import find_derived_features

ROW_COUNT = 1500
CROSS = "\N{MULTIPLICATION SIGN}"


def read_inputs(X, y, loss="squared", sample_weight=None):
    estimator = TerseClassifier() if loss == "log" else TerseRegressor(loss=loss)
    return estimator._read_fit_inputs(X, y, sample_weight, None, None, None)


def run_search(data, outputs, loss="squared", kinds=DERIVED_KINDS, signs=None, **options):
    signs = np.zeros(data.table.schema.n_features, int) if signs is None else np.array(signs)
    return find_derived_features(data, outputs, loss, kinds, signs, **options)


def find_names(X, y, loss="squared", sample_weight=None, offset=None, **options):
    inputs = read_inputs(X, y, loss, sample_weight)
    result = run_search(replace(inputs.data, offset=offset), inputs.outputs, loss, **options)
    schema = inputs.data.table.schema.replace_derived(result.features)
    return [schema.get_name(feature) for feature in range(schema.n_inputs, schema.n_features)]


def make_amounts(seed=0, row_count=ROW_COUNT):
    rng = np.random.default_rng(seed)
    billed = rng.lognormal(6, 1, row_count).round(2)
    paid = (billed * rng.uniform(0.6, 1.2, row_count)).round(2)
    X = pd.DataFrame({"paid": paid, "billed": billed, "age": rng.integers(18, 90, row_count)})
    return X, rng


def make_mixed_table(seed=0, row_count=ROW_COUNT):
    X, rng = make_amounts(seed, row_count)
    X["time"] = pd.Timestamp("1968-01-01") + pd.to_timedelta(rng.integers(1e8, size=row_count), "s")
    X["role"] = pd.Categorical(rng.integers(9, size=row_count))
    X["site"] = pd.Categorical(rng.integers(12, size=row_count))
    X.loc[rng.random(row_count) < 0.05, "age"] = np.nan
    return X, rng


def make_daily_series(year_count, trend=0.0):
    dates = pd.Series(pd.date_range("2019-01-01", periods=int(365 * year_count)))
    signal = 10 * np.sin(2 * np.pi * dates.dt.day_of_year / 365) + 5 * (dates.dt.day_of_week >= 5)
    noise = np.random.default_rng(0).normal(size=len(dates))
    return dates.to_frame("date"), (signal + trend * dates.index / 365 + noise).to_numpy()


@pytest.mark.parametrize("is_quick", [False, True])
def test_comparison_of_two_columns_gives_their_difference(is_quick):
    X, _ = make_amounts()
    assert find_names(X, X.paid < X.billed, "log", is_quick=is_quick) == ["billed - paid"]


@pytest.mark.parametrize("seed", range(4))
def test_comparison_is_found_despite_label_noise(seed):
    X = np.random.default_rng(seed).lognormal(5, 0.5, (2000, 3))
    y = (X[:, 0] < X[:, 1]) ^ (np.arange(2000) % 10 == 0)
    assert find_names(X, y, "log") in (["x0 - x1"], ["x1 - x0"])


@pytest.mark.parametrize(
    "loss", ["squared", "huber", "quantile", "poisson", "gamma", "tweedie", "log"]
)
def test_ratio_is_found_under_every_loss(loss):
    X, rng = make_amounts()
    scores = 1.0 * (X.paid / X.billed > 0.8)
    if loss == "log":
        y = rng.random(ROW_COUNT) < expit(3 * scores - 1.5)
    elif loss in ("poisson", "tweedie"):
        y = rng.poisson(np.exp(scores))
    else:
        y = rng.gamma(4, np.exp(scores))
    assert find_names(X, y, loss) == ["paid / billed"]


def test_multiclass_and_multioutput_targets():
    X, rng = make_amounts()
    ratios = X.paid / X.billed + rng.normal(0, 0.03, ROW_COUNT)
    assert find_names(X, np.digitize(ratios, [0.7, 0.9]), "log") == ["paid / billed"]
    Y = np.column_stack([1e6 * rng.normal(size=ROW_COUNT), np.sin(12 * ratios)])
    Y[::7, 1] = np.nan
    assert find_names(X, Y) == ["paid / billed"]


def test_sum_and_date_difference():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"wage": rng.uniform(2, 6, ROW_COUNT), "tips": rng.uniform(0, 4, ROW_COUNT)})
    X["start"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        rng.integers(900, size=ROW_COUNT), "D"
    )
    days = rng.integers(30, size=ROW_COUNT)
    X["end"] = X.start + pd.to_timedelta(days, "D")
    y = 1.0 * (X.wage + X.tips > 6) + (days > 10) + rng.normal(0, 0.3, ROW_COUNT)
    assert sorted(find_names(X, y)) == ["end - start", "wage + tips"]


@pytest.mark.parametrize("seed", range(8))
def test_noise_gives_no_features(seed):
    X, rng = make_mixed_table(seed, row_count=[100, 1000][seed % 2])
    assert find_names(X, rng.standard_t(2, len(X))) == []
    assert find_names(X, rng.random(len(X)) < 0.1, "log") == []


def test_duplicated_or_heavily_weighted_noise_gives_no_features():
    X, rng = make_mixed_table(row_count=400)
    y = rng.normal(size=400)
    assert find_names(pd.concat([X] * 5), np.tile(y, 5)) == []
    assert find_names(X, y, sample_weight=rng.lognormal(0, 2, 400)) == []


@pytest.mark.parametrize(
    "compute_signal",
    [
        lambda x: x[0] + x[1] - x[2],
        lambda x: np.sin(6 * x[0]) + (x[1] > 0.3),
        lambda x: 4 * x[0] * x[1],
        lambda x: 2.0 * ((x[0] > 0.6) & (x[1] < 0.5)),
        lambda x: 2.0 * ((x[0] > 0.5) ^ (x[1] < 0.5)),
    ],
    ids=["linear", "additive", "product", "rule", "xor"],
)
def test_functions_that_terms_express_give_no_features(compute_signal):
    rng = np.random.default_rng(0)
    X = rng.random((ROW_COUNT, 4))
    assert find_names(X, compute_signal(X.T) + rng.normal(0, 0.2, ROW_COUNT)) == []


def test_offset_is_not_explained_again():
    X, rng = make_amounts()
    offset = np.sin(12 * X.paid / X.billed).to_numpy()
    y = rng.poisson(np.exp(offset))
    assert find_names(X, y, "poisson") == ["paid / billed"]
    assert find_names(X, y, "poisson", offset=offset) == []


@pytest.mark.parametrize(("trend", "expected_redundant"), [(0, (0,)), (1, ())])
def test_seasonal_series_keeps_raw_date_only_with_a_trend(trend, expected_redundant):
    inputs = read_inputs(*make_daily_series(3, trend))
    result = run_search(inputs.data, inputs.outputs)
    assert [feature.part for feature in result.features] == ["day_of_year", "day_of_week"]
    assert result.redundant_inputs == expected_redundant


def test_yearly_part_needs_a_pattern_that_recurs():
    X, y = make_daily_series(1)
    assert find_names(X, y) == ["day of week of date"]
    X, _ = make_daily_series(3)
    event = 5.0 * X.date.between("2020-03-01", "2020-06-01")
    assert find_names(X, event + np.random.default_rng(0).normal(size=len(X))) == []


def test_calendar_part_uses_the_training_time_zone():
    times = pd.Series(pd.date_range("2024-01-01", periods=600, freq="h", tz="Asia/Kolkata"))
    y = (times.dt.hour == 8) + np.random.default_rng(0).normal(0, 0.2, 600)
    inputs = read_inputs(times.to_frame("time"), y)
    expected = DerivedFeature("calendar", (0,), "hour", utc_offset=19_800)
    assert run_search(inputs.data, inputs.outputs).features == (expected,)


@pytest.mark.parametrize("loss", ["squared", "log"])
def test_cross_of_the_only_two_columns_lists_its_recurring_pairs(loss):
    rng = np.random.default_rng(0)
    codes = rng.integers(20, size=(2, 2000))
    X = pd.DataFrame({"role": pd.Categorical(codes[0]), "site": pd.Categorical(codes[1])})
    noise = rng.logistic(size=2000)
    y = rng.normal(0, 2, (20, 20))[*codes] + noise
    inputs = read_inputs(X, y > 0 if loss == "log" else y, loss)
    (cross,) = run_search(inputs.data, inputs.outputs, loss).features
    counts = X.iloc[:, list(cross.inputs)].value_counts()
    assert set(cross.values) == set(counts.index[counts > 1])
    additive = rng.normal(0, 2, (2, 20))[[[0], [1]], codes].sum(axis=0) + noise
    assert find_names(X, additive > 0 if loss == "log" else additive, loss) == []


def test_cross_of_identifiers_is_found_although_its_pairs_rarely_recur():
    rng = np.random.default_rng(0)
    codes = rng.integers(150, size=(2, 30_000))
    X = pd.DataFrame({"role": pd.Categorical(codes[0]), "site": pd.Categorical(codes[1])})
    y = rng.normal(0, 0.3, (150, 150))[*codes] + rng.normal(size=30_000)
    assert len(find_names(X, y)) == 1
    assert find_names(X, rng.permutation(y)) == []


def test_constraints_limit_the_candidates():
    X, _ = make_amounts()
    arguments = X, X.paid < X.billed, "log"
    assert find_names(*arguments, kinds=["ratio"]) == ["paid / billed"]
    assert find_names(*arguments, kinds=["ratio"], signs=[-1, 0, 0]) == []
    assert find_names(*arguments, signs=[-1, 1, 0]) == ["billed - paid"]
    assert find_names(*arguments, signs=[1, 1, 0]) == []
    assert find_names(*arguments, excluded_inputs=[0]) == []
    assert find_names(*arguments, interaction_sets=[[0, 2], [1]]) == []
    assert find_names(*arguments, interaction_sets=[[0, 1]]) == ["billed - paid"]


def test_wide_table_gives_the_same_features_dense_and_sparse():
    rng = np.random.default_rng(0)
    X = rng.random((800, 200)) * (rng.random((800, 200)) < 0.3)
    X[:, [150, 170]] = rng.random((800, 2)) + np.array([0.1, 0])
    y = X[:, 150] > X[:, 170]
    assert find_names(X, y, "log") == find_names(sp.csr_array(X), y, "log") == ["x150 - x170"]


def test_extreme_and_degenerate_columns():
    X, rng = make_amounts(row_count=300)
    X["huge"] = rng.choice([-1, 1], 300) * rng.uniform(1, 1.7, 300) * 1e308
    X["also_huge"] = rng.uniform(1, 1.7, 300) * 1e308
    X["tiny"] = rng.random(300) * 1e-310
    X["constant"] = 1.0
    X["empty"] = np.nan
    X["no_dates"] = pd.Series(pd.NaT, X.index, "M8[s]")
    assert find_names(X, X.paid < X.billed, "log") == ["billed - paid"]
    assert find_names(X, np.ones(300)) == []


class TestInvariance:
    """The limit on rows is lowered, so that the search has to sample."""

    @pytest.fixture(autouse=True)
    def limit_rows(self, monkeypatch):
        monkeypatch.setattr(hyperparameters, "FULL", hyperparameters.FULL._replace(row_count=1000))

    @pytest.fixture
    def table(self):
        X, rng = make_mixed_table()
        y = 2.0 * (X.paid < X.billed) + 2 * (X.time.dt.hour < 6) + rng.normal(0, 0.3, len(X))
        return X, (y + rng.normal(0, 0.5, (9, 12))[X.role, X.site]).to_numpy()

    @pytest.fixture
    def samples(self, monkeypatch):
        """Record what each search reads, since equal features alone could be a coincidence."""
        recorded = []
        search_sample = search._search_sample

        def record_sample(sample, *arguments):
            recorded.append(np.vstack([*sample.columns.values(), sample.targets, sample.weights]))
            return search_sample(sample, *arguments)

        monkeypatch.setattr(search, "_search_sample", record_sample)
        return recorded

    def test_row_and_column_order(self, table, samples):
        X, y = table
        names = find_names(X, y)
        assert {"hour of time", "billed - paid"} < set(names)
        assert any(CROSS in name for name in names)
        assert find_names(X.iloc[::-1, ::-1], y[::-1]) == names
        assert_allclose(*samples, rtol=1e-12)

    def test_weights_match_repeated_rows(self, table, samples):
        X, y = table
        counts = np.random.default_rng(0).integers(4, size=len(X))
        rows = np.repeat(np.arange(len(X)), counts)
        assert find_names(X, y, sample_weight=counts) == find_names(X.iloc[rows], y[rows])
        assert_allclose(*samples, rtol=1e-12)

    @pytest.mark.parametrize("max_hashed_rows", [1400, 10_000])
    def test_partitions(self, table, samples, max_hashed_rows, monkeypatch):
        monkeypatch.setattr(hyperparameters, "MAX_HASHED_ROWS", max_hashed_rows)
        inputs = read_inputs(*table)
        get_partition = make_random_partitioner(ROW_COUNT, 5, np.random.default_rng(1))

        def search_partition(communicator):
            partitioning, rows = get_partition(communicator)
            data = replace(inputs.data.take(rows), partitioning=partitioning)
            return run_search(data, inputs.outputs)

        expected = run_search(inputs.data, inputs.outputs)
        assert run_on_thread_workers(5, search_partition) == [expected] * 5
        assert_allclose(*samples, rtol=1e-9)


def test_parse_derived_kinds():
    assert parse_derived_kinds("auto") == set(DERIVED_KINDS)
    assert parse_derived_kinds(None) == parse_derived_kinds([]) == set()
    assert parse_derived_kinds(("ratio", "sum")) == {"ratio", "sum"}


@pytest.mark.parametrize("value", ["ratio", True, ["product"], [["sum"]], {"sum": 1}])
def test_invalid_derived_features_raises(value):
    with pytest.raises(ValueError, match="derived_features must be") as error:
        parse_derived_kinds(value)
    assert repr(value) in str(error.value)


def test_extend_monotone_signs():
    schema = Schema(3, names=("a", "b", "c")).replace_derived(
        [
            DerivedFeature("difference", (2, 0)),
            DerivedFeature("sum", (1, 2)),
            DerivedFeature("difference", (0, 1)),
            DerivedFeature("code", (0,), values=(99.0,)),
        ]
    )
    assert extend_monotone_signs(np.array([1, -1, 0]), schema).tolist() == [1, -1, 0, -1, -1, 1, 0]
    with pytest.raises(ValueError, match="derived feature 'a - b'"):
        extend_monotone_signs(np.array([1, 1, 0]), schema)


def test_fit_learns_a_comparison_in_three_conditions():
    X, _ = make_amounts(row_count=3000)
    y = X.paid < X.billed
    model = TerseClassifier().fit(X[:1000], y[:1000])
    assert model.size_.conditions <= 3
    assert model.score(X[1000:], y[1000:]) > 0.999


def test_fit_predicts_the_next_year_of_a_seasonal_series():
    X, y = make_daily_series(4)
    predictions = TerseRegressor().fit(X[:-365], y[:-365]).predict(X[-365:])
    assert np.sqrt(np.mean((predictions - y[-365:]) ** 2)) < 1.5
