"""Kernels that choose bin thresholds and map values to bins.

Columns are in CSC form: `indptr` (columns + 1) indexes the entries in `rows` and `values`. A row
without an entry is zero, and NaN is missing.
"""

import numpy as np

from ..jit import helper, kernel
from ..vectors import load, to_bits
from .layout import MOST_FREQUENT_BIN, N_BINS, ZERO_BIN

# A value that fills a bin gets its own bin if the remaining bins stay within this multiple of
# the target bin weight.
_BIN_SLACK = 1.25
_SEARCH_BATCH_SIZE = 512
# The minimum value count to estimate a spacing, and the maximum in a cluster of sentinel codes.
_NEIGHBORHOOD_SIZE = 6
# Wide gaps get at most max_bins // this many bins; sentinel codes and tails get as many again.
_RESERVED_BIN_DIVISOR = 8


@kernel
def extract_nonzero_entries(
    columns: np.ndarray, indptr: np.ndarray, rows: np.ndarray, values: np.ndarray
) -> None:
    """Convert a dense (columns, rows) array to CSC form in `indptr`, `rows` and `values`."""
    count = np.uint64(0)
    for column in range(columns.shape[0]):
        for row in range(columns.shape[1]):
            value = columns[column, row]
            rows[count] = row
            values[count] = value
            count += np.uint64(value != 0)
        indptr[column + 1] = count


@helper
def _aggregate_values(
    values: np.ndarray,
    weights: np.ndarray,
    zero_weight: float,
    distinct_values: np.ndarray,
    value_weights: np.ndarray,
) -> int:
    """Merge sorted entries and implicit zeros into weighted distinct values; return their count."""
    count = 0
    for entry in range(values.size):
        value = values[entry]
        if value != value:
            break
        if zero_weight > 0 and value >= 0:
            distinct_values[count] = 0.0
            value_weights[count] = zero_weight
            zero_weight = 0.0
            count += 1
        if count == 0 or value != distinct_values[count - 1]:
            distinct_values[count] = value
            value_weights[count] = 0.0
            count += 1
        value_weights[count - 1] += weights[entry]
    if zero_weight > 0:
        distinct_values[count] = 0.0
        value_weights[count] = zero_weight
        count += 1
    return count


@helper
def _compute_target_bin_weight(value_weights: np.ndarray, max_bins: int) -> float:
    """Return the target weight of a bin, given that each heavier value occupies a single bin."""
    target_weight = np.inf
    previous_n_heavy = -1
    while True:
        light_weight = 0.0
        n_heavy = 0
        for i in range(value_weights.size):
            n_heavy += value_weights[i] > target_weight
            light_weight += 0.0 if value_weights[i] > target_weight else value_weights[i]
        if n_heavy <= previous_n_heavy or n_heavy >= max_bins:
            return target_weight
        target_weight = light_weight / (max_bins - n_heavy)
        previous_n_heavy = n_heavy


@helper
def _mark_gaps(
    distinct_values: np.ndarray, window: int, ratio: float, is_bin_start: np.ndarray
) -> int:
    """Mark each value that follows a wide gap, and return the number marked.

    A gap is wide if it exceeds `ratio` times the range of the `window` values on either side.
    """
    count = 0
    is_bin_start[0] = False
    for i in range(1, distinct_values.size):
        gap = distinct_values[i] - distinct_values[i - 1]
        exceeds_left = i > window and gap > ratio * (
            distinct_values[i - 1] - distinct_values[i - 1 - window]
        )
        exceeds_right = i + window < distinct_values.size and gap > ratio * (
            distinct_values[i + window] - distinct_values[i]
        )
        is_bin_start[i] = exceeds_left or exceeds_right
        count += is_bin_start[i]
    return count


