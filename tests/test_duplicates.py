"""Detection of duplicated rows, and the resulting folds."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from scipy.special import expit
from sklearn.model_selection import GroupKFold
from workers import make_random_partitioner, run_on_thread_workers

from terseboost import SparseBoostClassifier, SparseBoostRegressor
from terseboost._data.partitioning import WorkerInput


def read_fit_inputs(X, y, groups=None, weights=None, **parameters):
    estimator_class = (
        SparseBoostRegressor if np.asarray(y).dtype.kind == "f" else SparseBoostClassifier
    )
    return estimator_class(**parameters)._read_fit_inputs(X, y, weights, None, None, groups)


def sample_labels(scores, rng):
    return (rng.random(len(scores)) < expit(scores)).astype(int)


def make_independent_rows(kind, rng):
    if kind == "binary":
        X = rng.integers(2, size=(5000, 3))
        return X, sample_labels(X @ [2.0, -2.0, 1.0], rng)
    if kind == "parity":
        X = rng.integers(2, size=(3000, 7))
        return X, X.sum(axis=1) % 2
    if kind == "dummies":
        codes = rng.integers(5, size=(5000, 3))
        return np.eye(5)[codes].reshape(5000, 15), codes.sum(axis=1) % 2
    if kind == "lookup":
        codes = rng.integers(200, size=4000)
        return pd.DataFrame({"shop": codes.astype(str)}), rng.normal(size=200)[codes]
    if kind == "grid":
        X = rng.integers(100, size=(4000, 1)) / 10
        return X, np.sin(7 * X[:, 0])
    if kind == "group features":
        X = rng.normal(size=(300, 6))[rng.integers(300, size=3000)]
        return X, sample_labels(X[:, 0], rng)
    if kind == "correlated scales":
        X = np.round(rng.normal(size=(6000, 1)) + 0.4 * rng.normal(size=(6000, 8)))
        return X, sample_labels(X[:, 0] - 1, rng)
    if kind == "one default row":
        X = rng.normal(size=(3000, 5)) * (rng.random((3000, 1)) < 0.6)
        return X, (X[:, 0] > 0.5).astype(int)
    X = rng.normal(size=(3000, 20))
    return X, X[:, 0] + rng.normal(size=3000)


INDEPENDENT_KINDS = [
    "binary", "parity", "dummies", "lookup", "grid", "group features", "correlated scales",
    "one default row", "continuous",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", INDEPENDENT_KINDS)
def test_randomly_equal_rows_are_not_duplicates(kind, seed):
    inputs = read_fit_inputs(*make_independent_rows(kind, np.random.default_rng(seed)))
    assert inputs.duplication_factor == 1
    assert inputs.fold_groups.keys is None


def make_duplicated_rows(kind, rng):
    """Return X, y and row indices that contain duplicates."""
    X = rng.normal(size=(3000, 1 if kind == "one column" else 12))
    y = sample_labels(X[:, 0] - 3, rng)
    all_rows = np.arange(3000)
    if kind == "oversampled":
        return X, y, np.append(all_rows, rng.choice(np.flatnonzero(y), 2500))
    if kind == "bootstrap":
        return X, X[:, 0] + y, rng.choice(all_rows, 3000)
    if kind == "some rows":
        return X, y, np.append(all_rows, all_rows[:100].repeat(10))
    if kind == "ratings":
        X = np.column_stack(divmod(rng.permutation(200 * 150)[:3000], 150))
    if kind == "sparse":
        X = sp.random_array((3000, 2000), density=0.005, rng=rng).tocsr().sign()
    return X, y, rng.permutation(all_rows.repeat(3))


DUPLICATED_KINDS = [
    "continuous",
    "one column",
    "oversampled",
    "bootstrap",
    "some rows",
    "ratings",
    "sparse",
]


def assert_groups_not_split(folds, group_ids):
    assert len(folds) == 5
    assert_array_equal(np.sort(np.concatenate([test for _, test in folds])), range(len(group_ids)))
    for train, test in folds:
        assert not set(group_ids[train]) & set(group_ids[test])
        assert 0.1 < len(test) / len(group_ids) < 0.3


@pytest.mark.parametrize("kind", DUPLICATED_KINDS)
def test_duplicates_share_a_fold(kind):
    X, y, rows = make_duplicated_rows(kind, np.random.default_rng(0))
    inputs = read_fit_inputs(X[rows], y[rows])
    assert inputs.duplication_factor == pytest.approx(len(rows) / len(set(rows)), rel=0.07)
    assert_groups_not_split(inputs.make_folds(5), rows)


def test_duplicating_all_rows_leaves_folds_unchanged():
    X, y, _ = make_duplicated_rows("continuous", np.random.default_rng(0))
    original = read_fit_inputs(X, y)
    tripled = read_fit_inputs(X.repeat(3, axis=0), y.repeat(3))
    for (_, test), (_, tripled_test) in zip(
        original.make_folds(5), tripled.make_folds(5), strict=True
    ):
        assert_array_equal(tripled_test // 3, test.repeat(3))


def test_discrete_duplicates_are_detected_and_common_rows_stay_in_every_fold():
    X, y = make_independent_rows("correlated scales", np.random.default_rng(0))
    inputs = read_fit_inputs(X.repeat(4, axis=0), y.repeat(4))
    assert 4 <= inputs.duplication_factor < 5.5
    assert all((X[test // 4] == 0).all(axis=1).any() for _, test in inputs.make_folds(5))


def test_explicit_cv_disables_duplicate_detection():
    X, y, rows = make_duplicated_rows("continuous", np.random.default_rng(0))
    assert read_fit_inputs(X[rows], y[rows], cv=[(rows[:9], rows[9:])]).duplication_factor == 1


@pytest.mark.parametrize("kind", ["oversampled", "sparse", "groups"])
def test_distributed_folds_keep_groups_together_for_any_partitioning(kind):
    X, y, rows = make_duplicated_rows(kind, np.random.default_rng(0))
    X = X[rows]
    y = y[rows]
    groups = None
    if kind == "groups":
        rows = rows // 4
        groups = rows.astype(str)

    def compute_folds(seed):
        get_partition = make_random_partitioner(len(rows), 3, np.random.default_rng(seed))

        def run_worker(communicator):
            partitioning, local_rows = get_partition(communicator)
            local_groups = None if groups is None else groups[local_rows]
            inputs = read_fit_inputs(
                WorkerInput(X[local_rows], partitioning), y[local_rows], local_groups
            )
            return inputs.duplication_factor, [
                (local_rows[train], local_rows[test]) for train, test in inputs.make_folds(5)
            ]

        duplication_factors, folds = zip(*run_on_thread_workers(3, run_worker), strict=True)
        assert set(duplication_factors) == {read_fit_inputs(X, y).duplication_factor}
        return [
            [np.sort(np.concatenate(indices)) for indices in zip(*fold, strict=True)]
            for fold in zip(*folds, strict=True)
        ]

    folds = compute_folds(1)
    assert_groups_not_split(folds, rows)
    for (_, test), (_, other_test) in zip(folds, compute_folds(2), strict=True):
        assert_array_equal(test, other_test)


@pytest.mark.parametrize(
    "convert_groups", [np.asarray, pd.Series, list, lambda ids: ids.astype(str)]
)
def test_groups_share_a_fold_and_are_passed_to_splitter(convert_groups):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    ids = rng.integers(80, size=600) + 2**60
    y = ids % 10 == 0
    weights = rng.integers(3, size=600)
    inputs = read_fit_inputs(X, y, convert_groups(ids), weights)
    weighted_rows = np.flatnonzero(weights)
    for cv in 5, GroupKFold(5):
        assert_groups_not_split(inputs.make_folds(cv), ids[weighted_rows])
    assert all(y[weighted_rows][test].any() for _, test in inputs.make_folds(5))


@pytest.mark.parametrize(
    "groups, message",
    [([1, 2, 3], "shape"), ([1, 2, None, 3], "missing in row 2"), (["a"] * 4, "one value")],
)
def test_invalid_groups_raise(groups, message):
    with pytest.raises(ValueError, match=message):
        read_fit_inputs(np.eye(4), [0, 1, 0, 1], groups)


@pytest.mark.parametrize(
    "n_rare, duplication_factor, expected", [(8, 1, 5), (8, 500, 5), (260, 1, 2), (600, 1, 1)]
)
def test_a_rare_class_needs_more_folds(n_rare, duplication_factor, expected):
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    all_rows = np.arange(20_000)
    rows = np.append(all_rows[:n_rare].repeat(duplication_factor), all_rows[n_rare:])
    is_rare = rows < n_rare
    for y in is_rare, np.c_[is_rare, rows % 2], is_rare * (1.0 + rows):
        assert read_fit_inputs(X[rows], y).count_required_folds(5, 1000) == expected


def test_one_rare_class_among_dozens_adds_few_folds():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    y = np.arange(20_000) % 49
    y[:3] = 49
    assert read_fit_inputs(X, y).count_required_folds(10, 1000) == 2
