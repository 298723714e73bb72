"""Axis scales for long-tailed values, and tick values that do not overlap on them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

# The ratio of an axis' length to the values' median absolute deviation is about 9 for a normal
# distribution and 12 for an exponential one.
_MAX_LINEAR_SPAN = 16
_MAX_MODE_SHARE = 0.25
_MAX_TICK_DIGITS = 4


class Scale(NamedTuple):
    """The transform asinh((value - center) / width), or the identity if `width` is None."""

    center: float = 0.0
    width: float | None = None

    def forward(self, values: np.ndarray) -> np.ndarray:
        if self.width is None:
            return values
        return np.asarray(np.arcsinh((values - self.center) / self.width))

    def inverse(self, positions: np.ndarray) -> np.ndarray:
        if self.width is None:
            return positions
        return np.asarray(self.center + self.width * np.sinh(positions))


def choose_scale(values: np.ndarray, low: float, high: float) -> Scale:
    """Return a scale for [low, high] that compresses the tails if they would fill the axis."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:
        return Scale()
    if counts.max() > _MAX_MODE_SHARE * len(values):  # such as the zeros of an amount or a year
        values = values[values != distinct[counts.argmax()]]
    median = float(np.median(values))
    width = float(np.median(np.abs(values[values != median] - median)))
    if high - low <= _MAX_LINEAR_SPAN * width:
        return Scale()
    return Scale(center=median, width=width)


def _iter_round_numbers(low: float, high: float) -> Iterator[np.ndarray]:
    """Yield arrays of ever less round numbers, which cover [low, high] ever more densely."""
    magnitude = int(np.ceil(np.log10(max(abs(low), abs(high)))))
    powers = 10.0 ** np.arange(magnitude, magnitude - 12, -1)
    yield np.zeros(1)
    for multipliers in [1], [5, 2], [3], [1.5, 7]:
        yield np.outer(powers, np.outer(multipliers, [1, -1])).ravel()
    span_magnitude = int(np.ceil(np.log10(high - low)))
    for exponent in range(span_magnitude, span_magnitude - _MAX_TICK_DIGITS, -1):
        for step in 10.0**exponent, 10.0**exponent / 2:
            yield step * np.arange(np.ceil(low / step), high / step + 1)


def choose_ticks(
    low: float,
    high: float,
    forward: Callable[[np.ndarray], np.ndarray],
    max_count: int,
    preferred: Sequence[float] = (),
    is_whole: bool = False,
) -> list[float]:
    """Return round values in [low, high] that are well spaced under the transform `forward`."""
    min_gap = np.ptp(forward(np.array([low, high]))) / max_count
    ticks: list[float] = []
    for values in np.array(preferred), *_iter_round_numbers(low, high):
        values = values[(low <= values) & (values <= high) & ((values % 1 == 0) | (not is_whole))]
        while True:
            distances = np.abs(forward(values)[:, None] - forward(np.array(ticks)))
            values = values[(distances >= min_gap).all(axis=1)]
            if not len(values):
                break
            ticks.append(values.item(0))
        if len(ticks) >= np.clip(max_count - 2, 3, 5):
            break
    return sorted(ticks)
