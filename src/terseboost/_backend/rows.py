"""The row operations that AdaBoost.MH's split search requires of a backend.

The rows are binned and carry *values*, weight * label, which histograms sum in fixed point. Edges
are integers on the scale of those values.

On a cluster, a row set holds a worker's local rows, and every other result covers all workers.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._data.binning import BinCondition, BinnedTable

RowSet = Any  # opaque, except for the operators ^ and &


class Split(NamedTuple):
    """The best test on a set of rows, its edge, and the edge of the best constant classifier."""

    test: BinCondition
    edge: int
    constant_edge: int


class RoundBatch(NamedTuple):
    """Consecutive boosting rounds whose terms have the same `children`."""

    tests: Iterable[Sequence[BinCondition]]  # by round
    leaves: Any  # row sets, by round, node and output (-1, +1)
    weights: np.ndarray  # (rounds, nodes, outputs)
    edges: np.ndarray  # (rounds,) relative to the total weight
    losses: np.ndarray  # (rounds,)
    children: tuple[tuple[int, int], ...] = ()  # empty for products


class RowSets(Protocol):
    """Operations on sets of binned rows."""

    binned: BinnedTable
    all_rows: RowSet
    no_rows: RowSet

    def get_failing_rows(self, test: BinCondition) -> RowSet:
        """Return the rows that fail a test."""

    def from_mask(self, mask: np.ndarray) -> RowSet:
        """Return the rows where a boolean array is true."""

    def to_mask(self, rows: RowSet) -> np.ndarray:
        """Return the boolean mask of a row set: the inverse of `from_mask`."""

    def compute_weight_fractions(self, sets: Sequence[RowSet]) -> np.ndarray:
        """Return each row set's fraction of the sample weight. `sets` may be nested."""

    def add_scores(
        self, leaves: Sequence[Any], weights: np.ndarray, rows: np.ndarray, scores: np.ndarray
    ) -> None:
        """Add the terms of a `RoundBatch` to `scores`, which has a row for each index in `rows`."""


class EdgeRows(RowSets, Protocol):
    """Split search and weight updates. The caller fills `values` (rows, outputs) and `repeats`."""

    values: np.ndarray
    repeats: np.ndarray  # how many times each row counts, after its values are rounded

    def boost_products(
        self, state: np.ndarray, max_rounds: int, use_heuristics: bool, stop_early: bool
    ) -> RoundBatch | None:
        """Run up to `max_rounds` that need one search each, and update the booster's `state`.

        Return None if the next round needs the other methods, as on several threads or workers.
        The result is valid until the next call.
        """

    def center_cuts(self) -> None:
        """Make thresholds fall midway between the rows with `repeats`. Overwrites `values`.

        Held-out rows are then scored as if the bins had been chosen without them.
        """

    def start_search(self, high_weight_only: bool, tolerance: int) -> None:
        """Discard the cached histograms, and set the `tolerance` within which edges tie.

        If `high_weight_only`, searches use only the rows that the last `reweight` selected.
        """

    def find_best_factor(self, negated: RowSet, slot: int) -> Split:
        """Return the best test after negating the values of the `negated` rows.

        `slot` is a cache hint: calls with the same `slot` probably negate similar rows.
        """

    def find_best_split(self, region: RowSet) -> tuple[Split, Any]:
        """Return the best test within a region, and a token for `find_best_child_splits`."""

    def find_best_child_splits(
        self, parent: Any, first: RowSet, second: RowSet
    ) -> Sequence[tuple[Split, Any]]:
        """Return `find_best_split` for both children of the region whose token is `parent`."""

    def compute_class_edges(
        self, leaves: Sequence[tuple[RowSet, RowSet]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's class edges over all rows, and each output's total weight.

        `leaves` holds the rows where each node of a term outputs -1 and +1.
        """

    def reweight(
        self,
        leaves: Sequence[tuple[RowSet, RowSet]],
        votes: np.ndarray,
        correct_multiplier: float,
        incorrect_multiplier: float,
        min_active_weight: float,
    ) -> None:
        """Multiply each value according to whether the term predicts its sign correctly.

        Only the signs of `votes` (nodes, outputs) matter. Selects the rows whose new weight is at
        least `min_active_weight` for searches with `high_weight_only`.
        """
