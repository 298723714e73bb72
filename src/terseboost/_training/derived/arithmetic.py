"""The search for differences, sums and ratios of two numeric columns."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._data.derived import compute_derived_values
from ..._data.schema import DerivedFeature, Kind, Schema
from . import hyperparameters as hp
from .basis import (
    assign_quantile_bins,
    build_interactions,
    build_ramps,
    estimate_quantiles,
    get_finite_head,
)
from .parameters import SearchConstraints
from .pilot import PilotModel
from .selection import Candidate, select_candidates
from .validation import assign_row_folds, validate_bases

_SCREENING_BATCH_SIZE = 16  # candidates whose values fit in the cache together
_EQUALITY_VALUES = {"difference": 0.0, "ratio": 1.0}


class _Operand(NamedTuple):
    """What decides the arithmetic features that a column can be an input of."""

    feature: int
    kind: Kind
    median: float
    spread: float
    magnitude: float
    is_nonnegative: bool
    nonzero_fraction: float
    is_whole: bool


def _describe_operand(feature: int, values: np.ndarray, schema: Schema) -> _Operand | None:
    head = get_finite_head(values)
    if feature >= schema.n_inputs or len(np.unique(head)) < hp.MIN_DISTINCT_VALUES:
        return None
    low = float(head[len(head) // 20])
    high = float(head[-1 - len(head) // 20])
    return _Operand(
        feature=feature,
        kind=schema.get_kind(feature),
        median=float(head[len(head) // 2]),
        spread=high - low,
        magnitude=max(abs(low), abs(high)),
        is_nonnegative=not (values < 0).any(),
        nonzero_fraction=np.count_nonzero(head) / len(head),
        is_whole=bool((head == head.round()).all()),
    )


def _is_within_ratio(first: float, second: float, max_ratio: float) -> bool:
    return max(first, second) <= max_ratio * min(first, second)


def _has_like_units(first: _Operand, second: _Operand) -> bool:
    """Return whether two columns are probably measured in one unit."""
    if first.kind != "number":
        return True
    return (
        first.is_whole == second.is_whole
        and _is_within_ratio(first.spread, second.spread, hp.MAX_SCALE_RATIO)
        and _is_within_ratio(first.magnitude, second.magnitude, hp.MAX_SCALE_RATIO)
    )


def _propose_features(first: _Operand, second: _Operand) -> Iterator[DerivedFeature]:
    """Yield the readable features of two columns, each in one of its two operand orders."""
    small, large = sorted([first, second], key=lambda operand: operand.median)
    if "date" in (first.kind, second.kind):
        if first.kind == second.kind:
            yield DerivedFeature("difference", (large.feature, small.feature))
        return
    has_like_scales = _is_within_ratio(first.spread, second.spread, hp.MAX_UNLIKE_SCALE_RATIO)
    if first.kind == second.kind and has_like_scales:
        yield DerivedFeature("difference", (large.feature, small.feature))
        yield DerivedFeature("sum", (large.feature, small.feature))
    numerator, denominator = sorted([small, large], key=lambda operand: operand.nonzero_fraction)
    is_defined = denominator.nonzero_fraction >= hp.MIN_RATIO_COVERAGE
    if first.is_nonnegative and second.is_nonnegative and is_defined:
        yield DerivedFeature("ratio", (numerator.feature, denominator.feature))


def _list_features(
    operands: dict[int, _Operand],
    correlated_pairs: list[tuple[int, int]],
    constraints: SearchConstraints,
    pair_count: int,
) -> list[DerivedFeature]:
    """Return the features of `pair_count` pairs: correlated ones, and those of strong columns."""
    ranks = {feature: rank for rank, feature in enumerate(operands)}
    correlated = {frozenset(pair) for pair in correlated_pairs[: pair_count // 4]}
    pairs = sorted(
        itertools.combinations(operands, 2),
        key=lambda pair: (frozenset(pair) not in correlated, ranks[pair[1]]),
    )
    feature_lists = (
        list(filter(constraints.allows, _propose_features(operands[first], operands[second])))
        for first, second in pairs
    )
    return list(itertools.chain(*itertools.islice(filter(None, feature_lists), pair_count)))


def _compute_values(feature: DerivedFeature, columns: dict[int, np.ndarray]) -> np.ndarray:
    return compute_derived_values(feature, [columns[index] for index in feature.inputs])


def _screen_features(
    pilot: PilotModel, features: list[DerivedFeature], columns: dict[int, np.ndarray]
) -> np.ndarray:
    """Return each feature's training gain in a few quantile bins."""
    residuals = np.array([item.residuals for item in pilot.derivatives])
    hessians = np.array([item.hessians for item in pilot.derivatives])
    statistics = np.vstack([residuals, hessians]).T
    ridges = [hp.CATEGORY_RIDGE_ROWS * output.row_hessian for output in pilot.outputs]
    bin_indices = np.arange(hp.SCREENING_BINS, dtype=np.uint8)[:, None]

    def screen_batch(start: int) -> np.ndarray:
        batch = features[start : start + _SCREENING_BATCH_SIZE]
        bins = assign_quantile_bins(np.array([_compute_values(item, columns) for item in batch]))
        indicators = (bins[:, None] == bin_indices).astype(np.float32)
        residual_sums, hessian_sums = np.split(indicators @ statistics, 2, axis=2)
        return np.asarray((residual_sums**2 / (hessian_sums + ridges)).sum(axis=(1, 2)))

    starts = range(0, len(features), _SCREENING_BATCH_SIZE)
    operations = len(features) * pilot.n_rows * hp.SCREENING_BINS
    return np.concatenate(pilot.threads.map(screen_batch, starts, operations))


