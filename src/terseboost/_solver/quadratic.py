"""Constants and functions shared by the quadratic models of the loss.

A model's `minimize` takes and returns a *point*: (columns + 1, outputs), the weights followed by
the intercept. Its `relative_tolerance` is the fraction of the optimality violation that may remain
after a step.
"""

import numpy as np

from .objective import Penalty

# Approximate costs, in nanoseconds. Only their ratios matter: they balance a step's phases.
STEP_OVERHEAD = 200_000
COST_PER_ELEMENT = 1.5
COST_PER_GRAM_PRODUCT = 0.02
COST_PER_DESCENT_PRODUCT = 0.2

FLOAT32_ERROR = 1e-6  # the relative error of a long float32 sum
DEFAULT_RELATIVE_TOLERANCE = 0.03


def compute_curvature_bound(
    penalty: Penalty, squares: np.ndarray, sums: np.ndarray, sum_hessians: np.ndarray
) -> np.ndarray:
    """Return a flat diagonal that bounds each group's block of the centered Gram matrix.

    `squares` and `sums` (columns, outputs) are the hessian-weighted sums of x² and x.
    """
    centered = squares - sums**2 / sum_hessians
    if penalty.max_width > 1:
        is_partition = np.repeat(penalty.is_partition, penalty.widths)[:, None]
        overlap = np.repeat(penalty.overlap, penalty.widths)[:, None]
        centered = np.where(is_partition, squares, centered * overlap)
    return np.maximum(centered, 1e-12 * (squares + sum_hessians)).ravel()
