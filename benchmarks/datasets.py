"""Loading the public benchmark sets from TERSEBOOST_DATA; docs/benchmarks.md gives its layout."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from harness import get_input_directory
from sklearn import datasets as sklearn_datasets
from sklearn.datasets import load_svmlight_files
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MultiLabelBinarizer


class Split(NamedTuple):
    X: Any
    y: Any
    X_test: Any
    y_test: Any


def get_dataset_directory(name):
    directory = get_input_directory("TERSEBOOST_DATA") / name
    if not directory.is_dir():
        raise SystemExit(f"TERSEBOOST_DATA has no data set {name!r}: {directory} does not exist.")
    return directory


def load_dataset(name: str) -> Split:
    directory = get_dataset_directory(name)
    if (directory / "data.npz").exists():
        arrays = np.load(directory / "data.npz")
        return Split(*(arrays[key] for key in ("X_train", "y_train", "X_test", "y_test")))
    if (directory / "train.svm.gz").exists():
        is_multilabel = name.endswith("multilabel")
        files = [str(directory / f"{part}.svm.gz") for part in ("train", "test")]
        X, y, X_test, y_test = load_svmlight_files(
            files, multilabel=is_multilabel, zero_based=False
        )
        if is_multilabel:
            binarizer = MultiLabelBinarizer().fit(y)
            y = binarizer.transform(y)
            y_test = binarizer.transform(y_test)
        return Split(X, y, X_test, y_test)

    train, test = (pd.read_csv(directory / f"{part}.csv.gz") for part in ("train", "test"))
    table = pd.concat([train, test], ignore_index=True)
    target_columns = [column for column in table if column.startswith("target")] or [
        table.columns[-1]
    ]
    X = table.drop(columns=target_columns)
    y = table[target_columns].to_numpy()
    categorical_columns = (
        X.columns if name == "amazon" else X.select_dtypes(exclude="number").columns
    )
    if len(categorical_columns):
        X = X.astype(dict.fromkeys(categorical_columns, "category"))
    else:
        X = np.ascontiguousarray(X.to_numpy(float))
    y = y[:, 0] if len(target_columns) == 1 else y
    if y.dtype == object:
        y = np.unique(y, return_inverse=True)[1]
    return Split(X[: len(train)], y[: len(train)], X[len(train) :], y[len(train) :])


def encode_labels(data):
    """Return the split with classes numbered from 0, as XGBoost requires."""
    classes = np.unique(data.y)
    return data._replace(
        y=np.searchsorted(classes, data.y), y_test=np.searchsorted(classes, data.y_test)
    )


def generate_sklearn_datasets():
    """Yield (name, split) for sets that scikit-learn ships or generates, halved at random."""
    datasets = {
        "iris": sklearn_datasets.load_iris(return_X_y=True),
        "wine": sklearn_datasets.load_wine(return_X_y=True),
        "digits": sklearn_datasets.load_digits(return_X_y=True),
        "breast cancer": sklearn_datasets.load_breast_cancer(return_X_y=True),
        "diabetes": sklearn_datasets.load_diabetes(return_X_y=True),
        "hastie": sklearn_datasets.make_hastie_10_2(8000, random_state=0),
        "quantiles": sklearn_datasets.make_gaussian_quantiles(
            n_samples=8000, n_features=5, n_classes=4, random_state=0
        ),
        "friedman3": sklearn_datasets.make_friedman3(4000, noise=0.1, random_state=0),
    }
    for name, (X, y) in datasets.items():
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
        yield name, Split(X, y, X_test, y_test)
