"""Prediction kernels, vectorized across rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..jit import helper, inline_helper, kernel
from ..vectors import (
    broadcast_like,
    from_bits,
    load,
    load_int,
    maximum,
    minimum,
    multiply_add,
    select,
    splat,
    store,
    sum_lanes,
    to_bits,
)

BLOCK_ROWS = 64  # rows scored together, one for each bit of a mask
MIN_BLOCK_ROWS = 12  # fewer rows are faster one by one
WORD_BITS = 31  # categorical conditions of one feature per bitmask word
NODE_GROUP_SIZE = 24  # nodes whose weights are added in one pass; their outputs fit in the L1 cache

# Links.
LOGISTIC = 0
ONE_VS_REST = 1
SOFTMAX = 2

# Kinds of term.
PRODUCT = 0
TREE = 1
RULE = 2

# Fields of `PackedTerms.conditions`.
COLUMN = 0
MISSING_PASSES = 1
CATEGORY_BIT = 2  # a categorical condition's bit in its column's words; 0 for a threshold
FALSE_CHILD = 3  # in a tree, the child's index within the term; 0 for a leaf
TRUE_CHILD = 4
NEGATION_MASK = 5  # -1 for a negated condition, else 0
N_CONDITION_FIELDS = 6

# Fields of `PackedTerms.ramps`. A ramp's output is from MIN_VALUE to 1.
ORIGIN = 0  # the end at which the output is MIN_VALUE
SLOPE = 1
MIN_VALUE = 2
MISSING_VALUE = 3
N_RAMP_FIELDS = 4


class PackedTerms(NamedTuple):
    """A model's terms as flat arrays. A node is a row of `weights`."""

    terms: np.ndarray  # int64 (terms, 2): kind, and number of conditions that are not ramps
    conditions: np.ndarray  # int64 (conditions, fields), term after term
    thresholds: np.ndarray  # float64 (conditions,)
    tables: np.ndarray  # int64 (columns,): where a column of words starts in `words`, or -1
    words: np.ndarray  # int32: bitmask of matching conditions, for NaN and for each category
    weights: np.ndarray  # float64 (nodes, outputs): one per term or tree node
    first_ramps: np.ndarray  # int64 (nodes + 1,): where each node's ramps start
    ramp_columns: np.ndarray  # int64 (ramps,)
    ramps: np.ndarray  # float64 (ramps, fields)


@helper
def _encode_categories(
    packed: PackedTerms, column: int, values: np.ndarray, words: np.ndarray
) -> None:
    """Write the bitmask `words` of category codes, and zero the codes so that none is NaN.

    A numeric column is unchanged.
    """
    table_start = packed.tables[column]
    for index in range(values.size if table_start >= 0 else 0):
        words[index] = load_int(
            packed.words, table_start + np.int64(values[index] + 1 if values[index] >= 0 else 0)
        )
        values[index] = 0


@inline_helper
def _evaluate_condition(
    lanes: int, packed: PackedTerms, condition: int, block: np.ndarray, words: np.ndarray
) -> int:
    """Return the bitmask of the block's rows that satisfy `condition`.

    Bits beyond `lanes` are undefined.
    """
    fields = packed.conditions
    field_offset = condition * N_CONDITION_FIELDS
    column = load_int(fields, field_offset + COLUMN)
    negation_mask = load_int(fields, field_offset + NEGATION_MASK)
    category_bit = load_int(fields, field_offset + CATEGORY_BIT)
    if category_bit:
        return to_bits(load(words, column, lanes) & category_bit > 0) ^ negation_mask
    values = load(block, column, lanes)
    threshold = packed.thresholds[np.uint64(condition)]
    if load_int(fields, field_offset + MISSING_PASSES):
        return ~to_bits(values < threshold) ^ negation_mask
    return to_bits(values >= threshold) ^ negation_mask


@helper
def _compute_sign_masks(
    lanes: int, packed: PackedTerms, block: np.ndarray, words: np.ndarray, sign_masks: np.ndarray
) -> None:
    """Write `sign_masks` (nodes, 2): bitmasks of the rows where each node outputs -1 and +1."""
    first_condition = node = np.int64(0)
    for term in range(packed.terms.shape[0]):
        kind = packed.terms[term, 0]
        n_conditions = packed.terms[term, 1]
        if kind != TREE:
            parity = any_failed = 0
            for condition in range(first_condition, first_condition + n_conditions):
                failed = ~_evaluate_condition(lanes, packed, condition, block, words)
                parity ^= failed
                any_failed |= failed
            sign_masks[node, 0] = parity if kind == PRODUCT else 0
            sign_masks[node, 1] = ~(parity if kind == PRODUCT else any_failed)
            node += 1
        else:
            root = node
            # Until a node is evaluated, its mask 0 holds the rows that reach it.
            sign_masks[node, 0] = to_bits(from_bits(-1, lanes))
            for condition in range(first_condition, first_condition + n_conditions):
                reached = sign_masks[node, 0]
                passed = (
                    _evaluate_condition(lanes, packed, condition, block, words) if reached else 0
                )
                sign_masks[node, 0] = reached & ~passed
                sign_masks[node, 1] = reached & passed
                for side in range(2):
                    child = packed.conditions[condition, FALSE_CHILD + side]
                    if child > 0:
                        sign_masks[root + child, 0] = sign_masks[node, side]
                        sign_masks[node, side] = 0
                node += 1
        first_condition += n_conditions


