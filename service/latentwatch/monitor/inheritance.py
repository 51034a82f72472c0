"""Lets the incidents of a sidecar that has gone go on in the one that takes its place."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from latentwatch.incidents.incident import EndReason, Incident, Kind, Milestone
from latentwatch.incidents.tracker import Entry
from latentwatch.monitor.stream import Shared, StreamMonitor
from latentwatch.state.incident_file import drop_unusable
from latentwatch.util.clock import Clock

NEW_FOR = 900.0  # seconds from its first sample for which a monitor inherits, and at least three times `alert_after`


def inherit(
    entries: Iterable[Entry], monitors: Iterable[StreamMonitor], shared: Shared
) -> tuple[list[Entry], list[Incident]]:
    """Reopens what these monitors have had no time to find. Returns what is left, and what has ended as a duplicate.

    A sidecar that was already watching when an incident began takes nothing: it would have found it in its own traffic.
    """
    by_stream, clock, settings = {monitor.stream: monitor for monitor in monitors}, shared.clock, shared.settings
    first = min((monitor.activity.first_fit for monitor in by_stream.values()), default=math.inf)
    is_new = clock.now - first < max(NEW_FOR, 3 * settings.alert_after)

    def may_take(incident: Incident) -> bool:
        could_end = incident.kind != Kind.MODEL or settings.expects_canaries
        return is_new and could_end and clock.date(first) > incident.since

    left, duplicates, heirs = [], [], set()
    paired = set(entries := list(entries))
    for entry in sorted(entries, key=lambda entry: entry.incident.level != "alert"):
        incident, monitor = entry.incident, by_stream.get(entry.incident.stream)
        if monitor and (same := monitor.ledger.find(incident.id)):
            paired.add(same)
        elif not (monitor and may_take(incident)):
            left.append(entry)
        else:
            twin = next((one for one in monitor.ledger.open if one not in paired and _alike(one, entry)), None)
            if twin and (twin.incident.level == "alert" or incident.level != "alert"):
                paired.add(twin)
                duplicates.append(ended(incident, EndReason.SUPERSEDED, clock))
                continue
            if twin:
                monitor.ledger.end(twin, EndReason.SUPERSEDED)
            monitor.ledger.open.append(entry)
            heirs.add(monitor)
    for monitor in heirs:
        with monitor.isolated():
            if monitor.layout and monitor.pipeline:
                drop_unusable(monitor.ledger, monitor.layout, monitor.baseline)
                monitor.pipeline.use(monitor.baseline)
            monitor.save_incidents()
    return left, duplicates


def ended(incident: Incident, reason: EndReason, clock: Clock) -> Incident:
    date = max(clock.date(clock.now), incident.since)
    history = (*incident.history, Milestone(date, str(reason), incident.explanation.share))
    return replace(incident, level="quiet", ended=date, end_reason=str(reason), history=history)


def _alike(one: Entry, other: Entry) -> bool:
    """Tells whether two sidecars' incidents are one, by the same labels as the alerting rules."""
    first, second = one.incident, other.incident
    return (first.kind, first.app, first.label) == (second.kind, second.app, second.label)
