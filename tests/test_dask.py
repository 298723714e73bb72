"""Fits and predictions on a real cluster of worker processes."""

import itertools
import logging
import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold
from workers import assert_same_model

import terseboost
from terseboost import (
    AdaBoostMHClassifier,
    SparseBoostClassifier,
    SparseBoostRegressor,
    TerseClassifier,
    TerseRegressor,
)
from terseboost._cli.cluster import connect_to_cluster
from terseboost._distributed import launch
from terseboost._estimators.session import PROGRESS_CALLBACK


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": logging.CRITICAL}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        # Otherwise a worker that is killed twice in 15 s is not restarted.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.Client(n_workers=2, host="127.0.0.1", **options) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=60)
    return cluster


@pytest.fixture
def round_robin_placement(monkeypatch):
    """Assign partitions to workers round-robin, regardless of where Dask stored them."""
    locate_partitions = launch._locate_partitions

    def assign_round_robin(client, tables):
        locations = locate_partitions(client, tables)
        return [np.resize(sorted(client.nthreads()), len(addresses)) for addresses in locations]

    monkeypatch.setattr(launch, "_locate_partitions", assign_round_robin)


def make_dask_frame(values, sizes):
    """Return a Dask frame with partitions of these sizes."""
    bounds = itertools.pairwise(np.cumsum([0, *sizes]))
    parts = [dask.delayed(values.take)(range(start, stop)) for start, stop in bounds]
    return dd.from_delayed(parts, values[:0], verify_meta=False)


@pytest.mark.usefixtures("round_robin_placement")
@pytest.mark.parametrize("sizes", [(150, 150), (0, 3, 200, 0, 0, 97)], ids=str)
def test_dask_frame_fit_matches_local_fit(client, make_classifier, mixed_data, sizes, caplog):
    X, y = mixed_data
    order = 100 + np.lexsort((X["shop"][100:], y[100:]))  # partitions lack classes and categories
    X_val = X[:100]
    y_val = y[:100]
    X = X.iloc[order]
    y = pd.Series(y[order], name="grade")
    caplog.set_level(logging.INFO, "terseboost")
    actual = make_classifier().fit(
        make_dask_frame(X, sizes),
        make_dask_frame(y, (100, 200)),
        X_val=make_dask_frame(X_val, [100]),
        y_val=y_val,
    )
    assert_same_model(actual, make_classifier().fit(X, y, X_val=X_val, y_val=y_val))
    assert actual.model_.outputs.names == ("grade",)
    assert caplog.records[-1].args[1] > 0, "both workers took part"


