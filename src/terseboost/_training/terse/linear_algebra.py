"""Matrix products of term values, which are float32 (terms, rows).

Large products are split into blocks for the threads. The blocks depend on the shapes alone,
because BLAS rounds differently for another split.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._threads import Threads

_DEFAULT_SAMPLE_ROWS = 6000
_GRAM_BLOCK_ROWS = 1024
_GRAM_BATCH_BLOCKS = 4  # computed together; each takes the memory of one Gram matrix
_BLOCK_ELEMENTS = 1 << 20
_MAX_BLOCKS = 8
_GOLDEN_RATIO = 0.6180339887


class Gram(NamedTuple):
    """The hessian-weighted Gram matrix of centred term values, with the ridge on its diagonal."""

    matrix: np.ndarray
    means: np.ndarray
    sum_hessians: float

    def take(self, indices: np.ndarray) -> "Gram":
        return Gram(self.matrix[np.ix_(indices, indices)], self.means[indices], self.sum_hessians)


def _split_axis(values: np.ndarray, axis: int) -> list[slice]:
    count = min(2 * (values.size // _BLOCK_ELEMENTS) or 1, _MAX_BLOCKS)
    size = values.shape[axis]
    return [slice(size * index // count, size * (index + 1) // count) for index in range(count)]


def compute_scores(
    values: np.ndarray, weights: np.ndarray, intercept: np.ndarray, threads: Threads
) -> np.ndarray:
    """Return `weights.T @ values + intercept`, as (outputs, rows)."""
    scores = np.empty((len(intercept), values.shape[1]), "f4")
    transposed_weights = weights.T.astype("f4")
    threads.map(
        lambda block: np.matmul(transposed_weights, values[:, block], out=scores[:, block]),
        _split_axis(values, 1),
        values.size,
    )
    scores += intercept[:, None].astype(np.float32)
    return scores


def compute_term_sums(values: np.ndarray, row_values: np.ndarray, threads: Threads) -> np.ndarray:
    """Return `values @ row_values.T`: (terms, outputs) for `row_values` of (outputs, rows)."""
    blocks = _split_axis(values, 0)
    return np.concatenate(
        threads.map(lambda block: values[block] @ row_values.T, blocks, values.size)
    )


@lru_cache(maxsize=4)
def _get_uniform_sequence(count: int) -> np.ndarray:
    """Return low-discrepancy draws from [0, 1)."""
    sequence = np.arange(count) * _GOLDEN_RATIO
    return np.asarray(sequence - np.floor(sequence), np.float32)


def compute_gram(
    values: np.ndarray,
    hessian: np.ndarray,
    ridge: float,
    threads: Threads,
    sample_rows: int = 0,
    term_sums: np.ndarray | None = None,
) -> Gram:
    """Return the Gram matrix, estimated from about `sample_rows` rows drawn by their hessians.

    `term_sums` is `values @ hessian`, if it is known.
    """
    sum_hessians = float(hessian.sum(dtype=float)) + 1e-20
    if term_sums is None:
        term_sums = compute_term_sums(values, hessian, threads)
    means = term_sums / np.float32(sum_hessians)
    sample_rows = sample_rows or _DEFAULT_SAMPLE_ROWS + 5 * len(values)
    rows = None
    weights = hessian
    if len(hessian) > 1.5 * sample_rows:
        probabilities = np.minimum(hessian * (sample_rows / sum_hessians), 1)
        rows = np.flatnonzero(_get_uniform_sequence(len(hessian)) < probabilities)
        weights = hessian[rows] / probabilities[rows]
    root_weights = np.sqrt(weights)

    def multiply_block(start: int) -> np.ndarray:
        span = slice(start, start + _GRAM_BLOCK_ROWS)
        block = values[:, span].copy() if rows is None else values.take(rows[span], axis=1)
        block -= means[:, None]
        block *= root_weights[span]
        return np.asarray(block @ block.T)

    products = np.zeros((len(values), len(values)), np.float32)
    starts = range(0, len(weights), _GRAM_BLOCK_ROWS)
    for index in range(0, len(starts), _GRAM_BATCH_BLOCKS):
        batch = starts[index : index + _GRAM_BATCH_BLOCKS]
        operations = len(batch) * _GRAM_BLOCK_ROWS * products.size / 32
        for block_product in threads.map(multiply_block, batch, operations):
            products += block_product
    matrix = products.astype(float)
    # Inflating the diagonal outweighs single-precision rounding, so the matrix stays definite.
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + 2e-5) + ridge)
    return Gram(matrix, means.astype(float), sum_hessians)
