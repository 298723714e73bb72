"""The rows and columns that the search reads.

The sample is a function of the multiset of rows. It does not depend on row order, column order,
partitions or storage, nor on whether rows are repeated or weighted.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ..._data.dataset import Dataset
from ..._data.hashing import mix_bits
from ..._data.schema import Outputs
from ..._data.table import get_feature_values
from ..._losses.functions import make_loss_targets
from . import hyperparameters as hp

_HASH_BATCH_SIZE = 16  # columns that are converted to dense at a time
_MAX_CORRELATED_VALUE = 1e100  # keeps sums of squares finite


class Sample(NamedTuple):
    """Distinct rows in hash order, so any range of them is a random subset."""

    columns: dict[int, np.ndarray]  # by feature, in an order that depends only on their values
    targets: np.ndarray  # (outputs, rows): the weighted mean over equal rows
    weights: np.ndarray  # (outputs, rows); 0 for a missing target
    offset: np.ndarray  # (rows,)

    @property
    def n_rows(self) -> int:
        return len(self.offset)


class RowSampler:
    """Draws samples by row hash. Every worker must make the same calls."""

    def __init__(self, data: Dataset, outputs: Outputs) -> None:
        importances = _compute_importances(data)
        self._weight_factors = np.ones(data.n_rows)
        if data.partitioning.n_rows > hp.MAX_HASHED_ROWS:
            rate = hp.MAX_HASHED_ROWS / 2 / data.communicator.sum(importances.sum())
            probabilities = np.minimum(importances * np.float32(rate), 1)
            draws = data.partitioning.draw_uniform(np.random.default_rng(0))
            rows = np.flatnonzero(draws < probabilities)
            data = data.take(rows)
            self._weight_factors = 1 / probabilities[rows]
            importances = importances[rows] / probabilities[rows]
        self._data = data
        self._importances = importances
        self._offset = np.zeros(data.n_rows) if data.offset is None else data.offset
        self._targets, self._weights = _encode_targets(data, outputs, self._weight_factors)
        salts = np.arange(self.output_count)
        self._target_keys = mix_bits(self._targets + 0.0, salts).sum(axis=1)
        self._features, self._keys = self._hash_rows(self._select_features())

    @property
    def output_count(self) -> int:
        return int(self._targets.shape[1])

    def _select_features(self) -> np.ndarray:
        """Return all features, or of a wide table the dates and the most correlated others."""
        table = self._data.table
        if table.schema.n_features <= hp.MAX_COLUMNS:
            return np.arange(table.schema.n_features)
        communicator = self._data.communicator
        weights = self._weights.max(axis=1)
        targets = np.arcsinh(self._targets)  # so that no outlier dominates a correlation
        total, target_sums = communicator.sum_each(weights.sum(), weights @ targets)
        residuals = (targets - target_sums / total) * weights[:, None]
        moments = np.zeros((table.schema.n_features, 2 + self.output_count))
        for start, stop in table.iter_column_batches():
            indptr, rows, values = table.get_entries(start, stop)
            values = np.nan_to_num(values).clip(-_MAX_CORRELATED_VALUE, _MAX_CORRELATED_VALUE)
            block = sp.csr_array((values, rows, indptr), (stop - start, table.n_rows))
            moments[start:stop, 1:] = block @ np.column_stack([weights, residuals])
            block.data **= 2
            moments[start:stop, 0] = block @ weights
        moments = communicator.sum(moments)
        variances = moments[:, 0] * (1 + 1e-9) - moments[:, 1] ** 2 / total + 1e-300
        strengths = (moments[:, 2:] ** 2).sum(axis=1) / variances
        strengths[[key for key, kind in table.schema.kinds.items() if kind == "date"]] = np.inf
        return np.asarray(communicator.broadcast(np.argsort(-strengths)[: hp.MAX_COLUMNS]))

    def _hash_rows(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `features` in canonical order, and a hash of each row's values and offset.

        A column's salt is a weighted sum of its values' hashes, since its index must not matter.
        """

        def iter_column_hashes() -> Iterator[np.ndarray]:
            for start in range(0, len(features), _HASH_BATCH_SIZE):
                batch = features[start : start + _HASH_BATCH_SIZE]
                for values in get_feature_values(self._data.table, batch):
                    yield mix_bits(values + 0.0)  # the sum converts -0.0 to 0.0

        row_factors = self._data.weights * (1 + _to_uniform(self._target_keys))
        sums = np.array([_to_uniform(hashes) @ row_factors for hashes in iter_column_hashes()])
        sums, total = self._data.communicator.sum_each(sums, row_factors.sum())
        # Single precision hides the order of summation.
        salts = mix_bits((sums / total).astype(np.float32).astype(np.float64))
        keys = mix_bits(self._offset + 0.0)
        for hashes, salt in zip(iter_column_hashes(), salts, strict=True):
            keys += hashes * (salt | np.uint64(1))
        return features[np.argsort(salts, kind="stable")], mix_bits(keys)

    def draw(self, row_count: int) -> Sample:
        """Return about `row_count` distinct rows, with importance weights, on every worker."""
        communicator = self._data.communicator
        priorities = _to_uniform(mix_bits(self._keys, 1)) / self._importances
        lowest = np.concatenate(communicator.gather(np.unique(priorities)[: row_count + 1]))
        cutoff = np.append(np.unique(lowest), np.full(row_count + 1, np.inf))[row_count]
        rows = np.flatnonzero(priorities < cutoff)
        probabilities = np.minimum(cutoff * self._importances[rows], 1)

        def gather_rows(values: np.ndarray) -> np.ndarray:
            return np.concatenate(communicator.gather(values), axis=-1)

        keys = gather_rows(self._keys[rows])
        target_keys = gather_rows(self._target_keys[rows])
        sources, pieces, shares = _split_ties(
            keys, target_keys, gather_rows(self._data.weights[rows])
        )
        _, first_pieces, inverse = np.unique(pieces, return_index=True, return_inverse=True)
        first_rows = sources[first_pieces]
        values = gather_rows(get_feature_values(self._data.table.take(rows), self._features))
        row_weights = gather_rows(self._weights[rows].T / probabilities)[:, sources] * shares
        row_targets = gather_rows(self._targets[rows].T)[:, sources]
        weights = np.array([np.bincount(inverse, output) for output in row_weights])
        fractions = row_weights / np.maximum(weights, 1e-300)[:, inverse]
        return Sample(
            columns=dict(zip(self._features.tolist(), values[:, first_rows], strict=True)),
            targets=np.array([np.bincount(inverse, output) for output in row_targets * fractions]),
            weights=weights,
            offset=gather_rows(self._offset[rows])[first_rows],
        )


