"""Waits that double with each failure in a row. The supervisor uses them too, so only the standard library is here."""

from __future__ import annotations


class Backoff:
    def __init__(self, first: float, longest: float) -> None:
        self.failures = 0  # in a row
        self._first = self._wait = min(first, longest)
        self._longest = longest

    def fail(self) -> float:
        """Counts a failure, and returns the seconds to wait before the next attempt."""
        self.failures += 1
        wait, self._wait = self._wait, min(2 * self._wait, self._longest)
        return wait

    def reset(self) -> None:
        self.failures, self._wait = 0, self._first
