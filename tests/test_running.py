"""Threads, processes, signals and the kernel cache."""

import itertools
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import terseboost
from terseboost import _threads


@pytest.fixture
def force_threading(monkeypatch):
    monkeypatch.setattr(_threads, "_MIN_PARALLEL_OPERATIONS", 0)


def test_scores_are_independent_of_n_jobs(make_classifier, force_threading):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 220))
    X[:, 20:] *= rng.random((900, 200)) < 0.1
    y = np.digitize(X[:, 0] * X[:, 1] + X[:, 30] + X[:, 2], [-1, 0, 1])
    expected = make_classifier(n_jobs=1).fit(X, y).decision_function(X)
    for n_jobs in 2, 5:
        assert_array_equal(make_classifier(n_jobs=n_jobs).fit(X, y).decision_function(X), expected)


def test_large_student_with_categories_is_independent_of_n_jobs(force_threading):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(3000, 3)), rng.integers(20, size=(3000, 2))])
    first, second = rng.normal(size=(2, 20))
    y = np.sin(3 * X[:, 0]) * first[X[:, 3].astype(int)] + X[:, 1] * second[X[:, 4].astype(int)]
    create_model = partial(
        terseboost.TerseRegressor, max_conditions=200, categorical_features=[3, 4], effort="quick"
    )
    expected = create_model(n_jobs=1).fit(X, y)
    assert expected.size_.conditions > 100
    assert expected.score(X, y) > 0.9
    for n_jobs in 2, 5:
        assert_array_equal(create_model(n_jobs=n_jobs).fit(X, y).predict(X), expected.predict(X))


def test_both_calls_overlap_and_may_use_the_pool(force_threading):
    barrier = threading.Barrier(2, timeout=60)
    with _threads.Threads(2) as threads:

        def map_after_barrier(function):
            barrier.wait()
            return threads.map(function, range(3), 1)

        actual = threads.call_both(partial(map_after_barrier, str), partial(map_after_barrier, abs))
    assert actual == (["0", "1", "2"], [0, 1, 2])


def fit_and_score(model, X, y):
    return model.fit(X, y).decision_function(X)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_interleaved_iterators_preserve_order_and_propagate_errors(force_threading):
    with _threads.Threads(2) as threads:
        actual = threads.consume_iterators([iter(range(size)) for size in (50, 0, 7)], 1)
        assert actual == [list(range(50)), [], list(range(7))]
        with pytest.raises(ZeroDivisionError):
            threads.consume_iterators([itertools.count(), (1 / n for n in (2, 1, 0))], 1)


def test_fit_is_identical_after_fork_and_in_threads(make_classifier, force_threading, numeric_data):
    expected = fit_and_score(make_classifier(n_jobs=2), *numeric_data)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(
            pool.apply_async(fit_and_score, (make_classifier(n_jobs=2), *numeric_data)).get(60),
            expected,
        )
    with ThreadPoolExecutor(3) as pool:
        for scores in pool.map(
            lambda _: fit_and_score(make_classifier(n_jobs=2), *numeric_data), range(3)
        ):
            assert_array_equal(scores, expected)


def test_pipelines_grid_search_and_pickle(make_classifier, numeric_data):
    X, y = numeric_data
    pipeline = make_pipeline(StandardScaler(), make_classifier())
    grid = {f"{pipeline.steps[-1][0]}__class_weight": [None, "balanced"]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(X, y)
    assert search.best_score_ > 0.6
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X))


def test_progress_goes_to_standard_error(make_classifier, numeric_data, capsys):
    make_classifier(verbose=True).fit(*numeric_data)
    captured = capsys.readouterr()
    assert not captured.out
    assert "0:00:0" in captured.err


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_sigint_keeps_partial_model():
    script = """
import numpy as np, terseboost
X = np.random.default_rng(0).normal(size=(3000, 8))
y = X[:, 0] + X[:, 1] * X[:, 2] > 0
model = terseboost.AdaBoostMHClassifier(n_estimators=5).fit(X, y)
model.set_params(n_estimators=10**8, n_iter_no_change=10**8)
import threading; threading.Timer(0.5, lambda: print("fitting", flush=True)).start()
try:
    model.fit(X, y)
except KeyboardInterrupt:
    print(model.n_iter_ > 5 and model.score(X, y) > 0.8)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout.readline() == "fitting\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[0] == "True\n"


def test_failed_cache_write_does_not_load_stale_kernel(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(terseboost.__file__).parent, tmp_path / "terseboost", ignore=ignored)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""}

    def run_kernel(number, prelude=""):
        source = f"from .jit import kernel\n@kernel\ndef answer(): return {number}\n"
        (tmp_path / "terseboost" / "_kernels" / "trial.py").write_text(source)
        script = f"{prelude}\nfrom terseboost._kernels.trial import answer; print(answer())"
        return int(subprocess.check_output([sys.executable, "-Bc", script], env=environment))

    simulate_full_disk = (
        "from numba.core.caching import IndexDataCacheFile\n"
        "def fail(*_): raise OSError('no space left')\n"
        "IndexDataCacheFile._save_data = fail"
    )
    assert [run_kernel(1), run_kernel(2, simulate_full_disk), run_kernel(2)] == [1, 2, 2]


def test_kernel_cache_reuse_invalidation_and_error_recovery(tmp_path):
    shutil.copytree(
        Path(terseboost.__file__).parent,
        tmp_path / "terseboost",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    kernels = tmp_path / "terseboost" / "_kernels"
    cache_directory = kernels / "adaboost" / "__pycache__"
    script = (
        "import numpy as np; from terseboost._kernels.adaboost.row_sets import count_rows;"
        "print(count_rows(np.array([7]), np.array([6])))"
    )

    def needs_compilation(**environment):
        environment = (
            os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""} | environment
        )
        completed = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True
        )
        assert completed.stdout == "2\n", completed.stderr
        return "compiling" in completed.stderr

    assert [needs_compilation(), needs_compilation()] == [True, False]
    with (kernels / "vectors.py").open("a") as callee:
        callee.write("# edited\n")
    assert needs_compilation()
    for file in cache_directory.glob("*.nb?"):
        file.write_bytes(file.read_bytes()[:40])
    assert [needs_compilation(), needs_compilation()] == [True, False]

    shutil.rmtree(cache_directory)
    cache_directory.touch()  # a file at the directory's path makes writes fail even for root
    needs_compilation(HOME=str(cache_directory), XDG_CACHE_HOME=str(cache_directory))
