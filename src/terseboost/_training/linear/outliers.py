"""Detection of outliers, such as a sentinel of 999, that shrink their feature's coefficient."""

from typing import NamedTuple

import numpy as np

from ..._data.design import DesignMatrix
from ..._solver.objective import Loss

_SAMPLE_ROWS = 1000
_MIN_OUTLIER_DISTANCE = 10  # from the median, in multiples of the 5% to 95% quantile range
_MIN_VARIANCE_FRACTION = 1 / 3
_MIN_Z_SCORE = 5


class Outlier(NamedTuple):
    """The most extreme of a feature's `n_outliers` outliers."""

    feature: int
    value: float
    row: int
    n_outliers: int


def find_harmful_outliers(
    design: DesignMatrix, loss: Loss, gradient: np.ndarray, row_numbers: np.ndarray
) -> list[Outlier]:
    """Return one outlier per feature whose outliers mask a significant slope in the other rows.

    `gradient` is that of the fitted model. Columns in sparse storage are skipped.
    """
    dense = design.dense
    groups = design.groups
    partitioning = loss.partitioning
    communicator = partitioning.communicator
    column_offsets = (np.cumsum(groups.width) - groups.width)[: design.extremes.shape[1]]
    # The columns have variance 1, so outliers exceed 4 unless they are about 5% of the rows.
    candidate_groups = np.flatnonzero(np.abs(design.extremes).max(axis=0) > 4)
    sample_rows = np.unique(np.linspace(0, partitioning.n_rows - 1, _SAMPLE_ROWS).astype(int))
    local_sample = dense[
        np.ix_(partitioning.to_local_indices(sample_rows), column_offsets[candidate_groups])
    ]
    sample = np.sort(np.vstack(communicator.gather(local_sample)), axis=0)
    low, medians, high = sample[np.array([1, 10, 19]) * len(sample) // 20]
    limits = np.where(high > low, _MIN_OUTLIER_DISTANCE * (high - low), np.inf)
    max_distances = np.abs(design.extremes[:, candidate_groups] - medians).max(axis=0)
    outliers = []
    for index in np.flatnonzero(max_distances > limits):
        group = candidate_groups[index]
        column = column_offsets[group]
        max_distance = max_distances[index]
        centered = dense[:, column] - medians[index]
        distances = np.abs(centered)
        is_outlier = distances > max_distance / 10
        inlier_gradients = (centered * (distances <= limits[index]))[:, None] * gradient
        n_outliers, n_intermediate, variance_fraction, gradient_sums, variances = (
            communicator.sum_each(
                is_outlier.sum(),
                np.count_nonzero(
                    distances[is_outlier] < max_distance / 3
                ),  # nonzero for a heavy tail
                loss.row_fractions[is_outlier] @ dense[is_outlier, column] ** 2,
                inlier_gradients.sum(axis=0),
                (inlier_gradients**2).sum(axis=0),
            )
        )
        has_slope = (gradient_sums**2 > _MIN_Z_SCORE**2 * variances).any()
        if has_slope and variance_fraction >= _MIN_VARIANCE_FRACTION and not n_intermediate:
            rows = np.flatnonzero(distances > max_distance * (1 - 1e-6))[:1]
            local_extremes = [(int(row_numbers[row]), dense[row, column]) for row in rows]
            row_number, standardized_value = min(communicator.sum(local_extremes))
            outlier = Outlier(
                feature=int(groups.feature[group]),
                value=float(groups.mean[group] + standardized_value * groups.deviation[group]),
                row=row_number,
                n_outliers=int(n_outliers),
            )
            outliers.append(outlier)
    return outliers
