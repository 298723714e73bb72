"""The base class of the sparse linear estimators."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from .._communicator import SINGLE_PROCESS
from .._data.dataset import Dataset
from .._data.design import DesignMatrix, make_design
from .._data.inputs import read_per_feature_values
from .._data.offset import parse_offset_feature, split_offset
from .._data.partitioning import is_dask
from .._data.schema import Outputs
from .._losses.functions import get_loss_function
from .._model.model import Model
from .._model.terms import LINEAR_KINDS
from .._solver.objective import PENALTIES, Loss
from .._solver.solver import IterationRecord, Solver
from .._threads import Threads
from .._training.linear.outliers import find_harmful_outliers
from .._training.linear.path import LinearProblem, SolverOptions, ValidationLoss, make_penalty
from .._training.linear.terms import (
    add_median_imputation,
    convert_terms_to_weights,
    convert_weights_to_terms,
    write_coefficients,
)
from .._training.outliers import clip_outliers
from .._training.progress import ProgressCallback
from .._training.reference import add_reference_statistics
from .._training.statistics import attach_training_statistics
from .distributed import call_on_cluster, fit_on_cluster
from .fit_inputs import FitInputs
from .losses import make_link, resolve_loss_parameter
from .parameters import ParameterConstraint
from .selection import FeatureSelector
from .serialization import NUMBER, make_array_dict_constraint
from .session import open_fit_session

_DEFAULT_PATH_LENGTH = 30
_VALIDATION_FRACTION = 0.2
_MIN_VALIDATION_ROWS = 10_000  # enough to rank the alphas


class RegularizationPath(NamedTuple):
    """Solutions along a regularisation path. The first axis of each array indexes the alphas."""

    alphas: np.ndarray
    coefs: np.ndarray  # (alphas, outputs, features)
    intercepts: np.ndarray  # (alphas, outputs)
    objectives: np.ndarray


class LinearEstimator(FeatureSelector):
    _saved_attributes: ClassVar[dict[str, ParameterConstraint]] = {
        "alpha_": NUMBER,
        "objective_": NUMBER,
        "violation_": NUMBER,
        "history_": make_array_dict_constraint(*IterationRecord._fields),
        "validation_curve_": make_array_dict_constraint("alpha", "loss"),
    }
    _term_kinds = LINEAR_KINDS

    alpha: Any
    penalty: str
    loss: str
    update: str
    standardize: bool
    max_features: int | None
    penalty_factor: Any
    offset_feature: str | int | None
    tol: float
    max_iter: int
    cv: Any
    verbose: bool | int

    @property
    def _needs_validation(self) -> bool:
        return isinstance(self.alpha, str)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        groups: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the model. With `alpha="auto"`, `X_val` and `y_val` replace the folds.

        `sample_weight_val` weights the rows of `X_val`. Rows with the same value in `groups` stay
        in one fold.

        Ctrl-C raises KeyboardInterrupt as usual, and leaves the estimator fitted with the current
        weights. With `warm_start=True` the next `fit` resumes from there.
        """
        if is_dask(X):
            fit_on_cluster(self, X, y, sample_weight, X_val, y_val, groups, sample_weight_val)
            return self
        inputs = self._read_fit_inputs(X, y, sample_weight, X_val, y_val, groups, sample_weight_val)
        with open_fit_session(self.n_jobs, self.verbose, "Solving") as session:
            design, problem = self._build_linear_problem(inputs, session.threads)
            session.save_partial_model = lambda: self._store_fit_results(
                inputs, design, problem, finished=False
            )
            self._solve(inputs, design, problem, session.report)
            self._store_fit_results(inputs, design, problem, finished=True)
            _warn_of_outliers(inputs, design, problem)
        self._warn_if_empty("A smaller alpha selects more features.", inputs.data.communicator)
        return self

    def path(
        self, X: Any, y: Any, alphas: Any = None, sample_weight: Any = None
    ) -> RegularizationPath:
        """Solve for each alpha, starting from the previous solution. The estimator is unchanged.

        By default there are 30 alphas, from the largest useful one down to 1% of it.
        """
        # A fixed alpha needs no folds.
        unfitted = clone(self).set_params(warm_start=False, alpha=0.0)
        if is_dask(X):
            path: RegularizationPath = call_on_cluster(
                unfitted, "path", X, y, sample_weight, alphas=alphas
            )
            return path
        inputs = unfitted._read_fit_inputs(X, y, sample_weight, None, None)
        if alphas is not None:
            alphas = np.array(alphas, np.float64, ndmin=1)
            if alphas.ndim != 1 or not alphas.size or not ((alphas >= 0) & (alphas < np.inf)).all():
                raise ValueError("alphas must be a list of finite numbers of at least 0.")
        with open_fit_session(self.n_jobs, self.verbose, "Solving") as session:
            design, problem = self._build_linear_problem(inputs, session.threads)
            if self.max_features is not None:
                problem.limit_features(self.max_features, None if alphas is None else alphas.min())
            alphas = problem.compute_alpha_grid(_DEFAULT_PATH_LENGTH) if alphas is None else alphas
            n_alphas = len(alphas)
            n_outputs = inputs.outputs.count
            path = RegularizationPath(
                alphas=alphas,
                coefs=np.zeros((n_alphas, n_outputs, design.schema.n_inputs)),
                intercepts=np.zeros((n_alphas, n_outputs)),
                objectives=np.zeros(n_alphas),
            )
            if (offset_feature := self._find_offset_feature(inputs)) is not None:
                path.coefs[:, :, offset_feature] = 1
            solver = problem.create_solver()
            for step, index in enumerate(np.argsort(-alphas), 1):
                solver.solve(alphas[index], self.tol)
                self._warn_unless_converged(solver)
                terms, path.intercepts[index] = convert_weights_to_terms(
                    design, *problem.get_solution(solver)
                )
                write_coefficients(terms, path.coefs[index])
                path.objectives[index] = solver.compute_objective(alphas[index])
                session.report(step, f"alpha {alphas[index]:.3g}, {len(terms)} features")
        return path

    def _build_linear_problem(
        self, inputs: FitInputs, threads: Threads
    ) -> tuple[DesignMatrix, LinearProblem]:
        self._check_update(inputs.outputs, inputs.data.communicator is not SINGLE_PROCESS)
        data = self._prepare_rows(inputs.data, inputs, "y")
        penalty_factors = read_per_feature_values(
            self.penalty_factor, data.table.schema, "penalty_factor"
        )
        design = make_design(data, bool(self.standardize))
        parameter = resolve_loss_parameter(self, data, inputs.outputs)
        loss = Loss.from_dataset(self.loss, parameter, data, inputs.outputs, threads)
        penalty = make_penalty(design, PENALTIES[self.penalty], penalty_factors)
        options = SolverOptions(update=self.update, tol=float(self.tol), max_iter=self.max_iter)
        return design, LinearProblem(design, loss, penalty, options)

    def _prepare_rows(self, data: Dataset, inputs: FitInputs, y_name: str | None) -> Dataset:
        """Split off the offset, and clip outliers under a log link, with a warning if `y_name`."""
        data = split_offset(data, self._find_offset_feature(inputs))
        if get_loss_function(self.loss, inputs.outputs.task).link != "log":
            return data
        return replace(data, y=clip_outliers(data.normalize_weights(), True, y_name).y)

    def _find_offset_feature(self, inputs: FitInputs) -> int | None:
        return parse_offset_feature(self.offset_feature, inputs.data.table.schema, inputs.outputs)

    def _check_update(self, outputs: Outputs, is_on_cluster: bool) -> None:
        """Raise ValueError if `update` does not support the loss, the penalty or Dask."""
        unsupported = None
        if self.update != "auto" and is_on_cluster:
            unsupported = "Dask, where each feature would cost a round trip"
        elif (
            self.update == "gradboost"
            and get_loss_function(self.loss, outputs.task).hessian_bound is None
        ):
            unsupported = f'loss="{self.loss}", whose hessian is unbounded'
        elif self.update == "adaboost" and self.loss not in ("log", "exponential"):
            unsupported = f'loss="{self.loss}", only "log" and "exponential"'
        elif self.update == "adaboost" and (
            self.penalty == "l2" or (self.penalty == "l1/l2" and outputs.count > 1)
        ):
            unsupported = f'penalty="{self.penalty}" here, only "l1" and "l1/linf"'
        if unsupported:
            raise ValueError(
                f'update="{self.update}" does not support {unsupported}. Use update="auto".'
            )

    def _solve(
        self,
        inputs: FitInputs,
        design: DesignMatrix,
        problem: LinearProblem,
        report: ProgressCallback,
    ) -> None:
        """Choose alpha by validation if it is "auto", and solve on all rows."""
        alpha = None if isinstance(self.alpha, str) else float(self.alpha)
        if self.max_features is not None:
            problem.limit_features(self.max_features, alpha)
        if alpha is None:
            alpha = problem.choose_alpha(
                self._make_validation_splits(inputs, design, problem), report
            )
        elif (initial_model := self._warm_start_model) is not None:
            weights, intercept = convert_terms_to_weights(
                design, initial_model.terms, initial_model.intercept
            )
            problem.initial_solution = weights[problem.columns], intercept
        self._warn_unless_converged(problem.solve(alpha, report))

    def _make_validation_splits(
        self, inputs: FitInputs, design: DesignMatrix, problem: LinearProblem
    ) -> list[tuple[Loss, ValidationLoss]]:
        """Return (training loss, function from a solver to its validation loss) for each fold."""
        loss = problem.loss
        validation_data = inputs.validation
        if validation_data is not None:
            validation_rows = self._prepare_rows(validation_data, inputs, None)
            validation_loss = Loss.from_dataset(
                self.loss, loss.parameters, validation_rows, inputs.outputs, loss.threads
            )

            def compute_validation_loss(solver: Solver) -> float:
                model = self._build_model(inputs, design, problem, solver)
                return validation_loss.evaluate(
                    model.compute_scores(validation_data.table, loss.threads)
                ).value

            return [(loss, compute_validation_loss)]

        def make_fold_scorer(test_indices: np.ndarray) -> ValidationLoss:
            fold_loss = loss.take(test_indices)
            return lambda solver: fold_loss.evaluate(solver.scores[test_indices]).value

        min_rows = int(_MIN_VALIDATION_ROWS / loss.n_outputs**0.5)  # each output adds run time
        folds = inputs.make_validation_folds(self.cv, _VALIDATION_FRACTION, min_rows)
        if not folds:  # a single row cannot be split
            return [(loss, make_fold_scorer(np.arange(inputs.data.n_rows)))]
        return [(loss.mask_rows(train), make_fold_scorer(test)) for train, test in folds]

    def _build_model(
        self, inputs: FitInputs, design: DesignMatrix, problem: LinearProblem, solver: Solver
    ) -> Model:
        terms, intercept = convert_weights_to_terms(design, *problem.get_solution(solver))
        link = make_link(self.loss, inputs.outputs)
        return Model(
            schema=design.schema,
            outputs=inputs.outputs,
            intercept=intercept,
            terms=terms,
            link=link,
            offset_feature=self._find_offset_feature(inputs),
        )

    def _store_fit_results(
        self, inputs: FitInputs, design: DesignMatrix, problem: LinearProblem, finished: bool
    ) -> None:
        if problem.current_solver_and_alpha is None:
            return
        solver, alpha = problem.current_solver_and_alpha
        self.alpha_ = float(alpha)
        self.objective_ = solver.compute_objective(alpha)
        self.violation_ = solver.violation
        self.history_ = {
            name: np.array([getattr(step, name) for step in solver.history])
            for name in IterationRecord._fields
        }
        self.validation_curve_ = problem.validation_curve.to_dict("alpha")
        model = self._build_model(inputs, design, problem, solver)
        threads = problem.loss.threads
        imputing_terms = add_median_imputation(model.terms, design, inputs.data, threads)
        terms = add_reference_statistics(imputing_terms, inputs.data, threads, finished)
        model = replace(model, terms=terms)
        self._set_model(
            attach_training_statistics(model, inputs.data, threads) if finished else model
        )

    def _warn_unless_converged(self, solver: Solver) -> None:
        if not solver.converged:
            solver.loss.communicator.warn(
                f"After max_iter={self.max_iter} steps the optimality violation is "
                f"{solver.violation:.2g}, above tol={self.tol}. Increase max_iter, tol or alpha.",
                ConvergenceWarning,
            )

    @property
    def coef_(self) -> np.ndarray:
        # Tools such as shap multiply any `coef_` by X, which is invalid for category codes.
        if lookups := [term for term in self._fitted_model.terms if term.kind == "lookup"]:
            name = self.model_.schema.get_name(lookups[0].conditions[0].feature)
            raise AttributeError(
                f"This model has no coef_, since {name!r} has a weight for each category. Read the "
                "weights with terms() or summary(), and get Shapley values from explain()."
            )
        coefficients = np.zeros(
            (self._fitted_model.outputs.count, self._fitted_model.schema.n_inputs)
        )
        write_coefficients(self._fitted_model.scoring_terms, coefficients)
        return coefficients

    @property
    def intercept_(self) -> np.ndarray:
        return self._fitted_model.intercept

    @property
    def n_iter_(self) -> int:
        return max(1, len(self.history_["objective"]))


def _warn_of_outliers(inputs: FitInputs, design: DesignMatrix, problem: LinearProblem) -> None:
    """Warn about each column whose outliers shrink its weight toward 0."""
    assert problem.current_solver_and_alpha is not None
    solver, _ = problem.current_solver_and_alpha
    row_indices = (
        np.arange(inputs.data.n_rows)
        if inputs.kept_row_indices is None
        else inputs.kept_row_indices
    )
    input_rows = inputs.input_partitioning.to_global_indices(row_indices)
    outliers = find_harmful_outliers(design, problem.loss, solver.gradient, input_rows)
    for feature, value, row, outlier_count in outliers:
        suffix = f", as are {outlier_count - 1} more values" if outlier_count > 1 else ""
        inputs.data.communicator.warn(
            f"Column {design.schema.get_name(feature)!r} has {value:.6g} "
            f"in row {row}, counting from "
            f"0, which is an outlier{suffix}. That shrinks the column's weight toward 0, although "
            "the other rows show a slope. If it is a sentinel or an error, replace it with NaN; "
            "otherwise clip the column or take its logarithm.",
            UserWarning,
        )
