"""Which requests go into a baseline."""

from __future__ import annotations

from latentwatch.baseline.fingerprint import Repetition
from latentwatch.observation import EMBEDDED_SOURCE, Observation
from latentwatch.signals.repetition import RepeatCounter

RUN = 100  # consecutive requests are kept together, since thresholds come from the traffic's own order
REGULAR_SHARE = 0.05  # above this a repeated request is a fixture, such as a health check, and not a retry


class Lesson:
    """Takes `requests` distinct requests in runs, spread evenly over `length`: seconds, or requests of a recording."""

    def __init__(self, requests: int, length: float) -> None:
        self.kept = 0
        self.repetition = Repetition()
        self._requests = requests
        self._length = length
        self._start: float | None = None

    def wants(self, position: float) -> bool:
        """Whether to keep the distinct request at this point."""
        if self._start is None:
            self._start = position
        runs = -(-self._requests // RUN)
        at_once = 2 if runs >= 10 else 1  # two are enough for a provisional baseline
        due = (self.kept // RUN + 1 - at_once) / max(runs - at_once, 1) * self._length
        if self.complete or (self.kept % RUN == 0 and position - self._start < due):
            return False
        self.kept += 1
        return True

    def resume(self, kept: int, start: float) -> None:
        self.kept, self._start = kept, start

    def see_repeats(self, counter: RepeatCounter, observation: Observation) -> None:
        timed = counter.share >= REGULAR_SHARE and observation.source != EMBEDDED_SOURCE  # its clock is not traffic's
        self.repetition = Repetition(
            max(self.repetition.share, counter.share),
            max(self.repetition.per_second, counter.per_second if timed else 0.0),
        )

    @property
    def complete(self) -> bool:
        return self.kept >= self._requests

    @property
    def progress(self) -> float:
        return min(1.0, self.kept / self._requests)
