"""The tap's account of itself, and the breaker that takes it out of the step when it keeps failing."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable

from latentwatch.tap import logger
from latentwatch.tap.step import TappedRequest

BREAKER_FAULTS = 5
BREAKER_SECONDS = 60.0  # that many faults within this time rest the tap for as long again


class Health:
    def __init__(self) -> None:
        self.requests = 0
        self.sampled = 0
        self.faults = 0
        self.step_seconds = 0.0
        self._mode = ("full", "")
        self._dropped: Counter[str] = Counter()
        self._recent_faults: deque[float] = deque(maxlen=BREAKER_FAULTS)
        self._resting_until = 0.0
        self._lock = threading.Lock()

    @property
    def active(self) -> bool:
        return self._mode[0] != "off" and time.monotonic() >= self._resting_until

    @property
    def mode(self) -> tuple[str, str]:
        """`full`, `degraded` or `off`, and the reason."""
        return ("off", "faults") if time.monotonic() < self._resting_until else self._mode

    @property
    def dropped(self) -> dict[str, int]:
        with self._lock:
            return dict(self._dropped)

    def degrade(self, reason: str, explanation: str) -> None:
        logger.warning("latentwatch: the tap is degraded (%s): %s", reason, explanation)
        if self._mode[0] != "off":
            self._mode = ("degraded", reason)

    def turn_off(self, reason: str, explanation: str) -> None:
        logger.warning("latentwatch: the tap is off (%s): %s", reason, explanation)
        self._mode = ("off", reason)

    def drop(self, cause: str, count: int = 1) -> None:
        if count:
            with self._lock:
                self._dropped[cause] += count

    def lose(self, requests: Iterable[TappedRequest], cause: str) -> None:
        for request in requests:
            if not request.closed:
                request.closed = True
                self.drop("answer_lost" if request.observed else cause)

    def fault(self, stage: str, error: Exception) -> None:
        now = time.monotonic()
        with self._lock:
            self.faults += 1
            if now < self._resting_until:
                return
            self._recent_faults.append(now)
            tripped = len(self._recent_faults) == BREAKER_FAULTS and now - self._recent_faults[0] < BREAKER_SECONDS
            if tripped:
                self._resting_until = now + BREAKER_SECONDS
        rest = f" It rests for {BREAKER_SECONDS:.0f} s." if tripped else ""
        logger.warning("latentwatch: the tap failed in %s (%.200r); serving goes on.%s", stage, error, rest)
