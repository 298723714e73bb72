"""The teacher: boosting runs on different folds, which are stopped together and averaged."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backend.term_rows import MAX_ACTIVE_COLUMNS, TermRows
from ..._kernels.terse.binned_data import COLUMN, KIND, NOMINAL, START, STOP
from ..progress import ProgressCallback
from . import hyperparameters as hp
from .boosting import BoostingHistory, BoostingRun, FitContext, create_training_problem
from .objectives import Derivatives, pad_rows
from .subsampling import Subsampler, TrainingSubsample

_MAX_BATCH_OPERATIONS = 3e8  # rows × (columns + outputs) × iterations, so that Ctrl-C is answered


class ValidationPoint(NamedTuple):
    iteration: int
    loss: float  # the mean over the runs' validation rows


class TeacherState(NamedTuple):
    """All that training needs to resume. It is replaced atomically, so an interrupt is safe."""

    runs: tuple[BoostingHistory, ...]
    losses: tuple[ValidationPoint, ...]
    subsample_iteration: int  # at which the current subsample was drawn


class _ValidationRows(NamedTuple):
    """The rows of a subsample that validate one run, padded with rows of weight 0."""

    indices: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def select(cls, subsample: TrainingSubsample, row_weights: np.ndarray) -> "_ValidationRows":
        indices = np.flatnonzero(row_weights)
        weights = pad_rows(subsample.row_data.class_weights[:, indices] * row_weights[indices])
        indices = np.resize(indices, weights.shape[1])
        return cls(indices, subsample.targets.take(indices, axis=1), weights)


class TeacherEnsemble:
    def __init__(
        self,
        context: FitContext,
        subsampler: Subsampler,
        subsample: TrainingSubsample,
        columns: np.ndarray,
        ensemble_size: int,
        fixed_iterations: int | None,
        max_iterations: float,
    ) -> None:
        """The first `ensemble_size` runs are averaged. Any others only validate.

        `fixed_iterations` replaces early stopping.
        """
        self.context = context
        self._subsampler = subsampler
        self.columns = columns
        self._ensemble_size = ensemble_size
        self._fixed_iterations = fixed_iterations
        self._max_iterations = max_iterations
        self._set_subsample(subsample)
        self._max_tail_iterations = 0
        if fixed_iterations is None:
            per_row = context.hyperparameters.tail_iterations_per_row
            self._max_tail_iterations = int(per_row * subsampler.new_row_count)
        empty = BoostingHistory.create_empty(context)
        baseline_scores = empty.compute_scores(
            subsample.rows, context.baseline, offset=subsample.row_data.offset
        )
        self._set_penalties(baseline_scores)
        self.dispersion = context.objective.estimate_dispersion(
            self.compute_baseline_derivatives(), subsample.sample_weight
        )
        self.baseline_loss = self.compute_validation_loss(baseline_scores)
        self.state = TeacherState(
            runs=(empty,) * subsampler.n_runs,
            losses=(ValidationPoint(0, self.baseline_loss),),
            subsample_iteration=0,
        )

    def _set_subsample(self, subsample: TrainingSubsample) -> None:
        self.subsample = subsample
        self._local_runs: dict[int, BoostingRun] = {}
        self._validation_rows = [
            _ValidationRows.select(subsample, weights) for weights in self._validation_weights
        ]
        weights = self._validation_weights.sum(axis=0, dtype=float)
        self._validated_weight = float(weights @ subsample.row_data.class_weights.max(axis=0))

    def compute_baseline_derivatives(self) -> Derivatives:
        """Return the derivatives of the model without terms, on the current subsample."""
        baseline = self.context.baseline * self.context.objective.function.link_scale
        scores = self.subsample.rows.binned_rows.pad_rows(baseline[:, None])
        return create_training_problem(self.context, self.subsample).compute_derivatives(scores)

    def _set_penalties(self, baseline_scores: np.ndarray) -> None:
        """Set the relative loss that a condition or an iteration must remove, and `loss_floor`."""
        objective = self.context.objective
        hyperparameters = self.context.hyperparameters
        total_weight = self._subsampler.total_weight
        size_penalty = hyperparameters.size_penalty / total_weight ** (1 / 3)
        size_penalty *= objective.size_penalty_scale
        inlier_fraction = objective.compute_inlier_loss_fraction(
            self.subsample.targets - baseline_scores.astype(float),
            self.subsample.row_data.class_weights * self.subsample.sample_weight.astype(float),
        )
        self.size_penalty = size_penalty * inlier_fraction
        self._iteration_penalty = inlier_fraction * max(
            hyperparameters.iteration_penalty * size_penalty, hyperparameters.min_iteration_penalty
        )
        self.loss_floor = hp.LOSS_FLOOR  # a fraction of the baseline loss
        if objective.has_classes:
            self.loss_floor += hyperparameters.class_loss_floor + 1 / total_weight

    @property
    def _validation_weights(self) -> np.ndarray:
        """(runs, rows). Without early stopping, the loss is that of the training rows."""
        if self._fixed_iterations is None:
            return self.subsample.validation_weights
        return self.subsample.training_weights

    def _sum_run_loss(self, run_index: int, scores: np.ndarray) -> float:
        indices, targets, weights = self._validation_rows[run_index]
        objective = self.context.objective
        return objective.compute_validation_loss(scores.take(indices, axis=1), targets, weights)

    def _average_run_losses(self, loss_sums: list[float]) -> float:
        return sum(loss_sums) / (self._validated_weight or 1)

    def compute_validation_loss(self, scores: np.ndarray) -> float:
        """Return the mean loss of one model's scores on the validation rows of all runs."""
        run_indices = range(self._subsampler.n_runs)
        return self._average_run_losses([self._sum_run_loss(i, scores) for i in run_indices])

    @property
    def best(self) -> ValidationPoint:
        """The iteration with the lowest penalised validation loss so far."""
        if self._fixed_iterations is not None:
            return self.state.losses[-1]
        floor = self.loss_floor * self.baseline_loss + 1e-300

        def compute_criterion(point: ValidationPoint) -> float:
            return math.log(abs(point.loss) + floor) + self._iteration_penalty * point.iteration

        return min(self.state.losses, key=compute_criterion)

    @property
    def max_supported_conditions(self) -> float:
        """The model size that the validated gain over the baseline is evidence for."""
        if self._fixed_iterations is not None:
            return math.inf
        validated_weight = float(self._validation_weights.max(axis=0).sum(dtype=float))
        nats = validated_weight * (self.baseline_loss - self.best.loss) / self.dispersion
        conditions = hp.CONDITIONS_PER_NAT * (nats - hp.NULL_GAIN_NATS)
        conditions *= max(self.subsample.sample_weight.sum(dtype=float) / validated_weight, 1)
        return max(int(conditions), hp.MIN_SUPPORTED_CONDITIONS)

    @property
    def _tail_iterations(self) -> int:
        """The iterations beyond the best one, which learn from further rows of a large table.

        A problem that few iterations solve has little more to learn.
        """
        return min(self._max_tail_iterations, self.best.iteration + hp.GRACE_ITERATIONS)

    @property
    def n_iterations(self) -> int:
        """The iterations of each run that count in the ensemble."""
        count = round(self.context.hyperparameters.overrun_ratio * self.best.iteration)
        if not count:
            return 0
        return min(self.state.losses[-1].iteration, count + self._tail_iterations)

    def train(self, report: ProgressCallback) -> None:
        """Boost all runs from `state` until they stop."""
        if self.state.subsample_iteration:
            self._set_subsample(self._subsampler.draw(self.state.subsample_iteration))
        output_count = min(self.context.objective.n_outputs, hp.MAX_UNSKETCHED_OUTPUTS)
        width = min(len(self.columns), MAX_ACTIVE_COLUMNS) + 4 * output_count
        iteration_operations = self.subsample.rows.n_padded * width
        while len(self.columns) and (stops := self._schedule_validations(iteration_operations)):
            iteration_count = stops[-1] - self.state.losses[-1].iteration
            self._advance(stops, iteration_count * iteration_operations * self._subsampler.n_runs)
            report(stops[-1], f"training the teacher, loss {self.state.losses[-1].loss:.4g}")
        self._local_runs.clear()

    def _needs_new_subsample(self, subsample_iteration: int, iteration: int) -> bool:
        return self._subsampler.is_subsampled and iteration > 1.1 * subsample_iteration + 15

    def _schedule_validations(self, iteration_operations: float) -> list[int]:
        """Return the next iterations to validate at, all on one subsample; none to stop.

        The best iteration never decreases, so no loss found on the way could stop training sooner.
        A batch at most doubles the iterations, so that an interrupt loses little.
        """
        max_batch = 1 + int(_MAX_BATCH_OPERATIONS / iteration_operations)
        stopping_ratio = self.context.hyperparameters.stopping_ratio
        end = self._fixed_iterations or min(
            stopping_ratio * (self.best.iteration + hp.GRACE_ITERATIONS) + self._tail_iterations,
            self._max_iterations,
        )
        start = self.state.losses[-1].iteration
        subsample_iteration = self.state.subsample_iteration
        stops: list[int] = []
        stop = start
        while stop < end:
            stop += min(4 + stop // 8, max_batch)
            needs_subsample = self._needs_new_subsample(subsample_iteration, stop)
            if stops and (needs_subsample or stop - start > min(max_batch, start)):
                break
            stops.append(stop)
            if needs_subsample:
                subsample_iteration = stop
        return stops

    def _advance(self, stops: list[int], operations: float) -> None:
        """Boost every run to each of `stops`, and record the validation loss there."""
        runs, losses, subsample_iteration = self.state
        if self._needs_new_subsample(subsample_iteration, stops[0]):
            subsample_iteration = stops[0]
            self._set_subsample(self._subsampler.draw(subsample_iteration))

        def advance_run(index: int) -> Iterator[tuple[BoostingHistory, float]]:
            if index not in self._local_runs:
                weights = self.subsample.training_weights[index]
                self._local_runs[index] = BoostingRun(
                    self.context, index, self.subsample, weights, runs[index]
                )
            run = self._local_runs[index]
            for stop in stops:
                yield run.advance_to(stop, self.columns), self._sum_run_loss(index, run.scores)

        threads = self.context.threads
        results = self._subsampler.communicator.map_over_workers(
            len(runs),
            lambda indices: threads.consume_iterators(map(advance_run, indices), operations),
        )
        extended_runs = tuple(
            run.extend([history for history, _ in run_results])
            for run, run_results in zip(runs, results, strict=True)
        )
        new_losses = [
            ValidationPoint(stop, self._average_run_losses([loss for _, loss in stop_results]))
            for stop, stop_results in zip(stops, zip(*results, strict=True), strict=True)
        ]
        self.state = TeacherState(extended_runs, (*losses, *new_losses), subsample_iteration)

    def collect_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms of all runs, by iteration, and the category bins that they list."""
        runs = self.state.runs[: self._ensemble_size]
        terms = np.stack([run.terms[: self.n_iterations] for run in runs], axis=1)
        offsets = np.cumsum([0, *(len(run.category_bins) for run in runs[:-1])])
        column_fields = self.subsample.rows.binned_data.columns
        is_nominal = column_fields[terms[:, :, :-1, COLUMN], KIND] == NOMINAL
        terms[:, :, :-1, START : STOP + 1] += (is_nominal * offsets[:, None])[..., None]
        category_bins = np.concatenate([run.category_bins for run in runs])
        return terms.reshape(-1, *terms.shape[2:]), category_bins

    def predict_runs(self, rows: TermRows, run_count: int | None = None) -> np.ndarray:
        """Return each run's scores as (runs, outputs, rows), in the units of the link."""
        context = self.context
        runs = self.state.runs[: run_count or self._ensemble_size]
        count = self.n_iterations
        # Averaging a run's models over its tail reduces the noise of the changing subsamples.
        tail = min(self._tail_iterations, 2 * count // 3)
        multipliers = np.arange(count, 0, -1, dtype=np.float32)[:, None, None] / (1 + tail)

        def predict_run(run: BoostingHistory) -> np.ndarray:
            averaged = run._replace(coefficients=run.coefficients[:count] * multipliers.clip(max=1))
            return averaged.compute_scores(rows, context.baseline, count)

        scores = context.threads.map(predict_run, runs, len(runs) * count * rows.n_padded)
        return np.array(scores) * np.float32(context.objective.function.link_scale)

    def compute_out_of_fold_errors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the validation rows, their weights, and how much holding them out changes scores.

        A row occurs once for each run that it validates. The changes are (outputs, rows).
        """
        subsample = self.subsample
        run_scores = self.predict_runs(subsample.rows, len(self.state.runs))
        runs, rows = np.nonzero(subsample.validation_weights)
        ensemble_scores = run_scores[: self._ensemble_size].mean(axis=0)
        changes = run_scores[runs, :, rows].T - ensemble_scores[:, rows]
        return rows, subsample.validation_weights[runs, rows].astype(float), changes
