"""Weighted means, quantile groups and the Lorenz curve, which the metrics of all tasks use."""

from typing import Any

import numpy as np

Metrics = dict[str, Any]


def compute_mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(values, weights=weights))


def divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def compute_quantiles(values: np.ndarray, levels: Any, weights: np.ndarray) -> Any:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def split_by_quantile(keys: np.ndarray, weights: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """Return row masks of up to `n_groups` groups of equal weight, from the lowest `keys` up.

    Rows with equal keys share a group.
    """
    edges = compute_quantiles(keys, np.arange(1, n_groups) / n_groups, weights)
    group_indices = np.searchsorted(edges, keys)
    return [group_indices == group_index for group_index in np.unique(group_indices)]


def compute_decile_means(
    keys: np.ndarray, weights: np.ndarray, **columns: np.ndarray
) -> list[Metrics]:
    """Return a record for each decile of `keys`: its share of the weight and the column means."""
    return [
        {"share": float(weights[rows].sum() / weights.sum())}
        | {name: compute_mean(column[rows], weights[rows]) for name, column in columns.items()}
        for rows in split_by_quantile(keys, weights, 10)
    ]


def compute_lorenz_curve(
    predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return cumulative shares of (the weight, the actual total), by rising prediction."""
    ranks = np.unique(predicted, return_inverse=True)[1]  # tied predictions form one segment
    cumulative_weights = np.append(0, np.bincount(ranks, weights).cumsum())
    cumulative_totals = np.append(0, np.bincount(ranks, weights * actual).cumsum())
    return cumulative_weights / cumulative_weights[-1], cumulative_totals / cumulative_totals[-1]


def compute_gini(predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray) -> float:
    """Return twice the area between the diagonal and the Lorenz curve."""
    weight_shares, total_shares = compute_lorenz_curve(predicted, actual, weights)
    return float(1 - 2 * np.trapezoid(total_shares, weight_shares))


def compute_lift(predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray) -> float:
    """Return the mean of `actual` in the top decile of `predicted`, over its overall mean."""
    weight_shares, total_shares = compute_lorenz_curve(predicted, actual, weights)
    return float(10 * (1 - np.interp(0.9, weight_shares, total_shares)))
