"""How often the most repeated request comes."""

from __future__ import annotations

from collections import Counter, deque

WINDOW = 256  # requests


class RepeatCounter:
    def __init__(self) -> None:
        self.top = -1  # the original with the most copies in the window
        self._window: deque[tuple[int, float]] = deque()
        self._copies: Counter[int] = Counter()

    def add(self, original: int, time: float) -> None:
        self._window.append((original, time))
        self._copies[original] += 1
        if len(self._window) > WINDOW:
            oldest, _ = self._window.popleft()
            self._copies[oldest] -= 1
            if not self._copies[oldest]:
                del self._copies[oldest]
        if self._copies[original] > self.copies:
            self.top = original

    @property
    def copies(self) -> int:
        return self._copies.get(self.top, 0)

    @property
    def share(self) -> float:
        return self.copies / WINDOW

    @property
    def per_second(self) -> float:
        return self.copies / max(self._window[-1][1] - self._window[0][1], 1.0) if self._window else 0.0
