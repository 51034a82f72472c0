"""Lets the incidents of a sidecar that has gone go on in the one that takes its place."""

from __future__ import annotations

import math
from collections.abc import Iterable

from latentwatch.incidents.incident import EndReason, Incident, Kind
from latentwatch.incidents.tracked import Tracked, ended
from latentwatch.monitor.stream import Shared, StreamMonitor

NEW_FOR = 900.0  # seconds from its first sample for which a monitor inherits, and at least three times `alert_after`


def inherit(
    offered: Iterable[Tracked], monitors: Iterable[StreamMonitor], shared: Shared
) -> tuple[list[Tracked], list[Incident]]:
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
    offered = sorted(offered, key=lambda tracked: not tracked.is_alert)
    paired = {tracked.incident.id for tracked in offered}
    for tracked in offered:
        incident, monitor = tracked.incident, by_stream.get(tracked.incident.stream)
        if monitor and monitor.tracker.find(incident.id):
            continue
        if not (monitor and may_take(incident)):
            left.append(tracked)
            continue
        own = (one for one in monitor.tracker.open.values() if one.incident.id not in paired)
        twin = next((one for one in own if _alike(one, tracked)), None)
        if twin and (twin.is_alert or not tracked.is_alert):
            paired.add(twin.incident.id)
            duplicates.append(
                ended(incident, clock.date(clock.now), EndReason.SUPERSEDED, superseded_by=twin.incident.id)
            )
        else:
            monitor.tracker.take_over(tracked, twin)
            heirs.add(monitor)
    for monitor in heirs:
        with monitor.isolated():
            monitor.renew()
        monitor.save()
    return left, duplicates


def _alike(one: Tracked, other: Tracked) -> bool:
    """Tells whether two sidecars' incidents are one: by their subject, or by the same labels as the alerting rules."""
    first, second = one.incident, other.incident
    return one.subject == other.subject or (first.kind, first.app, first.label) == (
        second.kind,
        second.app,
        second.label,
    )
