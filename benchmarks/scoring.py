"""The real tables, their folds and their loss: log loss for classes, and RMSE for regression.

TERSEBOOST_SUITE names a directory of `<name>.parquet` files with a `target` column, which is a
float for regression. tables.csv says where each table is published.
"""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import get_input_directory

TABLES = pd.read_csv(Path(__file__).with_name("tables.csv"), index_col="name")
REFERENCE_LOSSES = pd.read_csv(Path(__file__).with_name("reference_losses.csv"), index_col="name")
FOLD_COUNT = 4
MAX_TRAINING_ROWS = 30_000
MIN_PROBABILITY = 1e-7
RATIO_BOUNDS = 2 / 3, 3 / 2  # so that no single table dominates a mean


class Fold(NamedTuple):
    task: str
    X_train: pd.DataFrame
    y_train: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray


def get_table_names(collection):
    return list(TABLES.index[TABLES["collection"] == collection])


def read_table(name):
    """Return a table whose columns are as in its file."""
    path = get_input_directory("TERSEBOOST_SUITE") / f"{name}.parquet"
    if not path.exists():
        raise SystemExit(f"{path} does not exist. benchmarks/tables.csv gives its source.")
    return pd.read_parquet(path)


def convert_features(frame):
    """Return `frame` with every column as floats, categories or timestamps."""
    dtypes = {
        name: float if pd.api.types.is_numeric_dtype(dtype) else "category"
        for name, dtype in frame.dtypes.items()
        if dtype.kind != "M"
    }
    return frame.astype(dtypes)


def assign_folds(y, fold_count, seed, stratify):
    """Return each row's fold index: round-robin over the shuffled rows, optionally sorted by y."""
    shuffled_rows = np.random.RandomState(seed).permutation(len(y))
    if stratify:
        shuffled_rows = shuffled_rows[y[shuffled_rows].argsort(kind="stable")]
    return shuffled_rows.argsort() % fold_count


def count_tested_folds(row_count):
    """A small table needs more folds for a stable loss."""
    if row_count >= 6000:
        return 1
    return 2 if row_count >= 2000 else FOLD_COUNT


def load_folds(name):
    """Return the folds on which table `name` is tested. Classes become integer codes."""
    frame = read_table(name)
    task = TABLES.loc[name, "task"]
    y = frame.pop("target").to_numpy()
    if task != "regression":
        y = pd.factorize(y.astype(str), sort=True)[0]
    # LightGBM rejects some characters in column names.
    X = convert_features(frame).set_axis([f"x{index}" for index in range(frame.shape[1])], axis=1)
    fold_indices = assign_folds(y, FOLD_COUNT, seed=0, stratify=task != "regression")
    folds = []
    for fold_index in range(count_tested_folds(len(y))):
        test_mask = fold_indices == fold_index
        candidate_rows = np.random.RandomState(0).permutation(np.flatnonzero(~test_mask))
        train_rows = np.sort(candidate_rows[:MAX_TRAINING_ROWS])
        folds.append(Fold(task, X.iloc[train_rows], y[train_rows], X[test_mask], y[test_mask]))
    return folds


def expand_timestamps(X):
    """Return X with timestamps as seconds, and their calendar parts appended, for the peers."""
    expanded = X.copy()
    for name in X.columns[[dtype.kind == "M" for dtype in X.dtypes]]:
        local_times = X[name].dt.tz_localize(None)
        expanded[name] = (local_times - pd.Timestamp("1970-01-01")) / pd.Timedelta(seconds=1)
        for part in ("hour", "day_of_week", "day", "month", "day_of_year"):
            expanded[f"{name}_{part}"] = getattr(local_times.dt, part).astype(float)
    return expanded


def load_peer_folds(name):
    return [
        fold._replace(
            X_train=expand_timestamps(fold.X_train), X_test=expand_timestamps(fold.X_test)
        )
        for fold in load_folds(name)
    ]


def compute_test_loss(model, fold):
    """Return the mean squared error or the log loss on the test rows of `fold`."""
    if fold.task == "regression":
        return np.square(model.predict(fold.X_test) - fold.y_test).mean()
    probabilities = model.predict_proba(fold.X_test)
    true_class_probabilities = np.take_along_axis(probabilities, fold.y_test[:, None], axis=1)
    return -np.log(true_class_probabilities.clip(MIN_PROBABILITY, 1)).mean()


def convert_to_reported_loss(mean_loss, task):
    """Return the root of a squared error, and a log loss unchanged."""
    return mean_loss**0.5 if task == "regression" else mean_loss


def compute_loss_ratio(losses, table_names):
    """Return `losses` over CatBoost's on the same tables, clipped to RATIO_BOUNDS."""
    catboost_losses = REFERENCE_LOSSES.loc[table_names, "catboost"].to_numpy()
    return np.clip(losses / catboost_losses, *RATIO_BOUNDS)


def evaluate_on_folds(fit_model, folds, describe_model=None):
    """Return means over `folds` of the test loss and the fit's CPU and wall-clock seconds.

    `fit_model(fold)` returns a fitted model. `describe_model(model, fold)` returns a dict of
    further values to average.
    """
    records = []
    for fold in folds:
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        model = fit_model(fold)
        record = {
            "cpu_seconds": time.process_time() - cpu_start,
            "wall_seconds": time.perf_counter() - wall_start,
            "loss": compute_test_loss(model, fold),
        }
        if describe_model is not None:
            record |= describe_model(model, fold)
        records.append(record)
    means = pd.DataFrame(records).mean().to_dict()
    means["loss"] = convert_to_reported_loss(means["loss"], folds[0].task)
    return means
