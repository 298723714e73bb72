"""Finding the best condition on one column from its histogram.

A histogram is float32 (bins + 1, channels). Let p be the values of the term being extended, h a
row's hessian and g its gradients. Channel 0 sums h p². The next `n_basis` channels sum h q p for
orthonormal basis columns q, of which the first is constant. The others sum g p, one per output.
The gain of a term u is

    Σ over outputs of (Σ g u)² / (Σ h u² - Σ over q of (Σ h q u)² + ridge)

which is twice the loss reduction of a joint Newton step on u and the basis.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import helper, inline_helper
from ..vectors import from_bits, load, maximum, select, splat, store, sum_lanes
from .array_ops import fill
from .binned_data import (
    COLUMN,
    CONTINUOUS,
    EXCLUDED_BIN,
    FIRST_BIN,
    HAS_MISSING,
    KIND,
    MISSING,
    MONOTONE,
    N_BINS,
    NEGATED,
    START,
    STOP,
    BinnedData,
)

CHANNEL_LANES = 4  # the channel count is padded to a multiple of this
KNOTS = 8  # per scan, which tries a threshold at every knot and a ramp between every pair
N_BUCKETS = 15  # ordered groups of categories
_NEUTRAL_BUCKET = N_BUCKETS // 2


class ScanParams(NamedTuple):
    """The channel layout, constraints and regularization of a scan."""

    n_basis: int
    n_channels: int  # without padding
    is_product: bool
    sign: int  # that monotone constraints on the other conditions require of the weight, or 0
    ridge: float
    step_discount: float  # the fraction cut from a threshold's gain; less for wider ramps
    min_category_gain: float  # that a category needs by itself to be listed
    category_penalty: float  # subtracted from the gain for each listed category after the first
    min_hessian: float  # that the rows on each side of a condition must sum to


class ScanScratch(NamedTuple):
    knots: np.ndarray  # int32 (KNOTS,): ascending bins at whose edges a ramp may start or stop
    moments: np.ndarray  # float32 (KNOTS, 4, channels): per segment between adjacent knots
    ramp_sums: np.ndarray  # float32 (channels, KNOTS)
    buckets: np.ndarray  # float32 (N_BUCKETS + 1, channels): the histogram of the buckets
    bucket_indices: np.ndarray  # float32 (max bins + 1,): each category's bucket
    direction: np.ndarray  # float32 (2, channels): the current and next power iterate
    bucket_edges: np.ndarray  # float64: 0 to N_BUCKETS


@helper
def compute_node_gain(total: np.ndarray, params: ScanParams) -> float:
    """Return the gain of the term whose channel sums are `total`, or 0 if its sign is wrong."""
    explained = sum_squares = sum_gradients = 0.0
    for channel in range(1, 1 + params.n_basis):
        explained += total[channel] * total[channel]
    for channel in range(1 + params.n_basis, params.n_channels):
        sum_squares += total[channel] * total[channel]
        sum_gradients += total[channel]
    if sum_gradients * params.sign > 0:
        return 0.0
    return sum_squares / (1.0001 * total[0] - explained + params.ridge)


@helper
def choose_uniform_knots(n_bins: int, jitter: float, knots: np.ndarray) -> int:
    """Write evenly spaced `knots`, shifted by `jitter` in [0, 1), and return their count."""
    if n_bins < KNOTS:
        for index in range(n_bins + 1):
            knots[index] = index
        return n_bins + 1
    for index in range(1, KNOTS - 1):
        knots[index] = 1 + int((index - 1 + jitter) * (n_bins - 1) / (KNOTS - 2))
    knots[0] = 0
    knots[KNOTS - 1] = n_bins
    return KNOTS


@helper
def choose_local_knots(n_bins: int, start: int, stop: int, spacing: int, knots: np.ndarray) -> int:
    """Write `knots` at and around a condition's `start` and `stop`, and return their count."""
    n_knots = 0
    previous = -1
    for index in range(KNOTS):
        # Each end of a ramp has one knot outside the ramp and two inside.
        if start == stop:
            knot = start + (index - 3) * spacing
        elif index < 4:
            knot = start + (index - 1) * spacing
        else:
            knot = stop + (index - 6) * spacing
        if knot < 0:
            knot = 0
        elif knot > n_bins:
            knot = n_bins
        if knot > previous and (index >= 4 or knot <= stop):
            knots[n_knots] = knot
            n_knots += 1
            previous = knot
    return n_knots


