"""Greedy weak learners: the product or tree with the largest edge on the weighted labels."""

import functools
import heapq
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backend.rows import EdgeRows, RowSet, Split
from .._data.binning import BinCondition, BinnedTable
from .._kernels.adaboost.rounds import (
    CONVERGED,
    N_CURSOR_FIELDS,
    NEXT_FACTOR,
    PRODUCT_EDGE,
    advance_product,
    start_product,
)
from .._kernels.data.layout import FEATURE, HAS_MISSING, IS_NOMINAL, N_BINS


class Candidate(NamedTuple):
    """A term without weights."""

    edge: int  # on the rows searched
    tests: Sequence[BinCondition]
    leaves: Sequence[tuple[RowSet, RowSet]]  # the rows where each node outputs -1 and +1
    children: tuple[tuple[int, int], ...] = ()  # empty for a product
    branches: Sequence[tuple[RowSet, RowSet]] = ()  # the rows that fail and pass at each tree node


def make_constant_candidate(rows: EdgeRows, edge: int = 0) -> Candidate:
    return Candidate(edge=edge, tests=(), leaves=[(rows.no_rows, rows.all_rows)])


def find_product(
    rows: EdgeRows,
    n_factors: int,
    tolerance: int,
    initial_tests: Sequence[BinCondition],
    stop_early: bool,
) -> Candidate:
    """Find a product by refitting its factors cyclically until none increases the edge.

    With `stop_early`, stop at the first factor that does not. The factors start as `initial_tests`,
    followed by constants, which are stored as None.
    """
    tests: list[BinCondition | None] = [*initial_tests, *[None] * (n_factors - len(initial_tests))]
    failing_rows = [rows.no_rows if test is None else rows.get_failing_rows(test) for test in tests]
    negative_rows = rows.no_rows
    for failing in failing_rows[: len(initial_tests)]:
        negative_rows = negative_rows ^ failing

    has_test = np.arange(n_factors) < len(initial_tests)
    cursor = np.empty(N_CURSOR_FIELDS, np.int64)
    start_product(cursor, len(initial_tests) % n_factors, tolerance)
    while (factor := cursor.item(NEXT_FACTOR)) != CONVERGED:
        flipped_rows = negative_rows ^ failing_rows[factor]
        test, edge, constant_edge = rows.find_best_factor(flipped_rows, factor)
        if advance_product(cursor, has_test, edge, constant_edge, tolerance, stop_early):
            tests[factor] = test if has_test[factor] else None
            failing_rows[factor] = rows.get_failing_rows(test) if has_test[factor] else rows.no_rows
            negative_rows = flipped_rows ^ failing_rows[factor]
    return Candidate(
        edge=cursor.item(PRODUCT_EDGE),
        tests=[test for test in tests if test is not None],
        leaves=[(negative_rows, rows.all_rows ^ negative_rows)],
    )


def find_tree(
    rows: EdgeRows, n_nodes: int, tolerance: int, initial_tests: Sequence[BinCondition]
) -> Candidate:
    """Grow a Hamming tree, largest gain first. `initial_tests` may hold the root's test."""
    split, histogram = rows.find_best_split(rows.all_rows)
    edge = split.constant_edge
    if initial_tests:
        split = Split(initial_tests[0], edge, edge)
    elif split.edge <= edge + tolerance:
        return make_constant_candidate(rows, edge)

    tests: list[BinCondition] = []
    children: list[list[int]] = []
    branches: list[tuple[RowSet, RowSet]] = []
    leaves: list[list[RowSet]] = []
    # Entries are (-gain, parent node, side of the parent, split, the backend's histogram handle).
    heap: list[tuple[int, int, int, Split, Any]] = [
        (split.constant_edge - split.edge, -1, 0, split, histogram)
    ]
    while heap and len(tests) < n_nodes:
        negative_gain, parent, side, split, histogram = heapq.heappop(heap)
        node = len(tests)
        edge -= negative_gain
        node_rows = rows.all_rows
        if parent >= 0:
            node_rows = leaves[parent][side]
            children[parent][side] = node
            leaves[parent][side] = rows.no_rows
        failing = node_rows & rows.get_failing_rows(split.test)
        passing = node_rows ^ failing
        tests.append(split.test)
        children.append([0, 0])
        branches.append((failing, passing))
        leaves.append([failing, passing])
        if len(tests) < n_nodes:
            child_splits = rows.find_best_child_splits(histogram, failing, passing)
            for side, (split, child_histogram) in enumerate(child_splits):
                if split.edge > split.constant_edge + tolerance:
                    negative_gain = split.constant_edge - split.edge
                    heapq.heappush(heap, (negative_gain, node, side, split, child_histogram))
    return Candidate(
        edge=edge,
        tests=tests,
        leaves=[(negative, positive) for negative, positive in leaves],
        children=tuple((left, right) for left, right in children),
        branches=branches,
    )


