"""The pilot model: an additive model whose residuals the candidates must explain."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, logit, xlogy

from ..._threads import Threads
from . import hyperparameters as hp

_MAX_SCORE = 15.0  # under the logistic and log links
_MIN_MEAN = 1e-6
_RELATIVE_JITTER = 1e-5  # keeps a single-precision Gram matrix positive definite
_CLASSIFICATION_LOSSES = ("log", "exponential")
_VARIANCE_POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


class Derivatives(NamedTuple):
    loss: float  # half the deviance
    residuals: np.ndarray  # negative gradients, weighted
    hessians: np.ndarray


class PilotLoss:
    """A smooth loss for one output, with the link of the estimator's loss.

    Classes are fitted one against the rest. Robust and quantile losses are replaced by squared
    loss on clipped targets.
    """

    def __init__(self, loss: str, targets: np.ndarray, weights: np.ndarray) -> None:
        self._is_logistic = loss in _CLASSIFICATION_LOSSES
        self._power = _VARIANCE_POWERS.get(loss, 0.0)
        self._weights = (weights / weights.mean()).astype(np.float32)
        self._targets = targets.astype(np.float32)

    def mask_rows(self, row_mask: np.ndarray) -> "PilotLoss":
        """Return the loss on the rows where `row_mask` is 1."""
        masked = copy.copy(self)
        masked._weights = self._weights * row_mask
        return masked

    def compute_baseline(self, offset: np.ndarray) -> np.ndarray:
        """Return the scores of a model that has only `offset` and an intercept."""
        scores = offset - np.average(offset, weights=self._weights)
        mean = float(np.average(self._targets, weights=self._weights))
        if self._is_logistic:
            scores += logit(np.clip(mean, _MIN_MEAN, 1 - _MIN_MEAN))
        elif self._power:
            scores += np.log(max(mean, _MIN_MEAN))
        else:
            scores += mean
        return np.asarray(scores, np.float32)

    def compute_derivatives(self, scores: np.ndarray) -> Derivatives:
        targets = self._targets
        if self._is_logistic:
            scores = scores.clip(-_MAX_SCORE, _MAX_SCORE)
            means = expit(scores)
            losses = np.log1p(np.exp(scores)) - targets * scores
            residuals = targets - means
            hessians = means * (1 - means)
        elif self._power:
            means = np.exp(scores.clip(-_MAX_SCORE, _MAX_SCORE))
            losses = _compute_half_deviance(targets, means, self._power)
            residuals = (targets - means) * means ** (1 - self._power)
            hessians = means ** (2 - self._power)
        else:
            residuals = targets - scores
            losses = residuals**2 / 2
            hessians = np.ones_like(scores)
        weights = self._weights
        return Derivatives(float(losses @ weights), residuals * weights, hessians * weights)


def _compute_half_deviance(targets: np.ndarray, means: np.ndarray, power: float) -> np.ndarray:
    if power == 1:
        return np.asarray(xlogy(targets, targets / means) - targets + means)
    if power == 2:
        ratios = np.maximum(targets / means, _MIN_MEAN)
        return np.asarray(ratios - np.log(ratios) - 1)
    return np.asarray(2 * (np.sqrt(targets) - np.sqrt(means)) ** 2 / np.sqrt(means))


class CategoryModel:
    """A ridge-penalised effect for each category of some columns, added to initial `scores`."""

    def __init__(self, loss: PilotLoss, scores: np.ndarray, row_hessian: float) -> None:
        self.loss = loss
        self.scores = scores
        self.derivatives = loss.compute_derivatives(scores)
        self.row_hessian = row_hessian  # the unit of the ridge penalties
        self._columns: list[np.ndarray] = []
        self._effects: list[np.ndarray] = []

    def add_categories(self, columns: Sequence[np.ndarray]) -> None:
        """Add `columns` of codes, and refit."""
        self._columns += columns
        self._effects += [np.zeros(codes.max() + 1) for codes in columns]
        for _ in range(hp.MAX_NEWTON_STEPS):
            previous_loss = self.derivatives.loss
            self._update_parameters()
            if self.derivatives.loss >= previous_loss * (1 - hp.NEWTON_TOLERANCE):
                break

    def compute_category_step(self, codes: np.ndarray, effects: np.ndarray | float) -> np.ndarray:
        """Return the Newton step from the `effects` of a column's categories."""
        _, residuals, hessians = self.derivatives
        ridge = hp.CATEGORY_RIDGE_ROWS * self.row_hessian
        sums = np.bincount(codes, residuals) - ridge * effects
        return np.asarray(sums / (np.bincount(codes, hessians) + ridge))

    def refit_categories(self, indices: Sequence[int], row_mask: np.ndarray) -> "CategoryModel":
        """Return a model that fits the columns at `indices` anew on `row_mask`, given the rest."""
        scores = self.scores.copy()
        for index in indices:
            scores -= self._effects[index][self._columns[index]]
        model = CategoryModel(self.loss.mask_rows(row_mask), scores, self.row_hessian)
        model.add_categories([self._columns[index] for index in indices])
        return model

    def _update_parameters(self) -> None:
        ridge = hp.CATEGORY_RIDGE_ROWS * self.row_hessian
        for codes, effects in zip(self._columns, self._effects, strict=True):
            step = self.compute_category_step(codes, effects)
            self._apply_step(effects, step, step.astype(np.float32)[codes], ridge)

    def _apply_step(
        self, parameters: np.ndarray, step: np.ndarray, score_step: np.ndarray, ridge: float
    ) -> None:
        """Add `step` to `parameters` in place, halving it until the penalised loss falls."""
        objective = self.derivatives.loss + ridge / 2 * (parameters @ parameters)
        for halvings in range(hp.MAX_STEP_HALVINGS):
            fraction = 0.5**halvings
            updated = parameters + fraction * step
            scores = self.scores + fraction * score_step
            derivatives = self.loss.compute_derivatives(scores)
            if derivatives.loss + ridge / 2 * (updated @ updated) <= objective * (1 + 1e-6):
                parameters[:] = updated
                self.scores = scores
                self.derivatives = derivatives
                return


