"""Distillation: growing a student whose scores match the teacher's within a size budget."""

import itertools
import math
from functools import partial

import numpy as np

from ..._backend.term_constraints import TermConstraints, get_required_signs
from ..._kernels.terse.binned_data import VARIABLE, convert_narrow_ramps
from . import hyperparameters as hp
from .binned_model import (
    BinnedModel,
    are_long_products,
    count_conditions,
    count_used_columns,
    find_distinct_terms,
    get_condition_columns,
    have_steps,
    list_prefixes,
    list_shortened_terms,
)
from .config import SizeBudget, is_readable
from .distillation_context import DistillationContext
from .effect_selection import get_term_effects, list_effects, list_marginal_terms, prune_effects
from .linear_algebra import Gram, compute_gram, compute_term_sums
from .objectives import Derivatives
from .proposals import Proposals, Proposer
from .refinement import Refiner
from .term_selection import StepwiseSelector

_MIN_TERMS_TO_REUSE_GRAM = 16  # a smaller student's hessians change too much in one selection


def _mark_duplicates(gram: np.ndarray, ridge: float, sizes: np.ndarray) -> np.ndarray:
    """Mark terms that equal a shorter or earlier one. With small hessians the ridge hides that."""
    variances = gram.diagonal() - ridge
    ranks = sizes * len(gram) + np.arange(len(gram))
    are_equal = gram * gram > 0.9999 * np.outer(variances, variances)
    return np.asarray((are_equal & (ranks < ranks[:, None])).any(axis=1))


