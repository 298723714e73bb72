"""The size curve: students of increasing size, their estimated losses, and the choice of one."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._backend.term_constraints import TermConstraints
from . import hyperparameters as hp
from .binned_model import BinnedModel
from .config import FitConfig, SizeBudget
from .direct_fit import DirectFitter
from .distillation import Distiller
from .distillation_context import DistillationContext


class SizeCurvePoint(NamedTuple):
    model: BinnedModel
    loss: float  # estimated for new rows
    is_simple: bool = False  # whether the model is limited to simple terms


# Called after each step with all points so far and the best one.
CurveCallback = Callable[[list[SizeCurvePoint], SizeCurvePoint], None]


def iter_sizes() -> Iterator[int]:
    """Yield the condition counts of the size curve, without end."""
    yield from hp.FIRST_SIZES
    size = hp.FIRST_SIZES[-1]
    while True:
        size *= hp.SIZE_GROWTH
        yield size


def filter_increasing_sizes(
    sizes: list[tuple[int, int]], losses: list[float], best_index: int
) -> list[int]:
    """Return `best_index` and others, in an order in which terms and conditions both increase."""
    by_size = {sizes[best_index]: best_index}
    for index in sorted(range(len(sizes)), key=losses.__getitem__):
        size = sizes[index]
        if all((size[0] - terms) * (size[1] - conditions) > 0 for terms, conditions in by_size):
            by_size[size] = index
    return [by_size[size] for size in sorted(by_size)]


class _Growth(NamedTuple):
    """Students of increasing size from one distiller."""

    points: list[SizeCurvePoint]  # the empty model, then one for each size tried
    last_size: int
    is_finished: bool  # whether a larger size could not be selected


class SizeSelector:
    def __init__(
        self,
        shared: DistillationContext,
        config: FitConfig,
        budget: SizeBudget,
        fills_budget: bool,
        on_progress: CurveCallback,
    ) -> None:
        """With `fills_budget`, the largest student is selected whatever the estimates say."""
        teacher = shared.teacher
        self._shared = shared
        self._context = shared.fit
        self._teacher = teacher
        self._direct_fitter = DirectFitter(shared)
        self._user_budget = budget
        self._budget = SizeBudget(
            terms=min(budget.terms, hp.MAX_TERMS),
            conditions=min(budget.conditions, teacher.max_supported_conditions),
        )
        self._fills_budget = fills_budget
        self._has_effect_budget = config.max_effects is not None
        self._on_progress = on_progress
        self._teacher_loss = shared.sampler.estimate_teacher_loss()
        self._baseline_distillation_loss = shared.compute_validation_loss(shared.empty_model)
        self._size_penalty = teacher.size_penalty
        constraints = shared.fit.constraints
        simple_constraints = limit_to_pairs(constraints, hp.SIMPLE_TERM_LENGTH)
        min_gain = 0.0
        if config.max_effects is not None:
            constraints = limit_to_pairs(constraints, hp.EFFECT_TERM_LENGTH)
            baseline_sum = teacher.baseline_loss * shared.validation_set.total_weight
            has_classes = shared.fit.objective.has_classes
            penalty = hp.CLASS_EFFECT_PENALTY if has_classes else hp.REGRESSION_EFFECT_PENALTY
            # Where most of the loss is noise, the penalty is relative to the part that is not.
            gain = max(teacher.baseline_loss - self._teacher_loss, 0)
            penalty *= min(gain / self._add_loss_floor(self._teacher_loss), 1)
            self._size_penalty += penalty / config.max_effects
            self._size_penalty += hp.EFFECT_NATS_PER_CONDITION * teacher.dispersion / baseline_sum
            if not fills_budget:
                min_gain = self._size_penalty * self._add_loss_floor(self._teacher_loss)
        self._distiller = Distiller(shared, constraints, config.max_effects, min_gain)
        self._simple_distiller = None
        if config.prefers_simple_terms and config.max_effects is None:
            self._simple_distiller = Distiller(shared, simple_constraints)

    def _estimate_point(self, model: BinnedModel, is_simple: bool) -> SizeCurvePoint:
        """Estimate a student's loss on new rows: the teacher's, plus its distillation loss."""
        baseline_loss = self._teacher.baseline_loss
        if not len(model.terms):
            return SizeCurvePoint(model, baseline_loss, is_simple)
        excess = self._context.objective.estimate_excess_loss(
            self._shared.compute_validation_loss(model),
            self._baseline_distillation_loss,
            baseline_loss - self._teacher_loss,
        )
        loss = self._teacher_loss + hp.DISTILLATION_LOSS_WEIGHT * excess
        return SizeCurvePoint(model, loss, is_simple)

    def _create_point(self, model: BinnedModel, is_simple: bool) -> SizeCurvePoint:
        """Return the student's point. One that beats the teacher has its loss on the real rows."""
        if not self._fills_budget and (
            fit := self._direct_fitter.try_fit(model, self._teacher_loss)
        ):
            return SizeCurvePoint(*fit, is_simple)
        point = self._estimate_point(model, is_simple)
        is_size_free = not (self._fills_budget or self._has_effect_budget)
        if is_size_free and model.n_conditions > hp.MAX_DIRECT_CONDITIONS:
            # Where a student beats its teacher, a larger one would only copy the teacher's noise.
            real_loss = self._direct_fitter.estimate_student_loss(model)
            if real_loss < self._teacher_loss:
                return point._replace(loss=real_loss)
        return point

    def _add_loss_floor(self, loss: float) -> float:
        return max(loss, 0) + self._teacher.loss_floor * self._teacher.baseline_loss + 1e-300

    def _compute_criterion(self, loss: float, condition_count: float) -> float:
        """Return the log of the floored loss, plus the size penalty. Lower is better."""
        discount = 0.0
        # Nobody reads a large model, so a condition there costs less, unless it has many weights.
        if self._shared.validation_set.total_weight >= hp.MIN_DISCOUNTED_ROWS:
            limit = hp.FULL_PENALTY_CONDITIONS * self._context.objective.n_outputs
            discount = hp.LARGE_SIZE_DISCOUNT * max(condition_count - limit, 0)
        return math.log(self._add_loss_floor(loss)) + self._size_penalty * (
            condition_count - discount
        )

    def _is_clearly_lower(self, loss: float, simple_loss: float) -> bool:
        ratio = hp.SIMPLE_TERM_LOSS_RATIO**self._context.objective.size_penalty_scale
        return ratio * self._add_loss_floor(loss) < self._add_loss_floor(simple_loss)

    def _find_best(self, points: list[SizeCurvePoint]) -> SizeCurvePoint:
        if self._fills_budget:
            return points[-1]
        return min(
            points, key=lambda point: self._compute_criterion(point.loss, point.model.n_conditions)
        )

    def _can_improve(self, points: list[SizeCurvePoint]) -> bool:
        """Return whether the next size would be the best, if the loss keeps its recent trend."""
        earlier, _, latest = [points[0], *points][-3:]
        earlier_loss = self._shared.compute_validation_loss(earlier.model) + 1e-300
        latest_loss = self._shared.compute_validation_loss(latest.model) + 1e-300
        ratio = min(math.sqrt(latest_loss / earlier_loss), hp.MAX_EXTRAPOLATED_LOSS_RATIO)
        next_loss = latest.loss - latest_loss * (1 - ratio)
        next_size = latest.model.n_conditions * hp.SIZE_GROWTH
        best = self._find_best(points)
        best_criterion = self._compute_criterion(best.loss, best.model.n_conditions)
        return self._compute_criterion(next_loss, next_size) < best_criterion

    def _has_converged(self, points: list[SizeCurvePoint], size: int) -> bool:
        """Return whether a larger student can only copy more of the teacher's noise."""
        if size >= hp.MAX_DIRECT_CONDITIONS and self._find_best(points).loss < self._teacher_loss:
            return True
        tolerance = hp.CONVERGED_DISTILLATION_LOSS * self._teacher.baseline_loss
        return self._shared.compute_validation_loss(points[-1].model) < tolerance

    def _get_limit(self, size: int) -> SizeBudget:
        return SizeBudget(self._budget.terms, min(size, self._budget.conditions))

    def _get_distiller(self, is_simple: bool) -> Distiller:
        return self._simple_distiller if is_simple and self._simple_distiller else self._distiller

    def _grow(self, growth: _Growth, is_simple: bool) -> _Growth:
        """Continue with larger sizes: with simple terms, up to the readable size."""
        points = growth.points.copy()
        model = points[-1].model
        refines = True
        for size in itertools.dropwhile(lambda size: size <= growth.last_size, iter_sizes()):
            previous = model
            # A size that will not be selected only completes the curve, so it is not refined.
            model = self._get_distiller(is_simple).grow_model(
                previous, self._get_limit(size), refines
            )
            points.append(self._create_point(model, is_simple))
            self._on_progress(points, self._find_best(points))
            has_grown = model.n_conditions > previous.n_conditions
            is_stalled = size > 2 * model.n_conditions + 10 and not has_grown
            if is_stalled or _has_reached_budget(self._budget, model, size):
                break
            if not self._fills_budget:
                refines = size < hp.ALWAYS_REFINED_CONDITIONS or self._can_improve(points)
                is_past_best = size >= hp.READABLE_CONDITIONS and not refines
                if is_past_best or self._has_converged(points, size):
                    break
            if is_simple and size >= hp.READABLE_CONDITIONS:
                return _Growth(points, size, is_finished=False)
        return _Growth(points, size, is_finished=True)

    def distill(self) -> tuple[list[SizeCurvePoint], int]:
        """Grow students of increasing size. Return their points, and the last size tried.

        Simple terms come first. Unrestricted students are grown from scratch only if the simple
        ones stay so far from the teacher that others could be clearly better.
        """
        start = _Growth([self._estimate_point(self._shared.empty_model, True)], 0, False)
        if self._simple_distiller is None:
            return self._grow(start, is_simple=False)[:2]
        simple = self._grow(start, is_simple=True)
        if not self._is_clearly_lower(self._teacher_loss, self._find_best(simple.points).loss):
            return (simple if simple.is_finished else self._grow(simple, is_simple=False))[:2]
        points, last_size, _ = self._grow(start, is_simple=False)
        for index, simple_point in enumerate(simple.points[: len(points)]):
            if not self._is_clearly_lower(points[index].loss, simple_point.loss):
                points[index] = simple_point
        return points, last_size

    def select_size(self, points: list[SizeCurvePoint], last_size: int) -> SizeCurvePoint:
        """Select a point of the curve, and improve its student without exceeding its size."""
        best = self._find_best(points)
        largest = points[-1]
        is_budget_binding = (
            _has_reached_budget(
                self._user_budget, largest.model, min(last_size, self._budget.conditions)
            )
            and best.model.n_conditions >= hp.MIN_SWAPPED_SIZE_RATIO * largest.model.n_conditions
        )
        if is_budget_binding:
            improved = self._swap_until_stalled(points, largest)
        else:
            distiller = self._get_distiller(best.is_simple)
            model = distiller.refine_without_growth(best.model, self._get_limit(last_size))
            improved = self._estimate_point(model, best.is_simple)
        if best.loss < self._teacher_loss:  # measured on the real rows, so its rival must be too
            return self._find_best([best, self._create_point(improved.model, improved.is_simple)])
        if self._has_effect_budget and not is_budget_binding:
            return self._compress_model(points, improved)
        return improved

    def _compress_model(self, points: list[SizeCurvePoint], best: SizeCurvePoint) -> SizeCurvePoint:
        """Swap terms under ever smaller budgets, so that curves lose their needless pieces."""
        while 1 < best.model.n_conditions <= hp.READABLE_CONDITIONS and not self._fills_budget:
            budget = self._get_limit(int(hp.COMPRESSION_RATIO * best.model.n_conditions))
            model = best.model
            for attempt in range(hp.COMPRESSION_ATTEMPTS):
                model = self._distiller.swap_terms(model, budget, attempt)
            candidate = self._create_point(model, best.is_simple)
            if self._find_best([best, candidate]) is best:
                break
            best = candidate
            self._on_progress(points, best)
        return best

    def _swap_until_stalled(
        self, points: list[SizeCurvePoint], best: SizeCurvePoint
    ) -> SizeCurvePoint:
        distiller = self._get_distiller(best.is_simple)
        size_ratio = 30 / self._budget.approximate_conditions
        n_iter_no_change = math.ceil(self._context.hyperparameters.swap_attempts * size_ratio**0.6)
        max_attempts = hp.MAX_SWAP_ROUNDS * n_iter_no_change if n_iter_no_change > 1 else 1
        losses = []
        for attempt in range(max_attempts):
            candidate = distiller.swap_terms(best.model, self._budget, attempt)
            best_loss = distiller.compute_training_loss(best.model)
            candidate_loss = distiller.compute_training_loss(candidate)
            if candidate_loss < best_loss:
                best = self._estimate_point(candidate, best.is_simple)
            self._on_progress(points, best)
            losses.append(min(best_loss, candidate_loss))
            recent_gain = losses[-n_iter_no_change:][0] - losses[-1]
            if len(losses) >= n_iter_no_change and recent_gain < hp.MIN_SWAP_GAIN * best.loss:
                break
        return best


def _has_reached_budget(budget: SizeBudget, model: BinnedModel, size: float) -> bool:
    """Return whether a student that was grown to `size` conditions has reached the budget."""
    return size >= budget.conditions or len(model.terms) >= budget.terms


def limit_to_pairs(constraints: TermConstraints, max_length: int) -> TermConstraints:
    """Return constraints for terms on at most two features, which are piecewise linear in each."""
    has_only_products = constraints.max_rule_length == 1
    return constraints._replace(
        max_rule_length=min(constraints.max_rule_length, max_length),
        max_product_length=min(constraints.max_product_length, 2 if has_only_products else 1),
        max_variables=min(constraints.max_variables, 2),
        allows_stacked_ramps=False,
    )
