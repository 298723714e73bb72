"""New candidate terms for a student: found by boosting on its residuals, or the teacher's."""

from typing import NamedTuple

import numpy as np

from ..._backend.term_constraints import TermConstraints
from ..._backend.term_rows import CategoryBuffer
from . import hyperparameters as hp
from .binned_model import BinnedModel
from .boosting import boost_terms
from .config import SizeBudget
from .distillation_context import DistillationContext
from .distillation_data import DistillationSet


class Proposals(NamedTuple):
    boosted_terms: np.ndarray
    category_bins: np.ndarray  # that `boosted_terms` list
    teacher_terms: np.ndarray  # whose categories are in the students' buffer already

    def import_terms(self, categories: CategoryBuffer, column_fields: np.ndarray) -> np.ndarray:
        """Return all the terms, after adding their lists to the students' `categories`."""
        terms = np.concatenate([self.boosted_terms, self.teacher_terms])
        categories.import_lists(terms[: len(self.boosted_terms)], self.category_bins, column_fields)
        return terms


def _estimate_new_condition_count(model: BinnedModel, budget: SizeBudget) -> float:
    """Estimate how many conditions the next selection adds to `model` or replaces."""
    remaining = SizeBudget(budget.terms - len(model.terms), budget.conditions - model.n_conditions)
    return max(
        remaining.approximate_conditions, hp.MIN_REPLACED_FRACTION * budget.approximate_conditions
    )


class Proposer:
    """It writes to nothing that students share, so it can run beside a refinement."""

    def __init__(self, shared: DistillationContext) -> None:
        self._shared = shared
        self._context = shared.fit
        self._offered_count = 0  # of the teacher's terms
        self._iteration_count = 0
        self._rng = np.random.default_rng([shared.fit.seed, 1 << 22])

    def use_dataset(self, dataset: DistillationSet) -> None:
        context = self._context
        self._dataset = dataset
        self._searcher = dataset.rows.create_searcher(
            context.constraints, 2 + context.search_output_count, CategoryBuffer(), context.seed
        )

    def propose_terms(
        self,
        model: BinnedModel,
        scores: np.ndarray,
        budget: SizeBudget,
        constraints: TermConstraints,
    ) -> Proposals:
        """Return terms for growing `model`, which has these `scores`, to `budget`."""
        shared = self._shared
        hyperparameters = self._context.hyperparameters
        if len(model.terms) < hp.MAX_TERMS_FOR_RESTARTS:
            self._iteration_count = 0  # only iteration 0 has many random restarts
        new_conditions = _estimate_new_condition_count(model, budget)
        count = 4 + int(hyperparameters.candidates_per_condition * new_conditions)
        # The teacher's terms cost no search, and a large student needs them anyway.
        offered_count = max(count - hyperparameters.max_proposals, 0)
        offered = shared.teacher_terms[self._offered_count :][:offered_count]
        self._offered_count += len(offered)
        offered = offered[constraints.are_satisfied(offered, shared.column_fields)]
        boosted = self._boost_terms(scores, count - len(offered), constraints)
        return Proposals(boosted, self._searcher.categories.bins, offered)

    def _boost_terms(
        self, scores: np.ndarray, count: int, constraints: TermConstraints
    ) -> np.ndarray:
        """Return the terms that `count` boosting iterations add to a student with these scores."""
        objective = self._context.objective
        hyperparameters = self._context.hyperparameters
        dataset = self._dataset
        max_rows = float(max(hp.MAX_PROPOSAL_ROWS, self._shared.min_rows))
        params = self._context.boosting_params._replace(
            loss=objective.distillation_function.code,
            learning_rate=hyperparameters.proposal_learning_rate * objective.learning_rate_scale,
            max_step=objective.distillation_function.step_limit,
            ridge=self._shared.ridge,
            feature_fraction=hp.PROPOSAL_FEATURE_FRACTION,
            max_sampled_rows=min(
                hyperparameters.subsample * dataset.rows.binned_rows.n_rows, max_rows
            ),
            min_gain_ratio=hp.PROPOSAL_GAIN_RATIO,
            condition_penalty=0.0,
        )
        seed = int(self._rng.integers(2**63))
        searcher = self._searcher
        searcher.categories.size = 0
        searcher.constraints = constraints
        searcher.min_hessian = self._shared.support.estimate_min_hessian(
            dataset.compute_derivatives(scores).hessians.mean(axis=0)
        )
        searcher.configure_search(
            1, self._context.search_output_count, hp.THRESHOLD_PREFERENCE, seed
        )
        rows = searcher.create_boosting_rows(
            dataset.get_loss_inputs(scores).copy(),
            dataset.targets,
            dataset.weights,
            dataset.sample_weight,
        )
        iterations = range(self._iteration_count, self._iteration_count + count)
        self._iteration_count += count
        terms, _ = boost_terms(
            searcher,
            rows,
            params,
            objective.parameters,
            constraints.filter_columns(self._shared.teacher.columns),
            iterations,
            seed,
        )
        return terms
