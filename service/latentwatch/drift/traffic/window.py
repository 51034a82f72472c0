"""Keeps one population's latest requests, and the running statistics of their pairs."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from latentwatch.drift.explanation import Member
from latentwatch.observation import Floats
from latentwatch.signals.evidence import LAGS, STATISTICS, Evidence, Pairs, make_pairs
from latentwatch.signals.history import History
from latentwatch.signals.sustained import BLOCK, SustainedShift
from latentwatch.signals.vectors import unit

SHORTEST = LAGS + BLOCK
LONGEST = 512  # requests; more find a slow shift at a smaller share, and cost memory and the square in time


class Window:
    """Requests come in two moves: `measure` tries some, and `keep` says how many of those stay.

    A request that an incident accounts for is kept as zeros, so that it is evidence of nothing else.
    """

    def __init__(self, width: int, residual_width: int, length: int) -> None:
        self.length = min(max(length, SHORTEST), LONGEST)
        self.members: deque[Member] = deque(maxlen=self.length)
        self.sustained = SustainedShift()
        self._residual_width = residual_width
        self._evidence = Evidence()
        self._points = History(self.length + BLOCK, (width,))
        self._familiarity = History(SHORTEST + BLOCK)
        self._conversations = History(self.length + BLOCK, dtype=np.uint64)
        self._own = History(self.length + BLOCK, (len(STATISTICS),))
        self._tried = 0

    @property
    def points(self) -> Floats:
        return self._points.last(len(self.members))

    @property
    def own_evidence(self) -> Floats:
        return self._own.last(len(self.members))

    @property
    def conversations(self) -> NDArray[np.uint64]:
        return self._conversations.last(len(self.members))

    def measure(self, points: Floats, familiarity: Floats, conversations: NDArray[np.uint64]) -> tuple[Floats, Pairs]:
        """Measures at most `sustained.room` requests.

        Returns the statistics after each, and its pairs with those before it.
        """
        count = self._tried = len(points)
        self._points.extend(points)
        self._familiarity.extend(familiarity)
        self._conversations.extend(conversations)
        gram = points @ self._points.last(LAGS + count).T
        products = as_strided(gram, (count, LAGS), (gram.strides[0] + gram.strides[1], gram.strides[1]))  # its band
        pairs = make_pairs(products, self._familiarity.last(LAGS + count), self._conversations.last(LAGS + count))
        own, statistics = self._evidence.add(pairs)
        self._own.extend(own)
        return statistics, pairs

    def keep(self, members: Sequence[Member]) -> bool:
        """Keeps the first of the measured requests, and tells whether that closed a block."""
        for part in (self._points, self._familiarity, self._conversations, self._own, self._evidence):
            part.retract(self._tried - len(members))
        self.members += members
        return self.sustained.add(unit(self._points.last(len(members))[:, : self._residual_width]))

    def take_out(self, rows: NDArray[np.intp]) -> None:
        """Forgets these requests, and the evidence that they had built up."""
        self.points[rows] = 0
        self.own_evidence[:] = 0
        self._evidence = Evidence()

    def members_at(self, rows: NDArray[np.intp]) -> list[Member]:
        members = list(islice(self.members, int(rows.max(initial=0)) + 1))
        return [members[row] for row in rows]
