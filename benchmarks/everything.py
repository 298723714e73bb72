"""Every feature on generated inputs of many shapes.

Usage: python benchmarks/everything.py [PART...]
"""

import contextlib
import dataclasses
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp
import xgboost
from harness import measure_time, print_header, print_row, run_parts
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss

import terseboost
from terseboost import AdaBoostMHClassifier, SparseBoostClassifier, TerseClassifier
from terseboost._training.terse.teacher import TeacherEnsemble

TEST_ROWS = 5000
SCALE_FACTORS = 1, 10
ESTIMATORS = {
    "Terse": partial(TerseClassifier, n_jobs=1),
    "AdaBoost.MH": partial(AdaBoostMHClassifier, n_jobs=1),
    "Sparse": partial(SparseBoostClassifier, n_jobs=1),
}
PEERS = {
    "LightGBM": partial(lightgbm.LGBMClassifier, n_jobs=1, verbose=-1),
    "XGBoost": partial(xgboost.XGBClassifier, n_jobs=1, enable_categorical=True),
}


class Measurement(NamedTuple):
    fit_seconds: float
    predict_seconds: float
    loss: float
    model: Any


def generate_numeric_data(n_rows, n_columns, n_classes=2, missing_fraction=0.0):
    """Classes follow six columns, two of their products and noise."""
    rng = np.random.default_rng(31)
    X = rng.normal(size=(n_rows + TEST_ROWS, n_columns))
    signal = np.column_stack([X[:, :6], X[:, 0] * X[:, 6], np.abs(X[:, 1]) * (X[:, 7] > 0)])
    scores = signal @ np.random.default_rng(5).normal(size=(8, n_classes))
    X[rng.random(X.shape) < missing_fraction] = np.nan
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[-n_classes:] = np.arange(n_classes)
    return X, y


def generate_text_data(n_rows, n_categories):
    X, y = generate_numeric_data(n_rows, 8)
    rng = np.random.default_rng(7)
    codes = (n_categories * rng.random(len(y)) ** 2).astype(int)
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    frame["shop"] = pd.Series(codes).map("shop {}".format)
    return frame, np.where(rng.random(n_categories)[codes] < 0.2, 1, y)


def generate_sparse_data(n_rows, n_columns):
    rng = np.random.default_rng(3)
    total_rows = n_rows + TEST_ROWS
    nonzero_count = 40 * total_rows
    columns = (n_columns * rng.random(nonzero_count) ** 4).astype(np.int32)
    rows = np.arange(nonzero_count, dtype=np.int32) // 40
    X = sp.csr_matrix((rng.random(nonzero_count), (rows, columns)), (total_rows, n_columns))
    scores = X[:, :200] @ rng.normal(size=200) + rng.logistic(size=total_rows) / 2
    return X, (scores > 0).astype(int)


# The names give the shapes at a scale factor of 1.
SHAPES = {
    "tiny: 200 × 8": lambda size: generate_numeric_data(200 * size, 8),
    "tall: 50,000 × 20": lambda size: generate_numeric_data(50_000 * size, 20),
    "wide: 2,000 × 500": lambda size: generate_numeric_data(2000, 500 * size),
    "200 classes: 5,000 × 20": lambda size: generate_numeric_data(5000 * size, 20, 200),
    "10,000 categories: 30,000 × 9": lambda size: generate_text_data(30_000 * size, 10_000 * size),
    "90% missing: 30,000 × 30": lambda size: generate_numeric_data(
        30_000 * size, 30, missing_fraction=0.9
    ),
    "sparse: 10,000 × 10,000": lambda size: generate_sparse_data(10_000 * size, 10_000),
}

# These tables also hold the TEST_ROWS rows that `generate_numeric_data` adds.
SCALED_DIMENSIONS = {
    "rows": lambda factor: generate_numeric_data(10_000 * factor - TEST_ROWS, 20),
    "rows, 90% missing": lambda factor: generate_numeric_data(
        10_000 * factor - TEST_ROWS, 30, missing_fraction=0.9
    ),
    "columns": lambda factor: generate_numeric_data(0, 50 * factor, 3),
    "classes": lambda factor: generate_numeric_data(0, 20, 3 * factor),
    "categories": lambda factor: generate_text_data(15_000, 500 * factor),
}


