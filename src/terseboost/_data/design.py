"""Builds the scaled design matrix of a linear model from a table."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy

from .._communicator import Communicator
from .._kernels.data.scaling import (
    accumulate_dense_moments,
    compute_max_abs_values,
    compute_sparse_moments,
    rescale_dense,
    rescale_sparse,
)
from .dataset import Dataset
from .schema import Schema
from .table import SparseTable, Table, get_feature_values

_CHUNK_ELEMENTS = 1 << 16


class FeatureGroups(NamedTuple):
    """The group of design columns of each feature, and its scaling.

    A numeric feature x becomes (x - origin) / deviation. Missing values are imputed with the mean
    and get an indicator column. A categorical is one-hot encoded, with missing as one more level.
    """

    feature: np.ndarray
    width: np.ndarray
    mean: np.ndarray
    origin: np.ndarray  # the mean, or 0 to keep a column sparse
    deviation: np.ndarray  # for a categorical: the square root of its summed column variances


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    schema: Schema
    dense: np.ndarray  # (n_rows, n_dense_columns); sparse columns are indexed after these
    sparse: Any  # CSC
    groups: FeatureGroups
    standardized: bool
    # Per categorical feature: the codes (NaN last) and their weight fractions.
    levels: dict[int, tuple[np.ndarray, np.ndarray]]
    extremes: np.ndarray  # (2, n_dense_groups): minimum and maximum scaled value

    def get_indicator_value(self, deviation: Any) -> Any:
        """Return the value of a missing-value indicator: 1 on the penalized scale."""
        return np.ones_like(deviation) if self.standardized else 1 / deviation


def make_design(data: Dataset, standardized: bool) -> DesignMatrix:
    """Scale and encode the features of `data` as dense and sparse design columns."""
    table = data.table
    communicator = data.communicator
    schema = data.table.schema
    row_fractions = data.weights / communicator.sum(data.weights.sum())
    is_numeric = np.ones(schema.n_features, bool)
    is_numeric[list(schema.categories)] = False
    # A mostly nonzero column is stored dense and centered: its mean can far exceed its deviation.
    is_dense = is_numeric.copy()
    if isinstance(table, SparseTable):
        nonzero_counts = communicator.sum(np.diff(table.values.indptr).astype(np.int64))
        is_dense &= nonzero_counts > data.partitioning.n_rows / 2
    dense, dense_groups, extremes = _make_dense_columns(
        table, np.flatnonzero(is_dense), row_fractions, standardized, communicator
    )
    blocks = []
    groups = [dense_groups]
    levels = {}
    for feature in schema.categories:
        block, block_groups, levels[feature] = _make_one_hot_columns(
            table, feature, row_fractions, communicator
        )
        blocks.append(block)
        groups.append(block_groups)
    if isinstance(table, SparseTable):
        block, block_groups = _make_sparse_columns(
            table, np.flatnonzero(is_numeric & ~is_dense), row_fractions, standardized, communicator
        )
        blocks.append(block)
        groups.append(block_groups)
    if len(blocks) != 1:
        blocks = [
            scipy.sparse.hstack([scipy.sparse.csc_array((table.n_rows, 0)), *blocks], format="csc")
        ]
    return DesignMatrix(
        schema=schema,
        dense=dense,
        sparse=blocks[0],
        groups=FeatureGroups(*map(np.concatenate, zip(*groups, strict=True))),
        standardized=standardized,
        levels=levels,
        extremes=extremes,
    )


def make_infinity_error(schema: Schema, feature: int) -> ValueError:
    return ValueError(
        f"Column {schema.get_name(feature)!r} holds infinity, "
        "which a linear model does not support. "
        "Clip it, or mark it as missing with NaN."
    )


def _require_finite(schema: Schema, features: np.ndarray, statistic: np.ndarray) -> None:
    if not np.isfinite(statistic).all():
        raise make_infinity_error(schema, features[np.isfinite(statistic).argmin()])


def _get_indicator_order(has_missing: np.ndarray) -> np.ndarray:
    """Return the permutation that moves each appended indicator column next to its feature."""
    source_features = np.concatenate([np.arange(len(has_missing)), np.flatnonzero(has_missing)])
    return np.argsort(source_features, kind="stable")


def _make_dense_columns(
    table: Table,
    features: np.ndarray,
    row_fractions: np.ndarray,
    standardized: bool,
    communicator: Communicator,
) -> tuple[np.ndarray, FeatureGroups, np.ndarray]:
    """Return the centered and scaled columns of `features`, their groups and their extrema."""
    values = np.empty((table.n_rows, len(features)))
    source, columns = table.select_features(features) if len(features) else (table, features)
    chunk_rows = max(64, _CHUNK_ELEMENTS // max(1, len(features)))
    low, high = np.full((2, len(features)), np.nan)
    for start in range(0, table.n_rows if len(features) else 0, chunk_rows):
        chunk = values[start : start + chunk_rows]
        source.copy_rows(columns, start, chunk)
        low = np.fmin(low, np.fmin.reduce(chunk))
        high = np.fmax(high, np.fmax.reduce(chunk))
    low, high = (
        np.where(np.isnan(bound), 0, bound)
        for bound in (-communicator.max(-low), communicator.max(high))
    )
    _require_finite(table.schema, features, np.fmax(-low, high))
    # The moments are computed on values mapped to [-1, 1], so that squares cannot overflow.
    midpoint = low / 2 + high / 2
    half_range = high / 2 - low / 2
    half_range = np.where(half_range > 1e-300, half_range, 1.0)

    moments = np.zeros((3, len(features)))
    accumulate_dense_moments(values, row_fractions, midpoint, 1 / half_range, moments)
    moments = communicator.sum(moments)
    has_missing = moments[0] > 0
    mean, mean_square = moments[1:] / np.maximum(1 - moments[0], 1e-12)
    is_nonconstant = mean_square - mean**2 > 1e-15 * mean_square
    deviation = np.sqrt(np.where(is_nonconstant, mean_square - mean**2, 1.0))
    indicators = np.isnan(values[:, has_missing])
    rescale_dense(values, mean, is_nonconstant / deviation)
    mean = midpoint + mean * half_range
    deviation = deviation * half_range
    if has_missing.any():
        indicators = indicators / (1.0 if standardized else deviation[has_missing])
        values = np.take(np.hstack([values, indicators]), _get_indicator_order(has_missing), axis=1)
    extremes = np.array([low, high]) / deviation - mean / deviation
    groups = FeatureGroups(
        feature=features, width=1 + has_missing, mean=mean, origin=mean, deviation=deviation
    )
    return values, groups, extremes


def _make_sparse_columns(
    table: SparseTable,
    features: np.ndarray,
    row_fractions: np.ndarray,
    standardized: bool,
    communicator: Communicator,
) -> tuple[Any, FeatureGroups]:
    """Return the scaled, uncentered CSC columns of `features`, and their groups."""
    source = table.values if len(features) == table.schema.n_features else table.values[:, features]
    has_entries = communicator.max(np.diff(source.indptr)) > 0
    features = features[has_entries]
    indptr = np.append(source.indptr[:-1][has_entries], source.indptr[-1])
    values = source.data.astype(np.float64)
    rows = np.require(source.indices, np.int32, ["C", "W"])
    indptr64 = indptr.astype(np.int64)
    max_abs = np.empty(len(features))
    moments = np.empty((3, len(features)))
    compute_max_abs_values(indptr64, values, max_abs)
    max_abs = communicator.max(max_abs)
    _require_finite(table.schema, features, max_abs)
    is_nonconstant = max_abs > 1e-300
    compute_sparse_moments(
        indptr64, rows, values, row_fractions, is_nonconstant / np.maximum(max_abs, 1e-300), moments
    )
    missing_fractions, *sums = communicator.sum(moments)
    mean, mean_square = sums / np.maximum(1 - missing_fractions, 1e-12)
    deviation = np.sqrt(np.where(mean_square > mean**2, mean_square - mean**2, 1.0))
    rescale_sparse(indptr64, values, mean, deviation)
    mean = mean * max_abs
    deviation = np.where(is_nonconstant, deviation * max_abs, 1.0)
    shape = table.n_rows, len(features)
    matrix = scipy.sparse.csc_array((values, rows, indptr), shape=shape)
    has_missing = missing_fractions > 0
    if has_missing.any():
        indicators = scipy.sparse.csc_array((np.isnan(source.data), rows, indptr), shape=shape)[
            :, has_missing
        ]
        indicators.eliminate_zeros()
        scales = np.ones(has_missing.sum()) if standardized else 1 / deviation[has_missing]
        indicators = indicators @ scipy.sparse.diags_array(scales)
        matrix = scipy.sparse.hstack([matrix, indicators], format="csc")[
            :, _get_indicator_order(has_missing)
        ]
    groups = FeatureGroups(
        feature=features,
        width=1 + has_missing,
        mean=mean,
        origin=np.zeros_like(mean),
        deviation=deviation,
    )
    return matrix, groups


def _make_one_hot_columns(
    table: Table, feature: int, row_fractions: np.ndarray, communicator: Communicator
) -> tuple[Any, FeatureGroups, tuple[np.ndarray, np.ndarray]]:
    """Return the one-hot CSC columns of `feature`, its group, and (codes, weight fractions)."""
    codes = get_feature_values(table, [feature])[0]
    n_codes = len(table.schema.categories[feature])
    codes = np.where(np.isnan(codes), n_codes, codes).astype(np.int32)
    level_fractions = communicator.sum(np.bincount(codes, row_fractions, n_codes + 1))
    is_present = level_fractions > 0
    column_indices = (np.cumsum(is_present, dtype=np.int32) - 1)[codes]
    n_columns = is_present.sum()
    deviation = 1.0
    if n_columns > 1:
        deviation = np.sqrt(max(1 - float(level_fractions @ level_fractions), 0.0)) or 1.0
    values = np.full(table.n_rows, 1 / deviation)
    indptr = np.arange(table.n_rows + 1, dtype=np.int32)
    matrix = scipy.sparse.csr_array(
        (values, column_indices, indptr), shape=(table.n_rows, n_columns)
    ).tocsc()
    groups = FeatureGroups(
        feature=np.array([feature]),
        width=np.array([n_columns]),
        mean=np.zeros(1),
        origin=np.zeros(1),
        deviation=np.array([deviation]),
    )
    level_codes = np.append(np.arange(n_codes), np.nan)[is_present]
    return matrix, groups, (level_codes, level_fractions[is_present])
