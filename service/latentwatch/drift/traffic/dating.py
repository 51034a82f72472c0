"""Follows the small offset that a date in an app's system prompt gives to all of its requests.

The date moves every day, marks do not see it, and nobody wants to hear of it. It moves all requests alike, which no
change of traffic does, and only a little. An offset that is larger, or uneven, is left to the detectors.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.space import TrafficSpace
from latentwatch.baseline.supplement import DateShift
from latentwatch.observation import Floats, squared_lengths
from latentwatch.signals.sustained import BLOCK

LARGEST = 2.3  # in the baseline's space, a fifth of a request's squared length; more would pass over a real change
SMALLEST = 0.25  # below this it cannot be told from chance
EVEN = 0.45  # the requests' spread along it; a new topic's is greater
REQUESTS = 4 * BLOCK  # that must share it: more than a burst holds
MOST = 0.8  # of the requests


class DateOffset:
    def __init__(self, space: TrafficSpace, stored: DateShift | None) -> None:
        self.shift = stored if stored and stored.space == space.id else None
        self.offset = self.shift.offset if self.shift else np.zeros(space.width, np.float32)
        self._space = space.id
        self._dated = float(bool(self.shift))  # the share of the latest requests whose system prompt has a date

    def count(self, dated: list[bool]) -> None:
        for is_dated in dated:
            self._dated += (is_dated - self._dated) / BLOCK

    def could_explain(self, rows: NDArray[np.intp], since: int, length: float) -> bool:
        """Tells whether a cluster, whose rows are among the latest `since`, may be no more than a new date."""
        return self._dated > MOST and length < LARGEST and len(rows) >= 0.4 * since

    def follow(self, points: Floats) -> bool:
        """Takes in what the latest points have in common, and out of them, in place. Tells whether there was any."""
        latest = points[-REQUESTS:]
        present = latest.any(axis=1)
        if self._dated <= MOST or present.sum() < REQUESTS / 2 or len(latest) < REQUESTS:
            return False
        chosen = latest[present]
        mean = chosen.mean(axis=0)
        along = (chosen @ mean - squared_lengths(chosen) / len(chosen)) / np.linalg.norm(mean)  # each without itself
        low, middle, high = np.quantile(along, [0.16, 0.5, 0.84])
        if middle < SMALLEST or high - low > 2 * EVEN or np.linalg.norm(self.offset + mean) > LARGEST:
            return False
        self.offset = self.offset + mean
        self.shift = DateShift(self._space, float(np.linalg.norm(self.offset)), self.offset)
        latest[present] -= mean
        return True
