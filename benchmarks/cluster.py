"""Two one-thread Dask workers beside two local threads.

Usage: python benchmarks/cluster.py [PART...]
"""

import logging
import logging.handlers
import resource
import sys
import time
import warnings

import dask.array as da
import distributed
import lightgbm
import numpy as np
import xgboost.dask
from dask import delayed
from harness import print_header, print_row, run_parts
from sklearn.metrics import log_loss

from terseboost import AdaBoostMHClassifier, SparseBoostClassifier, TerseClassifier

PARTITION_COUNT = 20
ROW_COUNTS = 100_000, 1_000_000, 10_000_000
LOG_HANDLER = logging.handlers.BufferingHandler(10**6)
ESTIMATORS = {
    "TerseClassifier": TerseClassifier,
    "AdaBoostMHClassifier, 100 rounds": lambda: AdaBoostMHClassifier(
        n_estimators=100, early_stopping=False
    ),
    "SparseBoostClassifier": SparseBoostClassifier,
}


def generate_data(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 30), np.float32)
    score = X[:, :10] @ np.linspace(1, 0.1, 10) + X[:, 10] * X[:, 11] + np.sin(2 * X[:, 12])
    score += 2.0 * ((X[:, 13] > 0.5) & (X[:, 14] < 0)) + np.abs(X[:, 15]) - 1
    return X, (score + rng.logistic(size=n_rows) > 0).astype(np.int8)


def generate_local_data(n_rows):
    partitions = (generate_data(n_rows // PARTITION_COUNT, seed) for seed in range(PARTITION_COUNT))
    return tuple(map(np.concatenate, zip(*partitions, strict=True)))


def generate_distributed_data(client, n_rows):
    partition_rows = n_rows // PARTITION_COUNT
    workers = list(client.nthreads())
    partitions = [
        delayed(
            client.submit(generate_data, partition_rows, seed, workers=workers[seed % len(workers)])
        )
        for seed in range(PARTITION_COUNT)
    ]
    X = da.concatenate(
        [
            da.from_delayed(partition[0], (partition_rows, 30), np.float32)
            for partition in partitions
        ]
    )
    y = da.concatenate(
        [da.from_delayed(partition[1], (partition_rows,), np.int8) for partition in partitions]
    )
    arrays = client.persist([X, y])
    distributed.wait(arrays)
    return arrays


def time_fit(model, X, y):
    """Fit `model` in place, and return the seconds."""
    start_time = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start_time


def compute_test_loss(model):
    X, y = generate_data(100_000, PARTITION_COUNT)
    if isinstance(model, xgboost.dask.DaskXGBClassifier):
        return log_loss(y, model.get_booster().inplace_predict(X))
    return log_loss(y, getattr(model, "to_local", lambda: model)().predict_proba(X))


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def start_cluster(n_workers=2):
    client = distributed.Client(
        n_workers=n_workers,
        threads_per_worker=2 // n_workers,
        memory_limit=0,
        dashboard_address=None,
    )
    for create_estimator in ESTIMATORS.values():  # loads the kernels
        create_estimator().fit(*generate_distributed_data(client, 2000)).predict(
            generate_data(10, 0)[0]
        )
    return client


def run_memory():
    """This part must run first, since a process's peak memory never decreases."""
    print_header("The client, with the scheduler in its process", "Rows", "Peak memory, MB")
    with start_cluster() as client:
        for n_rows in ROW_COUNTS:
            TerseClassifier().fit(*generate_distributed_data(client, n_rows))
            print_row(f"{n_rows:,}", get_peak_megabytes())


def run_estimators():
    columns = "Two threads, s", "Two workers, s", "Ratio", "Terms", "Round trips a term"
    print_header(
        "terseboost", "Rows", "Model", *columns, "kB a term", "Log loss, local and on Dask"
    )
    with start_cluster() as client:
        for create_estimator in ESTIMATORS.values():
            create_estimator().fit(*generate_local_data(2000))
        for n_rows in ROW_COUNTS:
            distributed_data = generate_distributed_data(client, n_rows)
            local_data = generate_local_data(n_rows)
            for name, create_estimator in ESTIMATORS.items():
                local_model = create_estimator()
                dask_model = create_estimator()
                local_seconds = time_fit(local_model, *local_data)
                dask_seconds = time_fit(dask_model, *distributed_data)
                n_round_trips, n_bytes = LOG_HANDLER.buffer[-1].args
                n_terms = dask_model.size_.terms
                print_row(
                    f"{n_rows:,}",
                    name,
                    f"{local_seconds:.1f}",
                    f"{dask_seconds:.1f}",
                    f"{dask_seconds / local_seconds:.2f}",
                    n_terms,
                    f"{n_round_trips / n_terms:.1f}",
                    f"{n_bytes / n_terms / 1e3:.0f}",
                    f"{compute_test_loss(local_model):.4f}, {compute_test_loss(dask_model):.4f}",
                )


def run_threads():
    columns = "Two threads, s", "Two workers, s", "One worker with two threads, s"
    print_header("TerseClassifier", "Rows", *columns)
    TerseClassifier().fit(*generate_local_data(2000))
    seconds = {
        n_rows: [time_fit(TerseClassifier(), *generate_local_data(n_rows))] for n_rows in ROW_COUNTS
    }
    for n_workers in 2, 1:
        with start_cluster(n_workers) as client:
            for n_rows in ROW_COUNTS:
                seconds[n_rows].append(
                    time_fit(TerseClassifier(), *generate_distributed_data(client, n_rows))
                )
    for n_rows, durations in seconds.items():
        print_row(f"{n_rows:,}", *(f"{duration:.1f}" for duration in durations))


def run_peers():
    print_header("Ten million rows on two workers", "Model", "Fit, s", "Log loss")
    with start_cluster() as client:
        X, y = generate_distributed_data(client, 10_000_000)
        for model in (
            TerseClassifier(),
            lightgbm.DaskLGBMClassifier(verbose=-1),
            xgboost.dask.DaskXGBClassifier(verbosity=0),
        ):
            seconds = time_fit(model, X, y)
            print_row(type(model).__name__, f"{seconds:.1f}", f"{compute_test_loss(model):.4f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("terseboost").setLevel(logging.INFO)
    logging.getLogger("terseboost").addHandler(LOG_HANDLER)
    run_parts([run_memory, run_estimators, run_threads, run_peers], sys.argv[1:])
