"""Greedy search for one term, one condition at a time.

Columns are compared on coarse bins. Only the best column's condition is refined on the fine bins.
"""

from typing import NamedTuple

import numpy as np

from ..jit import helper
from .binned_data import (
    COLUMN,
    FIRST_BIN,
    IS_PRODUCT,
    KIND,
    MISSING,
    N_BINS,
    N_CONDITIONS,
    N_FIELDS,
    NEGATED,
    NOMINAL,
    START,
    STOP,
    BinnedData,
    evaluate_condition,
    get_required_sign,
)
from .condition_scan import (
    KNOTS,
    ScanParams,
    ScanScratch,
    choose_local_knots,
    choose_uniform_knots,
    compute_node_gain,
    scan_nominal_column,
    scan_numeric_column,
)
from .constraints import FORBIDDEN, UNRESTRICTED, InteractionLimits, get_column_access
from .histograms import (
    N_COLUMNS,
    HistogramLayout,
    SearchNode,
    assign_slots,
    build_histograms,
    derive_histograms,
    select_rows,
)

# Fields of `SearchContext.state`.
RNG_STATE = 0
N_CATEGORY_BINS = 1  # the used length of `category_bins`
RESTART_COLUMN = 2  # the column of the random restart that found the last term, or -1
N_STATE_FIELDS = 3

# Fields of `SearchContext.params`. See also `ScanParams`.
RIDGE = 0
STEP_DISCOUNT = 1
MIN_CATEGORY_GAIN = 2
CATEGORY_PENALTY = 3
MIN_GAIN_RATIO = 4  # a new condition needs gain > MIN_GAIN_RATIO * old gain + CONDITION_PENALTY
CONDITION_PENALTY = 5
N_BASIS = 6
N_CHANNELS = 7
MAX_RULE_LENGTH = 8
MAX_PRODUCT_LENGTH = 9
RAMP_RESOLUTION = 10  # a ramp's ends are refined to its width divided by this
MIN_HESSIAN = 11
N_PARAMS = 12

# Ways to combine a second condition with the first, whose value is v.
_FORM_INSIDE = 0  # a rule with v
_FORM_OUTSIDE = 1  # a rule with 1 - v
_FORM_PRODUCT = 2  # a product with 2v - 1
_N_FORMS = 3

# Indices in `SearchContext.histograms`.
_ROOT = 0
_CHILD = 1  # each form's histograms are at `_CHILD + form`
_FINE = 4
N_HISTOGRAMS = 5

# Rows of `SearchContext.conditions`.
_BEST = 0
_TRIAL = 1
_INCUMBENT = 2

_MEAN_SAMPLE_ROWS = 256


class SearchContext(NamedTuple):
    """The data, parameters and scratch arrays of one thread's term search."""

    data: BinnedData
    coarse_data: BinnedData  # the same rows and columns in coarse bins
    fine_bins: np.ndarray  # the first fine bin of each coarse bin, indexed like `coarse_data.edges`
    node: SearchNode
    scratch: ScanScratch
    state: np.ndarray  # int64 (N_STATE_FIELDS,)
    params: np.ndarray  # float64 (N_PARAMS,)
    category_bins: np.ndarray  # int32: the bins that nominal conditions list, and spare capacity
    coarse_layout: HistogramLayout  # the active columns, which are the ones searched
    fine_layout: HistogramLayout  # the column whose condition is being refined
    gain_multipliers: np.ndarray  # float64 (columns,); reset to 1 once a term uses the column
    column_gains: np.ndarray  # float64 (columns,): from each column's latest scan
    histograms: np.ndarray  # (N_HISTOGRAMS, slots, channels)
    bin_values: np.ndarray  # scratch for `evaluate_condition`
    conditions: np.ndarray  # int32 (3, N_FIELDS) scratch
    candidate_term: np.ndarray  # scratch
    limits: InteractionLimits


@helper
def draw_uniform(state: np.ndarray) -> float:
    """Draw from [0, 1) with the SplitMix64 generator."""
    state[RNG_STATE] += -0x61C8864680B583EB
    z = np.uint64(state[RNG_STATE])
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(z >> np.uint64(11)) / 2.0**53


