"""Reasons, Shapley values and what they add to a fit.

Usage: python benchmarks/explanations.py [PART...]
"""

import sys
from functools import partial

import numpy as np
from datasets import load_dataset
from harness import measure_time, print_header, print_row, run_parts
from lightgbm import LGBMClassifier
from peers import count_lightgbm_splits
from scipy.special import expit

from terseboost import TerseClassifier
from terseboost._data.dataset import Dataset
from terseboost._data.partitioning import Partitioning
from terseboost._threads import Threads
from terseboost._training.reference import add_reference_statistics


def generate_data(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 20))
    signal = X[:, :8] @ np.linspace(1, 0.2, 8) + np.sin(2 * X[:, 8]) + X[:, 9] * X[:, 10]
    return X, rng.random(n_rows) < expit(signal)


def run_reasons():
    X, y = generate_data(20_000)
    X_test, _ = generate_data(100_000, seed=1)
    terse_model = TerseClassifier(max_conditions=30, n_jobs=1).fit(X, y)
    print_header("Reasons for 100,000 rows of 20 columns", "Model", "Conditions", "Seconds")
    _, seconds = measure_time(partial(terse_model.reasons, X_test))
    print_row("terseboost, top 3", terse_model.size_.conditions, f"{seconds:.4f}")
    for name, parameters in [
        ("default", {}),
        ("of the same size", {"n_estimators": 10, "num_leaves": 4}),
    ]:
        peer = LGBMClassifier(n_jobs=1, verbose=-1, **parameters).fit(X, y)
        seconds = measure_time(partial(peer.predict, X_test, pred_contrib=True))[1]
        print_row(f"LightGBM's pred_contrib, {name}", count_lightgbm_splits(peer), f"{seconds:.4f}")


def run_shapley_values():
    X, y, X_test, y_test = load_dataset("pendigits")
    terse_model = TerseClassifier(n_jobs=1).fit(X, y)
    peer = LGBMClassifier(n_jobs=1, verbose=-1).fit(X, y)
    print_header("Shapley values of the test rows of pendigits", "Model", "Error, %", "Seconds")
    for name, model, explain in [
        (
            "terseboost, against all training rows",
            terse_model,
            partial(terse_model.explain, X_test, background=X),
        ),
        ("LightGBM", peer, partial(peer.predict, X_test, pred_contrib=True)),
    ]:
        error = 100 * np.mean(model.predict(X_test) != y_test)
        print_row(name, f"{error:.2f}", f"{measure_time(explain)[1]:.3f}")


def run_reference():
    model = TerseClassifier(n_jobs=1).fit(*generate_data(20_000))
    title = f"Summarising the training rows for {model.size_.conditions} conditions"
    print_header(title, "Rows", "Seconds", "Seconds to predict them")
    for n_rows in 5_000, 1_000_000:
        X, y = generate_data(n_rows)
        data = Dataset(
            model._read_features(X), y, np.ones(n_rows), Partitioning.from_row_count(n_rows)
        )
        calls = (
            partial(add_reference_statistics, model.model_.terms, data, Threads(1)),
            partial(model.predict, X),
        )
        print_row(f"{n_rows:,}", *(f"{measure_time(call)[1]:.4f}" for call in calls))


if __name__ == "__main__":
    run_parts([run_reasons, run_shapley_values, run_reference], sys.argv[1:])
