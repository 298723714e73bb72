"""Tables whose weights count independent rows, such as events and non-events by age band.

A fold that held out whole rows of such a table would hold out every event of a band. So the rows
behind each count are spread over the folds. Other weights, such as exposures, survey weights and
the multiplicities of an oversampled table, describe one observation, which stays in one fold.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from .._data.dataset import Dataset
from .._data.hashing import hash_rows, mix_bits
from .._data.table import get_feature_values
from .duplicates import MIN_DISTINCT_ROWS, StratifiedSample, hash_targets

_MAX_COUNT = 2.0**53  # a larger float is an integer whatever it was meant to be
_MIN_EXPECTED_COLLISIONS = 5  # a sample of independent rows then has none with probability 0.007
_MAX_COLLISION_RATIO = 0.05  # of observed to expected collisions
_MIN_MIXED_WEIGHT_FRACTION = 0.05
_MIN_GRID_FRACTION = 0.5
_MAX_REPEATED_ROWS = 2**17  # a larger total is split into weighted shards instead
_SHARD_MULTIPLE = 10  # so that 2, 5 or 10 folds get equal numbers of shards
_MAX_SHARDS_PER_ROW = 200
_TARGET_SHARD_COUNT = 2**15
_SHARD_RNG_STREAM = 1 << 23


class SplitCounts(NamedTuple):
    data: Dataset
    source_rows: np.ndarray  # the row of the count table behind each row of `data`
    fold_positions: np.ndarray | None  # in [0, 1); None if each row is one observation


def is_count_table(data: Dataset, weights_are_exposures: bool) -> bool:
    """Return whether `data` has one row for each distinct (x, y), with its count as the weight.

    Independent rows that share x would often share y too: a collision. Aggregation leaves none.
    A few rows are no evidence of that, but are counts if they enumerate a grid of feature values.
    """
    communicator = data.communicator
    weights = data.weights
    if not 1 < communicator.max(weights.max(initial=0)) < _MAX_COUNT:
        return False
    if communicator.any((weights != np.floor(weights)).any()):
        return False
    row_count = data.partitioning.n_rows
    features = np.arange(data.table.schema.n_features)
    sample = StratifiedSample(
        data.partitioning, np.zeros(data.n_rows, np.intp), np.array([row_count])
    )
    x_keys = hash_rows(data.table, features)
    y_keys = hash_targets(data.y)
    same_x_counts = sample.count_equal_keys(x_keys) - 1
    same_y_counts = sample.count_equal_keys(y_keys) - 1
    # Both rows of a pair count it.
    collisions = (sample.count_equal_keys(x_keys + y_keys) - 1).sum() / 2
    expected_collisions = same_x_counts @ same_y_counts / max(row_count - 1, 1) / 2
    if collisions > _MAX_COLLISION_RATIO * expected_collisions:
        return False
    sample_weights = sample.gather_values(weights[sample.rows])
    mixed_fraction = np.average(same_x_counts > 0, weights=sample_weights)
    if row_count < MIN_DISTINCT_ROWS:
        if expected_collisions > 0 and mixed_fraction >= 0.5:
            return True
        if weights_are_exposures:
            return False
        columns = sample.gather_values(get_feature_values(data.table, features).T).T
        log_grid_size = sum(np.log(len(np.unique(column))) for column in columns)
        distinct_x_count = np.sum(1 / (same_x_counts + 1))
        return bool(np.log(distinct_x_count / _MIN_GRID_FRACTION) >= log_grid_size)
    # Weights that depend on y alone are class weights, here on a table without duplicates.
    same_weight_counts = sample.count_equal_keys(y_keys + mix_bits(weights)) - 1
    return bool(
        expected_collisions >= _MIN_EXPECTED_COLLISIONS
        and mixed_fraction >= _MIN_MIXED_WEIGHT_FRACTION
        and (same_weight_counts < same_y_counts).any()
    )


def split_counts(data: Dataset, seed: int) -> SplitCounts:
    """Return a count table as repeated rows or, if those are too many, as weighted shards.

    Shard sizes are multinomial. So a fold that takes the same shards of every row has the counts
    that it would have if each repeated row were assigned to a fold at random.
    """
    if data.communicator.sum(data.weights.sum()) <= _MAX_REPEATED_ROWS:
        source_rows = np.arange(data.n_rows).repeat(data.weights.astype(np.intp))
        repeated = replace(data.take(source_rows), weights=np.ones(len(source_rows)))
        return SplitCounts(data=repeated, source_rows=source_rows, fold_positions=None)
    shard_count = _TARGET_SHARD_COUNT // data.partitioning.n_rows
    shard_count -= shard_count % _SHARD_MULTIPLE
    shard_count = min(max(shard_count, _SHARD_MULTIPLE), _MAX_SHARDS_PER_ROW)
    rng = np.random.default_rng([seed, _SHARD_RNG_STREAM])
    shard_sizes = np.empty((data.n_rows, shard_count))
    remaining = data.weights.copy()
    for shard in range(shard_count - 1):
        # Inverse transform sampling, so that the draws do not depend on the partitioning.
        quantiles = 1 - data.partitioning.draw_uniform(rng)
        shard_sizes[:, shard] = binom.ppf(quantiles, remaining, 1 / (shard_count - shard))
        remaining -= shard_sizes[:, shard]
    shard_sizes[:, -1] = remaining
    source_rows, shards = np.nonzero(shard_sizes)
    return SplitCounts(
        data=replace(data.take(source_rows), weights=shard_sizes[source_rows, shards]),
        source_rows=source_rows,
        fold_positions=(shards + 0.5) / shard_count,
    )
