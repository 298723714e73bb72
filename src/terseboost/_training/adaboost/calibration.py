"""Calibration of AdaBoost.MH's scores to probabilities."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._data.dataset import Dataset
from ..._data.schema import Outputs
from ..._data.targets import to_label_signs
from ..._model.link import Link
from ..._model.model import Model
from ..._model.terms import Term
from .booster import compute_initial_weights

_MAX_TERM_LOG_ODDS = 10.0  # reached only by a term that is perfect on the training rows
# The range of scales that validation searches.
_MIN_SCALE = 0.01
_MAX_SCALE = 3.0
_LOG_SCALE_STEP = 0.15  # of the grid on which the search brackets the minimum


class Calibration(NamedTuple):
    """log_odds = scale * (score + shift)"""

    scale: float
    shift: np.ndarray | float = 0.0


def make_link(outputs: Outputs, scale: float) -> Link:
    if outputs.task != "multiclass":
        return Link("logistic", scale)
    # A positive label starts with K - 1 times a negative one's weight, which inflates its odds.
    return Link("one_vs_rest", scale, -float(np.log(outputs.count - 1)))


def compute_label_intercepts(data: Dataset, outputs: Outputs) -> np.ndarray:
    """Return multilabel intercepts that undo the initial weights' bias to the rarer sign."""
    if outputs.task != "multilabel":
        return np.zeros(outputs.count)
    weights = compute_initial_weights(data.y)
    local_sums = [
        [data.weights @ (weights * mask), data.weights @ mask] for mask in (data.y > 0, data.y < 0)
    ]
    sums = data.communicator.sum(np.array(local_sums))
    # The 1e-9 avoids 0 / 0 for a sign that no row has.
    positive_weight, negative_weight = (sums[:, 0] + 1e-9) / (sums[:, 1] + 1e-9)
    return np.asarray(np.log(negative_weight / positive_weight) / 2)


