"""Keeps one population's latest requests, with their cosines among themselves and with the census."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.census import Census
from latentwatch.baseline.space import TrafficSpace
from latentwatch.drift.explanation import Member
from latentwatch.observation import Floats, squared_lengths

LENGTH = 192  # requests; more find a smaller share, and cost time for every request
UNEVEN = 0.15  # of an edit's offset, by which it may move any request into a cone; more hides topics that come with it
STEP = 8  # requests between two looks at the window; it divides LENGTH


class Window:
    """A ring. A row that is not `free` belongs to an incident or a decision, and is evidence of nothing else."""

    def __init__(self, census: Census, space: TrafficSpace) -> None:
        self.census, self.space = census, space
        self.headings = np.zeros((LENGTH, census.means.shape[1]), np.float32)
        self.cosines = np.zeros((LENGTH, LENGTH), np.float32)
        self.leans = np.zeros((LENGTH, len(census.means)), np.float32)  # products with the census's means
        self.lengths, self.floors, self.weights, self.spans, self.familiarity = np.zeros((5, LENGTH), np.float32)
        self.moved = np.zeros(LENGTH, np.float32)  # the length of the offset of an edit or a date
        self.free = np.zeros(LENGTH, bool)
        self.serials = np.full(LENGTH, -1)
        self.conversations = np.zeros(LENGTH, np.uint64)
        self.members: dict[int, Member] = {}  # by row
        self._next = 0

    @property
    def room(self) -> int:
        """Requests until the next step is whole."""
        return STEP - self._next % STEP

    @property
    def newest_first(self) -> NDArray[np.intp]:
        return (self._next - 1 - np.arange(LENGTH)) % LENGTH

    def use(self, census: Census) -> None:
        if census is not self.census:
            self.census, self.leans = census, self.headings @ census.means.T

    def add(self, points: Floats, members: Sequence[Member], conversations: NDArray[np.uint64], moved: Floats) -> slice:
        """Takes at most `room` requests, and returns their rows.

        Where another prompt has `moved` a request, each known kind has moved its own way. So such a request is in a
        cone only if it lies further inside than that would explain.
        """
        rows = slice(self._next, self._next + len(points))
        self._next = rows.stop % LENGTH
        self.lengths[rows] = np.sqrt(squared_lengths(points))
        self.headings[rows] = headings = points / np.maximum(self.lengths[rows, None], np.float32(1e-20))
        self.cosines[:, rows] = self.headings @ headings.T
        self.cosines[rows] = self.cosines[:, rows].T
        self.leans[rows] = (self.census.means @ headings.T).T
        self.familiarity[rows] = (self.leans[rows] / self.census.lengths).max(axis=1)  # with the nearest known kind
        self.moved[rows] = moved
        self.floors[rows] = UNEVEN * moved / np.maximum(self.lengths[rows], np.float32(1e-20))
        for row, (member, conversation) in enumerate(zip(members, conversations, strict=True), rows.start):
            self.members[row], self.serials[row], self.conversations[row] = member, member.serial, conversation
            self.weights[row] = 1 / np.count_nonzero(self.conversations == conversation) if conversation else 1
        self.free[rows] = False  # until each has been counted
        return rows

    def others(self, row: int) -> NDArray[np.bool_]:
        """Marks the free rows of other conversations."""
        conversation = self.conversations[row]
        return self.free & (self.conversations != conversation if conversation else self.serials != self.serials[row])