def convert_for_peer(X):
    """The peers take no text, so their times include making it categorical."""
    if isinstance(X, pl.DataFrame):
        return convert_for_peer(X.to_pandas())
    return X.astype({"shop": "category"}) if "shop" in getattr(X, "columns", ()) else X


def measure_model(create_model, X, y, prepare_input=lambda X: X):
    """Return the seconds to fit and to predict, the test log loss, and the model."""
    model, fit_seconds = measure_time(
        lambda: create_model().fit(prepare_input(X)[TEST_ROWS:], y[TEST_ROWS:]), time_budget=1
    )
    X_test = prepare_input(X)[:TEST_ROWS]
    probabilities, predict_seconds = measure_time(
        lambda: model.predict_proba(X_test), time_budget=0.3
    )
    loss = log_loss(y[:TEST_ROWS], probabilities, labels=model.classes_)
    return Measurement(fit_seconds, predict_seconds, loss, model)


def run_fits():
    columns = "Fit, s", "Fit / the faster peer's", "Predict / the faster peer's", "Log loss"
    print_header("Fits", "Shape", "Times", "Model", *columns)
    for name, generate in SHAPES.items():
        for size in SCALE_FACTORS:
            X, y = generate(size)
            peers = {
                label: measure_model(create_model, X, y, convert_for_peer)
                for label, create_model in PEERS.items()
            }
            peer_fit_seconds = min(result.fit_seconds for result in peers.values())
            peer_predict_seconds = min(result.predict_seconds for result in peers.values())
            results = {
                label: measure_model(create_model, X, y)
                for label, create_model in ESTIMATORS.items()
            }
            for label, result in (results | peers).items():
                print_row(
                    name,
                    size,
                    label,
                    f"{result.fit_seconds:.2f}",
                    f"{result.fit_seconds / peer_fit_seconds:.2f}",
                    f"{result.predict_seconds / peer_predict_seconds:.2f}",
                    f"{result.loss:.3f}",
                )


def run_linear():
    print_header("Choosing a penalty by five folds", "Shape", "Model", "Fit, s", "Log loss")
    for name, generate in SHAPES.items():
        if name.startswith(("tiny", "tall", "wide", "200", "sparse")):
            for label, create_model in (
                ("Sparse", ESTIMATORS["Sparse"]),
                ("ridge", LogisticRegressionCV),
            ):
                result = measure_model(create_model, *generate(1))
                print_row(name, label, f"{result.fit_seconds:.2f}", f"{result.loss:.3f}")


def time_input_kind(create_model, prepare_input, select_rows, y):
    """Return the seconds to fit on 50,000 rows, and to predict 1, 5,000 and 500,000."""
    X_train = select_rows(slice(50_000))
    model, fit_seconds = measure_time(
        lambda: create_model().fit(prepare_input(X_train), y[:50_000]), time_budget=1
    )

    def predict(X):
        return model.predict_proba(prepare_input(X))

    durations = [fit_seconds]
    for n_rows in 1, 5000, 500_000:
        call = partial(predict, select_rows(slice(n_rows)))
        durations.append(measure_time(call, time_budget=0.5, max_calls=20)[1])
    return durations


def run_inputs():
    print_header(
        "Kinds of input: Terse's time, and its ratio to the faster peer's",
        "Input", "Fit on 50,000 rows", "Predict 1", "Predict 5,000", "Predict 500,000",
    )  # fmt: skip
    X, y = generate_numeric_data(500_000, 20)
    frame, labels = generate_text_data(500_000, 50)
    kinds = {
        "NumPy, by row": (lambda rows: X[rows].copy(), y),
        "NumPy, by column": (lambda rows: np.asfortranarray(X[rows]), y),
        "NumPy, float32": (lambda rows: X[rows].astype(np.float32), y),
        "pandas": (lambda rows: pd.DataFrame(X[rows]).add_prefix("x"), y),
        "pandas with text": (lambda rows: frame[rows].copy(), labels),
        "polars with text": (lambda rows: pl.from_pandas(frame[rows]), labels),
        "CSR": (lambda rows: sp.csr_matrix(X[rows] * (X[rows] > 0.5)), y),
    }
    for name, (select_rows, y) in kinds.items():
        terse_durations = time_input_kind(ESTIMATORS["Terse"], lambda X: X, select_rows, y)
        peer_durations = [
            time_input_kind(create_model, convert_for_peer, select_rows, y)
            for create_model in PEERS.values()
        ]
        ratios = terse_durations / np.min(peer_durations, axis=0)
        pairs = zip(terse_durations, ratios, strict=True)
        print_row(name, *(f"{1e3 * seconds:.3g} ms, {ratio:.2f}" for seconds, ratio in pairs))