class OutputModel(CategoryModel):
    """The additive model of one output: category effects, plus coefficients on a basis."""

    def __init__(self, loss: PilotLoss, offset: np.ndarray) -> None:
        scores = loss.compute_baseline(offset)
        baseline = loss.compute_derivatives(scores)
        super().__init__(loss, scores, float(baseline.hessians.mean()))
        self.baseline_loss = baseline.loss
        self._coefficients = np.zeros(0)

    def extend(self, design: np.ndarray, columns: Sequence[np.ndarray]) -> None:
        """Refit with more categorical `columns`, and a `design` that extends the previous one."""
        self._design = design
        self._coefficients = np.pad(self._coefficients, (0, len(design) - len(self._coefficients)))
        self._factored_hessians = np.zeros(0)
        self.add_categories(columns)

    def _update_parameters(self) -> None:
        super()._update_parameters()
        _, residuals, hessians = self.derivatives
        ridge = hp.RAMP_RIDGE_ROWS * self.row_hessian
        if not np.array_equal(hessians, self._factored_hessians):
            weighted = self._design * np.sqrt(hessians)
            gram = (weighted @ weighted.T).astype(np.float64)
            gram[np.diag_indices_from(gram)] += ridge + _RELATIVE_JITTER * gram.diagonal()
            self._factor = cho_factor(gram, check_finite=False)
            self._factored_hessians = hessians
        gradient = self._design @ residuals - ridge * self._coefficients
        step = cho_solve(self._factor, gradient, check_finite=False)
        self._apply_step(self._coefficients, step, step.astype(np.float32) @ self._design, ridge)

    def project_out(self, basis: np.ndarray) -> np.ndarray:
        """Return the part of `basis` that the model's own basis cannot represent."""
        products = self._design @ (basis * self._factored_hessians).T
        coefficients = cho_solve(self._factor, products, check_finite=False)
        return np.asarray(basis - coefficients.T.astype(np.float32) @ self._design)


class PilotModel:
    """An `OutputModel` for each output, on one growing set of features."""

    def __init__(
        self,
        loss: str,
        targets: np.ndarray,
        weights: np.ndarray,
        offset: np.ndarray,
        threads: Threads,
    ) -> None:
        self.threads = threads
        self.n_rows = len(offset)
        self.outputs = []
        for output_targets, output_weights in zip(targets, weights, strict=True):
            if not output_weights.any():
                continue
            output_offset = offset
            if loss in _VARIANCE_POWERS:
                output_targets = _scale_positive(output_targets)
            elif loss not in _CLASSIFICATION_LOSSES:
                output_targets = _standardize(output_targets - offset, output_weights)
                output_offset = np.zeros(self.n_rows)
            model = OutputModel(PilotLoss(loss, output_targets, output_weights), output_offset)
            if model.baseline_loss > 0:
                self.outputs.append(model)
        self._design = np.ones((1, self.n_rows), np.float32)

    def add_features(
        self, bases: Sequence[np.ndarray] = (), categories: Sequence[np.ndarray] = ()
    ) -> None:
        """Add numeric features by their bases and categorical ones by their codes, and refit."""
        self._design = np.vstack([self._design, *bases])
        self.threads.map(
            lambda output: output.extend(self._design, categories),
            self.outputs,
            (len(self.outputs) - 1) * self._design.size * len(self._design) / 16,
        )

    @property
    def derivatives(self) -> list[Derivatives]:
        return [output.derivatives for output in self.outputs]

    @property
    def residual_fraction(self) -> float:
        """The approximate fraction of the noise variance that fitting leaves in the residuals."""
        return self.n_rows / (self.n_rows + 2 * len(self._design))

    @property
    def reference_loss(self) -> float:
        """The loss that gains are compared with. It stays positive when the fit is exact."""
        return sum(
            output.derivatives.loss + hp.LOSS_FLOOR * output.baseline_loss
            for output in self.outputs
        )

    def score_bins(self, bins: np.ndarray) -> float:
        """Return the training gain of a constant in each bin, less its expectation on noise."""
        gain = 0.0
        for output in self.outputs:
            _, residuals, hessians = output.derivatives
            denominators = np.bincount(bins, hessians) + hp.CATEGORY_RIDGE_ROWS * output.row_hessian
            squares = np.bincount(bins, residuals) ** 2 - np.bincount(bins, residuals**2)
            gain += float((squares / denominators).sum()) / 2
        return gain


def _standardize(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Clip outliers, and scale to unit variance, so that all outputs count equally."""
    targets = targets / 2  # no difference of halves overflows
    levels = hp.TARGET_CLIP_QUANTILE, 1 - hp.TARGET_CLIP_QUANTILE
    low, high = np.quantile(targets[weights > 0], levels, method="closest_observation")
    if high - low <= 1e-11 * abs(high):
        return np.zeros(len(targets))
    fractions = (targets.clip(low, high) - low) / (high - low)
    return np.asarray(fractions / fractions[weights > 0].std())


def _scale_positive(targets: np.ndarray) -> np.ndarray:
    """Clip high outliers, and scale the median positive target to 1."""
    if not targets.any():
        return targets
    median, high = np.quantile(targets[targets > 0], (0.5, 1 - hp.TARGET_CLIP_QUANTILE))
    return np.asarray(np.minimum(targets, high) / median)
