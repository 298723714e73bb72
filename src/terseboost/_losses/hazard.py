"""Breslow's estimate of the baseline hazard in a proportional hazards model."""

import numpy as np

from .._communicator import Communicator

_MAX_STEPS = 1000  # of the estimate, which is saved with the model


def estimate_cumulative_hazard(
    event: np.ndarray,
    time: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    communicator: Communicator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the event times, and the cumulative hazard at each for a score of 0.

    Tied events share their risk set, which includes the rows that are censored at that time. Of
    more than `_MAX_STEPS` event times, an evenly spaced selection is returned.
    """
    event_times = communicator.combine(np.unique(time[event > 0]), np.union1d)
    # A row is at risk at every event time before this index.
    stops = event_times.searchsorted(time, "right")
    count = len(event_times) + 1
    event_sums, risk_sums = communicator.sum_each(
        np.bincount(stops, weights * event, count),
        np.bincount(stops, weights * np.exp(scores), count),
    )
    at_risk = np.cumsum(risk_sums[::-1])[::-1]
    cumulative_hazard = np.cumsum(event_sums[1:] / at_risk[1:])
    steps = np.unique(np.linspace(0, len(event_times) - 1, _MAX_STEPS).round().astype(np.intp))
    return event_times[steps], cumulative_hazard[steps]
