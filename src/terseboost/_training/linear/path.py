"""Fitting linear models: at one alpha, along a path, with a feature limit and by validation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._backend.factory import create_design_matrix
from ..._data.design import DesignMatrix
from ..._kernels.linear.penalties import L1_L2, RIDGE
from ..._solver.objective import Loss, Penalty
from ..._solver.solver import IterationRecord, Solver
from ..progress import ProgressCallback
from ..validation import ValidationCurve

_ALPHAS_PER_DECADE = 8
_DECADES = 4
_RIDGE_DECADES = 7
_SEARCH_TOL = 3e-4  # for solutions that are only used to select alpha or features
_SEARCH_RELATIVE_TOL = 0.05  # violation relative to alpha: a fifth of the step to the next alpha
_N_ALPHAS_NO_CHANGE = 4  # stop after this many alphas without a lower validation loss
_MIN_RELATIVE_IMPROVEMENT = 1e-3

ValidationLoss = Callable[[Solver], float]


class SolverOptions(NamedTuple):
    update: str
    tol: float
    max_iter: int


def make_penalty(design: DesignMatrix, code: int, penalty_factors: np.ndarray | None) -> Penalty:
    """Build the penalty on the design's groups, given optional per-feature `penalty_factors`."""
    groups = design.groups
    if penalty_factors is None:
        multipliers = np.ones(len(groups.feature))
    else:
        multipliers = penalty_factors[groups.feature]
    if not design.standardized:  # the columns are always scaled, for conditioning; undo that here
        scales = np.clip(groups.deviation, 1e-100, 1e100)
        multipliers = multipliers / (scales**2 if code == RIDGE else scales)
    is_categorical = np.isin(groups.feature, list(design.levels))
    return Penalty(code, groups.width, multipliers, is_categorical, 1 / groups.deviation)


