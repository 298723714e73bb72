"""Fitting on Dask collections: each worker runs the regular `fit` on its local partitions."""

import copy
import functools
import logging
import pickle
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_random_state

from .._distributed.lazy import compute_dask_collections
from .base import Estimator
from .fit_inputs import check_validation_arguments
from .parameters import check_parameters
from .session import PROGRESS_CALLBACK, open_fit_session

if TYPE_CHECKING:
    from .._distributed.worker import DaskCommunicator, WorkerStatus

_MAX_WORKER_FAILURES = 5  # per fit
_logger = logging.getLogger("terseboost")


def _get_client() -> Any:
    """Return the current Dask client, or None."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def _get_fitted_state(estimator: Estimator) -> dict[str, Any]:
    """Return the estimator's attributes that are not constructor parameters."""
    parameters = estimator.get_params(deep=False)
    return {name: value for name, value in vars(estimator).items() if name not in parameters}


def _set_fitted_state(estimator: Estimator, state: dict[str, Any]) -> None:
    estimator.__dict__.update(state)
    if "model_" in state:
        estimator._set_model(state["model_"])


def _call_method(
    estimator: Any, method: str, data_arguments: dict[str, Any], options: dict[str, Any]
) -> Any:
    """Call `method` and return its result, or the fitted state if it returns the estimator."""
    result = getattr(estimator, method)(**data_arguments, **options)
    return _get_fitted_state(estimator) if result is estimator else result


def _run_on_worker(
    template: Any,
    method: str,
    options: dict[str, Any],
    communicator: "DaskCommunicator",
    data_arguments: dict[str, Any],
) -> Any:
    """Call `method` on a copy of `template`, within the worker's thread limit."""
    estimator = copy.deepcopy(template)  # workers in one process share their arguments
    n_jobs = estimator.n_jobs or 1
    if n_jobs < 0:
        n_jobs += communicator.n_threads + 1
    estimator.set_params(n_jobs=max(min(n_jobs, communicator.n_threads), 1), verbose=False)

    def report_progress(step: int, status: str, save_partial_model: Callable[[], None]) -> None:
        def get_partial_state() -> dict[str, Any]:
            save_partial_model()
            return _get_fitted_state(estimator)

        communicator.report(step, status, get_partial_state)

    PROGRESS_CALLBACK.set(report_progress)
    return _call_method(estimator, method, data_arguments, options)


def _make_worker_template(estimator: Any) -> Any:
    """Copy `estimator`, so that every worker and every restart draws the same random numbers."""
    check_parameters(estimator.get_params(deep=False), estimator._param_constraints)
    template = copy.copy(estimator)
    if not estimator.warm_start:
        for name in _get_fitted_state(estimator):
            delattr(template, name)
    if hasattr(estimator.cv, "split"):
        raise ValueError(
            f"cv={estimator.cv!r} is a splitter, which is not supported when X is a Dask "
            "collection. Pass an integer or a list of (train_indices, test_indices) as cv, or "
            "pass X_val and y_val."
        )
    if not isinstance(estimator.cv, int | np.integer | None):
        template.cv = list(estimator.cv)
    if not isinstance(estimator.random_state, int | np.integer):
        random_state = check_random_state(estimator.random_state)
        template.random_state = copy.deepcopy(random_state)
        random_state.randint(2**31 - 1)  # advance the state as a local fit would
    return template


def _run_distributed(
    estimator: Any, method: str, datasets: list[dict[str, Any]], options: dict[str, Any]
) -> Any:
    """Call `method` on the cluster, and restart from the last checkpoint if a worker fails.

    Each of `datasets` maps argument names to collections with the same rows: the training data,
    then any validation data. Without a Dask client they are computed, and the call is local.
    """
    client = _get_client()
    datasets = [
        {name: value for name, value in dataset.items() if value is not None}
        for dataset in datasets
    ]
    training_data = datasets[0]
    if "y" not in training_data:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    for dataset, name in zip(datasets, ["sample_weight", "sample_weight_val"], strict=False):
        if isinstance(dataset.get(name), int | float | np.number):
            options = options | {name: dataset.pop(name)}
    if client is None:
        collections = {name: value for dataset in datasets for name, value in dataset.items()}
        data_arguments = dict(
            zip(collections, compute_dask_collections(*collections.values()), strict=True)
        )
        return _call_method(estimator, method, data_arguments, options)

    from .._distributed.launch import run_on_workers
    from .._distributed.partitions import create_partitions
    from .._distributed.waiting import ClusterError, WorkerLostError

    template = _make_worker_template(estimator)
    partial_state: dict[str, Any] = {}
    with open_fit_session(1, estimator.verbose, "Fitting on Dask") as session:
        session.save_partial_model = lambda: _set_fitted_state(estimator, partial_state)

        def handle_status(status: "WorkerStatus") -> None:
            if status.checkpoint is not None:
                partial_state.update(pickle.loads(status.checkpoint))
            can_report = partial_state or method != "fit"
            if status.progress is not None and not status.is_done and can_report:
                session.report(*status.progress)

        try:
            partitions = [create_partitions(client, dataset) for dataset in datasets if dataset]
            for failure_count in range(_MAX_WORKER_FAILURES + 1):
                job = functools.partial(_run_on_worker, template, method, options)
                try:
                    final_status = run_on_workers(client, partitions, job, handle_status)
                    break
                except WorkerLostError as error:
                    if failure_count == _MAX_WORKER_FAILURES:
                        raise ClusterError(f"{error}, after {failure_count} others") from None
                    _logger.warning("%s; resuming from the partial model", error)
                    warm_start = template.warm_start or bool(partial_state)
                    vars(template).update(partial_state, warm_start=warm_start)
        except ClusterError as error:
            session.save_partial_model()
            message = f"The fit stopped: {error}."
            if partial_state:
                message += " The estimator holds the partial model, and warm_start=True resumes it."
            raise ClusterError(message) from None
    _logger.info("%d round trips, and %d bytes from the first worker", *final_status.traffic)
    for message, category in final_status.warnings:
        warnings.warn(message, category, stacklevel=5)
    return final_status.result


def fit_on_cluster(
    estimator: Estimator,
    X: Any,
    y: Any,
    sample_weight: Any,
    X_val: Any,
    y_val: Any,
    groups: Any = None,
    sample_weight_val: Any = None,
) -> None:
    """Fit on Dask collections, and copy the fitted state into `estimator`."""
    check_validation_arguments(X_val, y_val, sample_weight_val)
    training_data = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}
    validation_data = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
    state = _run_distributed(estimator, "fit", [training_data, validation_data], {})
    _set_fitted_state(estimator, state)


def call_on_cluster(
    estimator: Estimator, method: str, X: Any, y: Any, sample_weight: Any, **options: Any
) -> Any:
    """Return the result of an estimator method other than `fit` on Dask collections."""
    training_data = {"X": X, "y": y, "sample_weight": sample_weight}
    return _run_distributed(estimator, method, [training_data], options)
