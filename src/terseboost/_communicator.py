"""Collective operations for workers that each hold some rows and run the same fit."""

import operator
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Value = TypeVar("Value")


class Communicator:
    """The single-process communicator. A distributed subclass overrides `combine`.

    Every worker must make the same calls in the same order, on the thread that runs the fit. So a
    call must not be conditional on a worker's local rows, which may be empty. Nor may it be inside
    a `cached_property`, whose lock is shared by all threads in Python 3.11.
    """

    size = 1
    rank = 0

    def combine(self, value: Value, merge: Callable[[Value, Value], Value]) -> Value:
        """Allreduce `value` with `merge`, in a fixed order that starts at rank 0."""
        return value

    def warn(self, message: str, category: type[Warning]) -> None:
        warnings.warn(message, category, stacklevel=5)

    def sum(self, value: Any) -> Any:
        return self.combine(value, operator.add)

    def sum_each(self, *values: Any) -> tuple[Any, ...]:
        """Sum each of `values` over the workers, in one round trip."""
        return self.combine(values, _add_each)

    def max(self, value: Any) -> Any:
        """Return the elementwise maximum over the workers, ignoring NaN."""
        return self.combine(value, np.fmax)

    def any(self, condition: Any) -> bool:
        return self.combine(bool(condition), operator.or_)

    def gather(self, value: Value) -> list[Value]:
        """Return every worker's `value`, in rank order."""
        by_rank = self.combine({self.rank: value}, operator.or_)
        return [by_rank[rank] for rank in range(self.size)]

    def map_over_workers(
        self, count: int, process_jobs: Callable[[range], list[Value]]
    ) -> list[Value]:
        """Distribute `count` jobs round-robin, and return all results in job order.

        `process_jobs` receives the job indices of this worker.
        """
        results_by_rank = self.gather(process_jobs(range(self.rank, count, self.size)))
        return [
            results_by_rank[job_index % self.size][job_index // self.size]
            for job_index in range(count)
        ]

    def broadcast(self, value: Value) -> Value:
        """Return the `value` of rank 0, for results that may round differently on each CPU."""
        return self.combine(value, _take_left)


def _add_each(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, left, right))


def _take_left(left: Value, _: Value) -> Value:
    return left


SINGLE_PROCESS = Communicator()
