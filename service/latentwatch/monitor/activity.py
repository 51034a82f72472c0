"""Keeps count of what one stream has sent and of what has gone wrong in it, in steady time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

from latentwatch.observation import Stream

log = structlog.get_logger()

SETTLED_AFTER = 60.0  # seconds of nothing but another layout, after which that is the stream's real one
LOG_EVERY = 60.0  # seconds, for a fault that keeps coming


@dataclass
class Activity:
    stream: Stream
    requests: int = 0
    repeats: int = 0
    faults: int = 0
    last_seen: float | None = None  # a usable request
    heard: float | None = None  # anything, usable or not
    first_fit: float = math.inf  # a sample with the stream's layout
    last_fit: float = -math.inf
    misfit: str = ""  # why the latest samples do not fit the layout
    fault: str = ""
    fault_time: float = -math.inf
    _first_misfit: float = math.inf
    _logged: float = -math.inf

    @property
    def has_served(self) -> bool:
        return self.first_fit < math.inf

    def note_fit(self, time: float) -> None:
        self.heard = self.last_fit = time
        self.first_fit = min(self.first_fit, time)
        self.misfit, self._first_misfit = "", math.inf

    def note_misfit(self, difference: str, time: float) -> bool:
        """Notes a sample with another layout, and tells whether that has lasted long enough to be the real one."""
        self.heard, self._first_misfit = time, min(self._first_misfit, time)
        self.misfit = difference if time - self.last_fit > SETTLED_AFTER else ""
        return time - self._first_misfit > SETTLED_AFTER

    def note_requests(self, count: int, distinct: int, time: float) -> None:
        self.requests += count
        self.repeats += count - distinct
        self.last_seen = time

    def note_fault(self, fault: str, time: float) -> None:
        self.faults += 1
        self.fault, self.fault_time = fault, time

    @contextmanager
    def isolated(self, time: float) -> Iterator[None]:
        """Keeps an exception in this stream from the others. The stream's reading shows it."""
        try:
            yield
        except Exception as error:
            fault = f"This stream's monitor failed with {type(error).__name__}."
            if fault != self.fault or time - self._logged >= LOG_EVERY:
                self._logged = time
                log.exception("stream_failed", model=self.stream.model, adapter=self.stream.adapter)
            self.note_fault(fault, time)
