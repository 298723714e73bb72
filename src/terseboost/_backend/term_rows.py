"""Evaluating terms on in-memory binned rows, and searching those rows for new terms."""

from functools import cached_property
from typing import Any

import numpy as np

from .._kernels.terse import search_calls, term_search
from .._kernels.terse.binned_data import (
    COLUMN,
    KIND,
    N_BINS,
    N_CONDITIONS,
    N_FIELDS,
    NOMINAL,
    START,
    STOP,
    BinnedData,
    add_terms,
    compute_term_values,
)
from .._kernels.terse.boosting import BoostingParams, BoostingRows
from .._kernels.terse.condition_scan import KNOTS, N_BUCKETS, ScanScratch
from .._kernels.terse.histograms import (
    SLOTS_PER_WORD,
    HistogramLayout,
    SearchNode,
    pad_channel_count,
)
from .._kernels.vectors import allocate_aligned, allocate_aligned_zeros
from .._threads import ONE_THREAD, Threads
from .bin_encoder import BinEncoder
from .binned_rows import BinnedRows
from .term_constraints import TermConstraints

MAX_ACTIVE_COLUMNS = 100  # per search
_MAX_ELEMENTS_PER_CALL = 1 << 28  # keeps kernel calls short enough to respond to Ctrl-C
_MAX_TERMS_PER_PASS = 8  # when adding terms to the scores of many outputs
_EXTRA_DRAWS = 1 << 12  # the range of random offsets into `uniform_draws`
_CATEGORY_PENALTY_FRACTION = 0.02  # of the condition penalty, per listed category
_BOOSTING_RAMP_RESOLUTION = 10  # see `term_search.RAMP_RESOLUTION`
_REFINING_RAMP_RESOLUTION = 40
_CATEGORY_LISTS_PER_TERM = 40  # capacity reserved for the category lists that one step may try


class CategoryBuffer:
    """An append-only buffer of the category bins that nominal conditions refer to by range."""

    def __init__(self, bins: Any = ()) -> None:
        self.bins = np.array(bins, np.int32)
        self.size = len(self.bins)

    def reserve(self, n_additional: int) -> None:
        """Ensure capacity for `n_additional` more bins, reallocating `bins` if necessary."""
        if self.size + n_additional > len(self.bins):
            resized = np.empty(2 * (self.size + n_additional), np.int32)
            resized[: self.size] = self.bins[: self.size]
            self.bins = resized

    def import_lists(
        self, terms: np.ndarray, source_bins: np.ndarray, column_fields: np.ndarray
    ) -> None:
        """Append the ranges of `source_bins` that `terms` list, and point `terms` at the copies."""
        for term in terms:
            for condition in term[: term[-1, N_CONDITIONS]]:
                if column_fields[condition[COLUMN], KIND] == NOMINAL:
                    listed = source_bins[condition[START] : condition[STOP]]
                    self.reserve(len(listed))
                    self.bins[self.size : self.size + len(listed)] = listed
                    condition[START] = self.size
                    condition[STOP] = self.size = self.size + len(listed)


def _allocate_float32(*shape: int) -> np.ndarray:
    return allocate_aligned_zeros(shape, np.float32)


