"""The data and the penalty that all students of one teacher share."""

import numpy as np

from ..._backend.term_rows import CategoryBuffer
from ..._kernels.terse.binned_data import KIND, N_BINS, NOMINAL
from . import hyperparameters as hp
from .binned_model import (
    BinnedModel,
)
from .boosting import FitContext
from .distillation_data import DistillationSampler, DistillationSet
from .support import SupportChecker
from .teacher import TeacherEnsemble


class DistillationContext:
    """What all students of one teacher share."""

    def __init__(self, fit: FitContext, teacher: TeacherEnsemble, support: SupportChecker) -> None:
        self.fit = fit
        self.teacher = teacher
        self.support = support
        self.teacher_terms, category_bins = teacher.collect_terms()
        self.categories = CategoryBuffer(category_bins)
        self.sampler = DistillationSampler(fit, teacher)
        self.validation_set = self.sampler.draw_validation_set()
        self.column_fields = teacher.subsample.rows.binned_data.columns
        fields = self.column_fields[teacher.columns]
        category_count = int(fields[fields[:, KIND] == NOMINAL, N_BINS].max(initial=0))
        self.min_rows = min(
            fit.hyperparameters.min_rows_per_category * category_count, 2 * hp.SUBSAMPLE_ROWS
        )
        self.ridge = fit.hyperparameters.student_ridge_ratio * fit.boosting_params.ridge
        if self.validation_set.has_constant_hessian:  # the noise is what the teacher leaves
            noise_fraction = teacher.best.loss / (teacher.baseline_loss or 1)
            self.ridge *= max(noise_fraction**hp.STUDENT_RIDGE_POWER, 1e-3)
        intercept = self.validation_set.teacher_scores.mean(axis=1, dtype=float)
        terms = fit.constraints.create_empty_terms()
        dataset = self.get_training_set(0)
        self.empty_model = dataset.fit_weights(
            BinnedModel(terms, np.zeros((0, len(intercept))), intercept),
            dataset.rows.evaluate_terms(terms, self.categories),
            self.ridge,
        )

    def get_training_set(self, condition_count: float) -> DistillationSet:
        """Return the distillation set that suits a student of this size."""
        stages = self.fit.hyperparameters.stages
        stage = next(stage for stage in stages if condition_count <= stage.max_conditions)
        stage = stage._replace(row_count=max(stage.row_count, self.min_rows))
        return self.sampler.get_training_set(stage)

    def compute_validation_loss(self, model: BinnedModel) -> float:
        """Return the distillation loss on synthetic rows that no student is fitted to."""
        dataset = self.validation_set
        values = dataset.rows.evaluate_terms(model.terms, self.categories, self.fit.threads)
        return max(dataset.compute_loss(dataset.compute_scores(values, model)), 0.0)
