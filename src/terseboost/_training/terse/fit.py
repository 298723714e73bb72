"""The steps of a fit: `prepare_data`, `train_teacher`, `distill`, `select_size` and `finalize`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._backend.binned_rows import MAX_COLUMN_BINS, BinnedColumns
from ..._backend.term_rows import CategoryBuffer
from ..._data.bins import choose_bins
from ..._data.dataset import Dataset
from ..._model.model import Model
from ..._threads import Threads
from ..progress import ProgressCallback
from . import hyperparameters as hp
from .binned_model import BinnedModel, count_conditions, merge_equal_terms, simplify_terms
from .boosting import FitContext, create_context
from .checkpoint import compute_fingerprint, deserialize_state, serialize_state
from .config import FitConfig, SizeBudget, ValidationPlan
from .distillation_context import DistillationContext
from .distillation_data import DistillationSampler
from .feature_budget import select_affordable_columns
from .final_weights import WeightFinalizer
from .objectives import Objective
from .screening import screen_columns
from .size_selection import SizeCurvePoint, SizeSelector, filter_increasing_sizes
from .subsampling import Subsampler, TrainingSubsample
from .support import SupportChecker
from .teacher import TeacherEnsemble
from .unbinning import ModelUnbinner


class SizeCurve(NamedTuple):
    """Models of increasing size, with their estimated losses."""

    models: list[Model]
    losses: list[float]
    selected_index: int

    def replace_selected(self, model: Model) -> "SizeCurve":
        """Return the curve cut at `model`, which derives from the selected one and is no larger."""
        size = model.size
        smaller = [
            index
            for index, other in enumerate(self.models)
            if other.size.terms < size.terms and other.size.conditions < size.conditions
        ]
        return SizeCurve(
            models=[*(self.models[index] for index in smaller), model],
            losses=[self.losses[index] for index in (*smaller, self.selected_index)],
            selected_index=len(smaller),
        )


class PreparedData(NamedTuple):
    context: FitContext
    columns: BinnedColumns
    subsampler: Subsampler
    first_subsample: TrainingSubsample
    search_columns: np.ndarray  # those that pass screening and fit the feature budget


def prepare_data(
    data: Dataset, objective: Objective, plan: ValidationPlan, config: FitConfig, threads: Threads
) -> PreparedData:
    """Bin the columns, draw the first subsample, and choose the columns to search."""
    max_bins = min(config.max_bins or MAX_COLUMN_BINS, MAX_COLUMN_BINS)
    bins = choose_bins(
        data.table, data.weights, max_bins, threads, data.partitioning, bin_edges=config.bin_edges
    )
    min_missing_rows = config.min_samples_leaf or min(hp.MIN_LEAF_ROWS, bins.total_weight / 8)
    columns = BinnedColumns(bins, config.ramps, config.monotone_signs, min_missing_rows)
    schema = data.table.schema
    # The first and the last input behind each column.
    column_inputs = np.repeat(columns.features[:, None], 2, axis=1)
    for column in np.flatnonzero(columns.features >= schema.n_inputs):
        column_inputs[column] = schema.get_inputs(int(columns.features[column]))
    constraints = config.constraints
    if config.interaction_sets is not None:
        sets = [
            np.flatnonzero(np.isin(column_inputs, group).all(axis=1))
            for group in config.interaction_sets
        ]
        constraints = constraints.restrict_to_sets(sets, len(columns))
    subsampler = Subsampler(
        data, plan.folds, plan.validation_data, columns, objective, config.seed, threads
    )
    subsample = subsampler.draw(0)
    context = create_context(objective, config, constraints, column_inputs, subsample, threads)
    search_columns = None
    if data.communicator.rank == 0:
        search_columns = screen_columns(context, subsample)
        is_redundant = np.isin(columns.features[search_columns], config.redundant_inputs)
        search_columns = search_columns[~is_redundant]
        if config.feature_budget is not None:
            search_columns = select_affordable_columns(
                config.feature_budget, context, subsample, search_columns, column_inputs
            )
    shared_columns: Any = data.communicator.broadcast(search_columns)
    return PreparedData(context, columns, subsampler, subsample, shared_columns)


class TerseTrainer:
    """Holds a fit's progress, so that an interrupted fit has a model and a checkpoint.

    On a cluster the workers share the teacher's runs, and the first worker distils.
    """

    def __init__(
        self, prepared: PreparedData, empty_model: Model, plan: ValidationPlan, config: FitConfig
    ) -> None:
        """`empty_model` has this fit's schema, outputs and link."""
        context = prepared.context
        self._prepared = prepared
        self._context = context
        self._communicator = prepared.subsampler.communicator
        self._empty_model = empty_model
        self._plan = plan
        self._config = config
        self._unbinner = ModelUnbinner(prepared.columns, context.objective, config.only_products)
        self._budget = config.budget
        if not plan.early_stopping and config.budget == SizeBudget():
            self._budget = SizeBudget(terms=hp.DEFAULT_UNVALIDATED_TERMS)
        self._teacher = self._create_teacher(context)
        self._latest_curve: _BinnedCurve | None = None

    def _create_teacher(self, context: FitContext) -> TeacherEnsemble:
        prepared = self._prepared
        per_condition = context.hyperparameters.max_iterations_per_condition
        return TeacherEnsemble(
            context,
            prepared.subsampler,
            prepared.first_subsample,
            prepared.search_columns,
            self._plan.ensemble_size,
            fixed_iterations=None if self._plan.early_stopping else 20 + 2 * int(min(self._budget)),
            max_iterations=per_condition * (10 + self._budget.approximate_conditions),
        )

    @property
    def fingerprint(self) -> int:
        return compute_fingerprint(self._prepared.first_subsample)

    def create_checkpoint(self) -> dict[str, Any]:
        return serialize_state(self._teacher.state)

    def restore_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        fields = self._prepared.columns.fields
        self._teacher.state = deserialize_state(checkpoint, self._teacher.state, fields)

    def run(self, report: ProgressCallback) -> SizeCurve:
        """Train the teacher, distil students of increasing size, select one, and finalise them."""
        teacher = self.train_teacher(report)
        if self._communicator.rank == 0:
            self._run_student_steps(teacher, report)
            self._communicator.broadcast(None)
        else:
            while (curve := self._communicator.broadcast(None)) is not None:
                self._record_progress(curve, report)
        return self.get_current_curve()

    def train_teacher(self, report: ProgressCallback) -> TeacherEnsemble:
        """Return the best teacher. On a small table, those of lower interaction order compete.

        Only the first is checkpointed. The others are quick, and a resumed fit repeats them.
        """
        best = self._teacher
        best.train(report)
        context = self._context
        row_count = best.subsample.rows.binned_rows.n_rows
        is_small = (
            row_count <= context.hyperparameters.max_order_selection_rows
            and best.best.iteration <= context.hyperparameters.max_order_selection_iterations
        )
        if not (is_small and self._plan.early_stopping and best.n_iterations):
            return best
        has_signal = best.max_supported_conditions > hp.MIN_SUPPORTED_CONDITIONS
        if not self._communicator.broadcast(has_signal):  # the best of several would fit noise
            return best
        best_loss = self._estimate_loss(best)
        constraints = context.constraints
        for order in 2, 1:
            if order >= min(constraints.max_variables, constraints.max_length):
                continue
            limited = constraints._replace(max_variables=order)
            teacher = self._create_teacher(context._replace(constraints=limited))
            teacher.train(lambda *_: None)
            loss = self._estimate_loss(teacher)
            if loss > best_loss * (1 + hp.ORDER_SELECTION_MARGIN):
                break
            if loss < best_loss * (1 - hp.ORDER_SELECTION_MARGIN):
                best = teacher
                best_loss = loss
        return best

    def _estimate_loss(self, teacher: TeacherEnsemble) -> float:
        if not teacher.n_iterations:
            return teacher.baseline_loss
        loss = DistillationSampler(teacher.context, teacher).estimate_teacher_loss()
        return self._communicator.broadcast(loss)

    def _needs_distillation(self) -> bool:
        """Return False if a prefix of the teacher's first run can serve as the model."""
        teacher = self._teacher
        config = self._config
        if not teacher.n_iterations:
            return False
        sizes = count_conditions(teacher.state.runs[0].terms[: teacher.best.iteration])
        return (
            config.hyperparameters.always_distills
            or not self._budget.allows(len(sizes), sizes.sum() + len(self._context.joint_columns))
            or config.max_effects is not None
            or config.min_samples_leaf is not None
            or self._context.objective.needs_held_out_rows
        )

    def _run_student_steps(self, teacher: TeacherEnsemble, report: ProgressCallback) -> None:
        """Run on the first worker, which sends each step's curve to the others."""
        support = SupportChecker(teacher, self._config.min_samples_leaf)
        finalizer = WeightFinalizer(teacher.context, teacher)

        def publish(points: list[SizeCurvePoint], best: SizeCurvePoint) -> None:
            curve = _BinnedCurve(points.copy(), best, categories.bins[: categories.size])
            self._record_progress(self._communicator.broadcast(curve), report)

        if self._needs_distillation():
            shared = DistillationContext(teacher.context, teacher, support)
            categories = shared.categories
            fills_budget = not self._plan.early_stopping
            selector = SizeSelector(shared, self._config, self._budget, fills_budget, publish)
            points, last_size = selector.distill()
            best = selector.select_size(points, last_size)
        else:
            points, best, category_bins = self._truncate_first_run()
            categories = CategoryBuffer(category_bins)

        def finalize(point: SizeCurvePoint) -> SizeCurvePoint:
            model = simplify_terms(point.model, self._prepared.columns.fields, categories.bins)
            model = model.take(support.are_supported(model.terms, categories, is_readable=False))
            return point._replace(model=finalizer.finalize(model, categories))

        points = [best, *(point for point in points if point is not best)]
        operations = (
            sum(len(point.model.terms) for point in points) * teacher.subsample.rows.n_padded
        )
        best, *points = self._context.threads.map(finalize, points, operations)
        publish(points, best)

    def _record_progress(self, curve: "_BinnedCurve", report: ProgressCallback) -> None:
        self._latest_curve = curve
        size = max(point.model.n_conditions for point in (curve.best, *curve.points))
        report(self._teacher.state.losses[-1].iteration, f"distilling, {size} conditions")

    def _truncate_first_run(self) -> "_BinnedCurve":
        """Return a curve of prefixes of the teacher's first run, for a fit without distillation."""
        teacher = self._teacher
        run = teacher.state.runs[0]
        link_scale = self._context.objective.function.link_scale
        total_conditions = count_conditions(run.terms[: teacher.best.iteration]).cumsum()
        max_conditions = min(
            self._budget.conditions - len(self._context.joint_columns),
            teacher.max_supported_conditions,
        )
        affordable_count = int(total_conditions.searchsorted(max_conditions, "right"))
        max_count = int(min(self._budget.terms, affordable_count))
        counts = total_conditions.searchsorted(hp.UNDISTILLED_SIZES, "right").clip(max=max_count)
        iterations, losses = np.transpose(teacher.state.losses)
        points = []
        for count in sorted({0, *counts.tolist(), max_count}):
            coefficients = run.coefficients[:count].astype(float) * link_scale
            intercept = link_scale * self._context.baseline + coefficients[:, 1].sum(axis=0)
            model = merge_equal_terms(BinnedModel(run.terms[:count], coefficients[:, 0], intercept))
            points.append(SizeCurvePoint(model, float(np.interp(count, iterations, losses))))
        return _BinnedCurve(points, points[-1], run.category_bins)

    def get_current_curve(self) -> SizeCurve:
        """Return the size curve of the work done so far."""
        curve = self._latest_curve or self._truncate_first_run()
        points = [curve.best, *curve.points]
        models = []
        for point in points:
            terms, intercept = self._unbinner.convert(point.model, curve.category_bins)
            models.append(replace(self._empty_model, terms=terms, intercept=intercept))
        losses = [self._context.objective.loss_scale * point.loss for point in points]
        sizes = [(model.size.terms, model.size.conditions) for model in models]
        indices = filter_increasing_sizes(sizes, losses, best_index=0)
        return SizeCurve(
            models=[models[index] for index in indices],
            losses=[losses[index] for index in indices],
            selected_index=indices.index(0),
        )


class _BinnedCurve(NamedTuple):
    points: list[SizeCurvePoint]
    best: SizeCurvePoint
    category_bins: np.ndarray  # that the points' categorical conditions list