@helper
def _compute_segment_moments(
    histogram: np.ndarray, edges: np.ndarray, means: np.ndarray, n_knots: int, scratch: ScanScratch
) -> None:
    """Fill `scratch.moments` for each segment of bins between two adjacent knots.

    With t rising from 0 to 1 over the segment, moments 0 to 2 are the sums of its bins times 1, t
    and t². Moment 3 is the sum of the non-missing bins above the segment.
    """
    knots = scratch.knots
    moments = scratch.moments
    n_chunks = histogram.shape[1] // CHANNEL_LANES
    zero = splat(0, np.float32, CHANNEL_LANES)
    for chunk in range(n_chunks):
        sum_above = zero
        for bin_index in range(knots[n_knots - 1], len(histogram) - 1):
            sum_above += load(histogram, bin_index * n_chunks + chunk, CHANNEL_LANES)
        for segment in range(n_knots - 2, -1, -1):
            lower = edges[knots[segment]]
            upper = edges[knots[segment + 1]]
            slope = 1 / (upper - lower) if upper - lower > 1e-300 else 0.0
            moment0 = moment1 = moment2 = zero
            for bin_index in range(knots[segment], knots[segment + 1]):
                value = load(histogram, bin_index * n_chunks + chunk, CHANNEL_LANES)
                t = splat((means[np.uint64(bin_index)] - lower) * slope, np.float32, CHANNEL_LANES)
                moment0 += value
                moment1 += value * t
                moment2 += value * t * t
            store(moments, 4 * segment * n_chunks + chunk, moment0)
            store(moments, (4 * segment + 1) * n_chunks + chunk, moment1)
            store(moments, (4 * segment + 2) * n_chunks + chunk, moment2)
            store(moments, (4 * segment + 3) * n_chunks + chunk, sum_above)
            sum_above += moment0


