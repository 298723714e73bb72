"""Distillation sets: rows labelled by the teacher, which students are fitted to.

Hinton, Vinyals and Dean (2015) call this a transfer set. Its labels have no sampling noise, and it
can exceed the training rows: a synthetic row is a copy with some values swapped in from another.
"""

from typing import NamedTuple

import numpy as np

from ..._backend.binned_rows import BinnedRows
from ..._backend.factory import create_term_rows
from ..._backend.term_constraints import get_required_signs
from ..._backend.term_rows import TermRows
from ..._losses.functions import LossFunction
from . import hyperparameters as hp
from .binned_model import BinnedModel
from .boosting import FitContext, create_training_problem
from .hyperparameters import DistillationStage
from .linear_algebra import Gram, compute_scores
from .loss_problem import LossProblem
from .row_data import RowData
from .teacher import TeacherEnsemble
from .weight_fitting import DEFAULT_TOLERANCE, minimize_loss


class DistillationSet(LossProblem):
    """A loss on binned rows, which students are fitted to."""

    def __init__(
        self,
        context: FitContext,
        function: LossFunction,
        rows: TermRows,
        row_data: RowData,
        sample_weight: np.ndarray,
        teacher_scores: np.ndarray,
        temperature: float = 1.0,
    ) -> None:
        """The loss is relative to that of `teacher_scores`, which makes it the distillation loss.

        Scores are divided by `temperature`, so that the teacher's confident rows count too.
        """
        parameters = context.objective.parameters
        super().__init__(
            function, parameters, row_data, sample_weight, context.threads, temperature
        )
        self.rows = rows
        self.teacher_scores = teacher_scores
        self._min_loss = self.compute_loss(teacher_scores)

    def compute_scores(self, values: np.ndarray, model: BinnedModel) -> np.ndarray:
        """Return the model's scores, given the `values` of its terms on these rows."""
        return compute_scores(values, model.weights, model.intercept, self.threads)

    def fit_weights(
        self,
        model: BinnedModel,
        values: np.ndarray,
        ridge: float,
        gram: Gram | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
    ) -> BinnedModel:
        """Return the model with optimal weights, without terms that violate a monotone constraint.

        `values` are its terms' values on these rows, and `gram` their Gram matrix if it is known.
        """
        while True:
            start = np.vstack([model.weights, model.intercept])
            point, loss = minimize_loss(self, values, start, ridge, gram, tolerance)
            model = BinnedModel(model.terms, point[:-1], point[-1], loss)
            signs = get_required_signs(model.terms, self.rows.binned_data.columns)
            violations = model.weights * signs[:, None] < 0
            if not violations.any():
                return model
            keep_mask = ~violations.all(axis=1)
            if keep_mask.all():  # only some of several outputs violate it
                weights = np.where(violations, 0, model.weights)
                means = values @ self.sample_weight / self.total_weight
                intercept = model.intercept + means @ (model.weights - weights)
                model = BinnedModel(model.terms, weights, intercept)
                loss = self.compute_loss(self.compute_scores(values, model))
                return model._replace(distillation_loss=loss)
            model = model.take(keep_mask)
            values = values[keep_mask]
            gram = None


class _LabeledRows(NamedTuple):
    binned: BinnedRows
    weights: np.ndarray
    teacher_scores: np.ndarray  # (outputs, rows), without the offset
    offset: np.ndarray  # (1, rows)

    def extend(self, later: "_LabeledRows") -> "_LabeledRows":
        arrays = (np.hstack(pair) for pair in zip(self[1:], later[1:], strict=True))
        return _LabeledRows(BinnedRows.concatenate([self.binned, later.binned]), *arrays)