class LinearProblem:
    """A design matrix with a loss and a penalty. `limit_features` restricts it to `columns`."""

    def __init__(
        self, design: DesignMatrix, loss: Loss, penalty: Penalty, options: SolverOptions
    ) -> None:
        self._matrix = create_design_matrix(design, loss.partitioning, loss.threads)
        self.loss = loss
        self.penalty = penalty
        self._options = options
        self._n_columns = self._matrix.shape[1]
        self.columns: np.ndarray | slice = slice(None)
        self.initial_solution: tuple[np.ndarray, np.ndarray] | None = None  # weights and intercept
        # The result if the fit is interrupted.
        self.current_solver_and_alpha: tuple[Solver, float] | None = None
        self.validation_curve = ValidationCurve()  # by alpha

    def create_solver(self, loss: Loss | None = None, for_search: bool = False) -> Solver:
        """Create a solver. With `for_search`, it ignores the user's `update` and `max_iter`."""
        options = self._options
        if for_search:
            options = options._replace(update="auto", max_iter=1000)
        return Solver(
            self._matrix, loss or self.loss, self.penalty, options.update, options.max_iter
        )

    def get_solution(self, solver: Solver) -> tuple[np.ndarray, np.ndarray]:
        """Return the solver's weights for every column of the design, and its intercept."""
        if isinstance(self.columns, slice):
            return solver.weights, solver.intercept
        weights = np.zeros((self._n_columns, self.loss.n_outputs))
        weights[self.columns] = solver.weights
        return weights, solver.intercept

    def compute_alpha_grid(self, n_alphas: int | None = None) -> np.ndarray:
        """Return log-spaced alphas, decreasing from the smallest that zeroes all weights.

        The grid has `n_alphas` values over two decades or, by default, spans `_DECADES`.
        """
        if self.penalty.code == RIDGE:  # no alpha is large enough to give zeros
            multipliers = self.penalty.multipliers[self.penalty.multipliers > 0]
            baseline_scores = np.tile(
                self.loss.compute_baseline_prediction(), (self._matrix.shape[0], 1)
            )
            local_hessians = self.loss.evaluate(self.loss.add_offset(baseline_scores)).hessian.sum(
                axis=0
            )
            max_hessian = self.loss.communicator.sum(local_hessians).max()
            max_alpha = 1000 * max_hessian / (np.median(multipliers) if multipliers.size else 1)
            return np.asarray(
                max_alpha * np.logspace(0, -_RIDGE_DECADES, n_alphas or 4 * _RIDGE_DECADES)
            )
        max_alpha = self.create_solver(for_search=True).compute_alpha_max(self._options.tol) or 1.0
        if n_alphas is not None:
            return max_alpha * np.logspace(0, -2, n_alphas)
        return max_alpha * np.logspace(0, -_DECADES, _ALPHAS_PER_DECADE * _DECADES + 1)

    def limit_features(self, max_features: int, min_alpha: float | None) -> None:
        """Restrict the problem to the first `max_features` features that enter the path."""
        penalty = self.penalty
        is_unpenalized = penalty.multipliers == 0
        if np.count_nonzero(is_unpenalized) > max_features:
            raise ValueError(
                f"penalty_factor is 0 for {np.count_nonzero(is_unpenalized)} features, which "
                f"exceeds max_features={max_features}. Increase max_features, or set "
                "penalty_factor to 0 for fewer features."
            )
        if len(penalty.multipliers) <= max_features:
            return
        is_ridge = penalty.code == RIDGE
        if is_ridge:  # ridge has no order of entry, so the features are selected under ℓ1/ℓ2
            self.penalty = replace(penalty, code=L1_L2, multipliers=np.sqrt(penalty.multipliers))
        alphas = self.compute_alpha_grid()
        if min_alpha is not None and not is_ridge:
            alphas = np.append(alphas[alphas > min_alpha], min_alpha)
        solver = self.create_solver(for_search=True)
        selected_groups = np.flatnonzero(is_unpenalized)
        for alpha in alphas:
            solver.solve(alpha, _SEARCH_TOL)
            if len(solver.active_groups) > max_features:
                break
            selected_groups = np.union1d(solver.active_groups, np.flatnonzero(is_unpenalized))
        # Fill up with the newly active groups of largest norm, then with those next to enter.
        norms = penalty.compute_norms(solver.weights)
        priorities = np.where(norms > 0, norms, -1 / (1e-300 + solver.compute_entry_alphas()))
        priorities[selected_groups] = np.inf
        order = np.lexsort((priorities, is_unpenalized))
        self.penalty, self.columns = penalty.take(np.sort(order[-max_features:]))
        self._matrix = self._matrix.take(self.columns, self.loss.n_hessians)

    def choose_alpha(
        self, splits: Sequence[tuple[Loss, ValidationLoss]], report_progress: ProgressCallback
    ) -> float:
        """Follow the path on each split until the mean validation loss stops decreasing."""
        solvers = [self.create_solver(loss, for_search=True) for loss, _ in splits]
        curve = self.validation_curve
        losses = curve.losses
        alphas = self.compute_alpha_grid()
        relative_tol = 0.0 if self.penalty.code == RIDGE else _SEARCH_RELATIVE_TOL
        for alpha in alphas:
            self.current_solver_and_alpha = solvers[0], alpha
            for solver in solvers:
                solver.solve(alpha, max(_SEARCH_TOL, relative_tol * min(alpha / alphas[0], 0.1)))
            split_losses = [
                compute_loss(solver)
                for solver, (_, compute_loss) in zip(solvers, splits, strict=True)
            ]
            if curve.add(alpha, float(np.mean(split_losses))):
                self.initial_solution = solvers[0].weights, solvers[0].intercept
            report_progress(len(losses), f"validating alpha {alpha:.3g}")
            previous_best = min(losses[:-_N_ALPHAS_NO_CHANGE], default=np.inf)
            recent_best = min(losses[-_N_ALPHAS_NO_CHANGE:])
            # Some losses have a positive lower bound, so also compare with the total improvement.
            tolerance = _MIN_RELATIVE_IMPROVEMENT * min(previous_best, losses[0] - previous_best)
            if len(losses) > 2 * _N_ALPHAS_NO_CHANGE and recent_best >= previous_best - tolerance:
                break
        return float(curve.best_step)

    def solve(self, alpha: float, report_progress: ProgressCallback) -> Solver:
        """Solve for `alpha` to the user's tolerance, from `initial_solution` if it is set."""
        solver = self.create_solver()
        if self.initial_solution is not None:
            solver.start_from(*self.initial_solution)
        self.current_solver_and_alpha = solver, alpha

        def report_iteration(iteration: IterationRecord) -> None:
            status = f"objective {iteration.objective:.6g}, {iteration.active} features"
            report_progress(len(solver.history), status)

        solver.solve(alpha, self._options.tol, report_iteration)
        return solver
