"""The in-memory implementation of `EdgeRows`."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._data.binning import BinCondition, BinnedTable
from .._kernels.adaboost.boosting import N_TEST_FIELDS, ProductRecords, Workspace, boost_products
from .._kernels.adaboost.histogram import NO_HISTOGRAM, ROW_BUFFER_SIZE
from .._kernels.adaboost.rounds import N_CURSOR_FIELDS
from .._kernels.adaboost.row_sets import count_rows, plan_histogram
from .._kernels.adaboost.scan import SCAN_LANES
from .._kernels.adaboost.search import decode_split, find_best_column, search_tiles
from .._kernels.adaboost.weights import sum_class_edges, update_weights
from .._kernels.data.layout import HAS_MISSING, IS_NOMINAL, N_BINS
from .._kernels.jit import get_lane_count
from .._kernels.vectors import allocate_aligned_zeros
from .._threads import Threads
from .cuts import compute_cut_shifts
from .histograms import EMPTY_ROW_SET, HistogramPool
from .row_sets import CpuRowSets
from .rows import RoundBatch, RowSet, Split

_MAX_BATCH_ROUNDS = 64
_MAX_BATCH_OPERATIONS = 1 << 26  # bounds the delay of KeyboardInterrupt, and the records' memory


def _allocate_scratch(max_bins: int) -> tuple[np.ndarray, np.ndarray]:
    return np.empty(ROW_BUFFER_SIZE, np.uint32), np.empty(2 * max_bins + SCAN_LANES, np.int64)


def _iter_tests(records: ProductRecords, n_rounds: int) -> Iterator[list[BinCondition]]:
    """Yield the tests of each round's product."""
    for index in range(n_rounds):
        has_test = records.has_test[index].tolist()
        yield [
            BinCondition(column, passes=records.passes[index, factor, :n_passes].copy())
            if n_passes
            else BinCondition(column, cut, bool(missing))
            for factor, (column, cut, missing, n_passes) in enumerate(records.tests[index].tolist())
            if has_test[factor]
        ]


