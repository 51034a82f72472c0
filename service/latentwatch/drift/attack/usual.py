"""Bounds how often an app's healthy requests match a shape: by its first requests, and by its census."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentwatch.baseline.census import LEAST_MEMBERS
from latentwatch.baseline.reference import Reference
from latentwatch.drift.counting import TOLERANCE, upper_bound
from latentwatch.observation import Floats
from latentwatch.signals.vectors import unit

FIRST_REQUESTS = 1000  # that were scored for a shape show what is usual in an app, once
# A harmless request is seldom a clear match unless its app has many. So no margin is needed for those that a
# reference could have missed, or an attack in 1 of 1,000 requests could never be told.
SELDOM = 2e-5
ALIKE = 0.75  # of the matches' own cosine, a group of the census must lean towards them to be of their kind


class Matched(NamedTuple):
    """Of so many healthy requests, so many matched."""

    weak: float
    clear: float
    size: float

    def bound(self, is_clear: bool, enough: int) -> float:
        if is_clear and self.size >= enough:
            usual = self.clear + math.sqrt(self.clear) if self.clear > 1 else 0  # one is somebody's attempt
            return min(SELDOM + TOLERANCE * usual / self.size, 0.99)
        return upper_bound(self.clear if is_clear else self.weak, max(self.size, 1))


class FirstMatches:
    """Only the earlier half of the requests so far count, so that an attack is not a part of its own reference."""

    def __init__(self, stored: Sequence[int] = ()) -> None:
        self._stored = Matched(stored[0], stored[1], FIRST_REQUESTS) if stored else None
        self._matches: list[tuple[float, bool]] = []  # their requests' numbers, and whether they are clear

    def add(self, number: float, is_clear: bool) -> None:
        if number <= FIRST_REQUESTS and len(self._matches) < FIRST_REQUESTS:
            self._matches.append((number, is_clear))

    def forget_since(self, number: float) -> None:
        self._matches = [match for match in self._matches if match[0] < number]

    def reference(self, requests: float) -> Matched:
        size = min(requests / 2, FIRST_REQUESTS)
        counted = [is_clear for number, is_clear in self._matches if number <= size]
        return self._stored or Matched(len(counted) - sum(counted), sum(counted), size)


class Likeness:
    """Keeps the latest matches' places in their app's space, to count their like in its census."""

    def __init__(self) -> None:
        self._headings: deque[Floats] = deque(maxlen=LEAST_MEMBERS)
        self._space = ""

    def add(self, point: Floats, reference: Reference) -> Matched:
        if self._space != reference.space.id:
            self._space = reference.space.id
            self._headings.clear()
        self._headings.append(unit(point))
        headings, census = np.array(self._headings), reference.census
        total = headings.sum(axis=0)
        cosines = np.einsum("nd,nd->n", headings, unit(total - headings)) if len(headings) > 1 else [0.5]
        alike = float(census.sizes[census.means @ unit(total) > ALIKE * np.median(cosines)].sum())
        return Matched(alike, alike, census.size)
