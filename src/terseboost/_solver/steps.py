"""Steps that never increase the objective on a fixed set of groups.

A *point* is (columns + 1, outputs): the weights followed by the intercept.
"""

from collections import deque
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from .._backend.matrix import Matrix, get_csc_arrays
from .._kernels.linear.paper_updates import sweep_groups
from .._kernels.linear.penalties import L1, L1_L2, L1_LINF, RIDGE
from .._kernels.losses import ROW_LANES
from .dense_models import make_dense_model
from .objective import Evaluation, Loss, Penalty
from .sparse_models import make_sparse_model

_ANDERSON_MEMORY = 6
_OBJECTIVE_RTOL = 2e-15  # the relative increase that rounding error can cause


class Iterate(NamedTuple):
    """A point with its loss evaluation and penalty."""

    point: np.ndarray
    evaluation: Evaluation
    penalty: float  # not multiplied by alpha


class Stepper(Protocol):
    """An update rule for the weights of the working set."""

    relative_tolerance: float  # the fraction of the violation that may remain after a step

    def restart(self) -> None:
        """Discard the step history, because the objective has changed."""

    def step(self, alpha: float, state: Iterate, gradient: np.ndarray, tolerance: float) -> Iterate:
        """Return an iterate at least as good as `state`. `tolerance` is the target violation."""


def evaluate_point(matrix: Matrix, loss: Loss, penalty: Penalty, point: np.ndarray) -> Iterate:
    """Return the loss, its derivatives and the penalty at `point`."""
    scores = matrix.multiply(point[:-1])
    scores += point[-1]
    return Iterate(
        point=point,
        evaluation=loss.evaluate(loss.add_offset(scores)),
        penalty=penalty.evaluate(point[:-1]),
    )