@inline_helper
def _unpack_signs(sign_masks: np.ndarray, node: int) -> Any:
    """Return a node's output for each row of the block: -1, 0 or +1."""
    value = splat(1, np.float64, BLOCK_ROWS)
    if sign_masks[node, 0] | sign_masks[node, 1] != -1:
        is_nonzero = from_bits(sign_masks[node, 0] | sign_masks[node, 1], BLOCK_ROWS)
        value = select(is_nonzero, value, 0)
    if sign_masks[node, 0]:
        value = select(from_bits(sign_masks[node, 0], BLOCK_ROWS), -1, value)
    return value


@helper
def _has_missing(lanes: int, packed: PackedTerms, block: np.ndarray) -> bool:
    """Return whether any value in the block is NaN."""
    are_present = from_bits(-1, lanes)
    for column in range(len(packed.tables)):
        are_present &= load(block, column, lanes) >= load(block, column, lanes)
    return to_bits(are_present) != to_bits(from_bits(-1, lanes))


@inline_helper
def _multiply_by_ramps(
    lanes: int, packed: PackedTerms, node: int, block: np.ndarray, has_missing: bool, value: Any
) -> Any:
    """Return `value` multiplied by each ramp of `node`."""
    for ramp_index in range(
        load_int(packed.first_ramps, node), load_int(packed.first_ramps, node + 1)
    ):
        values = load(block, load_int(packed.ramp_columns, ramp_index), lanes)
        ramp = packed.ramps[np.uint64(ramp_index)]
        min_value = broadcast_like(ramp[MIN_VALUE], values)
        slope = broadcast_like(ramp[SLOPE], values)
        factor = multiply_add(values - ramp[ORIGIN], slope, min_value)
        factor = minimum(maximum(min_value, factor), 1)
        if has_missing:
            factor = select(values >= values, factor, ramp[MISSING_VALUE])
        value *= factor
    return value


@inline_helper
def _add_weighted(value: Any, weights: np.ndarray, index: int, total: Any) -> Any:
    """Return `total + value * weights.flat[index]`."""
    return multiply_add(value, broadcast_like(sum_lanes(load(weights, index, 1)), value), total)


