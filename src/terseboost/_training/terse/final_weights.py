"""The last step of every fit and refit: correcting weights on real rows, and calibrating.

Distilled weights are regularised by the teacher, and refitting them all would overfit the rows
that chose the terms. So a weight moves only where a score test shows that the rows contradict it.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._backend.term_constraints import get_required_signs
from ..._backend.term_rows import CategoryBuffer
from . import hyperparameters as hp
from .binned_model import BinnedModel, count_extra_categories
from .boosting import FitContext, create_training_problem
from .config import SizeBudget
from .linear_algebra import compute_gram, compute_scores, compute_term_sums
from .loss_problem import LossProblem
from .objectives import Derivatives, Objective
from .teacher import TeacherEnsemble
from .term_selection import StepwiseSelector
from .weight_fitting import minimize_loss

_TOLERANCE = 1e-7  # of the loss
_BLOCK_ELEMENTS = 1 << 16  # so that a block of terms fits in the CPU cache


class ScoreTest(NamedTuple):
    """The statistics for testing each term's weights, given the intercept."""

    hessian: np.ndarray  # of each row, shared by the outputs
    gradients: np.ndarray  # (terms, outputs)
    curvatures: np.ndarray  # (terms,), with the ridge
    dispersions: np.ndarray  # (terms,): the variance of a gradient over its curvature


def compute_score_test(
    problem: LossProblem, derivatives: Derivatives, dispersion: float, values: np.ndarray
) -> ScoreTest:
    """A gradient's variance is the larger of the model's and the sandwich estimate.

    So neither outliers nor separated classes make a term significant.
    """
    hessian = derivatives.hessians.mean(axis=0) + np.float32(1e-9) * problem.sample_weight
    sums = derivatives.hessians.sum(axis=1, dtype=float)
    scales = np.sqrt((sums.mean() + dispersion) / (sums + dispersion))
    gradients = derivatives.gradients * scales[:, None].astype(np.float32)
    noise = (gradients**2).mean(axis=0) / np.maximum(problem.sample_weight, np.float32(1e-20))
    means = values @ hessian / hessian.sum()
    row_statistics = np.vstack([hessian, noise])
    block_size = 1 + _BLOCK_ELEMENTS // values.shape[1]

    def sum_squares(start: int) -> np.ndarray:
        centered = values[start : start + block_size] - means[start : start + block_size, None]
        return np.asarray(np.vecdot(np.square(centered, out=centered)[:, None], row_statistics))

    squares = problem.threads.map(sum_squares, range(0, len(values), block_size), values.size)
    hessian_sums, noise_sums = np.vstack(squares).astype(float).T
    term_gradients = compute_term_sums(values, gradients, problem.threads)
    term_gradients = term_gradients - np.outer(means, gradients.sum(axis=1, dtype=float))
    curvatures = hessian_sums + dispersion
    dispersions = np.maximum(noise_sums / curvatures, dispersion)
    return ScoreTest(hessian, term_gradients, curvatures, dispersions)


def _find_contradicted_terms(
    problem: LossProblem,
    derivatives: Derivatives,
    dispersion: float,
    values: np.ndarray,
    free_mask: np.ndarray,
    category_counts: np.ndarray,
    design_effect: float,
) -> np.ndarray:
    """Return the terms, beyond the free ones, whose gradients are significant, by forward steps."""
    test = compute_score_test(problem, derivatives, dispersion, values)
    output_count = test.gradients.shape[1]
    threshold = hp.SIGNIFICANCE_MARGIN + 2 * math.log(len(values)) + 2 * (output_count - 1)
    # These may be the rows that chose a term's categories, each of which then adds to its score.
    costs = test.dispersions * (1 + hp.SIGNIFICANCE_PER_CATEGORY * category_counts / threshold)
    costs *= design_effect
    squared_scores = (test.gradients**2).sum(axis=1) / test.curvatures / costs
    if not free_mask.any() and squared_scores.max() <= threshold:
        return np.zeros(0, np.intp)
    order = np.argsort(~free_mask, kind="stable")
    gram = compute_gram(values, test.hessian, dispersion, problem.threads)
    # The Gram matrix is sampled, and may miss the rows of a rare term.
    np.fill_diagonal(gram.matrix, np.maximum(gram.matrix.diagonal(), test.curvatures))
    selector = StepwiseSelector(
        gram.take(order).matrix,
        -(test.gradients * ~free_mask[:, None])[order],
        initial_count=int(free_mask.sum()),
        sizes=np.ones(len(order)),
        costs=costs[order],
        signs=np.zeros(len(order)),
        max_correlation=2.0,
    )
    return np.asarray(order[selector.select_forward(SizeBudget(), threshold)])


