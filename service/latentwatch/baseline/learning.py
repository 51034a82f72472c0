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
        self._run_starts: list[float] = []

    def wants(self, position: float) -> bool:
        """Whether to keep the distinct request at this point."""
        if self.complete or (self.kept % RUN == 0 and self.kept and position < self._next_run()):
            return False
        self.keep(position)
        return True

    def keep(self, position: float) -> None:
        if self.kept % RUN == 0:
            self._run_starts.append(position)
        self.kept += 1

    def _next_run(self) -> float:
        runs, done = -(-self._requests // RUN), len(self._run_starts)
        at_once = 2 if runs >= 10 else 1  # two are enough for a provisional baseline
        gap = self._length / max(runs - at_once, 1) * (done >= at_once)
        # Runs that are overdue do not catch up: traffic that begins a day after a smoke test still gets its day.
        return max(self._run_starts[0] + (done + 1 - at_once) * gap, self._run_starts[-1] + 0.95 * gap)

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
