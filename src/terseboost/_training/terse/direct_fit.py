"""Fitting a very small student to the real targets, where it can beat its teacher.

If a few conditions describe the truth, the teacher only adds noise and shrinkage to them.
"""

import math

import numpy as np

from ..._kernels.terse.binned_data import COLUMN, CONTINUOUS, KIND, N_BINS, START, STOP
from . import hyperparameters as hp
from .binned_model import BinnedModel, count_extra_categories, get_condition_mask
from .distillation_context import DistillationContext
from .final_weights import compute_score_test

_TOLERANCE = 1e-4  # of the difference from the teacher's loss


class DirectFitter:
    def __init__(self, shared: DistillationContext) -> None:
        self._shared = shared
        self._dataset = shared.sampler.create_real_set()
        self._ridge = hp.DIRECT_RIDGE_RATIO * shared.ridge
        row_limit = self._dataset.total_weight / hp.DIRECT_ROWS_PER_CONDITION
        self._max_conditions = max(min(hp.MAX_DIRECT_CONDITIONS, row_limit), 1)

    def _compute_loss(self, model: BinnedModel) -> tuple[float, float]:
        """Return the loss on the teacher's validation rows, and the loss that counts as one nat."""
        shared = self._shared
        objective = shared.fit.objective
        dataset = self._dataset
        values = dataset.rows.evaluate_terms(model.terms, shared.categories)
        scores = dataset.compute_scores(values, model)
        total_scores = dataset.get_loss_inputs(scores)
        loss = shared.teacher.compute_validation_loss(
            total_scores / np.float32(objective.function.link_scale)
        )
        if objective.is_separated(total_scores, dataset.targets, dataset.weights):
            return 0.0, 0.0
        derivatives = dataset.compute_derivatives(scores)
        dispersion = objective.estimate_dispersion(derivatives, dataset.sample_weight)
        dispersions = compute_score_test(dataset, derivatives, dispersion, values).dispersions
        return loss, shared.fit.design_effect * float(dispersions.mean()) / dataset.total_weight

    def _count_nats(self, model: BinnedModel, condition_count: int, per_condition: float) -> float:
        """Return the nats for `condition_count` conditions and for the model's extra categories."""
        shared = self._shared
        extra_categories = int(count_extra_categories(model.terms, shared.column_fields).sum())
        per_condition += shared.fit.objective.n_outputs - 1
        return per_condition * condition_count + hp.DIRECT_NATS_PER_CATEGORY * extra_categories

    def _count_penalty_nats(self, model: BinnedModel) -> float:
        """Estimate the optimism of the loss on the rows that chose the terms.

        The first condition is free, since the teacher has paid for it too.
        """
        column_count = len(self._shared.teacher.columns)
        per_condition = hp.DIRECT_NATS_PER_CONDITION + 2 * math.log(column_count)
        return self._count_nats(model, model.n_conditions - 1, per_condition)

    def _fit_weights(self, model: BinnedModel) -> BinnedModel:
        shared = self._shared
        values = self._dataset.rows.evaluate_terms(model.terms, shared.categories)
        return self._dataset.fit_weights(model, values, self._ridge, tolerance=_TOLERANCE)

    def _extend_ramps(self, model: BinnedModel, tolerance: float) -> BinnedModel:
        """Move each ramp's ends to those of its column, unless the rows show that it levels off.

        A tail has few events, so a fitted end tends to cut it off and overprice the safest rows.
        """
        fields = self._shared.column_fields
        for term_index, index in np.argwhere(get_condition_mask(model.terms)):
            condition = model.terms[term_index, index]
            column = fields[condition[COLUMN]]
            if column[KIND] != CONTINUOUS or condition[START] == condition[STOP]:
                continue
            for field, end in (START, 0), (STOP, column[N_BINS]):
                terms = model.terms.copy()
                terms[term_index, index, field] = end
                extended = self._fit_weights(model._replace(terms=terms))
                is_as_good = extended.distillation_loss < model.distillation_loss + tolerance
                if is_as_good and len(extended.terms) == len(terms):
                    model = extended
        return model

    def _is_far_from_teacher(self, model: BinnedModel, teacher_loss: float) -> bool:
        """Return whether the distillation loss exceeds what the teacher's error could explain."""
        shared = self._shared
        teacher = shared.teacher
        nat = shared.fit.design_effect * teacher.dispersion / self._dataset.total_weight
        max_error = hp.MAX_TEACHER_ERROR_FRACTION * max(teacher.baseline_loss - teacher_loss, 0)
        max_error += hp.MAX_TEACHER_ERROR_NATS * shared.fit.objective.n_outputs * nat
        return shared.compute_validation_loss(model) > max_error

    def estimate_student_loss(self, model: BinnedModel) -> float:
        """Return a distilled student's loss on the real rows, plus a bound on its optimism."""
        if not 0 < model.n_conditions <= hp.READABLE_CONDITIONS:
            return math.inf
        loss, nat = self._compute_loss(model)
        nats = self._count_nats(model, model.n_conditions, hp.STUDENT_NATS_PER_CONDITION)
        return loss + nats * nat if loss else math.inf

    def try_fit(self, model: BinnedModel, teacher_loss: float) -> tuple[BinnedModel, float] | None:
        """Return the student fitted to the real targets, and its loss, if it beats the teacher."""
        if not 0 < model.n_conditions <= self._max_conditions:
            return None
        category_count = count_extra_categories(model.terms, self._shared.column_fields).sum()
        if category_count > hp.MAX_DIRECT_CATEGORIES:  # which may each have few rows
            return None
        if self._is_far_from_teacher(model, teacher_loss):
            return None
        model = self._fit_weights(model)
        if not len(model.terms):
            return None
        loss, nat = self._compute_loss(model)
        penalty = self._count_penalty_nats(model) * nat
        if loss + penalty - hp.RAMP_EXTENSION_NATS * model.n_conditions * nat >= teacher_loss:
            return None
        if loss:
            model = self._extend_ramps(model, tolerance=hp.RAMP_END_NATS * nat)
            loss, nat = self._compute_loss(model)
        loss += self._count_penalty_nats(model) * nat
        # A student that is the truth gains all of its distance from the teacher. One that gains
        # little of it has more likely overfitted, such as to outliers or to rare categories.
        distance = self._shared.compute_validation_loss(model) if loss else 0.0
        is_better = loss + hp.DIRECT_DISTANCE_WEIGHT * distance < teacher_loss
        return (model, loss) if is_better else None
