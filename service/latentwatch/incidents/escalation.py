"""Takes an incident from notice to alert to its end. Every kind of detector goes through this one rule.

An incident's time is cut into slices. A slice with enough evidence raises its persistence by one, and a slice without
lowers it by one. It starts at GRACE, alerts on reaching GRACE + SLICES, and ends at 0. So at the defaults an alert
takes five more minutes with evidence than without, and one burst cannot raise it, however large.
"""

from __future__ import annotations

from dataclasses import astuple, dataclass

from latentwatch.incidents.incident import Level

SLICES = 5  # in `alert_after`; more make a chance alert rarer, and need more requests
GRACE = 2  # slices without evidence that end a new notice; more keep a false one open for longer
SLICE_REQUESTS = 48  # the least in a slice, so that on thin traffic one burst cannot fill them all
FULL = GRACE + SLICES


@dataclass(frozen=True)
class Pace:
    """How a detector's evidence comes."""

    steps: float = SLICE_REQUESTS  # the fewest in a slice
    conclusive: bool = False  # each step is a verdict by itself, as a round of canaries is, and needs no slices


@dataclass(frozen=True)
class Progress:
    """How far an escalation has come. It is stored with its incident."""

    persistence: int = GRACE
    steps: float = 0.0  # in the present slice
    evidence: float = 0.0


class Escalation:
    def __init__(self, level: Level, opened: float, alert_after: float, progress: Progress | None = None) -> None:
        self.level = level
        self._opened = self._slice_start = opened
        self._alert_after = alert_after
        self._persistence, self._steps, self._evidence = astuple(progress or Progress())
        self.found = True  # its evidence, in the latest whole slice

    @property
    def progress(self) -> Progress:
        return Progress(self._persistence, self._steps, self._evidence)

    @property
    def is_persistent(self) -> bool:
        """Whether its evidence is at full strength, and not fading."""
        return self._persistence == FULL

    def step(self, pace: Pace, time: float, evidence: float, steps: float, holding: bool, may_alert: bool) -> bool:
        """Adds evidence, and tells whether that completed a slice, after which `level` may be another.

        A slice has enough if its evidence averages 1 a step. `holding` keeps the incident from ending.
        """
        self._steps += steps
        self._evidence += evidence
        if not pace.conclusive and (self._steps < pace.steps or time - self._slice_start < self._alert_after / SLICES):
            return False
        gain = FULL if pace.conclusive else 1
        self.found = self._evidence >= self._steps
        if self.found:
            self._persistence = min(self._persistence + gain, FULL)
        else:
            self._persistence = 0 if pace.conclusive else max(self._persistence - 1, 0)
        self._slice_start, self._steps, self._evidence = time, 0.0, 0.0
        if self._persistence == 0 and not holding:
            self.level = Level.QUIET
        elif self._persistence == FULL and may_alert and time - self._opened >= self._alert_after:
            self.level = Level.ALERT
        return True
