"""The baseline hazard of a proportional hazards model."""

from typing import NamedTuple

import numpy as np


class BaselineHazard(NamedTuple):
    """The cumulative hazard H at a score of 0: a right-continuous step function, initially 0."""

    times: np.ndarray  # strictly increasing
    cumulative_hazard: np.ndarray  # H at each of `times`; non-negative and non-decreasing

    def evaluate(self, times: np.ndarray) -> np.ndarray:
        """Return H at each of `times`."""
        return np.append(0.0, self.cumulative_hazard)[self.times.searchsorted(times, "right")]

    def compute_survival(self, scores: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return exp(-H(time) * exp(score)), of shape (len(scores), len(times))."""
        with np.errstate(over="ignore", divide="ignore"):
            return np.asarray(np.exp(-np.exp(scores[:, None] + np.log(self.evaluate(times)))))
