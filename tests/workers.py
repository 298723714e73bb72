"""Simulates workers with threads, to test many partitionings quickly."""

import copy
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from terseboost._data.partitioning import Partitioning, WorkerInput
from terseboost._distributed.waiting import WorkerLostError
from terseboost._distributed.worker import DaskCommunicator


class MockActor:
    def deliver(self, sender, message):
        self.communicator.inboxes[sender].put(message)
        delivery = Future()
        delivery.set_result(None)
        return delivery


def run_on_thread_workers(n_workers, job):
    """Return each worker's result of `job(communicator)`, or raise the root-cause error."""
    actors = [MockActor() for _ in range(n_workers)]
    for rank, actor in enumerate(actors):
        actor.communicator = DaskCommunicator(rank, actors, 1)

    def run_job(actor):
        try:
            result = job(actor.communicator)
            actor.communicator.combine(0, max)  # barrier: detects a worker that returned early
            return result
        except BaseException:
            for peer in actors:
                peer.communicator.deadline = 0
            raise

    with ThreadPoolExecutor(n_workers) as pool:
        futures = [pool.submit(run_job, actor) for actor in actors]
    if errors := [future.exception() for future in futures if future.exception()]:
        raise min(errors, key=lambda error: isinstance(error, WorkerLostError))
    return [future.result() for future in futures]


def make_random_partitioner(n_rows, n_workers, rng):
    """Return a function from a communicator to its (partitioning, rows), which may be empty."""
    boundaries = np.sort(rng.beta(0.5, 0.5, rng.integers(1, 9)) * n_rows).astype(int)
    sizes = np.diff([0, *boundaries, n_rows])
    partition_ranks = rng.integers(n_workers, size=len(sizes))

    def get_local_partition(communicator):
        is_local = partition_ranks == communicator.rank
        partitioning = Partitioning(communicator, sizes, np.flatnonzero(is_local))
        return partitioning, np.flatnonzero(np.repeat(is_local, sizes))

    return get_local_partition


def take_rows(values, rows):
    return None if values is None else getattr(values, "iloc", values)[rows]


def fit_on_workers(estimator, seed, X, y, sample_weight=None, X_val=None, y_val=None):
    rng = np.random.default_rng(seed)
    n_workers = int(rng.integers(2, 6))
    get_training_partition, get_validation_partition = (
        make_random_partitioner(0 if target is None else len(target), n_workers, rng)
        for target in (y, y_val)
    )

    def job(communicator):
        partitioning, rows = get_training_partition(communicator)
        partitioning_val, rows_val = get_validation_partition(communicator)
        return copy.deepcopy(estimator).fit(
            WorkerInput(take_rows(X, rows), partitioning),
            take_rows(y, rows),
            take_rows(sample_weight, rows),
            None if X_val is None else WorkerInput(take_rows(X_val, rows_val), partitioning_val),
            take_rows(y_val, rows_val),
        )

    return run_on_thread_workers(n_workers, job)[-1]


def assert_same_model(actual, expected):
    """Assert equal terms and close weights or, for linear models, equal objectives."""
    if hasattr(expected, "objective_"):
        np.testing.assert_allclose(actual.objective_, expected.objective_, rtol=1e-6)
        assert actual.model_.schema == expected.model_.schema
        return
    actual_terms, expected_terms = (
        sorted(model.terms(), key=lambda term: term["term"]) for model in (actual, expected)
    )
    assert [term["description"] for term in actual_terms] == [
        term["description"] for term in expected_terms
    ]
    assert len(expected_terms) > 1
    weights = [
        np.vstack([term.weights for term in model.model_.terms]) for model in (actual, expected)
    ]
    np.testing.assert_allclose(*weights, atol=2e-3 * np.abs(weights[1]).max())