def _sum_label_weights(positive_fractions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the total `weights` of the positive and of the negative labels: (2, outputs)."""
    positive = (weights * positive_fractions).sum(axis=0)
    return np.array([positive, weights.sum(axis=0) - positive])


def _compute_log_odds(label_weights: np.ndarray) -> np.ndarray:
    positive, negative = label_weights
    return np.asarray(np.log((positive + 0.5) / (negative + 0.5)))  # finite for an empty class


def compute_prior_scores(data: Dataset, outputs: Outputs) -> np.ndarray:
    """Return the constant scores that predict the class frequencies at the theoretical scale, 2."""
    signs = to_label_signs(data.y, outputs.count)
    local_weights = _sum_label_weights(signs > 0, data.compute_loss_weights() * np.abs(signs))
    label_weights = data.communicator.sum(local_weights)
    return (_compute_log_odds(label_weights) - make_link(outputs, 2).offset) / 2


def estimate_overfit_rate(outputs: Outputs, n_rows: float) -> float:
    """Estimate the overfitting per round of a multiclass task, as n_classes / (2 * n_rows)."""
    return outputs.count / n_rows / 2 if outputs.task == "multiclass" else 0.0


def estimate_scales(
    terms: Sequence[Term], n_outputs: int, learning_rate: float, overfit_rate: float
) -> np.ndarray:
    """Estimate the log odds per unit of score after 0, 1, 2... terms, without validation rows.

    The scale is 2 in theory, but training margins exceed test margins as terms are added. The
    constants minimise validation log loss over many data sets (see docs/algorithms.md).
    """
    term_variances = np.minimum([term.importance**2 / n_outputs for term in terms], 0.5)
    variances = (
        np.cumsum([0.0, *term_variances]) / min(learning_rate, 1.0) / (1.15 * n_outputs**0.36)
    )
    variances *= (1 + overfit_rate * learning_rate * np.arange(len(variances))) ** 0.3
    max_weights = np.maximum.accumulate([1e-9, *(abs(term.weights.item(0)) for term in terms)])
    return np.minimum(2 / (1 + variances**2) ** 0.4, _MAX_TERM_LOG_ODDS / max_weights)


def compute_staged_scales(model: Model, learning_rate: float) -> np.ndarray:
    """Return the scale after each term, solving for the overfit rate that gives the model's."""
    from scipy.optimize import brentq

    def compute_scales(overfit_rate: float) -> np.ndarray:
        return estimate_scales(model.terms, model.outputs.count, learning_rate, overfit_rate)

    def compute_scale_error(overfit_rate: float) -> float:
        return float(compute_scales(overfit_rate)[-1] - model.link.scale)

    overfit_rate = 0.0
    if compute_scale_error(0) > 0 > compute_scale_error(1):
        overfit_rate = brentq(compute_scale_error, 0, 1, xtol=1e-15)
    scales = compute_scales(overfit_rate)
    return np.asarray(scales[1:] / scales[-1] * model.link.scale)


class Calibrator:
    """Fits calibrations to the concatenated rows of `held_out`.

    Without `prior_scores` the shift is 0.
    """

    def __init__(
        self,
        held_out: Sequence[Dataset],
        outputs: Outputs,
        prior_scores: np.ndarray | None,
        learning_rate: float,
    ) -> None:
        self._communicator = held_out[0].communicator
        self._link = make_link(outputs, 1.0)
        self._prior_scores = prior_scores
        self._signs = to_label_signs(np.concatenate([data.y for data in held_out]), outputs.count)
        weights = np.concatenate([data.compute_loss_weights() for data in held_out])
        self._row_weights = weights[:, 0]
        self._label_weights = weights * np.abs(self._signs)
        self._true_labels = np.flatnonzero(self._signs > 0)
        self._total_weight = self._communicator.sum(weights.mean(axis=1).sum()) or 1.0
        self._actual_log_odds = self._compute_mean_log_odds(self._signs > 0)
        low, high = np.log([_MIN_SCALE, _MAX_SCALE / min(learning_rate, 1.0)])
        self._log_scales = np.linspace(low, high, math.ceil((high - low) / _LOG_SCALE_STEP) + 1)
        self._best_index = int(self._log_scales.searchsorted(0.0))

    def fit_scores(self, scores: np.ndarray) -> tuple[Calibration, float]:
        """Return the best calibration of the rows' `scores`, and its mean log loss."""
        best = self._make_calibration(self._find_log_scale(scores))
        if self._prior_scores is not None:
            link = self._link._replace(scale=best.scale)
            predicted = self._compute_mean_log_odds(link.compute_probabilities(scores + best.shift))
            best = best._replace(
                shift=best.shift + (self._actual_log_odds - predicted) / best.scale
            )
        return best, self._compute_loss(scores, best)

    def _find_log_scale(self, scores: np.ndarray) -> float:
        """Descend the grid from the last call's minimum, and interpolate with a parabola."""
        grid = self._log_scales

        @functools.cache
        def compute_loss(index: int) -> float:
            if not 0 <= index < len(grid):
                return math.inf
            return self._compute_loss(scores, self._make_calibration(grid[index]))

        index = self._best_index
        for step in -1, 1:
            while compute_loss(index + step) < compute_loss(index) * (1 - 1e-12):
                index += step
        self._best_index = index
        lower, loss, upper = map(compute_loss, range(index - 1, index + 2))
        curvature = lower + upper - 2 * loss
        if not 1e-9 * loss < curvature < math.inf:
            return float(grid[index])
        return float(grid[index] + (grid[1] - grid[0]) * (lower - upper) / (2 * curvature))

    def _make_calibration(self, log_scale: float) -> Calibration:
        scale = math.exp(log_scale)
        if self._prior_scores is None:
            return Calibration(scale=scale)
        # With this shift, a lower scale shrinks towards the prior instead of towards even odds.
        return Calibration(scale=scale, shift=(2 / scale - 1) * self._prior_scores)

    def _compute_mean_log_odds(self, probabilities: np.ndarray) -> np.ndarray:
        local_weights = _sum_label_weights(probabilities, self._label_weights)
        return _compute_log_odds(self._communicator.sum(local_weights))

    def _compute_loss(self, scores: np.ndarray, calibration: Calibration) -> float:
        """Return the weighted mean of the rows' negative log likelihoods."""
        scores = scores + calibration.shift
        if self._link.kind == "one_vs_rest":
            link = self._link._replace(scale=calibration.scale)
            probabilities = link.compute_probabilities(scores).take(self._true_labels)
            losses = -np.log(np.maximum(probabilities, 1e-300)) * self._row_weights
        else:
            losses = (
                np.logaddexp(0, -calibration.scale * scores * self._signs) * self._label_weights
            )
        return float(self._communicator.sum(losses.sum()) / self._total_weight)
