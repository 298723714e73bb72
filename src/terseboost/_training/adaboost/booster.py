"""The boosting rounds of AdaBoost.MH."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._backend.factory import create_edge_rows
from ..._backend.rows import EdgeRows, RoundBatch, RowSet
from ..._data.binning import BinCondition, BinnedTable, bin_table
from ..._data.dataset import Dataset
from ..._data.targets import to_label_signs
from ..._kernels.adaboost.rounds import (
    EFFECTIVE_ROW_COUNT,
    FIXED_POINT_SCALE,
    IS_RESTART_SCHEDULED,
    LAST_EDGE,
    LEARNING_RATE,
    LOSS,
    MAX_EDGE,
    N_STATE_FIELDS,
    NULL_EDGE,
    TOTAL_WEIGHT,
    compute_alpha,
    compute_tolerance,
    is_edge_biased,
    record_round,
    should_restart,
)
from ..._kernels.data.layout import IS_NOMINAL, N_BINS
from ..._model.predictor import Predictor
from ..._model.terms import Term
from ..._threads import Threads
from ..edge_search import (
    Candidate,
    find_interaction,
    find_product,
    find_tree,
    generate_random_starts,
    make_constant_candidate,
)

_N_RESTARTS = 32
_N_REPEATED_RESTARTS = 8  # while the edges stay at the noise level
_MAX_ROWS = 1 << 27  # with more, the mean weight would be under 4 in fixed point
_VOTES = np.array([-1.0, 1.0])


class AdaBoostParams(NamedTuple):
    use_trees: bool
    max_conditions: int  # factors of a product, or nodes of a tree
    use_indicators: bool  # test subsets of categories, not single ones
    plain_search: bool  # the paper's search, without weight trimming or restarts
    learning_rate: float
    max_bins: int | None
    seed: int
    n_iter_no_change: int | None  # rounds without a lower validation loss; None never stops early
    duplication_factor: float  # mean number of rows per distinct row


class _WeakClassifier(NamedTuple):
    candidate: Candidate
    votes: np.ndarray  # (nodes, outputs)
    edge: int  # on all rows, in fixed point
    output_weights: list[int]  # the total weight of each output


def compute_initial_weights(signs: np.ndarray) -> np.ndarray:
    """Split each row's weight evenly between its positive and its negative labels."""
    n_positive = np.count_nonzero(signs > 0, axis=1, keepdims=True)
    n_negative = np.count_nonzero(signs < 0, axis=1, keepdims=True)
    fraction = np.where((n_positive > 0) & (n_negative > 0), 0.5, 1.0)
    positive_weight = np.float32(fraction / np.maximum(n_positive, 1))
    negative_weight = np.float32(fraction / np.maximum(n_negative, 1))
    return np.where(signs > 0, positive_weight, negative_weight) * np.abs(signs)


def _drop_id_columns(binned: BinnedTable, duplication_factor: float) -> BinnedTable:
    """Drop categorical columns that are nearly unique, as one indicator would fit any labels."""
    n_bins = binned.columns[:, N_BINS]
    n_distinct_rows = binned.total_weight / duplication_factor
    is_id = (binned.columns[:, IS_NOMINAL] > 0) & (n_bins > max(0.9 * n_distinct_rows, 20))
    return binned.take(np.flatnonzero(~is_id)) if is_id.any() else binned


def bin_training_rows(data: Dataset, params: AdaBoostParams, threads: Threads) -> BinnedTable:
    """Return the binned rows that the boosters of all folds share."""
    if data.partitioning.n_rows > _MAX_ROWS:
        raise ValueError(
            f"AdaBoost.MH takes at most {_MAX_ROWS:,} rows, but there are "
            f"{data.partitioning.n_rows:,}. Fit it on a sample, or use TerseClassifier."
        )
    binned = bin_table(data.table, data.weights, params.max_bins, threads, data.partitioning)
    if params.use_indicators and not params.plain_search:
        return _drop_id_columns(binned, params.duplication_factor)
    return binned