@helper
def _make_scan_params(search: SearchContext, term: np.ndarray, skipped_index: int) -> ScanParams:
    params = search.params
    return ScanParams(
        n_basis=int(params[N_BASIS]),
        n_channels=int(params[N_CHANNELS]),
        is_product=term[-1, IS_PRODUCT] > 0,
        sign=get_required_sign(search.data.columns, term, skipped_index),
        ridge=params[RIDGE],
        step_discount=params[STEP_DISCOUNT],
        min_category_gain=params[MIN_CATEGORY_GAIN],
        category_penalty=params[CATEGORY_PENALTY],
        min_hessian=params[MIN_HESSIAN],
    )


@helper
def copy_condition(source: np.ndarray, target: np.ndarray) -> None:
    for field in range(N_FIELDS):
        target[field] = source[field]


@helper
def _scan_active_columns(
    search: SearchContext, histograms: np.ndarray, params: ScanParams, term: np.ndarray, index: int
) -> float:
    """Write the best coarse condition for `term[index]` to `conditions[_BEST]`; return its gain.

    Ties go to the first active column.
    """
    data = search.coarse_data
    scratch = search.scratch
    best = search.conditions[_BEST]
    trial = search.conditions[_TRIAL]
    category_bins = search.category_bins[search.state[N_CATEGORY_BINS] :]
    jitter = draw_uniform(search.state)
    total = histograms[0]
    first_slots = search.coarse_layout.first_slots
    best_gain = 0.0
    for j in range(search.coarse_layout.counts[N_COLUMNS]):
        column = search.coarse_layout.columns[j]
        histogram = histograms[first_slots[j] : first_slots[j + 1]]
        access = get_column_access(data.columns, search.limits, term, index, column)
        if access == FORBIDDEN:
            gain = 0.0
        elif data.columns[column, KIND] == NOMINAL:
            gain = scan_nominal_column(
                data, column, histogram, total, params, scratch, category_bins, trial
            )
        else:
            jitter += 0.618034 if jitter < 0.381966 else -0.381966  # golden ratio sequence
            n_knots = choose_uniform_knots(len(histogram) - 1, jitter, scratch.knots)
            gain = scan_numeric_column(
                data,
                column,
                histogram,
                total,
                n_knots,
                access == UNRESTRICTED,
                params,
                scratch,
                trial,
            )
        gain *= search.gain_multipliers[column]
        search.column_gains[column] = gain
        if gain > best_gain:
            best_gain = gain
            copy_condition(trial, best)
    return best_gain


@helper
def _refine_threshold(
    search: SearchContext,
    coarse_histograms: np.ndarray,
    params: ScanParams,
    term: np.ndarray,
    index: int,
    condition: np.ndarray,
) -> float:
    """Refine `condition` for `term[index]` in place on the fine bins, and return its gain.

    The histogram is rebuilt unless `coarse_histograms` has the column at full resolution.
    """
    data = search.data
    scratch = search.scratch
    trial = search.conditions[_TRIAL]
    column = np.int64(condition[COLUMN])
    n_bins = data.columns[column, N_BINS]
    histograms = search.histograms[_FINE]
    first_slot = 0
    for j in range(search.coarse_layout.counts[N_COLUMNS]):
        if (
            search.coarse_layout.columns[j] == column
            and search.coarse_data.columns[column, N_BINS] == n_bins
        ):
            histograms = coarse_histograms
            first_slot = search.coarse_layout.first_slots[j]
    if not first_slot:
        search.fine_layout.columns[0] = column
        first_slot = 1
        assign_slots(data, search.fine_layout, np.int64(1))
        build_histograms(data, search.node, search.fine_layout, histograms)
    histogram = histograms[first_slot : first_slot + n_bins + 1]
    total = histograms[0]
    if data.columns[column, KIND] == NOMINAL:
        offset = search.state[N_CATEGORY_BINS]
        category_bins = search.category_bins[offset:]
        gain = scan_nominal_column(
            data, column, histogram, total, params, scratch, category_bins, condition
        )
        condition[START] = offset
        condition[STOP] += offset
        return gain * search.gain_multipliers[column]
    may_be_ramp = (
        get_column_access(data.columns, search.limits, term, index, column) == UNRESTRICTED
    )
    spacing = (n_bins + KNOTS - 2) // (KNOTS - 1)
    gain = 0.0
    while True:
        spacing = (spacing + 2) // 3
        n_knots = choose_local_knots(
            n_bins, condition[START], condition[STOP], spacing, scratch.knots
        )
        trial_gain = scan_numeric_column(
            data, column, histogram, total, n_knots, may_be_ramp, params, scratch, trial
        )
        if trial_gain > 0:
            copy_condition(trial, condition)
            gain = trial_gain
        ramp_width = condition[STOP] - condition[START]
        if spacing == 1 or spacing * search.params[RAMP_RESOLUTION] <= ramp_width:
            return gain * search.gain_multipliers[column]