def _build_basis(feature: DerivedFeature, values: np.ndarray) -> np.ndarray:
    """Return ramps at the quantiles, and steps on both sides of where the inputs are equal."""
    knots = estimate_quantiles(values, hp.KNOT_QUANTILES)
    ramps = build_ramps(values, knots)
    equality = _EQUALITY_VALUES.get(feature.kind)
    if equality is None or not len(ramps) or not knots[0] <= equality <= knots[-1]:
        return ramps
    signs = np.sign(values - equality)
    return np.vstack([ramps, build_ramps(signs, estimate_quantiles(signs, np.linspace(0, 1, 50)))])


def find_arithmetic_features(
    pilot: PilotModel,
    columns: dict[int, np.ndarray],
    correlated_pairs: list[tuple[int, int]],
    schema: Schema,
    constraints: SearchConstraints,
    effort: hp.SearchEffort,
) -> list[DerivedFeature]:
    """Return the useful features of `columns`, which are the pilot's, strongest first."""
    operands = {
        feature: operand
        for feature, values in columns.items()
        if (operand := _describe_operand(feature, values, schema))
    }
    features = _list_features(operands, correlated_pairs, constraints, effort.pair_count)
    if not features:
        return []
    gains = _screen_features(pilot, features, columns)
    folds = assign_row_folds(pilot.n_rows)
    candidates = [
        Candidate(feature, _build_basis(feature, _compute_values(feature, columns)), folds)
        for feature in map(
            features.__getitem__, np.argsort(-gains, kind="stable")[: effort.shortlist_size]
        )
    ]

    def is_redundant(feature: DerivedFeature, gain: float, selected: list[DerivedFeature]) -> bool:
        """Allow one feature for a pair, if it beats the products that terms can already form."""
        if any(set(other.inputs) == set(feature.inputs) for other in selected):
            return True
        is_readable = feature.kind == "ratio" or _has_like_units(
            *(operands[index] for index in feature.inputs)
        )
        if not is_readable and gain < hp.MIN_UNLIKE_GAIN * pilot.reference_loss:
            return True
        bases = build_interactions(*(columns[index] for index in feature.inputs))
        all_evidence = validate_bases(pilot, bases, [folds] * len(bases))
        excess_gain = gain - max(evidence.gain for evidence in all_evidence)
        decisive_gain = hp.DECISIVE_EXCESS_GAIN * pilot.reference_loss
        return excess_gain < min(hp.MIN_EXCESS_FRACTION * gain, decisive_gain)

    return select_candidates(
        pilot,
        candidates,
        screened_count=len(features),
        min_relative_gain=hp.MIN_RELATIVE_GAIN,
        max_count=effort.max_features,
        is_redundant=is_redundant,
    )
