"""Defines an incident as the tracker keeps it, and the changes to it that need no other incident. All give copies."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from latentwatch.baseline.decisions import Decision
from latentwatch.baseline.patterns import Pattern
from latentwatch.incidents.escalation import Progress
from latentwatch.incidents.incident import VERDICTS, EndReason, Explanation, Incident, Milestone, Subject

MAX_MILESTONES = 16
MAX_SHARES = 32  # points in an incident's share over time


@dataclass(frozen=True, eq=False)
class Tracked:
    incident: Incident
    key: str = ""  # of its subject
    pattern: Pattern | None = None
    progress: Progress = field(default_factory=Progress)  # as of when it was stored
    own_label: str = ""  # while its label points to a cause
    has_own_cause: bool = False  # it was there before serving changed, or went on after that was mended
    last_found: Explanation | None = None  # while its explanation says that it has stopped

    @property
    def subject(self) -> Subject:
        return Subject(self.incident.kind, self.incident.app, self.key)

    @property
    def is_open(self) -> bool:
        return self.incident.level != "quiet"

    @property
    def is_alert(self) -> bool:
        return self.incident.level == "alert"


def marked(incident: Incident, date: float, what: str, **changes: Any) -> Incident:
    """Adds a milestone."""
    history = (*incident.history, Milestone(date, str(what), incident.explanation.share))
    return replace(incident, history=history[-MAX_MILESTONES:], **changes)


def ended(incident: Incident, date: float, reason: EndReason, **changes: Any) -> Incident:
    over = max(date, incident.since)
    return marked(incident, date, reason, level="quiet", ended=over, end_reason=str(reason), **changes)


def decided(incident: Incident, decision: Decision | None) -> Incident:
    """Shows the decision in an incident, unless it does already. An alert keeps its label, as it always does."""
    if not decision:
        return incident
    verdict, is_rejected = VERDICTS[decision.action], decision.action == "reject"
    if is_rejected:
        label = incident.label if incident.level == "alert" else decision.name
        incident = replace(incident, label=label, caused_by="")
    if incident.verdict == verdict or (verdict == "undone" and not incident.verdict):
        return incident
    return marked(incident, decision.time, verdict, rejected=is_rejected)


def sampled(incident: Incident, date: float, was_rough: bool) -> Incident:
    """Adds its present share to its chart and its peak. A rough peak, as at a notice, stands in until the next."""
    share, peak = incident.explanation.share, incident.peak_share
    if share is None:
        return incident
    if peak is None or (was_rough and share):
        peak = share
    elif not is_rough(incident.explanation):
        peak = max(peak, share)
    points = [*(point for point in incident.shares if point[0] < date), (date, share)]
    if len(points) > MAX_SHARES:  # the one whose neighbours are closest in time goes
        del points[min(range(1, MAX_SHARES), key=lambda place: points[place + 1][0] - points[place - 1][0])]
    return replace(incident, peak_share=peak, shares=tuple(points))


def is_rough(explanation: Explanation) -> bool:
    low, high = explanation.share_interval or (0.0, 0.0)
    return high - low > (explanation.share or 0.0)
