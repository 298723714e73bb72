"""Cross-validation of a candidate on the pilot model's residuals."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import hyperparameters as hp
from .basis import build_indicators
from .pilot import Derivatives, PilotModel

_BATCH_SIZE = 10  # candidates that share a pass over the pilot's basis
_ROW_OPERATIONS = 200  # approximately, for one candidate and output


class Evidence(NamedTuple):
    """How well a candidate predicts the residuals of held-out rows."""

    gain: float  # decrease of the loss, to second order
    z_score: float  # of the covariance between predictions and residuals
    log_likelihood: float  # the gain in units of the noise variance


def assign_row_folds(row_count: int) -> np.ndarray:
    return np.arange(row_count) % hp.FOLD_COUNT


def summarize_predictions(
    derivatives: Sequence[Derivatives], predictions: Sequence[np.ndarray]
) -> Evidence:
    """Return the evidence of held-out score changes, given as one array for each output."""
    row_products = np.zeros(len(predictions[0]))
    curvature = 0.0
    noise = 0.0
    total_hessian = 0.0
    for (_, residuals, hessians), changes in zip(derivatives, predictions, strict=True):
        row_products += residuals * changes
        curvature += float(hessians @ changes**2)
        noise += float(residuals @ residuals)
        total_hessian += float(hessians.sum())
    covariance = float(row_products.sum())
    # The step length is free, since the ridge penalty was not tuned for this candidate.
    step = min(max(covariance, 0) / (curvature + 1e-300), hp.MAX_STEP_LENGTH)
    gain = step * covariance - step**2 * curvature / 2
    return Evidence(
        gain=gain,
        z_score=covariance / math.sqrt(row_products @ row_products + 1e-300),
        log_likelihood=gain * total_hessian / (noise + 1e-300),
    )


def validate_bases(
    pilot: PilotModel, bases: Sequence[np.ndarray], folds: Sequence[np.ndarray]
) -> list[Evidence]:
    """Cross-validate each of `bases` as an addition to the pilot, with its own fold indices."""
    batches = [slice(start, start + _BATCH_SIZE) for start in range(0, len(bases), _BATCH_SIZE)]
    results = pilot.threads.map(
        lambda batch: _validate_batch(pilot, bases[batch], folds[batch]),
        batches,
        _ROW_OPERATIONS * len(bases[_BATCH_SIZE:]) * pilot.n_rows * len(pilot.outputs),
    )
    return list(itertools.chain(*results))


def _validate_batch(
    pilot: PilotModel, bases: Sequence[np.ndarray], folds: Sequence[np.ndarray]
) -> list[Evidence]:
    boundaries = np.cumsum([len(basis) for basis in bases])[:-1]
    stacked = np.vstack(bases)
    fold_masks = [build_indicators(fold_indices, hp.FOLD_COUNT) for fold_indices in folds]
    predictions: list[list[np.ndarray]] = [[] for _ in bases]
    for output in pilot.outputs:
        _, residuals, hessians = output.derivatives
        ridge = hp.CANDIDATE_RIDGE_ROWS * output.row_hessian
        for index, basis in enumerate(np.split(output.project_out(stacked), boundaries)):
            masks = fold_masks[index]
            grams = ((masks * hessians)[:, None] * basis @ basis.T).astype(np.float64)
            sums = masks * residuals @ basis.T
            training_grams = grams.sum(axis=0) - grams + ridge * np.eye(len(basis))
            coefficients = np.linalg.solve(training_grams, (sums.sum(axis=0) - sums)[..., None])
            fold_predictions = coefficients[..., 0].astype(np.float32) @ basis
            predictions[index].append((fold_predictions * masks).sum(axis=0))
    all_evidence = [summarize_predictions(pilot.derivatives, changes) for changes in predictions]
    return [
        evidence._replace(log_likelihood=evidence.log_likelihood * pilot.residual_fraction)
        for evidence in all_evidence
    ]


def validate_categories(pilot: PilotModel, codes: np.ndarray) -> Evidence:
    """Validate a constant for each code as an addition to the pilot, by leaving one row out."""
    predictions = []
    for output in pilot.outputs:
        _, residuals, hessians = output.derivatives
        ridge = hp.CATEGORY_RIDGE_ROWS * output.row_hessian
        sums = np.bincount(codes, residuals)[codes] - residuals
        predictions.append(sums / (np.bincount(codes, hessians)[codes] - hessians + ridge))
    return summarize_predictions(pilot.derivatives, predictions)


def is_significant(
    evidence: Evidence, min_gain: float, candidate_count: int, margin: float
) -> bool:
    """Return whether a gain is large enough, and beyond chance for the best of many candidates."""
    return (
        evidence.gain > min_gain
        and evidence.z_score > hp.MIN_Z_SCORE
        and evidence.log_likelihood > math.log(candidate_count) + margin
    )