def _sample_systematically(
    probabilities: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` row indices, in which each row occurs within 1 of its expected number."""
    totals = np.cumsum(probabilities)
    bounds = (totals * (count / totals[-1]) + rng.random()).astype(np.intp).clip(max=count)
    bounds[-1] = count
    return np.repeat(np.arange(len(probabilities)), np.diff(bounds, prepend=0))


def _merge_groups_by_input(group_ids: np.ndarray, column_inputs: np.ndarray) -> np.ndarray:
    """Merge the groups of columns that share an input, so that derived values stay consistent."""
    group_ids = group_ids.copy()
    inputs = column_inputs[: len(group_ids)]
    features, counts = np.unique(inputs, return_counts=True)
    for feature in features[counts > 2]:  # an input's own column lists it twice
        merged_ids = group_ids[(inputs == feature).any(axis=1)]
        group_ids[np.isin(group_ids, merged_ids)] = merged_ids.min()
    return group_ids


class DistillationSampler:
    """Draws distillation sets by importance sampling, which favours rare classes and tails."""

    def __init__(self, context: FitContext, teacher: TeacherEnsemble) -> None:
        objective = context.objective
        subsample = teacher.subsample
        self._context = context
        self._teacher = teacher
        self._rng = np.random.default_rng([context.seed, 1 << 20])
        self._binned = subsample.rows.binned_rows
        row_count = self._binned.n_rows
        self._swap_groups = _merge_groups_by_input(
            self._binned.group_correlated_columns(context.hyperparameters.joint_swap_correlation),
            context.column_inputs,
        )
        weights = subsample.sample_weight * subsample.row_data.class_weights.max(axis=0)
        self._weights = weights[:row_count].astype(float)
        self._teacher_scores = teacher.predict_runs(subsample.rows).mean(axis=0)
        self._synthetic_cache: dict[float, _LabeledRows] = {}  # by swap fraction
        self._training_sets: dict[DistillationStage, DistillationSet] = {}
        problem = create_training_problem(context, subsample)
        self._offset = problem.row_data.offset
        hessians = problem.compute_derivatives(self._teacher_scores).hessians
        row_hessians = hessians.sum(axis=0, dtype=float)[:row_count] + 1e-20 * self._weights
        self._curvature = objective.estimate_curvature(row_hessians.sum(), self._weights.sum())
        self._probabilities = objective.adjust_sampling_probabilities(
            self._weights / self._weights.sum(),
            self._teacher_scores[:, :row_count],
            row_hessians,
            context.hyperparameters.tail_fraction,
        )

    def _encode(self, binned: BinnedRows) -> TermRows:
        return create_term_rows(binned, self._teacher.subsample.rows.encoder)

    def _synthesize(self, count: int, swap_fraction: float) -> tuple[_LabeledRows, np.ndarray]:
        """Return synthetic rows, and each of the teacher's runs' scores on them."""
        rng = self._rng
        weight_fractions = self._weights / self._weights.sum()
        sources = _sample_systematically(self._probabilities, count, rng)
        donors = _sample_systematically(weight_fractions, count, rng)
        binned = self._binned.take(sources).mix_with_donors(
            self._binned.take(rng.permutation(donors)), swap_fraction, self._swap_groups, rng
        )
        run_scores = self._teacher.predict_runs(self._encode(binned))
        weights = weight_fractions[sources] / self._probabilities[sources]
        scores = run_scores.mean(axis=0)[:, :count]
        return _LabeledRows(binned, weights, scores, self._offset[:, sources]), run_scores

    def _sample_real_rows(self, count: float) -> _LabeledRows:
        if np.count_nonzero(self._weights) <= count:
            probabilities = self._weights > 0
        else:
            probabilities = np.minimum(self._probabilities * count, 1)
        rows = np.flatnonzero(self._rng.random(len(probabilities)) < probabilities)
        weights = self._weights[rows] / probabilities[rows]
        return _LabeledRows(
            self._binned.take(rows), weights, self._teacher_scores[:, rows], self._offset[:, rows]
        )

    def _build_set(self, labeled: _LabeledRows, temperature: float = 1.0) -> DistillationSet:
        """Weights sum to those of the training rows, so that a ridge has one effect on all sets."""
        objective = self._context.objective
        pad_rows = labeled.binned.pad_rows
        scores = pad_rows(labeled.teacher_scores)
        offset = pad_rows(labeled.offset)
        row_data = RowData(
            targets=objective.compute_soft_targets((scores + offset) / temperature),
            class_weights=np.full_like(offset, self._curvature),
            offset=offset,
        )
        return DistillationSet(
            self._context,
            objective.distillation_function,
            self._encode(labeled.binned),
            row_data,
            pad_rows(labeled.weights * (self._weights.sum() / labeled.weights.sum())),
            scores,
            temperature,
        )

    def create_real_set(self) -> DistillationSet:
        """Return the training rows with their real targets."""
        subsample = self._teacher.subsample
        problem = create_training_problem(self._context, subsample)
        return DistillationSet(
            self._context,
            problem.function,
            subsample.rows,
            problem.row_data,
            problem.sample_weight,
            self._teacher_scores,
        )

    def draw_validation_set(self) -> DistillationSet:
        """Return synthetic rows that are close to the real ones, for comparing students."""
        labeled, _ = self._synthesize(hp.VALIDATION_ROWS, hp.VALIDATION_SWAP_FRACTION)
        return self._build_set(labeled)

    def estimate_teacher_loss(self) -> float:
        """Return the runs' held-out loss, less the gain from averaging them on new rows."""
        swap_fraction = hp.ENSEMBLE_GAIN_SWAP_FRACTION
        labeled, run_scores = self._synthesize(hp.VALIDATION_ROWS // 2, swap_fraction)
        gain = float(np.mean(list(map(self._build_set(labeled).compute_loss, run_scores))))
        run_loss = self._teacher.best.loss
        return max(run_loss - gain, run_loss * hp.MIN_ENSEMBLE_LOSS_RATIO)

    def get_training_set(self, stage: DistillationStage) -> DistillationSet:
        if stage not in self._training_sets:
            self._training_sets[stage] = self._draw_training_set(stage)
        return self._training_sets[stage]

    def _draw_training_set(self, stage: DistillationStage) -> DistillationSet:
        """Return real rows, completed by synthetic ones, which include those of earlier stages."""
        hyperparameters = self._context.hyperparameters
        real = self._sample_real_rows(stage.row_count * stage.real_fraction)
        real_count = real.binned.n_rows
        synthetic_count = min(
            max(stage.row_count - real_count, 16),
            hyperparameters.max_synthetic_ratio * real_count,
            hyperparameters.max_synthetic_rows,
        )
        synthetic = self._synthetic_cache.get(stage.swap_fraction)
        if synthetic is None:
            synthetic, _ = self._synthesize(synthetic_count, stage.swap_fraction)
        elif synthetic_count > len(synthetic.weights):
            new_count = synthetic_count - len(synthetic.weights)
            synthetic = synthetic.extend(self._synthesize(new_count, stage.swap_fraction)[0])
        self._synthetic_cache[stage.swap_fraction] = synthetic
        fraction = (real_count / (real_count + len(synthetic.weights))) ** stage.real_weight_power
        multiplier = fraction / (1 - fraction) * synthetic.weights.sum() / real.weights.sum()
        real = real._replace(weights=real.weights * multiplier)
        temperature = stage.temperature if self._context.objective.has_classes else 1.0
        return self._build_set(real.extend(synthetic), temperature)
