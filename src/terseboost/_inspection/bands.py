"""Pointwise 90% confidence bands for main effects.

A small model is biased, so a band around its own weights would miss the true curve. Instead, one
Newton step from the model's scores refits all main effects on a richer basis. The band is the
sandwich interval of that refit, widened where necessary to contain the model's effect.
"""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from .._model.effects import EffectFunction
from .._model.effects_features import EffectFeature, Partition, Range, build_partition
from .._model.model import Model
from .evaluation_data import get_tweedie_power
from .evidence import Observations

_Z_SCORE = NormalDist().inv_cdf(0.95)
# The model chose its features, knots and interactions on the same rows, which the refit takes as
# given. Without this factor, the bands covered about 86% of the points on generated data.
_SELECTION_FACTOR = 1.15
_KNOT_COUNT_RANGE = 6, 32
_MAX_MODEL_BASES = 16  # beyond it, the whole effect is one basis function per output
_MAX_CATEGORY_COLUMNS = 128
_MAX_JOINT_COLUMNS = 768  # effects beyond it are refitted in further groups
_BLOCK_ROWS = 4096
_MIN_RELATIVE_RIDGE = 1e-10
# The sandwich variance is unreliable on few rows. It and the pooled variance have equal weight at
# this effective row count.
_POOLED_VARIANCE_ROWS = 10
_HUBER_DEVIATIONS = 1.345
_DEVIATION_PER_MAD = 1.4826
_INTERCEPT_ITERATIONS = 20