@helper
def _add_to_block(
    packed: PackedTerms,
    block: np.ndarray,
    sign_masks: np.ndarray,
    node_values: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each node's output times its weights to `sums`, which is flat (outputs, BLOCK_ROWS).

    The outputs of a group of nodes are buffered, so that each sum stays in registers for a group.
    """
    weights = packed.weights
    n_nodes, n_outputs = weights.shape
    has_missing = _has_missing(BLOCK_ROWS, packed, block)
    for first_node in range(0, n_nodes, NODE_GROUP_SIZE):
        n_remaining = n_nodes - first_node
        group_size = NODE_GROUP_SIZE if n_remaining > NODE_GROUP_SIZE else n_remaining
        for member in range(group_size):
            node = first_node + member
            signs = _unpack_signs(sign_masks, node)
            value = _multiply_by_ramps(BLOCK_ROWS, packed, node, block, has_missing, signs)
            store(node_values, member, value)
        for output in range(0, n_outputs - 1, 2):  # two outputs share each load
            total = load(sums, output, BLOCK_ROWS)
            next_total = load(sums, output + 1, BLOCK_ROWS)
            for member in range(group_size):
                index = (first_node + member) * n_outputs + output
                value = load(node_values, member, BLOCK_ROWS)
                total = _add_weighted(value, weights, index, total)
                next_total = _add_weighted(value, weights, index + 1, next_total)
            store(sums, output, total)
            store(sums, output + 1, next_total)
        if n_outputs & 1:
            total = load(sums, n_outputs - 1, BLOCK_ROWS)
            for member in range(group_size):
                index = (first_node + member + 1) * n_outputs - 1
                total = _add_weighted(load(node_values, member, BLOCK_ROWS), weights, index, total)
            store(sums, n_outputs - 1, total)


@helper
def _add_to_row(
    packed: PackedTerms, row: np.ndarray, sign_masks: np.ndarray, scores: np.ndarray
) -> None:
    """Add each node's output times its weights to one row's `scores`, rounding as in a block."""
    weights = packed.weights
    has_missing = _has_missing(1, packed, row)
    n_outputs = len(scores)
    for node in range(len(weights)):
        if not (sign_masks[node, 0] | sign_masks[node, 1]) & 1:
            continue
        sign = splat((sign_masks[node, 1] & 1) - (sign_masks[node, 0] & 1), np.float64, 1)
        value = sum_lanes(_multiply_by_ramps(1, packed, node, row, has_missing, sign))
        node_weights = weights[node]
        for k in range(n_outputs // 4 if value else 0):
            values = splat(value, np.float64, 4)
            store(scores, k, multiply_add(values, load(node_weights, k, 4), load(scores, k, 4)))
        for k in range(n_outputs & -4, n_outputs if value else 0):
            single = splat(value, np.float64, 1)
            store(scores, k, multiply_add(single, load(node_weights, k, 1), load(scores, k, 1)))


@kernel
def add_scores_by_block(
    packed_arrays: tuple[Any, ...],
    table_values: np.ndarray,
    column_offsets: np.ndarray,
    row_stride: int,
    scores: np.ndarray,
    scratch: np.ndarray,
    words: np.ndarray,
    sign_masks: np.ndarray,
) -> None:
    """Add the terms, in order, to `scores` (rows, outputs).

    `packed_arrays` is a `PackedTerms` as a plain tuple, which Numba passes in half the time. A
    value is `table_values[column_offsets[column] + row * row_stride]`. `scratch` holds BLOCK_ROWS *
    (NODE_GROUP_SIZE + outputs + columns) floats, and `words` BLOCK_ROWS * columns int32.
    `sign_masks` is (nodes, 2).
    """
    packed = PackedTerms(*packed_arrays)
    (n_rows, n_outputs) = scores.shape
    sums = scratch[NODE_GROUP_SIZE * BLOCK_ROWS :]
    block = sums[n_outputs * BLOCK_ROWS :]
    for row in range(0, n_rows, BLOCK_ROWS):
        count = BLOCK_ROWS if n_rows - row > BLOCK_ROWS else n_rows - row
        # The lanes beyond `count` keep earlier values, and their results are discarded.
        for column in range(column_offsets.size):
            first_lane = column * BLOCK_ROWS
            values = block[first_lane : first_lane + count]
            first_value = column_offsets[column] + row * row_stride
            for lane in range(count):
                store(values, lane, load(table_values, first_value + lane * row_stride, 1))
            _encode_categories(packed, column, values, words[first_lane:])
        for output in range(n_outputs):
            for lane in range(count):
                score = load(scores, (row + lane) * n_outputs + output, 1)
                store(sums, output * BLOCK_ROWS + lane, score)
        _compute_sign_masks(BLOCK_ROWS, packed, block, words, sign_masks)
        _add_to_block(packed, block, sign_masks, scratch, sums)
        for output in range(n_outputs):
            for lane in range(count):
                score = load(sums, output * BLOCK_ROWS + lane, 1)
                store(scores, (row + lane) * n_outputs + output, score)


@kernel
def add_scores_by_row(
    packed_arrays: tuple[Any, ...],
    table_values: np.ndarray,
    column_offsets: np.ndarray,
    row_stride: int,
    scores: np.ndarray,
    block: np.ndarray,
    words: np.ndarray,
    sign_masks: np.ndarray,
) -> None:
    """Add the terms to `scores` row by row, with the same result as `add_scores_by_block`.

    It is a separate kernel so that a prediction compiles only the one that it needs.
    """
    packed = PackedTerms(*packed_arrays)
    for row in range(len(scores)):
        for column in range(column_offsets.size):
            block[column] = table_values[column_offsets[column] + row * row_stride]
            _encode_categories(packed, column, block[column : column + 1], words[column:])
        _compute_sign_masks(1, packed, block, words, sign_masks)
        _add_to_row(packed, block, sign_masks, scores[row])


@kernel
def compute_probabilities(
    link: int, scale: float, offset: float, scores: np.ndarray, out: np.ndarray
) -> None:
    """Apply the inverse of `link` to `scale * scores + offset`, and write the result to `out`.

    `out` has the shape of `scores` (rows, outputs), or two columns for binary classification.
    """
    for row in range(scores.shape[0]):
        row_scores = scores[row]
        probabilities = out[row]
        if link == LOGISTIC:
            for k in range(row_scores.size):
                odds = math.exp(-abs(scale * row_scores[k] + offset))
                p_larger = 1 / (1 + odds)
                p_smaller = odds / (1 + odds)
                is_positive = scale * row_scores[k] + offset > 0
                p_positive = p_larger if is_positive else p_smaller
                p_negative = p_smaller if is_positive else p_larger
                probabilities[0 if probabilities.size > row_scores.size else k] = p_negative
                probabilities[probabilities.size - row_scores.size + k] = p_positive
            continue
        max_score = -np.inf
        total = 0.0
        for k in range(row_scores.size):
            max_score = (
                scale * row_scores[k] + offset
                if scale * row_scores[k] + offset > max_score
                else max_score
            )
        # Below -40 the sigmoid equals exp, so a shift avoids underflow and preserves the ratios.
        if link == SOFTMAX:
            shift = max_score
        elif max_score < -40:
            shift = max_score + 40
        else:
            shift = 0.0
        for k in range(row_scores.size):
            log_odds = scale * row_scores[k] + offset - shift
            probabilities[k] = (
                math.exp(log_odds) if link == SOFTMAX else 1 / (1 + math.exp(-log_odds))
            )
            total += probabilities[k]
        for k in range(row_scores.size):
            probabilities[k] /= total
