"""A distributed fit matches a single-process fit for any partitioning of the rows."""

import operator
from concurrent.futures import Future

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from workers import (
    MockActor,
    assert_same_model,
    fit_on_workers,
    make_random_partitioner,
    run_on_thread_workers,
)

from terseboost import (
    AdaBoostMHClassifier,
    SparseBoostClassifier,
    SparseBoostRegressor,
    TerseClassifier,
    TerseRegressor,
)
from terseboost._data import summaries
from terseboost._data.binning import bin_table
from terseboost._data.inputs import InputData, read_training_table
from terseboost._data.partitioning import Partitioning
from terseboost._distributed.waiting import ClusterError
from terseboost._losses.quantiles import compute_weighted_quantile
from terseboost._threads import Threads
from terseboost._training.terse import hyperparameters
from terseboost._training.terse.subsampling import Subsampler

CLASSIFIERS = [
    AdaBoostMHClassifier(n_estimators=30, early_stopping=False),
    AdaBoostMHClassifier(
        n_estimators=20, early_stopping=False, learner="stump", nominal="selector", max_bins=None
    ),
    AdaBoostMHClassifier(
        n_estimators=8, early_stopping=False, learner="tree", class_weight="balanced"
    ),
    AdaBoostMHClassifier(n_estimators=60, n_iter_no_change=20),
    TerseClassifier(),
    TerseClassifier(max_terms=6, class_weight="balanced"),
    TerseClassifier(max_features=3, loss="exponential"),
    SparseBoostClassifier(),
    SparseBoostClassifier(alpha=0.01, penalty="l1/linf", standardize=False),
    SparseBoostClassifier(alpha=0.01, penalty="l2", max_features=4),
]
REGRESSORS = [
    TerseRegressor(),
    TerseRegressor(loss="huber", max_terms=8),
    SparseBoostRegressor(penalty="l1", alpha=0.01),
    SparseBoostRegressor(loss="huber", alpha=0.01),
]


def assert_matches_local_fit(estimator, seed, X, y, weights=None):
    """Validate on the first 100 rows, and sort the rest by y so that workers lack classes."""
    order = 100 + np.argsort(y[100:] if y.ndim == 1 else y[100:, 0], kind="stable")
    rows = getattr(X, "iloc", X)
    data = rows[order], y[order], None if weights is None else weights[order], rows[:100], y[:100]
    assert_same_model(fit_on_workers(estimator, seed, *data), clone(estimator).fit(*data))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=repr)
def test_classifiers_on_mixed_column_types(estimator, mixed_data, seed):
    assert_matches_local_fit(estimator, seed, *mixed_data)


@pytest.mark.parametrize("weights", ["integer", "real"])
@pytest.mark.parametrize("estimator", CLASSIFIERS[::2] + REGRESSORS, ids=repr)
def test_multioutput_with_missing_targets_and_weights(estimator, numeric_data, weights):
    X, y = numeric_data
    rng = np.random.default_rng(0)
    Y = np.column_stack([y > 0, X[:, 3] > X[:, 4]]).astype(float)
    Y[-20:, 1] = np.nan
    sample_weight = rng.integers(3, size=300) * (1 if weights == "integer" else rng.random(300))
    assert_matches_local_fit(estimator, 3, X, Y, sample_weight)


@pytest.mark.parametrize("estimator", [CLASSIFIERS[index] for index in (0, 2, 4, 8)], ids=repr)
def test_wide_sparse_rows(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 150)) * (rng.random((700, 150)) < np.geomspace(0.9, 0.01, 150))
    y = (X[:, 0] + X[:, 5] * X[:, 9] + 2 * X[:, 80] > rng.normal(0, 0.5, 700)) * 1
    X[rng.random(X.shape) < 0.002] = np.nan
    assert_matches_local_fit(estimator, 4, sp.csr_array(X), y)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_subsampled_fit_matches_local_fit(monkeypatch, n_classes):
    monkeypatch.setattr(hyperparameters, "SUBSAMPLE_ROWS", 1500)
    X = np.random.default_rng(1).normal(size=(6000, 6))
    y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2] + X[::-1, 5], np.linspace(-1, 1, n_classes - 1))
    assert_matches_local_fit(TerseClassifier(max_conditions=18), 5, X, y)


def test_each_fold_holds_out_expected_fraction_of_subsample(monkeypatch):
    monkeypatch.setattr(hyperparameters, "SUBSAMPLE_ROWS", 1000)
    draw = Subsampler.draw
    validation_fractions = []

    def record_draw(*arguments):
        subsample = draw(*arguments)
        validation_fractions.extend(
            subsample.validation_weights.sum(axis=1) / subsample.sample_weight.sum()
        )
        return subsample

    monkeypatch.setattr(Subsampler, "draw", record_draw)
    X = np.random.default_rng(1).normal(size=(20_000, 2))
    fit_on_workers(TerseRegressor(max_conditions=2), 0, X, X[:, 0] + X[::-1, 1])
    assert 0.06 < min(validation_fractions) <= max(validation_fractions) < 0.14


@pytest.mark.parametrize("estimator", [CLASSIFIERS[index] for index in (3, 4, 7)], ids=repr)
def test_default_and_explicit_folds_are_independent_of_partitioning(estimator, mixed_data):
    assert_same_model(
        fit_on_workers(estimator, 0, *mixed_data), fit_on_workers(estimator, 1, *mixed_data)
    )
    order = np.random.default_rng(0).permutation(400)
    with_explicit_folds = clone(estimator).set_params(
        cv=[(order[90:], order[:90]), (order[:300], order[300:])]
    )
    assert_same_model(
        fit_on_workers(with_explicit_folds, 2, *mixed_data),
        clone(with_explicit_folds).fit(*mixed_data),
    )


