"""Conversion between the solver's weights on a design matrix and terms in the input's units."""

from collections.abc import Sequence

import numpy as np

from ..._data.dataset import Dataset
from ..._data.design import DesignMatrix
from ..._data.summaries import compute_medians
from ..._model.linear import build_lookup_table
from ..._model.terms import Condition, Term, get_dominant_weights, to_category_indices
from ..._threads import Threads


def _compute_column_offsets(design: DesignMatrix) -> np.ndarray:
    """Return the index of each group's first column."""
    return np.asarray(np.cumsum(design.groups.width) - design.groups.width)


def _find_modal_level(frequencies: np.ndarray, level_weights: np.ndarray) -> int:
    """Return the most frequent level. Ties go to the level with weights nearest the mean."""
    distances = np.abs(level_weights - frequencies @ level_weights).sum(axis=1)
    tied = np.flatnonzero(frequencies >= (1 - 1e-9) * frequencies.max())
    # Two equally frequent levels are equidistant, and rounding must not decide between them.
    return int(tied[np.argmax(distances[tied] <= (1 + 1e-6) * distances[tied].min())])


def _build_lookup_term(design: DesignMatrix, feature: int, level_weights: np.ndarray) -> Term:
    codes, frequencies = design.levels[feature]
    if np.isnan(codes[-1]):
        default_weights = level_weights[-1]
    else:
        default_weights = level_weights[_find_modal_level(frequencies, level_weights)]
    is_present = ~np.isnan(codes)
    codes = codes[is_present]
    level_weights = level_weights[is_present]
    if feature in design.schema.ordered and len(codes):  # interpolate levels without rows
        all_codes = np.arange(len(design.schema.categories[feature]))
        level_weights = np.transpose(
            [np.interp(all_codes, codes, output_weights) for output_weights in level_weights.T]
        )
        codes = all_codes
    condition = Condition(feature, categories=codes.astype(np.int32))
    return Term("lookup", (condition,), np.vstack([level_weights, default_weights]))


def convert_weights_to_terms(
    design: DesignMatrix, weights: np.ndarray, intercept: np.ndarray
) -> tuple[tuple[Term, ...], np.ndarray]:
    """Return the terms of the nonzero groups, sorted by feature, and the matching intercept."""
    groups = design.groups
    offsets = _compute_column_offsets(design)
    active_groups = np.flatnonzero(np.add.reduceat(weights.any(axis=1), offsets))
    is_categorical = np.array(
        [feature in design.levels for feature in groups.feature[active_groups].tolist()], bool
    )
    terms = []
    for group in active_groups[is_categorical]:
        feature = int(groups.feature[group])
        n_levels = len(design.levels[feature][0])
        block = weights[offsets[group] : offsets[group] + n_levels]
        terms.append(_build_lookup_term(design, feature, block / groups.deviation[group]))

    numeric_groups = active_groups[~is_categorical]
    standardized_slopes = weights[offsets[numeric_groups]]
    deviations = groups.deviation[numeric_groups, None]
    slopes = standardized_slopes / deviations
    has_indicator = groups.width[numeric_groups] > 1  # a second column flags missing values
    indicator_weights = weights[offsets[numeric_groups[has_indicator]] + 1]
    missing_scores = slopes * groups.mean[numeric_groups, None]
    missing_scores[has_indicator] += indicator_weights * design.get_indicator_value(
        deviations[has_indicator]
    )
    for feature, term_weights, importance in zip(
        groups.feature[numeric_groups].tolist(),
        np.stack([slopes, missing_scores], axis=1),
        np.linalg.norm(standardized_slopes, axis=1).tolist(),
        strict=True,
    ):
        terms.append(
            Term("linear", (Condition(feature),), term_weights, coverage=1.0, importance=importance)
        )
    terms.sort(key=lambda term: term.conditions[0].feature)
    return tuple(terms), intercept - groups.origin[numeric_groups] @ slopes


def add_median_imputation(
    terms: Sequence[Term], design: DesignMatrix, data: Dataset, threads: Threads
) -> list[Term]:
    """Return `terms` with missing values scored as the median, if training had none."""
    updated_terms = list(terms)
    complete_features = set(design.groups.feature[design.groups.width == 1].tolist())
    feature_by_term = {
        index: term.conditions[0].feature
        for index, term in enumerate(terms)
        if term.kind == "linear" and term.conditions[0].feature in complete_features
    }
    if feature_by_term:
        feature_medians = compute_medians(data, np.array(list(feature_by_term.values())), threads)
        for index, median in zip(feature_by_term, feature_medians.tolist(), strict=True):
            term = terms[index]
            updated_terms[index] = term._replace(weights=term.weights[0] * [[1.0], [median]])
    return updated_terms


def convert_terms_to_weights(
    design: DesignMatrix, terms: Sequence[Term], intercept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Invert `convert_weights_to_terms`, skipping features that are not in `design`."""
    groups = design.groups
    offsets = _compute_column_offsets(design)
    group_by_feature = {feature: group for group, feature in enumerate(groups.feature.tolist())}
    weights = np.zeros((groups.width.sum(), len(intercept)))
    intercept = intercept.copy()
    for term in terms:
        feature = term.conditions[0].feature
        group = group_by_feature.get(feature)
        if group is None:
            continue
        block = weights[offsets[group] :][: groups.width[group]]
        deviation = groups.deviation[group]
        if term.kind == "lookup":
            codes = to_category_indices(design.levels[feature][0])
            block[:] = build_lookup_table(term, design.schema)[codes] * deviation
            continue
        slope, missing_score = term.weights
        block[0] = slope * deviation
        block[1:] = (missing_score - slope * groups.mean[group]) / design.get_indicator_value(
            deviation
        )
        intercept += slope * groups.origin[group]
    return weights, intercept


def write_coefficients(terms: Sequence[Term], out: np.ndarray) -> None:
    """Write coefficients into `out`, zeros of shape (outputs, features).

    A categorical feature gets its weight of largest magnitude.
    """
    for term in terms:
        out[:, term.conditions[0].feature] = get_dominant_weights(term)