class _RichBasis:
    """Indicators of categories; or hat functions at quantiles, with the model's own factors."""

    def __init__(self, function: EffectFunction, values: np.ndarray) -> None:
        self._function = function
        [feature] = function.features
        [bases] = function.bases
        self._knots = np.zeros(0)
        if feature.n_categories is None:
            specials = [Range("special", value) for value in feature.special_values]
            ranges = [Range("interval", -np.inf, np.inf), *specials, Range("missing")]
            self._partition = Partition(feature, ranges)
            numbers = values[(self._partition.locate(values) == 0) & np.isfinite(values)]
            if len(numbers):
                n_knots = int(np.clip(len(numbers) ** (1 / 3), *_KNOT_COUNT_RANGE))
                # Chebyshev levels, since even quantiles leave wide gaps in the tails.
                levels = (1 - np.cos(np.pi * (np.arange(n_knots) + 0.5) / n_knots)) / 2
                self._knots = np.unique(np.quantile(numbers, levels, method="nearest"))
        elif feature.n_categories <= _MAX_CATEGORY_COLUMNS:
            ranges = [Range("categories", codes=(code,)) for code in range(feature.n_categories)]
            self._partition = Partition(feature, [*ranges, Range("missing")])
        else:
            self._partition = build_partition(feature, bases, function.get_basis_weights())
        counts = np.bincount(self._partition.locate(values))
        frequent = np.argsort(-counts, kind="stable")[:_MAX_CATEGORY_COLUMNS]
        self._indicators = frequent[counts[frequent] > 0]
        self.n_columns = self.evaluate(values[:0]).shape[1]

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        """Return the basis functions at `values`, of shape (values, columns)."""
        function = self._function
        [bases] = function.bases
        cells = self._partition.locate(values)
        blocks = [cells == self._indicators[:, None]]
        if len(self._knots) > 1:
            blocks.append(self._evaluate_hats(values, np.flatnonzero(cells == 0)))
        if function.features[0].n_categories is None:
            basis_values = function.features[0].evaluate(bases, values)
            if len(bases) <= _MAX_MODEL_BASES:
                blocks.append(basis_values[1:])
            else:
                weights = function.weights / (np.abs(function.weights).sum(axis=0) + 1e-300)
                blocks.append(function._replace(weights=weights).combine_rows([basis_values]).T)
        return np.concatenate(blocks, dtype=float).T

    def _evaluate_hats(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return (knots, values). Only `rows` are non-zero, each at its two nearest knots."""
        n_knots = len(self._knots)
        positions = np.interp(values[rows], self._knots, np.arange(n_knots))
        lower_knots = np.fmin(positions, n_knots - 2).astype(np.intp)
        hats = np.zeros((n_knots, len(values)))
        hats[lower_knots, rows] = lower_knots + 1 - positions
        hats[lower_knots + 1, rows] = positions - lower_knots
        return hats


class _Refit(NamedTuple):
    """The Newton step of one main effect. Arrays have one entry per output."""

    basis: _RichBasis
    means: np.ndarray  # (columns,) of the basis functions
    steps: np.ndarray  # (outputs, columns)
    sandwich_covariances: np.ndarray  # (outputs, columns, columns)
    pooled_covariances: np.ndarray  # as if residuals had one dispersion


class _Derivatives(NamedTuple):
    """The estimating equations of the loss. Arrays are (rows, outputs), with weights applied."""

    residuals: np.ndarray  # negative gradients
    curvatures: np.ndarray  # expected Hessians
    variances: np.ndarray  # estimated variances of `residuals`
    score_variances: np.ndarray  # (outputs,) what one row's score is uncertain by


def _compute_residuals(
    model: Model, parameters: Mapping[str, Any], observed: np.ndarray, predicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's unweighted (negative gradient, expected Hessian) of the loss."""
    errors = observed - predicted
    loss = parameters.get("loss")
    if model.baseline_hazard is not None:
        return errors, predicted
    if model.outputs.task != "regression":
        return model.link.scale * errors, model.link.scale**2 * predicted * (1 - predicted)
    if (power := get_tweedie_power(parameters)) is not None:
        return errors * predicted ** (1 - power), predicted ** (2 - power)
    deviations = _DEVIATION_PER_MAD * np.nanmedian(np.abs(errors - np.nanmedian(errors, 0)), 0)
    deviations = np.where(deviations > 0, deviations, np.nanstd(errors, axis=0) + 1e-150)
    if model.link.kind == "quantile":
        # Powell's estimate of each row's density at its quantile, shrunk toward the mean density.
        bandwidths = 2 * deviations * len(errors) ** -0.2
        densities = (np.abs(errors) < bandwidths) / (2 * bandwidths)
        levels = np.sort(np.atleast_1d(parameters["quantile"]))
        return levels - (errors < 0), 0.8 * densities + 0.2 * densities.mean(axis=0)
    if loss in ("huber", "epsilon_insensitive"):
        limits = _HUBER_DEVIATIONS * deviations
        inlier_shares = np.mean(np.abs(errors) <= limits, axis=0)
        return np.clip(errors, -limits, limits), np.broadcast_to(inlier_shares, errors.shape)
    return errors, np.ones(errors.shape)


def _match_class_rates(
    observed: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Scale each output's odds to its observed rate, which class weights move it away from."""
    weights = weights[:, None] * ~np.isnan(observed)
    positives = np.nansum(weights * observed, axis=0)
    probabilities = np.clip(probabilities, 1e-12, 1 - 1e-12)
    for _ in range(_INTERCEPT_ITERATIONS):
        errors = positives - (weights * probabilities).sum(axis=0)
        curvatures = (weights * probabilities * (1 - probabilities)).sum(axis=0) + 1e-300
        scaled = probabilities * np.exp(np.clip(errors, -curvatures, curvatures) / curvatures)
        probabilities = scaled / (scaled + (1 - probabilities))
    return probabilities


def _compute_derivatives(
    model: Model, parameters: Mapping[str, Any], observations: Observations
) -> _Derivatives:
    observed = observations.observed
    assert observed is not None
    predicted = observations.predicted
    is_present = ~np.isnan(observed)
    observed = np.where(is_present.any(axis=0), observed, predicted)  # statistics need a value
    if model.outputs.task != "regression":
        predicted = _match_class_rates(observed, predicted, observations.weights)
    residuals, curvatures = _compute_residuals(model, parameters, observed, predicted)
    residuals = np.where(is_present, residuals, 0)
    curvatures = np.where(is_present, curvatures, 0)
    # Whole weights count repeated rows, unless they are the exposures of fractional rates.
    weights = observations.weights[:, None]
    is_rate = model.link.kind == "log" and (observed[is_present] % 1).any()
    are_repeats = not is_rate and not (weights % 1).any()
    variances = np.square(residuals) * (weights if are_repeats else np.square(weights))
    score_variances = np.full(observed.shape[1], model.link.scale**-2.0)
    if model.link.kind in ("identity", "quantile") and model.baseline_hazard is None:
        score_variances = np.nanmean(np.square(observed - predicted), axis=0) + 1e-300
    return _Derivatives(residuals * weights, curvatures * weights, variances, score_variances)


class BandEstimator:
    """Computes the bands of the main effects `functions`, in groups and on demand."""

    def __init__(
        self,
        model: Model,
        parameters: Mapping[str, Any],
        observations: Observations,
        functions: Sequence[EffectFunction],
    ) -> None:
        self._observations = observations
        self._derivatives = _compute_derivatives(model, parameters, observations)
        self._pending = list(reversed(functions))
        self._refits: dict[int, _Refit] = {}

    def compute_margins(
        self, feature: int, values: np.ndarray, cells: np.ndarray | None = None, n_cells: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what to add to the effect for (lower, upper), at each of `values`.

        With `cells`, `values` are those of the observed rows, and the margins are for the mean
        effect in each of `n_cells`.
        """
        while feature not in self._refits:
            self._refit_next_group()
        refit = self._refits[feature]
        if cells is None:
            contrasts = refit.basis.evaluate(values)
        else:
            contrasts = self._average_basis(refit.basis, values, cells, n_cells)
        contrasts = contrasts - refit.means
        sandwich, pooled = (
            np.maximum(((contrasts @ covariances) * contrasts).sum(axis=2).T, 0)
            for covariances in (refit.sandwich_covariances, refit.pooled_covariances)
        )
        score_variances = self._derivatives.score_variances
        sandwich_shares = score_variances / (score_variances + _POOLED_VARIANCE_ROWS * pooled)
        variances = pooled + sandwich_shares * (sandwich - pooled)
        half_widths = _SELECTION_FACTOR * _Z_SCORE * np.sqrt(variances)
        centers = contrasts @ refit.steps.T
        return np.minimum(centers - half_widths, 0), np.maximum(centers + half_widths, 0)

    def _average_basis(
        self, basis: _RichBasis, values: np.ndarray, cells: np.ndarray, n_cells: int
    ) -> np.ndarray:
        weights = self._observations.weights
        sums = np.zeros((n_cells, basis.n_columns))
        for start in range(0, len(values), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            for index, column in enumerate(basis.evaluate(values[rows]).T):
                sums[:, index] += np.bincount(cells[rows], column * weights[rows], n_cells)
        totals = np.bincount(cells, weights, n_cells)
        return sums / np.where(totals > 0, totals, np.nan)[:, None]

    def _refit_next_group(self) -> None:
        bases: dict[int, _RichBasis] = {}
        columns = []
        while self._pending and sum(b.n_columns for b in bases.values()) < _MAX_JOINT_COLUMNS:
            function = self._pending.pop()
            [values] = EffectFeature.read_all(function.features, self._observations.table)
            bases[function.feature_indices[0]] = _RichBasis(function, values)
            columns.append(values)
        means, gradients, hessians, variances = self._sum_moments(list(bases.values()), columns)
        derivatives = self._derivatives
        dispersions = derivatives.variances.sum(0) / (derivatives.curvatures.sum(0) + 1e-300)
        dispersions = dispersions[:, None, None]
        # A prior as informative as one row makes the redundant basis functions identifiable.
        ridges = np.maximum(
            dispersions / derivatives.score_variances[:, None, None],
            _MIN_RELATIVE_RIDGE * hessians.max(axis=(1, 2), keepdims=True) + 1e-150,
        ) * np.eye(len(means))
        inverses = np.linalg.inv(hessians + ridges)
        steps = (inverses @ gradients[..., None])[..., 0]
        left_products = inverses @ (variances + dispersions * ridges)
        start = 0
        for feature, basis in bases.items():
            block = slice(start, start + basis.n_columns)
            start = block.stop
            self._refits[feature] = _Refit(
                basis=basis,
                means=means[block],
                steps=steps[:, block],
                sandwich_covariances=left_products[:, block] @ inverses[:, :, block],
                pooled_covariances=dispersions * inverses[:, block, block],
            )

    def _sum_moments(
        self, bases: Sequence[_RichBasis], columns: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the design's (means, gradients, Hessians, gradient covariances) per output."""
        weights = self._observations.weights
        residuals, curvatures, row_variances, _ = self._derivatives
        n_columns = sum(basis.n_columns for basis in bases)
        sums = np.zeros(n_columns)
        gradients = np.zeros((residuals.shape[1], n_columns))
        hessians, variances = np.zeros((2, residuals.shape[1], n_columns, n_columns))
        for start in range(0, len(weights), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            pairs = zip(bases, columns, strict=True)
            design = np.hstack([basis.evaluate(values[rows]) for basis, values in pairs])
            sums += weights[rows] @ design
            gradients += residuals[rows].T @ design
            for grams, row_weights in (hessians, curvatures), (variances, row_variances):
                for gram, column in zip(grams, row_weights[rows].T, strict=True):
                    scaled = design * np.sqrt(column)[:, None]
                    gram += scaled.T @ scaled
        return sums / weights.sum(), gradients, hessians, variances
