"""Survival targets and metrics: Harrell's concordance index and Kaplan-Meier calibration."""

from typing import Any, NamedTuple

import numpy as np

from .._data.inputs import as_frame
from .._data.schema import Outputs
from .._data.targets import Target, encode_values
from .._model.survival import BaselineHazard
from .weighted_statistics import Metrics, compute_mean, compute_quantiles, split_by_quantile

_NUMERIC_OUTPUT = Outputs("regression", 1, np.zeros(0))
_TIME_LEVELS = 0.25, 0.5, 0.75
# By the number of groups, which tied scores can reduce.
_RISK_GROUP_NAMES = {1: ["all"], 2: ["low", "high"], 3: ["low", "middle", "high"]}


class SurvivalTarget(NamedTuple):
    """Right-censored follow-up. Both arrays have shape (rows,)."""

    event: np.ndarray  # bool; False where the row is censored
    time: np.ndarray  # float64, finite and non-negative

    def take(self, rows: np.ndarray) -> "SurvivalTarget":
        return SurvivalTarget(event=self.event[rows], time=self.time[rows])


def read_survival_target(y: Any, n_rows: int, name: str = "y") -> SurvivalTarget:
    """Validate a structured array of (event, time), or a frame with `event` and `time`."""
    event_column, time_column = _split_survival_columns(y, name)
    event = _read_numbers(event_column, n_rows, f"The event of {name}")
    time = _read_numbers(time_column, n_rows, f"The time of {name}")
    if (invalid_rows := np.flatnonzero((event != 0) & (event != 1))).size:
        raise ValueError(
            f"The event of {name} is {event[invalid_rows[0]]:g} in row {invalid_rows[0]}. It must "
            "be 1 or True where the event occurred, and 0 or False where the row is censored."
        )
    if (invalid_rows := np.flatnonzero(time < 0)).size:
        raise ValueError(
            f"The time of {name} is {time[invalid_rows[0]]:g} in row {invalid_rows[0]}. "
            "Times must not be negative."
        )
    return SurvivalTarget(event=event == 1, time=time)


def _split_survival_columns(y: Any, name: str) -> tuple[Any, Any]:
    frame = as_frame(y)
    if frame is not None and {"event", "time"} <= set(frame.columns):
        return frame["event"].to_native(), frame["time"].to_native()
    fields = y.dtype.names if isinstance(y, np.ndarray) else None
    if fields and {"event", "time"} <= set(fields):
        return y["event"], y["time"]
    if fields and len(fields) == 2:  # scikit-survival's order; its field names are arbitrary
        return y[fields[0]], y[fields[1]]
    description = f"a {type(y).__name__} without named columns"
    if columns := fields if frame is None else frame.columns:
        description = f"a table with the columns {list(columns)}"
    raise ValueError(
        f"{name} must be a frame with the columns 'event' and 'time', or a structured array of "
        f"(event, time), but it is {description}."
    )


def _read_numbers(column: Any, n_rows: int, name: str) -> np.ndarray:
    target = Target(column, n_rows, name)
    if target.values.dtype.kind in "mM":
        raise ValueError(
            f"{name} has dtype {target.values.dtype}. Convert it to numbers, such as days."
        )
    target.select_rows(None)
    return encode_values(target, _NUMERIC_OUTPUT)[:, 0]


def compute_concordance_index(
    target: SurvivalTarget, risk: np.ndarray, weights: np.ndarray
) -> float | None:
    """Return Harrell's concordance index in O(n log n), or None if no pair is comparable.

    A row with an event is comparable to each row with a later time, and to each row that is
    censored at the same time. The pair is concordant if the first row has the higher `risk`, and
    counts half if the risks are equal. Its weight is the product of the rows' `weights`.
    """
    order_keys = 2 * np.unique(target.time, return_inverse=True)[1] + ~target.event
    order = np.argsort(order_keys)
    order_keys = order_keys[order]
    is_event = target.event[order]
    weights = weights[order]
    risk_ranks = np.unique(risk, return_inverse=True)[1][order]

    # Each event is comparable to a suffix of the sorted rows.
    starts = np.searchsorted(order_keys, order_keys[is_event], side="right")
    cumulative_weights = _compute_prefix_sums(weights)
    comparable_weight = weights[is_event] @ (cumulative_weights[-1] - cumulative_weights[starts])
    if not comparable_weight:
        return None
    lower, equal = _sum_suffix_weights(risk_ranks, weights, starts, risk_ranks[is_event])
    return float(weights[is_event] @ (lower + equal / 2) / comparable_weight)


