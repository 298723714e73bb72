"""The search for calendar parts of date columns."""

from typing import NamedTuple

import numpy as np

from ..._data.derived import compute_derived_values
from ..._data.schema import CalendarPart, DerivedFeature, Schema
from . import hyperparameters as hp
from .basis import build_indicators, build_ramps, estimate_quantiles
from .parameters import SearchConstraints
from .pilot import PilotModel
from .selection import Candidate, select_candidates
from .validation import assign_row_folds, validate_bases, validate_categories

_SECONDS_PER_DAY = 86_400


class _Cycle(NamedTuple):
    days: float
    knots: np.ndarray | None  # None for a category


_CYCLES: dict[CalendarPart, _Cycle] = {
    "hour": _Cycle(1, np.arange(24.0)),
    "day_of_week": _Cycle(7, None),
    "day_of_month": _Cycle(30.44, np.array([1.0, 2, 4, 8, 14, 15, 16, 21, 25, 28, 31])),
    "month": _Cycle(365.25, np.arange(1.0, 13)),
    "day_of_year": _Cycle(365.25, np.linspace(1, 366, 19)),
}


def build_calendar_basis(feature: DerivedFeature, seconds: np.ndarray) -> np.ndarray:
    assert feature.part is not None
    knots = _CYCLES[feature.part].knots
    values = compute_derived_values(feature, [seconds])
    return build_indicators(values, 7) if knots is None else build_ramps(values, knots)


def _make_candidate(feature: DerivedFeature, seconds: np.ndarray) -> Candidate | None:
    """Return a candidate whose folds hold out whole cycles, so that only what recurs is a gain."""
    assert feature.part is not None
    cycle = _CYCLES[feature.part]
    cycle_seconds = cycle.days * _SECONDS_PER_DAY
    extremes = estimate_quantiles(seconds, (0.002, 0.998))
    if len(extremes) < 2 or extremes[1] - extremes[0] < hp.MIN_CYCLES * cycle_seconds:
        return None
    values = compute_derived_values(feature, [seconds])
    if len(estimate_quantiles(values, (0, 1))) < 2:
        return None
    basis = build_calendar_basis(feature, seconds)
    elapsed = np.where(np.isnan(values), 0, seconds - extremes[0]).clip(min=0)
    return Candidate(feature, basis, folds=elapsed // cycle_seconds % hp.FOLD_COUNT)


def find_calendar_parts(
    pilot: PilotModel,
    dates: dict[int, np.ndarray],
    schema: Schema,
    constraints: SearchConstraints,
    effort: hp.SearchEffort,
) -> list[DerivedFeature]:
    """Return the useful calendar parts of `dates`, and add them to `pilot`."""
    candidates = []
    for index, seconds in dates.items():
        for part in _CYCLES:
            feature = DerivedFeature("calendar", (index,), part, schema.utc_offsets.get(index) or 0)
            if constraints.allows(feature) and (candidate := _make_candidate(feature, seconds)):
                candidates.append(candidate)
    return select_candidates(
        pilot,
        candidates,
        screened_count=len(candidates),
        min_relative_gain=hp.MIN_CALENDAR_GAIN,
        max_count=effort.max_features,
        is_redundant=lambda *_: False,
    )


def is_date_useful(pilot: PilotModel, seconds: np.ndarray) -> bool:
    """Return whether a date that `pilot` lacks has any effect, from a trend down to single days."""
    bases = [
        build_ramps(seconds, estimate_quantiles(seconds, np.linspace(0, 1, count + 1)))
        for count in hp.DATE_RAMP_COUNTS
    ]
    all_evidence = validate_bases(pilot, bases, [assign_row_folds(len(seconds))] * len(bases))
    for days in 1, 7:
        periods = np.unique(np.floor(seconds / (days * _SECONDS_PER_DAY)), return_inverse=True)[1]
        all_evidence.append(validate_categories(pilot, periods))
    return any(item.gain > 0 and item.z_score > hp.MIN_DATE_Z_SCORE for item in all_evidence)