class CpuEdgeRows(CpuRowSets):
    """The CPU implementation of `EdgeRows`."""

    def __init__(
        self,
        binned: BinnedTable,
        sample_weights: np.ndarray,
        n_outputs: int,
        n_histograms: int,
        indicators: bool,
        threads: Threads,
    ) -> None:
        super().__init__(binned, sample_weights)
        self._use_indicators = indicators
        self._threads = threads
        n_rows = binned.n_rows
        self._lanes = get_lane_count(n_outputs)
        self._n_chunks = -(-n_outputs // self._lanes)
        self._values = allocate_aligned_zeros((n_rows, self._n_chunks, self._lanes), np.float32)
        self.values = self._values.reshape(n_rows, self._n_chunks * self._lanes)[:, :n_outputs]
        self.repeats = np.ones(n_rows, np.int32)
        self._active_rows = self.all_rows
        self._high_weight_rows = self.all_rows.copy()
        self._row_work = 4 * n_rows * self._n_chunks
        self._word_ranges = threads.split_range(len(self.all_rows), self._row_work)

        self._histograms = HistogramPool(
            binned, self._values, n_histograms, _allocate_scratch, threads
        )
        self._layout = self._histograms.layout
        self._pool = self._histograms.pool
        self._negated = self._histograms.negated
        self._flipped = self._histograms.flipped
        self._region_tokens: list[Any] = []  # the token of each tree histogram
        self._n_cached = self._tolerance = 0
        self._column_results = np.zeros((2, len(binned.columns)), np.int64)
        self._slot_signs = np.zeros(self._histograms.n_slots, np.int8)
        self._cut_shifts = np.zeros(self._histograms.n_slots, np.int32)
        self._n_factors = n_histograms
        nominal_columns = binned.columns[binned.columns[:, IS_NOMINAL] > 0]
        category_counts = nominal_columns[:, N_BINS] + nominal_columns[:, HAS_MISSING]
        self._passes = np.zeros(category_counts.max(initial=0), bool)

    @cached_property
    def _workspace_fields(self) -> tuple[Any, ...]:
        n_lanes = self._n_chunks * self._lanes
        workspace = Workspace(
            layout_arrays=self._histograms.layout_arrays,
            bin_arrays=self._bin_arrays,
            columns=self._layout.columns,
            values=self._values,
            repeats=self.repeats,
            all_rows=self.all_rows,
            high_weight_rows=self._high_weight_rows,
            pool=self._pool,
            negated=self._negated,
            flipped=self._flipped,
            column_results=self._column_results,
            slot_signs=self._slot_signs,
            cut_shifts=self._cut_shifts,
            search_scratch=self._histograms.serial_scratch,
            use_indicators=self._use_indicators,
            cursor=np.zeros(N_CURSOR_FIELDS, np.int64),
            failing_rows=np.zeros((self._n_factors, len(self.all_rows)), np.int64),
            class_edges=np.zeros((2, n_lanes), np.int32),
            votes=np.zeros((1, n_lanes), np.float32),
            row_weights=np.zeros(64, np.float32),
        )
        return tuple(workspace)  # Numba passes a plain tuple faster than a named one

    @cached_property
    def _records(self) -> ProductRecords:
        n_entries = self.binned.codes.size + self.binned.sparse.nnz + self._histograms.n_slots
        operations = self._n_factors * n_entries * self._n_chunks + self._row_work
        n_rounds = min(1 + _MAX_BATCH_OPERATIONS // operations, _MAX_BATCH_ROUNDS)
        return ProductRecords(
            has_test=np.zeros((n_rounds, self._n_factors), bool),
            tests=np.zeros((n_rounds, self._n_factors, N_TEST_FIELDS), np.int64),
            passes=np.zeros((n_rounds, self._n_factors, len(self._passes)), bool),
            leaves=np.zeros((n_rounds, 1, 2, len(self.all_rows)), np.int64),
            weights=np.zeros((n_rounds, 1, self.values.shape[1])),
            edges=np.zeros(n_rounds),
            losses=np.zeros(n_rounds),
        )

    def boost_products(
        self, state: np.ndarray, max_rounds: int, use_heuristics: bool, stop_early: bool
    ) -> RoundBatch | None:
        if not self._histograms.is_serial or not len(self.binned.columns):
            return None
        records = self._records
        n_rounds = boost_products(
            self._lanes,
            self._workspace_fields,
            tuple(records),
            state,
            min(max_rounds, len(records.edges)),
            use_heuristics,
            stop_early,
        )
        if not n_rounds:
            return None
        return RoundBatch(
            tests=_iter_tests(records, n_rounds),
            leaves=records.leaves[:n_rounds],
            weights=records.weights[:n_rounds],
            edges=records.edges[:n_rounds],
            losses=records.losses[:n_rounds],
        )

    def center_cuts(self) -> None:
        if not len(self.binned.columns):
            return
        self.values[:] = 1
        self._search(0, self.all_rows, self.no_rows)
        slots = self._histograms.bin_slots
        row_counts = self.communicator.sum(self._pool[0, 0, slots, 0])
        self._cut_shifts[slots] = compute_cut_shifts(self.binned, row_counts > 0)

    def start_search(self, high_weight_only: bool, tolerance: int) -> None:
        self._active_rows = self._high_weight_rows if high_weight_only else self.all_rows
        self._tolerance = tolerance
        self._n_cached = 0
        self._region_tokens = []

    def find_best_factor(self, negated: RowSet, slot: int) -> Split:
        target, base, multiplier, sign = plan_histogram(
            self._negated, self._n_cached, negated, self._active_rows, slot, self._flipped
        )
        self._n_cached = max(self._n_cached, target + 1)
        return self._search(
            target,
            self._flipped,
            self._negated[target],
            base=base,
            multiplier=multiplier,
            sign=sign,
        )

    def find_best_split(self, region: RowSet) -> tuple[Split, Any]:
        return self._search_region(region, self._acquire_histogram(protected=NO_HISTOGRAM))

    def find_best_child_splits(
        self, parent: Any, first: RowSet, second: RowSet
    ) -> Sequence[tuple[Split, Any]]:
        if parent not in self._region_tokens:
            return self.find_best_split(first), self.find_best_split(second)
        parent_index = self._region_tokens.index(parent)
        child_index = self._acquire_histogram(protected=parent_index)
        first_count = count_rows(first, self._active_rows)
        second_count = count_rows(second, self._active_rows)
        is_first_larger = self.communicator.sum(first_count - second_count) > 0
        smaller = self._search_region(second if is_first_larger else first, child_index)
        # The larger child's histogram is the parent's minus the smaller child's.
        token = object()
        self._region_tokens[parent_index] = token
        larger_split = self._search(
            parent_index, self.no_rows, self.no_rows, base=parent_index, subtrahend=child_index
        )
        larger = larger_split, token
        return (larger, smaller) if is_first_larger else (smaller, larger)

    def _acquire_histogram(self, protected: int) -> int:
        """Return an unused histogram's index, or else the last index other than `protected`."""
        if len(self._region_tokens) < len(self._pool):
            self._region_tokens.append(None)
        last = len(self._region_tokens) - 1
        return last - 1 if last == protected else last

    def _search_region(self, region: RowSet, target: int) -> tuple[Split, Any]:
        """Build `region`'s histogram at index `target`, and return its best split and its token."""
        self._region_tokens[target] = token = object()
        return self._search(target, region & self._active_rows, self.no_rows), token

    def _search(
        self,
        target: int,
        selected_rows: RowSet,
        negated_rows: RowSet,
        *,
        base: int = NO_HISTOGRAM,
        subtrahend: int = NO_HISTOGRAM,
        multiplier: int = 1,
        sign: int = 1,
    ) -> Split:
        """Build histogram `target` (see `search_tiles`), and return its best split.

        Negating a histogram does not change its edges, but workers must use the same sign before
        they sum their histograms. `sign` converts the local histogram to that common sign.
        """
        histograms = self._histograms
        data_arguments = self._lanes, histograms.layout_arrays, self._values, self.repeats
        scan_arguments = (
            self._use_indicators,
            self._tolerance,
            self._column_results,
            self._slot_signs,
        )
        build_arguments = (
            self._pool,
            target,
            base,
            subtrahend,
            selected_rows,
            negated_rows,
            multiplier,
        )
        constant_edge = histograms.run_kernel(
            search_tiles, data_arguments + build_arguments + scan_arguments, selected_rows
        )
        if self.communicator.size > 1:
            # Scan again, on the sum over all workers, without adding rows.
            histograms.reduce_histogram(source=target, sign=sign, target=0)
            build_arguments = (
                histograms.reduced_pool,
                0,
                0,
                NO_HISTOGRAM,
                EMPTY_ROW_SET,
                EMPTY_ROW_SET,
                1,
            )
            constant_edge = histograms.run_kernel(
                search_tiles, data_arguments + build_arguments + scan_arguments, EMPTY_ROW_SET
            )
        column, split_index, edge = find_best_column(
            self._layout.columns, self._column_results, self._tolerance
        )
        return Split(
            test=self._make_bin_test(column, split_index), edge=edge, constant_edge=constant_edge
        )

    def _make_bin_test(self, column: int, split_index: int) -> BinCondition:
        """Convert the `split_index` that a column's scan returned to a `BinCondition`."""
        cut, missing_passes, n_passes = decode_split(
            self._histograms.layout_arrays,
            self._slot_signs,
            self._cut_shifts,
            self._use_indicators,
            column,
            split_index,
            self._passes,
        )
        passes = self._passes[:n_passes].copy() if n_passes else None
        return BinCondition(column, cut, missing_passes, passes)

    def compute_class_edges(
        self, leaves: Sequence[tuple[RowSet, RowSet]]
    ) -> tuple[np.ndarray, np.ndarray]:
        leaf_row_sets: np.ndarray = np.array(leaves)

        def sum_word_range(words: tuple[int, int]) -> np.ndarray:
            out = np.zeros((len(leaf_row_sets) + 1, self._n_chunks * self._lanes), np.int32)
            sum_class_edges(self._lanes, self._values, self.repeats, leaf_row_sets, out, *words)
            return out[:, : self.values.shape[1]].astype(np.int64)

        first, *rest = self._threads.map(sum_word_range, self._word_ranges, self._row_work)
        sums = self.communicator.sum(sum(rest, first))
        return sums[:-1], sums[-1]

    def reweight(
        self,
        leaves: Sequence[tuple[RowSet, RowSet]],
        votes: np.ndarray,
        correct_multiplier: float,
        incorrect_multiplier: float,
        min_active_weight: float,
    ) -> None:
        padded_votes = np.zeros((len(votes), self._n_chunks * self._lanes), np.float32)
        padded_votes[:, : votes.shape[1]] = votes
        leaf_row_sets: np.ndarray = np.array(leaves)

        def update_word_range(words: tuple[int, int]) -> None:
            scratch = np.empty(64, np.float32)
            update_weights(
                self._lanes,
                self._values,
                leaf_row_sets,
                padded_votes,
                correct_multiplier,
                incorrect_multiplier,
                min_active_weight,
                self._high_weight_rows,
                scratch,
                *words,
            )

        self._threads.map(update_word_range, self._word_ranges, self._row_work)