@helper
def _scan_knots(
    histogram: np.ndarray,
    total: np.ndarray,
    edges: np.ndarray,
    means: np.ndarray,
    allows_ramps: int,
    n_missing_sides: int,
    monotone: int,
    n_knots: int,
    params: ScanParams,
    scratch: ScanScratch,
    out: np.ndarray,
) -> float:
    """Write the best threshold at a knot, or ramp between two, to `out`, and return its gain.

    Lane i tracks the ramp that starts at knot i while its end moves up. Its sums are rescaled at
    each segment, because differences of prefix sums would cancel on long-tailed columns.

    Ties go to the later start, and so to a threshold; then to MISSING = 0, to the earlier stop,
    and to the condition that is not negated.
    """
    _compute_segment_moments(histogram, edges, means, n_knots, scratch)
    knots = scratch.knots
    ramp_sums = scratch.ramp_sums
    all_moments = scratch.moments
    missing_sums = histogram[-1]
    n_bins = len(histogram) - 1
    zero = splat(0, np.float32, KNOTS)
    one = splat(1, np.float32, KNOTS)
    best_gains = best_choices = zero
    total_hessian = splat(total[0], np.float32, KNOTS)
    ridge = splat(params.ridge + 1e-5 * total[0], np.float32, KNOTS)
    min_hessian = splat(1e-6 * total[0] + params.min_hessian, np.float32, KNOTS)
    # The direct factor is `scale * v - shift`: v in a rule, 2v - 1 in a product. The negated
    # factor, 1 - v, applies to rules only.
    scale = splat(2 if params.is_product else 1, np.float32, KNOTS)
    shift = scale - one
    direct_sign = splat(monotone if monotone else params.sign, np.float32, KNOTS)
    negated_sign = splat(-monotone if monotone else params.sign, np.float32, KNOTS)
    allows_direct = monotone * params.sign >= 0 and not (monotone and params.is_product)
    allows_negated = monotone * params.sign <= 0 and not params.is_product
    knot_range = edges[knots[n_knots - 1]] - edges[knots[0]]
    for missing in range(n_missing_sides):
        ramp_width = bin_fraction = ramp_squares = zero
        for channel in range(params.n_channels):
            store(ramp_sums, channel, zero)
        for segment in range(n_knots - 1):
            moments = all_moments[segment]
            segment_width = edges[knots[segment + 1]] - edges[knots[segment]]
            is_ramp = from_bits(
                (2 << segment) - 1 if allows_ramps and segment_width > 0 else 0, KNOTS
            )
            new_width = ramp_width + splat(segment_width / knot_range + 1e-35, np.float32, KNOTS)
            # The extended ramp is `old_part * v` below the segment, and `old_part + new_part * t`
            # within it.
            old_part = select(is_ramp, ramp_width / new_width, zero)
            new_part = select(is_ramp, one - old_part, zero)
            ramp_width = select(is_ramp, new_width, zero)
            segment_bins = knots[segment + 1] - knots[segment]
            bin_fraction += splat(segment_bins / n_bins, np.float32, KNOTS)
            bin_fraction = select(is_ramp, bin_fraction, zero)
            ramp_squares += splat(moments[0, 0], np.float32, KNOTS)
            ramp_squares = old_part * old_part * ramp_squares + new_part * (
                old_part * splat(2 * moments[1, 0], np.float32, KNOTS)
                + new_part * splat(moments[2, 0], np.float32, KNOTS)
            )
            inside_hessian = above_hessian = zero
            direct_gain = direct_gradient = direct_explained = zero
            negated_gain = negated_gradient = negated_explained = zero
            for channel in range(params.n_channels):
                ramp = load(ramp_sums, channel, KNOTS) + splat(
                    moments[0, channel], np.float32, KNOTS
                )
                ramp = old_part * ramp + new_part * splat(moments[1, channel], np.float32, KNOTS)
                store(ramp_sums, channel, ramp)
                above = moments[3, channel] + (missing_sums[channel] if missing else np.float32(0))
                inside = ramp + splat(above, np.float32, KNOTS)
                channel_total = splat(total[channel], np.float32, KNOTS)
                direct = inside * scale - channel_total * shift
                negated = channel_total - inside
                if channel == 0:
                    inside_hessian = inside
                    above_hessian = splat(above, np.float32, KNOTS)
                elif channel <= params.n_basis:
                    direct_explained += direct * direct
                    negated_explained += negated * negated
                else:
                    direct_gain += direct * direct
                    direct_gradient += direct
                    negated_gain += negated * negated
                    negated_gradient += negated
            squares = ramp_squares + above_hessian
            outside_hessian = total_hessian - inside_hessian
            direct_squares = (
                scale * scale * (squares - shift * inside_hessian) + shift * total_hessian
            )
            negated_squares = outside_hessian - inside_hessian + squares
            direct_gain /= abs(direct_squares - direct_explained) + ridge
            negated_gain /= abs(negated_squares - negated_explained) + ridge
            is_valid = is_ramp | from_bits(2 << segment, KNOTS)  # that lane is the threshold
            is_valid &= (inside_hessian > min_hessian) & (outside_hessian > min_hessian)
            multiplier = one - splat(params.step_discount, np.float32, KNOTS) * (one - bin_fraction)
            multiplier = select(is_valid, multiplier, zero)
            choice = 4 * segment + 2 * missing  # bit 0 is NEGATED
            if allows_direct:
                gain = direct_gain * multiplier
                is_better = (gain > best_gains) & (zero >= direct_gradient * direct_sign)
                best_gains = select(is_better, gain, best_gains)
                best_choices = select(is_better, splat(choice, np.float32, KNOTS), best_choices)
            if allows_negated:
                gain = negated_gain * multiplier
                is_better = (gain > best_gains) & (zero >= negated_gradient * negated_sign)
                best_gains = select(is_better, gain, best_gains)
                best_choices = select(is_better, splat(choice + 1, np.float32, KNOTS), best_choices)
    # Lanes can be indexed only in memory.
    store(ramp_sums, 0, best_gains)
    store(ramp_sums, 1, best_choices)
    best_lane = 0
    for lane in range(1, n_knots):
        best_lane = lane if ramp_sums[0, lane] >= ramp_sums[0, best_lane] else best_lane
    best_choice = int(ramp_sums[1, best_lane])
    out[START] = knots[best_lane]
    out[STOP] = knots[1 + (best_choice >> 2)]
    out[MISSING] = best_choice >> 1 & 1
    out[NEGATED] = best_choice & 1
    return np.float64(ramp_sums[0, best_lane])


