"""Maps rows to workers. A global index counts rows over all partitions, in partition order."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._communicator import SINGLE_PROCESS, Communicator


class DelayedPartitions(NamedTuple):
    """Partitions given as Dask delayed objects, of any array or data frame type."""

    delayed: Sequence[Any]


def is_dask(values: Any) -> bool:
    return type(values).__module__.startswith("dask.") or isinstance(values, DelayedPartitions)


@dataclass(frozen=True, eq=False)
class Partitioning:
    """The assignment of partitions to workers. Results do not depend on that assignment."""

    communicator: Communicator
    sizes: np.ndarray  # row count of each partition
    local_partitions: np.ndarray  # sorted indices of this worker's partitions

    @classmethod
    def from_row_count(cls, n_rows: int) -> "Partitioning":
        """Return the partitioning of a single process that holds all `n_rows` rows."""
        return cls(
            communicator=SINGLE_PROCESS,
            sizes=np.array([n_rows]),
            local_partitions=np.zeros(1, np.intp),
        )

    @cached_property
    def n_rows(self) -> int:
        """The total number of rows on all workers."""
        return int(self.sizes.sum())

    @cached_property
    def _global_starts(self) -> np.ndarray:
        """The global index of the first row of each local partition."""
        return np.asarray((np.cumsum(self.sizes) - self.sizes)[self.local_partitions])

    @cached_property
    def _local_bounds(self) -> np.ndarray:
        """The boundaries of the local partitions, as local row indices."""
        return np.append(0, np.cumsum(self.sizes[self.local_partitions]))

    def _gather_per_partition(self, local_values: np.ndarray) -> np.ndarray:
        """Return one value per partition of any worker, given one per local partition."""
        out = np.zeros((len(self.sizes), *local_values.shape[1:]), local_values.dtype)
        out[self.local_partitions] = local_values
        return np.asarray(self.communicator.sum(out))

    def take(self, rows: np.ndarray) -> "Partitioning":
        """Return the partitioning of a subset. Each worker passes its sorted local `rows`."""
        if self.communicator is SINGLE_PROCESS:
            return Partitioning.from_row_count(len(rows))
        sizes = self._gather_per_partition(np.diff(np.searchsorted(rows, self._local_bounds)))
        return Partitioning(self.communicator, sizes, self.local_partitions)

    def to_global_indices(self, rows: Any) -> Any:
        """Convert local row indices to global ones."""
        partition = np.searchsorted(self._local_bounds, rows, side="right") - 1
        return rows + (self._global_starts - self._local_bounds[:-1])[partition]

    def to_local_indices(self, selector: Any) -> np.ndarray:
        """Return the sorted local indices of the rows in `selector`: global indices or a mask."""
        selector = np.asarray(selector)
        if selector.dtype == bool:
            global_indices = np.flatnonzero(selector)
        else:
            global_indices = np.sort(selector).astype(int)
        if ((global_indices < 0) | (global_indices >= self.n_rows)).any():
            raise ValueError(f"Row numbers must be from 0 to {self.n_rows - 1}.")
        starts = np.searchsorted(global_indices, self._global_starts)
        stops = np.searchsorted(
            global_indices, self._global_starts + self.sizes[self.local_partitions]
        )
        shifts = self._local_bounds[:-1] - self._global_starts
        local_indices = [
            global_indices[start:stop] + shift
            for start, stop, shift in zip(starts, stops, shifts, strict=True)
        ]
        return np.concatenate([global_indices[:0], *local_indices])

    def sample_systematic(self, values: np.ndarray) -> np.ndarray:
        """Return the local rows where the global cumulative sum of `values` crosses k + 0.5."""
        cumulative = np.zeros(len(values) + 1)
        np.cumsum(values, out=cumulative[1:])
        bounds = cumulative[self._local_bounds]
        totals = self._gather_per_partition(np.diff(bounds))
        offsets = (np.cumsum(totals) - totals)[self.local_partitions] - bounds[:-1]
        thresholds = [
            np.arange(np.floor(low + shift + 0.5) + 0.5, high + shift) - shift
            for low, high, shift in zip(bounds[:-1], bounds[1:], offsets, strict=True)
        ]
        rows = np.searchsorted(cumulative[1:], np.concatenate([np.zeros(0), *thresholds]))
        return rows[rows < len(values)]

    def _draw_per_block(
        self, rng: np.random.Generator, block_size: int
    ) -> list[tuple[np.ndarray, slice]]:
        """Draw one uniform number per `block_size` consecutive global rows.

        Return, for each local partition, the draws of the blocks that it overlaps and the slice of
        its rows within those blocks.
        """
        bit_generator = rng.bit_generator
        assert isinstance(bit_generator, np.random.PCG64), "each draw must advance the state by 1"
        results = []
        sizes = self.sizes[self.local_partitions].tolist()
        for start, size in zip(self._global_starts.tolist(), sizes, strict=True):
            block_index, offset = divmod(start, block_size)
            local_rng = np.random.Generator(copy.copy(bit_generator).advance(block_index))
            n_blocks = -(-(offset + size) // block_size)
            results.append((local_rng.random(n_blocks), slice(offset, offset + size)))
        bit_generator.advance(-(-self.n_rows // block_size))
        return results

    def draw_uniform(self, rng: np.random.Generator) -> np.ndarray:
        """Return this worker's elements of `rng.random(n_rows)`."""
        return np.concatenate([np.zeros(0), *(draws for draws, _ in self._draw_per_block(rng, 1))])

    def sample_row_blocks(self, rng: np.random.Generator, probability: float) -> np.ndarray:
        """Select each block of 64 global rows with `probability`. Return a local row mask."""
        masks = (
            np.unpackbits((-1 * (draws < probability)).view(np.uint8))[rows].view(bool)
            for draws, rows in self._draw_per_block(rng, 64)
        )
        return np.concatenate([np.zeros(0, bool), *masks])


class WorkerInput(NamedTuple):
    """One worker's rows of the user's X, with their partitioning."""

    X: Any
    partitioning: Partitioning
