"""AdaBoost.MH beside its peers. Usage: python benchmarks/adaboost.py [PART...]"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import numpy as np
from datasets import encode_labels, load_dataset
from everything import TEST_ROWS, generate_numeric_data
from harness import measure_time, print_header, print_row, run_parts
from peers import CatBoost, LightGBM, XGBoost
from sklearn.metrics import log_loss

from terseboost import AdaBoostMHClassifier

create_fixed_round_model = partial(AdaBoostMHClassifier, early_stopping=False)
DEFAULT_PARAMETERS = {"early_stopping": True}
RUNS = {
    "pendigits": {
        "1,000 stumps": {"learner": "stump"},
        "1,000 products of 2": {"n_factors": 2},
        "1,000 products of 3": {},
        "default": DEFAULT_PARAMETERS,
        "1,000 trees of 8": {"learner": "tree"},
    },
    "letter": {
        "1,000 stumps": {"learner": "stump"},
        "1,000 products of 10": {"n_factors": 10},
        "1,000 trees of 8": {"learner": "tree"},
        "20,000 products of 10": {"n_factors": 10, "n_estimators": 20_000},
    },
    "adult": {"1,000 products of 3": {}, "default": DEFAULT_PARAMETERS},
}


def run_accuracy():
    columns = "Set", "Model", "Error, %", "Log loss", "Conditions", "Fit, s", "Fit / LightGBM's"
    print_header("Accuracy and fit time", *columns, "Predict, µs a row")
    for name, runs in RUNS.items():
        X, y, X_test, y_test = encode_labels(load_dataset(name))
        results = []
        for peer in LightGBM(), XGBoost(), CatBoost():
            _, fit_seconds = measure_time(partial(peer.fit, peer.prepare_input(X), y))
            prediction = measure_time(partial(peer.predict, peer.prepare_input(X_test)))
            results.append((type(peer).__name__, peer.get_size()[0], fit_seconds, *prediction))
        lightgbm_seconds = results[0][2]
        for label, parameters in runs.items():
            model, fit_seconds = measure_time(
                partial(create_fixed_round_model(n_jobs=1, **parameters).fit, X, y)
            )
            prediction = measure_time(partial(model.predict_proba, X_test))
            results.append((label, model.size_.conditions, fit_seconds, *prediction))
        for label, condition_count, fit_seconds, probabilities, predict_seconds in results:
            error = 100 * np.mean(probabilities.argmax(axis=1) != y_test)
            loss = log_loss(y_test, probabilities / probabilities.sum(axis=1, keepdims=True))
            print_row(
                name,
                label,
                f"{error:.2f}",
                f"{loss:.4f}",
                f"{condition_count:,}",
                f"{fit_seconds:.2f}",
                f"{fit_seconds / lightgbm_seconds:.2f}",
                f"{1e6 * predict_seconds / len(y_test):.2f}",
            )


def run_speed():
    print_header("Fit time on one thread", "Problem", "Fit, s", "The faster peer's, s", "Ratio")
    X, y = generate_numeric_data(200, 8)
    problems = {
        "1,000 products of 3 on pendigits": (
            create_fixed_round_model(n_jobs=1),
            [LightGBM()],
            encode_labels(load_dataset("pendigits"))[:2],
        ),
        "the default on 200 × 8": (
            AdaBoostMHClassifier(n_jobs=1),
            [LightGBM(), XGBoost()],
            (X[TEST_ROWS:], y[TEST_ROWS:]),
        ),
    }
    for name, (model, peers, data) in problems.items():
        model.fit(*data)  # loads the kernels
        seconds, *peer_seconds = (measure_time(partial(m.fit, *data))[1] for m in (model, *peers))
        ratio = seconds / min(peer_seconds)
        print_row(name, f"{seconds:.3f}", f"{min(peer_seconds):.3f}", f"{ratio:.2f}")


def run_threads():
    X, y, _, _ = load_dataset("mnist")
    models = {n: create_fixed_round_model(n_estimators=100, n_jobs=n) for n in (1, 2)}
    one_thread_seconds, two_thread_seconds = (
        measure_time(partial(model.fit, X, y), time_budget=20, max_calls=3)[1]
        for model in models.values()
    )
    is_identical = np.array_equal(*(model.decision_function(X[:1000]) for model in models.values()))
    tracemalloc.start()
    models[2].set_params(n_estimators=5).fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    columns = "One thread, s", "Two, s", "Ratio", "Same model", "Peak memory, MB", "Binned data, MB"
    print_header("100 products of 3 on mnist", *columns)
    print_row(
        f"{one_thread_seconds:.2f}",
        f"{two_thread_seconds:.2f}",
        f"{one_thread_seconds / two_thread_seconds:.2f}",
        is_identical,
        round(peak_bytes / 1e6),
        round(X.size / 1e6),
    )


def time_script(script, cache_directory):
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
    return time.perf_counter() - start_time


def run_startup():
    columns = "First process, s", "Later ones, s", "`import sklearn.ensemble`, s"
    print_header("Import, fit 3,000 rows and predict", "Estimator", *columns)
    for name in "AdaBoostMHClassifier", "TerseClassifier", "SparseBoostClassifier":
        script = (
            "import numpy as np, terseboost; X = np.random.default_rng(0).random((3000, 5));"
            f"terseboost.{name}().fit(X, X[:, 0] + X[:, 1] > 1).predict_proba(X)"
        )
        with tempfile.TemporaryDirectory() as cache:
            cold_seconds = time_script(script, cache)
            warm_seconds = min(time_script(script, cache) for _ in range(3))
            import_seconds = min(time_script("import sklearn.ensemble", cache) for _ in range(3))
        print_row(name, f"{cold_seconds:.1f}", f"{warm_seconds:.2f}", f"{import_seconds:.2f}")


if __name__ == "__main__":
    AdaBoostMHClassifier().fit([[0], [1]], [0, 1]).predict([[0]])  # loads the kernels
    run_parts([run_accuracy, run_speed, run_threads, run_startup], sys.argv[1:])
