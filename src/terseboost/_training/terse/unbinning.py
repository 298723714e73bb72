"""Converting a binned model in training units to terms on the user's values."""

from collections.abc import Hashable
from functools import cache

import numpy as np

from ..._backend.binned_rows import BinnedColumns
from ..._data.bins import BinCondition
from ..._data.schema import TIME_KINDS
from ..._data.thresholds import choose_threshold
from ..._kernels.terse.binned_data import (
    FIRST_BIN,
    HAS_MISSING,
    IS_PRODUCT,
    KIND,
    N_BINS,
    N_CONDITIONS,
    NOMINAL,
)
from ..._model.terms import Condition, Term
from ..conditions import ConditionFactory
from .binned_model import BinnedModel, count_conditions
from .objectives import Objective

_SIGNIFICANT_DIGITS = 6  # of a weight; more would only lengthen files
_RAMP_END_TOLERANCE = 0.002  # of a ramp's width, by which an end may move to a shorter number


def round_weights(weights: np.ndarray) -> np.ndarray:
    exponent = _SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.maximum(np.abs(weights), 1e-200)))
    multiplier = 10.0 ** np.maximum(exponent, 0)
    divisor = 10.0 ** np.maximum(-exponent, 0)
    return np.asarray(np.round(weights * multiplier / divisor) * divisor / multiplier + 0.0)


class ModelUnbinner:
    """Equal conditions become one `Condition` object, which the training reference relies on."""

    def __init__(self, columns: BinnedColumns, objective: Objective, only_products: bool) -> None:
        self._columns = columns
        self._objective = objective
        self._only_products = only_products
        self._convert_test = ConditionFactory(columns.bins)
        self._cache: dict[Hashable, Condition] = {}
        self._get_bin_codes = cache(columns.compute_bin_codes)

    def convert(
        self, model: BinnedModel, category_bins: np.ndarray
    ) -> tuple[tuple[Term, ...], np.ndarray]:
        """Return the terms and the intercept. `model` is in the units of the link."""
        scale = self._objective.scale / self._objective.function.link_scale
        weights = model.weights * scale
        intercept = model.intercept * scale + self._objective.origin
        # A single condition v is equivalent to 2v - 1, so it takes the form that the user chose.
        is_product = model.terms[:, -1, IS_PRODUCT] > 0
        changes_form = (count_conditions(model.terms) == 1) & (is_product != self._only_products)
        intercept += (changes_form * np.where(is_product, -1, 0.5)) @ weights
        weights *= np.where(changes_form, np.where(is_product, 2, 0.5), 1)[:, None]
        kinds = np.where(is_product != changes_form, "product", "rule").tolist()
        terms = []
        for kind, term, row in zip(
            kinds, model.terms.tolist(), round_weights(weights), strict=True
        ):
            conditions = tuple(
                self._convert_condition(category_bins, *fields)
                for fields in term[: term[-1][N_CONDITIONS]]
            )
            terms.append(Term(kind, conditions, row[None]))
        return tuple(terms), intercept

    def _convert_condition(
        self,
        category_bins: np.ndarray,
        column: int,
        start: int,
        stop: int,
        missing: int,
        negated: int,
    ) -> Condition:
        fields = self._columns.fields[column]
        is_nominal = fields[KIND] == NOMINAL
        if is_nominal:
            key: Hashable = (column, negated, category_bins[start:stop].tobytes())
        else:
            key = (column, negated, start, stop, missing)
        if key in self._cache:
            return self._cache[key]
        index = int(self._columns.order[column])
        if is_nominal:
            is_listed = np.zeros(fields[N_BINS] + 1, bool)
            is_listed[category_bins[start:stop]] = True
            mask = is_listed[self._get_bin_codes(column)]
            condition = self._convert_test(BinCondition(index, passes=mask), bool(negated))
        elif start == fields[N_BINS]:  # only missing values pass
            condition = self._convert_test(BinCondition(index), not negated)
        elif start == stop:
            if not fields[HAS_MISSING]:
                missing = self._columns.bins.get_median_bin(index) >= start
            condition = self._convert_test(BinCondition(index, start, bool(missing)), bool(negated))
        else:
            condition = self._convert_ramp(column, start, stop, missing, bool(negated))
        self._cache[key] = condition
        return condition

    def _convert_ramp(
        self, column: int, start: int, stop: int, missing: float, negated: bool
    ) -> Condition:
        columns = self._columns
        fields = columns.fields[column]
        feature = int(columns.features[column])
        edges = columns.edges[fields[FIRST_BIN] :]
        is_time = columns.bins.schema.get_kind(feature) in TIME_KINDS
        tolerance = _RAMP_END_TOLERANCE * (float(edges[stop]) - float(edges[start]))

        if feature in columns.bins.fixed_features:  # the user's own edges
            tolerance = 0.0

        def round_end(end: float) -> float:
            if end - tolerance < end < end + tolerance:
                return choose_threshold(end - tolerance, end + tolerance, is_time)
            return end

        low = round_end(float(edges[start]))
        high = round_end(float(edges[stop]))
        if not fields[HAS_MISSING]:  # a later missing value counts as the median
            missing = min(max((float(columns.bins.medians[feature]) - low) / (high - low), 0), 1)
        return Condition(feature, low, float(missing), None, negated, high)
