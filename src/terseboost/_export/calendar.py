"""Calendar parts as integer arithmetic, for formats that have no portable date functions."""

from typing import NamedTuple

from .._data.schema import CalendarPart


class CalendarStep(NamedTuple):
    """Maps x to `(multiplier * x + addend) % modulus // divisor`, with Python's % and //."""

    multiplier: int = 1
    addend: int = 0
    modulus: int | None = None
    divisor: int = 1


_TO_EPOCH_DAYS = CalendarStep(divisor=86_400)


def _list_day_of_year_steps(days_before_epoch: int) -> tuple[CalendarStep, ...]:
    """Return steps to the day of the year from 0, for years counted from a given first day.

    The fourth year from that day must be the one with a leap day. In quarter days, a mean century
    is 146,097 long and a mean year within it 1,461.
    """
    return (
        _TO_EPOCH_DAYS,
        CalendarStep(multiplier=4, addend=4 * days_before_epoch + 3, modulus=146_097, divisor=4),
        CalendarStep(multiplier=4, addend=3, modulus=1461, divisor=4),
    )


_FROM_JANUARY = _list_day_of_year_steps(719_162)  # 0001-01-01
_FROM_MARCH = _list_day_of_year_steps(719_468)  # 0000-03-01; every five months then have 153 days

# By part: the steps from whole Unix seconds to an index from 0, and the part's value at index 0.
CALENDAR_STEPS: dict[CalendarPart | None, tuple[tuple[CalendarStep, ...], int]] = {
    "hour": ((CalendarStep(modulus=86_400, divisor=3600),), 0),
    "day_of_week": ((_TO_EPOCH_DAYS, CalendarStep(addend=3, modulus=7)), 0),
    "day_of_month": (
        (*_FROM_MARCH, CalendarStep(multiplier=5, addend=2, modulus=153, divisor=5)),
        1,
    ),
    "month": (
        (*_FROM_MARCH, CalendarStep(multiplier=5, addend=308, modulus=12 * 153, divisor=153)),
        1,
    ),
    "day_of_year": (_FROM_JANUARY, 1),
}
