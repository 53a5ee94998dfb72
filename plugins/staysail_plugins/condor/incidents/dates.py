"""Timestamps to times, where the year may be missing until the whole file has been read.

A *civil* time counts local seconds in a calendar of 31-day months. It sorts like the real one, and
a year can be added to it afterwards.
"""

import calendar
import functools
import re
import time
from datetime import date, timedelta

from .stamps import MONTHS

DAY = 86_400
YEAR = 372 * DAY
#: Without a year, a longer step back than this is a step into the next year.
_STEP_BACK = 60 * DAY


def _civil(year: int, month: int, day: int, seconds: float) -> float:
    return year * YEAR + ((month - 1) * 31 + day - 1) * DAY + seconds


def _date(civil: float) -> tuple[int, int, int]:
    year, days = divmod(int(civil // DAY), 372)
    return year, days // 31 + 1, days % 31 + 1


def to_civil(moment: float) -> float:
    year, month, day, hour, minute, second = time.localtime(moment)[:6]
    return _civil(year, month, day, hour * 3600 + minute * 60 + second + moment % 1)


@functools.lru_cache(64)
def _hour(hours: int) -> float:
    return time.mktime((*_date(hours * 3600), hours % 24, 0, 0, 0, 0, -1))


def to_epoch(civil: float) -> float:
    hours, rest = divmod(civil, 3600)
    return _hour(int(hours)) + rest


class Calendar:
    """Reads the timestamps of one log, in the order of its lines."""

    def __init__(self, modified: float) -> None:
        self._modified = to_civil(modified)
        self.last: float | None = None
        #: Whether no line has given the year yet, so that times are off by ``shift``.
        self.floating = True
        self.shift: int | None = None
        self.day_first = False

    def read(self, stamp: re.Match[str], *, as_told: bool = False) -> float | None:
        """The civil time, or None if there is no such date."""
        part = stamp.groupdict().get
        fraction = float("." + digits[1:]) if (digits := part("f")) else 0
        if epoch := part("s"):
            return self._dated(to_civil(int(epoch) + fraction))
        hour, minute, second = int(stamp["H"]), int(stamp["M"]), int(part("S") or 0)
        if hour > 23 or minute > 59 or second > 60:
            return None
        if half := part("p"):
            hour = hour % 12 + 12 * (half.upper() == "PM")
        seconds = hour * 3600 + minute * 60 + second + fraction
        year = int(written) if (written := part("Y")) else None
        if year is not None and year < 100:
            year += 2000 if year < 70 else 1900
        if year is not None and not 1970 <= year < 2200:
            return None
        if ordinal := part("j"):
            counted = date(year or _date(self._modified)[0], 1, 1) + timedelta(int(ordinal) - 1)
            month, day = counted.month, counted.day
        elif part("d") and (name := part("b")):
            month, day = MONTHS.index(name[:3].lower()) + 1, int(stamp["d"])
        elif part("d") and part("m"):
            month, day = int(stamp["m"]), int(stamp["d"])
            if not as_told and stamp.start("m") < stamp.start("d") < stamp.start("H"):
                if stamp.start("Y") > stamp.start("d") or year is None:
                    self.day_first = day <= 12 and (self.day_first or 12 < month <= 31)
                    month, day = (day, month) if self.day_first else (month, day)
        else:
            return self._undated(seconds)
        if not (0 < month <= 12 and 0 < day <= 31):
            return None
        if year is None:
            return self._yearless(_civil(0, month, day, seconds))
        if (zone := part("z")) and (zone[0] in "+-" or zone in ("Z", "UTC", "GMT")):
            east = int(zone[1:3]) * 3600 + int(zone[-2:]) * 60 if zone[0] in "+-" else 0
            midnight = calendar.timegm((year, month, day, 0, 0, 0))
            return self._dated(to_civil(midnight + seconds + (east if zone[0] == "-" else -east)))
        return self._dated(_civil(year, month, day, seconds))

    def _dated(self, civil: float) -> float:
        if self.floating and self.last is not None:
            self.shift = int((civil + _STEP_BACK - self.last) // YEAR) * YEAR
        self.floating, self.last = False, civil
        return civil

    def _yearless(self, within: float) -> float:
        earliest = (self._modified if self.last is None else self.last) - _STEP_BACK
        self.last = earliest + (within - earliest) % YEAR
        return self.last

    def _undated(self, seconds: float) -> float:
        """A time of day alone: the day of the line before, or the next."""
        before = self._modified if self.last is None else self.last
        civil = before // DAY * DAY + seconds
        if self.last is not None and civil < before - DAY / 2:
            civil = to_civil(to_epoch(civil - seconds + DAY / 2) + DAY) // DAY * DAY + seconds
        self.last = civil
        return civil

    def settle(self, near: float | None) -> int:
        """What to add to floating times: to end *near* other logs, or before the last write."""
        if self.shift is None and self.floating and self.last is not None:
            latest = self._modified + 2 * DAY if near is None else near + YEAR / 2
            return int((latest - self.last) // YEAR) * YEAR
        return self.shift or 0