def test_sampled_bins_are_balanced_and_independent_of_partitioning(monkeypatch):
    monkeypatch.setattr(summaries, "_MAX_VALUES_PER_COLUMN", 1000)
    rng = np.random.default_rng(0)
    n_rows = 30_000
    X = np.column_stack(
        [rng.lognormal(size=n_rows), rng.integers(9, size=n_rows), rng.normal(size=n_rows)]
    )
    X[rng.random(n_rows) < 0.2, 2] = 0
    X[rng.random(n_rows) < 0.3, 2] = np.nan
    X[7, 1] = 77

    def bin_on_workers(seed):
        get_local_partition = make_random_partitioner(n_rows, 3, np.random.default_rng(seed))

        def run_job(communicator):
            partitioning, rows = get_local_partition(communicator)
            table = read_training_table(InputData(X), None, rows)
            return bin_table(table, np.ones(len(rows)), 16, Threads(1), partitioning)

        return run_on_thread_workers(3, run_job)[0]

    actual = bin_on_workers(1)
    repartitioned = bin_on_workers(2)
    assert_array_equal(actual.lower_bounds, repartitioned.lower_bounds)
    assert actual.lower_bounds[actual.get_bin_slice(1)][1:].tolist() == [*range(1, 9), 77]
    for column in 0, 2:
        bounds = actual.lower_bounds[actual.get_bin_slice(column)]
        values = np.sort(X[:, column])
        counts = np.diff(np.searchsorted(values, [*bounds, np.inf]))
        assert_allclose(actual.bin_weights[actual.get_bin_slice(column)], counts, rtol=0.5)
        assert len(bounds) == 16
        below = values[np.searchsorted(values, bounds[1:]) - 1]
        assert_array_equal(actual.previous_bin_max[actual.get_bin_slice(column)][1:], below)


@pytest.mark.parametrize("seed", range(12))
def test_partitioning_matches_numpy_on_all_rows(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(1, 3000)
    size = 1 + seed % 7
    get_local_partition = make_random_partitioner(n_rows, size, rng)
    weights = rng.random(n_rows)
    values = rng.normal(size=n_rows).round(seed % 3)

    def run_job(communicator):
        partitioning, rows = get_local_partition(communicator)
        assert_array_equal(partitioning.to_global_indices(np.arange(len(rows))), rows)
        assert communicator.gather(communicator.rank) == list(range(size))
        local_rng = np.random.default_rng(1)
        draws = partitioning.draw_uniform(local_rng)
        block_mask = partitioning.sample_row_blocks(local_rng, 0.5)
        sampled_rows = rows[partitioning.sample_systematic(weights[rows])]
        return (
            rows,
            draws,
            block_mask,
            sampled_rows,
            [compute_weighted_quantile(values[rows], weights[rows], 0.5, communicator)],
        )

    rows, draws, block_mask, sampled_rows, medians = map(
        np.concatenate, zip(*run_on_thread_workers(size, run_job), strict=True)
    )
    reference_rng = np.random.default_rng(1)
    cumulative_weights = np.cumsum(weights)
    assert_array_equal(draws, reference_rng.random(n_rows)[rows])
    assert_array_equal(block_mask, (reference_rng.random(n_rows) < 0.5)[rows // 64])
    assert_array_equal(
        np.sort(sampled_rows),
        np.searchsorted(cumulative_weights, np.arange(0.5, cumulative_weights[-1])),
    )
    assert (medians == np.quantile(values, 0.5, weights=weights, method="inverted_cdf")).all()
    assert Partitioning.from_row_count(n_rows).to_local_indices([n_rows - 1, 0]).tolist() == [
        0,
        n_rows - 1,
    ]


def test_out_of_order_messages_are_handled(monkeypatch):
    deliver = MockActor.deliver
    delayed_messages = []

    def deliver_late(self, sender, message):
        if sender == 0 or len(delayed_messages) == 2:
            return deliver(self, sender, message)
        delayed_messages.append(message)
        for delayed_message in reversed(delayed_messages) if len(delayed_messages) == 2 else ():
            deliver(self, sender, delayed_message)
        return Future()

    monkeypatch.setattr(MockActor, "deliver", deliver_late)
    assert (
        run_on_thread_workers(
            2,
            lambda communicator: [communicator.sum(value + communicator.rank) for value in (1, 5)],
        )
        == [[3, 11]] * 2
    )


def test_mismatched_collective_calls_raise():
    with pytest.raises(ClusterError, match="out of sync"):
        run_on_thread_workers(
            2,
            lambda communicator: communicator.combine(
                1, max if communicator.rank else operator.add
            ),
        )


@pytest.mark.parametrize("seed", range(3))
def test_invalid_row_raises_with_global_index(make_classifier, numeric_data, seed):
    X, y = numeric_data
    with pytest.raises(ValueError, match="row 217"):
        fit_on_workers(
            make_classifier(),
            seed,
            X,
            np.where(np.arange(300) == 217, np.nan, y),
            np.arange(300) % 2,
        )


@pytest.mark.parametrize("estimator", [CLASSIFIERS[index] for index in (0, 8)], ids=repr)
def test_explanation_background_covers_all_workers(estimator, mixed_data):
    X, y = mixed_data
    repeats = np.arange(400) % 3
    model = fit_on_workers(estimator, 0, X, y, repeats, X[:100], y[:100])
    rows = X.iloc[np.arange(400).repeat(repeats)]
    expected = model.explain(rows, background=rows).values
    assert_allclose(model.explain(rows).values, expected, atol=1e-10)
    sizes = np.abs(expected).mean(axis=(0, 2))
    assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.004)