def _split_ties(
    keys: np.ndarray, target_keys: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return pieces of rows: each one's row index, its key for merging, and its weight fraction.

    Rows with equal values are merged, so that a duplicate never validates its original. But if
    most such rows differ in their targets, they are independent, as in a table of two categorical
    columns. Their weights are then dealt at random into a few rows that can validate each other.
    """
    _, key_indices = np.unique(keys, return_inverse=True)
    _, first_rows, inverse = np.unique(
        keys + mix_bits(target_keys), return_index=True, return_inverse=True
    )
    has_mixed_targets = np.bincount(key_indices[first_rows])[key_indices] > 1
    if np.float32(weights @ has_mixed_targets) <= np.float32(weights.sum() / 2):
        return np.arange(len(keys)), keys, np.ones(len(keys))
    counts = np.bincount(inverse, weights).astype(np.float32).round().clip(min=1).astype(np.int64)
    probabilities = np.full(hp.FOLD_COUNT, 1 / hp.FOLD_COUNT)
    shares = (np.random.default_rng(0).multinomial(counts, probabilities) / counts[:, None])[
        inverse
    ]
    rows, piece_indices = np.nonzero(shares)
    return rows, mix_bits(keys[rows] + piece_indices.astype(np.uint64)), shares[rows, piece_indices]


def _to_uniform(hashes: np.ndarray) -> np.ndarray:
    return np.asarray((hashes >> np.uint64(11)).view(np.int64) * 2.0**-53)


def _compute_importances(data: Dataset) -> np.ndarray:
    """Return each row's relative sampling rate, which is higher in a rare class."""
    strata = data.y if data.y.ndim == 1 else (data.y > 0).any(axis=1).astype(np.intp)
    stratum_count = data.communicator.max(strata.max(initial=0)) + 1
    totals = data.communicator.sum(np.bincount(strata, data.weights, stratum_count))
    fractions = (totals / totals.sum()).astype(np.float32).astype(np.float64)
    return np.asarray(fractions[strata] ** -0.5)


def _encode_targets(
    data: Dataset, outputs: Outputs, weight_factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (rows, outputs) targets and weights. Of many outputs, the most frequent are kept."""
    targets, missing_mask = make_loss_targets(data.y, outputs)
    weights = data.compute_loss_weights() * weight_factors[:, None] * ~missing_mask
    if outputs.count <= hp.MAX_OUTPUTS:
        return targets, weights
    totals = data.communicator.sum(data.weights @ (targets != 0)).astype(np.float32)
    kept = np.argsort(-totals, kind="stable")[: hp.MAX_OUTPUTS]
    return targets[:, kept], weights[:, kept]
