"""Reads a stream. Blind is never healthy: each way of seeing nothing has its own state, or its own cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM
from latentwatch.drift.coverage import NO_SAMPLES, OFF, Cover
from latentwatch.drift.gauges import Gauges
from latentwatch.incidents.incident import Incident, Kind
from latentwatch.incidents.policies import policy
from latentwatch.monitor.causes import Urgency, about
from latentwatch.monitor.phase import DAMAGED, FAULT, MISMATCH, Phase
from latentwatch.monitor.pipeline import ENOUGH
from latentwatch.monitor.readings import AppReading, FindingReading, Reading, State, StreamReading
from latentwatch.monitor.stream import Shared, StreamMonitor
from latentwatch.monitor.taps import Taps

HOUR = 3600.0
_BLINDING = {DAMAGED, MISMATCH, FAULT, "layout"}
FAULT_SHOWN = 600.0  # seconds


def read_stream(
    monitor: StreamMonitor, taps: Taps, shared: Shared, damaged: Sequence[Path], now: float
) -> StreamReading:
    activity, learner, baseline = monitor.activity, monitor.learner, monitor.exported
    gauges, apps, covers = Gauges(), [], []
    with monitor.isolated():
        gauges = monitor.pipeline.gauges(now) if monitor.pipeline else gauges
        apps = _apps(monitor, gauges)
        used = [app.id for app in apps if app.share or app.baseline_share] or [WHOLE_STREAM]
        covers = list(dict.fromkeys(monitor.pipeline.covers(used, now))) if monitor.pipeline else [NO_SAMPLES]
    faults = _faults(monitor, shared, now)
    if damaged:
        faults["state_damaged"] = f"It goes on without what was in {', '.join(map(str, damaged[:3]))}."
    findings = _findings(open_incidents(monitor))
    state, cause = _state(monitor, findings, faults, taps, shared, now)
    if state in (State.BLIND, State.MISMATCH):
        covers, apps = (
            [cover for cover in covers if cover.cause and about(cover.cause).urgency != Urgency.PASSES],
            _blind(apps),
        )
        covers += [] if faults.keys() & _BLINDING else [Cover(cause, "blind")]
    elif state == State.IDLE and not taps.serve(monitor.stream, now, surely=False):  # a revision that has gone
        covers = []
    else:
        covers = [_explained(cover, monitor, shared, state, cause) for cover in covers]
    covers += [Cover("It is turned off with --without.", OFF, detector=name) for name in shared.settings.without]
    covers += [Cover(detail, fault) for fault, detail in faults.items()]
    if learner and monitor.phase.is_trusted and monitor.phase.name == Phase.LEARNING:
        cause += f" It has {learner.progress:.0%} of a new baseline."
    return StreamReading(
        stream=monitor.stream,
        state=state,
        cause=cause,
        requests=activity.requests,
        repeats=activity.repeats,
        last_seen=None if activity.last_seen is None else shared.clock.date(activity.last_seen),
        learned=learner.progress if learner else None,
        baseline=baseline.info if baseline else None,
        signals=gauges.signals,
        entropy_minimum=gauges.entropy_minimum,
        entropy_bucket_counts=gauges.entropy_bucket_counts,
        entropy_total=gauges.entropy_total,
        scores=gauges.scores,
        findings=findings,
        pod_scores=gauges.pod_scores,
        deep_signals=gauges.deep_signals,
        traces=gauges.traces,
        phase=monitor.phase.name,
        covers=covers,
        apps=apps,
        left_out=learner.left_out if learner else 0,
        signatures=monitor.normal.signatures.id if monitor.normal.signatures else "",
        answers=gauges.answers,
        answers_unused=gauges.answers_unused,
    )


def open_incidents(monitor: StreamMonitor) -> list[Incident]:
    return [named(one.incident, monitor) for one in monitor.tracker.open.values()]


def named(incident: Incident, monitor: StreamMonitor) -> Incident:
    return replace(incident, app_name=monitor.decisions.names.get(incident.app, incident.app))


def as_stale(reading: Reading, seconds: float) -> Reading:
    """Marks a reading that the monitor has failed to replace. Its incidents stay, and nothing in it reads as health."""
    cause = f"The monitor has been stuck for {seconds:.0f} seconds, most likely on its state folder."
    streams = [
        replace(
            stream, state=State.BLIND, cause=cause, scores={}, apps=_blind(stream.apps), covers=[Cover(cause, "stale")]
        )
        for stream in reading.streams
    ]
    return replace(reading, streams=streams, taps=[replace(tap, state="blind") for tap in reading.taps])


def _findings(incidents: list[Incident]) -> list[FindingReading]:
    gravest = sorted(incidents, key=lambda found: (found.level == "alert", found.explanation.share or 0.0))
    by_kind = {incident.kind: incident for incident in (*incidents, *gravest)}
    return [
        FindingReading(kind, "alert" if found.level == "alert" else "notice", found.since, found.explanation)
        for kind, found in by_kind.items()
    ]


def _blind(apps: list[AppReading]) -> list[AppReading]:
    return [replace(app, state="blind") if app.state in ("watching", "pooled") else app for app in apps]


def _explained(cover: Cover, monitor: StreamMonitor, shared: Shared, state: State, cause: str) -> Cover:
    """Adds what the stream knows, and a detector does not."""
    if cover.detector == Kind.ATTACK and shared.signatures and not monitor.normal.signatures:
        why = shared.signatures[-1].difference(monitor.stream, monitor.layout)
        return replace(cover, detail=f"No attack shape is looked for: {why}.", cause="signatures")
    if cover.cause == "canaries_awaited" and monitor.stream.adapter:
        if "adapters" in shared.settings.skipped_canaries:
            return replace(cover, detail="Adapters get no canaries.", cause=OFF)
        if state == State.IDLE:
            return replace(cover, detail="as soon as it has requests again", cause="")
    if state == State.NOT_ENOUGH_DATA and not cover.cause and policy(Kind(cover.detector)).needs_baseline:
        return replace(cover, detail=cause, cause="few_requests")
    return cover


def _faults(monitor: StreamMonitor, shared: Shared, now: float) -> dict[str, str]:
    """Lists the causes that are the stream's, and no one detector's."""
    activity, phase, learner, canaries = monitor.activity, monitor.phase, monitor.learner, monitor.canaries
    causes = {phase.cause: phase.refusal} if phase.cause else {}
    if activity.misfit:
        causes["layout"] = f"The baseline is refused: {activity.misfit}."
    if now - activity.fault_time < FAULT_SHOWN:
        causes["fault"] = f"{activity.fault} The log has the details."
    if learner and learner.failure:
        causes["fit_failed"] = f"The fit failed, and will be tried again: {learner.failure}"
    if learner and learner.spool.is_full:
        causes["disk"] = "Learning waits until the state folder can be written."
    if canaries.never_complete(now):
        causes["canaries_incomplete"] = (
            "Canaries arrive, but no engine gets a whole round; --canary-url must reach each pod, not a load balancer."
        )
    elif (
        canaries.completed is not None
        and (activity.last_seen or 0.0) - canaries.completed > shared.settings.canary_patience
    ):
        causes["canaries_incomplete"] = "Traffic arrives, but the rounds of canaries have stopped."
    return causes


def _state(
    monitor: StreamMonitor,
    findings: list[FindingReading],
    unwatched: dict[str, str],
    taps: Taps,
    shared: Shared,
    now: float,
) -> tuple[State, str]:
    phase, learner, last_seen = monitor.phase, monitor.learner, monitor.activity.last_seen
    if refusal := phase.refusal or unwatched.get("layout"):
        return State.MISMATCH, refusal
    grave = {finding.kind: finding.explanation.summary for finding in findings if policy(finding.kind).may_alert}
    if Kind.MODEL in grave:  # the canaries need neither traffic nor a baseline
        return State.DRIFTING, grave[Kind.MODEL]
    if last_seen is None or now - last_seen > shared.settings.stale_after:
        return taps.explain_silence(monitor.stream.model, now)
    if Kind.ATTACK in grave:  # signatures need no baseline
        return State.DRIFTING, grave[Kind.ATTACK]
    if alerts := [finding for finding in findings if finding.level == "alert"]:  # an alert outlasts its baseline
        return State.DRIFTING, alerts[0].explanation.summary
    if grave and phase.is_trusted:
        return State.DRIFTING, next(iter(grave.values()))
    if "fault" in unwatched:
        return State.BLIND, unwatched["fault"]
    if phase.baseline and phase.name == Phase.PROBATION:
        return State.NEW_REVISION, f"It is compared with the baseline of {phase.baseline.info.stream.revision}."
    if not phase.is_trusted:
        progress = f"{learner.progress:.0%} of a baseline" if learner else "Another monitor learns the baseline"
        meanwhile = "the old one" if phase.settled else "a provisional one"
        progress += f"; {meanwhile} gives notices meanwhile." if phase.baseline else "."
        return State.LEARNING, unwatched.get("fit_failed") or unwatched.get("disk") or progress
    seen = sum(time >= now - HOUR for time in monitor.pipeline.judged) if monitor.pipeline else 0
    if seen < ENOUGH:
        return (
            State.NOT_ENOUGH_DATA,
            f"The baseline is ready. A verdict takes {ENOUGH} distinct requests against it in an hour; it has {seen}.",
        )
    return State.WATCHING, "Traffic looks like the baseline."


def _apps(monitor: StreamMonitor, gauges: Gauges) -> list[AppReading]:
    router = monitor.normal.router
    if not (router and router.baseline.apps):
        return []
    baseline, total = router.baseline, max(router.recent.total(), 1)
    learned = {found.app.id: found.requests / baseline.info.requests for found in baseline.apps}
    learned[OTHER_APPS] = max(1 - sum(learned.values()), 0.0)

    def state(app: str) -> str:
        kinds = {subject.kind for subject in monitor.tracker.open if subject.app == app}
        if app != OTHER_APPS and not router.knows(app):
            return "new"
        if any(policy(kind).may_alert for kind in kinds):
            return "drifting"
        if Kind.PROMPT in kinds:
            return "edited"
        return "idle" if not router.recent[app] else "pooled" if router.population(app).lacks_reference else "watching"

    return [
        AppReading(
            app,
            monitor.decisions.names.get(app, app),
            state(app),
            router.recent[app] / total,
            learned.get(app),
            gauges.app_scores.get(app, {}),
            list(router.latest_ids.get(app, ())),
        )
        for app in (*router.apps(), OTHER_APPS)
    ]