@pytest.mark.parametrize("estimator", [TerseRegressor(), SparseBoostRegressor()], ids=repr)
@pytest.mark.parametrize("as_block", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
def test_arrays_with_weights_and_several_targets(client, numeric_data, estimator, as_block):
    X, _ = numeric_data
    Y = X[:, :2] + X[:, 2:4] ** 2
    weights = np.arange(300) % 3
    estimator = clone(estimator).set_params(cv=[(np.arange(80, 300), np.arange(80))])
    blocks = da.from_array(X, ((1, 0, 120, 179), 5)).map_blocks(as_block)
    actual = clone(estimator).fit(blocks, da.from_array(Y, (70, 1)), da.from_array(weights, 100))
    assert_same_model(actual, estimator.fit(X, Y, weights))
    assert_allclose(actual.predict(blocks).compute(), actual.predict(X))
    assert actual.score(blocks, da.from_array(Y)) == pytest.approx(actual.score(X, Y))


@pytest.mark.usefixtures("round_robin_placement")
@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
@pytest.mark.parametrize(
    "estimator", [SparseBoostRegressor(), TerseRegressor(max_conditions=10)], ids=repr
)
def test_rates_with_exposures(client, numeric_data, estimator, loss):
    X = numeric_data[0].copy()
    exposure = 0.2 + np.arange(300) % 5 / 5
    rates = np.exp(X[:, 0] - X[:, 1] ** 2) * ((X[:, 2] > 0) | (loss == "gamma"))
    estimator = clone(estimator).set_params(loss=loss, cv=[(np.arange(80, 300), np.arange(80))])
    blocks = da.from_array(X, 70)
    actual = clone(estimator).fit(blocks, da.from_array(rates, 70), exposure)
    assert_same_model(actual, estimator.fit(X, rates, exposure))
    assert_allclose(actual.predict(blocks).compute(), actual.predict(X))
    with pytest.raises(ValueError, match="y is -1 in row 250"):
        estimator.fit(blocks, np.where(np.arange(300) == 250, -1, rates))


@pytest.mark.usefixtures("round_robin_placement")
def test_monotone_quantiles(client, numeric_data):
    X = numeric_data[0]
    y = np.sin(2 * numeric_data[0][:, 0]) + numeric_data[1]
    estimator = TerseRegressor(
        loss="quantile", quantile=[0.1, 0.5, 0.9], monotonic_cst={0: 1}, max_conditions=10
    ).set_params(cv=[(np.arange(80, 300), np.arange(80))])
    blocks = da.from_array(X, 70)
    actual = clone(estimator).fit(blocks, da.from_array(y, 70))
    assert_same_model(actual, estimator.fit(X, y))
    assert actual.score(blocks, da.from_array(y)) == pytest.approx(actual.score(X, y))
    quantiles, shifted_quantiles = (
        actual.predict(blocks + shift * np.eye(5)[0]).compute() for shift in (0, 1)
    )
    assert np.diff(quantiles, axis=1).min() >= 0
    assert (shifted_quantiles - quantiles).min() >= 0 < (shifted_quantiles - quantiles).max()


@pytest.mark.usefixtures("round_robin_placement")
def test_outlier_warning_reports_global_row_index(client, numeric_data):
    X = numeric_data[0].copy()
    y = numeric_data[0][:, 0]
    X[250, 0] = 999
    with pytest.warns(UserWarning, match="999 in row 250"):
        SparseBoostRegressor(alpha=0.01).fit(da.from_array(X, 70), y)


def test_ordered_target_offset_and_validation_weights_match_local_fit(client, numeric_data):
    X, classes = numeric_data
    frame = pd.DataFrame(X).add_prefix("x")
    frame["y"] = pd.Categorical(np.where(classes, "high", "low"), ["low", "high"], ordered=True)
    frame["weight"] = np.abs(X[:, 3])

    def fit_estimator(rows):
        features = rows[["x0", "x1", "x4"]]
        return SparseBoostClassifier(offset_feature="x4").fit(
            features, rows.y, X_val=features, y_val=rows.y, sample_weight_val=rows.weight
        )

    actual = fit_estimator(dd.from_pandas(frame, npartitions=6))
    expected = fit_estimator(frame)
    assert actual.model_.outputs.positive_index == 0
    assert_allclose(actual.validation_curve_["loss"], expected.validation_curve_["loss"], rtol=1e-6)


def test_regularization_path_and_feature_selection(client, numeric_data):
    X, y = numeric_data
    blocks = da.from_array(X, (70, 2))
    estimator = SparseBoostClassifier(max_features=2)
    actual, expected = (estimator.path(data, y, [0.1, 0.01]) for data in (blocks, X))
    assert_allclose(actual.objectives, expected.objectives, rtol=1e-6)
    assert_array_equal(estimator.fit(blocks, y).transform(blocks).compute(), X[:, :2])


def test_predictions_are_lazy_and_unaffected_by_refit(client, make_classifier, mixed_data):
    X, y = mixed_data
    model = make_classifier().fit(X, y)
    frame = make_dask_frame(X, (0, 390, 10)).persist()
    methods = "predict", "predict_proba", "decision_function"
    lazy_results, expected_results = (
        [getattr(model, name)(data) for name in methods] for data in (frame, X)
    )
    failing_prediction = model.predict(frame.map_partitions(lambda _: 1 / 0, meta=X[:0]))
    with pytest.raises(ValueError, match="lacks the column"):
        model.predict(frame.drop(columns="size"))
    model.fit(X, y[::-1])
    for actual, expected in zip(lazy_results, expected_results, strict=True):
        assert isinstance(actual, da.Array)
        assert_array_equal(actual.compute(), expected)
    with pytest.raises(ZeroDivisionError):
        failing_prediction.compute()


@pytest.mark.parametrize(
    ("corrupt_input", "message"),
    [
        (lambda X, y: (X, y[1:]), "y has 299 rows, but X has 300"),
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
        (lambda X, y: (X[:, 0], y), "1 dimension"),
        (lambda X, y: (X, None), "y is None"),
        (lambda X, y: (X, 0 * y), "only one class"),
        (lambda X, y: (X, da.where(da.arange(300) == 250, np.nan, y)), "row 250"),
    ],
)
def test_invalid_input_raises_same_errors_as_local_fit(
    client, numeric_data, corrupt_input, message
):
    with pytest.raises(ValueError, match=message):
        TerseClassifier().fit(*corrupt_input(*(da.from_array(data, 70) for data in numeric_data)))


def test_in_memory_operations_reject_dask_input(client, numeric_data):
    X = da.from_array(numeric_data[0], 70)
    y = numeric_data[1]
    with pytest.raises(ValueError, match="splitter"):
        TerseClassifier(cv=KFold()).fit(X, y)
    with pytest.raises(TypeError, match="compute"):
        TerseClassifier().fit(*numeric_data).explain(X)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_cli_reads_files_on_workers(client, run_cli, clean_frame, suffix):
    clean_frame = clean_frame.sort_values("label").assign(weight=1 + np.arange(200) % 2)
    clean_frame.loc[clean_frame.index[-20:], "town"] = clean_frame.town[-20:].str.upper()
    clean_frame.loc[clean_frame.index[[5, 150]], "label"] = None
    for index, part in enumerate(
        [clean_frame[:30], clean_frame[:0], clean_frame[30:].iloc[:, ::-1]]
    ):
        getattr(part, f"to_{suffix}")(f"part-{index}.{suffix}", index=False)
    getattr(clean_frame, f"to_{suffix}")(f"whole.{suffix}", index=False)
    options = "--target label --weight weight --set early_stopping=false --set max_terms=8"
    run_cli(f"fit whole.{suffix} -o whole.json {options}")
    run_cli(f"fit part-*.{suffix} -o parts.json {options}")
    output = run_cli(
        f"fit part-*.{suffix} -o dask.json {options} --scheduler {client.scheduler.address}"
    )
    assert "on 198 rows" in output.out
    assert "2 rows without a target" in output.err
    assert "row ID" in output.err
    for name in "parts.json", "dask.json":
        actual = terseboost.load(name)
        expected = terseboost.load("whole.json")
        assert_same_model(actual, expected)
        assert actual.model_.schema == expected.model_.schema


@pytest.mark.usefixtures("round_robin_placement")
def test_groups_and_duplicates_share_a_fold_across_workers(client, run_cli):
    rng = np.random.default_rng(0)
    subject_features = pd.DataFrame(rng.normal(size=(150, 4)))
    subjects = rng.permutation(600) % 150
    X = subject_features.add_prefix("x").iloc[subjects].reset_index(drop=True)
    y = pd.Series(rng.random(150)[subjects] < 0.5)  # predictable only through leakage
    X_visits = X.assign(day=rng.random(600))
    names = pd.Series(subjects).map("s{}".format)
    for start in 0, 300:
        X_visits.assign(who=names, y=y)[start : start + 300].to_csv(
            f"part-{start}.csv", index=False
        )
    options = "--method adaboost --set n_estimators=40 --set cv=2 --target y --groups who"
    run_cli(f"fit part-*.csv -o m.json {options} --scheduler {client.scheduler.address}")
    model = AdaBoostMHClassifier(n_estimators=40, cv=2)
    sizes = (250, 350)
    for actual in (
        terseboost.load("m.json"),
        clone(model).fit(make_dask_frame(X, sizes), y),
        clone(model).fit(
            make_dask_frame(X_visits, sizes), y, groups=make_dask_frame(names, (100, 500))
        ),
    ):
        assert actual.validation_curve_["loss"].min() > 0.6
    assert model.fit(make_dask_frame(X_visits, sizes), y).validation_curve_["loss"].min() < 0.5


def test_cli_starts_local_workers_and_infers_task_from_all_files(run_cli, clean_frame):
    clean_frame.assign(label=np.arange(200) % 2).to_parquet("a.parquet")
    clean_frame.assign(label=clean_frame.price.fillna(0)).to_parquet("b.parquet")
    output = run_cli("fit *.parquet -o m.json --target label --method sparse --workers 2")
    assert "SparseBoostRegressor (regression) on 400 rows" in output.out
    clean_frame.drop(columns="town").to_parquet("c.parquet")
    assert (
        "c.parquet has no column 'town'"
        in run_cli("fit *.parquet -o m --target label", exit_code=1).err
    )


def test_local_cluster_binds_loopback_and_requires_tls():
    with connect_to_cluster(None, 1) as client:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        hosts = {
            connection.laddr.ip
            for process in processes
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        }
        assert hosts == {"127.0.0.1"}
        with pytest.raises(OSError):
            distributed.Client(client.scheduler.address.replace("tls:", "tcp:"), timeout=0.5)


@pytest.fixture
def killed_worker_pids(client, n_killed):
    """Kill `n_killed` workers after the first checkpoint, and yield their process IDs."""
    killed = []

    def kill_workers(done, status, save_partial_model):
        if not killed:
            killed.extend(sorted(client.run(os.getpid).values())[-n_killed:])
            for pid in killed:
                os.kill(pid, signal.SIGKILL)

    token = PROGRESS_CALLBACK.set(kill_workers)
    yield killed
    PROGRESS_CALLBACK.reset(token)


LONG_FITS = [
    AdaBoostMHClassifier(n_estimators=250, early_stopping=False),
    TerseClassifier(early_stopping=False, max_terms=100, max_factors=3),
]


@pytest.mark.usefixtures("round_robin_placement")
@pytest.mark.parametrize("estimator", LONG_FITS, ids=repr)
@pytest.mark.parametrize("n_killed", [1])
def test_fit_recovers_from_worker_loss(client, numeric_data, estimator, n_killed, request, caplog):
    X = pd.DataFrame(numeric_data[0])
    y = numeric_data[1]
    expected = clone(estimator).fit(X, y)
    frame = make_dask_frame(X, (100, 120, 80))
    killed = request.getfixturevalue("killed_worker_pids")
    actual = clone(estimator).fit(frame, y)
    assert killed
    assert "resuming from the partial model" in caplog.text
    assert_same_model(actual, expected)


@pytest.mark.usefixtures("round_robin_placement")
@pytest.mark.parametrize("n_killed", [2])  # a surviving worker could hold replicas of the rows
def test_unrecoverable_partition_loss_raises_and_keeps_partial_model(
    client, numeric_data, n_killed, request
):
    X = pd.DataFrame(numeric_data[0])
    y = numeric_data[1]
    expected = clone(LONG_FITS[0]).fit(X, y)
    estimator = clone(LONG_FITS[0])
    estimator.set_params(n_estimators=10**5)  # it must last until the workers are killed
    pairs = zip([X[:150], X[150:]], client.nthreads(), strict=True)
    frame = dd.from_delayed([client.scatter(part, workers=worker) for part, worker in pairs], X[:0])
    request.getfixturevalue("killed_worker_pids")
    with pytest.raises(ConnectionError, match="cannot compute it again.*partial model"):
        estimator.fit(frame, y)
    assert 0 < estimator.n_iter_ < 250
    assert_same_model(estimator.set_params(warm_start=True, n_estimators=250).fit(X, y), expected)