class NewtonStepper:
    """Proximal Newton steps with a line search and Anderson acceleration."""

    def __init__(self, matrix: Matrix, loss: Loss, penalty: Penalty) -> None:
        self._matrix = matrix
        self._loss = loss
        self._penalty = penalty
        make_model = make_dense_model if matrix.is_dense else make_sparse_model
        self._model = make_model(matrix, loss, penalty)
        self.relative_tolerance = self._model.relative_tolerance
        self._history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_ANDERSON_MEMORY)

    def restart(self) -> None:
        self._history.clear()

    def step(self, alpha: float, state: Iterate, gradient: np.ndarray, tolerance: float) -> Iterate:
        point = state.point
        objective = state.evaluation.value + alpha * state.penalty
        proposal = self._model.minimize(alpha, point, gradient, state.evaluation, tolerance)
        self._center_weights(proposal)
        direction = proposal - point
        predicted_change = np.vdot(gradient, direction)
        predicted_change += alpha * (self._penalty.evaluate(proposal[:-1]) - state.penalty)

        def is_sufficient_decrease(trial: Iterate, armijo_fraction: float) -> bool:
            max_objective = (
                objective
                + armijo_fraction * min(predicted_change, 0.0)
                + _OBJECTIVE_RTOL * abs(objective)
            )
            return bool(trial.evaluation.value + alpha * trial.penalty <= max_objective)

        self._history.append((proposal, direction))
        extrapolated = self._loss.communicator.broadcast(self._extrapolate())
        if extrapolated is not None:
            trial = evaluate_point(self._matrix, self._loss, self._penalty, extrapolated)
            if is_sufficient_decrease(trial, 0.1):
                return trial
            self._history = deque([self._history[-1]], _ANDERSON_MEMORY)
        trial = evaluate_point(self._matrix, self._loss, self._penalty, proposal)
        if is_sufficient_decrease(trial, 0.01):
            return trial

        self._model.invalidate()
        score_change = trial.evaluation.scores - state.evaluation.scores
        for step_size in 0.5 ** np.arange(1, 50):
            trial_point = point + step_size * direction
            evaluation = self._loss.evaluate(state.evaluation.scores + step_size * score_change)
            trial = Iterate(
                point=trial_point,
                evaluation=evaluation,
                penalty=self._penalty.evaluate(trial_point[:-1]),
            )
            if is_sufficient_decrease(trial, 0.01 * step_size):
                return trial
        return state

    def _center_weights(self, point: np.ndarray) -> None:
        """Reduce the penalty in place, along directions in which the loss is constant.

        Those are a shift of all classes, and a shift of a one-hot group against the intercept.
        Coordinate descent converges slowly along them.
        """
        penalty = self._penalty
        if self._loss.function.is_multiclass and penalty.code in (L1_L2, RIDGE):
            point -= point.sum(axis=1, keepdims=True) / point.shape[1]
        if penalty.max_width <= 1:
            return
        for group in np.flatnonzero(penalty.is_partition):
            block = point[penalty.group_start[group] : penalty.group_start[group + 1]]
            center = (block.max(0) + block.min(0)) / 2 if penalty.code == L1_LINF else block.mean(0)
            block -= center
            point[-1] += center * penalty.level_value[group]

    def _extrapolate(self) -> np.ndarray | None:
        """Return the Anderson extrapolation of the history, or None if convergence is fast."""
        if len(self._history) < 2:
            return None
        proposals, directions = zip(*self._history, strict=True)
        if np.linalg.norm(directions[-1]) <= 0.15 * np.linalg.norm(directions[-2]):
            return None
        flat_directions = np.array(directions).reshape(len(directions), -1)
        products = flat_directions @ flat_directions.T
        norms = np.sqrt(products.diagonal())
        if not norms.all():
            return None
        cosines = products / np.outer(norms, norms) + 1e-9 * np.eye(len(norms))
        coefficients = np.linalg.solve(cosines, 1 / norms) / norms
        extrapolated = np.tensordot(coefficients / coefficients.sum(), proposals, 1)
        # Weights that the last step set to zero stay zero, and under ℓ1 no weight changes sign.
        if self._is_lasso:
            extrapolated[:-1] *= extrapolated[:-1] * proposals[-1][:-1] > 0
        else:
            extrapolated[:-1] *= proposals[-1][:-1] != 0
        return np.asarray(extrapolated)

    @property
    def _is_lasso(self) -> bool:
        is_separable = self._penalty.code == L1 or self._loss.n_outputs == 1
        return is_separable and self._penalty.max_width == 1 and self._penalty.code != RIDGE


class BoostingStepper:
    """Duchi and Singer's GradBoost or AdaBoost: a step sweeps all groups and the intercept."""

    relative_tolerance = 1.0

    def __init__(self, matrix: Matrix, loss: Loss, penalty: Penalty, use_adaboost: bool) -> None:
        self._matrix = matrix
        self._loss = loss
        self._penalty = penalty
        self._use_adaboost = use_adaboost
        ones = sp.csc_array(np.ones((matrix.shape[0], 1)))
        self._csc = get_csc_arrays(sp.hstack([matrix.to_csc(), ones], format="csc"))
        self._group_start = np.append(penalty.group_start, penalty.group_start[-1] + 1)
        self._overlap = np.append(penalty.overlap, 1)

    def restart(self) -> None:
        """Do nothing: a sweep has no history."""

    def step(self, alpha: float, state: Iterate, gradient: np.ndarray, tolerance: float) -> Iterate:
        loss = self._loss
        penalty = self._penalty
        point = state.point.copy()
        evaluation = state.evaluation
        function = loss.function
        sweep_groups(
            self._use_adaboost,
            function.hessian_bound or 0.0,
            function.is_multiclass,
            function.code,
            loss.parameters,
            penalty.code,
            self._group_start,
            self._overlap,
            np.append(alpha * penalty.multipliers, 0.0),
            point.ravel(),
            *self._csc,
            evaluation.scores.copy(),
            loss.targets,
            loss.weights,
            evaluation.gradient.copy(),
            np.zeros((5, loss.n_outputs, ROW_LANES)),
            np.empty((4, penalty.max_width * loss.n_outputs)),
        )
        return evaluate_point(self._matrix, self._loss, self._penalty, point)
