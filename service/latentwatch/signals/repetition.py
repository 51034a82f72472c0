"""Measures how much of the latest traffic is repetition."""

from __future__ import annotations

from collections import Counter, deque

from latentwatch.observation import Observation
from latentwatch.signals.repeats import DedupResult

WINDOW = 256  # requests; a longer one is steadier, and slower to see a flood
RETRIES = 10  # repeats of one request or conversation that a client's retries can explain


class RepeatCounter:
    """Counts two things in the window: copies of the most repeated request, and *recurrent* repeats of any.

    A repeat is recurrent once its request, or its conversation, has been dropped more than RETRIES times without a
    pause of a whole window. That takes in prompts which rotate, grow, or differ only at their end.
    """

    def __init__(self) -> None:
        self.top = -1  # the original with the most copies in the window
        self.recurrent = 0
        self._window: deque[tuple[int, float, int, bool]] = deque()
        self._copies: Counter[int] = Counter()
        self._runs: dict[int, tuple[int, int]] = {}  # for each source of repeats: how many, and the latest's number
        self._count = 0

    def add(self, observation: Observation, result: DedupResult, time: float) -> bool:
        """Counts a request, and tells whether it is a recurrent repeat."""
        self._count += 1
        original, source, recurrent = result.original, observation.conversation or -1 - result.original, False
        if not result.distinct:
            repeats = self._runs.get(source, (0, 0))[0] + 1
            self._runs[source], recurrent = (repeats, self._count), repeats > RETRIES
        self._window.append((original, time, source, recurrent))
        self._copies[original] += 1
        self.recurrent += recurrent
        if len(self._window) > WINDOW:
            self._drop_oldest()
        if self._copies[original] > self.copies:
            self.top = original
        return recurrent

    @property
    def copies(self) -> int:
        return self._copies.get(self.top, 0)

    @property
    def span(self) -> float:
        """The window's length in seconds, and at least 1."""
        return max(self._window[-1][1] - self._window[0][1], 1.0) if self._window else 1.0

    @property
    def share(self) -> float:
        return self.copies / WINDOW

    @property
    def per_second(self) -> float:
        return self.copies / self.span

    def _drop_oldest(self) -> None:
        original, _, source, recurrent = self._window.popleft()
        self.recurrent -= recurrent
        self._copies[original] -= 1
        if not self._copies[original]:
            del self._copies[original]
        if self._runs.get(source, (0, 0))[1] == self._count - WINDOW:
            del self._runs[source]