def run_features():
    print_header("Other features, in ms", "Shape", "Feature", "Terse", "LightGBM", "XGBoost")
    for name in "tiny: 200 × 8", "tall: 50,000 × 20", "10,000 categories: 30,000 × 9":
        X, y = SHAPES[name](10)
        model = measure_model(ESTIMATORS["Terse"], X, y).model
        lightgbm_model, xgboost_model = (
            measure_model(create_model, X, y, convert_for_peer).model
            for create_model in PEERS.values()
        )
        rows = X[:1000]
        peer_rows = convert_for_peer(X)[:1000]
        matrix = xgboost.DMatrix(peer_rows, enable_categorical=True)
        with tempfile.TemporaryDirectory() as directory:
            terse_path = f"{directory}/terse.json"
            lightgbm_path = f"{directory}/lightgbm.txt"
            xgboost_path = f"{directory}/xgboost.ubj"
            calls = {
                "explain 1,000 rows": [
                    partial(model.explain, rows),
                    partial(lightgbm_model.predict, peer_rows, pred_contrib=True),
                    partial(xgboost_model.get_booster().predict, matrix, pred_contribs=True),
                ],
                "list the terms": [
                    model.terms,
                    lightgbm_model.booster_.dump_model,
                    xgboost_model.get_booster().get_dump,
                ],
                "save": [
                    partial(model.save, terse_path),
                    partial(lightgbm_model.booster_.save_model, lightgbm_path),
                    partial(xgboost_model.save_model, xgboost_path),
                ],
                "load": [
                    partial(terseboost.load, terse_path),
                    partial(lightgbm.Booster, model_file=lightgbm_path),
                    partial(xgboost.Booster, model_file=xgboost_path),
                ],
            }
            for export_format in "c", "sql", "onnx", "python":
                model.export(f"{directory}/model", export_format)  # imports what it needs
                calls[f"export to {export_format}"] = [
                    partial(model.export, f"{directory}/model", export_format)
                ]
            for feature, library_calls in calls.items():
                durations = [measure_time(call, time_budget=0.5)[1] for call in library_calls]
                cells = [f"{1e3 * seconds:.1f}" for seconds in durations]
                print_row(f"{name}, times 10", feature, *cells, *[""] * (3 - len(cells)))


PEER_FIT = """
import lightgbm, pandas, sys
X = pandas.read_csv(sys.argv[1], engine="pyarrow").astype({"shop": "category"}); y = X.pop("y")
lightgbm.LGBMClassifier(verbose=-1).fit(X, y).booster_.save_model("peer.txt")
"""
PEER_PREDICT = """
import lightgbm, pandas, sys
X = pandas.read_csv(sys.argv[1], engine="pyarrow").astype({"shop": "category"}); X.pop("y")
pandas.Series(lightgbm.Booster(model_file="peer.txt").predict(X) > 0.5).to_csv("peer.csv")
"""


def run_commands():
    print_header("Whole processes on all cores, in s", "Rows", "Command", "terseboost", "LightGBM")
    with tempfile.TemporaryDirectory() as directory:

        def time_process(*arguments):
            run = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
            return f"{measure_time(partial(run, [sys.executable, *arguments]), max_calls=3)[1]:.2f}"

        import_seconds = time_process("-c", "from terseboost import TerseClassifier")
        print_row("", "import", import_seconds, time_process("-c", "import lightgbm"))
        for n_rows in 200, 50_000, 500_000:
            X, y = generate_text_data(n_rows, 50)
            X.assign(y=y)[:n_rows].to_csv(Path(directory) / "data.csv", index=False)
            for command, peer in {
                "fit data.csv --target y -o m.json": PEER_FIT,
                "predict m.json data.csv -o p.csv": PEER_PREDICT,
                "evaluate m.json data.csv": None,
                "report m.json data.csv -o r.html": None,
                "show m.json": None,
                "export m.json -o m.c": None,
            }.items():
                terse_seconds = time_process("-m", "terseboost", *command.split())
                peer_seconds = time_process("-c", peer, "data.csv") if peer else ""
                print_row(f"{n_rows:,}", command.split()[0], terse_seconds, peer_seconds)