@helper
def _refine_best_condition(
    search: SearchContext,
    coarse_histograms: np.ndarray,
    params: ScanParams,
    term: np.ndarray,
    index: int,
    gain: float,
) -> float:
    """Refine `conditions[_BEST]` from coarse to fine bins, and return its gain.

    A nominal condition's categories are written after the used part of `category_bins`.
    """
    best = search.conditions[_BEST]
    fields = search.coarse_data.columns[best[COLUMN]]
    if gain > 0 and (fields[KIND] == NOMINAL or fields[N_BINS] >= KNOTS):
        if fields[KIND] != NOMINAL:
            best[START] = search.fine_bins[fields[FIRST_BIN] + best[START]]
            best[STOP] = search.fine_bins[fields[FIRST_BIN] + best[STOP]]
        return _refine_threshold(search, coarse_histograms, params, term, index, best)
    return gain


@helper
def _set_condition(
    search: SearchContext, condition: np.ndarray, term: np.ndarray, index: int
) -> None:
    """Copy `condition` to `term[index]` and evaluate it. An `index` one past the end appends."""
    copy_condition(condition, term[index])
    if index == term[-1, N_CONDITIONS]:
        term[-1, N_CONDITIONS] += 1
    is_nominal = search.data.columns[condition[COLUMN], KIND] == NOMINAL
    if is_nominal and condition[STOP] > search.state[N_CATEGORY_BINS]:
        search.state[N_CATEGORY_BINS] = condition[STOP]
    values = search.node.condition_values[index]
    evaluate_condition(search.data, term[index], search.category_bins, search.bin_values, values)


@helper
def _build_coarse_histograms(
    search: SearchContext, term: np.ndarray, skipped_index: int, histograms: np.ndarray
) -> None:
    select_rows(search.node, term, skipped_index)
    build_histograms(search.coarse_data, search.node, search.coarse_layout, histograms)


@helper
def _find_best_condition(
    search: SearchContext, term: np.ndarray, index: int, histogram_index: int
) -> tuple[float, float]:
    """Write the best condition for `term[index]`, given the others, to `conditions[_BEST]`.

    Return the term's gain with that condition, and with no condition at `index`.
    """
    histograms = search.histograms[histogram_index]
    params = _make_scan_params(search, term, index)
    _build_coarse_histograms(search, term, index, histograms)
    coarse_gain = _scan_active_columns(search, histograms, params, term, index)
    gain = _refine_best_condition(search, histograms, params, term, index, coarse_gain)
    if index < term[-1, N_CONDITIONS]:
        fields = search.data.columns[term[index, COLUMN]]
        incumbent = search.conditions[_INCUMBENT]
        if fields[KIND] != NOMINAL and fields[N_BINS] >= KNOTS:
            copy_condition(term[index], incumbent)
            incumbent_gain = _refine_threshold(search, histograms, params, term, index, incumbent)
            if incumbent_gain > gain:
                copy_condition(incumbent, search.conditions[_BEST])
                gain = incumbent_gain
    return gain, compute_node_gain(histograms[0], params)


@helper
def _compute_term_gain(search: SearchContext, term: np.ndarray) -> float:
    """Return the gain of `term`, whose conditions are already evaluated in `search.node`."""
    histograms = search.histograms[_FINE]
    no_index = np.int64(-1)
    select_rows(search.node, term, no_index)
    assign_slots(search.data, search.fine_layout, np.int64(0))
    build_histograms(search.data, search.node, search.fine_layout, histograms)
    return compute_node_gain(histograms[0], _make_scan_params(search, term, no_index))


@helper
def _is_gain_sufficient(params: np.ndarray, gain_with: float, gain_without: float) -> bool:
    """Return whether a condition increases the term's gain enough to be included."""
    return gain_with > params[MIN_GAIN_RATIO] * gain_without + params[CONDITION_PENALTY]


