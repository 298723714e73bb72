"""Gradient boosting of terms, for the teacher, for pilot runs and for a student's candidates."""

from typing import NamedTuple

import numpy as np

from ..._backend.term_constraints import TermConstraints
from ..._backend.term_rows import (
    MAX_ACTIVE_COLUMNS,
    CategoryBuffer,
    TermRows,
    TermSearcher,
)
from ..._kernels.terse.boosting import BoostingParams, BoostingRows
from ..._threads import Threads
from . import hyperparameters as hp
from .config import FitConfig
from .hyperparameters import Hyperparameters
from .loss_problem import LossProblem
from .objectives import Objective
from .sketching import boost_on_sketches, count_search_outputs
from .subsampling import TrainingSubsample
from .weight_fitting import minimize_loss


class FitContext(NamedTuple):
    """What all steps of a fit share."""

    objective: Objective
    constraints: TermConstraints
    hyperparameters: Hyperparameters
    boosting_params: BoostingParams
    baseline: np.ndarray  # the intercept of the model without terms
    seed: int
    threads: Threads
    column_inputs: np.ndarray  # (columns, 2): the first and the last input behind each column
    design_effect: float  # see `FitConfig`
    search_output_count: int  # below the objective's outputs if boosting works on sketches

    @property
    def joint_columns(self) -> np.ndarray:
        """The columns derived from two inputs, which cost a condition if used."""
        return np.flatnonzero(self.column_inputs[:, 0] != self.column_inputs[:, 1])


def create_context(
    objective: Objective,
    config: FitConfig,
    constraints: TermConstraints,
    column_inputs: np.ndarray,
    subsample: TrainingSubsample,
    threads: Threads,
) -> FitContext:
    """Compute the baseline and the ridge penalty from the first subsample."""
    hyperparameters = config.hyperparameters
    weights = subsample.loss_weights
    baseline = objective.compute_baseline(subsample.targets, weights)
    offset = subsample.row_data.offset
    if offset.any():
        problem = LossProblem(
            objective.function,
            objective.parameters,
            subsample.row_data,
            subsample.sample_weight,
            threads,
        )
        mean_offset = offset[0] @ subsample.sample_weight / problem.total_weight
        no_values = np.zeros((0, offset.shape[1]), np.float32)
        start = baseline[None] - mean_offset
        baseline = minimize_loss(problem, no_values, start, 0.0, tolerance=1e-9)[0][0]
    scores = subsample.rows.binned_rows.pad_rows(baseline[:, None]) + offset
    baseline_derivatives = objective.compute_derivatives(scores, subsample.targets, weights)
    boosting_params = BoostingParams(
        loss=objective.function.code,
        learning_rate=hyperparameters.learning_rate * objective.learning_rate_scale,
        max_step=objective.function.step_limit,
        ridge=objective.compute_ridge(baseline_derivatives, subsample.sample_weight),
        max_sampled_rows=float(hyperparameters.max_sampled_rows),
        feature_fraction=hyperparameters.feature_fraction,
        min_gain_ratio=1.0,
        condition_penalty=hyperparameters.condition_penalties[0],
        min_category_gain=hyperparameters.min_category_gain,
        category_penalty=hyperparameters.category_penalty,
    )
    return FitContext(
        objective=objective,
        constraints=constraints,
        hyperparameters=hyperparameters,
        boosting_params=boosting_params,
        baseline=baseline,
        seed=config.seed,
        threads=threads,
        column_inputs=column_inputs,
        design_effect=config.design_effect,
        search_output_count=count_search_outputs(
            objective.n_outputs, subsample.rows.binned_data.columns
        ),
    )


def create_training_problem(context: FitContext, subsample: TrainingSubsample) -> LossProblem:
    """Return the validation loss on the real targets, for scores in the units of the link."""
    objective = context.objective
    offset = subsample.row_data.offset * np.float32(objective.function.link_scale)
    return LossProblem(
        objective.validation_function,
        objective.parameters,
        subsample.row_data._replace(offset=offset),
        subsample.sample_weight,
        context.threads,
    )