def measure_time_and_memory(call):
    seconds = measure_time(call, time_budget=1, max_calls=3)[1]
    tracemalloc.start()
    call()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak_bytes])


def repeat_terms(estimator, repeat_count):
    larger = estimator.at_size(10**6)
    larger.model_ = dataclasses.replace(larger.model_, terms=larger.model_.terms * repeat_count)
    return larger


def run_classes():
    """Each fit is timed once while its memory is traced, as the largest take minutes."""
    columns = "Rows", "Classes", "Model", "Fit, s", "Peak memory, MB", "Log loss"
    print_header("Many classes, on 20 columns", *columns)
    for label, create_model in ESTIMATORS.items():
        for row_count, class_count in (5000, 20), (5000, 200), (50_000, 200):
            X, y = generate_numeric_data(row_count, 20, class_count)
            tracemalloc.start()
            fit = partial(create_model().fit, X[TEST_ROWS:], y[TEST_ROWS:])
            model, seconds = measure_time(fit, max_calls=1)
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            probabilities = model.predict_proba(X[:TEST_ROWS])
            loss = log_loss(y[:TEST_ROWS], probabilities, labels=model.classes_)
            cells = f"{seconds:.1f}", f"{peak_bytes / 1e6:,.0f}", f"{loss:.3f}"
            print_row(f"{row_count:,}", class_count, label, *cells)


def train_teacher(X, y, n_terms):
    """Train the teacher for `max_terms=n_terms`, and interrupt the fit before distillation."""
    original_train = TeacherEnsemble.train

    def train_and_interrupt(*arguments):
        original_train(*arguments)
        raise KeyboardInterrupt

    patch = mock.patch.object(TeacherEnsemble, "train", train_and_interrupt)
    with patch, contextlib.suppress(KeyboardInterrupt):
        ESTIMATORS["Terse"](early_stopping=False, max_terms=n_terms).fit(X, y)


def prepare_fit(create_model, generate, factor):
    return partial(create_model().fit, *generate(factor))


def run_scaling():
    print_header("Ten times as much", "Of", "Model", "Times the time", "Times the memory")

    def print_scaling(dimension, label, create_call):
        ratios = measure_time_and_memory(create_call(10)) / measure_time_and_memory(create_call(1))
        print_row(dimension, label, *(f"{ratio:.1f}" for ratio in ratios))

    for label, create_model in ESTIMATORS.items():
        for dimension, generate in SCALED_DIMENSIONS.items():
            print_scaling(dimension, label, partial(prepare_fit, create_model, generate))
    X, y = generate_numeric_data(15_000, 20, 3)
    create_adaboost = partial(ESTIMATORS["AdaBoost.MH"], early_stopping=False)
    print_scaling(
        "rounds", "AdaBoost.MH", lambda n: partial(create_adaboost(n_estimators=500 * n).fit, X, y)
    )
    print_scaling("teacher iterations", "Terse", lambda n: partial(train_teacher, X, y, 100 * n))
    model = ESTIMATORS["Terse"]().fit(X, y)
    print_scaling(
        "terms to predict with", "Terse", lambda n: partial(repeat_terms(model, n).predict, X)
    )
    print_scaling(
        "rows to predict", "Terse", lambda n: partial(model.predict, np.tile(X, (5 * n, 1)))
    )
    print_scaling(
        "rows to explain", "Terse", lambda n: partial(model.explain, np.tile(X[:5000], (n, 1)))
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for create_model in ESTIMATORS.values():  # loads the kernels
        for X, y in (
            generate_numeric_data(0, 8, 3),
            generate_text_data(0, 9),
            generate_sparse_data(0, 300),
        ):
            create_model().fit(X, y).predict_proba(X)
    parts = [run_fits, run_linear, run_inputs, run_features, run_commands, run_scaling, run_classes]
    run_parts(parts, sys.argv[1:])
