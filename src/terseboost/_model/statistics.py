"""The summaries of the training rows that a model stores: ranges and histograms, never rows."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .effects_statistics import EffectStatistics


class ValueRange(NamedTuple):
    """A feature's finite training values, without special values."""

    minimum: float
    maximum: float
    is_whole: bool  # whether all of them are whole numbers


class Histogram(NamedTuple):
    """Row counts by bin: `len(edges) + 1` intervals, each of `codes`, then missing values.

    A value equal to an edge is in the interval above it. For a categorical feature, `codes` are
    its frequent category codes, and its one interval holds all other categories. For a numeric
    feature, they are its special values.
    """

    edges: np.ndarray
    codes: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class TrainingStatistics:
    """Statistics of the features that the model reads, and of its scores."""

    ranges: Mapping[int, ValueRange]  # of the non-categorical features, derived ones included
    histograms: Mapping[int, Histogram]  # of the inputs
    score_histograms: tuple[Histogram, ...]  # one per output
    effects: EffectStatistics | None = None

    def get_range(self, feature: int) -> ValueRange | None:
        """Return None if `feature` is categorical, was not read or had no finite value."""
        return self.ranges.get(feature)

    def select_features(self, features: Container[int]) -> "TrainingStatistics":
        """Return the statistics without those of any other feature."""
        return replace(
            self,
            ranges={key: value for key, value in self.ranges.items() if key in features},
            histograms={key: value for key, value in self.histograms.items() if key in features},
        )
