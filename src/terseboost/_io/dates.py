"""Parsing of dates and times. All text must have passed through `normalize_text`."""

import contextlib
import datetime as dt
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .cells import Text, match_regex, set_null

_FORMATS = [
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "/", ".", "")),
    *(f"%{a}{mark}%{b}{mark}%{y}" for y in "Yy" for mark in "/-" for a, b in ("dm", "md")),
    *("%d.%m.%Y", "%d.%m.%y"),
    *(f"%d{mark}%{m}{mark}%{y}" for mark in (" ", "-", "") for m in "bB" for y in "Yy"),
    *(f"%{m} %d{comma} %Y" for m in "bB" for comma in (",", "")),
    *("%Y-%m", "%Y/%m", "%Ym%m", "%m/%Y", "%m-%Y", "%b %Y", "%B %Y", "%b-%Y", "%b%Y", "%b-%y"),
]
_QUARTER = re.compile(r"(?P<year>\d{4})[ -]?[Qq](?P<quarter>[1-4])")
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)$"
_TIME = (
    r"(?P<hours>\d{1,3}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r"(?:[ \x{202f}]?(?P<half>[AaPp])\.?[Mm]\.?)?"
)
_UNNAMED_TIME = re.sub(r"P<[a-z]+>", ":", _TIME)
_TRAILING_TIME = rf"^(?P<day>[^:]*?\w)(?:,?[ T]+|:)(?P<time>{_UNNAMED_TIME})(?: UTC)?$"
_TIMESTAMP = pa.timestamp("us")


def seconds_to_durations(seconds: Any) -> Any:
    return pc.round(pc.multiply(seconds, 1e6)).cast("int64", safe=False).cast(pa.duration("us"))


def to_durations(text: Text) -> Any:
    """Return the time since midnight for 15:27 or 3:27:05 PM, null where a cell is no time."""
    parts = pc.extract_regex(text, f"^{_TIME}$")
    hours, minutes, seconds = (
        pc.cast(pc.utf8_lpad(pc.struct_field(parts, name), 1, "0"), pa.float64())
        for name in ("hours", "minutes", "seconds")
    )
    meridiem = pc.utf8_upper(pc.struct_field(parts, "half"))
    hours_mod_12 = set_null(pc.if_else(pc.equal(hours, 12), 0.0, hours), pc.greater(hours, 12))
    hours_24 = pc.add(hours_mod_12, pc.if_else(pc.equal(meridiem, "P"), 12.0, 0.0))
    hours = pc.if_else(pc.equal(meridiem, ""), hours, hours_24)
    # In a column with values such as 1:02:03, 59:30 probably means mm:ss, so reject it.
    lacks_seconds = pc.equal(pc.struct_field(parts, "seconds"), "")
    if not pc.all(lacks_seconds).as_py():
        hours = set_null(hours, pc.and_(lacks_seconds, pc.greater(hours, 24)))
    minutes = pc.add(pc.multiply(hours, 60), minutes)
    return seconds_to_durations(pc.add(pc.multiply(minutes, 60), seconds))


def try_cast_iso_dates(text: Text) -> Any:
    """Return UTC timestamps if all values are ISO dates, otherwise None (fast path)."""
    for zone in None, "UTC":
        with contextlib.suppress(pa.ArrowInvalid):
            pc.cast(text[:100], pa.timestamp("us", zone))  # a failing cast goes through every cell
            return pc.cast(pc.cast(text, pa.timestamp("us", zone)), _TIMESTAMP)
    return None


def attach_time_zone(timestamps: Any, text: Text) -> Any:
    """Give UTC `timestamps` the first UTC offset in `text`, if all of `text` has a time zone."""
    match = re.search(_ZONE, pc.first(text).as_py() or "")
    if not (match and pc.all(match_regex(text, _ZONE)).as_py()):
        return timestamps
    return timestamps.cast(pa.timestamp("us", f"{match[1] or '+00'}:{match[2] or '00'}"))


def to_naive_utc(timestamp: dt.datetime) -> dt.datetime:
    return timestamp.astimezone(dt.UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp


def _parse_date(day: str, day_format: str, min_year: int | None = None) -> dt.datetime | None:
    """Parse `day` with `day_format`, then as a quarter or ISO date; return None on failure."""
    with contextlib.suppress(ValueError, OverflowError, re.error):
        timestamp = to_naive_utc(dt.datetime.strptime(day, day_format))
        if min_year and "%y" in day_format:
            timestamp = timestamp.replace(year=min_year + (timestamp.year - min_year) % 100)
        if "%d" in day_format or 1800 <= timestamp.year < 2200:  # 4711-03 is a code
            return timestamp
    with contextlib.suppress(ValueError, OverflowError):
        if match := _QUARTER.fullmatch(day):
            return dt.datetime(int(match["year"]), 3 * int(match["quarter"]) - 2, 1)
        return to_naive_utc(dt.datetime.fromisoformat(day))
    return None


class DateParser:
    """Splits values into date and time, so that Python parses only the distinct dates."""

    def __init__(self, text: Text, user_format: str | None, min_year: int | None = None) -> None:
        self._min_year = min_year
        self._formats = [user_format] if user_format else _FORMATS
        self._times = None
        if not re.search("%[HIcX]", user_format or ""):
            parts = pc.extract_regex(text, _TRAILING_TIME)
            self._times = to_durations(pc.struct_field(parts, "time").fill_null("0:00"))
            text = pc.coalesce(pc.struct_field(parts, "day"), text)
        self._days = pc.dictionary_encode(text)

    def read(self, day_format: str) -> Any:
        """Return timestamps in UTC, null where a cell is no date."""
        days = [
            _parse_date(day, day_format, self._min_year)
            for day in self._days.dictionary.to_pylist()
        ]
        timestamps = pa.array(days, _TIMESTAMP).take(self._days.indices)
        return timestamps if self._times is None else pc.add(timestamps, self._times)

    def infer_formats(self, sample_size: int = 200) -> Sequence[str]:
        """Return the formats that parse the most values of a sample; "" means ISO."""
        days = self._days.dictionary
        sample = days[:: len(days) // sample_size + 1].to_pylist()
        non_iso = [day for day in sample if len(day) < 60 and _parse_date(day, "") is None]
        # Loading a format is slow, so screen each format on a few values before counting.
        probes = [day for day in non_iso[:: len(non_iso) // 4 + 1] if re.search(r"\d", day)]
        counts = {
            date_format: sum(_parse_date(day, date_format) is not None for day in non_iso)
            for date_format in self._formats
            if any(_parse_date(day, date_format) for day in probes)
        }
        best_formats = [key for key, count in counts.items() if count == max(counts.values())]
        return best_formats or (self._formats if len(self._formats) == 1 else [""])
