"""AdaBoost.MH's passes over all rows: class edges and weight updates.

`values` is float32 (rows, chunks, lanes), and holds weight * label. `leaves` is (nodes, 2, words):
for each node of a term, the row sets where it outputs -1 and +1. These sets partition the rows.
"""

import numpy as np

from ..jit import helper, lane_kernel
from ..vectors import count_trailing_zeros, load, select, splat, store, sum_lanes, to_bits
from .histogram import load_fixed_point

_MIN_WEIGHT = 1e-30  # keeps weights out of float32's subnormal range, where arithmetic is slow


def _sum_class_edges(
    lanes: int,
    values: np.ndarray,
    repeats: np.ndarray,
    leaves: np.ndarray,
    out: np.ndarray,
    first_word: int,
    stop_word: int,
) -> None:
    """Add each node's class edges to its row of `out`, and the total weights to the last row.

    `out` is int32 (nodes + 1, chunks * lanes).
    """
    n_chunks = values.shape[1]
    n_nodes = leaves.shape[0]
    for word in range(first_word, stop_word):
        for node in range(n_nodes):
            rows = leaves[node, 0, word] | leaves[node, 1, word]
            positive = leaves[node, 1, word]
            for chunk in range(n_chunks):
                edges = load(out, node * n_chunks + chunk, lanes)
                weights = load(out, n_nodes * n_chunks + chunk, lanes)
                bits = rows
                while bits:
                    bit = count_trailing_zeros(bits)
                    bits &= bits - 1
                    row = np.uint32(64 * word + bit)
                    multiplier = repeats[row] * (2 * (positive >> bit & 1) - 1)
                    value = load_fixed_point(lanes, values, row * n_chunks + chunk, multiplier)
                    edges += value
                    weights += abs(value)
                store(out, node * n_chunks + chunk, edges)
                store(out, n_nodes * n_chunks + chunk, weights)


def _update_weights(
    lanes: int,
    values: np.ndarray,
    leaves: np.ndarray,
    votes: np.ndarray,
    correct_multiplier: float,
    incorrect_multiplier: float,
    min_active_weight: float,
    high_weight_rows: np.ndarray,
    row_weights: np.ndarray,
    first_word: int,
    stop_word: int,
) -> None:
    """Multiply each weight by `correct_multiplier` or `incorrect_multiplier`.

    A prediction is correct if the node's output times its vote has the label's sign. `votes` is
    float32 (nodes, chunks * lanes). Writes the rows whose new total weight is at least
    `min_active_weight` to the row set `high_weight_rows`. `row_weights` is scratch for 64 rows.
    """
    n_chunks = values.shape[1]
    zero = splat(0, np.float32, lanes)
    min_weight = splat(_MIN_WEIGHT, np.float32, lanes)
    correct = splat(correct_multiplier, np.float32, lanes)
    incorrect = splat(incorrect_multiplier, np.float32, lanes)
    for word in range(first_word, stop_word):
        for row in range(64):
            row_weights[row] = 0
        for node in range(leaves.shape[0]):
            for chunk in range(n_chunks):
                is_positive_vote = load(votes, node * n_chunks + chunk, lanes) > zero
                for side in range(2):
                    positive_multiplier = select(is_positive_vote, correct, incorrect)
                    negative_multiplier = select(is_positive_vote, incorrect, correct)
                    if side == 0:
                        positive_multiplier, negative_multiplier = (
                            negative_multiplier,
                            positive_multiplier,
                        )
                    bits = leaves[node, side, word]
                    while bits:
                        bit = count_trailing_zeros(bits)
                        bits &= bits - 1
                        index = (64 * word + bit) * n_chunks + chunk
                        old_value = load(values, index, lanes)
                        new_value = old_value * select(
                            old_value > zero, positive_multiplier, negative_multiplier
                        )
                        store(
                            values, index, select(abs(new_value) < min_weight, old_value, new_value)
                        )
                        row_weights[np.uint64(bit)] += sum_lanes(abs(new_value))
        high_weight_rows[word] = to_bits(
            load(row_weights, 0, 64) >= splat(min_active_weight, np.float32, 64)
        )


sum_class_edges = lane_kernel(_sum_class_edges)
sum_class_edges_inline = helper(_sum_class_edges)
update_weights = lane_kernel(_update_weights)
update_weights_inline = helper(_update_weights)
