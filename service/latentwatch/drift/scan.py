"""Finds a shift that is too faint or too familiar for any pair of requests to show, such as a topic that grows slowly.

It chooses a cone that holds more of the latest requests than the baseline can explain, and then counts the requests
that come next. That count is honest, since the cone was chosen on other requests.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.space import TrafficSpace
from latentwatch.drift.clusters import fit_cone
from latentwatch.drift.following import EXCESS, LEAST_SHARE
from latentwatch.observation import Floats, squared_lengths
from latentwatch.signals.vectors import unit

EVERY = 4  # blocks between two searches; fewer find a shift sooner, and each search takes some 30 ms
LEAST_PAUSE = 30.0  # seconds, so that a busy stream does not spend its core on searches
NEIGHBOURS = 10
TRIED = 4  # seeds in one search
BURST = 8  # a burst holds fewer blocks than this, so a count that long cannot rest on one
CONFIRMED = 6.0  # the log-likelihood ratio that opens an incident; lower is sooner, and more often false
MOST_PER_BLOCK = 1.5  # that one block can add to it
MAX_CANDIDATES = 3


@dataclass(eq=False, repr=False)
class Candidate:
    direction: Floats
    threshold: float
    base_rate: float
    score: float = 0.0  # the log-likelihood ratio so far

    def count(self, headings: Floats) -> None:
        """Adds a block's evidence that the cone holds twice what would be tolerated, rather than half of that."""
        tolerated = EXCESS * self.base_rate + LEAST_SHARE
        low, high = min(tolerated / 1.5, 0.5), min(2 * tolerated, 0.9)
        members = int((headings @ self.direction >= self.threshold).sum())
        ratio = members * math.log(high / low) + (len(headings) - members) * math.log((1 - high) / (1 - low))
        self.score += min(ratio, MOST_PER_BLOCK)


class Scan:
    def __init__(self) -> None:
        self._candidates: list[Candidate] = []
        self._blocks = 0
        self._searched_at = -math.inf

    def add_block(
        self, block: Floats, window: Floats, conversations: NDArray[np.uint64], space: TrafficSpace, time: float
    ) -> Candidate | None:
        """Counts a block of points, with which the window ends. Returns a candidate once it is confirmed."""
        headings = unit(block)
        for candidate in self._candidates:
            candidate.count(headings)
        self._candidates = sorted((one for one in self._candidates if one.score > -2), key=lambda one: -one.score)
        if self._candidates and self._candidates[0].score >= CONFIRMED:
            confirmed, self._candidates = self._candidates[0], []
            return confirmed
        self._blocks += 1
        if self._blocks >= EVERY and time - self._searched_at >= LEAST_PAUSE:
            self._blocks, self._searched_at = 0, time
            if found := search(window, conversations, space):
                self._candidates = [*self._candidates[: MAX_CANDIDATES - 1], found]
        return None


def search(points: Floats, conversations: NDArray[np.uint64], space: TrafficSpace) -> Candidate | None:
    """Returns the cone that most exceeds its base rate among these points, if any does."""
    present = squared_lengths(points) > 0
    points, conversations = points[present], conversations[present]
    if len(points) < 10 * NEIGHBOURS:
        return None
    headings = unit(points)
    cosines = headings @ headings.T
    cosines[(conversations[:, None] == conversations) & (conversations != 0)] = 0
    np.fill_diagonal(cosines, 0)
    nearest = np.argpartition(-cosines, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
    familiar = (headings @ unit(space.centroids).T).max(axis=1, initial=0.05)
    promise = np.take_along_axis(cosines, nearest, axis=1).mean(axis=1) / familiar[nearest].mean(axis=1)
    best, best_excess = None, 0.0
    for _ in range(TRIED):
        members = nearest[promise.argmax()]
        for size in (2 * NEIGHBOURS, 2 * NEIGHBOURS):
            members = np.argpartition(-cosines[:, members].sum(axis=1), size)[:size]
        promise[members], promise[promise.argmax()] = -np.inf, -np.inf
        direction, threshold, base_rate = fit_cone(points[members], np.delete(points, members, axis=0), space)
        alone = cosines[:, members].sum(axis=1) / np.linalg.norm(headings[members].sum(axis=0))  # each without itself
        share, tolerated = float((alone >= threshold).mean()), EXCESS * base_rate + LEAST_SHARE
        if (excess := (share - tolerated / 1.5) / math.sqrt(tolerated)) > best_excess:
            best, best_excess = Candidate(direction, threshold, base_rate), excess
    return best
