"""Compile every kernel ahead of time, by running each estimator on tiny inputs of each layout."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

import terseboost

from .._kernels.data.binning import update_bin_extremes
from .._kernels.linear.descent import update_all_groups
from .console import print_diagnostic

_N_ROWS = 300


def _generate_inputs(rng: np.random.Generator) -> Iterator[tuple[Any, list[int] | None]]:
    """Yield (X, categorical_features) for each storage layout that kernels specialize on."""
    dense = rng.normal(size=(_N_ROWS, 4))
    mixed = np.column_stack([dense, np.arange(_N_ROWS) % 5, np.arange(_N_ROWS) % 290])
    mixed[::9, 1] = np.nan
    sparse = np.hstack([dense, rng.normal(size=(_N_ROWS, 30)) * (rng.random((_N_ROWS, 30)) < 0.04)])
    yield dense, None
    yield dense.astype(np.float32), None
    yield sp.csr_array(sparse), None
    yield mixed[:, :5], [4]
    yield mixed, [4, 5]


def _make_classifiers() -> list[Any]:
    return [
        terseboost.TerseClassifier(),
        terseboost.TerseClassifier(max_conditions=6),
        terseboost.AdaBoostMHClassifier(n_estimators=5, n_factors=2),
        terseboost.AdaBoostMHClassifier(n_estimators=5, learner="tree", n_nodes=3, max_bins=None),
        terseboost.SparseBoostClassifier(alpha=0.01),
        terseboost.SparseBoostClassifier(alpha=0.1, update="gradboost", max_iter=2),
    ]


def _run_estimator(estimator: Any, X: Any, y: Any) -> None:
    estimator.set_params(n_jobs=1).fit(X, y)
    for rows in X, X[:1]:
        getattr(estimator, "predict_proba", estimator.predict)(rows)
    estimator.explain(X[:3])
    estimator.explain(X[:3], background=X[:20])
    estimator.reasons(X[:3])


def _run_distributed_kernels() -> None:
    """Call the kernels that only a distributed fit uses, with empty inputs."""
    offsets = np.zeros(1, np.int64)
    empty = np.zeros(0)
    update_bin_extremes(offsets, empty, np.zeros(0, np.uint32), offsets, empty, np.zeros((3, 0)))
    update_all_groups(0, offsets, empty, empty, empty, empty)


def run_precompile() -> None:
    rng = np.random.default_rng(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for X, categorical in _generate_inputs(rng):
            columns = sp.csr_array(X)[:, [0, 2]].toarray()
            y = columns[:, 0] * (1 + (columns[:, 1] > 0))
            ranks = y.argsort().argsort()
            # These class counts cover every SIMD vector width.
            for estimator, n_classes in itertools.product(_make_classifiers(), (2, 3, 6)):
                estimator.set_params(categorical_features=categorical)
                _run_estimator(estimator, X, ranks * n_classes // _N_ROWS)
            for loss in "squared", "quantile":
                regressor = terseboost.TerseRegressor(loss=loss, categorical_features=categorical)
                _run_estimator(regressor, X, y)
        wide = rng.normal(size=(_N_ROWS, 120))  # wide enough to trigger feature screening
        _run_estimator(terseboost.TerseRegressor(effort="quick"), wide, wide[:, 0])
        pairs = rng.integers(12, size=(_N_ROWS, 2))
        for factors in "real", "sign":
            _run_estimator(
                terseboost.MatrixBoostRegressor(factors=factors), pairs, pairs.prod(axis=1)
            )
    _run_distributed_kernels()
    print_diagnostic("Every kernel is compiled.")