@helper
def _add_second_condition(search: SearchContext, term: np.ndarray, gain: float) -> float:
    """Add a second condition in the best form if its gain suffices, and return the term's gain.

    Ties within 0.01% go to the earlier form.
    """
    histograms = search.histograms
    first_condition = term[0]
    best = search.conditions[_BEST]
    zero = np.int64(0)  # a literal would compile another specialization of each callee
    one = np.int64(1)
    if 2 * _estimate_mean(search.node.condition_values[0]) > 1:  # the smaller side sums faster
        first_condition[NEGATED] ^= 1
        _set_condition(search, first_condition, term, zero)
    term[-1, IS_PRODUCT] = 0
    _build_coarse_histograms(search, term, one, histograms[_CHILD])
    n_slots = search.coarse_layout.first_slots[search.coarse_layout.counts[N_COLUMNS]]
    negated = first_condition[NEGATED]
    best_gain = 0.0
    best_form = _FORM_INSIDE
    for form in range(_N_FORMS):
        is_product = form == _FORM_PRODUCT
        first_condition[NEGATED] = negated ^ (form == _FORM_OUTSIDE)
        term[-1, IS_PRODUCT] = is_product
        params = _make_scan_params(search, term, one)
        max_length = search.params[MAX_PRODUCT_LENGTH if is_product else MAX_RULE_LENGTH]
        if max_length < 2 or (is_product and params.sign):
            continue
        form_histograms = histograms[_CHILD + form]
        if form != _FORM_INSIDE:
            offset = -1.0 if is_product else 1.0
            slope = 2.0 if is_product else -1.0
            derive_histograms(
                histograms[_ROOT], histograms[_CHILD], n_slots, offset, slope, form_histograms
            )
        form_gain = _scan_active_columns(search, form_histograms, params, term, one)
        if form_gain > best_gain * 1.0001:
            best_gain = form_gain
            best_form = form
            copy_condition(best, term[1])
    first_condition[NEGATED] = negated ^ (best_form == _FORM_OUTSIDE)
    term[-1, IS_PRODUCT] = best_form == _FORM_PRODUCT
    if best_form != _FORM_INSIDE:
        _set_condition(search, first_condition, term, zero)
        select_rows(search.node, term, one)
    copy_condition(term[1], best)
    params = _make_scan_params(search, term, one)
    new_gain = _refine_best_condition(
        search, histograms[_CHILD + best_form], params, term, one, best_gain
    )
    if new_gain > 0 and (gain == 0 or _is_gain_sufficient(search.params, new_gain, gain)):
        _set_condition(search, best, term, one)
        return new_gain
    term[-1, IS_PRODUCT] = 0
    if best_form == _FORM_OUTSIDE:
        first_condition[NEGATED] = negated
        _set_condition(search, first_condition, term, zero)
    return gain


@helper
def _estimate_mean(values: np.ndarray) -> float:
    """Return the mean of the leading `values`. Rows are in random order."""
    count = values.size if values.size < _MEAN_SAMPLE_ROWS else _MEAN_SAMPLE_ROWS
    total = 0.0
    for index in range(count):
        total += values[index]
    return total / count


@helper
def _extend_term(search: SearchContext, term: np.ndarray, gain: float) -> float:
    """Append conditions while their gain suffices, and return the term's gain."""
    max_length = search.params[MAX_PRODUCT_LENGTH if term[-1, IS_PRODUCT] else MAX_RULE_LENGTH]
    while term[-1, N_CONDITIONS] < max_length:
        index = np.int64(term[-1, N_CONDITIONS])
        new_gain, _ = _find_best_condition(search, term, index, np.int64(_CHILD))
        if not _is_gain_sufficient(search.params, new_gain, gain):
            break
        _set_condition(search, search.conditions[_BEST], term, index)
        gain = new_gain
    return gain


@helper
def find_term(search: SearchContext, term: np.ndarray, start_column: int) -> float:
    """Grow `term` from no conditions, and return its gain.

    The first condition is the best one if `start_column` is -1. Otherwise it splits that column
    at its middle bin, or takes a random half of its categories.
    """
    zero = np.int64(0)
    best = search.conditions[_BEST]
    term[-1, N_CONDITIONS] = term[-1, IS_PRODUCT] = 0
    gain, _ = _find_best_condition(search, term, zero, np.int64(_ROOT))
    if start_column >= 0:
        gain = 0.0
        middle_bin = (search.data.columns[start_column, N_BINS] + 1) // 2
        best[COLUMN] = start_column
        best[START] = best[STOP] = middle_bin
        best[MISSING] = best[NEGATED] = 0
        if search.data.columns[start_column, KIND] == NOMINAL:
            best[START] = best[STOP] = search.state[N_CATEGORY_BINS]
            for pair in range(middle_bin):
                search.category_bins[best[STOP]] = 2 * pair + (draw_uniform(search.state) < 0.5)
                best[STOP] += 1
    elif gain <= 0:
        return 0.0
    _set_condition(search, best, term, zero)
    if search.params[MAX_RULE_LENGTH] > 1 or search.params[MAX_PRODUCT_LENGTH] > 1:
        gain = _add_second_condition(search, term, gain)
    if term[-1, N_CONDITIONS] > 1:
        gain = _extend_term(search, term, gain)
    return gain


