"""Exact weighted quantiles of values that may be distributed over workers."""

import numpy as np

from .._communicator import Communicator
from .._data.dataset import Dataset


def compute_weighted_quantile(
    values: np.ndarray, weights: np.ndarray, level: float, communicator: Communicator
) -> float:
    """Return the smallest value whose cumulative weight fraction is at least `level`.

    Each round, every worker proposes up to 33 candidates, which narrow the search interval.
    """
    order = np.argsort(values)
    values = values[order]
    cumulative_weights = np.append(0, np.cumsum(weights[order]))
    target_weight = communicator.sum(cumulative_weights[-1]) * level
    start = 0
    stop = len(values)
    while True:
        local_candidates = values[np.linspace(start, stop - 1, 33 * (stop > start)).astype(int)]
        candidates = communicator.combine(np.unique(local_candidates), np.union1d)
        reaches_target = (
            communicator.sum(cumulative_weights[np.searchsorted(values, candidates, side="right")])
            >= target_weight
        )
        low = candidates[~reaches_target].max(initial=-np.inf)
        high = candidates[reaches_target].min()
        start = np.searchsorted(values, low, "right")
        stop = np.searchsorted(values, high, "right")
        if not communicator.any(stop > start and values[start] < high):
            return float(high)


def estimate_robust_deviation(data: Dataset) -> float:
    """Estimate the scale of y as 1.48 * MAD, or the mean absolute deviation if the MAD is 0."""
    deviations = []
    communicator = data.communicator
    for column in data.y.T:
        values = column[~np.isnan(column)]
        weights = data.weights[~np.isnan(column)]
        distances = np.abs(values - compute_weighted_quantile(values, weights, 0.5, communicator))
        weighted_sum, total_weight = communicator.sum_each(distances @ weights, weights.sum())
        median = compute_weighted_quantile(distances, weights, 0.5, communicator)
        deviations.append(1.48 * median or weighted_sum / total_weight)
    return float(np.median(deviations) or 1.0)
