"""Detection of duplicated rows, as in an oversampled table.

Equal rows need not be duplicates: in a table of a few binary features they are independent samples.
So only rows that are unlikely to repeat at random are evidence. docs/algorithms.md gives the test.
"""

from typing import NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._data.hashing import hash_rows, mix_bits
from .._data.partitioning import Partitioning
from .._data.schema import Schema
from .._data.table import DenseTable, Table, get_feature_values

_SAMPLE_ROWS = 2048
_MIN_SAMPLE_ROWS_PER_STRATUM = 8
_SCREENING_COLUMNS = 8  # hashed first; if the rows differ in these, the rest are not read
_MAX_COLUMNS = 256  # used to estimate the probability of a random repeat

_MAX_EXPECTED_REPEATS = 0.5  # a row is rare if its expected number of repeats is below this
_MIN_EXCESS_RATIO = 3.0  # of the observed to the expected number of repeated rare rows
_MIN_REPEATED_ROWS = 3  # distinct rows
_MIN_DUPLICATE_FRACTION = 0.02  # of a stratum; fewer duplicates do not bias validation
MIN_DISTINCT_ROWS = 30  # a table with fewer simply enumerates its possible rows
_COMMON_ROW_RATIO = 4.0  # a row is common if it exceeds this multiple of the median repeat count
_DOMINANT_VALUE_FREQUENCY = 0.6  # a more frequent value, such as a dummy's 0, makes no row rare