def _draw_shortlist(gains: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the best columns, and random others, which may matter only in interactions."""
    priorities = gains * rng.random(len(gains)) ** 2
    best_count = hp.SHORTLIST_SIZE // 4
    priorities[np.argpartition(-gains, best_count)[:best_count]] = np.inf
    return np.sort(np.argpartition(-priorities, hp.SHORTLIST_SIZE)[: hp.SHORTLIST_SIZE])


def boost_terms(
    searcher: TermSearcher,
    rows: BoostingRows,
    params: BoostingParams,
    loss_parameters: np.ndarray,
    columns: np.ndarray,
    iterations: range,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Run boosting iterations on `rows`, and return their terms and coefficients.

    A `searcher` that is configured for fewer outputs than `rows` have works on sketches of them.
    """
    if searcher.n_outputs == len(rows.scores) or not iterations:
        return _boost_columns(searcher, rows, params, loss_parameters, columns, iterations, seed)

    def find_terms(sketch: BoostingRows, sketch_params: BoostingParams, batch: range) -> np.ndarray:
        return _boost_columns(
            searcher, sketch, sketch_params, loss_parameters, columns, batch, seed ^ batch.start
        )[0]

    rng = np.random.default_rng(seed)
    return boost_on_sketches(searcher, find_terms, rows, params, loss_parameters, iterations, rng)


def _boost_columns(
    searcher: TermSearcher,
    rows: BoostingRows,
    params: BoostingParams,
    loss_parameters: np.ndarray,
    columns: np.ndarray,
    iterations: range,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """With more columns than one search takes, the iterations use changing shortlists of them."""
    if len(columns) <= MAX_ACTIVE_COLUMNS:
        return searcher.boost(rows, params, loss_parameters, columns, iterations)
    rng = np.random.default_rng(seed)
    batches = []
    for start in iterations[:: hp.SHORTLIST_ITERATIONS]:
        gains = searcher.compute_column_gains(rows, params, loss_parameters)
        shortlist = columns[_draw_shortlist(gains[columns], rng)]
        batch = range(start, min(start + hp.SHORTLIST_ITERATIONS, iterations.stop))
        batches.append(searcher.boost(rows, params, loss_parameters, shortlist, batch))
    terms, coefficients = map(np.concatenate, zip(*batches, strict=True))
    return terms, coefficients


class BoostingHistory(NamedTuple):
    """The results of consecutive iterations of one boosting run."""

    terms: np.ndarray
    coefficients: np.ndarray  # (terms, 2, outputs): each term's weights and intercept change
    category_bins: np.ndarray  # that the terms' categorical conditions list
    restart_column: int  # of the random restart that found the last term, or -1

    @classmethod
    def create_empty(cls, context: FitContext) -> "BoostingHistory":
        return cls(
            terms=context.constraints.create_empty_terms(),
            coefficients=np.zeros((0, 2, context.objective.n_outputs), np.float32),
            category_bins=np.zeros(0, np.int32),
            restart_column=-1,
        )

    def extend(self, later: list["BoostingHistory"]) -> "BoostingHistory":
        parts = [self, *later]
        return BoostingHistory(
            terms=np.concatenate([part.terms for part in parts]),
            coefficients=np.concatenate([part.coefficients for part in parts]),
            category_bins=np.concatenate([part.category_bins for part in parts]),
            restart_column=parts[-1].restart_column,
        )

    def compute_scores(
        self,
        rows: TermRows,
        baseline: np.ndarray,
        iteration_count: int | None = None,
        offset: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Return the scores after the first `iteration_count` iterations, as (outputs, rows)."""
        scores = rows.binned_rows.pad_rows(baseline[:, None])
        scores += offset
        span = slice(iteration_count)
        rows.add_to_scores(
            self.terms[span], CategoryBuffer(self.category_bins), self.coefficients[span], scores
        )
        return scores


class BoostingRun:
    """One boosting run on a subsample, which starts from `history` or else from the baseline."""

    def __init__(
        self,
        context: FitContext,
        run_index: int,
        subsample: TrainingSubsample,
        sample_weight: np.ndarray,
        history: BoostingHistory | None = None,
    ) -> None:
        history = history or BoostingHistory.create_empty(context)
        self._context = context
        self._run_index = run_index
        self._iteration = len(history.terms)
        self._categories = CategoryBuffer(history.category_bins)
        self.searcher = subsample.rows.create_searcher(
            context.constraints,
            2 + context.search_output_count,
            self._categories,
            context.seed + run_index,
        )
        self.searcher.last_restart_feature = history.restart_column
        self.scores = history.compute_scores(
            subsample.rows, context.baseline, offset=subsample.row_data.offset
        )
        self._sampled_rows = min(
            context.hyperparameters.subsample * np.count_nonzero(sample_weight),
            context.boosting_params.max_sampled_rows,
        )
        weights = subsample.row_data.class_weights * sample_weight
        self._rows = self.searcher.create_boosting_rows(
            self.scores, subsample.targets, weights, sample_weight
        )

    def _get_params(self) -> BoostingParams:
        hyperparameters = self._context.hyperparameters
        growth = max(1, self._iteration / hyperparameters.constant_rate_iterations)
        rate = min(hyperparameters.learning_rate * growth, hyperparameters.max_learning_rate)
        penalties = hyperparameters.condition_penalties
        # A long run is fitting fine structure, whose conditions each gain little.
        decay = max(1, self._iteration / hyperparameters.constant_penalty_iterations)
        return self._context.boosting_params._replace(
            learning_rate=rate * self._context.objective.learning_rate_scale,
            max_sampled_rows=float(self._sampled_rows),
            condition_penalty=penalties[self._run_index % len(penalties)] / decay,
        )

    def advance_to(self, iteration: int, columns: np.ndarray) -> BoostingHistory:
        """Boost on `columns` until the run has `iteration` iterations, and return the new ones."""
        context = self._context
        category_start = self._categories.size
        seed = (context.seed << 40 ^ self._run_index << 24 ^ self._iteration) % 2**63
        self.searcher.configure_search(
            1, context.search_output_count, context.hyperparameters.threshold_discount, seed
        )
        terms, coefficients = boost_terms(
            self.searcher,
            self._rows,
            self._get_params(),
            context.objective.parameters,
            columns,
            range(self._iteration, iteration),
            seed,
        )
        self._iteration = iteration
        category_bins = self._categories.bins[category_start : self._categories.size].copy()
        return BoostingHistory(
            terms, coefficients, category_bins, self.searcher.last_restart_feature
        )
