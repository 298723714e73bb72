"""A thread pool for kernels that release the GIL."""

import contextlib
import itertools
import math
import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
Other = TypeVar("Other")

# Vector operations in about half a millisecond. Below this, thread overhead dominates.
_MIN_PARALLEL_OPERATIONS = 1_000_000


_blas_lock = threading.Lock()
_blas_limits: list[Any] = []  # one for each running fit; the first restores the user's setting


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that `n_jobs` bounds the threads and sums are reproducible."""
    with _blas_lock:
        _blas_limits.append(_get_blas_controller().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


def _pop_or_none(pending: deque[Item]) -> Item | None:
    try:
        return pending.popleft()
    except IndexError:
        return None


def _get_core_count() -> int:
    """Return the CPU count, capped by OMP_NUM_THREADS, which joblib and Dask set in workers."""
    import joblib

    thread_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    core_count = int(joblib.cpu_count())
    return (
        min(int(thread_limit), core_count)
        if thread_limit.isdecimal() and int(thread_limit)
        else core_count
    )


class Threads:
    """A thread pool for one fit or prediction. A longer-lived pool would hang after a fork."""

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    @cached_property
    def count(self) -> int:
        n_jobs = self._n_jobs
        if n_jobs is None:
            import joblib  # a slow import, which a prediction on one thread does not need

            n_jobs = joblib.effective_n_jobs(None)
        # joblib's own count is for processes, and is 1 in a daemon such as a Dask worker.
        return int(n_jobs if n_jobs > 0 else max(_get_core_count() + 1 + n_jobs, 1))

    def should_parallelize(self, operations: float) -> bool:
        """Return whether a task of `operations` vector operations should use several threads."""
        return operations >= _MIN_PARALLEL_OPERATIONS and self.count > 1

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], operations: float
    ) -> list[Result]:
        """Apply `function` to each item, in parallel if the total `operations` is large enough."""
        if operations < _MIN_PARALLEL_OPERATIONS or self.count == 1:
            return list(map(function, items))
        pending = deque(enumerate(items))
        results: dict[int, Result] = {}

        def process_job(job: tuple[int, Item]) -> None:
            index, item = job
            results[index] = function(item)

        self._process_queue(pending, process_job)
        return [results[index] for index in range(len(results))]

    def call_both(
        self, first: Callable[[], Result], second: Callable[[], Other]
    ) -> tuple[Result, Other]:
        """Return the results of two independent calls, which may use this pool themselves."""
        results: list[Any] = self.map(operator.call, [first, second], math.inf)
        return results[0], results[1]

    def consume_iterators(
        self, iterators: Iterable[Iterator[Result]], operations: float
    ) -> list[list[Result]]:
        """Return each iterator's items as a list. Round-robin scheduling balances the threads."""
        if not self.should_parallelize(operations):
            return list(map(list, iterators))
        jobs: list[tuple[Iterator[Result], list[Result]]] = [
            (iterator, []) for iterator in iterators
        ]
        pending = deque(jobs)

        def process_job(job: tuple[Iterator[Result], list[Result]]) -> None:
            iterator, items = job
            for item in itertools.islice(iterator, 1):
                items.append(item)
                pending.append(job)

        self._process_queue(pending, process_job)
        return [items for _, items in jobs]

    def _process_queue(self, pending: deque[Item], process_job: Callable[[Item], None]) -> None:
        """Call `process_job` on all threads until `pending` is empty or a job raises."""
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.count - 1, "terseboost")
        failed = threading.Event()  # after an error or Ctrl-C, the other threads stop too

        def run_jobs() -> None:
            try:
                while not failed.is_set() and (job := _pop_or_none(pending)):
                    process_job(job)
            except BaseException:
                failed.set()
                raise

        # The calling thread also runs jobs. One future per thread costs less than one per item.
        futures = [self._pool.submit(run_jobs) for _ in range(min(self.count, len(pending)) - 1)]
        run_jobs()
        for future in futures:
            if not future.cancel():
                future.result()

    def split_range(self, size: int, operations: float) -> list[tuple[int, int]]:
        """Split range(size) into one (start, stop) per thread, or one in all for a small task."""
        n_ranges = min(self.count, size) if self.should_parallelize(operations) else 1
        return [
            (size * index // n_ranges, size * (index + 1) // n_ranges) for index in range(n_ranges)
        ]


ONE_THREAD = Threads(1)