@helper
def refit_conditions(search: SearchContext, term: np.ndarray, gain: float) -> float:
    """Reoptimize or drop each condition in turn, given the others, and return the term's gain."""
    index = np.int64(0)
    while index < term[-1, N_CONDITIONS]:
        new_gain, gain_without = _find_best_condition(search, term, index, np.int64(_CHILD))
        gain_with = new_gain if new_gain > gain else gain
        last_index = term[-1, N_CONDITIONS] - 1
        if last_index and not _is_gain_sufficient(search.params, gain_with, gain_without):
            _set_condition(search, term[last_index], term, index)
            term[-1, N_CONDITIONS] = last_index
            gain = gain_without
            continue
        if new_gain > gain * 1.0001:
            _set_condition(search, search.conditions[_BEST], term, index)
            gain = new_gain
        index += 1
    if term[-1, N_CONDITIONS] == 1:  # a rule and a product of one condition are equivalent
        term[-1, IS_PRODUCT] = search.params[MAX_RULE_LENGTH] < 2
    return gain


@helper
def load_term(search: SearchContext, term: np.ndarray) -> None:
    """Evaluate all the term's conditions into `search.node.condition_values`."""
    for index in range(term[-1, N_CONDITIONS]):
        _set_condition(search, term[index], term, index)


@helper
def try_as_product(search: SearchContext, term: np.ndarray, gain: float) -> float:
    """Convert a rule to a product if that is allowed and increases `gain`. Return the gain."""
    is_allowed = 1 < term[-1, N_CONDITIONS] <= search.params[MAX_PRODUCT_LENGTH]
    if (
        term[-1, IS_PRODUCT]
        or not is_allowed
        or get_required_sign(search.data.columns, term, np.int64(-1))
    ):
        return gain
    term[-1, IS_PRODUCT] = 1
    product_gain = _compute_term_gain(search, term)
    if product_gain > gain:
        return product_gain
    term[-1, IS_PRODUCT] = 0
    return gain


@helper
def revise_term(
    search: SearchContext, terms: np.ndarray, n_new_columns: int, can_extend: bool
) -> None:
    """Reoptimize `terms[0]` in place. If `terms[1]` exists, fill it with a newly grown term.

    A nonzero `n_new_columns` activates that many of `coarse_layout.columns`; 0 reuses the layout
    of the previous call. With `can_extend`, conditions may be appended to `terms[0]`.
    """
    term = terms[0]
    if n_new_columns:
        assign_slots(search.coarse_data, search.coarse_layout, n_new_columns)
    load_term(search, term)
    gain = try_as_product(search, term, _compute_term_gain(search, term))
    gain = refit_conditions(search, term, gain)
    if can_extend:
        _extend_term(search, term, gain)
    if len(terms) > 1:
        gain = find_term(search, terms[1], np.int64(-1))
        refit_conditions(search, terms[1], gain)


@helper
def score_columns(search: SearchContext) -> None:
    """Write the gain of every column's best single condition to `search.column_gains`.

    Columns are scanned in batches that fit in one histogram array.
    """
    term = search.candidate_term
    histograms = search.histograms[_ROOT]
    fields = search.coarse_data.columns
    term[-1, N_CONDITIONS] = term[-1, IS_PRODUCT] = 0
    zero = np.int64(0)
    batch_slots = 1
    batch_size = np.int64(0)
    select_rows(search.node, term, zero)
    for column in range(len(fields) + 1):
        # The extra iteration flushes the last batch.
        column_slots = fields[column, N_BINS] + 1 if column < len(fields) else len(histograms)
        if batch_slots + column_slots > len(histograms):
            assign_slots(search.coarse_data, search.coarse_layout, batch_size)
            build_histograms(search.coarse_data, search.node, search.coarse_layout, histograms)
            _scan_active_columns(
                search, histograms, _make_scan_params(search, term, zero), term, zero
            )
            batch_slots = 1
            batch_size = 0
        search.coarse_layout.columns[batch_size] = column
        batch_slots += column_slots
        batch_size += 1
