"""Each effect's share of the score's variance: measured on rows, or estimated without any."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from .._communicator import SINGLE_PROCESS, Communicator
from .._data.table import Table, get_feature_values
from .._model.effects import Decomposition, EffectFunction, iter_effect_values
from .._model.effects_features import (
    EffectFeatures,
    FeatureSet,
    build_interval_partition,
    find_knots,
)
from .._model.effects_statistics import VarianceShares
from .._model.model import Model
from .._model.shapley import has_reference
from .._threads import Threads

MAX_RANKED_EFFECTS = 64  # the unexplained share is measured for up to this many effects
_MAX_CHUNK_ELEMENTS = 1 << 22
_RIDGE = 1e-3


def compute_term_scores(model: Model, table: Table, threads: Threads) -> np.ndarray:
    """Return the sum of the terms on each row: the scores less the intercept and any offset."""
    scores = model.compute_scores(table, threads) - model.intercept
    if model.offset_feature is not None:
        scores -= get_feature_values(table, [model.offset_feature]).T
    return np.asarray(scores)


def measure_variance_shares(
    decomposition: Decomposition,
    table: Table,
    term_scores: np.ndarray,
    weights: np.ndarray,
    communicator: Communicator = SINGLE_PROCESS,
) -> VarianceShares:
    """Return the shares on the rows of `table`, where the terms add up to `term_scores`."""
    functions = decomposition.functions
    weights = weights / communicator.sum(weights.sum())
    deviations = term_scores - decomposition.mean
    scale = communicator.max(np.abs(deviations).max(initial=0)) or 1.0  # squares stay in range
    deviations /= scale
    chunk_size = max(1, _MAX_CHUNK_ELEMENTS // (1 + int(communicator.max(deviations.size))))

    def iter_chunks(indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the scaled values of the effects at `indices`: (effects, rows, outputs)."""
        for start in range(0, len(indices), chunk_size):
            chunk = [functions[index] for index in indices[start : start + chunk_size]]
            values = np.empty((len(chunk), *deviations.shape))
            for rows, index, block_values in iter_effect_values(chunk, table):
                values[index, rows] = block_values
            values /= scale
            yield values

    def compute_variances(values: np.ndarray) -> list[float]:
        means, mean_squares = communicator.sum_each(
            np.einsum("ero,r->eo", values, weights),
            np.einsum("ero,ero,r->eo", values, values, weights),
        )
        return list(np.maximum(mean_squares - means**2, 0).sum(axis=1).tolist())

    total = compute_variances(deviations[None])[0] or 1.0
    variances = []
    remainder = deviations.copy()
    values = np.zeros((0, *deviations.shape))
    for values in iter_chunks(np.arange(len(functions))):
        variances += compute_variances(values)
        remainder -= values.sum(axis=0)
    order = np.argsort(np.negative(variances), kind="stable")
    strongest = order[:MAX_RANKED_EFFECTS]
    unexplained = []
    for residuals in (
        [values[strongest]] if len(functions) <= chunk_size else iter_chunks(strongest)
    ):
        for effect_values in residuals:
            deviations -= effect_values
            effect_values[:] = deviations
        unexplained += compute_variances(residuals)
    remainder_variance = compute_variances(remainder[None])[0] if decomposition.has_remainder else 0
    return VarianceShares(
        by_effect={functions[index].feature_indices: variances[index] / total for index in order},
        unexplained=tuple(variance / total for variance in unexplained),
        remainder=remainder_variance / total,
    )


def estimate_variance_shares(model: Model, decomposition: Decomposition) -> VarianceShares:
    """Return shares for a model without effect statistics, as if its effects were uncorrelated."""
    features = EffectFeatures(model.schema)
    terms_by_features = defaultdict(list)
    for term in model.terms:
        terms_by_features[features.find_term_features(term)].append(term)
    has_means = has_reference(model.terms)
    variances: dict[FeatureSet, float] = {}
    for function in decomposition.functions:
        terms = terms_by_features[function.feature_indices]
        if has_means and not any(term.kind in ("linear", "factor") for term in terms):
            variance = _estimate_variance(function)
        else:
            variance = sum(term.importance * term.importance for term in terms)
        variances[function.feature_indices] = variance
    total = sum(variances.values()) or 1.0
    ranked = sorted(variances.items(), key=lambda item: -item[1])
    return VarianceShares(
        by_effect={key: variance / total for key, variance in ranked},
        unexplained=(),
        remainder=np.nan if decomposition.has_remainder else 0.0,
    )


def _estimate_variance(function: EffectFunction) -> float:
    """Return the variance under independent features whose distributions fit the saved means."""
    from scipy.optimize import nnls

    basis_values = []
    probabilities: np.ndarray = np.ones(())
    for axis, feature in enumerate(function.features):
        bases = function.bases[axis]
        points: Sequence[float] = [*range(feature.n_categories or 0), np.nan]
        if feature.n_categories is None:
            ranges = build_interval_partition(feature, find_knots(bases)[1]).ranges
            points = [
                r.low + part * r.scale
                for r in ranges
                if r.kind == "interval"
                for part in (0.25, 0.75)
            ]
            points += [r.low for r in ranges]
        values = np.unique(feature.evaluate(bases, np.array(points)), axis=1)
        n_points = values.shape[1]
        # Many distributions fit the means. The ridge selects the most even one.
        matrix = np.vstack([values, _RIDGE * np.eye(n_points)])
        means = np.append(function.basis_means[axis], np.zeros(n_points))
        marginal = nnls(matrix, means, maxiter=100 * n_points)[0]
        basis_values.append(values)
        probabilities = np.multiply.outer(probabilities, marginal)
    effects = function.combine_grid(basis_values).reshape(probabilities.size, -1)
    probabilities = probabilities.ravel()
    return float((probabilities @ np.square(effects - probabilities @ effects)).sum())