def find_interaction(
    rows: EdgeRows,
    max_conditions: int,
    use_trees: bool,
    tolerance: int,
    starts: Iterable[Sequence[BinCondition]],
) -> Sequence[BinCondition]:
    """Return the best initial tests, after extending each of `starts` to a minimal interaction.

    No factor of an XOR has an edge alone, but each is found once the others are fixed.
    """
    if use_trees:
        candidates = (find_tree(rows, min(max_conditions, 3), tolerance, tests) for tests in starts)
    else:
        candidates = (_add_best_factor(rows, tests) for tests in starts)
    best_tests = max(candidates, key=lambda candidate: candidate.edge).tests
    return best_tests[:1] if use_trees else best_tests


def _add_best_factor(rows: EdgeRows, tests: Sequence[BinCondition]) -> Candidate:
    split = rows.find_best_factor(
        functools.reduce(operator.xor, map(rows.get_failing_rows, tests)), 1
    )
    return Candidate(edge=split.edge, tests=[*tests, split.test], leaves=())


def generate_random_starts(
    binned: BinnedTable,
    max_tests: int,
    n_starts: int,
    use_indicators: bool,
    rng: np.random.Generator,
) -> Iterator[list[BinCondition]]:
    """Yield lists of balanced tests: `n_starts` with one test, and half as many with several."""
    # Drawn in feature order, since the column order depends on the storage format.
    columns = np.argsort(binned.columns[:, FEATURE])
    get_median_test = functools.cache(functools.partial(_make_median_test, binned))

    def make_balanced_test(column: int) -> BinCondition:
        if binned.columns.item(column, IS_NOMINAL):
            return _draw_category_test(binned, column, use_indicators, rng)
        return get_median_test(column)

    for column in rng.permutation(columns)[:n_starts].tolist():
        yield [make_balanced_test(column)]
    max_tests = min(max_tests, len(columns) - 1)
    if max_tests <= 1:
        return
    for _ in range(min(n_starts, len(columns) ** 2) // 2):
        n_tests = min(max_tests, 1 + rng.geometric(0.6))
        selected = rng.choice(len(columns), n_tests, replace=False)
        yield list(map(make_balanced_test, columns[selected].tolist()))


def _draw_category_test(
    binned: BinnedTable, column: int, use_indicators: bool, rng: np.random.Generator
) -> BinCondition:
    """Return a test on a random half of the column's categories, or on one of them."""
    n_slots = binned.columns[column, N_BINS] + binned.columns[column, HAS_MISSING]
    n_passing = n_slots // 2 if use_indicators else 1
    return binned.make_category_condition(column, rng.permutation(n_slots) < n_passing)


def _make_median_test(binned: BinnedTable, column: int) -> BinCondition:
    bin_weights = binned.bin_weights[binned.get_bin_slice(column)]
    weight_below = np.cumsum(bin_weights) - bin_weights
    return BinCondition(column, int(np.abs(weight_below - binned.total_weight / 2).argmin()))