def _allocate_layout(max_columns: int, max_packed_columns: int, n_rows: int) -> HistogramLayout:
    n_words = -(-max_packed_columns // SLOTS_PER_WORD)
    return HistogramLayout(
        columns=np.zeros(max_columns + 1, np.int64),
        counts=np.zeros(2, np.int64),
        first_slots=np.zeros(max_columns + 1, np.int64),
        packed_slots=np.empty((n_words, n_rows), np.int64),
    )


class TermRows:
    """Binned rows in the kernels' format, on which terms are evaluated. Threads may share it."""

    def __init__(self, binned_rows: BinnedRows, encoder: BinEncoder) -> None:
        self.binned_rows = binned_rows
        self.encoder = encoder
        self.n_padded = binned_rows.n_padded
        self.binned_data = encoder.encode_fine(binned_rows)
        self.max_column_slots = int(self.binned_data.columns[:, N_BINS].max(initial=0)) + 1

    @cached_property
    def coarse_data(self) -> BinnedData:
        return self.encoder.encode_coarse(self.binned_data)

    def evaluate_terms(
        self,
        terms: np.ndarray,
        categories: CategoryBuffer,
        threads: Threads = ONE_THREAD,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the values of `terms` as float32 (terms, padded rows)."""
        values = allocate_aligned((len(terms), self.n_padded), np.float32) if out is None else out
        terms = np.ascontiguousarray(terms)

        def evaluate_batch(bounds: tuple[int, int]) -> None:
            batch = slice(*bounds)
            bin_values, condition_values, _ = self.allocate_scratch(terms.shape[1], 0)
            compute_term_values(
                self.binned_data,
                terms[batch],
                categories.bins,
                bin_values,
                condition_values,
                values[batch],
            )

        threads.map(evaluate_batch, threads.split_range(len(terms), values.size), values.size)
        return values

    def allocate_scratch(
        self, n_conditions: int, n_terms: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Allocate the `bin_values`, `condition_values` and `out` of `compute_term_values`."""
        return (
            np.empty(self.max_column_slots, np.float32),
            allocate_aligned((n_conditions, self.n_padded), np.float32),
            allocate_aligned((n_terms, self.n_padded), np.float32),
        )

    def add_to_scores(
        self,
        terms: np.ndarray,
        categories: CategoryBuffer,
        coefficients: np.ndarray,
        scores: np.ndarray,
    ) -> None:
        """Replay boosting steps on `scores` (outputs, rows), with bit-identical results."""
        scratch = self.allocate_scratch(terms.shape[1], min(len(scores), _MAX_TERMS_PER_PASS))
        batch_size = 1 + _MAX_ELEMENTS_PER_CALL // scores.size
        for start in range(0, len(terms), batch_size):
            batch = slice(start, start + batch_size)
            add_terms(
                self.binned_data,
                terms[batch],
                categories.bins,
                *scratch,
                coefficients[batch],
                scores,
            )

    def create_searcher(
        self,
        constraints: TermConstraints,
        n_channels: int,
        categories: CategoryBuffer,
        seed: int,
    ) -> "TermSearcher":
        return TermSearcher(self, constraints, n_channels, categories, seed)


class TermSearcher:
    """One thread's working memory for term searches with up to `n_channels` channels."""

    def __init__(
        self,
        rows: TermRows,
        constraints: TermConstraints,
        n_channels: int,
        categories: CategoryBuffer,
        seed: int,
    ) -> None:
        self.rows = rows
        self.categories = categories
        self.n_outputs = 0  # set by `configure_search`
        self._seed = seed
        self.constraints = constraints
        self.min_hessian = 0.0  # on each side of a condition
        self._active_constraints = constraints
        self._initial_constraints = constraints  # term arrays keep this shape if lengths shrink
        fields = rows.coarse_data.columns
        n_rows = rows.n_padded
        width = pad_channel_count(n_channels)
        column_slots = fields[:, N_BINS] + 1
        n_slots = 1 + max(
            int(np.sort(column_slots)[-MAX_ACTIVE_COLUMNS:].sum()), rows.max_column_slots
        )
        self._max_categories = int(column_slots[fields[:, KIND] == NOMINAL].max(initial=0))
        node = SearchNode(
            channels=_allocate_float32(n_rows, width),
            is_sampled=_allocate_float32(n_rows),
            condition_values=_allocate_float32(constraints.max_length, n_rows),
            parent_values=_allocate_float32(n_rows),
            rows=np.empty(n_rows, np.uint32),
            n_rows=np.zeros(1, np.int64),
        )
        scratch = ScanScratch(
            knots=np.zeros(KNOTS, np.int32),
            moments=_allocate_float32(KNOTS, 4, width),
            ramp_sums=_allocate_float32(width, KNOTS),
            buckets=_allocate_float32(N_BUCKETS + 1, width),
            bucket_indices=np.zeros(rows.max_column_slots, np.float32),
            direction=np.zeros((2, width), np.float32),
            bucket_edges=np.arange(N_BUCKETS + 1.0),
        )
        self._search = term_search.SearchContext(
            data=rows.binned_data,
            coarse_data=rows.coarse_data,
            fine_bins=rows.encoder.fine_bins,
            node=node,
            scratch=scratch,
            state=np.zeros(term_search.N_STATE_FIELDS, np.int64),
            params=np.zeros(term_search.N_PARAMS),
            category_bins=categories.bins,
            coarse_layout=_allocate_layout(
                n_slots, min(len(rows.binned_data.codes), MAX_ACTIVE_COLUMNS), n_rows
            ),
            fine_layout=_allocate_layout(1, 0, n_rows),
            gain_multipliers=np.ones(len(fields)),
            column_gains=np.zeros(len(fields)),
            histograms=_allocate_float32(term_search.N_HISTOGRAMS, n_slots, width),
            bin_values=np.zeros(rows.max_column_slots, np.float32),
            conditions=np.zeros((3, N_FIELDS), np.int32),
            candidate_term=constraints.create_empty_terms(1)[0],
            limits=constraints.interaction_limits,
        )
        self._search.state[term_search.RESTART_COLUMN] = -1
        self._layout_columns: np.ndarray | None = None  # those of the last `refine_terms` call
        self.gain_multipliers = self._search.gain_multipliers
        self.channels = node.channels

    @property
    def last_restart_feature(self) -> int:
        """The column of the random restart that found the last term, or -1."""
        return int(self._search.state[term_search.RESTART_COLUMN])

    @last_restart_feature.setter
    def last_restart_feature(self, column: int) -> None:
        self._search.state[term_search.RESTART_COLUMN] = column

    def _call(self, kernel: Any, n_terms: int, *arguments: Any) -> None:
        """Call a search kernel, synchronizing the category buffer and the constraints."""
        categories = self.categories
        categories.reserve(self._max_categories * (n_terms * _CATEGORY_LISTS_PER_TERM + 400))
        if self._search.category_bins is not categories.bins:
            self._search = self._search._replace(category_bins=categories.bins)
        if self._active_constraints is not self.constraints:
            self._search = self._search._replace(limits=self.constraints.interaction_limits)
            self._active_constraints = self.constraints
        search = self._search
        search.state[term_search.N_CATEGORY_BINS] = categories.size
        search.params[term_search.MAX_RULE_LENGTH] = self.constraints.max_rule_length
        search.params[term_search.MAX_PRODUCT_LENGTH] = self.constraints.max_product_length
        search.params[term_search.MIN_HESSIAN] = self.min_hessian
        kernel(search, *arguments)
        categories.size = int(search.state[term_search.N_CATEGORY_BINS])

    def configure_search(
        self, n_basis: int, n_outputs: int, step_discount: float, seed: int
    ) -> None:
        """Set the channel layout, threshold discount and random seed of the following searches."""
        self.n_outputs = n_outputs
        self._search.state[term_search.RNG_STATE] = seed
        params = self._search.params
        params[term_search.N_BASIS] = n_basis
        params[term_search.STEP_DISCOUNT] = step_discount
        params[term_search.N_CHANNELS] = 1 + n_basis + n_outputs

    @cached_property
    def _uniform_draws(self) -> np.ndarray:
        count = self.rows.n_padded + _EXTRA_DRAWS
        return np.random.default_rng(self._seed).random(count, np.float32)

    def create_boosting_rows(
        self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, counts: np.ndarray
    ) -> BoostingRows:
        """Allocate a run's arrays. Each row represents `counts` independent rows."""
        return BoostingRows(
            scores=scores,
            targets=targets,
            weights=weights,
            gradients=_allocate_float32(*scores.shape),
            hessians=_allocate_float32(*scores.shape),
            inverse_counts=(counts > 0) / np.maximum(counts, np.float32(1e-20)),
            uniform_draws=self._uniform_draws,
            row_scratch=_allocate_float32(3, len(counts)),
            derivative_sums=np.zeros((2, len(scores))),
            output_scratch=np.zeros((2, len(scores)), np.float32),
        )

    def boost(
        self,
        rows: BoostingRows,
        params: BoostingParams,
        loss_parameters: np.ndarray,
        columns: np.ndarray,
        steps: range,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run boosting `steps` on `rows.scores`, and return their terms and coefficients.

        The coefficients are (steps, 2, outputs): term weights and intercept offsets.
        """
        terms = self._initial_constraints.create_empty_terms(len(steps))
        coefficients = np.zeros((len(steps), 2, len(rows.scores)), np.float32)
        self._layout_columns = None
        self._search.params[term_search.RAMP_RESOLUTION] = _BOOSTING_RAMP_RESOLUTION
        self._call(
            search_calls.run_boosting_steps,
            len(steps),
            rows,
            params,
            loss_parameters,
            columns,
            steps.start,
            terms,
            coefficients,
        )
        return terms, coefficients

    def compute_column_gains(
        self, rows: BoostingRows, params: BoostingParams, loss_parameters: np.ndarray
    ) -> np.ndarray:
        """Return the gain of each column's best condition."""
        self.boost(rows, params, loss_parameters, np.zeros(0, np.int64), range(0))
        return self._search.column_gains

    def set_row_mask(self, mask: np.ndarray) -> None:
        """Select the rows whose `channels` are summed by `refine_terms`."""
        self._search.node.is_sampled[:] = mask

    def refine_terms(
        self,
        terms: np.ndarray,
        columns: np.ndarray,
        ridge: float,
        condition_penalty: float,
        can_extend: bool,
    ) -> None:
        """Reoptimize `terms[0]` in place. If `terms[1]` exists, fill it with a newly grown term."""
        n_new_columns = 0 if columns is self._layout_columns else len(columns)
        self._search.coarse_layout.columns[:n_new_columns] = columns[:n_new_columns]
        self._layout_columns = columns
        params = self._search.params
        params[term_search.RIDGE] = ridge
        params[term_search.CONDITION_PENALTY] = condition_penalty
        params[term_search.MIN_GAIN_RATIO] = 1
        params[term_search.RAMP_RESOLUTION] = _REFINING_RAMP_RESOLUTION
        params[term_search.MIN_CATEGORY_GAIN] = condition_penalty * _CATEGORY_PENALTY_FRACTION
        params[term_search.CATEGORY_PENALTY] = condition_penalty * _CATEGORY_PENALTY_FRACTION
        self._call(search_calls.revise_term, len(terms), terms, n_new_columns, can_extend)