def _compute_prefix_sums(values: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(values))


def _sum_suffix_weights(
    ranks: np.ndarray, weights: np.ndarray, starts: np.ndarray, query_ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight of `ranks[start:]` that is (below, equal to) each query's rank.

    This is a wavelet matrix: a stable partition of the rows on each bit of their rank, from the
    highest, keeps the rows that still match a query's bits contiguous.
    """
    stops = np.full(len(starts), len(ranks))
    lower = np.zeros(len(starts))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_zero = (ranks >> bit) & 1 == 0
        is_query_one = (query_ranks >> bit) & 1 == 1
        zero_counts = _compute_prefix_sums(is_zero)
        zero_weights = _compute_prefix_sums(weights * is_zero)
        lower += is_query_one * (zero_weights[stops] - zero_weights[starts])
        one_positions = zero_counts[-1] + np.arange(len(zero_counts)) - zero_counts
        starts = np.where(is_query_one, one_positions[starts], zero_counts[starts])
        stops = np.where(is_query_one, one_positions[stops], zero_counts[stops])
        order = np.append(np.flatnonzero(is_zero), np.flatnonzero(~is_zero))
        ranks = ranks[order]
        weights = weights[order]
    cumulative_weights = _compute_prefix_sums(weights)
    return lower, cumulative_weights[stops] - cumulative_weights[starts]


def compute_kaplan_meier(
    target: SurvivalTarget, weights: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return the Kaplan-Meier estimate of P(event time > t) for each t in `times`.

    Rows that are censored at t are still at risk at t. After the last follow-up time the estimate
    is NaN, unless it has reached 0. `weights` must be positive.
    """
    distinct_times, time_indices = np.unique(target.time, return_inverse=True)
    event_weights = np.bincount(time_indices, weights * target.event)
    at_risk_weights = np.bincount(time_indices, weights)[::-1].cumsum()[::-1]
    survival = np.append(1.0, np.cumprod(1 - event_weights / at_risk_weights))
    estimates = survival[np.searchsorted(distinct_times, times, side="right")]
    return np.where((times > distinct_times[-1]) & (estimates > 0), np.nan, estimates)


def split_by_risk(scores: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return the row mask of each third of the log hazard ratios `scores`, by name."""
    masks = split_by_quantile(scores, weights, 3)
    return dict(zip(_RISK_GROUP_NAMES[len(masks)], masks, strict=True))


def compute_mean_survival(
    hazard: BaselineHazard, scores: np.ndarray, weights: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return the mean over the rows of the predicted survival at each of `times`."""
    return np.asarray(np.average(hazard.compute_survival(scores, times), axis=0, weights=weights))


def compute_survival_metrics(
    hazard: BaselineHazard, scores: np.ndarray, target: SurvivalTarget, weights: np.ndarray
) -> Metrics:
    """Compute concordance, and calibration by third of risk at the quartiles of follow-up.

    "mean_actual" and "mean_predicted" are events per row, within each row's own follow-up.
    """
    times = np.unique(compute_quantiles(target.time, _TIME_LEVELS, weights))
    records = []
    for name, rows in split_by_risk(scores, weights).items():
        predicted = compute_mean_survival(hazard, scores[rows], weights[rows], times)
        actual = compute_kaplan_meier(target.take(rows), weights[rows], times)
        records += [
            {
                "risk_group": name,
                "share": compute_mean(rows, weights),
                "time": times.item(index),
                "predicted_survival": predicted.item(index),
                "kaplan_meier": None if np.isnan(actual[index]) else actual.item(index),
            }
            for index in range(len(times))
        ]
    expected_events = hazard.evaluate(target.time) * np.exp(scores)
    return {
        "events": int(target.event.sum()),
        "concordance": compute_concordance_index(target, scores, weights),
        "mean_predicted": compute_mean(expected_events, weights),
        "mean_actual": compute_mean(target.event, weights),
        "baseline": {"concordance": 0.5},
        "survival": records,
    }