def correct_weights(
    objective: Objective,
    problem: LossProblem,
    values: np.ndarray,
    prior: np.ndarray,
    signs: np.ndarray,
    category_counts: np.ndarray,
    design_effect: float = 1.0,
) -> np.ndarray:
    """Return `prior` (terms + 1, outputs), with the intercept and contradicted weights refitted.

    Terms whose weights are all 0, such as added rules, are always refitted. A change has a unit
    normal prior. A weight that would violate its entry of `signs` becomes 0. `category_counts` has
    the categories that each term lists, beyond the first of each condition.
    """
    prior = prior.copy()
    free_mask = np.count_nonzero(prior[:-1], axis=1) == 0
    zeroed_mask = np.zeros(len(values), bool)
    point = prior.copy()
    dispersion = 0.0
    for round_index in range(hp.MAX_UPDATE_ROUNDS + 1):
        prior_scores = compute_scores(values, prior[:-1], prior[-1], problem.threads)
        change_problem = problem.with_offset(prior_scores)
        if not round_index:
            derivatives = problem.compute_derivatives(prior_scores)
            dispersion = objective.estimate_dispersion(derivatives, problem.sample_weight)
        indices = np.append(np.flatnonzero(free_mask), -1)
        free_values = values[indices[:-1]]
        start = (point - prior)[indices]
        change, _ = minimize_loss(change_problem, free_values, start, dispersion, None, _TOLERANCE)
        point = prior.copy()
        point[indices] += change
        violations = point[:-1] * signs[:, None] < 0
        point[:-1][violations] = 0
        if (newly_zeroed := violations.any(axis=1)).any():
            prior[:-1][newly_zeroed] = point[:-1][newly_zeroed]
            zeroed_mask |= newly_zeroed
            free_mask &= ~newly_zeroed
            continue
        if (free_mask | zeroed_mask).all():
            break
        change_scores = compute_scores(free_values, change[:-1], change[-1], problem.threads)
        derivatives = change_problem.compute_derivatives(change_scores)
        dispersion = objective.estimate_dispersion(derivatives, problem.sample_weight)
        candidates = np.flatnonzero(~zeroed_mask)
        candidate_values = values[candidates] if zeroed_mask.any() else values
        contradicted = _find_contradicted_terms(
            problem,
            derivatives,
            dispersion,
            candidate_values,
            free_mask[candidates],
            category_counts[candidates],
            design_effect,
        )
        if not len(contradicted):
            break
        free_mask[candidates[contradicted]] = True
    return point


class WeightFinalizer:
    """Applies the last step to binned models, on the teacher's training rows."""

    def __init__(self, context: FitContext, teacher: TeacherEnsemble) -> None:
        self._context = context
        self._rows = teacher.subsample.rows
        self._problem = create_training_problem(context, teacher.subsample)
        self._out_of_fold = None
        if context.objective.needs_held_out_rows and teacher.subsample.validation_weights.any():
            self._out_of_fold = teacher.compute_out_of_fold_errors()

    def finalize(self, model: BinnedModel, categories: CategoryBuffer) -> BinnedModel:
        """Return the model with its final weights, less any terms whose weights are 0."""
        objective = self._context.objective
        threads = self._context.threads
        values = self._rows.evaluate_terms(model.terms, categories, threads)
        signs = get_required_signs(model.terms, self._rows.binned_data.columns)
        prior = np.vstack([model.weights, model.intercept])
        point = correct_weights(
            objective,
            self._problem,
            values,
            prior,
            signs,
            count_extra_categories(model.terms, self._rows.binned_data.columns),
            self._context.design_effect,
        )
        if self._out_of_fold is not None:
            scores = compute_scores(values, point[:-1], point[-1], threads)
            # A held-out row moves the student's scores about as it moves the teacher's.
            rows, weights, changes = self._out_of_fold
            residuals = (self._problem.targets - scores)[:, rows] - hp.OUT_OF_FOLD_WEIGHT * changes
            point[-1] += objective.compute_calibration_shift(residuals, weights)
        model = model._replace(weights=point[:-1], intercept=point[-1])
        return model.take(np.flatnonzero(model.weights.any(axis=1)))
