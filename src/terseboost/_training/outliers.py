"""Clipping regression targets that lie far beyond all others, where no feature explains them."""

from dataclasses import replace

import numpy as np
from scipy.special import bdtrc

from .._communicator import Communicator
from .._data.dataset import Dataset
from .._data.table import get_feature_values

# The inlier range covers all but the most extreme rows on each side.
_EXTREME_ROW_COUNT = 3
_ROWS_PER_EXTREME_ROW = 20_000  # larger tables have more extreme rows
_MIN_ROWS = 50
_MAX_OUTLIER_FRACTION = 0.01
_MAX_OUTLIERS = 200
_GAP_RANGES = 10
_MIN_EXPLAINED_ROWS = 3  # no term may single out fewer
_OUTLIER_RANGES = 2  # an outlier is this many inlier ranges beyond that range
_LOG_LINK_OUTLIER_RANGES = 10  # targets under a log link have long tails by design
# A condition explains outliers if they are this fraction of its rows, at this significance level.
_MIN_PRECISION = 0.25
_SIGNIFICANCE_LEVEL = 0.01
_BLOCK_ELEMENTS = 1 << 22


def find_inlier_range(
    y: np.ndarray, weights: np.ndarray, communicator: Communicator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each output's low and high end. Both are NaN if the rows are too few or too tied."""
    total_weight = communicator.sum(weights.sum())
    rank = _EXTREME_ROW_COUNT + int(total_weight // _ROWS_PER_EXTREME_ROW)
    tail_size = max(rank, min(int(_MAX_OUTLIER_FRACTION * total_weight), _MAX_OUTLIERS))
    local_tails = []
    for values in np.nan_to_num(np.vstack([-y.T, y.T]), nan=-np.inf):
        is_long = len(values) > tail_size
        top = np.argpartition(values, -tail_size)[-tail_size:] if is_long else slice(None)
        local_tails.append(np.array([values[top], weights[top]]))
    tails = []  # the value at each rank, for the negated outputs and then the outputs
    for parts in zip(*communicator.gather(local_tails), strict=True):
        values, tail_weights = np.hstack(parts)
        order = np.argsort(-values)[:tail_size]
        indices = np.cumsum(tail_weights[order]).searchsorted(np.arange(1, tail_size + 1))
        tails.append(values[order[indices.clip(max=len(order) - 1)]])
    extremes = []
    for tail, opposite_tail in zip(tails, np.roll(tails, y.shape[1], axis=0), strict=True):
        # A larger group, such as a repeated placeholder, is extreme if a wide gap sets it apart.
        widths = tail[1:] + opposite_tail[-1]
        gaps = np.flatnonzero((widths > 0) & (-np.diff(tail) > _GAP_RANGES * widths))
        extremes.append(tail[max(rank - 1, gaps.max(initial=-1) + 1)])
    low, high = np.reshape(extremes, (2, -1)) * [[-1], [1]]
    has_range = (high > low) & (total_weight >= _MIN_ROWS)
    return np.where(has_range, low, np.nan), np.where(has_range, high, np.nan)


def find_outlier_bounds(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return each output's lower and upper bound for an identity link; infinite for none."""
    low, high = find_inlier_range(data.y, data.weights, data.communicator)
    margin = _OUTLIER_RANGES * (high - low)
    return np.fmax(low - margin, -np.inf), np.fmin(high + margin, np.inf)


def _clip_values(data: Dataset) -> np.ndarray:
    """A long tail is cut at the outlier bounds. A value far beyond even those tells nothing."""
    low, high = find_inlier_range(data.y, data.weights, data.communicator)
    excess = data.y - data.y.clip(np.fmax(low, -np.inf), np.fmin(high, np.inf))
    margin = _OUTLIER_RANGES * (high - low)
    clipped = np.where(
        excess > margin, high + margin, np.where(excess < -margin, low - margin, data.y)
    )
    is_far = np.abs(excess) > _GAP_RANGES * (high - low)
    return np.where(is_far, np.where(excess > 0, high, low), clipped)


def _clip_rates(data: Dataset, multipliers: np.ndarray | float) -> np.ndarray:
    """A high rate on a small exposure is ordinary, so its amount must be an outlier as well."""
    is_outlier = np.ones(data.y.shape, bool)
    for values in data.y * multipliers * data.weights[:, None], data.y:
        low, high = find_inlier_range(values, data.weights, data.communicator)
        is_outlier &= values > high + _LOG_LINK_OUTLIER_RANGES * (high - low)
    return np.where(is_outlier, high, data.y)


def _find_explained_rows(data: Dataset, is_outlier: np.ndarray) -> np.ndarray:
    """Return the local outlier rows that one condition on one feature sets apart with others.

    The conditions tried are `x >= v`, `x <= v` and `x == v`, for each outlier's own value v.
    """
    communicator = data.communicator
    rows = np.flatnonzero(is_outlier)
    counts = communicator.gather(len(rows))
    repeats = (
        np.round(data.weights).astype(np.int64) if data.has_counts else data.get_repeat_counts()
    )
    outlier_count, row_count = communicator.sum_each(repeats[rows].sum(), repeats.sum())
    if outlier_count < _MIN_EXPLAINED_ROWS:
        return rows[:0]
    feature_count = data.table.schema.n_features
    level = _SIGNIFICANCE_LEVEL / (3 * feature_count * outlier_count)
    is_explained = np.zeros(sum(counts), bool)
    block_size = 1 + _BLOCK_ELEMENTS // data.partitioning.n_rows
    for start in range(0, feature_count, block_size):
        features = np.arange(start, min(start + block_size, feature_count))
        values = get_feature_values(data.table, features)
        outlier_values = np.hstack(communicator.gather(values[:, rows]))
        # (conditions, all rows or outliers only, features, outliers)
        sizes = np.zeros((3, 2, *outlier_values.shape), np.int64)
        for index, column in enumerate(outlier_values.T[:, :, None]):
            is_equal = (values == column) | (np.isnan(values) & np.isnan(column))
            for condition, mask in enumerate([values >= column, values <= column, is_equal]):
                sizes[condition, :, :, index] = mask @ repeats, mask[:, rows] @ repeats[rows]
        region_sizes, hits = communicator.sum(sizes).swapaxes(0, 1)
        # The outlier that defines a region is in it by construction, and is no evidence.
        p_values = bdtrc(np.maximum(hits - 2, 0), outlier_count - 1, region_sizes / row_count)
        is_evidence = (
            (hits >= _MIN_EXPLAINED_ROWS)
            & (hits >= _MIN_PRECISION * region_sizes)
            & (p_values < level)
        )
        for condition, feature, index in np.argwhere(is_evidence):
            compare = (np.greater_equal, np.less_equal, np.equal)[condition]
            is_explained |= compare(outlier_values[feature], outlier_values[feature, index])
            is_explained[index] = True
    first = sum(counts[: communicator.rank])
    return np.asarray(rows[is_explained[first : first + len(rows)]])


def clip_outliers(data: Dataset, has_log_link: bool, name: str | None = "y") -> Dataset:
    """Return the rows with unexplained outliers clipped. Warn about them, unless `name` is None."""
    communicator = data.communicator
    offset = 0.0 if data.offset is None else data.offset[:, None]
    if has_log_link:
        residuals = replace(data, y=data.y / np.exp(offset))
        clipped_residuals = _clip_rates(residuals, np.exp(offset))
        clipped = clipped_residuals * np.exp(offset)
    else:
        residuals = replace(data, y=data.y - offset)
        clipped_residuals = _clip_values(residuals)
        clipped = clipped_residuals + offset
    clipped = np.where(clipped_residuals == residuals.y, data.y, clipped)
    for output in range(data.y.shape[1]):
        y = data.y[:, output]
        for is_outlier in y > clipped[:, output], y < clipped[:, output]:
            if communicator.any(is_outlier.any()):
                explained_rows = _find_explained_rows(data, is_outlier)
                clipped[explained_rows, output] = y[explained_rows]
    excess = np.nan_to_num(data.y - clipped)
    count, removed, total = communicator.sum_each(
        np.count_nonzero(excess),
        data.weights @ np.abs(excess).sum(axis=1),
        data.weights @ np.abs(np.nan_to_num(data.y)).sum(axis=1),
    )
    if not count:
        return data
    if name is not None:
        largest = communicator.max(np.abs(data.y[excess != 0]).max(initial=0))
        advice = "" if has_log_link else ' For a long tail, try loss="gamma" or "tweedie".'
        communicator.warn(
            f"{count} value(s) of {name} lie far beyond all others (up to {largest:.6g} in size), "
            "and no feature explains them. They were clipped, which leaves out "
            f"{100 * removed / total:.3g}% of the total of |{name}|. Check them.{advice}",
            UserWarning,
        )
    return replace(data, y=clipped)
