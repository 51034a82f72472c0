"""Tests whether one app's requests match one signature more often than they usually do."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.drift.explanation import Member

SHARES = np.array([0.001, 0.01, 0.1])  # of the app's requests; the test is quickest for attacks of these sizes
SWING = 2.0  # times its usual rate, by which an app's matches may rise; more is quieter, and later for a rise
REMEMBERED = 64  # matches
RECENT = 16  # of them, from which a rate is read
SAME_WITHIN = 0.06  # of a threshold, in every score: rounding moves a copy of a request by less


class Tail(NamedTuple):
    """How often healthy requests reach each score, where 1 is a match."""

    at_threshold: float
    steepness: float
    least: float  # however strong a match is; lower lets fewer requests open an incident

    def chance(self, score: float) -> float:
        return max(self.at_threshold * math.exp(-self.steepness * (score - 1)), self.least)


SHAPE_TAIL = Tail(1 / 2000, 12.0, 1e-5)
CLUSTER_TAIL = Tail(1 / 100, 4.0, 5e-4)


class Match(NamedTuple):
    member: Member
    number: int  # among its app's requests
    tokens: int
    scores: Sequence[float]  # with the tokens, what tells it from other requests

    def is_copy_of(self, other: Match) -> bool:
        is_alike = self.tokens == other.tokens and len(self.scores) == len(other.scores)
        return is_alike and bool(np.abs(np.subtract(self.scores, other.scores)).max() < SAME_WITHIN)


class MatchRate:
    """A CUSUM of log-likelihood ratios for each of SHARES. A strong match counts for more, and a copy for nothing."""

    def __init__(self) -> None:
        self.usual = 0.0  # of the app's requests
        self.matches: deque[Match] = deque(maxlen=REMEMBERED)
        self._sums: NDArray[np.float64] = np.zeros(len(SHARES))
        self._began = np.zeros(len(SHARES), int)  # the request at which each sum last left zero

    def add(self, match: Match, chance: float) -> bool:
        """Counts a match that a healthy request has this chance of. Returns False for a copy of an earlier one."""
        is_new = not any(map(match.is_copy_of, self.matches))
        self._sums = self._sums_at(match.number)
        self._began[self._sums == 0] = match.number
        self._sums += is_new * np.log1p(SHARES / (SWING * self.usual + chance))
        self.matches.append(match)
        return is_new

    def evidence(self, number: int) -> float:
        """Returns the log-likelihood ratio of an attack, as of this request of the app."""
        return float(self._sums_at(number).max())

    def since_onset(self) -> list[Match]:
        return [match for match in self.matches if match.number >= self._began[self._sums.argmax()]]

    def lately(self) -> float:
        """Returns the share of the app's requests that matched, up to the latest that did."""
        latest = self.since_onset()[-RECENT:]
        return (len(latest) - 1) / max(latest[-1].number - latest[0].number, RECENT) if latest else 0.0

    def reset(self) -> None:
        self._sums[:] = 0

    def _sums_at(self, number: int) -> NDArray[np.float64]:
        return np.maximum(self._sums - SHARES * (number - (self.matches[-1].number if self.matches else 0)), 0)
