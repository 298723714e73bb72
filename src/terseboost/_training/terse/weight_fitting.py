"""Fitting a model's weights by preconditioned L-BFGS."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrs

from ..._threads import ONE_THREAD
from .linear_algebra import Gram, compute_gram, compute_scores, compute_term_sums
from .loss_problem import LossProblem
from .objectives import Derivatives

_MAX_ITER = 12
DEFAULT_TOLERANCE = 1e-3  # of the objective, that a step must be predicted to remove
_MAX_BACKTRACKS = 8
_BACKTRACKING_FACTOR = 0.3
_SAMPLE_ROWS_PER_CLASS = 500
_BLOCK_TERMS = 128


class _FactoredGram(NamedTuple):
    upper: np.ndarray  # the Cholesky factor, in LAPACK's order
    means: np.ndarray
    sum_hessians: float

    @classmethod
    def from_gram(cls, gram: Gram) -> "_FactoredGram":
        return cls(np.linalg.cholesky(gram.matrix).T, gram.means, gram.sum_hessians)


class _Preconditioners(NamedTuple):
    """The fields of one `_FactoredGram` for all outputs, or of one for each output."""

    uppers: tuple[np.ndarray, ...]
    means: np.ndarray  # (terms, 1 or outputs)
    sum_hessians: np.ndarray

    @classmethod
    def from_factors(cls, factors: list[_FactoredGram]) -> "_Preconditioners":
        uppers, means, sum_hessians = zip(*factors, strict=True)
        return cls(uppers, np.transpose(means), np.array(sum_hessians))


class _Iterate(NamedTuple):
    point: np.ndarray  # (terms + 1, outputs): the weights, then the intercept
    objective: float
    gradient: np.ndarray
    derivatives: Derivatives  # in the scores


class _CurvaturePair(NamedTuple):
    step: np.ndarray
    gradient_change: np.ndarray
    curvature: float  # their inner product


def _build_preconditioners(
    dataset: LossProblem,
    derivatives: Derivatives,
    values: np.ndarray,
    ridge: float,
    gram: Gram | None,
) -> _Preconditioners:
    """Return one factored Gram matrix for all outputs, or else one for each output."""
    hessians = dataset.compute_damped_hessians(derivatives)
    threads = dataset.threads
    if len(hessians) == 1 or dataset.has_constant_hessian:
        gram = gram or compute_gram(values, hessians[0], ridge, threads)
        return _Preconditioners.from_factors([_FactoredGram.from_gram(gram)])
    blocks = np.array_split(values, 1 + len(values) // _BLOCK_TERMS)
    squares = np.hstack(threads.map(lambda block: hessians @ (block**2).T, blocks, values.size))
    # Few rows are uncertain about any one class, so a sample by its hessians can be small.
    sample_rows = _SAMPLE_ROWS_PER_CLASS + 3 * len(values)
    sums = compute_term_sums(values, hessians, threads).T

    def factor_class_gram(output: int) -> _FactoredGram:
        class_gram = compute_gram(
            values, hessians[output], ridge, ONE_THREAD, sample_rows, sums[output]
        )
        matrix, means, sum_hessians = class_gram
        # The sample may miss the few rows of a term, so the exact diagonal bounds it.
        exact_diagonal = squares[output] - sum_hessians * means**2 + ridge
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), exact_diagonal))
        return _FactoredGram.from_gram(class_gram)

    factors = threads.map(factor_class_gram, range(len(hessians)), len(hessians) * values.size)
    return _Preconditioners.from_factors(factors)


def _apply_preconditioners(
    gradient: np.ndarray, preconditioners: _Preconditioners, ridge: float
) -> np.ndarray:
    """Solve each output's Newton system for `gradient`, whose last row is the intercept's."""
    uppers, means, sum_hessians = preconditioners
    step = np.empty_like(gradient)
    centered = gradient[:-1] - means * gradient[-1]
    if len(uppers) == 1 and len(centered):
        step[:-1] = dpotrs(uppers[0], centered)[0]
    elif len(centered):
        for output, (upper, column) in enumerate(zip(uppers, centered.T, strict=True)):
            step[:-1, output] = dtrsv(upper, dtrsv(upper, column, trans=1))
    step[-1] = gradient[-1] / (sum_hessians + ridge * 1e-3) - (means * step[:-1]).sum(axis=0)
    return step


def minimize_loss(
    dataset: LossProblem,
    values: np.ndarray,
    start: np.ndarray,
    ridge: float,
    gram: Gram | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> tuple[np.ndarray, float]:
    """Minimise the summed loss plus the ridge penalty. Return the solution and its mean loss.

    `start` and the solution are (terms + 1, outputs): the weights, then the intercept.
    """
    threads = dataset.threads

    def evaluate(point: np.ndarray) -> _Iterate:
        weights = point[:-1]
        scores = compute_scores(values, weights, point[-1], threads)
        derivatives = dataset.compute_derivatives(scores)
        weight_gradient = compute_term_sums(values, derivatives.gradients, threads)
        intercept_gradient = derivatives.gradients.sum(axis=1, dtype=float)
        gradient = np.vstack([weight_gradient + ridge * weights, intercept_gradient])
        objective = derivatives.loss * dataset.total_weight + ridge / 2 * np.vdot(weights, weights)
        return _Iterate(point, objective, gradient, derivatives)

    current = evaluate(start)
    preconditioners = _build_preconditioners(dataset, current.derivatives, values, ridge, gram)
    scale = 1.0
    pairs: list[_CurvaturePair] = []
    for _ in range(_MAX_ITER):
        direction = current.gradient
        alphas = []
        for pair in reversed(pairs):
            alphas.append(np.vdot(pair.step, direction) / pair.curvature)
            direction = direction - alphas[-1] * pair.gradient_change
        direction = _apply_preconditioners(direction, preconditioners, ridge) * scale
        for pair, alpha in zip(pairs, reversed(alphas), strict=True):
            beta = np.vdot(pair.gradient_change, direction) / pair.curvature
            direction += pair.step * (alpha - beta)
        if np.vdot(direction, current.gradient) <= tolerance * abs(current.objective):
            break
        for backtracks in range(_MAX_BACKTRACKS):
            step = -direction * _BACKTRACKING_FACTOR**backtracks
            trial = evaluate(current.point + step)
            if trial.objective < current.objective:
                break
        else:
            break
        change = trial.gradient - current.gradient
        curvature = float(np.vdot(step, change))
        if curvature > 0:
            pairs.append(_CurvaturePair(step, change, curvature))
            preconditioned = _apply_preconditioners(change, preconditioners, ridge)
            scale = curvature / float(np.vdot(change, preconditioned))
        current = trial
    return current.point, current.derivatives.loss
