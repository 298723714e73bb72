"""Piecewise linear bases, as float32 arrays of shape (functions, rows)."""

from collections.abc import Sequence

import numpy as np

from . import hyperparameters as hp


def get_finite_head(values: np.ndarray) -> np.ndarray:
    """Return the first `QUANTILE_ROWS` finite values, sorted. Rows are in random order."""
    return np.sort(values[np.isfinite(values)][: hp.QUANTILE_ROWS])


def estimate_quantiles(values: np.ndarray, levels: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the distinct quantiles of the finite `values` at `levels`."""
    head = get_finite_head(values)
    if not len(head):
        return head
    return np.unique(head[(np.array(levels) * (len(head) - 1)).round().astype(np.intp)])


def build_ramps(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return a centred ramp between each two adjacent `knots`. It is 0 for a missing value."""
    ramps = np.empty((max(len(knots) - 1, 0), len(values)), np.float32)
    missing_rows = np.flatnonzero(np.isnan(values))
    present_count = max(len(values) - len(missing_rows), 1)
    halves = values / 2  # no difference of halves overflows
    for ramp, low, high in zip(ramps, knots[:-1] / 2, knots[1:] / 2, strict=True):
        ramp[:] = (halves.clip(low, high) - low) / max(high - low, 1e-300)
    ramps[:, missing_rows] = 0
    ramps -= ramps.sum(axis=1, keepdims=True) / present_count
    ramps[:, missing_rows] = 0
    return ramps


def build_main_effect(values: np.ndarray) -> np.ndarray:
    """Return the pilot model's basis for a numeric column: ramps, and a missing indicator."""
    ramps = build_ramps(values, estimate_quantiles(values, hp.KNOT_QUANTILES))
    is_missing = np.isnan(values)
    if not is_missing.any():
        return ramps
    return np.vstack([ramps, is_missing], dtype=np.float32)


def build_trend(values: np.ndarray) -> np.ndarray:
    """Return one ramp over all but the extreme values."""
    return build_ramps(values, estimate_quantiles(values, (0.002, 0.998)))


def build_interactions(left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
    """Return bases for what terms can fit without a derived feature: products of ramps."""
    bases = []
    for levels in (0.002, 0.998), (0.01, 0.3, 0.7, 0.99):
        left_ramps = build_ramps(left, estimate_quantiles(left, levels))
        right_ramps = build_ramps(right, estimate_quantiles(right, levels))
        bases.append(4 * (left_ramps[:, None] * right_ramps).reshape(-1, len(left)))
    return bases


def build_indicators(codes: np.ndarray, count: int) -> np.ndarray:
    """Return an indicator for each of the codes in range(count)."""
    return np.asarray(codes == np.arange(count)[:, None], np.float32)


def assign_quantile_bins(values: np.ndarray) -> np.ndarray:
    """Return bin indices up to `SCREENING_BINS`, the bin of missing values, for (columns, rows)."""
    head = np.sort(values[:, : hp.QUANTILE_ROWS // 2], axis=1)  # NaN sorts last
    present_counts = (~np.isnan(head)).sum(axis=1, keepdims=True)
    indices = present_counts * np.arange(1, hp.SCREENING_BINS) // hp.SCREENING_BINS
    bins = np.isnan(values) * np.uint8(hp.SCREENING_BINS)
    for thresholds in np.take_along_axis(head, indices, axis=1).T:
        bins += values > thresholds[:, None]
    return np.asarray(bins)
