"""The array layout of binned rows and terms in the Terse kernels, and term evaluation.

Per-row arrays are float32, and padded to a multiple of `LANES` rows.

A *term* is an int32 array of shape (max conditions + 1, N_FIELDS): one row per condition, and a
last row for the term's length and type. A condition's value v is in [0, 1]. A rule multiplies its
conditions' v, and a product multiplies their 2v - 1.
"""

from typing import NamedTuple

import numpy as np

from ..jit import helper, kernel
from ..struct_pointer import as_struct_pointer
from ..vectors import load, load_int, maximum, minimum, select, splat, store
from .array_ops import LANES

MAX_CENTERED_VALUE = 1e30  # `BinnedData.centered_values` is clipped to this magnitude
_MAX_COMPARED_CATEGORIES = 6  # up to this count, comparisons are faster than a table lookup
# A ramp needs this width, relative to its distance from the middle bin, to be accurate in float32.
_MIN_RELATIVE_RAMP_WIDTH = 1 / 256
_RAMP_OVERSHOOT = 1.0000002  # so that rounding cannot leave a ramp below 1 at its end
_CACHED_BLOCKS = 32  # vectors per term and output that fit in the cache together

# Fields of `BinnedData.columns`.
N_BINS = 0  # excludes the missing-value bin, whose index is N_BINS
FIRST_BIN = 1  # the column's offset in `edges` and `means`
KIND = 2
HAS_MISSING = 3
MONOTONE = 4  # -1, 0 or 1
DENSE_ROW = 5  # the column's index in `codes`, or -1 for a sparse column
ZERO_BIN = 6  # the implicit bin of a sparse column
FIRST_ENTRY = 7  # a sparse column's range in `entry_rows` and `entry_codes`
STOP_ENTRY = 8
EXCLUDED_BIN = 9  # a bin of a nominal column that no condition may list, or -1
VARIABLE = 10  # equal for columns that count as one feature: a number and its special values
N_COLUMN_FIELDS = 11

# Values of KIND.
CONTINUOUS = 0  # allows ramps and thresholds
DISCRETE = 1  # allows thresholds only
NOMINAL = 2

# Fields of a condition. A ramp rises from the lower edge of bin START to that of bin STOP. If they
# are equal, the condition is the threshold `bin >= START`. On a nominal column, the condition's
# categories are `category_bins[START:STOP]`.
COLUMN = 0
START = 1
STOP = 2
MISSING = 3  # the condition's value for a missing number, before negation
NEGATED = 4
N_FIELDS = 5

# Fields of a term's last row.
N_CONDITIONS = 0
IS_PRODUCT = 1


class BinnedData(NamedTuple):
    """Binned rows and their columns' metadata."""

    columns: np.ndarray  # int64 (columns, N_COLUMN_FIELDS)
    edges: np.ndarray  # float64: per column, each bin's lower edge and then the column's maximum
    means: np.ndarray  # float64: each bin's mean value
    codes: np.ndarray  # uint16 (dense columns, rows): each row's bin
    entry_rows: np.ndarray  # uint32: the rows of the sparse columns that are not in ZERO_BIN
    entry_codes: np.ndarray  # uint16: the bins of those rows
    # float32 with the shape of `codes`, or empty: the mean of each row's bin minus the mean of the
    # column's middle bin. A missing number is NaN.
    centered_values: np.ndarray


