"""Which requests are sampled, and which of those are followed to their ends, each under a budget for every second."""

from __future__ import annotations

import math
import random

MEMORY = 5.0  # seconds over which the arrival rate is averaged, and over which the budget may be saved up
HEADROOM = 0.9  # aiming below the budget keeps the hard cap, which favours early arrivals, from deciding
SAVED_UP = 10.0  # seconds of the budget of tokens


class RateBudget:
    def __init__(self, per_second: float, seed: int | None = None) -> None:
        self._per_second = per_second
        self._capacity = max(2.0, per_second * MEMORY)
        self._credit = self._capacity
        self._arrivals = 0.0
        self._time: float | None = None
        self._random = random.Random(seed)  # its own: vLLM seeds and uses the global one

    def choose(self, arrivals: int, now: float) -> list[int]:
        """Which of these simultaneous arrivals to sample."""
        elapsed = 0.0 if self._time is None else now - self._time
        self._time = now
        self._credit = min(self._capacity, self._credit + elapsed * self._per_second)
        self._arrivals = self._arrivals * math.exp(-elapsed / MEMORY) + arrivals
        chance = HEADROOM * self._per_second * MEMORY / max(self._arrivals, 1.0)
        chosen = [index for index in range(arrivals) if self._random.random() < chance]
        if len(chosen) > self._credit:
            chosen = self._random.sample(chosen, int(self._credit))
        self._credit -= len(chosen)
        return chosen


class TokenBudget:
    """Decides which requests are followed to their ends, so that on average it takes so many tokens a second.

    The choice cannot depend on how long an answer turns out, or the long ones would seem rarer than they are. So the
    usual length is set aside at the start, and the difference is settled at the end.
    """

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._capacity = self._credit = per_second * SAVED_UP
        self._usual = 256.0
        self._time: float | None = None

    def reserve(self, most: int, now: float) -> float | None:
        """Sets aside tokens for an answer that may need up to `most`. Returns how many, or None if it is refused."""
        elapsed, self._time = 0.0 if self._time is None else now - self._time, now
        self._credit = min(self._capacity, self._credit + elapsed * self._per_second)
        if self._credit <= 0:
            return None
        self._credit -= (reserved := min(self._usual, most))
        return reserved

    def settle(self, reserved: float, used: int) -> None:
        self._credit += reserved - used
        self._usual += (used - self._usual) / 32
