"""Reducing an effect with many ranges to the few that a short table can show."""

import functools
from collections.abc import Callable

import numpy as np

_NEGLIGIBLE_VARIANCE_SHARE = 0.001  # of the effect's own variance


def _merge_neighbours(
    count: int,
    compute_error: Callable[[int, int], float],
    n_groups: int,
    tolerance: float = -np.inf,
) -> list[range]:
    """Merge `count` items into `n_groups` runs, each time where the error grows least.

    Merging goes on while it adds less than `tolerance`.
    `compute_error(start, stop)` is the squared error of showing those items as one.
    """
    get_error = functools.cache(compute_error)

    def compute_cost(index: int) -> float:
        start, middle, stop = bounds[index : index + 3]
        return get_error(start, stop) - get_error(start, middle) - get_error(middle, stop)

    bounds = list(range(count + 1))
    costs = [compute_cost(index) for index in range(count - 1)]
    while len(bounds) > n_groups + 1 or min(costs, default=np.inf) < tolerance:
        merged = costs.index(min(costs))
        del bounds[merged + 1], costs[merged]
        for index in range(max(merged - 1, 0), min(merged + 1, len(costs))):
            costs[index] = compute_cost(index)
    return list(map(range, bounds[:-1], bounds[1:]))


def merge_intervals(
    positions: np.ndarray, values: np.ndarray, weights: np.ndarray, n_groups: int
) -> list[range]:
    """Group adjacent intervals so that a straight line between each group's ends fits them.

    `positions` (intervals, 2) and `values` (intervals, 2, outputs) are those of their two ends.
    """
    positions = positions / (np.abs(positions).max() or 1)
    values = values / (np.abs(values).max() or 1)

    def compute_error(start: int, stop: int) -> float:
        offsets = positions[start:stop] - positions[start, 0]
        fractions = offsets / (offsets[-1, 1] or 1)
        line = values[start, 0] + fractions[..., None] * (values[stop - 1, 1] - values[start, 0])
        return float(weights[start:stop] @ np.square(values[start:stop] - line).sum(axis=(1, 2)))

    mean = np.average(values.mean(axis=1), axis=0, weights=weights)
    variance = float(weights @ np.square(values - mean).sum(axis=(1, 2)))
    tolerance = _NEGLIGIBLE_VARIANCE_SHARE * variance
    return _merge_neighbours(len(weights), compute_error, n_groups, tolerance)


def merge_category_groups(values: np.ndarray, weights: np.ndarray, n_groups: int) -> list[range]:
    """Group adjacent rows of `values` (items, outputs) so that each group's mean fits them."""
    values = values / (np.abs(values).max() or 1)

    def compute_error(start: int, stop: int) -> float:
        mean = np.average(values[start:stop], axis=0, weights=weights[start:stop])
        return float(weights[start:stop] @ np.square(values[start:stop] - mean).sum(axis=1))

    return _merge_neighbours(len(weights), compute_error, n_groups)


def select_points(values: np.ndarray, count: int, is_numeric: bool) -> list[int]:
    """Return the `count` rows of the grid `values` that best show it, in their order.

    Along a numeric axis, those are the ends and the rows that their neighbours predict worst.
    """
    if not is_numeric:
        return sorted(np.argsort(-np.abs(values).sum(axis=1), kind="stable")[:count].tolist())
    rows = list(range(len(values)))
    while len(rows) > count:
        positions = np.array(rows)
        kept = values[rows]
        spans = positions[2:] - positions[:-2]
        fractions = (positions[1:-1] - positions[:-2]) / spans
        line = kept[:-2] + fractions[:, None] * (kept[2:] - kept[:-2])
        del rows[1 + int((np.abs(kept[1:-1] - line).sum(axis=1) * spans).argmin())]
    return rows
