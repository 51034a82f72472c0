"""Finds a shift that is too faint or too familiar for any pair of requests to show, such as a topic that grows slowly.

It chooses the cluster towards which the latest requests lean most, and then measures the requests that come next. That
measure is honest, since the cluster was chosen on other requests.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.reference import Reference
from latentwatch.drift.clusters import Cone, Excess, fit_cone
from latentwatch.drift.traffic.following import TREND_MEMORY
from latentwatch.observation import Floats
from latentwatch.signals.sustained import BLOCK
from latentwatch.signals.vectors import unit
from latentwatch.util.clock import DAY

EVERY = 3  # blocks between two searches; fewer find a shift sooner, and each search takes some 20 ms
LEAST_PAUSE = 30.0  # seconds, so that a busy stream does not spend its core on searches
SEEDS = 48  # neighbourhoods that one search grows into clusters
NEIGHBOURS = 10  # in a seed
MEMBERS = 24  # in a cluster; more give a truer direction for a large share, and a worse one for a small
WORTH_TESTING = 2.0  # standard errors by which the chosen requests must lean; fewer keep more candidates busy
CONFIRMED = 5.0  # the log-likelihood ratio that opens an incident; lower is sooner, and more often false
MOST_PER_BLOCK = 1.5  # that one block can add to it, so that a burst of a hundred requests confirms nothing
GIVEN_UP = -2.0  # lower waits longer for a shift that is still growing, and keeps a place from a better candidate
MOST_IDLE = 10  # blocks of nothing new, after which the traffic is going round in circles and can confirm nothing
MAX_SEEN = 8192
LOOKED_FOR = 0.25  # the excess, in one request's standard deviations, for which the test is quickest
MAX_CANDIDATES = 4
KNOWN = 0.05  # of the baseline: more of a kind that was this common is `mix` for a day; at twice this, for ever


class Confirmed(NamedTuple):
    cone: Cone
    excess: float
    member_share: float
    lasting: bool


class _Test:
    """A sequential probability ratio test of whether an excess is above the least share."""

    def __init__(self, excess: Excess) -> None:
        self.excess = excess
        self.score = 0.0
        self.share = 0.0  # lately

    def add(self, points: Floats, weight: float, least_share: float) -> None:
        share = float(self.excess.of(points).mean())
        self.share += (share - self.share) * weight
        ratio = len(points) * LOOKED_FOR * (share - least_share) / self.excess.spread
        self.score = min(max(self.score + min(ratio, MOST_PER_BLOCK), GIVEN_UP), CONFIRMED + 2)


class _Candidate:
    """A cluster on trial. A large excess confirms it soon; one that a daily cycle could explain must last a day."""

    def __init__(self, cone: Cone, reference: Reference, chosen_on: set[int], time: float) -> None:
        self.cone = cone
        self.large, self.lasting = (_Test(Excess([cone], reference, lasting)) for lasting in (False, True))
        self.idle = 0  # blocks that had few requests to count
        self._seen = chosen_on  # conversations: each counts once, and not at all if the cluster was chosen on it
        self._since = time
        self._requests = 0
        self._member_share = 0.0

    def add_block(self, points: Floats, conversations: list[int], least_share: float, time: float) -> Confirmed | None:
        points = points[[not conversation or conversation not in self._seen for conversation in conversations]]
        self._seen.update(conversations[: max(MAX_SEEN - len(self._seen), 0)])
        self.idle += len(points) < BLOCK / 8
        if not len(points):
            return None
        self._requests = min(self._requests + len(points), TREND_MEMORY)
        weight = len(points) / self._requests
        members = float(np.mean(unit(points) @ self.cone.direction >= self.cone.threshold))
        self._member_share += (members - self._member_share) * weight
        allowed = {self.large: self.large.excess.usual < KNOWN, self.lasting: time - self._since > DAY}
        for test in allowed:
            test.add(points, weight, least_share)
            if allowed[test] and test.score >= CONFIRMED and min(test.share, self._member_share) >= least_share:
                return Confirmed(self.cone, test.share, self._member_share, test is self.lasting)
        return None


class Scan:
    def __init__(self) -> None:
        self._candidates: list[_Candidate] = []
        self._blocks = 0
        self._searched_at = -math.inf

    def test(
        self, block: Floats, conversations: NDArray[np.uint64], least_share: float, time: float
    ) -> Confirmed | None:
        """Tests the candidates on a block of points, and returns one once it is confirmed."""
        self._blocks += 1
        present = block.any(axis=1)
        for candidate in self._candidates:
            if confirmed := candidate.add_block(block[present], conversations[present].tolist(), least_share, time):
                self._candidates = []
                return confirmed
        alive = (one for one in self._candidates if one.lasting.score > GIVEN_UP and one.idle < MOST_IDLE)
        self._candidates = sorted(alive, key=lambda one: -one.lasting.score)
        return None

    def search(self, points: Floats, conversations: NDArray[np.uint64], reference: Reference, time: float) -> None:
        """Looks for another candidate among the window's points, if that is due."""
        if self._blocks < EVERY or time - self._searched_at < LEAST_PAUSE:
            return
        self._blocks, self._searched_at = 0, time
        present = points.any(axis=1)
        if present.sum() < 4 * MEMBERS or not (cone := steepest(points[present], conversations[present])):
            return
        candidate = _Candidate(cone, reference, set(conversations.tolist()), time)
        if candidate.large.excess.usual < 2 * KNOWN:
            self._candidates = [*self._candidates[: MAX_CANDIDATES - 1], candidate]


def steepest(points: Floats, conversations: NDArray[np.uint64]) -> Cone | None:
    """Finds the cluster towards which the points' mean lies most standard errors from the baseline's."""
    headings = unit(points)
    cosines = headings @ headings.T
    cosines[(conversations[:, None] == conversations) & (conversations != 0)] = 0
    np.fill_diagonal(cosines, 0)
    members = _highest(cosines, NEIGHBOURS)
    members = members[np.argsort(members @ -cosines.sum(axis=1))[:SEEDS]]
    for _ in range(2):
        members = _highest(members @ cosines, MEMBERS)
    along = members @ cosines
    leaning = along.sum(axis=1) / np.maximum(np.linalg.norm(along, axis=1), 1e-9)
    best = members[leaning.argmax()] > 0
    return fit_cone(points[best], points[~best]) if leaning.max() >= WORTH_TESTING else None


def _highest(values: Floats, count: int) -> Floats:
    """Marks each row's highest values with 1."""
    return (values >= np.partition(values, -count, axis=1)[:, -count, None]).astype(np.float32)
