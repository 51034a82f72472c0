"""The tracker: the only writer of a stream's incidents, from their notice to their end. It knows no statistic."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from latentwatch.baseline.decisions import Decisions
from latentwatch.incidents.attribution import explains, pointer
from latentwatch.incidents.escalation import Escalation
from latentwatch.incidents.findings import Cause, Ended, Evidence, Finding, Sighting, Update
from latentwatch.incidents.incident import (
    BROKEN_SERVING,
    Caller,
    Change,
    EndReason,
    Explanation,
    Incident,
    Kind,
    Level,
    Subject,
)
from latentwatch.incidents.policies import policy
from latentwatch.incidents.tracked import Tracked, decided, ended, is_rough, marked, sampled
from latentwatch.observation import Stream
from latentwatch.util.clock import Clock, Moment

MAX_ENDED = 8  # incidents whose patterns are kept after their end, so that they can still be accepted or rejected
NOT_FOUND = "The last check did not find it."


@dataclass(eq=False)
class _Open:
    """An open incident, and what is not stored of it."""

    tracked: Tracked
    escalation: Escalation | None = None  # after a restart, from its first evidence on
    heard: float | None = None  # when it last had evidence for or against it
    checked: float | None = None  # the date at which a slice ended in this batch
    is_described: bool = False  # since its last check
    has_rough_peak: bool = False

    @property
    def incident(self) -> Incident:
        return self.tracked.incident

    def change(self, **changes: Any) -> None:
        self.tracked = replace(self.tracked, **changes)


class Tracker:
    def __init__(self, stream: Stream, clock: Clock, alert_after: float, stored: Iterable[Tracked] = ()) -> None:
        stored = list(stored)
        self.ended = [one for one in stored if not one.is_open]  # the latest few
        self._open = {one.subject: _Open(one) for one in stored if one.is_open}
        self._stream = stream
        self._clock = clock
        self._alert_after = alert_after
        self._changes: list[Change] = []
        self._names: Mapping[str, str] = {}

    @property
    def open(self) -> Mapping[Subject, Tracked]:
        """The open incidents as they are now. Later changes do not show in it."""
        return {subject: one.tracked for subject, one in self._open.items()}

    def of(self, kind: Kind) -> list[Tracked]:
        return [one.tracked for subject, one in self._open.items() if subject.kind == kind]

    def find(self, incident_id: str) -> Tracked | None:
        return next((one for one in (*self.open.values(), *self.ended) if one.incident.id == incident_id), None)

    def to_store(self) -> list[Tracked]:
        return self.ended + [
            replace(one.tracked, progress=one.escalation.progress) if one.escalation else one.tracked
            for one in self._open.values()
        ]

    def take_changes(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes

    def apply(self, findings: Iterable[Finding], trusts_baseline: bool = True) -> None:
        """Takes one batch's findings, in their order. A baseline that is not trusted gives only notices."""
        superseded = []
        for finding in findings:
            match finding, self._open.get(finding.subject):
                case Sighting(), None:
                    self._begin(finding)
                case _, None:
                    pass
                case Evidence(), _Open() as one:
                    self._weigh(one, finding, trusts_baseline)
                case Sighting() | Update(), _Open() as one:
                    self._update(one, finding)
                case Cause(), _Open() as one:
                    self._attribute(finding, one.incident)
                case Ended(), _Open() as one:
                    self._end(one, finding.reason, finding.at)
                    superseded.append((one.incident, finding.successor))
        for earlier, successor in superseded:
            if successor in self._open:
                self._link(earlier, self._open[successor])
        for one in self._open.values():
            if one.checked is not None:
                self._close_check(one, one.checked)

    def describe(self, incident_id: str, callers: tuple[Caller, ...], app_share: float | None) -> None:
        """Says who is behind an incident and how much of its app it is, also in its changes that are yet to be told."""

        def described(incident: Incident) -> Incident:
            return replace(incident, callers=callers, app_share=app_share) if incident.id == incident_id else incident

        for one in self._open.values():
            if one.incident.id == incident_id:
                one.change(incident=described(one.incident))
        self.ended = [
            replace(one, incident=described(one.incident)) if one.incident.id == incident_id else one
            for one in self.ended
        ]
        self._changes = [change._replace(incident=described(change.incident)) for change in self._changes]

    def apply_decisions(self, decisions: Decisions) -> None:
        """Ends what is accepted, and marks what is rejected or undone."""
        self._names = decisions.names
        for one in list(self._open.values()):
            if decisions.is_accepted(one.incident.lineage):
                self._end(one, EndReason.ACCEPTED)
            else:
                one.change(incident=decided(one.incident, decisions.about(one.incident.lineage)))
        self.ended = [
            replace(one, incident=decided(one.incident, decisions.about(one.incident.lineage))) for one in self.ended
        ]

    def end(self, reason: EndReason, which: Callable[[Tracked], object] = lambda tracked: True) -> None:
        for one in [one for one in self._open.values() if which(one.tracked)]:
            self._end(one, reason)

    def end_unheard(self, now: float, patience: float) -> None:
        """Ends the incidents of apps that have given no evidence either way for so long."""
        for one in list(self._open.values()):
            one.heard = now if one.heard is None else one.heard
            if one.incident.app and now - one.heard > patience:
                self._end(one, EndReason.APP_GONE)

    def carry_over(self, earlier: Iterable[Tracked]) -> None:
        """Opens a notice for each incident of another revision that a rollout does not end."""
        for old in earlier:
            if (
                policy(old.incident.kind).outlives_rollout
                and not old.incident.caused_by
                and old.subject not in self._open
            ):
                at, explanation = Moment(0, self._clock.now), old.last_found or old.incident.explanation
                sighting = Sighting(old.subject, at, explanation, old.pattern, old.incident.label)
                self._begin(sighting, continues=old.incident.lineage)

    def take_over(self, tracked: Tracked, twin: Tracked | None) -> None:
        """Goes on with another monitor's incident as it stands. Its `twin` is this monitor's for the same change."""
        for subject in {tracked.subject, *([twin.subject] if twin else [])} & self._open.keys():
            replaced = self._open[subject]
            self._end(replaced, EndReason.SUPERSEDED, superseded_by=tracked.incident.id)
            tracked = replace(tracked, incident=replace(tracked.incident, supersedes=replaced.incident.id))
        self._open[tracked.subject] = _Open(tracked)

    def _begin(self, sighting: Sighting, continues: str = "") -> None:
        (kind, app, key), at, explanation, pattern, label = sighting
        date = self._clock.date(at.time)
        twins = [one.incident.id for one in self.ended if one.subject == sighting.subject]
        seed = (self._stream, kind, app, key, date, twins)
        identity = hashlib.sha256(ascii(seed).encode()).hexdigest()[:8]  # so that a replay gives the same ids again
        incident = Incident(identity, self._stream, kind, app, label, "notice", date, explanation, continues=continues)
        incident = marked(sampled(incident, date, was_rough=False), date, "notice")
        tracked = Tracked(incident, key, pattern, has_own_cause=bool(continues))
        escalation = Escalation(Level.NOTICE, at.time, self._alert_after)
        self._open[sighting.subject] = _Open(tracked, escalation, at.time, has_rough_peak=is_rough(explanation))
        self._changes.append(Change(at.place, date, incident))

    def _weigh(self, one: _Open, evidence: Evidence, trusts_baseline: bool) -> None:
        incident, at, rules = one.incident, evidence.at, policy(one.incident.kind)
        one.heard = at.time
        if one.escalation is None:
            opened = at.time - max(self._clock.date(at.time) - incident.since, 0.0)
            one.escalation = Escalation(Level[incident.level.upper()], opened, self._alert_after, one.tracked.progress)
        waits = bool(incident.caused_by) and self._awaits_cause(incident, at)
        has_ground = trusts_baseline or evidence.is_certain or incident.continues or not rules.needs_baseline
        may_alert = bool(evidence.may_alert and rules.may_alert and has_ground and not waits)
        if not one.escalation.step(rules.pace, at.time, evidence.weight, evidence.steps, evidence.holding, may_alert):
            return
        if one.escalation.level == Level.QUIET:
            self._end(one, EndReason.RECOVERED, at)
            return
        one.checked = date = self._clock.date(at.time)
        if incident.caused_by and not waits and one.escalation.is_persistent:
            self._release(one)
        if one.escalation.level == Level.ALERT and incident.level != "alert":
            name = self._names.get(incident.app, incident.app)
            one.change(incident=marked(one.incident, date, "alert", level="alert", peak_level="alert", paged_as=name))
            self._changes.append(Change(at.place, date, one.incident))

    def _update(self, one: _Open, update: Sighting | Update) -> None:
        if update.pattern:
            one.change(pattern=update.pattern)
        if update.label is not None:
            self._label(one, update.label)
        if update.explanation:
            one.is_described = True
            self._explain(one, update.explanation, has_stopped=update.explanation.share == 0)

    def _close_check(self, one: _Open, date: float) -> None:
        """Keeps an explanation from outliving its cause, where the detector has had nothing new to say."""
        before, last_found = one.incident.explanation, one.tracked.last_found
        if one.escalation and not one.is_described:
            if not (one.escalation.found or last_found):
                summary = f"{NOT_FOUND} Until then: {before.summary}"
                self._explain(one, replace(before, summary=summary, share=None, share_interval=None), has_stopped=True)
            elif one.escalation.found and last_found:
                self._explain(one, last_found)
        one.change(incident=sampled(one.incident, date, one.has_rough_peak))
        if one.has_rough_peak and one.incident.explanation.share:
            one.has_rough_peak = is_rough(one.incident.explanation)
        one.checked, one.is_described = None, False
        if one.tracked.is_alert:
            self._retell(one.incident)

    def _explain(self, one: _Open, explanation: Explanation, has_stopped: bool = False) -> None:
        before = one.incident.explanation
        explanation = replace(explanation, onset=before.onset)
        if cause := one.incident.caused_by:
            found = self.find(cause)
            explanation = replace(explanation, summary=pointer(cause, found.incident if found else None))
        last_found = (one.tracked.last_found or before) if has_stopped else None
        one.change(incident=replace(one.incident, explanation=explanation), last_found=last_found)

    def _label(self, one: _Open, label: str) -> None:
        """An alert keeps its label, since Alertmanager would take another for a new one."""
        if not (one.tracked.is_alert or one.incident.rejected):
            shown = BROKEN_SERVING if one.incident.caused_by else label
            one.change(incident=replace(one.incident, label=shown), own_label=label)

    def _attribute(self, cause: Cause, model: Incident) -> None:
        """Points incidents to the `model` incident that explains them. That one pages, and they do not."""
        open_ids = {one.incident.id for one in self._open.values()}
        for one in self._open.values():
            if one.incident.caused_by not in open_ids and explains(cause, model.explanation.onset, one.tracked):
                label = one.tracked.own_label if one.incident.caused_by else one.incident.label
                date = self._clock.date(self._clock.now)
                one.change(incident=marked(one.incident, date, BROKEN_SERVING, caused_by=model.id))
                self._label(one, label)
                self._explain(one, one.incident.explanation)
                self._retell(one.incident)

    def _awaits_cause(self, incident: Incident, at: Moment) -> bool:
        """Tells whether its cause is open, or ended so lately that its evidence may still be of that time."""
        cause = self.find(incident.caused_by)
        over = cause.incident.ended if cause else -math.inf
        return over is None or self._clock.date(at.time) - over < self._alert_after

    def _release(self, one: _Open) -> None:
        """Gives an incident back its own label if serving was mended. A change that was accepted stays its cause."""
        cause = self.find(one.incident.caused_by)
        if not cause or cause.incident.end_reason == EndReason.RECOVERED:
            one.change(incident=replace(one.incident, caused_by=""), has_own_cause=True)
            self._label(one, one.tracked.own_label)

    def _link(self, earlier: Incident, successor: _Open) -> None:
        """Has each name the other. The successor takes the earlier onset, if the change has gone on since."""
        old, new = earlier.explanation, successor.incident.explanation
        is_unbroken = old.last_seen is None or old.last_seen >= new.onset - self._alert_after
        onset = min(old.onset, new.onset) if is_unbroken else new.onset
        explanation = replace(new, onset=onset)
        successor.change(incident=replace(successor.incident, supersedes=earlier.id, explanation=explanation))
        earlier = replace(earlier, superseded_by=successor.incident.id)
        self.ended = [replace(one, incident=earlier) if one.incident.id == earlier.id else one for one in self.ended]
        self._retell(earlier)
        self._retell(successor.incident)

    def _end(self, one: _Open, reason: EndReason, at: Moment | None = None, **changes: Any) -> None:
        """What remains of it is explained as it was while it went on."""
        at = at or Moment(0, self._clock.now)
        date, explanation = self._clock.date(at.time), one.tracked.last_found or one.incident.explanation
        changes |= {"rejected": False} if reason == EndReason.ACCEPTED else {}
        one.change(incident=ended(one.incident, date, reason, explanation=explanation, **changes), last_found=None)
        del self._open[one.tracked.subject]
        self.ended = [*self.ended, one.tracked][-MAX_ENDED:]
        self._changes.append(Change(at.place, date, one.incident))

    def _retell(self, incident: Incident) -> None:
        """Brings a change that is yet to be told up to date."""
        self._changes = [
            change._replace(incident=incident)
            if (change.incident.id, change.incident.level) == (incident.id, incident.level)
            else change
            for change in self._changes
        ]