@helper
def _mark_reserved_bins(
    distinct_values: np.ndarray, max_bins: int, is_bin_start: np.ndarray
) -> int:
    """Mark the values that start a bin regardless of their weight, and return their number.

    Such a value follows a wide gap, belongs to a small cluster between wide gaps (sentinel codes
    such as -999), or bisects the remainder of a long tail.
    """
    n_distinct = distinct_values.size
    max_gaps = max_bins // _RESERVED_BIN_DIVISOR
    ratio = 1.0
    window = n_distinct // max_bins
    if window < _NEIGHBORHOOD_SIZE:
        window = _NEIGHBORHOOD_SIZE
    count = _mark_gaps(distinct_values, window, ratio, is_bin_start)
    while count > max_gaps:
        ratio = 2 * ratio * ratio
        count = _mark_gaps(distinct_values, window, ratio, is_bin_start)
    cluster_start = 0
    for cluster_stop in range(1, n_distinct + 1):
        if cluster_stop == n_distinct or is_bin_start[cluster_stop]:
            if (
                cluster_stop - cluster_start <= _NEIGHBORHOOD_SIZE
                and count + cluster_stop - cluster_start - 1 <= 2 * max_gaps
            ):
                for i in range(cluster_start + 1, cluster_stop):
                    is_bin_start[i] = True
                count += cluster_stop - cluster_start - 1
            cluster_start = cluster_stop
    interquartile_range = distinct_values[3 * n_distinct // 4] - distinct_values[n_distinct // 4]
    tail_length = window
    while tail_length >= 2 * _NEIGHBORHOOD_SIZE and count + 2 <= 2 * max_gaps:
        half = tail_length // 2
        if (
            not is_bin_start[half]
            and distinct_values[tail_length] - distinct_values[0] > interquartile_range
        ):
            is_bin_start[half] = True
            count += 1
        if (
            not is_bin_start[n_distinct - half]
            and distinct_values[n_distinct - 1] - distinct_values[n_distinct - 1 - tail_length]
            > interquartile_range
        ):
            is_bin_start[n_distinct - half] = True
            count += 1
        tail_length = half
    return count


@helper
def _mark_bins(
    distinct_values: np.ndarray, value_weights: np.ndarray, max_bins: int, is_bin_start: np.ndarray
) -> None:
    """Mark the values that start a bin, for a column with more than `max_bins` distinct values."""
    remaining_bins = max_bins - _mark_reserved_bins(distinct_values, max_bins, is_bin_start)
    target_weight = _compute_target_bin_weight(value_weights, remaining_bins)
    remaining_weight = 0.0
    bin_weight = 0.0
    for i in range(value_weights.size):
        remaining_weight += value_weights[i] if value_weights[i] < target_weight else target_weight
    for i in range(value_weights.size):
        capped_weight = value_weights[i] if value_weights[i] < target_weight else target_weight
        if is_bin_start[i]:
            bin_weight = 0.0
        elif i > 0 and remaining_bins > 1:
            is_full = (
                bin_weight + capped_weight / 2 >= (bin_weight + remaining_weight) / remaining_bins
            )
            is_next_to_heavy = (
                value_weights[i] >= target_weight or value_weights[i - 1] >= target_weight
            )
            if is_full or (
                is_next_to_heavy
                and remaining_weight <= _BIN_SLACK * target_weight * (remaining_bins - 1)
            ):
                is_bin_start[i] = True
                remaining_bins = remaining_bins - 1
                bin_weight = 0.0
        bin_weight = bin_weight + capped_weight
        remaining_weight = remaining_weight - capped_weight


@helper
def _compute_range_and_median(
    distinct_values: np.ndarray, value_weights: np.ndarray
) -> tuple[float, float, float]:
    """Return the finite minimum, the finite maximum and the weighted (upper) median."""
    n_distinct = distinct_values.size
    if n_distinct == 0:
        return 0.0, 0.0, 0.0
    total_weight = 0.0
    for i in range(n_distinct):
        total_weight += value_weights[i]
    median_index = 0
    cumulative_weight = value_weights[0]
    while median_index < n_distinct - 1 and cumulative_weight <= total_weight * (
        0.5 + 1e-12
    ):  # rounding must not break a tie
        median_index += 1
        cumulative_weight += value_weights[median_index]
    first = int(distinct_values[0] == -np.inf)
    last = n_distinct - 1 - int(distinct_values[n_distinct - 1] == np.inf)
    if first > last:
        return 0.0, 0.0, distinct_values[median_index]
    return distinct_values[first], distinct_values[last], distinct_values[median_index]


@kernel
def find_medians(
    indptr: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    zero_weights: np.ndarray,
    distinct_values: np.ndarray,
    value_weights: np.ndarray,
    medians: np.ndarray,
) -> None:
    """Write each column's weighted median. The other arguments are as in `choose_thresholds`."""
    for column in range(indptr.size - 1):
        first = indptr[column]
        stop = indptr[column + 1]
        zero_weight = zero_weights[column]
        count = _aggregate_values(
            values[first:stop], weights[first:stop], zero_weight, distinct_values, value_weights
        )
        medians[column] = _compute_range_and_median(distinct_values[:count], value_weights)[2]


@helper
def _compute_finite_mean(
    distinct_values: np.ndarray, value_weights: np.ndarray, min_value: float, max_value: float
) -> float:
    """Return the weighted mean of the finite values, or the nearest finite extreme if none."""
    first = int(distinct_values[0] == -np.inf)
    last = distinct_values.size - 1 - int(distinct_values[distinct_values.size - 1] == np.inf)
    if first > last:
        return min_value if first else max_value
    total_weight = 0.0
    mean = 0.0
    for i in range(first, last + 1):
        total_weight += value_weights[i]
    for i in range(first, last + 1):
        mean += value_weights[i] / total_weight * distinct_values[i]  # a plain sum could overflow
    mean = mean if mean > distinct_values[first] else distinct_values[first]
    return mean if mean < distinct_values[last] else distinct_values[last]


@kernel
def choose_thresholds(
    indptr: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    zero_weights: np.ndarray,
    is_nominal: np.ndarray,
    max_bins: int,
    distinct_values: np.ndarray,
    value_weights: np.ndarray,
    is_bin_start: np.ndarray,
    bin_start: np.ndarray,
    bin_stats: np.ndarray,
    column_stats: np.ndarray,
    column_fields: np.ndarray,
) -> None:
    """Split each column into bins of about equal weight. Entries must be sorted, with NaN last.

    `bin_stats` (4, bins) must be zero. It receives each bin's lower bound, the largest value below
    that bound, the bin's weight and its mean. `bin_start` (columns + 1) indexes it. The first lower
    bound is -inf, except in a nominal column, which gets one bin per category with the category
    code as its bound.

    `column_stats` (3, columns) receives the finite minimum, the finite maximum and the median.
    `column_fields` (fields, columns) must be zero, and receives N_BINS, ZERO_BIN and
    MOST_FREQUENT_BIN (the lowest among ties). `distinct_values`, `value_weights` and `is_bin_start`
    are scratch, one element longer than the longest column.
    """
    n_bins = 0
    for column in range(indptr.size - 1):
        first = indptr[column]
        stop = indptr[column + 1]
        zero_weight = zero_weights[column]
        count = _aggregate_values(
            values[first:stop], weights[first:stop], zero_weight, distinct_values, value_weights
        )
        min_value, max_value, median = _compute_range_and_median(
            distinct_values[:count], value_weights
        )
        column_stats[0, column] = min_value
        column_stats[1, column] = max_value
        column_stats[2, column] = median
        is_one_bin_per_value = is_nominal[column] or count <= max_bins
        if not is_one_bin_per_value:
            _mark_bins(distinct_values[:count], value_weights[:count], max_bins, is_bin_start)

        lower_bounds = bin_stats[0, n_bins:]
        previous_values = bin_stats[1, n_bins:]
        bin_weights = bin_stats[2, n_bins:]
        means = bin_stats[3, n_bins:]
        lower_bounds[0] = distinct_values[0] if is_nominal[column] and count > 0 else -np.inf
        bin_index = 0
        first = 0
        bin_weight = 0.0
        for i in range(1, count + 1):
            bin_weight += value_weights[i - 1]
            if i == count or is_one_bin_per_value or is_bin_start[i]:
                bin_weights[bin_index] = bin_weight
                bin_weight = 0.0
                means[bin_index] = _compute_finite_mean(
                    distinct_values[first:i], value_weights[first:i], min_value, max_value
                )
                if bin_weights[bin_index] > bin_weights[
                    column_fields[MOST_FREQUENT_BIN, column]
                ] * (1 + 1e-12):
                    column_fields[MOST_FREQUENT_BIN, column] = bin_index
                if i < count:
                    bin_index = bin_index + 1
                    first = i
                    lower_bounds[bin_index] = distinct_values[i]
                    previous_values[bin_index] = distinct_values[i - 1]
                    column_fields[ZERO_BIN, column] += distinct_values[i] <= 0
        n_bins += bin_index + 1
        column_fields[N_BINS, column] = bin_index + 1
        bin_start[column + 1] = n_bins


@helper
def _find_bins(lower_bounds: np.ndarray, values: np.ndarray, bins: np.ndarray) -> None:
    """Write each value's bin by binary search, in lockstep so that the CPU overlaps the loads."""
    for i in range(values.size):
        bins[i] = 0
    span = lower_bounds.size
    while span > 1:
        half = span >> 1
        shifted_bounds = lower_bounds[half:]
        for i in range(values.size):
            bins[i] += half * to_bits(load(values, i, 1) >= load(shifted_bounds, bins[i], 1))
        span -= half


@kernel
def assign_bins(
    indptr: np.ndarray,
    values: np.ndarray,
    bin_start: np.ndarray,
    lower_bounds: np.ndarray,
    bins: np.ndarray,
    zero_bins: np.ndarray,
) -> None:
    """Write each entry's bin to `bins`, and the bin of each column's zero to `zero_bins`.

    NaN gets the bin after the column's last.
    """
    for column in range(indptr.size - 1):
        bounds = lower_bounds[bin_start[column] : bin_start[column + 1]]
        zero_bins[column] = 0
        for i in range(1, bounds.size):
            zero_bins[column] += bounds[i] <= 0
        for batch_start in range(indptr[column], indptr[column + 1], _SEARCH_BATCH_SIZE):
            batch_stop = batch_start + _SEARCH_BATCH_SIZE
            batch_stop = batch_stop if batch_stop < indptr[column + 1] else indptr[column + 1]
            _find_bins(bounds, values[batch_start:batch_stop], bins[batch_start:batch_stop])
        for entry in range(indptr[column], indptr[column + 1]):
            if values[entry] != values[entry]:
                bins[entry] = bounds.size


@kernel
def update_bin_extremes(
    indptr: np.ndarray,
    values: np.ndarray,
    bins: np.ndarray,
    bin_start: np.ndarray,
    previous_values: np.ndarray,
    extremes: np.ndarray,
) -> None:
    """Update bin statistics that were computed on a sample, so that they cover all entries.

    `previous_values` holds the largest value below each bin's lower bound. `extremes` (2, columns)
    holds the finite minimum and maximum.
    """
    for column in range(indptr.size - 1):
        bin_maxima = previous_values[bin_start[column] + 1 : bin_start[column + 1]]
        min_value = extremes[0, column]
        max_value = extremes[1, column]
        for entry in range(indptr[column], indptr[column + 1]):
            bin_index = bins[np.uint64(entry)]
            value = values[np.uint64(entry)]
            if bin_index < bin_maxima.size and value > bin_maxima[bin_index]:
                bin_maxima[bin_index] = value
            min_value = value if -np.inf < value < min_value else min_value
            max_value = value if max_value < value < np.inf else max_value
        extremes[0, column] = min_value
        extremes[1, column] = max_value


@kernel
def scatter_bins(
    indptr: np.ndarray,
    rows: np.ndarray,
    bins: np.ndarray,
    zero_bins: np.ndarray,
    selected_columns: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Write every row's bin in `selected_columns` to the dense `codes` (selected columns, rows)."""
    for i in range(selected_columns.size):
        column = selected_columns[i]
        out = codes[i]
        zero_bin = zero_bins[column]
        for row in range(out.size):
            out[row] = zero_bin
        for entry in range(indptr[column], indptr[column + 1]):
            out[rows[np.uint64(entry)]] = bins[np.uint64(entry)]
