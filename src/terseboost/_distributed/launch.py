"""The client side of a distributed fit: starts an actor on each worker with rows, and polls."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .partitions import Partitions
from .waiting import POLL_SECONDS, WorkerLostError, require_running, wait_for_futures
from .worker import FitActor, Job, WorkerStatus

_ACTOR_LOST_ERRORS = RuntimeError, ValueError  # the type depends on the Dask version


def _locate_partitions(client: Any, tables: Sequence[Partitions]) -> list[np.ndarray]:
    """Return, for each table, the address of a worker that holds each partition."""
    futures = [future for table in tables for future in table.futures]
    wait_for_futures(client, futures)
    workers_by_key = client.who_has(futures)
    if not all(workers_by_key.get(future.key) for future in futures):
        raise WorkerLostError("a worker was lost")
    return [
        np.array([min(workers_by_key[future.key]) for future in table.futures]) for table in tables
    ]


class _WorkerMonitor:
    """Waits for actor calls, and raises if a worker or the scheduler is lost."""

    def __init__(self, client: Any, actor_futures: Sequence[Any], workers: Sequence[str]) -> None:
        self._client = client
        self._actor_futures = actor_futures
        self._workers = workers

    def wait_for_result(self, rank: int, call: Any) -> Any:
        while True:
            try:
                return call.result(POLL_SECONDS * 2)
            except TimeoutError:
                self.check_workers()
            except (OSError, KeyError):  # the worker or its actor no longer exists
                require_running(self._client)
                raise WorkerLostError(f"the worker {self._workers[rank]} was lost") from None

    def check_workers(self) -> None:
        require_running(self._client)
        for future, worker in zip(self._actor_futures, self._workers, strict=True):
            if future.status != "finished":
                raise WorkerLostError(f"the worker {worker} was lost")


def run_on_workers(
    client: Any, tables: Sequence[Partitions], job: Job, on_status: Callable[[WorkerStatus], None]
) -> WorkerStatus:
    """Run `job` on all workers that hold partitions, and return the final status of rank 0."""
    locations = _locate_partitions(client, tables)
    workers = list(dict.fromkeys(np.concatenate(locations).tolist()))
    actor_futures = []
    for worker in workers:
        parts = [
            [table.futures[index] for index in np.flatnonzero(addresses == worker).tolist()]
            for table, addresses in zip(tables, locations, strict=True)
        ]
        actor_futures.append(
            client.submit(FitActor, parts, actor=True, workers=[worker], pure=False)
        )
    wait_for_futures(client, actor_futures, workers)
    monitor = _WorkerMonitor(client, actor_futures, workers)
    actors = client.gather(actor_futures)

    def call_all_actors(call: Callable[[int, Any], Any]) -> list[Any]:
        monitor.check_workers()
        try:
            calls = [call(rank, actor) for rank, actor in enumerate(actors)]
        except _ACTOR_LOST_ERRORS:
            monitor.check_workers()
            raise
        return [monitor.wait_for_result(rank, pending) for rank, pending in enumerate(calls)]

    table_metadata = [table._replace(futures=()) for table in tables]
    try:
        call_all_actors(
            lambda rank, actor: actor.connect(
                rank,
                actors,
                table_metadata,
                [addresses == workers[rank] for addresses in locations],
            )
        )
        call_all_actors(lambda _, actor: actor.start(job))
        while True:
            statuses = call_all_actors(lambda _, actor: actor.get_status())
            on_status(statuses[0])
            errors = [status.error for status in statuses if status.error is not None]
            if errors:
                # The root cause takes precedence over the lost connections that follow it.
                raise min(errors, key=lambda error: isinstance(error, WorkerLostError))
            if statuses[0].is_done:
                return statuses[0]
    finally:
        for actor in actors:
            with contextlib.suppress(*_ACTOR_LOST_ERRORS):
                actor.stop()
