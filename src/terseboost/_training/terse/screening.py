"""Screening out high-cardinality categorical columns without signal, such as names.

Among hundreds of small categories some look useful by accident, and boosting would list them.
"""

from dataclasses import replace

import numpy as np

from ..._kernels.terse.binned_data import DENSE_ROW, KIND, N_BINS, NOMINAL
from . import hyperparameters as hp
from .boosting import BoostingRun, FitContext
from .subsampling import TrainingSubsample


def _has_signal(
    codes: np.ndarray, gradients: np.ndarray, sample_weight: np.ndarray, repeats: np.ndarray
) -> bool:
    """Test whether gradients correlate within categories, overall or in any one category.

    Each row stands for `repeats` independent observations.
    """
    gradients = gradients - sample_weight * (gradients.sum() / sample_weight.sum())
    sums, squares, fourth_powers = (
        np.bincount(codes, repeats * (gradients / repeats) ** power) for power in (1, 2, 4)
    )
    deviation = np.sqrt(2 * np.abs(squares**2 - fourth_powers).sum())
    if (sums**2 - squares).sum() > hp.SCREENING_Z_SCORE * deviation + 1e-9 * squares.sum():
        return True
    expected_squares = np.bincount(codes, sample_weight**2 / repeats)
    expected_squares *= squares.sum() / expected_squares.sum()
    critical_value = 2 * np.log(len(sums)) + hp.SCREENING_Z_SCORE**2
    return bool((sums**2 > critical_value * np.maximum(squares, expected_squares)).any())


def screen_columns(context: FitContext, subsample: TrainingSubsample) -> np.ndarray:
    """Return the columns to search. A screened one must explain the residuals of the others."""
    fields = subsample.rows.binned_data.columns
    binned = subsample.rows.binned_rows
    keep_mask = (fields[:, KIND] != NOMINAL) | (fields[:, N_BINS] <= hp.MAX_UNSCREENED_CATEGORIES)
    keep_mask |= fields[:, DENSE_ROW] < 0
    if keep_mask.all():
        return np.arange(len(fields))
    run = BoostingRun(context, 0, subsample, subsample.sample_weight)
    if keep_mask.any():
        run.advance_to(hp.SCREENING_ITERATIONS, np.flatnonzero(keep_mask))
    derivatives = context.objective.compute_derivatives(
        run.scores, subsample.targets, subsample.loss_weights
    )
    gradients = derivatives.gradients[:, : binned.n_rows].astype(float)
    sample_weight = subsample.sample_weight[: binned.n_rows].astype(float)
    # Equal rows are duplicates, unless the other columns have too few values to tell rows apart.
    others = replace(binned, dense=binned.dense[keep_mask[: len(binned.dense)]])
    distinct_count = len(np.unique(others.hash_rows(np.random.default_rng(0))))
    are_independent = 2 * distinct_count < binned.n_rows
    repeats = np.maximum(sample_weight * are_independent, 1)
    for column in np.flatnonzero(~keep_mask):
        codes = binned.dense[fields[column, DENSE_ROW]]
        keep_mask[column] = any(
            _has_signal(codes, output_gradients, sample_weight, repeats)
            for output_gradients in gradients
        )
    return np.flatnonzero(keep_mask)
