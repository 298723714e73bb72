"""Estimators and tables that several test files share."""

import copy
import sys

import numpy as np
import pandas as pd
import pytest

from terseboost import AdaBoostMHClassifier, SparseBoostClassifier, TerseClassifier
from terseboost._cli.app import main

CLASSIFIERS = {
    "product": lambda **overrides: AdaBoostMHClassifier(
        **{"early_stopping": False, "n_estimators": 40} | overrides
    ),
    "tree": lambda **overrides: AdaBoostMHClassifier(
        **{"early_stopping": False, "learner": "tree", "n_estimators": 15} | overrides
    ),
    "linear": SparseBoostClassifier,
    "terse": TerseClassifier,
}
SLOWEST_FILES = ["compiling", "fuzz", "sklearn", "dask", "running", "structure", "terse", "inputs"]


def pytest_collection_modifyitems(items):
    """Start with the slowest files, so that the processes end together."""
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(params=CLASSIFIERS)
def make_classifier(request):
    """A factory for each kind of classifier."""
    return CLASSIFIERS[request.param]


@pytest.fixture
def numeric_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5))
    return X, np.digitize(X[:, 0] + X[:, 1] * (X[:, 2] > 0) + rng.normal(0, 0.3, 300), [-0.6, 0.6])


@pytest.fixture
def mixed_data():
    """A frame with every kind of column, missing values and awkward text; three classes."""
    rng = np.random.default_rng(1)
    row_count = 400
    colours = np.array(["red", 'it\'s "blue"', "grün, */ -- %s", "=1+1", None], object)
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(row_count) < 0.15, np.nan, rng.normal(size=row_count)),
            'the "colour"; --': colours[rng.integers(5, size=row_count)],
            "größe */": rng.integers(10, size=row_count),
            "flag": rng.random(row_count) < 0.5,
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=row_count), "D"),
            "shop": pd.Categorical(rng.choice([7, 11, 13], row_count)),
        }
    )
    score = X["size"].fillna(1) + (X.iloc[:, 1] == "red") + (X["shop"] == 11) - X["flag"]
    score += (X["day"] > "2021-03-01") + X["größe */"] / 5 + rng.normal(0, 0.3, row_count)
    return X, np.array(["a", "b'", "c"])[np.digitize(score, score.quantile([0.33, 0.67]))]


@pytest.fixture(scope="session")
def fit_cache():
    """Fitted estimators by key, so that one fit serves many tests."""
    return {}


@pytest.fixture
def fitted_classifier(make_classifier, mixed_data, fit_cache):
    """Each kind of classifier, fitted to `mixed_data`."""
    if make_classifier not in fit_cache:
        fit_cache[make_classifier] = make_classifier().fit(*mixed_data)
    return copy.deepcopy(fit_cache[make_classifier])


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """A function that runs a command line in a temporary directory, and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run_command(command, exit_code=0):
        arguments = command.split() if isinstance(command, str) else command
        monkeypatch.setattr(sys, "argv", ["terseboost", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        assert exit_info.value.code == exit_code, captured.err
        return captured

    return run_command


@pytest.fixture
def clean_frame(tmp_path):
    """A frame, also saved as clean.csv."""
    rng = np.random.default_rng(0)
    row_count = 200
    frame = pd.DataFrame(
        {
            "id": np.arange(row_count) + 500,
            "price": np.where(
                rng.random(row_count) < 0.1, np.nan, rng.uniform(0, 3000, row_count).round(2)
            ),
            "code": rng.choice(["007", "7", "12"], row_count),
            "town": rng.choice(["Köln", "Oslo, N", "Rome"], row_count),
            "day": pd.Timestamp("2021-01-01")
            + pd.to_timedelta(rng.integers(300, size=row_count), "D"),
            "worker": rng.random(row_count) < 0.5,
        }
    )
    score = frame.price.fillna(0) / 1500 + (frame.code == "007") + (frame.town == "Rome")
    score += 1.0 * (frame.day > "2021-06-01") + frame.worker
    frame["label"] = np.where(score > score.median(), "yes", "no")
    frame.to_csv(tmp_path / "clean.csv", index=False)
    return frame