@kernel
def lookup_codes(
    table: np.ndarray, columns: np.ndarray, codes: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[column, row] = table[columns[column, FIRST_BIN] + codes[column, row]]`."""
    n_rows = codes.shape[1]
    for column in range(len(codes)):
        first_bin = columns[column, FIRST_BIN]
        for index in range(column * n_rows, (column + 1) * n_rows):
            store(out, index, load(table, first_bin + load_int(codes, index), 1))


@helper
def _evaluate_by_lookup(
    data: BinnedData,
    condition: np.ndarray,
    category_bins: np.ndarray,
    bin_values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Evaluate any condition once per bin, and then look up each row's bin."""
    fields = data.columns[condition[COLUMN]]
    start = condition[START]
    stop = condition[STOP]
    if_false = np.float32(condition[NEGATED])
    if_true = np.float32(1 - condition[NEGATED])
    n_bins = fields[N_BINS]
    first_bin = fields[FIRST_BIN]
    if fields[KIND] == NOMINAL:
        for bin_index in range(n_bins + 1):
            bin_values[bin_index] = if_false
        for index in range(start, stop):
            bin_values[category_bins[index]] = if_true
    else:
        for bin_index in range(n_bins):
            bin_values[bin_index] = if_true if bin_index >= stop else if_false
        lower = data.edges[first_bin + start]
        upper = data.edges[first_bin + stop]
        for bin_index in range(start, stop):
            distance = data.means[first_bin + bin_index] - lower
            bin_values[bin_index] = if_false + (if_true - if_false) * distance / (upper - lower)
        bin_values[n_bins] = if_true if condition[MISSING] else if_false
    if fields[DENSE_ROW] >= 0:
        codes = data.codes[fields[DENSE_ROW]]
        for first_row in range(0, out.size, 8):
            for row in range(first_row, first_row + 8):
                store(out, row, load(bin_values, load_int(codes, row), 1))
        return
    for block in range(out.size // LANES):
        store(out, block, splat(bin_values[fields[ZERO_BIN]], np.float32, LANES))
    entry_rows = data.entry_rows
    entry_codes = data.entry_codes
    for entry in range(fields[FIRST_ENTRY], fields[STOP_ENTRY]):
        store(out, load_int(entry_rows, entry), load(bin_values, load_int(entry_codes, entry), 1))


@helper
def evaluate_condition(
    data: BinnedData,
    condition: np.ndarray,
    category_bins: np.ndarray,
    bin_values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the condition's value on every row to `out` (rows,).

    `bin_values` (max bins + 1,) is scratch.
    """
    fields = data.columns[condition[COLUMN]]
    start = condition[START]
    stop = condition[STOP]
    first_bin = fields[FIRST_BIN]
    n_bins = fields[N_BINS]
    n_blocks = out.size // LANES
    centered_values = data.centered_values
    offset = fields[DENSE_ROW] * n_blocks
    has_centered_values = offset >= 0 and centered_values.size > 0
    center = data.means[first_bin + n_bins // 2]
    if_false = splat(condition[NEGATED], np.float32, LANES)
    if_true = 1 - if_false
    if fields[KIND] == NOMINAL:
        if has_centered_values and stop - start <= _MAX_COMPARED_CATEGORIES:
            for block in range(n_blocks):
                codes = load(centered_values, offset + block, LANES) + center
                value = if_false
                for index in range(start, stop):
                    value = select(
                        abs(codes - load_int(category_bins, index)) < 0.5, if_true, value
                    )
                store(out, block, value)
            return
    elif has_centered_values and stop > 0 and start < n_bins:
        if start < stop:
            lower = data.edges[first_bin + start] - center
            upper = data.edges[first_bin + stop] - center
        else:  # a threshold equals the ramp between the means of its two adjacent bins
            lower = data.means[first_bin + stop - 1] - center
            upper = data.means[first_bin + stop] - center
        magnitude = abs(lower) + abs(upper)
        width = np.float32(upper) - np.float32(lower)
        min_width = magnitude * _MIN_RELATIVE_RAMP_WIDTH if start < stop else 0.0
        if 1 / MAX_CENTERED_VALUE < magnitude < MAX_CENTERED_VALUE and width > min_width:
            if condition[NEGATED]:
                origin = upper
                slope = -_RAMP_OVERSHOOT / width
            else:
                origin = lower
                slope = _RAMP_OVERSHOOT / width
            # The bound that is applied first replaces a NaN.
            if condition[MISSING] == condition[NEGATED]:
                for block in range(n_blocks):
                    unclipped = (load(centered_values, offset + block, LANES) - origin) * slope
                    store(out, block, minimum(maximum(0, unclipped), 1))
            else:
                for block in range(n_blocks):
                    unclipped = (load(centered_values, offset + block, LANES) - origin) * slope
                    store(out, block, maximum(minimum(1, unclipped), 0))
            return
    _evaluate_by_lookup(data, condition, category_bins, bin_values, out)


@helper
def multiply_conditions(
    term: np.ndarray,
    skipped_index: int,
    condition_values: np.ndarray,
    mask: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the term's values to `out` (rows,), omitting condition `skipped_index` (-1 for none).

    `condition_values` is (max conditions, rows). A non-empty `mask` multiplies the result.
    """
    n_conditions = term[-1, N_CONDITIONS]
    is_product = term[-1, IS_PRODUCT]
    n_blocks = out.size // LANES
    for block in range(n_blocks):
        value = load(mask, block, LANES) if mask.size else splat(1, np.float32, LANES)
        for index in range(n_conditions):
            if index != skipped_index:
                factor = load(condition_values, index * n_blocks + block, LANES)
                value *= factor + factor - 1 if is_product else factor
        store(out, block, value)


@helper
def get_required_sign(columns: np.ndarray, term: np.ndarray, skipped_index: int) -> int:
    """Return the sign that monotone constraints require of the term's weight, or 0 for any."""
    sign = 0
    for index in range(term[-1, N_CONDITIONS]):
        monotone = columns[term[index, COLUMN], MONOTONE]
        if monotone and index != skipped_index:
            sign = -monotone if term[index, NEGATED] else monotone
    return sign


@kernel
def convert_narrow_ramps(data: BinnedData, terms: np.ndarray, max_fraction: float) -> None:
    """Replace each narrow ramp in `terms` with a threshold at its midpoint, for readability.

    A ramp is narrow if it spans less than `max_fraction` of both its column's bins and the
    column's interdecile range.
    """
    for term_index in range(len(terms)):
        for index in range(terms[term_index, -1, N_CONDITIONS]):
            condition = terms[term_index, index]
            fields = data.columns[condition[COLUMN]]
            start = condition[START]
            stop = condition[STOP]
            n_bins = fields[N_BINS]
            edges = data.edges[fields[FIRST_BIN] :]
            if fields[KIND] == CONTINUOUS and 0 < stop - start < max_fraction * n_bins:
                interdecile_range = edges[n_bins - n_bins // 10] - edges[n_bins // 10]
                if edges[stop] - edges[start] < max_fraction * interdecile_range:
                    midpoint = (start + stop + 1) // 2
                    condition[START] = condition[STOP] = midpoint - (midpoint == n_bins)


@kernel
def compute_term_values(
    data: BinnedData,
    terms: np.ndarray,
    category_bins: np.ndarray,
    bin_values: np.ndarray,
    condition_values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each term's values to `out` (terms, rows).

    `bin_values` and `condition_values` (max conditions, rows) are scratch. A condition that the
    previous term has at the same index is not evaluated again.
    """
    data = as_struct_pointer(data)
    for term_index in range(len(terms)):
        term = terms[term_index]
        previous = terms[term_index - 1]
        for index in range(term[-1, N_CONDITIONS]):
            is_cached = term_index > 0 and index < previous[-1, N_CONDITIONS]
            for field in range(N_FIELDS):
                is_cached &= term[index, field] == previous[index, field]
            if not is_cached:
                evaluate_condition(
                    data, term[index], category_bins, bin_values, condition_values[index]
                )
        multiply_conditions(term, np.int64(-1), condition_values, bin_values[:0], out[term_index])


@helper
def add_steps(term_values: np.ndarray, coefficients: np.ndarray, scores: np.ndarray) -> None:
    """Add `weight * term_values + offset` of each term to `scores` (outputs, rows).

    `coefficients` (terms, 2, outputs) holds the weights and the offsets. The result does not
    depend on how the terms are batched.
    """
    n_blocks = scores.shape[1] // LANES
    for start in range(0, n_blocks, _CACHED_BLOCKS):
        stop = start + _CACHED_BLOCKS
        blocks = range(start, stop if stop < n_blocks else n_blocks)
        for output in range(len(scores)):
            out = scores[output]
            for term_index in range(len(term_values)):
                values = term_values[term_index]
                weight = coefficients[term_index, 0, output]
                offset = coefficients[term_index, 1, output]
                for block in blocks:
                    step = load(values, block, LANES) * weight + offset
                    store(out, block, load(out, block, LANES) + step)


@kernel
def add_terms(
    data: BinnedData,
    terms: np.ndarray,
    category_bins: np.ndarray,
    bin_values: np.ndarray,
    condition_values: np.ndarray,
    term_values: np.ndarray,
    coefficients: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Evaluate `terms` and add them to `scores`, in batches of `len(term_values)` terms."""
    for start in range(0, len(terms), len(term_values)):
        batch = terms[start : start + len(term_values)]
        compute_term_values(data, batch, category_bins, bin_values, condition_values, term_values)
        add_steps(term_values[: len(batch)], coefficients[start:], scores)
