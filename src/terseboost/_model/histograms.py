"""Computing the ranges and histograms of `TrainingStatistics` from a table."""

from collections.abc import Set
from typing import Any

import numpy as np
import scipy  # loads scipy.sparse, a slow import, on first use

from .._communicator import SINGLE_PROCESS, Communicator
from .._data.schema import Schema
from .._data.table import SparseTable, Table, get_feature_values
from .._data.thresholds import choose_threshold
from .statistics import Histogram, TrainingStatistics, ValueRange

# Sampling noise adds about (bins - 1) / rows to a population stability index, so few rows get
# few bins.
_MAX_INTERVALS = 10
_MIN_ROWS_PER_INTERVAL = 100
_MIN_CATEGORY_SHARE = 0.02
_MIN_ROWS_PER_CATEGORY = 50
# A model that reads more features gets coarse statistics, which would otherwise dominate its fit.
MAX_DETAILED_FEATURES = 256
_BLOCK_ELEMENTS = 1 << 18
_NO_VALUES = np.zeros(0)


def compute_feature_statistics(
    table: Table, sample: Table, features: Set[int], communicator: Communicator = SINGLE_PROCESS
) -> TrainingStatistics:
    """Return the ranges of `features` in `table`, and the histograms of the inputs in `sample`."""
    inputs = sorted(feature for feature in features if feature < table.schema.n_inputs)
    schema = table.schema
    row_count = communicator.sum(sample.n_rows)
    histograms: dict[int, Histogram] = {}
    if len(inputs) > MAX_DETAILED_FEATURES:
        special_inputs = schema.kinds.keys() | schema.code_features.keys()
        plain_inputs = [feature for feature in inputs if feature not in special_inputs]
        for batch in split_features(plain_inputs, row_count):
            parts = communicator.gather(_get_sparse_columns(sample, batch))
            matrix = scipy.sparse.vstack(parts, format="csc")
            histograms |= dict(zip(batch, _split_at_means(matrix), strict=True))
    for batch in split_features(sorted(inputs - histograms.keys()), row_count):
        columns = np.hstack(communicator.gather(get_input_values(sample, batch)[0]))
        for feature, values in zip(batch, columns, strict=True):
            histograms[feature] = _build_input_histogram(values, schema, feature)
    histograms = {feature: histograms[feature] for feature in inputs}
    ranges = _compute_ranges(table, features, communicator)
    return TrainingStatistics(ranges=ranges, histograms=histograms, score_histograms=())


