"""The one rule for whether a kind of request is in excess: its count, against an upper bound on its usual share.

The evidence is a sum of log-likelihood ratios, for a few sizes of excess at once. While the bound holds, its
exponential is a supermartingale, so it reaches n nats with a chance of at most e^-n, however the kind was chosen from
earlier requests (Shin, Ramdas and Rinaldo, "E-detectors", 2023).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from latentwatch.incidents.escalation import SLICE_REQUESTS
from latentwatch.incidents.findings import Evidence
from latentwatch.incidents.incident import Subject
from latentwatch.util.clock import DAY, Moment

TOLERANCE = 2.0  # times its usual share, to which a healthy kind may grow, as over a day
# A burst is not independent requests. So members draw their nats from a store, which other requests fill again.
BURST = 3.0  # nats in that store: less than a notice takes
REFILL = 0.2  # nats for each other request; with more, a burst's own near misses would let it give a notice
LONGEST_BURST = 32  # members since the store was full; more are a change, and are counted in full
FLOOR = -1.0  # nats; at this a kind is given up, and no long calm is held against a later change
CEILING = 20.0  # nats; it sets how long an incident takes to end, and how seldom a faint one ends by chance
LARGEST_EXCESS = 0.3  # that is aimed at, or a few other requests would end an incident
ALERT_BEYOND = 5.0  # nats beyond a notice's
BACK_OFF = 2.0  # nats more for each notice that came to nothing
RATE_MEMORY = 600.0  # seconds over which the request rate is averaged


def upper_bound(count: float, size: float, tolerance: float = TOLERANCE) -> float:
    """Bounds the share of a kind, of which `size` healthy requests held `count`.

    Six more could be hidden by chance from one in 400 kinds, and it takes that margin, since so many kinds are tried.
    """
    return min((tolerance * count + 6 + 1.4 * math.sqrt(count)) / size, 0.99)


class Thresholds(NamedTuple):
    notice: float  # nats
    alert: float
    burst: float = LONGEST_BURST  # members

    def among(self, times: float) -> Thresholds:
        """Gives those for so many times the requests."""
        more = math.log(max(times, 1)) / 2
        return self._replace(notice=self.notice + more, alert=min(self.alert + more, CEILING - BURST))


class Budget:
    """Turns a stream's budget of false notices a day into thresholds, by its request rate, for all apps and kinds.

    Real traffic has bursts that no bound allows for. So after each notice that came to nothing, a notice takes more
    evidence, up to an alert's, and a burst may be longer. That wears off at half the budget's pace, to stay under it.
    """

    def __init__(self, per_day: float) -> None:
        self._per_second = per_day / DAY
        self._arrivals = self._span = self._spent = 0.0
        self._time: float | None = None
        self.thresholds = self._thresholds()

    def spend(self, notices: int) -> None:
        self._spent += notices

    def add(self, time: float, is_distinct: bool = True) -> Thresholds:
        """Counts a request."""
        if is_distinct:
            elapsed, self._time = time - (time if self._time is None else self._time), time
            keep, self._spent = math.exp(-elapsed / RATE_MEMORY), max(self._spent - elapsed * self._per_second / 2, 0.0)
            self._arrivals, self._span = self._arrivals * keep + 1, self._span * keep + RATE_MEMORY * (1 - keep)
            self.thresholds = self._thresholds()
        return self.thresholds

    def _thresholds(self) -> Thresholds:
        """Healthy shares lie well under their bounds, so a nat makes notices e^2 times rarer."""
        run_length = max(self._arrivals / max(self._span, RATE_MEMORY / 10), 10 / RATE_MEMORY) / self._per_second
        notice = max(math.log(run_length) / 2, 1.0)
        alert = min(max(notice, BURST) + ALERT_BEYOND, CEILING - BURST)
        spent = min(self._spent, (alert - notice) / BACK_OFF)
        return Thresholds(notice + BACK_OFF * spent, alert, LONGEST_BURST * (1 + spent))


class Count:
    """The evidence that one kind is in excess. It is quickest for the `excesses`, and misses half the least of them."""

    def __init__(self, excesses: Sequence[float], nats: Sequence[float] = ()) -> None:
        self.sums = list(nats) if len(nats) == len(excesses) else [max(nats, default=0.0)] * len(excesses)
        self._excesses = excesses
        self._costs = [-math.log1p(-min(excess, LARGEST_EXCESS)) for excess in excesses]
        self._room = float(BURST)
        self._drawn = 0.0  # members since that was full
        self._since = 0.0  # requests since the last member

    @classmethod
    def of_incident(cls, excess: float, nats: float) -> Count:
        count = cls([excess], [nats])
        count.aim_at(excess)
        return count

    def aim_at(self, excess: float) -> None:
        """Weighs an open incident against half of its own size, so that a large one ends soon after it stops."""
        self.sums, self._excesses = [self.nats], [min(excess / 2, LARGEST_EXCESS)]
        self._costs = [-math.log1p(-self._excesses[0])]

    @property
    def nats(self) -> float:
        return max(self.sums)

    @property
    def is_going_on(self) -> bool:
        """Not so once it has lost more since its last member than the next could give."""
        return self.nats > 0 and self._since * self._costs[self.sums.index(self.nats)] < BURST

    def add_others(self, requests: float) -> None:
        self.sums = [max(total - requests * cost, FLOOR) for total, cost in zip(self.sums, self._costs, strict=True)]
        self._room = min(self._room + requests * REFILL, BURST)
        self._since += requests

    def add_member(self, bound: float, weight: float = 1.0, burst: float = LONGEST_BURST) -> None:
        """`bound` is the most that a healthy request's chance of being this member can be. A `burst` of 0 caps none."""
        gains = [weight * min(math.log1p(excess * (1 / bound - 1)), BURST) for excess in self._excesses]
        self._drawn = self._drawn * (self._room < BURST) + weight
        part = min(self._room / max(gains), 1.0) if self._drawn <= burst else 1.0
        self._room, self._since = max(self._room - max(gains), 0.0), 0.0
        sums = [total + part * gain for total, gain in zip(self.sums, gains, strict=True)]
        # What overflows is taken from all, so that a large change that stops is not followed as if it were a small one.
        self.sums = [max(total - max(max(sums) - CEILING, 0), FLOOR) for total in sums]

    def evidence(
        self, subject: Subject, at: Moment, steps: float, thresholds: Thresholds, is_member: bool = False
    ) -> Evidence:
        """Tells the tracker, which also wants an alert's evidence to have come over some time.

        Where members are few, each shows by itself that the change goes on.
        """
        steps += SLICE_REQUESTS * is_member
        weight = 2 * steps * self.is_going_on
        return Evidence(subject, at, weight, steps, holding=self.nats > 0, may_alert=self.nats >= thresholds.alert)
