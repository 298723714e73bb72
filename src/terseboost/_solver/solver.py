"""A working-set solver: score all groups, optimize the most violating ones, and repeat."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backend.matrix import Matrix
from .._kernels.linear.penalties import RIDGE
from .objective import Evaluation, Loss, Penalty
from .steps import BoostingStepper, Iterate, NewtonStepper, Stepper, evaluate_point

_MIN_ADDED_GROUPS = 50
_STEP_REDUCTION_FACTOR = 30  # with one output, a step divides the violation by about this
_MAX_STEPS_NO_PROGRESS = 12  # after this many, rounding error is assumed to prevent progress


class IterationRecord(NamedTuple):
    """One step of the solver's history. The field names are the keys of `history_`."""

    objective: float
    active: int
    added: int
    pruned: int
    time: float


def _map_point(point: np.ndarray, old_columns: np.ndarray, new_columns: np.ndarray) -> np.ndarray:
    """Map `point` from `old_columns` to `new_columns`, with zero weights for added columns."""
    if old_columns is new_columns:
        return point
    _, old_indices, new_indices = np.intersect1d(
        old_columns, new_columns, assume_unique=True, return_indices=True
    )
    new_point = np.zeros((len(new_columns) + 1, point.shape[1]))
    new_point[new_indices] = point[old_indices]
    new_point[-1] = point[-1]
    return new_point