@inline_helper
def _project_gradients(
    histogram: np.ndarray, slot: int, params: ScanParams, direction: np.ndarray
) -> float:
    """Return the dot product of a slot's gradient channels with `direction`."""
    projection = splat(0, np.float32, 1)
    for channel in range(1 + params.n_basis, params.n_channels):
        gradient = load(histogram, slot * histogram.shape[-1] + channel, 1)
        projection += gradient * load(direction, channel, 1)
    return sum_lanes(projection)


@helper
def _find_principal_direction(
    histogram: np.ndarray, total: np.ndarray, params: ScanParams, scratch: ScanScratch
) -> None:
    """Write the unit vector over outputs along which categories differ most to `direction[0]`.

    Iteration 0 initializes it from the category with the largest gain. Two power iterations follow.
    """
    direction = scratch.direction[0]
    next_direction = scratch.direction[1]
    first_output = 1 + params.n_basis
    direction[first_output] = 1
    max_gain = 0.0
    n_iterations = 3 if params.n_channels > first_output + 1 else 0
    for iteration in range(n_iterations):
        fill(next_direction, 0.0)
        total_projection = _project_gradients(total, np.int64(0), params, direction)
        for slot in range(len(histogram)):
            if histogram[slot, 0] <= 0:
                continue
            fraction = histogram[slot, 0] / total[0]
            hessian = histogram[slot, 0] + params.ridge
            effect = 1.0
            if iteration:
                projection = _project_gradients(histogram, slot, params, direction)
                effect = (projection - fraction * total_projection) / hessian
            sum_squares = splat(0, np.float32, 1)
            for channel in range(first_output, params.n_channels):
                gradient = load(histogram, slot * len(total) + channel, 1)
                centered = gradient - load(total, channel, 1) * fraction
                store(next_direction, channel, load(next_direction, channel, 1) + centered * effect)
                sum_squares += centered * centered
            if not iteration and sum_lanes(sum_squares) > max_gain * hessian:
                max_gain = sum_lanes(sum_squares) / hessian
                for channel in range(first_output, params.n_channels):
                    direction[channel] = histogram[slot, channel] - fraction * total[channel]
        if iteration:
            squared_norm = 1e-30
            for channel in range(first_output, params.n_channels):
                squared_norm += next_direction[channel] * np.float64(next_direction[channel])
            for channel in range(first_output, params.n_channels):
                direction[channel] = next_direction[channel] / math.sqrt(squared_norm)


@helper
def _assign_buckets(
    histogram: np.ndarray,
    total: np.ndarray,
    excluded_bin: int,
    params: ScanParams,
    scratch: ScanScratch,
) -> None:
    """Group the categories into buckets ordered by effect, and build the buckets' histogram.

    `excluded_bin` and the categories below `min_category_gain` go to the neutral bucket.
    """
    _find_principal_direction(histogram, total, params, scratch)
    direction = scratch.direction[0]
    bucket_indices = scratch.bucket_indices
    buckets = scratch.buckets
    n_slots, width = histogram.shape
    mean_effect = _project_gradients(total, np.int64(0), params, direction) / total[0]
    ridge = np.float32(params.ridge)
    min_gain = params.min_category_gain
    max_effect = splat(1e-30, np.float32, 1)
    # The loops are branchless, because a branch per category would often be mispredicted.
    for slot in range(n_slots):
        hessian = load(histogram, slot * width, 1)
        gradient = _project_gradients(histogram, slot, params, direction) - hessian * mean_effect
        effect = gradient / (hessian + ridge)
        is_eligible = (hessian > 0) & (gradient * effect > min_gain)
        effect = select(is_eligible & from_bits(slot != excluded_bin, 1), effect, 0)
        store(bucket_indices, slot, effect)  # replaced by the bucket index below
        max_effect = maximum(max_effect, abs(effect))
    n_chunks = width // CHANNEL_LANES
    for index in range(len(buckets) * n_chunks):
        store(buckets, index, splat(0, np.float32, CHANNEL_LANES))
    scale = np.float32(_NEUTRAL_BUCKET - 0.001) / sum_lanes(max_effect)
    for slot in range(n_slots):
        scaled_effect = sum_lanes(load(bucket_indices, slot, 1)) * scale
        bucket = _NEUTRAL_BUCKET + int(scaled_effect) + (scaled_effect > 0) - (scaled_effect < 0)
        store(bucket_indices, slot, splat(bucket, np.float32, 1))
        for chunk in range(n_chunks):
            bucket_sum = load(buckets, bucket * n_chunks + chunk, CHANNEL_LANES)
            bucket_sum += load(histogram, slot * n_chunks + chunk, CHANNEL_LANES)
            store(buckets, bucket * n_chunks + chunk, bucket_sum)