def split_features(features: list[int], n_rows: int) -> list[list[int]]:
    """Split `features` into batches that are small enough to convert to a dense array."""
    batch_size = max(1, 4 * _BLOCK_ELEMENTS // n_rows)
    return [features[start : start + batch_size] for start in range(0, len(features), batch_size)]


def _get_sparse_columns(table: Table, features: list[int]) -> Any:
    if isinstance(table, SparseTable):
        return table.values[:, features]
    return scipy.sparse.csc_array(get_feature_values(table, features).T)


def _split_at_means(matrix: Any) -> list[Histogram]:
    """Return a histogram of two intervals for each column of a CSC `matrix`, without sorting."""
    row_count, column_count = matrix.shape
    values = matrix.data
    entry_counts = np.diff(matrix.indptr)
    columns = np.arange(column_count).repeat(entry_counts)
    zero_counts = row_count - entry_counts

    def count_entries(mask: np.ndarray) -> np.ndarray:
        return np.bincount(columns[mask], minlength=column_count)

    is_finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        sums = np.bincount(columns[is_finite], values[is_finite], column_count)
        means = sums / (count_entries(is_finite) + zero_counts)
    # Rounding removes the dependence on the order of the rows.
    edges = np.nan_to_num([float(f"{mean:.6g}") for mean in means.tolist()])
    n_below = count_entries(values < edges[columns]) + zero_counts * (edges > 0)
    n_missing = count_entries(np.isnan(values))
    counts = np.column_stack([n_below, row_count - n_below - n_missing, n_missing])
    return [
        Histogram(edge, _NO_VALUES, row) for edge, row in zip(edges[:, None], counts, strict=True)
    ]


def build_score_histograms(
    scores: np.ndarray, communicator: Communicator = SINGLE_PROCESS
) -> tuple[Histogram, ...]:
    """Return a histogram of each column of all workers' `scores`."""
    return tuple(map(_build_numeric_histogram, np.vstack(communicator.gather(scores)).T))


def get_input_values(table: Table, features: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return `get_feature_values` with the special values put back, and a mask of those."""
    values = get_feature_values(table, features)
    is_special = np.zeros(values.shape, bool)
    for feature, code_feature in table.schema.code_features.items():
        if feature in features:
            index = features.index(feature)
            [codes] = get_feature_values(table, [code_feature])
            is_special[index] = ~np.isnan(codes)
            special_values = _get_special_values(table.schema, feature)
            values[index, is_special[index]] = special_values[codes[is_special[index]].astype(int)]
    return values, is_special


def _get_special_values(schema: Schema, feature: int) -> np.ndarray:
    if feature not in schema.code_features:
        return _NO_VALUES
    return np.array(schema.categories[schema.code_features[feature]], np.float64)


def _build_input_histogram(values: np.ndarray, schema: Schema, feature: int) -> Histogram:
    """Return the histogram of the input `feature`, whose `values` are numbers or codes."""
    if schema.get_kind(feature) == "date":  # dates move on in time, so only presence is compared
        return Histogram(_NO_VALUES, _NO_VALUES, count_rows(values, _NO_VALUES, _NO_VALUES))
    if feature not in schema.categories:
        return _build_numeric_histogram(values, np.sort(_get_special_values(schema, feature)))
    counts = np.bincount(values[~np.isnan(values)].astype(np.intp))
    min_count = max(_MIN_ROWS_PER_CATEGORY, _MIN_CATEGORY_SHARE * len(values))
    codes = np.flatnonzero(counts >= min_count).astype(np.float64)
    return Histogram(_NO_VALUES, codes, count_rows(values, _NO_VALUES, codes))


def _build_numeric_histogram(values: np.ndarray, codes: np.ndarray = _NO_VALUES) -> Histogram:
    """Return a histogram whose edges are near quantiles, and lie between distinct `values`."""
    values = np.sort(values)  # sorted values are also faster to count
    ordered = values[np.isfinite(values)]
    if len(codes):
        ordered = ordered[~np.isin(ordered, codes)]
    n_intervals = min(max(len(ordered) // _MIN_ROWS_PER_INTERVAL, 2), _MAX_INTERVALS)
    # The indices at which the value changes. Scores that differ by rounding error are one value.
    steps = 1 + np.flatnonzero(ordered[1:] / 2 - ordered[:-1] / 2 > 1e-12 * np.abs(ordered[1:]))
    edges = _NO_VALUES
    if len(steps):
        ranks = np.arange(1, n_intervals) * len(ordered) / n_intervals
        nearest_steps = steps[np.searchsorted((steps[1:] + steps[:-1]) / 2, ranks)]
        bounds = [
            ordered[step - 1 : step + 1].tolist() for step in sorted(set(nearest_steps.tolist()))
        ]
        edges = np.array([choose_threshold(low, high) for low, high in bounds])
    return Histogram(edges, codes, count_rows(values, edges, codes))


def count_rows(values: np.ndarray, edges: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return `Histogram.counts` for `values`."""
    bins = edges.searchsorted(values, "right")
    if len(codes):
        is_code = np.isin(values, codes)
        bins[is_code] = len(edges) + 1 + codes.searchsorted(values[is_code])
    n_bins = len(edges) + len(codes) + 2
    bins[np.isnan(values)] = n_bins - 1
    return np.bincount(bins, minlength=n_bins)


def _compute_ranges(
    table: Table, used_features: Set[int], communicator: Communicator
) -> dict[int, ValueRange]:
    features = sorted(used_features - table.schema.categories.keys())
    maxima = communicator.max(_compute_range_maxima(table, np.array(features, np.intp)))
    return {
        feature: ValueRange(-negated_minimum + 0.0, maximum + 0.0, is_whole=has_fraction < 1)
        for feature, (negated_minimum, maximum, has_fraction) in zip(
            features, maxima.T.tolist(), strict=True
        )
        if maximum > -np.inf
    }


def _compute_range_maxima(table: Table, features: np.ndarray) -> np.ndarray:
    """Return each feature's negated minimum, its maximum, and 1 if a value is fractional.

    A maximum combines all three across blocks and workers. They ignore non-finite values.
    """
    maxima = np.full((3, len(features)), -np.inf)
    if isinstance(table, SparseTable):
        for start, stop in table.iter_column_batches():
            batch = slice(*features.searchsorted([start, stop]))
            maxima[:, batch] = _compute_sparse_range_maxima(table.values[:, features[batch]])
        return maxima
    block_size = max(16, _BLOCK_ELEMENTS // (len(features) + 1))
    for start in range(0, table.n_rows, block_size):
        values = table.get_block(features, start, min(start + block_size, table.n_rows))
        values[np.isinf(values)] = np.nan
        block_maxima = [
            -np.fmin.reduce(values, axis=1),
            np.fmax.reduce(values, axis=1),
            (np.floor(values) < values).any(axis=1),
        ]
        maxima = np.fmax(maxima, block_maxima)
    return maxima


def _compute_sparse_range_maxima(matrix: Any) -> np.ndarray:
    """Return the result of `_compute_range_maxima` for the columns of a CSC `matrix`."""
    n_entries = np.diff(matrix.indptr)
    maxima = np.tile(np.where(n_entries < matrix.shape[0], 0, -np.inf), (3, 1))
    values = np.where(np.isinf(matrix.data), np.nan, matrix.data.astype(np.float64))
    is_stored = n_entries > 0
    for row, operand in zip(maxima, (-values, values, np.floor(values) < values), strict=True):
        stored_maxima = np.fmax.reduceat(operand, matrix.indptr[:-1][is_stored])
        row[is_stored] = np.fmax(row[is_stored], stored_maxima)
    return maxima
