"""Conversion of tests on bin indices to conditions on feature values."""

import numpy as np

from .._data.bins import BinCondition, Bins
from .._kernels.data.layout import FEATURE
from .._model.terms import Condition


class ConditionFactory:
    """Converts bin tests to conditions. Equal threshold tests share one `Condition` object.

    Missing values and unseen categories follow the default direction that the bins define.
    """

    def __init__(self, bins: Bins) -> None:
        self._bins = bins
        self._cache: dict[tuple[BinCondition, bool], Condition] = {}

    def __call__(self, test: BinCondition, negated: bool = False) -> Condition:
        if test.passes is not None:
            return self._convert_test(test, negated)
        if (test, negated) not in self._cache:
            self._cache[test, negated] = self._convert_test(test, negated)
        return self._cache[test, negated]

    def _convert_test(self, test: BinCondition, negated: bool) -> Condition:
        bins = self._bins
        feature = bins.columns.item(test.column, FEATURE)
        missing_passes = bins.evaluate_missing(test)
        if test.passes is not None:
            codes = bins.lower_bounds[bins.get_bin_slice(test.column)]
            passes = test.passes[: len(codes)]
        elif feature in bins.schema.ordered:
            codes = np.arange(len(bins.schema.categories[feature]))
            passes = codes >= bins.compute_threshold(test)
        else:
            return Condition(feature, bins.compute_threshold(test), missing_passes, None, negated)
        # A category list cannot contain the missing value, so list the side without it.
        category_codes = codes[passes != missing_passes].astype(np.int32)
        return Condition(feature, categories=category_codes, negated=negated != missing_passes)