@helper
def _list_categories(n_slots: int, split_bucket: int, scratch: ScanScratch, out: np.ndarray) -> int:
    """Write the categories on the non-neutral side of the split to `out`; return their count."""
    bucket_indices = scratch.bucket_indices
    count = 0
    for slot in range(n_slots):
        out[count] = slot
        count += (bucket_indices[slot] >= split_bucket) == (split_bucket > _NEUTRAL_BUCKET)
    return count


@helper
def _choose_bucket_knots(first_bucket: int, scratch: ScanScratch) -> int:
    """Use up to KNOTS non-empty buckets from `first_bucket` on as knots; return their count."""
    n_knots = 0
    for bucket in range(first_bucket, N_BUCKETS):
        if n_knots < KNOTS and scratch.buckets[bucket, 0] > 0:
            scratch.knots[n_knots] = bucket
            n_knots += 1
    return n_knots


@helper
def scan_nominal_column(
    data: BinnedData,
    column: int,
    histogram: np.ndarray,
    total: np.ndarray,
    params: ScanParams,
    scratch: ScanScratch,
    category_bins: np.ndarray,
    out: np.ndarray,
) -> float:
    """Write the best condition on a nominal column to `out`, and return its penalized gain.

    Its categories are written to the start of `category_bins`.
    """
    fields = data.columns[column]
    edges = scratch.bucket_edges
    zero = np.int64(0)  # a literal would compile another specialization of each callee
    _assign_buckets(histogram, total, fields[EXCLUDED_BIN], params, scratch)
    best_gain = 0.0
    split_bucket = negated = 0
    n_knots = _choose_bucket_knots(zero, scratch)
    while n_knots > 1:
        # No ramps, one missing side and no monotone constraint.
        gain = _scan_knots(
            scratch.buckets,
            total,
            edges,
            edges,
            zero,
            zero + 1,
            zero,
            n_knots,
            params,
            scratch,
            out,
        )
        if gain > best_gain:
            best_gain = gain
            split_bucket = out[STOP]
            negated = out[NEGATED]
        n_knots = _choose_bucket_knots(np.int64(scratch.knots[n_knots - 1]), scratch)
    n_categories = _list_categories(fields[N_BINS] + 1, split_bucket, scratch, category_bins)
    out[COLUMN] = column
    out[START] = 0
    out[STOP] = n_categories
    out[MISSING] = 0
    out[NEGATED] = negated ^ (split_bucket <= _NEUTRAL_BUCKET)
    if not n_categories:
        return 0.0
    return best_gain - params.category_penalty * (n_categories - 1)


@helper
def scan_numeric_column(
    data: BinnedData,
    column: int,
    histogram: np.ndarray,
    total: np.ndarray,
    n_knots: int,
    may_be_ramp: bool,
    params: ScanParams,
    scratch: ScanScratch,
    out: np.ndarray,
) -> float:
    """Write the best condition at `scratch.knots` to `out`, and return its gain."""
    fields = data.columns[column]
    edges = data.edges[fields[FIRST_BIN] :]
    means = data.means[fields[FIRST_BIN] :]
    allows_ramps = np.int64(may_be_ramp and fields[KIND] == CONTINUOUS)
    n_missing_sides = 1 + fields[HAS_MISSING]
    gain = _scan_knots(
        histogram,
        total,
        edges,
        means,
        allows_ramps,
        n_missing_sides,
        fields[MONOTONE],
        n_knots,
        params,
        scratch,
        out,
    )
    out[COLUMN] = column
    if out[STOP] == out[START] + 1 and means[out[START]] <= edges[out[START]]:
        out[START] = out[STOP]  # a ramp between adjacent values is a threshold
    return gain
