"""The training statistics of a model's effects, and their form in the model file."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .effects_features import FeatureSet
from .terms import Term


class RangeTotals(NamedTuple):
    """The rows in each range of a main effect, or in each cell of a pair effect in C order.

    `observed` and `predicted` have no columns if they were not computed.
    """

    row_counts: np.ndarray  # (ranges,)
    weights: np.ndarray  # (ranges,) sums of the sample weights
    observed: np.ndarray  # (ranges, outputs) weighted mean targets; NaN if unknown
    predicted: np.ndarray  # (ranges, outputs) weighted mean predictions; NaN if unknown


class VarianceShares(NamedTuple):
    """Variances as fractions of the score's variance, both summed over the outputs."""

    by_effect: Mapping[FeatureSet, float]  # strongest first
    unexplained: tuple[float, ...]  # [k] is of the score less its k + 1 strongest effects
    remainder: float  # of the score less all its effects; NaN if unknown


class EffectStatistics(NamedTuple):
    """What a summary needs from the training rows."""

    checksum: float  # from `compute_checksum`; it differs once the model is edited
    shares: VarianceShares
    totals: Mapping[FeatureSet, RangeTotals]  # of the strongest effects

    def to_record(self) -> dict[str, Any]:
        return {
            "checksum": self.checksum,
            "variance_shares": [[*key, share] for key, share in self.shares.by_effect.items()],
            "unexplained_shares": list(self.shares.unexplained),
            "remainder_share": self.shares.remainder,
            "ranges": [
                {
                    "features": list(key),
                    "row_counts": totals.row_counts.tolist(),
                    "weights": totals.weights.tolist(),
                    "observed": _to_nullable(totals.observed),
                    "predicted": _to_nullable(totals.predicted),
                }
                for key, totals in self.totals.items()
            ],
        }


def compute_checksum(intercept: np.ndarray, terms: Sequence[Term]) -> float:
    """Return the exactly rounded sum of the absolute values of the intercept and all weights."""
    arrays = [intercept, *(term.weights.ravel() for term in terms)]
    return math.fsum(np.abs(np.concatenate(arrays)).tolist())


def _to_nullable(values: np.ndarray) -> list[Any]:
    return list(np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist())


def _read_numbers(values: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Return non-negative, finite `values` as an array of `shape`, or raise ValueError."""
    array = np.array(values, np.float64)
    if array.shape != shape or not ((array >= 0) & np.isfinite(array)).all():
        raise ValueError(f'"{name}" of the effects must be {math.prod(shape)} numbers of 0 or more')
    return array


def _read_totals(record: Mapping[str, Any], n_outputs: int) -> RangeTotals:
    n_ranges = len(record["row_counts"])
    n_outputs = n_outputs if any(record["observed"]) else 0
    return RangeTotals(
        row_counts=_read_numbers(record["row_counts"], (n_ranges,), "row_counts").astype(np.int64),
        weights=_read_numbers(record["weights"], (n_ranges,), "weights"),
        observed=np.array(record["observed"], np.float64).reshape(n_ranges, n_outputs),
        predicted=np.array(record["predicted"], np.float64).reshape(n_ranges, n_outputs),
    )


def read_effect_statistics(record: Mapping[str, Any], n_outputs: int) -> EffectStatistics:
    """Parse `EffectStatistics.to_record`. Damage raises KeyError, TypeError or ValueError."""
    by_effect = {
        tuple(map(int, features)): _read_numbers(share, (), "variance_shares").item()
        for *features, share in record["variance_shares"]
    }
    unexplained = record["unexplained_shares"]
    unexplained = _read_numbers(unexplained, (len(unexplained),), "unexplained_shares")
    shares = VarianceShares(
        by_effect=by_effect,
        unexplained=tuple(unexplained.tolist()),
        remainder=_read_numbers(record["remainder_share"], (), "remainder_share").item(),
    )
    totals = {
        tuple(map(int, item["features"])): _read_totals(item, n_outputs)
        for item in record["ranges"]
    }
    return EffectStatistics(checksum=float(record["checksum"]), shares=shares, totals=totals)
