"""Keeps durations apart from dates, so that a clock which is set can neither end an alert nor stall learning."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

DAY = 86_400.0
JITTER = 1.0  # seconds by which times may be out of order before that counts as a clock being set back


class Moment(NamedTuple):
    place: int  # of a request, in its batch
    time: float  # steady


class Clock:
    """Turns the dates that a caller gives into steady time, which never runs backwards.

    Durations are differences of steady time. Whatever a person reads, or a restart must understand, is a date.
    """

    def __init__(self) -> None:
        self._latest = -math.inf
        self._skew = 0.0  # the date less the steady time

    def advance(self, date: float) -> float:
        """Moves on to this date, and returns its steady time. A step back takes no time."""
        if date - self._skew < self._latest - JITTER:
            self._skew = date - self._latest
        self._latest = self.steady(date)
        return self._latest

    def steady(self, date: float) -> float:
        """Returns what `advance` would, without moving on."""
        return max(date - self._skew, self._latest)

    def date(self, steady: float) -> float:
        return steady + self._skew

    @property
    def has_started(self) -> bool:
        return self._latest > -math.inf

    @property
    def now(self) -> float:
        """The latest steady time; before there is one, the system's."""
        return self._latest if self.has_started else time.time() - self._skew


class SystemClock(Clock):
    """Takes steady time from the system's monotonic clock, so that a step forward takes no time either."""

    def __init__(self) -> None:
        super().__init__()
        self.advance(time.time())

    def advance(self, date: float) -> float:
        self._latest = time.monotonic()
        self._skew = date - self._latest
        return self._latest

    def steady(self, date: float) -> float:
        return time.monotonic()
