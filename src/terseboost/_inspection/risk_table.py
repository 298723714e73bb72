"""The risk of the event, at chosen times, that a survival scorecard's points imply."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._model.survival import BaselineHazard
from .layout import TextTable, format_exact, format_share

_MAX_TOTALS = 40
_MAX_LISTED_RISK = 0.99


def check_times(times: Any, baseline: BaselineHazard) -> np.ndarray:
    """Return `times` as a 1-D array; by default the median of the distinct event times."""
    if times is None:
        return np.array([baseline.times[len(baseline.times) // 2]], float)
    try:
        values = np.atleast_1d(np.asarray(times, float))
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or not len(values) or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"times must be one or more numbers of 0 or more, but it is {times!r}.")
    return values


class RiskScale(NamedTuple):
    """A log hazard ratio is `(points + points_offset) / points_per_score`."""

    baseline: BaselineHazard
    points_per_score: float
    points_offset: float

    def compute_risks(self, points: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the probability of the event by each time, of shape (points, times)."""
        scores = (points + self.points_offset) / self.points_per_score
        return 1 - self.baseline.compute_survival(scores, times)

    def choose_totals(self, max_points: int, times: np.ndarray) -> np.ndarray:
        """Return round, evenly spaced totals from 0 to `max_points`, or to a risk of nearly 1."""
        candidates = np.unique(np.linspace(0, max_points, 1000).round())
        is_certain = self.compute_risks(candidates, times).min(axis=1) > _MAX_LISTED_RISK
        highest = int(candidates[is_certain].min(initial=max_points))
        magnitude = 10 ** math.floor(math.log10(max(highest / _MAX_TOTALS, 1)))
        step = next(m * magnitude for m in (1, 2, 5, 10) if m * magnitude * _MAX_TOTALS >= highest)
        return np.append(np.arange(0, highest, step), highest)

    def build_records(self, totals: np.ndarray, times: np.ndarray) -> list[dict[str, float]]:
        return [
            {"points": total, "time": time, "risk": risk}
            for total, risks in zip(totals.tolist(), self.compute_risks(totals, times), strict=True)
            for time, risk in zip(times.tolist(), risks.tolist(), strict=True)
        ]

    def build_table(self, totals: np.ndarray, times: np.ndarray) -> TextTable:
        header = ["total points", *(f"by time {format_exact(time)}" for time in times.tolist())]
        rows = [
            [f"{total:,}", *(format_share(r) if r <= _MAX_LISTED_RISK else ">99%" for r in risks)]
            for total, risks in zip(totals.tolist(), self.compute_risks(totals, times), strict=True)
        ]
        title = "Risk of the event"
        if times.max() > (last_time := float(self.baseline.times[-1])):
            title += f" (training had no event after time {format_exact(last_time)})"
        return TextTable(title, header, rows, ">" * len(header))
