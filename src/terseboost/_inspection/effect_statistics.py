"""Computes the `EffectStatistics` that a model saves, so that its summary needs no rows."""

import numpy as np

from .._data.dataset import Dataset
from .._model.effects import Decomposition
from .._model.effects_decomposition import decompose_terms
from .._model.effects_features import FeatureSet, Partition
from .._model.effects_statistics import (
    EffectStatistics,
    RangeTotals,
    VarianceShares,
    compute_checksum,
)
from .._model.model import Model
from .._threads import Threads
from .evidence import Observations, observe_rows, sum_by_range
from .variance_shares import compute_term_scores, measure_variance_shares

_MAX_EFFECTS_WITH_TOTALS = 64
_MAX_EFFECTS_WITH_REMAINDER = 24
_MAX_EFFECT_VALUES = 1 << 18  # rows times effects times outputs; beyond it, the sample is thinned
_MAX_PRODUCT_VALUES = 1 << 22  # the same for rows times the products of all effects
_MIN_ROWS = 512
_MAX_PAIR_CELLS = 256
_MAX_PAIR_PRODUCTS = 48  # more nearly always have too many cells, which is slow to find out
_MAX_UNSELECTED_WEIGHTS = 64  # the shares of other unselected models are estimated on demand
_MAX_TOTALS_OUTPUTS = 4  # a model with more outputs saves only row counts and weights
_MIN_DISCLOSED_ROWS = 5  # the mean target of fewer rows would disclose individual targets


def compute_effect_statistics(
    model: Model, data: Dataset, sample: Dataset, threads: Threads, is_selected: bool = True
) -> EffectStatistics | None:
    """Return variance shares on `sample` and, if `is_selected`, each range's totals on `data`.

    Every worker must pass the same model, whose terms have their references.
    """
    if any(term.kind == "factor" for term in model.terms):
        return None
    if not (is_selected or _is_cheap_to_decompose(model)):
        return None
    communicator = data.communicator
    decomposition = decompose_terms(model.terms, model.schema, model.outputs.count)
    max_rows = _choose_share_row_count(decomposition)
    if sample.partitioning.n_rows > max_rows:
        rows = np.random.default_rng(0).choice(sample.partitioning.n_rows, max_rows, replace=False)
        sample = sample.take(sample.partitioning.to_local_indices(rows))
    term_scores = compute_term_scores(model, sample.table, threads)
    shares = measure_variance_shares(
        decomposition, sample.table, term_scores, sample.weights, communicator
    )
    totals = {}
    if is_selected:
        partitions = _select_partitions(decomposition, shares)
        observations = _observe_training_rows(model, data, threads)
        sums = sum_by_range(list(partitions.values()), observations, communicator)
        totals = {
            key: _redact_totals(total, data.weight_scale)
            for key, total in zip(partitions, sums, strict=True)
        }
    rounded_shares = VarianceShares(
        by_effect=dict(
            zip(shares.by_effect, _round(list(shares.by_effect.values()), 4).tolist(), strict=True)
        ),
        unexplained=tuple(_round(shares.unexplained, 4).tolist()),
        remainder=_round(shares.remainder, 4).item(),
    )
    return EffectStatistics(compute_checksum(model.intercept, model.terms), rounded_shares, totals)


def _choose_share_row_count(decomposition: Decomposition) -> int:
    """Return the rows on which to measure variance shares: fewer for a larger model."""
    value_count = len(decomposition.functions) * len(decomposition.mean)
    product_count = sum(len(function.weights) for function in decomposition.functions)
    row_count = min(
        _MAX_EFFECT_VALUES // (value_count + 1), _MAX_PRODUCT_VALUES // (product_count + 1)
    )
    return max(row_count, _MIN_ROWS)


def _is_cheap_to_decompose(model: Model) -> bool:
    """Return whether a model is small, with no term that expands into more than one pair."""
    weight_count = len(model.terms) * model.outputs.count
    has_short_terms = all(len(term.conditions) <= 2 for term in model.terms)
    return weight_count <= _MAX_UNSELECTED_WEIGHTS and has_short_terms


def _select_partitions(
    decomposition: Decomposition, shares: VarianceShares
) -> dict[FeatureSet, tuple[Partition, ...]]:
    """Return the partitions of the effects whose totals are saved."""
    keys = list(shares.by_effect)[:_MAX_EFFECTS_WITH_TOTALS]
    if decomposition.has_remainder:  # no rating tables; the summary has totals of main effects
        keys = [key for key in keys[:_MAX_EFFECTS_WITH_REMAINDER] if len(key) == 1]
    function_by_key = {function.feature_indices: function for function in decomposition.functions}
    selected = {}
    for key in keys:
        function = function_by_key[key]
        if len(key) == 1 or len(function.weights) <= _MAX_PAIR_PRODUCTS:
            partitions = function.build_partitions()
            if len(key) == 1 or len(partitions[0]) * len(partitions[1]) <= _MAX_PAIR_CELLS:
                selected[key] = partitions
    return selected


def _observe_training_rows(model: Model, data: Dataset, threads: Threads) -> Observations:
    if model.outputs.count > _MAX_TOTALS_OUTPUTS:
        return Observations(data.table, data.weights, predicted=np.zeros((data.n_rows, 0)))
    return observe_rows(model, data.table, data.weights, data.y, threads)


def _redact_totals(totals: RangeTotals, weight_scale: float) -> RangeTotals:
    with np.errstate(over="ignore"):
        weights = np.nan_to_num(totals.weights * weight_scale)
    is_disclosed = totals.row_counts[:, None] >= _MIN_DISCLOSED_ROWS
    return RangeTotals(
        row_counts=totals.row_counts,
        weights=_round(weights, 9),
        observed=_round(np.where(is_disclosed, totals.observed, np.nan), 6),
        predicted=_round(np.where(is_disclosed, totals.predicted, np.nan), 6),
    )


def _round(values: np.typing.ArrayLike, digits: int) -> np.ndarray:
    """Round to significant `digits`, to keep descriptive statistics short in model files."""
    array = np.asarray(values, float)
    rounded = [float(f"{value:.{digits}g}") for value in array.ravel().tolist()]
    return np.reshape(rounded, array.shape)
