"""Keeps one stream's incidents. Every opening, change of level and end goes through here."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from latentwatch.baseline.decisions import Pattern
from latentwatch.incidents.escalation import Escalation, Pace
from latentwatch.incidents.incident import (
    BROKEN_SERVING,
    UNKNOWN,
    Change,
    EndReason,
    Explanation,
    Incident,
    Kind,
    Level,
    Milestone,
    Moment,
)
from latentwatch.observation import Stream
from latentwatch.util.clock import Clock

MAX_ENDED = 8  # incidents whose patterns are kept after their end, so that they can still be accepted or rejected
MAX_MILESTONES = 16
MAX_SHARES = 32  # points in an incident's share over time
Explain = Callable[[], Explanation | None]  # None leaves the explanation as it is


@dataclass(eq=False)
class Entry:
    """An incident, with the pattern that recognises it."""

    incident: Incident
    pattern: Pattern
    subject: str = ""  # what its detector knows it by, since an operator may change its label
    own_label: str = ""  # while its label points to a cause
    outlasted_cause: bool = False  # it went on after serving was mended, and so has one of its own

    def __post_init__(self) -> None:
        self.escalation: Escalation | None = None  # after a restart, until its first step
        self.stepped: float | None = None  # when it last had evidence for or against it
        self.whole = False  # it takes in most of an app's requests, as a change of the model would

    @property
    def is_open(self) -> bool:
        return self.incident.level != "quiet"


class Ledger:
    def __init__(self, stream: Stream, clock: Clock, alert_after: float, saved: list[Entry] | None = None) -> None:
        self.open = [entry for entry in saved or [] if entry.is_open]
        self.ended = [entry for entry in saved or [] if not entry.is_open]
        self._stream = stream
        self._clock = clock
        self._alert_after = alert_after
        self._changes: list[Change] = []

    def of(self, kind: Kind, app: str | None = None) -> list[Entry]:
        return [entry for entry in self.open if entry.incident.kind == kind and app in (None, entry.incident.app)]

    def find(self, incident_id: str) -> Entry | None:
        return next((entry for entry in (*self.open, *self.ended) if entry.incident.id == incident_id), None)

    def begin(self, kind: Kind, app: str, at: Moment, explanation: Explanation, label: str = UNKNOWN) -> Entry:
        date = self._clock.date(at.time)
        seed = (self._stream, kind, app, date, [entry.incident.id for entry in (*self.open, *self.ended)])
        identity = hashlib.sha256(ascii(seed).encode()).hexdigest()[:8]  # so that a replay gives the same ids again
        entry = Entry(Incident(identity, self._stream, kind, app, label, "notice", date, explanation), Pattern())
        entry.escalation, entry.stepped = Escalation(Level.NOTICE, at.time, self._alert_after), at.time
        self.open.append(entry)
        self.explain(entry, explanation)
        self._announce(entry, at, "notice")
        return entry

    def step(
        self,
        entry: Entry,
        pace: Pace,
        at: Moment,
        evidence: float,
        explain: Explain,
        *,
        steps: float = 1.0,
        holding: bool = False,
        may_alert: bool = True,
    ) -> None:
        """Adds evidence for or against an open incident, and explains it afresh at the end of each slice."""
        incident, entry.stepped = entry.incident, at.time
        if entry.escalation is None:
            opened = at.time - max(self._clock.date(at.time) - incident.since, 0.0)
            entry.escalation = Escalation(Level[incident.level.upper()], opened, self._alert_after, restored=True)
        waits = self._awaits_cause(entry, at)
        may_alert = may_alert and incident.kind.may_alert and not waits
        if not entry.escalation.step(pace, at.time, evidence, steps, holding, may_alert):
            return
        if entry.escalation.level == Level.QUIET:
            self.end(entry, EndReason.RECOVERED, at)
            return
        if incident.caused_by and not waits and entry.escalation.is_persistent:
            self._release(entry)
        self.explain(entry, explain())
        if entry.escalation.level == Level.ALERT and incident.level != "alert":
            self._announce(entry, at, "alert", level="alert", peak_level="alert")

    def explain(self, entry: Entry, explanation: Explanation | None) -> None:
        if explanation:
            if cause := entry.incident.caused_by:
                explanation = replace(explanation, summary=_pointer(cause, self.find(cause)))
            peak = _peak_share(entry.incident, explanation)
            date = self._clock.date(self._clock.now if entry.stepped is None else entry.stepped)
            shares = _with_share(entry.incident.shares, date, explanation.share)
            entry.incident = replace(entry.incident, explanation=explanation, peak_share=peak, shares=shares)

    def label(self, entry: Entry, label: str) -> None:
        """Labels an incident afresh. An alert keeps its label, since Alertmanager would take another for a new one."""
        if entry.incident.level != "alert" and not entry.incident.rejected:
            entry.own_label = label
            entry.incident = replace(entry.incident, label=BROKEN_SERVING if entry.incident.caused_by else label)

    def attribute(self, entry: Entry, cause: Entry) -> None:
        """Points an incident to the `model` incident that explains it. That one pages, and this one does not."""
        entry.incident = replace(entry.incident, caused_by=cause.incident.id)
        self.label(entry, entry.incident.label)
        self.explain(entry, entry.incident.explanation)
        self.note(entry, BROKEN_SERVING)
        self._changes = [  # a notice that is yet to be told
            change._replace(incident=entry.incident)
            if (change.incident.id, change.incident.level) == (entry.incident.id, entry.incident.level)
            else change
            for change in self._changes
        ]

    def end(self, entry: Entry, reason: EndReason, at: Moment | None = None) -> None:
        at = at or Moment(0, self._clock.now)
        self.open.remove(entry)
        self.ended = [*self.ended, entry][-MAX_ENDED:]
        ended = max(self._clock.date(at.time), entry.incident.since)
        self._announce(entry, at, reason, level="quiet", ended=ended, end_reason=str(reason))

    def end_all(self, reason: EndReason, which: Callable[[Entry], object] = lambda entry: True) -> None:
        for entry in list(filter(which, self.open)):
            self.end(entry, reason)

    def note(self, entry: Entry, what: str, **changes: Any) -> None:
        """Adds a milestone that is no change of level."""
        self._record(entry, self._clock.date(self._clock.now), what, changes)

    def take_changes(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes

    def _awaits_cause(self, entry: Entry, at: Moment) -> bool:
        """Tells whether its cause is open, or ended so lately that its evidence may still be of that time."""
        cause = self.find(entry.incident.caused_by) if entry.incident.caused_by else None
        ended = cause.incident.ended if cause else -math.inf
        return ended is None or self._clock.date(at.time) - ended < self._alert_after

    def _release(self, entry: Entry) -> None:
        """Gives an incident back its own label if serving was mended. A change that was accepted stays its cause."""
        cause = self.find(entry.incident.caused_by)
        if not cause or cause.incident.end_reason == EndReason.RECOVERED:
            entry.incident, entry.outlasted_cause = replace(entry.incident, caused_by=""), True
            self.label(entry, entry.own_label)

    def _announce(self, entry: Entry, at: Moment, what: str, **changes: Any) -> None:
        date = self._clock.date(at.time)
        self._record(entry, date, what, changes)
        self._changes.append(Change(at.place, date, entry.incident))

    def _record(self, entry: Entry, date: float, what: str, changes: dict[str, Any]) -> None:
        history = (*entry.incident.history, Milestone(date, str(what), entry.incident.explanation.share))
        entry.incident = replace(entry.incident, history=history[-MAX_MILESTONES:], **changes)


def _pointer(identity: str, cause: Entry | None) -> str:
    label = f" ({cause.incident.label})" if cause and cause.incident.label != UNKNOWN else ""
    return f"It began when serving changed, so the requests may be as usual. See the model incident {identity}{label}."


def _with_share(
    shares: tuple[tuple[float, float], ...], date: float, share: float | None
) -> tuple[tuple[float, float], ...]:
    """Adds a point, and beyond MAX_SHARES drops the one whose neighbours are closest in time."""
    if share is None:
        return shares
    points = [*(point for point in shares if point[0] < date), (date, share)]
    if len(points) > MAX_SHARES:
        del points[min(range(1, MAX_SHARES), key=lambda place: points[place + 1][0] - points[place - 1][0])]
    return tuple(points)


def _peak_share(incident: Incident, latest: Explanation) -> float | None:
    """Returns the highest share so far. A rough one, as at a first notice, stands in only until the next."""
    peak, before = incident.peak_share, incident.explanation
    if latest.share is None:
        return peak
    if peak is None or (peak == before.share and _is_rough(before)):
        return latest.share
    return peak if _is_rough(latest) else max(peak, latest.share)


def _is_rough(explanation: Explanation) -> bool:
    low, high = explanation.share_interval or (0.0, 0.0)
    return high - low > (explanation.share or 0.0)
