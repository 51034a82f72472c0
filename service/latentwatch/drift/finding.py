"""A finding: it begins as a notice, becomes an alert by persisting, and ends when the evidence has stayed away."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

SLICES = 5  # an alert needs fresh evidence in this many more slices of `alert_after` than lack it
SLICE_REQUESTS = 48  # a slice also lasts this long, so that on thin traffic one burst cannot fill them all
GRACE = 2  # slices without evidence that end a new notice


class Kind(StrEnum):
    TRAFFIC = "traffic"
    PROFILE = "profile"
    MIX = "mix"
    FLOOD = "flood"
    MODEL = "model"
    POD = "pod"
    DEEP = "deep"

    @property
    def may_alert(self) -> bool:
        """The others follow a healthy change of mix too."""
        return self not in (Kind.MIX, Kind.DEEP)


class Level(IntEnum):
    QUIET = 0
    NOTICE = 1
    ALERT = 2


@dataclass(frozen=True)
class Movement:
    signal: str
    layer: str
    direction: str  # up, down or changed
    detail: str


@dataclass(frozen=True)
class Explanation:
    summary: str
    onset: float
    share: float | None = None  # of the distinct requests since the onset
    moved: list[Movement] = field(default_factory=list)
    pods: dict[str, float] = field(default_factory=dict)  # each one's share of the offenders
    request_ids: list[str] = field(default_factory=list)


class Change(NamedTuple):
    place: int  # of the request that caused it, in the chunk
    time: float
    kind: Kind
    level: Level
    explanation: Explanation | None


class Finding:
    def __init__(self, kind: Kind, alert_after: float, slice_steps: int = SLICE_REQUESTS) -> None:
        self.kind = kind
        self.level = Level.QUIET
        self.may_alert = kind.may_alert
        self.since = 0.0
        self.explanation: Explanation | None = None
        self.stale = False  # the explanation is due to be made again
        self._alert_after = alert_after
        self._slice_steps = slice_steps
        self._heat = 0
        self._slice = (0.0, 0, 0.0)  # start, steps, evidence

    def step(self, time: float, score: float, evidence: float) -> bool:
        """True if the level changed. A score of 1 begins a finding; a slice bears it out if its evidence averages 1."""
        if self.level == Level.QUIET:
            if score >= 1:
                self.set(Level.NOTICE, time)
            return score >= 1
        start, steps, total = self._slice = (self._slice[0], self._slice[1] + 1, self._slice[2] + evidence)
        if steps < self._slice_steps or time - start < self._alert_after / SLICES:
            return False
        self._slice = (time, 0, 0.0)
        self.stale = total >= steps
        self._heat = min(self._heat + 1, GRACE + SLICES) if total >= steps else max(self._heat - 1, 0)
        if self._heat == 0 and score < 1:
            return self.set(Level.QUIET, time)
        persisted = self._heat == GRACE + SLICES and time - self.since >= self._alert_after
        return persisted and self.may_alert and self.set(Level.ALERT, time)

    def set(self, level: Level, time: float) -> bool:
        """True if that is a change."""
        if level == self.level:
            return False
        if self.level == Level.QUIET:
            self.since, self._heat, self._slice = time, GRACE, (time, 0, 0.0)
        if level == Level.QUIET:
            self.explanation = None
        self.level, self.stale = level, level != Level.QUIET
        return True

    def restore(self, level: Level, since: float, explanation: Explanation) -> None:
        """After a restart, with time for the detectors to fill their windows before it can end."""
        self.level, self.since, self.explanation = level, since, explanation
        self._heat = 2 * (GRACE + SLICES) if level == Level.ALERT else GRACE

    def change(self, index: int, time: float) -> Change:
        return Change(index, time, self.kind, self.level, self.explanation)
