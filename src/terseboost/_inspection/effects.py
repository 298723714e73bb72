"""A model's effects, strongest first: what summaries, scorecards, plots and reports format."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._data.table import Table
from .._model.effects import Decomposition, build_zero_effect, sum_effects
from .._model.effects_decomposition import decompose_terms
from .._model.effects_features import EffectFeature, EffectFeatures
from .._model.effects_statistics import EffectStatistics, VarianceShares, compute_checksum
from .._model.model import Model
from .._model.shapley import has_reference
from .._threads import ONE_THREAD
from .bands import BandEstimator
from .effect import Effect, EvidenceSource, squeeze_single_output
from .evaluation_data import read_evaluation_data, read_weights
from .evidence import Observations, observe_rows
from .variance_shares import compute_term_scores, estimate_variance_shares, measure_variance_shares

_MAX_VARIANCE_ROWS = 1 << 15


class EffectList(list[Effect]):
    """Effects, strongest first. A score is `base`, any offset, all effects and the remainder.

    Attributes
    ----------
    base : ndarray of shape (outputs,)
        The mean score of the reference rows, without the offset.
    remainder_share : float
        The remainder's variance as a fraction of the score's; 0 if no term reads three features.
    is_measured : bool
        False if the variance shares are estimates, as for an edited model or an older file.
    """

    def __init__(
        self,
        effects: Iterable[Effect],
        model: Model,
        decomposition: Decomposition,
        shares: VarianceShares,
        source: EvidenceSource | None,
    ) -> None:
        super().__init__(effects)
        self.model = model
        self.base = model.intercept + decomposition.mean
        self.has_remainder = decomposition.has_remainder
        self.remainder_share = shares.remainder
        self.is_measured = bool(shares.unexplained) or not self
        self._decomposition = decomposition
        self._unexplained_shares = shares.unexplained
        self._source = source

    def get_unexplained_share(self, n_effects: int) -> float:
        """Return the variance share of the score less its strongest effects, or NaN if unknown."""
        if n_effects >= len(self):
            return self.remainder_share
        shares = (1.0, *self._unexplained_shares)
        return shares[n_effects] if n_effects < len(shares) else np.nan

    def evaluate_remainder(self, X: Any) -> np.ndarray:
        """Return the part of each row's score that no effect holds, shaped like `evaluate`."""
        table = self.model.read_input(X, "The remainder")
        functions, mean, _ = self._decomposition
        deviations = compute_term_scores(self.model, table, ONE_THREAD) - mean
        return squeeze_single_output(deviations - sum_effects(functions, table, len(mean)))

    def find(self, feature_indices: Sequence[int]) -> Effect | None:
        key = tuple(sorted(feature_indices))
        return next((effect for effect in self if effect.feature_indices == key), None)

    def find_or_create(self, feature_indices: Sequence[int]) -> Effect:
        """Return the effect of these features, which is 0 everywhere if no term reads them."""
        if (effect := self.find(feature_indices)) is not None:
            return effect
        function = build_zero_effect(self.model.schema, feature_indices, len(self.base))
        source = None if self._source is None else self._source._replace(bands=None)
        return Effect(self.model, function, 0.0, source=source)


def read_feature_values(table: Table, features: Iterable[int]) -> np.ndarray:
    """Return the values of `features` with special values restored, of shape (features, rows)."""
    return EffectFeature.read_all(
        list(map(EffectFeatures(table.schema).get_feature, features)), table
    )


def _get_current_statistics(model: Model, decomposition: Decomposition) -> EffectStatistics | None:
    """Return the saved statistics, unless the terms have changed since they were computed."""
    statistics = None if model.statistics is None else model.statistics.effects
    if statistics is None or statistics.checksum != compute_checksum(model.intercept, model.terms):
        return None
    keys = {function.feature_indices for function in decomposition.functions}
    return statistics if keys == statistics.shares.by_effect.keys() else None


