"""Chooses the bin boundaries of each column and computes per-bin statistics."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._communicator import Communicator
from .._kernels.data.binning import assign_bins, choose_thresholds, update_bin_extremes
from .._kernels.data.layout import (
    FEATURE,
    HAS_MISSING,
    IS_NOMINAL,
    MOST_FREQUENT_BIN,
    N_BINS,
    ZERO_BIN,
)
from .._threads import Threads
from .partitioning import Partitioning
from .schema import TIME_KINDS, Schema
from .summaries import ColumnSummary, DistributedSummaries, summarize_entries
from .table import Entries, Table, get_feature_values
from .thresholds import choose_threshold

# A column with a lower fraction of nonzeros is stored sparse, at 12 bytes per entry instead of 1.
_SPARSE_DENSITY_THRESHOLD = 1 / 8
_MAX_ALL_DENSE_FEATURES = 32  # up to this width, sparse traversal costs more than it saves
OPERATIONS_PER_ELEMENT = 10
# By kind of derived feature, its value where both inputs are equal. It is always a bin boundary.
_BREAK_EVEN_VALUES = {"difference": 0.0, "ratio": 1.0}


class BinCondition(NamedTuple):
    """A condition on a binned column: `passes[bin]` if `passes` is set, else `bin >= cut`."""

    column: int
    cut: int = 0
    missing: bool = False  # whether a missing value satisfies `bin >= cut`
    passes: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Bins:
    """Bins of the non-constant columns: dense first, then sparse (see `_kernels.layout`).

    An ordered categorical is binned as a numeric feature, by its codes.
    """

    schema: Schema
    total_weight: float
    columns: np.ndarray  # column records of `_kernels.layout`, with slots not yet assigned
    n_dense: int
    bin_start: np.ndarray  # (n_features + 1,) offsets into the next four arrays
    lower_bounds: np.ndarray  # for a category, its code
    previous_bin_max: np.ndarray  # the largest training value in the preceding bin
    bin_weights: np.ndarray
    bin_means: np.ndarray  # over finite values; a bin with none has the feature's min or max
    min_values: np.ndarray  # (n_features,) the smallest finite value, or 0 if there is none
    max_values: np.ndarray
    medians: np.ndarray  # (n_features,) the upper weighted median, always a training value
    # The features with user-defined edges. Their lower bounds, minimum and maximum are such edges,
    # and must not be rounded.
    fixed_features: frozenset[int] = field(default=frozenset(), kw_only=True)

    def get_bin_slice(self, column: int) -> slice:
        """Return the range of `column` in the per-bin arrays."""
        feature = self.columns[column, FEATURE]
        return slice(self.bin_start[feature], self.bin_start[feature + 1])

    def get_median_bin(self, column: int) -> int:
        """Return the index of the bin that contains the median of `column`."""
        median = self.medians[self.columns[column, FEATURE]]
        return (
            int(self.lower_bounds[self.get_bin_slice(column)].searchsorted(median, side="right"))
            - 1
        )

    def evaluate_missing(self, condition: BinCondition) -> bool:
        """Return whether a missing value or an unseen category satisfies `condition`.

        A column without missing values in training imputes its mode or its median.
        """
        has_missing = self.columns[condition.column, HAS_MISSING]
        if condition.passes is not None:
            bin_index = -1 if has_missing else self.columns[condition.column, MOST_FREQUENT_BIN]
            return bool(condition.passes[bin_index])
        if has_missing:
            return bool(condition.missing)
        return self.get_median_bin(condition.column) >= condition.cut

    def make_category_condition(self, column: int, passes: np.ndarray) -> BinCondition:
        """Return the condition `passes` or its complement, whichever missing values fail."""
        condition = BinCondition(column, passes=passes)
        return (
            BinCondition(column, passes=~passes) if self.evaluate_missing(condition) else condition
        )

    def compute_threshold(self, condition: BinCondition) -> float:
        """Return the feature value t for which `x >= t` is equivalent to `condition`."""
        if condition.cut == 0:
            return -np.inf
        feature = self.columns.item(condition.column, FEATURE)
        bin_index = self.bin_start.item(feature) + condition.cut
        if feature in self.fixed_features:
            return float(self.lower_bounds[bin_index])
        is_time = self.schema.get_kind(feature) in TIME_KINDS
        low = self.previous_bin_max.item(bin_index)
        high = self.lower_bounds.item(bin_index)
        derived = self.schema.get_derived(feature)
        break_even = None if derived is None else _BREAK_EVEN_VALUES.get(derived.kind)
        if break_even is not None and low < break_even <= high:
            return break_even
        return choose_threshold(low, high, is_time)


class _BinnedColumnBatch(NamedTuple):
    """The bins of adjacent features. The last axis of each array indexes features or bins."""

    fields: np.ndarray  # the fields of `Bins.columns`
    nonzero_counts: np.ndarray
    per_bin: np.ndarray  # lower bound, maximum of the previous bin, weight and mean
    per_feature: np.ndarray  # minimum, maximum and median


def choose_bins(
    table: Table,
    weights: np.ndarray,
    max_bins: int | None,
    threads: Threads,
    partitioning: Partitioning | None = None,
    bin_edges: Mapping[int, np.ndarray] | None = None,
) -> Bins:
    """Split each numeric column into at most `max_bins` bins of similar weight.

    With `max_bins=None`, each distinct value gets a bin. A feature in `bin_edges` is split only at
    its sorted edges, regardless of `max_bins`.
    """
    partitioning = partitioning or Partitioning.from_row_count(table.n_rows)
    schema = table.schema
    communicator = partitioning.communicator
    is_nominal = np.zeros(schema.n_features, bool)
    is_nominal[list(schema.categories.keys() - schema.ordered)] = True
    row_weights = None if (weights == 1).all() else weights
    bin_limit = partitioning.n_rows
    if max_bins is not None:
        bin_limit = min(int(max_bins), bin_limit)
    summaries = None
    if communicator.size > 1:
        summaries = DistributedSummaries(table, row_weights, partitioning, max_bins, threads)

    def process_batch(batch: tuple[int, int]) -> _BinnedColumnBatch:
        start, stop = batch
        local_entries = None
        if summaries is None:
            summary = summarize_entries(table.get_entries(start, stop), row_weights, len(weights))
        else:
            summary = summaries.get_summary(start, stop)
            if summaries.is_sampled:
                local_entries = table.get_entries(start, stop)
        return _choose_batch_bins(summary, local_entries, start, is_nominal[start:stop], bin_limit)

    batches = summaries.batches if summaries else table.iter_column_batches()
    results = threads.map(process_batch, batches, OPERATIONS_PER_ELEMENT * table.n_elements)
    merged = _BinnedColumnBatch(
        *(np.concatenate(arrays, axis=-1) for arrays in zip(*results, strict=True))
    )
    for feature, edges in sorted((bin_edges or {}).items()):
        [values] = get_feature_values(table, [feature])
        merged = _replace_bins(merged, feature, edges, values, weights, communicator)
    for feature, derived in enumerate(schema.derived, schema.n_inputs):
        if derived.kind in _BREAK_EVEN_VALUES:
            [values] = get_feature_values(table, [feature])
            break_even = _BREAK_EVEN_VALUES[derived.kind]
            merged = _split_at_break_even(
                merged, feature, break_even, values, weights, bin_limit, communicator
            )
    fields, nonzero_counts, per_bin, per_feature = merged
    lower_bounds, previous_bin_max, bin_weights, bin_means = per_bin
    min_values, max_values, medians = per_feature
    # Negating the minima lets one round trip reduce all three arrays.
    maxima = communicator.max(np.concatenate([previous_bin_max, -min_values, max_values]))
    previous_bin_max, negated_min_values, max_values = np.split(
        maxima, [len(previous_bin_max), -len(max_values)]
    )
    bin_start = np.append(0, np.cumsum(fields[N_BINS]))
    n_slots = fields[N_BINS] + fields[HAS_MISSING]
    is_nonconstant = (n_slots > 1) & (bin_weights[bin_start[:-1]] > 0)
    min_dense_count = 0.0
    if schema.n_features > _MAX_ALL_DENSE_FEATURES:
        min_dense_count = _SPARSE_DENSITY_THRESHOLD * partitioning.n_rows
    is_sparse = is_nonconstant & ((nonzero_counts < min_dense_count) | (n_slots > 256))
    is_dense = is_nonconstant & ~is_sparse
    return Bins(
        schema=schema,
        total_weight=communicator.sum(float(weights.sum())),
        columns=np.ascontiguousarray(np.concatenate([fields.T[is_dense], fields.T[is_sparse]])),
        n_dense=int(is_dense.sum()),
        bin_start=bin_start,
        lower_bounds=lower_bounds,
        previous_bin_max=previous_bin_max,
        bin_weights=bin_weights,
        bin_means=bin_means,
        min_values=-negated_min_values,
        max_values=max_values,
        medians=medians,
        fixed_features=frozenset(bin_edges or ()),
    )


def _replace_bins(
    batch: _BinnedColumnBatch,
    feature: int,
    edges: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    communicator: Communicator,
) -> _BinnedColumnBatch:
    """Replace the bins of `feature` with the non-empty intervals between `edges`."""
    is_present = ~np.isnan(values)
    weights = weights[is_present]
    intervals = edges.searchsorted(values[is_present], "right")
    # No ramp extends beyond the outer edges, so values there count as the nearest edge.
    values = values[is_present].clip(*edges[[0, -1]]) if len(edges) else np.zeros(len(weights))
    interval_weights, interval_sums = communicator.sum_each(
        np.bincount(intervals, weights, len(edges) + 1),
        np.bincount(intervals, weights * values, len(edges) + 1),
    )
    occupied = np.flatnonzero(interval_weights)
    if not len(occupied):
        return batch
    bounds = np.pad(edges, 1, "edge") if len(edges) else np.zeros(2)
    means = interval_sums[occupied] / interval_weights[occupied]
    lower_bounds = np.append(-np.inf, bounds[occupied[1:]])
    per_bin = [
        lower_bounds,
        lower_bounds,  # the maxima of the previous bins are not used
        interval_weights[occupied],
        means.clip(bounds[occupied], bounds[occupied + 1]),
    ]
    per_feature = batch.per_feature.copy()
    per_feature[:2, feature] = bounds[occupied[0]], bounds[occupied[-1] + 1]
    return _set_feature_bins(batch._replace(per_feature=per_feature), feature, np.array(per_bin))


def _split_at_break_even(
    batch: _BinnedColumnBatch,
    feature: int,
    break_even: float,
    values: np.ndarray,
    weights: np.ndarray,
    max_bins: int,
    communicator: Communicator,
) -> _BinnedColumnBatch:
    """Start bins at the first value from `break_even` on, and at the first value above it.

    `values` are finite or missing. Beyond `max_bins`, they replace the nearest boundaries.
    """
    is_present = ~np.isnan(values)
    values = values[is_present]
    weights = weights[is_present]
    subsets = values, values[values >= break_even], values[values > break_even]
    minima = -communicator.max(np.array([-subset.min(initial=np.inf) for subset in subsets]))
    required = np.unique(minima[(minima > minima[0]) & (minima < np.inf)])[: max_bins - 1]
    previous = np.setdiff1d(batch.per_bin[0, _get_feature_slice(batch, feature)][1:], required)
    n_removed = len(previous) + len(required) + 1 - max_bins
    if not len(required):
        return batch
    if n_removed > 0:
        previous = previous[np.argsort(np.abs(previous - break_even), kind="stable")[n_removed:]]
    lower_bounds = np.sort(np.concatenate([[-np.inf], previous, required]))
    bins = lower_bounds.searchsorted(values, "right") - 1
    bin_weights = communicator.sum(np.bincount(bins, weights, len(lower_bounds)))
    means = np.bincount(bins, weights / bin_weights[bins] * values, len(lower_bounds))
    maxima = np.full(len(lower_bounds), -np.inf)
    np.maximum.at(maxima, bins, values)
    maxima = communicator.max(maxima)
    means = communicator.sum(means).clip(np.maximum(lower_bounds, minima[0]), maxima)
    per_bin = np.array([lower_bounds, np.append(0, maxima[:-1]), bin_weights, means])
    return _set_feature_bins(batch, feature, per_bin)


def _get_feature_slice(batch: _BinnedColumnBatch, feature: int) -> slice:
    start = batch.fields[N_BINS, :feature].sum()
    return slice(start, start + batch.fields[N_BINS, feature])


def _set_feature_bins(
    batch: _BinnedColumnBatch, feature: int, per_bin: np.ndarray
) -> _BinnedColumnBatch:
    lower_bounds, _, bin_weights, _ = per_bin
    fields = batch.fields.copy()
    fields[N_BINS, feature] = len(lower_bounds)
    fields[ZERO_BIN, feature] = lower_bounds.searchsorted(0.0, "right") - 1
    fields[MOST_FREQUENT_BIN, feature] = bin_weights.argmax()
    old_bins = _get_feature_slice(batch, feature)
    parts = batch.per_bin[:, : old_bins.start], per_bin, batch.per_bin[:, old_bins.stop :]
    return batch._replace(fields=fields, per_bin=np.hstack(parts))


def _choose_batch_bins(
    summary: ColumnSummary,
    local_entries: Entries | None,
    first_feature: int,
    is_nominal: np.ndarray,
    max_bins: int,
) -> _BinnedColumnBatch:
    """Choose the bins of the adjacent features in `summary`.

    If `summary` is sampled, `local_entries` holds this worker's entries, which correct the extrema.
    """
    n_columns = len(is_nominal)
    lengths = np.diff(summary.indptr)
    max_categories = np.fmax.reduce(summary.values, initial=0) + 1 if is_nominal.any() else 0
    capacity = int(np.minimum(lengths + 1, np.where(is_nominal, max_categories, max_bins)).sum())
    bin_start = np.zeros(n_columns + 1, np.int64)
    per_bin = np.zeros((4, capacity))
    per_feature = np.zeros((3, n_columns))
    fields = np.zeros((FEATURE + 1, n_columns), np.int64)
    distinct_values, distinct_weights = np.empty((2, lengths.max() + 1))
    scratch_mask = np.empty(len(distinct_weights), bool)
    choose_thresholds(
        summary.indptr, summary.values, summary.weights, summary.zero_weights, is_nominal, max_bins,
        distinct_values, distinct_weights, scratch_mask, bin_start, per_bin, per_feature, fields,
    )  # fmt: skip
    fields[HAS_MISSING] = summary.has_missing
    fields[IS_NOMINAL] = is_nominal
    fields[FEATURE] = first_feature + np.arange(n_columns)
    if local_entries is not None:
        entry_bins = np.empty(len(local_entries.values), np.uint32)
        zero_bins = np.empty(n_columns, np.int64)
        assign_bins(
            local_entries.start, local_entries.values, bin_start, per_bin[0], entry_bins, zero_bins
        )
        update_bin_extremes(
            local_entries.start,
            local_entries.values,
            entry_bins,
            bin_start,
            per_bin[1],
            per_feature,
        )
    return _BinnedColumnBatch(
        fields=fields,
        nonzero_counts=summary.nonzero_counts,
        per_bin=per_bin[:, : bin_start[-1]].copy(),
        per_feature=per_feature,
    )