class StratifiedSample:
    """A sample of the rows of each stratum that is independent of the partitioning."""

    def __init__(
        self, partitioning: Partitioning, strata: np.ndarray, stratum_sizes: np.ndarray
    ) -> None:
        self.communicator = partitioning.communicator
        rows_per_stratum = max(_SAMPLE_ROWS / len(stratum_sizes), _MIN_SAMPLE_ROWS_PER_STRATUM)
        probabilities = np.minimum(rows_per_stratum / np.maximum(stratum_sizes, 1), 1.0)
        uniform_draws = partitioning.draw_uniform(np.random.default_rng(0))
        self.rows = np.flatnonzero(uniform_draws < probabilities[strata])
        global_indices = self.communicator.gather(partitioning.to_global_indices(self.rows))
        self._order = np.argsort(np.concatenate(global_indices))
        self.strata = self.gather_values(strata[self.rows])
        self.weights = 1 / probabilities[self.strata]

    def gather_values(self, local_values: np.ndarray) -> np.ndarray:
        """Gather one value per sampled row from all workers, in global row order."""
        return np.asarray(np.concatenate(self.communicator.gather(local_values))[self._order])

    def count_equal_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return, for each sampled row, the number of rows on all workers that have its key."""
        sample_keys, inverse = np.unique(self.gather_values(keys[self.rows]), return_inverse=True)
        may_match = np.zeros(1 << 16, bool)  # a prefilter that avoids most binary searches
        may_match[sample_keys.astype(np.uint16)] = True
        keys = keys[may_match[keys.astype(np.uint16)]]
        indices = np.minimum(np.searchsorted(sample_keys, keys), len(sample_keys) - 1)
        counts = np.bincount(indices[sample_keys[indices] == keys], minlength=len(sample_keys))
        return np.asarray(self.communicator.sum(counts)[inverse])


class Duplicates(NamedTuple):
    keys: np.ndarray  # equal for rows that must share a fold
    duplication_factors: np.ndarray  # by stratum: mean number of rows per distinct row


def hash_targets(y: np.ndarray) -> np.ndarray:
    """Return a hash of each row of `Dataset.y`, which can be added to a hash of its features."""
    y = y[:, None] if y.ndim == 1 else y
    return mix_bits(hash_rows(DenseTable(Schema(y.shape[1]), y), np.arange(y.shape[1])))


def find_duplicates(
    data: Dataset, sample: StratifiedSample, stratum_sizes: np.ndarray
) -> Duplicates | None:
    """Find duplicated rows. Return None unless rows repeat more often than expected at random."""
    table = data.table
    features = np.arange(table.schema.n_features)
    y_keys = hash_targets(data.y)
    screening_stride = -(-len(features) // _SCREENING_COLUMNS)
    for stride in sorted({screening_stride, 1}, reverse=True):
        x_keys = hash_rows(table, features[::stride])
        keys = x_keys + y_keys
        n_equal = sample.count_equal_keys(keys)
        surplus_rows = sample.weights * (1 - 1 / n_equal)
        if not _has_many_duplicates(sample.strata, surplus_rows, stratum_sizes).any():
            return None

    # From here on, arrays have one entry per distinct row of the sample.
    distinct_keys, first_indices, inverse = np.unique(
        sample.gather_values(keys[sample.rows]), return_index=True, return_inverse=True
    )
    weights = np.bincount(inverse, sample.weights / n_equal)
    strata = sample.strata[first_indices]
    if weights.sum() < MIN_DISTINCT_ROWS:
        return None
    n_equal = n_equal[first_indices]
    sample_x_keys = sample.gather_values(x_keys[sample.rows])[first_indices]
    n_same_x = sample.count_equal_keys(x_keys)[first_indices]
    n_same_y = sample.count_equal_keys(y_keys)[first_indices]
    columns = _gather_sample_values(table, sample)[first_indices].T
    repeats_if_independent = _estimate_repeats(columns, sample_x_keys, weights)
    # Rows with equal features and different targets show how often the features repeat at random.
    target_odds = (n_same_y - n_equal) / (stratum_sizes.sum() - n_same_y + 1)
    n_other_y = n_same_x - n_equal
    expected_repeats = np.where(n_other_y > 0, n_other_y * target_odds, repeats_if_independent)
    is_rare = expected_repeats < _MAX_EXPECTED_REPEATS
    is_repeated = is_rare & (n_equal > 1)

    def sum_by_stratum(values: np.ndarray) -> np.ndarray:
        return np.bincount(strata, values, len(stratum_sizes))

    is_rare_if_independent = repeats_if_independent < _MAX_EXPECTED_REPEATS
    random_repeats = np.where(is_rare, expected_repeats, target_odds * is_rare_if_independent) / 2
    n_observed = sum_by_stratum(weights * is_repeated)
    n_expected = sum_by_stratum(weights * random_repeats)
    is_duplicated = n_observed > _MIN_EXCESS_RATIO * n_expected
    is_duplicated &= sum_by_stratum(is_repeated) >= _MIN_REPEATED_ROWS
    if not is_duplicated.any():
        return None
    max_repeats = _COMMON_ROW_RATIO * max(
        np.median(n_equal[is_repeated & (strata == stratum)])
        for stratum in np.flatnonzero(is_duplicated)
    )
    rare_weights = weights * (is_rare & (n_equal <= max_repeats))
    surplus_rows = rare_weights * (n_equal - 1)
    if not (is_duplicated & _has_many_duplicates(strata, surplus_rows, stratum_sizes)).any():
        return None
    n_rare_rows = sum_by_stratum(rare_weights * n_equal) + 1e-300
    duplication_factors = n_rare_rows / (sum_by_stratum(rare_weights) + 1e-300)

    # Separating rows with equal features by target would make validation pessimistic. They share
    # a fold, unless they are so common that every fold must contain them.
    is_common = n_same_x > max_repeats
    global_indices = data.partitioning.to_global_indices(np.arange(data.n_rows, dtype=np.int64))
    unique_keys = mix_bits(global_indices + 1)
    common_keys = distinct_keys[is_common & (rare_weights == 0)]
    keys = np.where(np.isin(keys, common_keys), unique_keys, keys)
    keys = np.where(np.isin(x_keys, sample_x_keys[is_common]), keys, x_keys)
    return Duplicates(keys=keys, duplication_factors=duplication_factors)


def _has_many_duplicates(
    strata: np.ndarray, surplus_rows: np.ndarray, stratum_sizes: np.ndarray
) -> np.ndarray:
    """Return, by stratum, whether the surplus rows exceed `_MIN_DUPLICATE_FRACTION` of it."""
    n_surplus = np.bincount(strata, surplus_rows, len(stratum_sizes))
    return np.asarray(n_surplus > _MIN_DUPLICATE_FRACTION * stratum_sizes)


def _gather_sample_values(table: Table, sample: StratifiedSample) -> np.ndarray:
    """Return the sample as (rows, columns), limited to the `_MAX_COLUMNS` densest columns."""
    subtable = table.take(sample.rows)
    features = np.arange(table.schema.n_features)
    if len(features) > _MAX_COLUMNS:
        n_nonzero = np.concatenate(
            [
                np.diff(subtable.get_entries(start, stop).start)
                for start, stop in subtable.iter_column_batches()
            ]
        )
        features = np.argsort(-sample.communicator.sum(n_nonzero), kind="stable")[:_MAX_COLUMNS]
    return sample.gather_values(get_feature_values(subtable, features).T)


def _estimate_repeats(columns: np.ndarray, x_keys: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Estimate how many distinct rows share each row's features if columns are independent."""
    total_weight = weights.sum()
    x_indices = np.unique(x_keys, return_inverse=True)[1]
    same_x_weights = np.bincount(x_indices, weights)[x_indices]
    expected_repeats = np.full(len(weights), total_weight)
    for column in columns:
        values, value_indices = np.unique(column, return_inverse=True)
        value_weights = np.bincount(value_indices, weights)[value_indices]
        other_weights = np.maximum(total_weight - same_x_weights, 1e-9)
        frequencies = (value_weights - same_x_weights) / other_weights
        # On a grid, such as the integers, a value recurs even if no other sampled row has it.
        steps = np.diff(values[np.isfinite(values)] / 4)
        grid_frequency = steps.min() / (steps.sum() + steps.min()) if steps.any() else 0
        min_frequencies = np.minimum(grid_frequency, value_weights / total_weight)
        frequencies = np.maximum(frequencies, min_frequencies)
        expected_repeats *= np.where(frequencies > _DOMINANT_VALUE_FREQUENCY, 1.0, frequencies)
    return expected_repeats