def _measure_shares_on_sample(
    model: Model, decomposition: Decomposition, observations: Observations
) -> VarianceShares:
    table, weights, *_ = observations
    if table.n_rows > _MAX_VARIANCE_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(table.n_rows, _MAX_VARIANCE_ROWS, False))
        table = table.take(rows)
        weights = weights[rows]
    term_scores = compute_term_scores(model, table, ONE_THREAD)
    return measure_variance_shares(decomposition, table, term_scores, weights)


def build_effects(model: Model, table: Table | None = None) -> EffectList:
    """Return the effects over the rows of `table` or, if None, over the training rows."""
    if table is None:
        return _build_effects(model)
    return _build_effects(model, observe_rows(model, table, np.ones(table.n_rows)))


def _build_effects(
    model: Model,
    observations: Observations | None = None,
    parameters: Mapping[str, Any] | None = None,
    keep_training_reference: bool = False,
    split_ranges: bool = True,
) -> EffectList:
    """Decompose `model`. The estimator's `parameters` name the loss, which bands need."""
    reference_table = None
    reference_weights = None
    if observations is not None and not (keep_training_reference and has_reference(model.terms)):
        reference_table = observations.table
        reference_weights = observations.weights
    decomposition = decompose_terms(
        model.terms, model.schema, model.outputs.count, reference_table, reference_weights
    )
    statistics = _get_current_statistics(model, decomposition)
    if statistics is not None and reference_table is None:
        shares = statistics.shares
    elif observations is not None:
        shares = _measure_shares_on_sample(model, decomposition, observations)
    else:
        shares = estimate_variance_shares(model, decomposition)
    function_by_key = {function.feature_indices: function for function in decomposition.functions}
    source = None
    if observations is not None:
        bands = None
        if parameters is not None:
            main_effects = [function_by_key[key] for key in shares.by_effect if len(key) == 1]
            bands = BandEstimator(model, parameters, observations, main_effects)
        source = EvidenceSource(observations, bands, split_ranges)
    saved_totals = {} if statistics is None else statistics.totals
    effects = (
        Effect(model, function_by_key[key], share, saved_totals.get(key), source)
        for key, share in shares.by_effect.items()
    )
    return EffectList(effects, model, decomposition, shares, source)


def _read_observations(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Observations:
    model: Model = estimator._fitted_model
    table = estimator._read_features(X)
    weights = read_weights(sample_weight, table.n_rows)
    rows = np.flatnonzero(weights)
    targets = None
    if y is not None:
        no_scores = np.zeros((table.n_rows, 0))
        parameters = estimator.get_params(deep=False)
        targets = read_evaluation_data(model, parameters, no_scores, y, sample_weight).targets
        if targets.ndim == 1 and (is_unknown := targets == len(model.outputs.labels)).any():
            raise ValueError(
                f"y has a label in row {rows[is_unknown.argmax()]}, counting from 0, that is not "
                "among the fitted classes. Drop such rows, or refit on data that has the label."
            )
    return observe_rows(model, table.take(rows), weights[rows], targets)


def get_effects(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    keep_training_reference: bool = False,
    split_ranges: bool = True,
) -> EffectList:
    """Return a fitted estimator's effects, with evidence from X and y if they are given.

    The effects average over X, unless `keep_training_reference`. With `split_ranges`, the sloped
    ranges of main effects are split at the deciles of X.
    """
    model = estimator._fitted_model
    if X is None:
        if y is not None or sample_weight is not None:
            raise ValueError(
                "y and sample_weight need X, the rows that they belong to. Pass X too."
            )
        if not has_reference(model.terms):
            raise ValueError(
                "This model has no training statistics, which version 1 files do not store. Pass "
                "reference rows, as in get_effects(X_train), or refit the model."
            )
        return _build_effects(model)
    observations = _read_observations(estimator, X, y, sample_weight)
    parameters = None if y is None else estimator.get_params(deep=False)
    return _build_effects(model, observations, parameters, keep_training_reference, split_ranges)
