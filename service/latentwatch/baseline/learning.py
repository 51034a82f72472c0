"""Chooses the requests that go into a baseline, and measures how repetitive their traffic usually is."""

from __future__ import annotations

from dataclasses import astuple, dataclass, field

import numpy as np

from latentwatch.baseline.reference import Repetition
from latentwatch.observation import EMBEDDED_SOURCE, Observation
from latentwatch.signals.repeats import DedupResult
from latentwatch.signals.repetition import RepeatCounter

RUN = 100  # consecutive requests are kept together: longer runs show more of real bursts, shorter ones more of the day
STRETCH = 25  # distinct requests over which repetition is measured once
MAX_STRETCHES = 128


class BaselineSampler:
    """Takes `requests` distinct requests in runs, spread evenly over `length`: seconds, or requests of a recording."""

    def __init__(self, requests: int, length: float) -> None:
        self.kept = 0
        self.requests = requests
        self._length = length
        self._run_starts: list[float] = []

    def wants(self, position: float) -> bool:
        """Decides whether to keep the distinct request at this position."""
        if self._run_starts and (back := self._run_starts[-1] - position) > 0:  # a restart found the clock set back
            self._run_starts = [start - back for start in self._run_starts]
        if self.complete or (self.kept % RUN == 0 and self.kept and position < self._next_run()):
            return False
        self.keep(position)
        return True

    def keep(self, position: float) -> None:
        if self.kept % RUN == 0:
            self._run_starts.append(position)
        self.kept += 1

    def _next_run(self) -> float:
        runs, done = -(-self.requests // RUN), len(self._run_starts)
        at_once = 2 if runs >= 10 else 1  # two are enough for a provisional baseline
        gap = self._length / max(runs - at_once, 1) * (done >= at_once)
        # Runs that are overdue do not catch up: traffic that begins a day after a smoke test still gets its day.
        return max(self._run_starts[0] + (done + 1 - at_once) * gap, self._run_starts[-1] + 0.95 * gap)

    @property
    def complete(self) -> bool:
        return self.kept >= self.requests

    @property
    def progress(self) -> float:
        return min(1.0, self.kept / self.requests)


@dataclass
class RepetitionSurvey:
    """Measures repetition once for each STRETCH distinct requests, and takes the median.

    A burst of retries, or an hour of nothing but probes, holds few distinct requests. However large, it is one stretch.
    """

    stretches: list[Repetition] = field(default_factory=list)
    stride: int = 1  # stretches for each one that is kept, so that a long survey stays small and even

    def __post_init__(self) -> None:
        self._counter = RepeatCounter()
        self._closed = 0
        self._start: float | None = None
        self._requests = self._distinct = self._copies = self._recurrent = 0

    def add(self, observation: Observation, result: DedupResult, time: float) -> None:
        self._start = time if self._start is None else self._start
        self._recurrent += self._counter.add(observation, result, time)
        self._copies += not result.distinct and result.original == self._counter.top
        self._requests += 1
        self._distinct += result.distinct
        if self._distinct == STRETCH:
            # The embedded engine's clock is not that of any traffic.
            self._close(np.inf if observation.source == EMBEDDED_SOURCE else max(time - self._start, 0.1))

    def usual(self) -> Repetition:
        rows = [astuple(stretch) for stretch in self.stretches] or [(0.0,) * 4]
        return Repetition(*np.median(rows, axis=0).tolist())

    def _close(self, seconds: float) -> None:
        self._closed += 1
        if self._closed % self.stride == 0:
            copies, recurrent, requests = self._copies, self._recurrent, self._requests
            self.stretches.append(
                Repetition(copies / requests, copies / seconds, recurrent / requests, recurrent / seconds)
            )
        if len(self.stretches) == MAX_STRETCHES:
            self.stretches, self.stride = self.stretches[::2], 2 * self.stride
        self._start = None
        self._requests = self._distinct = self._copies = self._recurrent = 0
