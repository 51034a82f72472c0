"""Finds a shift that is too faint or too familiar for any pair of requests to show, such as a topic that grows slowly.

It chooses the cluster towards which the latest requests lean most, and then measures the requests that come next. That
measure is honest, since the cluster was chosen on other requests.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.reference import Reference
from latentwatch.drift.clusters import Cone, Excess, fit_cone
from latentwatch.observation import Floats
from latentwatch.signals.vectors import unit

EVERY = 3  # blocks between two searches; fewer find a shift sooner, and each search takes some 20 ms
LEAST_PAUSE = 30.0  # seconds, so that a busy stream does not spend its core on searches
SEEDS = 48  # neighbourhoods that one search grows into clusters
NEIGHBOURS = 10  # in a seed
MEMBERS = 24  # in a cluster; more give a truer direction for a large share, and a worse one for a small
WORTH_TESTING = 2.0  # standard errors by which the chosen requests must lean; fewer keep more candidates busy
CONFIRMED = 6.0  # the log-likelihood ratio that opens an incident; lower is sooner, and more often false
MOST_PER_BLOCK = 1.5  # that one block can add to it, so that a burst of a hundred requests confirms nothing
GIVEN_UP = -2.0  # lower waits longer for a shift that is still growing, and keeps a place from a better candidate
MOST_BLOCKS = 40
LOOKED_FOR = 0.25  # the excess, in one request's standard deviations, for which the test is quickest
MAX_CANDIDATES = 4
KNOWN = 0.05  # of the baseline: more of a kind that was this common is `mix`, however much more


@dataclass(eq=False, repr=False)
class Candidate:
    """A sequential test of whether a cluster's excess lasts."""

    cone: Cone
    excess: Excess
    seen: set[int]  # conversations, each of which counts once, and not at all if the cluster was chosen on it
    score: float = 0.0
    blocks: int = 0
    requests: int = 0
    share: float = 0.0  # the excess so far
    member_share: float = 0.0

    def add_block(self, points: Floats, conversations: list[int], least_share: float) -> None:
        self.blocks += 1
        points = points[[not conversation or conversation not in self.seen for conversation in conversations]]
        self.seen.update(conversations)
        if count := len(points):
            share = float(self.excess.of(points).mean())
            members = float(np.mean(unit(points) @ self.cone.direction >= self.cone.threshold))
            self.requests += count
            self.share += (share - self.share) * count / self.requests
            self.member_share += (members - self.member_share) * count / self.requests
            # No excess, and the one looked for, lie either side of the least share.
            self.score += min(count * LOOKED_FOR * (share - least_share) / self.excess.spread, MOST_PER_BLOCK)


class Scan:
    def __init__(self) -> None:
        self._candidates: list[Candidate] = []
        self._blocks = 0
        self._searched_at = -math.inf

    def test(self, block: Floats, conversations: NDArray[np.uint64], least_share: float) -> Candidate | None:
        """Tests the candidates on a block of points, and returns one once it is confirmed."""
        self._blocks += 1
        present = block.any(axis=1)
        for candidate in self._candidates:
            candidate.add_block(block[present], conversations[present].tolist(), least_share)
        alive = (one for one in self._candidates if one.score > GIVEN_UP and one.blocks < MOST_BLOCKS)
        self._candidates = sorted(alive, key=lambda one: -one.score)
        for candidate in self._candidates:
            if candidate.score >= CONFIRMED and candidate.member_share >= least_share:
                self._candidates = []
                return candidate
        return None

    def search(self, points: Floats, conversations: NDArray[np.uint64], reference: Reference, time: float) -> None:
        """Looks for another candidate among the window's points, if that is due."""
        if self._blocks < EVERY or time - self._searched_at < LEAST_PAUSE:
            return
        self._blocks, self._searched_at = 0, time
        present = points.any(axis=1)
        if present.sum() >= 4 * MEMBERS and (cone := steepest(points[present], conversations[present])):
            candidate = Candidate(cone, Excess([cone], reference), set(conversations.tolist()))
            if candidate.excess.usual < KNOWN:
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
