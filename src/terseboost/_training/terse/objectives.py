"""One class for each loss: its target scaling, baseline, validation loss and distillation loss."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from ..._communicator import SINGLE_PROCESS
from ..._data.dataset import Dataset
from ..._data.schema import Outputs
from ..._kernels.losses import ROW_LANES, compute_gradients_hessians
from ..._losses.functions import LossFunction, get_loss_function, make_loss_targets
from ..._losses.quantiles import compute_weighted_quantile, estimate_robust_deviation
from ..._model.link import Link
from ..._model.model import Model
from ..._threads import Threads
from ..outliers import find_outlier_bounds
from . import hyperparameters as hp
from .row_data import RowData

_MAX_BASELINE_LOGIT = 14  # keeps the score of an absent class within reach of boosting


class Derivatives(NamedTuple):
    loss: float
    gradients: np.ndarray  # float32 (outputs, rows), weighted
    hessians: np.ndarray


def compute_derivatives(
    function: LossFunction,
    parameters: np.ndarray,
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> Derivatives:
    """Return the weighted sum of a loss, with its gradients and hessians in the scores."""
    gradients, hessians = np.empty((2, *scores.shape), np.float32)
    loss = compute_gradients_hessians(
        function.code, parameters, 1.0, scores, targets, weights, gradients, hessians, True
    )
    return Derivatives(loss, gradients, hessians)


def pad_rows(array: np.ndarray) -> np.ndarray:
    """Return a float32 copy whose last axis, the rows, is padded with zeros for the kernels."""
    row_count = array.shape[-1]
    padded = np.zeros((*array.shape[:-1], row_count + -row_count % ROW_LANES), np.float32)
    padded[..., :row_count] = array
    return padded


class Objective:
    """The behaviour of a loss whose students minimise that same loss on soft targets.

    Training works on standardised scores: a model's score is `origin + scale * score`. That keeps
    them within single precision, and makes all outputs count equally in squared loss.
    """

    has_classes = False
    has_identity_link = False
    has_log_link = False
    clips_outliers = False
    needs_held_out_rows = False  # to calibrate its intercept
    size_penalty_scale = 1.0
    refits_in_training_units = False  # whether `alpha` refers to standardised targets

    def __init__(self, function: LossFunction, outputs: Outputs, parameter: Any) -> None:
        self.function = function
        self.validation_function = function
        self.distillation_function = function
        self.outputs = outputs
        self.n_outputs = max(outputs.count, np.size(parameter))
        self.parameters = np.full(self.n_outputs, parameter, np.float64)
        self.origin = np.zeros(self.n_outputs)
        self.scale = np.ones(self.n_outputs)
        self.loss_scale = 1.0  # from training units to those of the size curve
        self.learning_rate_scale = 1.0

    def fit_target_scaling(self, data: Dataset) -> None:
        """Set `origin`, `scale` and `loss_scale` from the training targets."""

    def bound_link(self, link: Link, data: Dataset) -> Link:
        """Return `link` with any bounds that the training targets imply for predictions."""
        return link

    def scale_targets(self, targets: np.ndarray) -> np.ndarray:
        """Convert (rows, outputs) targets to training units."""
        return targets

    def compute_soft_targets(self, scores: np.ndarray) -> np.ndarray:
        """Return the targets for which these scores minimise the distillation loss."""
        raise NotImplementedError

    def is_separated(self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> bool:
        """Return whether these scores classify every weighted row correctly."""
        return False

    def get_strata(self, data: Dataset) -> np.ndarray | None:
        """Return each row's class if a subsample should favour rare classes, else None."""
        return None

    def encode_rows(self, data: Dataset) -> RowData:
        targets, missing_mask = make_loss_targets(data.y, self.outputs)
        class_weights = data.compute_loss_weights() / data.weights[:, None]
        if self.outputs.count > 1 and data.y.ndim > 1:
            class_weights = class_weights * ~missing_mask
        offset = np.zeros((data.n_rows, 1))
        if data.offset is not None and self.has_identity_link:  # the loss is of the difference
            targets = targets - data.offset[:, None]
        elif data.offset is not None:
            offset = data.offset[:, None]
        return RowData(self.scale_targets(targets).T, class_weights.T, offset.T)

    def compute_baseline(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the intercept of the model without terms."""
        return self.function.compute_baseline_prediction(
            targets.T.astype(float), weights.T.astype(float), self.parameters, SINGLE_PROCESS
        )

    def compute_derivatives(
        self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> Derivatives:
        return compute_derivatives(self.function, self.parameters, scores, targets, weights)

    def compute_ridge(self, baseline: Derivatives, sample_weight: np.ndarray) -> float:
        """Return the L2 penalty that a unit normal prior on a weight implies, given the noise."""
        return max(_compute_dispersion(baseline, sample_weight), 1e-6)

    def estimate_dispersion(self, derivatives: Derivatives, sample_weight: np.ndarray) -> float:
        """Return the variance of a gradient over its hessian: the loss that counts as one nat."""
        return _compute_dispersion(derivatives, sample_weight)

    def compute_inlier_loss_fraction(self, residuals: np.ndarray, weights: np.ndarray) -> float:
        """Return the fraction of the loss that a model can reduce: all but outliers' excess."""
        return 1.0

    def compute_validation_loss(
        self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> float:
        """Return the weighted sum of the validation loss, for scores in boosting's units."""
        if self.function.link_scale != 1:
            scores = scores * np.float32(self.function.link_scale)
        function = self.validation_function
        return compute_derivatives(function, self.parameters, scores, targets, weights).loss

    def compute_model_loss(self, model: Model, data: Dataset, threads: Threads) -> float:
        """Return a model's mean validation loss on `data`, in the units of the size curve."""
        scores = model.compute_scores(data.table, threads)
        if data.offset is not None and not self.has_identity_link:  # else it is in the targets
            scores += data.offset[:, None]
        scores = (scores - self.origin) / self.scale * model.link.scale
        row_data = self.encode_rows(data)
        weights = row_data.class_weights * data.weights

        loss = compute_derivatives(
            self.validation_function,
            self.parameters,
            pad_rows(scores.T),
            pad_rows(row_data.targets),
            pad_rows(weights),
        ).loss
        loss, total_weight = data.communicator.sum_each(loss, weights.max(axis=0).sum())
        return float(self.loss_scale * loss / total_weight)

    def estimate_excess_loss(
        self, distillation_loss: float, baseline_distillation_loss: float, baseline_excess: float
    ) -> float:
        """Return the validation loss that a student adds to the teacher's.

        The last two arguments are the distillation loss and the excess of the empty model.
        """
        return distillation_loss

    def adjust_sampling_probabilities(
        self, probabilities: np.ndarray, scores: np.ndarray, hessians: np.ndarray, fraction: float
    ) -> np.ndarray:
        """Return each row's probability in a distillation set, given that by its weight alone."""
        return np.asarray((probabilities + hessians / hessians.sum()) / 2)

    def estimate_curvature(self, sum_hessians: float, total_weight: float) -> float:
        """Return the factor that puts the distillation loss in the validation loss's units."""
        return 1.0

    def compute_calibration_shift(
        self, residuals: np.ndarray, weights: np.ndarray
    ) -> np.ndarray | float:
        """Return the intercept shift that out-of-fold `residuals` (outputs, rows) call for."""
        return 0.0

    def calibrate_intercept(
        self, model: Model, data: Dataset, threads: Threads, previous: Model | None = None
    ) -> np.ndarray:
        """Return the model's final intercept. `previous` is the model before a refit."""
        return model.intercept


class ClassificationObjective(Objective):
    """Log loss and exponential loss. Both validate and distil by log loss, which is less noisy."""

    has_classes = True

    def __init__(self, function: LossFunction, outputs: Outputs, parameter: Any) -> None:
        super().__init__(function, outputs, parameter)
        self.validation_function = get_loss_function("log", outputs.task)
        self.distillation_function = self.validation_function
        if function.is_multiclass:
            self.learning_rate_scale = 1 / hp.MULTICLASS_CURVATURE

    def compute_soft_targets(self, scores: np.ndarray) -> np.ndarray:
        if self.function.is_multiclass:
            return np.asarray(softmax(scores, axis=0))
        return np.asarray(expit(scores))

    def estimate_dispersion(self, derivatives: Derivatives, sample_weight: np.ndarray) -> float:
        """Classes that a model separates have no residuals, and yet the usual sampling noise."""
        return max(super().estimate_dispersion(derivatives, sample_weight), 1.0)

    def is_separated(self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> bool:
        errors = np.abs(self.compute_soft_targets(scores) - targets)
        return bool(np.all((errors < 0.5) | (weights == 0)))

    def get_strata(self, data: Dataset) -> np.ndarray | None:
        return data.y if data.y.ndim == 1 else None

    def compute_baseline(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        baseline = super().compute_baseline(targets, weights)
        return baseline.clip(-_MAX_BASELINE_LOGIT, _MAX_BASELINE_LOGIT)


class TweedieObjective(Objective):
    """The Tweedie deviance under a log link. Targets are divided by their mean."""

    has_log_link = True
    clips_outliers = True

    @property
    def variance_power(self) -> float:
        return float(self.parameters[0])

    def fit_target_scaling(self, data: Dataset) -> None:
        mean, _ = _compute_target_mean(np.nan_to_num(data.y), data)
        self.origin += np.log(mean)
        self.loss_scale = float(np.mean(mean ** (2 - self.variance_power)))

    def scale_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(targets / np.exp(self.origin))

    def compute_soft_targets(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(scores))

    def get_strata(self, data: Dataset) -> np.ndarray | None:
        return np.asarray((data.y > 0).any(axis=1), int)

    def calibrate_intercept(
        self, model: Model, data: Dataset, threads: Threads, previous: Model | None = None
    ) -> np.ndarray:
        """Return the loss's optimum on all rows. For Poisson loss, predictions then sum to y."""
        targets, missing_mask = make_loss_targets(data.y, model.outputs)
        predictions = np.exp(_compute_total_scores(model, data, threads) - self.origin)
        weights = data.weights[:, None] * ~missing_mask * predictions ** (1 - self.variance_power)
        target_sum, predicted_sum = data.communicator.sum_each(
            (self.scale_targets(targets) * weights).sum(axis=0), (predictions * weights).sum(axis=0)
        )
        return np.asarray(model.intercept + np.log(target_sum / predicted_sum).round(9))


class PoissonObjective(TweedieObjective):
    variance_power = 1


class GammaObjective(TweedieObjective):
    variance_power = 2


class IdentityLinkObjective(Objective):
    """A regression that predicts its scores. Students match the teacher by squared error."""

    has_identity_link = True

    def __init__(self, function: LossFunction, outputs: Outputs, parameter: Any) -> None:
        super().__init__(function, outputs, parameter)
        self.distillation_function = get_loss_function("squared", "regression")

    def fit_target_scaling(self, data: Dataset) -> None:
        if data.offset is not None:
            data = replace(data, y=data.y - data.offset[:, None])
        y = np.nan_to_num(self._get_scaling_targets(data))
        mean, total_weight = _compute_target_mean(y, data)
        largest = data.communicator.max(np.abs(y - mean).max(axis=0, initial=1e-300))
        squares = ((y - mean) / largest) ** 2 * _get_target_weights(data)
        deviation = largest * np.sqrt(data.communicator.sum(squares.sum(axis=0)) / total_weight)
        deviation = _round_mantissa(self._limit_deviation(deviation, data), 30)
        is_constant = deviation <= 1e-11 * np.abs(mean)
        self.origin += mean
        self._set_scale(np.where(is_constant, np.abs(mean) + (mean == 0), deviation))

    def _get_scaling_targets(self, data: Dataset) -> np.ndarray:
        return data.y

    def _limit_deviation(self, deviation: np.ndarray, data: Dataset) -> np.ndarray:
        return deviation

    def _set_scale(self, deviation: np.ndarray) -> None:
        self.scale *= deviation

    def scale_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(((targets - self.origin) / self.scale).clip(-1e15, 1e15))

    def compute_soft_targets(self, scores: np.ndarray) -> np.ndarray:
        return scores.copy()

    def adjust_sampling_probabilities(
        self, probabilities: np.ndarray, scores: np.ndarray, hessians: np.ndarray, fraction: float
    ) -> np.ndarray:
        """Sample a `fraction` of the rows by their squared centred prediction."""
        centered = scores - (scores @ probabilities)[:, None]
        spread = (centered**2).sum(axis=0) * probabilities + 1e-300
        return np.asarray(probabilities + fraction * (spread / spread.sum() - probabilities))


class SquaredObjective(IdentityLinkObjective):
    size_penalty_scale = 2.0  # gains are measured on the root of this loss
    refits_in_training_units = True

    clips_outliers = True


class RobustObjective(IdentityLinkObjective):
    """A loss that grows linearly in large residuals, so outliers need no clipping."""

    def _get_scaling_targets(self, data: Dataset) -> np.ndarray:
        return np.asarray(data.y.clip(*find_outlier_bounds(data)))

    def compute_ridge(self, baseline: Derivatives, sample_weight: np.ndarray) -> float:
        """Return a few mean hessians: an outlier has none, so terms would otherwise isolate it."""
        sum_hessians = baseline.hessians.sum(dtype=float) + 1e-30
        mean_hessian = sum_hessians / self.n_outputs / sample_weight.sum(dtype=float)
        return float(hp.ROBUST_RIDGE_ROWS * min(mean_hessian, 1))  # tied targets have huge ones

    def compute_inlier_loss_fraction(self, residuals: np.ndarray, weights: np.ndarray) -> float:
        errors, weights = (array.ravel() for array in np.broadcast_arrays(abs(residuals), weights))
        bound = hp.INLIER_MULTIPLE * compute_weighted_quantile(
            errors, weights, hp.INLIER_QUANTILE, SINGLE_PROCESS
        )
        if not bound:
            return 1.0
        return float(np.minimum(errors, bound) @ weights / (errors @ weights))

    def estimate_excess_loss(
        self, distillation_loss: float, baseline_distillation_loss: float, baseline_excess: float
    ) -> float:
        """The excess grows like the squared error at first, and then like its root."""
        if not 0 < baseline_excess < baseline_distillation_loss:
            return distillation_loss
        ratio = baseline_distillation_loss / baseline_excess
        saturation = (ratio**2 - 1) / baseline_distillation_loss
        return float(distillation_loss / np.sqrt(1 + saturation * distillation_loss))

    def estimate_curvature(self, sum_hessians: float, total_weight: float) -> float:
        return hp.ROBUST_CURVATURE * sum_hessians / self.n_outputs / total_weight


class HuberObjective(RobustObjective):
    def _set_scale(self, deviation: np.ndarray) -> None:
        self.scale *= deviation.mean()
        self.parameters /= self.scale
        self.loss_scale = float(self.scale[0] ** 2)


class EpsilonInsensitiveObjective(RobustObjective):
    def _set_scale(self, deviation: np.ndarray) -> None:
        """Leave the scale at 1: the loss is smoothed in the targets' own units."""


class QuantileObjective(RobustObjective):
    needs_held_out_rows = True
    refits_in_training_units = True

    def bound_link(self, link: Link, data: Dataset) -> Link:
        """A quantile stays within an extreme value that many targets share, and keeps y's sign."""
        communicator = data.communicator
        total_weight = communicator.sum(data.weights.sum())
        min_weight = max(hp.MIN_ATOM_FRACTION * total_weight, hp.MIN_ATOM_ROWS)

        def find_upper_bound(y: np.ndarray) -> float:
            largest = float(communicator.max(y.max(initial=-np.inf)))
            if communicator.sum(data.weights[y == largest].sum()) >= min_weight:
                return largest
            return 0.0 if largest <= 0 else np.inf

        y = data.y[:, 0]
        return link._replace(minimum=0.0 - find_upper_bound(-y), maximum=find_upper_bound(y))

    def _limit_deviation(self, deviation: np.ndarray, data: Dataset) -> np.ndarray:
        """Outliers must not widen the smoothing of the pinball loss's kink."""
        return np.asarray(np.minimum(deviation, 2 * estimate_robust_deviation(data)))

    def _set_scale(self, deviation: np.ndarray) -> None:
        self.scale *= deviation
        self.loss_scale = float(self.scale[0] / self.n_outputs)

    def compute_calibration_shift(
        self, residuals: np.ndarray, weights: np.ndarray
    ) -> np.ndarray | float:
        """Return the shift that puts each level's fraction of the residuals below zero."""
        return np.array(
            [
                compute_weighted_quantile(level_residuals, weights, level, SINGLE_PROCESS)
                for level_residuals, level in zip(residuals, self.parameters, strict=True)
            ]
        )

    def calibrate_intercept(
        self, model: Model, data: Dataset, threads: Threads, previous: Model | None = None
    ) -> np.ndarray:
        """After a refit, keep as much of the previous model's margin as overfitting explains.

        A fit widens its levels to cover held-out rows, so they look too wide on the training rows.
        A refit cannot know whether it has those rows, and must not narrow the levels if it has.
        """
        if previous is None:
            return model.intercept
        levels = self.parameters

        def compute_shifts(model: Model, levels: np.ndarray) -> np.ndarray:
            residuals = data.y - _compute_total_scores(model, data, threads)
            return np.array(
                [
                    compute_weighted_quantile(column, data.weights, level, data.communicator)
                    for column, level in zip(residuals.T, levels, strict=True)
                ]
            )

        margins = -compute_shifts(previous, levels)
        if levels[0] <= 0.5 <= levels[-1]:  # a shift of all levels is drift, and no margin
            margins -= np.interp(0.5, levels, margins)
        tails = np.minimum(levels, 1 - levels)
        optimism = len(model.terms) / data.communicator.sum(data.weights.sum())
        widening = np.minimum(optimism, (1 - hp.MIN_TAIL_RATIO) * tails) * np.sign(levels - 0.5)
        nominal = compute_shifts(model, levels)
        bounds = np.sort([nominal, compute_shifts(model, levels + widening)], axis=0)
        return np.asarray(model.intercept + np.clip(nominal + margins, *bounds))


_OBJECTIVES: dict[str, type[Objective]] = {
    "log": ClassificationObjective,
    "exponential": ClassificationObjective,
    "poisson": PoissonObjective,
    "gamma": GammaObjective,
    "tweedie": TweedieObjective,
    "squared": SquaredObjective,
    "huber": HuberObjective,
    "epsilon_insensitive": EpsilonInsensitiveObjective,
    "quantile": QuantileObjective,
}


def get_objective_class(loss: str) -> type[Objective]:
    return _OBJECTIVES[loss]


def create_objective(data: Dataset, outputs: Outputs, loss: str, parameter: Any) -> Objective:
    """Return the objective of a loss, scaled to these rows. `parameter` is its epsilon or such."""
    objective = _OBJECTIVES[loss](get_loss_function(loss, outputs.task), outputs, parameter)
    objective.fit_target_scaling(data)
    return objective


def _compute_total_scores(model: Model, data: Dataset, threads: Threads) -> np.ndarray:
    """Return the scores with the offset, which training moves out of the table."""
    scores = model.compute_scores(data.table, threads)
    return scores if data.offset is None else scores + data.offset[:, None]


def _compute_dispersion(derivatives: Derivatives, sample_weight: np.ndarray) -> float:
    gradients = derivatives.gradients
    squares = np.einsum("or,or->r", gradients, gradients, dtype=float)
    squares /= np.maximum(sample_weight, 1e-20)
    return float(squares.sum() / (derivatives.hessians.sum(dtype=float) + 1e-30)) + 1e-12


def _get_target_weights(data: Dataset) -> np.ndarray:
    return np.asarray(data.weights[:, None] * ~np.isnan(data.y))


def _compute_target_mean(y: np.ndarray, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return each output's weighted mean of `y`, and its total weight."""
    weights = _get_target_weights(data)
    sums, total_weight = data.communicator.sum_each((y * weights).sum(axis=0), weights.sum(axis=0))
    return _round_mantissa(sums / total_weight, 40), total_weight


def _round_mantissa(values: np.ndarray, bits: int) -> np.ndarray:
    """Round to `bits` significant bits, so that the order of a sum does not affect the fit."""
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(fractions * 2.0**bits), exponents - bits))