def draw_starts(
    binned: BinnedTable, params: AdaBoostParams, round_index: int, n_starts: int
) -> list[list[BinCondition]]:
    """Return the random starts of a round, which are the same for all folds."""
    rng = np.random.default_rng([params.seed, round_index])
    max_tests = 1 if params.use_trees else params.max_conditions - 1
    return list(generate_random_starts(binned, max_tests, n_starts, params.use_indicators, rng))


class Booster:
    """Boosting state on `binned`, the rows of `data`. Only `train_rows` have weight, if given."""

    def __init__(
        self,
        data: Dataset,
        binned: BinnedTable,
        get_starts: Callable[[int, int], Sequence[Sequence[BinCondition]]],
        n_outputs: int,
        params: AdaBoostParams,
        threads: Threads,
        train_rows: np.ndarray | None = None,
    ) -> None:
        self._data = data
        self._get_starts = get_starts
        self._params = params
        self._threads = threads
        self._use_heuristics = not params.plain_search and params.max_conditions != 1
        communicator = data.communicator
        rows = create_edge_rows(
            binned, data.weights, n_outputs, params.max_conditions, params.use_indicators, threads
        )
        rows.repeats[:] = data.get_repeat_counts()
        weights = data.compute_weights_per_repeat()
        if train_rows is not None:
            rows.repeats *= np.bincount(train_rows, minlength=data.n_rows)
            rows.center_cuts()
            weights = weights * (rows.repeats[:, None] > 0)
        self.n_effective_rows = float(communicator.sum(rows.repeats.sum()))
        signs = to_label_signs(data.y, n_outputs)
        rows.values[:] = compute_initial_weights(signs)
        rows.values *= weights / communicator.max(weights.max(initial=0))
        output_weights = communicator.sum(
            np.einsum("i,ij->j", rows.repeats, rows.values, dtype=np.float64)
        )
        # A power of two, so that the summation order of `output_weights` cannot affect the model.
        scale = 2.0 ** math.floor(math.log2(0.999 * FIXED_POINT_SCALE / output_weights.max()))
        rows.values *= signs * np.float32(scale)

        self.rows: EdgeRows = rows
        n_bins = len(binned.lower_bounds)
        log_candidate_count = math.sqrt(params.max_conditions) * math.log(n_bins + 1)
        self._state = state = np.zeros(N_STATE_FIELDS)
        state[LEARNING_RATE] = params.learning_rate
        state[EFFECTIVE_ROW_COUNT] = self.n_effective_rows
        state[NULL_EDGE] = 1.5 * math.sqrt(2 * log_candidate_count / self.n_effective_rows)
        state[TOTAL_WEIGHT] = np.float32(output_weights.sum() * scale)
        state[LOSS] = 1.0
        self.n_rounds = 0
        self.finished = False

    def restore_round(self, term: Term) -> tuple[float, float]:
        """Replay the next term of an earlier fit exactly, and return its (edge, loss)."""
        # With node numbers as weights, the score identifies each row's node and sign.
        numbered_term = term._replace(weights=np.arange(1.0, len(term.weights) + 1)[:, None])
        table = self._data.table
        signed_nodes = np.zeros((self._data.n_rows, 1))
        Predictor([numbered_term], table.schema, 1).add_scores(signed_nodes, table, self._threads)
        leaves = [
            (
                self.rows.from_mask(signed_nodes[:, 0] == -node),
                self.rows.from_mask(signed_nodes[:, 0] == node),
            )
            for node in numbered_term.weights
        ]
        class_edges, output_weights = self.rows.compute_class_edges(leaves)
        edge = int(np.vdot(np.sign(term.weights), class_edges))
        self._reweight_rows(term.weights, leaves, edge, output_weights.tolist())
        self._count_rounds(1)
        return self._state.item(LAST_EDGE), self._state.item(LOSS)

    def run_rounds(self, stop_round: int) -> RoundBatch | None:
        """Run one or more rounds before `stop_round`, or finish if no term has a positive edge."""
        params = self._params
        state = self._state
        # Restarts are scheduled at round 0 and at powers of two, so a batch ends before those.
        state[IS_RESTART_SCHEDULED] = self.n_rounds & (self.n_rounds - 1) == 0
        batch = None
        if not params.use_trees:
            max_rounds = min(stop_round, 1 << self.n_rounds.bit_length()) - self.n_rounds
            batch = self.rows.boost_products(
                state, max_rounds, self._use_heuristics, stop_early=not params.plain_search
            )
        batch = batch or self._run_round()
        if batch is None:
            self.finished = True
        else:
            self._count_rounds(len(batch.edges))
        return batch

    def _count_rounds(self, n_rounds: int) -> None:
        self.n_rounds += n_rounds
        # A perfect term leaves the weights unchanged.
        self.finished = self._state.item(LAST_EDGE) >= MAX_EDGE

    def _run_round(self) -> RoundBatch | None:
        """Run one round of any kind, with the backend's separate operations."""
        state = self._state
        tolerance = compute_tolerance(state)
        candidate, votes, edge, output_weights = self._select_weak_classifier(tolerance)
        if edge <= tolerance:
            return None
        weights = compute_alpha(state, edge, sum(output_weights)) * votes
        self._reweight_rows(weights, candidate.leaves, edge, output_weights)
        return RoundBatch(
            tests=[candidate.tests],
            leaves=[candidate.leaves],
            weights=weights[None],
            edges=state[[LAST_EDGE]],
            losses=state[[LOSS]],
            children=candidate.children,
        )

    def _select_weak_classifier(self, tolerance: int) -> _WeakClassifier:
        """Search with weight trimming, then fall back to all rows and to random restarts."""
        rows = self.rows
        params = self._params
        if not len(rows.binned.columns):
            return self._assign_votes(make_constant_candidate(rows))
        rows.start_search(self._use_heuristics, tolerance)
        best = self._assign_votes(self._find_candidate(tolerance))
        if not self._use_heuristics:
            return best

        if is_edge_biased(best.edge, best.candidate.edge, tolerance):
            rows.start_search(False, tolerance)
            best = self._assign_votes(self._find_candidate(tolerance))
        has_no_edge = best.edge <= tolerance
        if not has_no_edge and not should_restart(self._state, best.edge):
            return best
        start_count = _N_RESTARTS
        if has_no_edge:
            start_count *= 8
        elif 0 < self._state[LAST_EDGE] < self._state[NULL_EDGE]:
            start_count = _N_REPEATED_RESTARTS
        starts = self._get_starts(self.n_rounds, start_count)
        initial_tests = find_interaction(
            rows, params.max_conditions, params.use_trees, tolerance, starts
        )
        restarted = self._assign_votes(self._find_candidate(tolerance, initial_tests))
        return restarted if restarted.edge > best.edge + tolerance else best

    def _assign_votes(self, candidate: Candidate) -> _WeakClassifier:
        class_edges, output_weights = self.rows.compute_class_edges(candidate.leaves)
        voting_edges = class_edges
        # The paper's tree keeps each node's votes from its split. The default uses its leaves.
        if self._params.plain_search and candidate.branches:
            voting_edges, _ = self.rows.compute_class_edges(candidate.branches)
        votes = _VOTES.take(voting_edges > 0)
        return _WeakClassifier(
            candidate=candidate,
            votes=votes,
            edge=int(np.vdot(votes, class_edges)),
            output_weights=output_weights.tolist(),
        )

    def _find_candidate(
        self, tolerance: int, initial_tests: Sequence[BinCondition] = ()
    ) -> Candidate:
        params = self._params
        if params.use_trees:
            return find_tree(self.rows, params.max_conditions, tolerance, initial_tests)
        return find_product(
            self.rows,
            params.max_conditions,
            tolerance,
            initial_tests,
            stop_early=not params.plain_search,
        )

    def _reweight_rows(
        self,
        weights: np.ndarray,
        leaves: Sequence[tuple[RowSet, RowSet]],
        edge: int,
        output_weights: list[int],
    ) -> None:
        arguments = record_round(
            self._state, abs(weights.item(0)), edge, sum(output_weights), max(output_weights)
        )
        self.rows.reweight(leaves, weights, *arguments)
