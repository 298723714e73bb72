"""Batch prediction on one thread, beside CatBoost. Usage: python benchmarks/prediction.py [SET...]

The first run fits the models and keeps them in results/prediction-models. Delete that directory
after changing the trainer.
"""

import itertools
import pickle
import sys
import time
import warnings

import numpy as np
import pandas as pd
import scipy.sparse as sp
from datasets import encode_labels, generate_sklearn_datasets, load_dataset
from harness import RESULTS_DIRECTORY, print_header, print_row
from scipy.stats import gmean
from terse import REGRESSION_DATASETS, create_models
from threadpoolctl import threadpool_limits

# The sets of terse.py on which CatBoost runs, without those of under 1,000 test rows.
DATASET_NAMES = ["pendigits", "letter", "satimage", "adult", "amazon", "california", "sarcos"]
GENERATED_NAMES = ["hastie", "quantiles", "friedman3"]
MODEL_DIRECTORY = RESULTS_DIRECTORY / "prediction-models"
REPEAT_COUNT = 15


def load_models(name, data):
    """Return the default Terse model and CatBoost's, fitting them unless they are saved."""
    path = MODEL_DIRECTORY / f"{name}.pickle"
    if not path.exists():
        task = "regression" if name in REGRESSION_DATASETS else "multiclass"
        data = data if task == "regression" else encode_labels(data)
        models = dict(create_models(task, data.X, data.y))
        terse = models["terseboost"].fit(data.X, data.y).model
        catboost = models["CatBoost"]
        catboost.fit(catboost.prepare_input(data.X), data.y)
        MODEL_DIRECTORY.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps((terse, catboost)))
    return pickle.loads(path.read_bytes())


def measure_calls(calls):
    """Return the minimum CPU seconds of each (function, X). They alternate, to share any load."""
    seconds = np.zeros((REPEAT_COUNT, len(calls)))
    for repeat, (index, (function, X)) in itertools.product(range(REPEAT_COUNT), enumerate(calls)):
        start_time = time.thread_time()
        function(X)
        seconds[repeat, index] = time.thread_time() - start_time
    return seconds.min(axis=0)


def measure_dataset(name, data):
    """Print a row for each input format, and return the speedup on the set's own format."""
    terse, catboost = load_models(name, data)
    predict = getattr(terse, "predict_proba", terse.predict)
    X = data.X_test
    inputs = {"frame": X}
    if isinstance(X, np.ndarray):
        inputs = {"array": X, "frame": pd.DataFrame(X).add_prefix("x"), "CSR": sp.csr_matrix(X)}
    speedups = []
    for format_name, values in inputs.items():
        calls = [(predict, values), (catboost.predict, catboost.prepare_input(values))]
        microseconds = 1e6 * measure_calls(calls) / len(X)
        speedups.append(microseconds[1] / microseconds[0])
        sizes = len(X), terse.size_.conditions, len(terse.model_.schema.derived)
        cells = (f"{value:.2f}" for value in (*microseconds, speedups[-1]))
        print_row(name, format_name, *sizes, *cells)
    return speedups[0]


def main(names):
    columns = "Rows", "Conditions", "Derived", "terseboost, µs a row", "CatBoost", "Speedup"
    print_header("Batch prediction", "Set", "Input", *columns)
    generated = dict(generate_sklearn_datasets())
    speedups = [measure_dataset(name, generated.get(name) or load_dataset(name)) for name in names]
    print(f"\nGeometric mean of each set's first speedup: {gmean(speedups):.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main(sys.argv[1:] or DATASET_NAMES + GENERATED_NAMES)
