"""The position of a threshold among bins that hold only held-out rows."""

import numpy as np

from .._data.bins import Bins
from .._kernels.data.layout import FEATURE, HAS_MISSING, N_BINS


def _find_next_true(mask: np.ndarray) -> np.ndarray:
    """Return the index of the first true element at or after each index, or the last index."""
    indices = np.where(mask, np.arange(len(mask)), len(mask) - 1)
    return np.minimum.accumulate(indices[::-1])[::-1]


def compute_cut_shifts(bins: Bins, is_occupied: np.ndarray) -> np.ndarray:
    """Return what to add to a cut at each bin, to move it midway between the occupied bins.

    Both arrays have an element for each bin of each column, its missing-value bin included.
    """
    counts = bins.columns[:, N_BINS] + bins.columns[:, HAS_MISSING]
    indices = np.arange(counts.sum())
    starts = np.repeat(np.cumsum(counts) - counts, counts)
    stops = starts + np.repeat(bins.columns[:, N_BINS], counts)
    bin_indices = np.repeat(bins.bin_start[bins.columns[:, FEATURE]], counts) + indices - starts
    lower_bounds = bins.lower_bounds.take(bin_indices, mode="clip")
    previous = np.maximum.accumulate(np.where(is_occupied, indices, -1))
    following = _find_next_true(is_occupied)
    is_gap = ~is_occupied & (previous >= starts) & (following < stops) & is_occupied[following]
    gap_lows = bins.previous_bin_max.take(bin_indices[previous] + 1, mode="clip")
    with np.errstate(invalid="ignore"):
        is_below_midpoint = lower_bounds < gap_lows / 2 + lower_bounds[following] / 2
    return np.asarray(_find_next_true(~(is_gap & is_below_midpoint)) - indices)
