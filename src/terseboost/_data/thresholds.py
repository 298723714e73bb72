"""Chooses thresholds with few digits. Any value between adjacent training values is equivalent."""

import math
from array import array

import numpy as np

_TIME_UNITS = 86_400, 3600, 60, 1  # in seconds
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def choose_threshold(low: float, high: float, is_time: bool = False) -> float:
    """Return t with low < t < high that has the fewest digits, then is nearest the midpoint.

    If `is_time`, t is a multiple of the largest possible time unit. t equals `high` only if no
    float64 lies between `low` and `high`.
    """
    if math.isinf(high):
        finite_high = 0.0 if low < 0 else low + abs(low) + 1
        if math.isfinite(finite_high):
            return choose_threshold(low, finite_high)
        return math.nextafter(low, high)
    if math.isinf(low):
        if math.isfinite(finite_low := high - abs(high) - 1):
            return choose_threshold(finite_low, high)
        predecessor = math.nextafter(high, low)
        return high if predecessor == low else predecessor
    if not is_time:
        low, high = _restrict_to_float32_safe(low, high)
    midpoint = low / 2 + high / 2
    for unit in _TIME_UNITS if is_time else ():
        if low < (rounded_time := math.floor(midpoint / unit + 0.5) * float(unit)) < high:
            return rounded_time
    if abs(midpoint) <= high / 4 - low / 4 and low < 0 < high:
        return 0.0
    for digits in range(17):
        if low < (rounded := float(f"{midpoint:.{digits}e}")) < high:
            return rounded
    return math.nextafter(low, high)


def _restrict_to_float32_safe(low: float, high: float) -> tuple[float, float]:
    """Shrink (low, high) to the thresholds that also separate them in float32, if any do."""
    if max(-low, high) >= _FLOAT32_MAX:
        return low, high
    low_float32, high_float32 = array("f", (low, high))
    # Every value above `halfway`, including the threshold, rounds to a float32 above that of `low`.
    halfway = (low_float32 + _get_next_float32(low_float32)) / 2
    upper = min(high, high_float32)
    for lower in halfway, max(low, low_float32):
        if low_float32 < high_float32 and math.nextafter(lower, math.inf) < upper:
            return lower, upper
    return low, high


def _get_next_float32(value: float) -> float:
    return float(np.nextafter(value, math.inf, dtype=np.float32))
