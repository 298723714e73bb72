"""Waits for Dask futures, and raises instead of hanging when workers are lost."""

import contextlib
import time
from collections.abc import Collection, Sequence
from typing import Any

import distributed

POLL_SECONDS = 0.25
_NO_WORKERS_TIMEOUT_SECONDS = 60


class ClusterError(ConnectionError):
    """The cluster can no longer run the fit."""


class WorkerLostError(ClusterError):
    """A worker was lost. Dask may be able to recompute its partitions."""


def require_running(client: Any) -> None:
    if client.status != "running":
        raise ClusterError("the connection to Dask's scheduler was lost")


def wait_for_futures(
    client: Any, futures: Sequence[Any], required_workers: Collection[str] = ()
) -> None:
    """Block until `futures` finish. Raise if a required worker, or every worker, is lost."""
    last_seen = time.monotonic()
    while True:
        with contextlib.suppress(TimeoutError, distributed.CancelledError):
            distributed.wait(futures, POLL_SECONDS)
        require_running(client)
        for future in futures:
            if future.status == "error":
                if isinstance(error := future.exception(), distributed.KilledWorker):
                    raise ClusterError(f"computing a partition kills its worker ({error})")
                future.result()
            if future.status == "cancelled":
                error_type = WorkerLostError if required_workers else ClusterError
                raise error_type("Dask lost a partition, and cannot compute it again")
        if all(future.status == "finished" for future in futures):
            return
        workers = client.nthreads()
        if lost_workers := set(required_workers).difference(workers):
            raise WorkerLostError(f"the worker {lost_workers.pop()} was lost")
        if workers:
            last_seen = time.monotonic()
        if time.monotonic() - last_seen > _NO_WORKERS_TIMEOUT_SECONDS:
            raise ClusterError(
                f"the cluster has had no workers for {_NO_WORKERS_TIMEOUT_SECONDS} s"
            )


def gather_results(client: Any, futures: Sequence[Any]) -> Any:
    wait_for_futures(client, futures)
    return client.gather(futures)