class Solver:
    """Minimizes loss + alpha * penalty from the current point, which is always a valid model.

    `violation` and `tol` are relative to the largest gradient of the intercept-only model.
    """

    def __init__(
        self,
        matrix: Matrix,
        loss: Loss,
        penalty: Penalty,
        update: str = "auto",
        max_iter: int = 1000,
    ) -> None:
        self._matrix = matrix
        self.loss = loss
        self.penalty = penalty
        self._update = update
        self._max_iter = max_iter
        self._started = time.perf_counter()
        self._solutions: deque[tuple[float, np.ndarray, np.ndarray]] = deque(
            maxlen=3 if matrix.is_dense else 2
        )
        self.history: list[IterationRecord] = []
        self.violation = np.inf
        self.converged = False
        self._set_working_set(np.zeros(0, np.intp), loss.compute_baseline_prediction()[None])
        evaluation = self._state.evaluation
        # Under a log link, gradients are on the scale of the targets, and weights are not.
        is_log = loss.function.link == "log"
        self._hessian_scale = (
            loss.communicator.sum(evaluation.hessian.sum()) / loss.n_outputs if is_log else 1.0
        )
        # If the gradient at the baseline prediction is 0, rounding error sets the scale.
        floor = (
            1e-9 * np.abs(evaluation.gradient).sum()
            + 1e-9 * np.abs(evaluation.hessian * evaluation.scores).sum()
        )
        self._gradient_scale = max(
            np.abs(self._get_full_gradient()).max(initial=0), loss.communicator.sum(floor), 1e-300
        )

    def _set_working_set(
        self, groups: np.ndarray, point: np.ndarray, evaluation: Evaluation | None = None
    ) -> None:
        """Set the working set to `groups`. `evaluation` is the loss at `point`, if available."""
        penalty, columns = self.penalty.take(groups)
        submatrix = self._matrix.take(columns, self.loss.n_hessians)
        stepper: Stepper
        if self._update == "auto":
            stepper = NewtonStepper(submatrix, self.loss, penalty)
        else:
            stepper = BoostingStepper(submatrix, self.loss, penalty, self._update == "adaboost")
        if evaluation is None:
            state = evaluate_point(submatrix, self.loss, penalty, point)
            self._gradient: np.ndarray | None = None  # cached, for all columns
        else:
            state = Iterate(
                point=point, evaluation=evaluation, penalty=penalty.evaluate(point[:-1])
            )
        self._working_matrix = submatrix
        self._stepper = stepper
        self._working_groups = groups
        self._working_columns = columns
        self._working_penalty = penalty
        self._state = state

    def _update_working_set(self, groups: np.ndarray) -> None:
        """Change the working set to `groups`, which must include all active groups."""
        self._set_working_set(
            groups, self._get_point(self.penalty.take(groups)[1]), self._state.evaluation
        )

    def _get_point(self, columns: np.ndarray) -> np.ndarray:
        """Return the current point on `columns`."""
        return _map_point(self._state.point, self._working_columns, columns)

    @property
    def weights(self) -> np.ndarray:
        weights = np.zeros((self._matrix.shape[1], self.loss.n_outputs))
        weights[self._working_columns] = self._state.point[:-1]
        return weights

    @property
    def intercept(self) -> np.ndarray:
        return self._state.point[-1]

    @property
    def scores(self) -> np.ndarray:
        return self._state.evaluation.scores

    @property
    def gradient(self) -> np.ndarray:
        return self._state.evaluation.gradient

    @property
    def active_groups(self) -> np.ndarray:
        """The indices of the groups with nonzero weights."""
        return self._working_groups[self._working_penalty.compute_norms(self._state.point[:-1]) > 0]

    def compute_objective(self, alpha: float) -> float:
        """Return loss + alpha * penalty at the current point."""
        return self._state.evaluation.value + alpha * self._state.penalty

    def start_from(self, weights: np.ndarray, intercept: np.ndarray) -> None:
        """Warm-start from `weights` (columns, outputs) and `intercept`."""
        groups = np.flatnonzero(self.penalty.compute_norms(weights))
        self._set_working_set(groups, np.vstack([weights[self.penalty.take(groups)[1]], intercept]))

    def _get_full_gradient(self) -> np.ndarray:
        """Return the loss gradient of all columns, which is cached until the point changes."""
        if self._gradient is None:
            self._gradient = self._matrix.multiply_transposed(self._state.evaluation.gradient)
        return self._gradient

    def compute_alpha_max(self, tol: float) -> float:
        """Fit the unpenalized groups, and return the alpha below which a penalized group enters."""
        is_unpenalized = self.penalty.multipliers == 0
        if is_unpenalized.any():
            self._update_working_set(np.flatnonzero(is_unpenalized))
        self._optimize_working_set(0.0, tol * self._gradient_scale / 10, self._max_iter, None)
        return float(self.compute_entry_alphas()[~is_unpenalized].max(initial=0))

    def compute_entry_alphas(self) -> np.ndarray:
        """Return the alpha below which each group becomes nonzero, with the other groups fixed."""
        dual_norms = self.penalty.compute_norms(self._get_full_gradient(), dual=True)
        return np.asarray(dual_norms / np.maximum(self.penalty.multipliers, 1e-200))

    def solve(
        self, alpha: float, tol: float, on_step: Callable[[IterationRecord], None] | None = None
    ) -> None:
        """Step until the violation is at most `tol`, or `max_iter` steps have been taken."""
        self.history = []
        self.converged = False
        absolute_tol = tol * self._gradient_scale
        self._stepper.restart()
        self._extrapolate_path(alpha, absolute_tol)
        is_stalled = False
        while True:
            gradient = self._get_full_gradient()
            slack = (
                self.penalty.compute_norms(gradient, dual=True) - alpha * self.penalty.multipliers
            )
            violations = self._compute_violations(alpha, gradient, slack)
            max_violation = max(
                violations.max(initial=0), np.abs(self._state.evaluation.intercept_gradient).max()
            )
            self.violation = float(max_violation / self._gradient_scale)
            violations[self._working_groups] = 0
            n_violators = int(np.count_nonzero(violations > absolute_tol))
            self.converged = max_violation <= absolute_tol or (is_stalled and not n_violators)
            if self.converged or len(self.history) >= self._max_iter:
                self._solutions.append((alpha, self._working_columns, self._state.point))
                return
            if n_violators:
                n_violators -= self._expand_working_set(slack, violations, n_violators)
            inner_tol = (
                max(absolute_tol, 0.2 * max_violation)
                if n_violators > 0
                else max(absolute_tol, 0.003 * max_violation)
            )
            is_stalled = self._optimize_working_set(
                alpha, inner_tol, self._max_iter - len(self.history), on_step
            )

    def _extrapolate_path(self, alpha: float, absolute_tol: float) -> None:
        """Extrapolate the previous solutions to `alpha`, and move there if the objective improves.

        Uses the Lagrange polynomial in log(alpha), and requires strictly decreasing alphas.
        """
        alphas = [solution_alpha for solution_alpha, _, _ in self._solutions]
        if len(alphas) < 2 or self._update != "auto" or self.loss.has_constant_hessian:
            return
        if not all(
            larger > smaller > 0
            for larger, smaller in zip(alphas, [*alphas[1:], alpha], strict=True)
        ):
            return
        point = self._state.point
        log_ratios = [math.log(solution_alpha / alpha) for solution_alpha in alphas]
        if self.loss.n_outputs == 1:
            gradient = self._get_full_gradient()[self._working_columns]
            violations = self._working_penalty.compute_violations(
                alpha, point[:-1], gradient, self._hessian_scale
            )
            if violations.max(initial=0) <= _STEP_REDUCTION_FACTOR * absolute_tol:
                return
        extrapolated = np.zeros_like(point)
        for log_ratio, (_, columns, solution) in zip(log_ratios, self._solutions, strict=True):
            coefficient = math.prod(
                other / (other - log_ratio) for other in log_ratios if other != log_ratio
            )
            extrapolated += coefficient * _map_point(solution, columns, self._working_columns)
        # Zero weights stay zero, and a column whose weights would reverse direction becomes zero.
        extrapolated[:-1] *= (point[:-1] != 0) & (np.vecdot(extrapolated, point)[:-1, None] > 0)
        state = evaluate_point(
            self._working_matrix,
            self.loss,
            self._working_penalty,
            self.loss.communicator.broadcast(extrapolated),
        )
        if state.evaluation.value + alpha * state.penalty < self.compute_objective(alpha):
            self._state = state
            self._gradient = None

    def _compute_violations(
        self, alpha: float, gradient: np.ndarray, slack: np.ndarray
    ) -> np.ndarray:
        """Return each group's violation, which is 0 for a zero group with `slack <= 0`."""
        if len(self._working_groups) == len(slack):
            return self.penalty.compute_violations(
                alpha, self._state.point[:-1], gradient, self._hessian_scale
            )
        is_candidate = (slack > 0) | (self.penalty.code == RIDGE)
        violations = np.zeros(len(slack))
        is_candidate[self._working_groups] = True
        penalty, columns = self.penalty.take(np.flatnonzero(is_candidate))
        weights = self._get_point(columns)[:-1]
        violations[is_candidate] = penalty.compute_violations(
            alpha, weights, gradient[columns], self._hessian_scale
        )
        return violations

    def _expand_working_set(
        self, slack: np.ndarray, violations: np.ndarray, n_violators: int
    ) -> int:
        """Select the active groups plus the top-ranked others, and return the number added."""
        active = self.active_groups
        n_groups = len(violations)
        n_added = min(
            max(_MIN_ADDED_GROUPS, len(active)),
            max(_MIN_ADDED_GROUPS, len(active) // 3, 2 * n_violators),
        )
        if self.penalty.code == RIDGE or 3 * (len(active) + n_added) >= 2 * n_groups:
            groups = np.arange(n_groups)
            n_added = n_groups
        else:
            # Violators rank first, then the groups closest to violating, which will enter next.
            ranks = np.where(violations > 0, violations + np.abs(slack).max(), slack)
            ranks[active] = -np.inf
            groups = np.sort(np.concatenate([active, np.argpartition(-ranks, n_added)[:n_added]]))
        self._update_working_set(groups)
        return n_added

    def _optimize_working_set(
        self,
        alpha: float,
        absolute_tol: float,
        max_steps: int,
        on_step: Callable[[IterationRecord], None] | None,
    ) -> bool:
        """Take steps on the working set, and return whether rounding error stopped the progress."""
        penalty = self._working_penalty
        best_violation = np.inf
        n_steps_no_progress = 0
        is_active = penalty.compute_norms(self._state.point[:-1]) > 0
        for _ in range(max_steps):
            if self._gradient is not None:
                weight_gradient = self._gradient[self._working_columns]
            else:
                weight_gradient = self._working_matrix.multiply_transposed(
                    self._state.evaluation.gradient
                )
                self._gradient = (
                    weight_gradient if len(weight_gradient) == self._matrix.shape[1] else None
                )
            gradient = np.concatenate(
                [weight_gradient, self._state.evaluation.intercept_gradient[None]]
            )
            violations = penalty.compute_violations(
                alpha, self._state.point[:-1], weight_gradient, self._hessian_scale
            )
            max_violation = max(violations.max(initial=0), np.abs(gradient[-1]).max())
            if max_violation <= absolute_tol:
                return False
            previous_objective = self.compute_objective(alpha)
            if self.loss.has_constant_hessian:
                step_tol = 0.1 * absolute_tol
            else:
                step_tol = self._stepper.relative_tolerance * max_violation
            state: Iterate = self._stepper.step(alpha, self._state, gradient, step_tol)
            self._state = state
            self._gradient = None

            was_active = is_active
            is_active = penalty.compute_norms(state.point[:-1]) > 0
            record = IterationRecord(
                objective=self.compute_objective(alpha),
                active=int(np.count_nonzero(is_active)),
                added=int(np.count_nonzero(is_active > was_active)),
                pruned=int(np.count_nonzero(is_active < was_active)),
                time=time.perf_counter() - self._started,
            )
            self.history.append(record)
            if on_step is not None:
                on_step(record)
            has_progressed = max_violation < best_violation or self.compute_objective(
                alpha
            ) < previous_objective - 1e-14 * abs(previous_objective)
            best_violation = min(best_violation, max_violation)
            n_steps_no_progress = 0 if has_progressed else n_steps_no_progress + 1
            if n_steps_no_progress >= _MAX_STEPS_NO_PROGRESS:
                return True
        return False
