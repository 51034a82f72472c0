"""Which requests are sampled, and which of those are followed to their ends: budgets of requests, tokens and time."""

from __future__ import annotations

import math
import random

MEMORY = 5.0  # seconds over which the arrival rate is averaged, and over which the budget may be saved up
HEADROOM = 0.9  # aiming below the budget keeps the hard cap, which favours early arrivals, from deciding
SAVED_UP = 10.0  # seconds of the budget of tokens
TIME_SAVED_UP = 30.0  # seconds of the budget of time that may be spent in advance, and as many again while holding back
TIMED = 0.9  # of that budget. The rest is left for what no clock sees, such as the calls into the tap
LEAST_ALLOWANCE = 0.01  # so that the monitor is never left blind


class RateBudget:
    def __init__(self, per_second: float, seed: int | None = None, burst: float = math.inf) -> None:
        self._per_second = per_second
        self._capacity = max(2.0, min(per_second * MEMORY, burst))
        self._credit = self._capacity
        self._arrivals = 0.0
        self._time: float | None = None
        self._random = random.Random(seed)  # its own: vLLM seeds and uses the global one

    def choose(self, arrivals: int, now: float, allowance: float = 1.0) -> list[int]:
        """Which of these simultaneous arrivals to sample. An allowance below 1 lowers each one's chance."""
        elapsed = 0.0 if self._time is None else now - self._time
        self._time = now
        self._credit = min(self._capacity, self._credit + elapsed * self._per_second)
        self._arrivals = self._arrivals * math.exp(-elapsed / MEMORY) + arrivals
        chance = allowance * min(HEADROOM * self._per_second * MEMORY / max(self._arrivals, 1.0), 1.0)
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
        self._random = random.Random()

    def reserve(self, most: int, now: float, allowance: float = 1.0) -> float | None:
        """Sets aside tokens for an answer that may need up to `most`. Returns how many, or None if it is refused."""
        elapsed, self._time = 0.0 if self._time is None else now - self._time, now
        self._credit = min(self._capacity, self._credit + elapsed * self._per_second)
        if self._credit <= 0 or self._random.random() >= allowance**2:
            return None
        self._credit -= (reserved := min(self._usual, most))
        return reserved

    def settle(self, reserved: float, used: int) -> None:
        self._credit += reserved - used
        self._usual += (used - self._usual) / 32


class TimeBudget:
    """Keeps the tap's time in the engine's thread to a share of the time that passes.

    The sender's time is not charged. It delays only steps that wait for the host, which are short, so that the budget
    holds back there anyway; and the sender's work falls with the samples.

    The `allowance` is the chance that a request is still sampled. Its square is the chance that the answer is then
    followed, which costs far more steps. It is 1 until half of the saved-up time is spent, and falls with the rest, so
    it settles where the tap spends its share. The background thread updates it, and the engine's reads it.
    """

    def __init__(self, share: float) -> None:
        self.allowance = 1.0
        self._share = TIMED * share
        self._reserve = share * TIME_SAVED_UP
        self._credit = 2 * self._reserve
        self._last: tuple[float, float] | None = None

    def update(self, spent: float, now: float) -> None:
        """Takes the seconds that the tap has used since it started."""
        (spent_before, before), self._last = self._last or (0.0, now), (spent, now)
        credit = self._credit + self._share * (now - before) - (spent - spent_before)
        self._credit = min(max(credit, 0.0), 2 * self._reserve)
        self.allowance = min(max(self._credit / self._reserve, LEAST_ALLOWANCE), 1.0)