class Distiller:
    """The workspace for students within one set of constraints.

    Each public method takes a student and returns a new one. Sizes must not decrease.
    """

    def __init__(
        self,
        shared: DistillationContext,
        constraints: TermConstraints,
        max_effects: int | None = None,
        min_condition_gain: float = 0.0,
    ) -> None:
        """`min_condition_gain` is the mean loss that a term must remove for each condition."""
        self._min_condition_gain = min_condition_gain
        self._shared = shared
        self._context = shared.fit
        self._hyperparameters = shared.fit.hyperparameters
        self._threads = shared.fit.threads
        self._categories = shared.categories
        self._constraints = constraints
        self._max_effects = max_effects
        self._proposer = Proposer(shared)
        self._rng = np.random.default_rng([shared.fit.seed, 1 << 21])
        self._condition_count = -1.0
        self._dataset = shared.validation_set  # until the first step selects one

    def _select_dataset(self, condition_count: float) -> None:
        """Advance to the distillation set that suits a student of this size."""
        self._condition_count = max(self._condition_count, condition_count)
        dataset = self._shared.get_training_set(self._condition_count)
        if dataset is self._dataset:
            return
        self._dataset = dataset
        self._proposer.use_dataset(dataset)
        is_small = self._condition_count <= hp.READABLE_CONDITIONS
        self._refiner = self._create_refiner(hp.READABLE_NEIGHBORS if is_small else 1, 1)

    def _create_refiner(self, min_neighbors: int, max_search_outputs: int) -> Refiner:
        return Refiner(
            self._dataset,
            self._context.constraints,
            self._categories,
            self._shared.support,
            min_neighbors,
            max_search_outputs,
            self._shared.ridge,
            self._hyperparameters.min_ramp_width,
        )

    def _compute_values(self, terms: np.ndarray) -> np.ndarray:
        return self._dataset.rows.evaluate_terms(terms, self._categories, self._threads)

    def _compute_scores(self, model: BinnedModel) -> np.ndarray:
        return self._dataset.compute_scores(self._compute_values(model.terms), model)

    def compute_training_loss(self, model: BinnedModel) -> float:
        """Return the distillation loss on the current distillation set."""
        return self._dataset.compute_loss(self._compute_scores(model))

    def _collect_candidates(
        self, model: BinnedModel, proposals: Proposals, budget: SizeBudget
    ) -> np.ndarray:
        """Return the student's terms, followed by distinct candidates to add."""
        new = proposals.import_terms(self._categories, self._shared.column_fields)
        if is_readable(budget.terms, budget.conditions):
            convert_narrow_ramps(
                self._dataset.rows.binned_data, new, self._hyperparameters.min_ramp_width
            )
            new = np.concatenate([list_prefixes(new), list_shortened_terms(model.terms)])
        terms = np.concatenate([model.terms, new])
        terms = terms[find_distinct_terms(terms)]
        keep_mask = np.ones(len(terms), bool)
        new = terms[len(model.terms) :]
        keep_mask[len(model.terms) :] = self._shared.support.are_supported(
            new, self._categories, is_readable(budget.terms, budget.conditions)
        )
        return terms[keep_mask]

    def _approximate_loss(
        self, model: BinnedModel, values: np.ndarray, derivatives: Derivatives
    ) -> tuple[Gram, np.ndarray, np.ndarray]:
        """Return G and b of the loss ½ w'Gw - b'w around the student, and the outputs' scales.

        `values` are those of the student's terms, followed by those of other candidates.
        """
        ridge = self._shared.ridge
        count = len(model.terms)
        hessian, scales = self._dataset.compute_shared_hessian(derivatives, ridge)
        gram = compute_gram(values, hessian, ridge, self._threads)
        gradient_sums = derivatives.gradients.sum(axis=1, dtype=float)
        term_gradients = compute_term_sums(values, derivatives.gradients, self._threads)
        right_side = (np.outer(gram.means, gradient_sums) - term_gradients) * scales
        right_side += gram.matrix[:, :count] @ (model.weights / scales)
        right_side[:count] -= ridge * model.weights / scales
        return gram, right_side, scales

    def _compute_costs(self, terms: np.ndarray, gram: Gram, budget: SizeBudget) -> np.ndarray:
        """Return what divides each candidate's gain in the selection."""
        sizes = count_conditions(terms)
        if budget.conditions < math.inf:
            costs = sizes**self._hyperparameters.cost_power
        else:
            costs = sizes**hp.TERM_BUDGET_COST_POWER
        if is_readable(budget.terms, budget.conditions):
            if self._constraints.max_rule_length > 1:
                costs[are_long_products(terms)] *= hp.LONG_PRODUCT_COST
            costs[_mark_duplicates(gram.matrix, self._shared.ridge, sizes)] = np.inf
        return np.asarray(costs)

    def _restrict_to_effects(self, terms: np.ndarray) -> TermConstraints:
        """Return constraints under which a search adds no effect to those of `terms`."""
        if self._max_effects is None:
            return self._constraints
        fields = self._shared.column_fields
        effects = list_effects(get_term_effects(terms, fields))
        sets = [np.flatnonzero(np.isin(fields[:, VARIABLE], effect)) for effect in effects]
        return self._constraints.restrict_to_sets(sets, len(fields))

    def _is_within_budget(self, terms: np.ndarray, budget: SizeBudget) -> bool:
        surcharge = count_used_columns(terms, self._context.joint_columns)
        return budget.allows(len(terms), int(count_conditions(terms).sum()) + surcharge)

    def _select_terms(self, model: BinnedModel, budget: SizeBudget) -> BinnedModel:
        """Select terms within `budget`; prune effects; then refill within those left."""
        fields = self._shared.column_fields
        max_effects = self._max_effects or math.inf
        if model.n_conditions >= hp.SETTLED_CONDITIONS_PER_EFFECT * max_effects:
            return self._select_among_candidates(
                model, budget, self._restrict_to_effects(model.terms)
            )
        model = self._select_among_candidates(model, budget, self._constraints)
        if len(list_effects(get_term_effects(model.terms, fields))) <= max_effects:
            return model
        # With these terms present, a pair is credited only with what its main effects cannot fit.
        terms = np.concatenate([model.terms, list_marginal_terms(model.terms, fields)])
        terms = terms[find_distinct_terms(terms)]
        values = self._compute_values(terms)
        scores = self._dataset.compute_scores(values[: len(model.terms)], model)
        derivatives = self._dataset.compute_derivatives(scores)
        gram, right_side, scales = self._approximate_loss(model, values, derivatives)
        mask = prune_effects(
            gram.matrix, right_side, get_term_effects(terms, fields), int(max_effects)
        )
        constraints = self._restrict_to_effects(terms[mask])
        kept_gram = gram.take(mask)
        weights = np.linalg.solve(kept_gram.matrix, right_side[mask]) * scales
        shift = gram.means[: len(model.terms)] @ model.weights - kept_gram.means @ weights
        pruned = BinnedModel(terms[mask], weights, model.intercept + shift)
        pruned = self._dataset.fit_weights(pruned, values[mask], self._shared.ridge, kept_gram)
        return self._select_among_candidates(pruned, budget, constraints)

    def _select_among_candidates(
        self,
        model: BinnedModel,
        budget: SizeBudget,
        constraints: TermConstraints,
        proposals: Proposals | None = None,
    ) -> BinnedModel:
        """Select the best terms within `budget` among the student's and new candidates."""
        dataset = self._dataset
        old_count = len(model.terms)
        scores = self._compute_scores(model)
        proposals = proposals or self._proposer.propose_terms(model, scores, budget, constraints)
        terms = self._collect_candidates(model, proposals, budget)
        values = self._compute_values(terms)
        derivatives = dataset.compute_derivatives(scores)
        gram, right_side, scales = self._approximate_loss(model, values, derivatives)
        costs = self._compute_costs(terms, gram, budget)
        signs = get_required_signs(terms, dataset.rows.binned_data.columns)
        max_correlation = hp.MAX_CORRELATION
        if is_readable(budget.terms, budget.conditions):
            max_correlation = hp.MAX_READABLE_CORRELATION
        condition_gain = self._min_condition_gain
        if condition_gain:
            condition_gain += hp.EFFECT_NULL_GAIN * derivatives.loss / dataset.total_weight
        min_gain = 1e-6 * self._shared.empty_model.distillation_loss + 2 * condition_gain
        min_gain = min_gain * dataset.total_weight + 1e-30

        def create_selector() -> StepwiseSelector:
            sizes = count_conditions(terms)
            return StepwiseSelector(
                gram.matrix, right_side, old_count, sizes, costs, signs, max_correlation
            )

        def fit_selected(mask: np.ndarray, weights: np.ndarray) -> BinnedModel:
            shift = gram.means[:old_count] @ model.weights - gram.means[mask] @ weights
            start = BinnedModel(terms[mask], weights, model.intercept + shift)
            reuses_gram = dataset.has_constant_hessian or old_count >= _MIN_TERMS_TO_REUSE_GRAM
            selected_gram = gram.take(mask) if reuses_gram else None
            # Overwriting `values` is faster than copying a subset, and needs no further memory.
            selected_values = dataset.rows.evaluate_terms(
                start.terms, self._categories, self._threads, out=values[: len(weights)]
            )
            return dataset.fit_weights(start, selected_values, self._shared.ridge, selected_gram)

        joint_columns = self._context.joint_columns
        for reserved in itertools.count(count_used_columns(model.terms, joint_columns)):
            net_budget = budget._replace(conditions=max(budget.conditions - reserved, 0))
            selector = create_selector()
            selector.select(net_budget, min_gain)
            if condition_gain:
                is_step = have_steps(terms, self._shared.column_fields, hp.MIN_STEP_COLUMN_BINS)
                selector.prune(np.where(is_step, hp.STEP_COST, 1.0), min_gain)
            if self._is_within_budget(terms[selector.selected_mask], budget):
                break
        selected = fit_selected(selector.selected_mask, selector.weights * scales)
        allowance = hp.STEP_COST * condition_gain * old_count  # for pruned steps
        was_within_budget = self._is_within_budget(model.terms, budget)
        if selected.distillation_loss <= derivatives.loss + allowance or not was_within_budget:
            return selected
        # The selected terms increased the loss. Rows with saturated probabilities have near-zero
        # hessians, so `gram` ignores them. Forward selection keeps the current terms.
        selector = create_selector()
        added_count = len(selector.select_forward(net_budget, min_gain))
        if not self._is_within_budget(terms[selector.selected_mask], budget):
            return model._replace(distillation_loss=derivatives.loss)
        weights = np.pad(model.weights, ((0, added_count), (0, 0)))
        selected = fit_selected(selector.selected_mask, weights)
        return selected.take(np.flatnonzero(selected.weights.any(axis=1)))

    def _refine(
        self,
        model: BinnedModel,
        budget: SizeBudget,
        may_grow: bool,
        tries_replacements: bool = False,
    ) -> BinnedModel:
        loss = max(model.distillation_loss, 1e-6 * self._shared.empty_model.distillation_loss)
        penalty = self._hyperparameters.refinement_penalty * loss
        penalty *= self._dataset.total_weight / max(model.n_conditions, 1)
        if budget.conditions == math.inf:
            penalty *= 0.5
        constraints = self._restrict_to_effects(model.terms)
        columns = constraints.filter_columns(self._shared.teacher.columns)
        if not may_grow:  # a further derived column would cost a condition
            unused = np.setdiff1d(self._context.joint_columns, get_condition_columns(model.terms))
            columns = columns[~np.isin(columns, unused)]
        return self._refiner.refine(
            model,
            constraints,
            columns,
            self._rng,
            condition_penalty=penalty,
            is_readable=is_readable(budget.terms, budget.conditions),
            may_grow=may_grow,
            tries_replacements=tries_replacements,
        )

    def grow_model(self, model: BinnedModel, budget: SizeBudget, refines: bool) -> BinnedModel:
        """Return a student that fills a larger budget."""
        self._select_dataset(budget.conditions)
        if not refines or len(model.terms) > self._hyperparameters.max_refined_terms:
            return self._select_terms(model, budget)
        refine = partial(self._refine, model, budget, may_grow=True)
        if self._max_effects is not None or budget.conditions <= hp.MAX_SEQUENTIAL_CONDITIONS:
            return self._select_terms(refine(), budget)
        # Refinement changes a larger student's residuals so little that proposals need not wait.
        scores = self._compute_scores(model)
        propose = partial(self._proposer.propose_terms, model, scores, budget, self._constraints)
        refined, proposals = self._threads.call_both(refine, propose)
        return self._select_among_candidates(refined, budget, self._constraints, proposals)

    def refine_without_growth(self, model: BinnedModel, budget: SizeBudget) -> BinnedModel:
        if len(model.terms) > self._hyperparameters.max_refined_terms:
            return model
        return self._refine(model, budget, may_grow=False)

    def swap_terms(self, model: BinnedModel, budget: SizeBudget, attempt: int) -> BinnedModel:
        """Exceed the budget by an amount that depends on `attempt`, refine, and prune back."""
        self._select_dataset(model.n_conditions)  # which can grow under a budget of terms
        is_small = is_readable(len(model.terms), model.n_conditions)
        self._rng = np.random.default_rng([self._context.seed, 1 << 23, attempt])
        multiples: tuple[float, ...] = hp.LARGE_SWAP_BUDGET_MULTIPLES
        if is_small:
            multiples = hp.SWAP_BUDGET_MULTIPLES[attempt % len(hp.SWAP_BUDGET_MULTIPLES)]
            if self._refiner.min_neighbors < hp.SWAP_NEIGHBORS:
                self._refiner = self._create_refiner(hp.SWAP_NEIGHBORS, hp.MAX_UNSKETCHED_OUTPUTS)
        for multiple in multiples:
            model = self._select_terms(model, budget.scale(multiple, slack=1))
            model = self._refine(model, budget, may_grow=True, tries_replacements=is_small)
        model = self._select_terms(model, budget)
        return self._refine(model, budget, may_grow=budget.conditions == math.inf)
