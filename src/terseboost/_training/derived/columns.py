"""Chooses the columns of the pilot model, which are also the inputs of the candidates."""

from typing import NamedTuple

import numpy as np

from ..._data.schema import Schema
from . import hyperparameters as hp
from .basis import assign_quantile_bins
from .pilot import PilotModel
from .sample import Sample


class RankedColumns(NamedTuple):
    """Columns by feature, strongest first."""

    numeric: dict[int, np.ndarray]
    categorical: dict[int, np.ndarray]  # 1 + the code, or 0 if missing
    correlated_pairs: list[tuple[int, int]]  # of numeric features, most correlated first


def _find_correlated_pairs(features: list[int], bins: np.ndarray) -> list[tuple[int, int]]:
    """Return the pairs with a high rank correlation. Their difference can matter on its own."""
    ranks = bins[:, : 4 * hp.QUANTILE_ROWS].astype(np.float32)
    ranks[ranks == hp.SCREENING_BINS] = (hp.SCREENING_BINS - 1) / 2
    ranks -= ranks.mean(axis=1, keepdims=True)
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True) + 1e-9
    correlations = np.triu(ranks @ ranks.T, 1)
    firsts, seconds = np.nonzero(correlations > hp.MIN_PAIR_CORRELATION)
    order = np.argsort(-correlations[firsts, seconds], kind="stable")
    return [(features[firsts[index]], features[seconds[index]]) for index in order]


def rank_columns(
    pilot: PilotModel, sample: Sample, schema: Schema, numeric_count: int
) -> RankedColumns:
    """Rank the columns by their own gains, and keep at most `numeric_count` numeric ones."""
    codes = {
        feature: np.nan_to_num(values + 1).astype(np.intp)
        for feature, values in sample.columns.items()
        if feature in schema.categories
    }
    numeric = [feature for feature in sample.columns if feature not in codes]
    values = np.array([sample.columns[feature] for feature in numeric]).reshape(-1, sample.n_rows)
    bins = assign_quantile_bins(values)
    all_bins = codes | dict(zip(numeric, bins.astype(np.intp), strict=True))
    gains = {feature: pilot.score_bins(indices) for feature, indices in all_bins.items()}
    ranked = sorted(gains, key=lambda feature: -gains[feature])
    ranked_numeric = [feature for feature in ranked if feature not in codes]
    ranked_categorical = [feature for feature in ranked if feature in codes]

    correlated_pairs = _find_correlated_pairs(numeric, bins)
    dates = [feature for feature in ranked_numeric if schema.get_kind(feature) == "date"]
    by_priority = [
        *dates[: numeric_count // 3],
        *ranked_numeric[: numeric_count // 2],
        *(feature for pair in correlated_pairs[: numeric_count // 6] for feature in pair),
        *ranked_numeric,
    ]
    kept = set(list(dict.fromkeys(by_priority))[:numeric_count])
    return RankedColumns(
        numeric={feature: sample.columns[feature] for feature in ranked_numeric if feature in kept},
        categorical={
            feature: codes[feature] for feature in ranked_categorical[: hp.MAX_CATEGORICAL_COLUMNS]
        },
        correlated_pairs=[pair for pair in correlated_pairs if kept.issuperset(pair)],
    )
