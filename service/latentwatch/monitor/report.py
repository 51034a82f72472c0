"""From a stream's monitor to its reading. Blind is never healthy: each way of seeing nothing has its own state."""

from __future__ import annotations

from latentwatch.monitor.readings import SignalReading, State, StreamReading
from latentwatch.monitor.stream import StreamMonitor
from latentwatch.monitor.taps import Taps
from latentwatch.signals.profile import profile_keys, split_key

ENOUGH = 100  # distinct requests before "watching" means anything


def read_stream(monitor: StreamMonitor, taps: Taps, stale_after: float, now: float) -> StreamReading:
    watch, model_score = monitor.watch, monitor.canaries.detector.score
    state, cause = _state(monitor, taps, stale_after, now)
    scores = watch.detectors.scores if watch.detectors else {}
    return StreamReading(
        stream=monitor.stream,
        state=state,
        cause=cause,
        requests=monitor.requests,
        repeats=monitor.repeats,
        last_seen=monitor.last_seen,
        learned=monitor.learner.lesson.progress if monitor.learner else None,
        baseline=monitor.baseline.info if monitor.baseline else None,
        signals=_signals(monitor),
        entropy_minimum=watch.profiler.entropy.minimum(),
        entropy_bucket_counts=list(watch.profiler.entropy.bucket_counts),
        entropy_total=watch.profiler.entropy.total,
        scores=scores if model_score is None else scores | {"model": model_score},
        findings=monitor.open_findings(),
    )


def _state(monitor: StreamMonitor, taps: Taps, stale_after: float, now: float) -> tuple[State, str]:
    if difference := monitor.refusal or monitor.misfit:
        return State.MISMATCH, f"The baseline is refused: {difference}."
    if monitor.last_seen is None or now - monitor.last_seen > stale_after:
        return taps.explain_silence(monitor.stream.model, now)
    if findings := [finding for finding in monitor.open_findings() if finding.kind != "mix"]:
        return State.DRIFTING, findings[0].explanation.summary
    if monitor.baseline and monitor.baseline.info.stream != monitor.stream:
        return State.NEW_REVISION, f"It is compared with the baseline of {monitor.baseline.info.stream.revision}."
    if monitor.learner:
        lesson = monitor.learner.lesson
        return State.LEARNING, "Fitting the baseline." if lesson.complete else f"{lesson.progress:.0%} of a baseline."
    seen = monitor.watch.detectors.traffic.requests if monitor.watch.detectors else 0
    if seen < ENOUGH:
        return State.NOT_ENOUGH_DATA, f"{seen} distinct requests so far; a verdict takes {ENOUGH}."
    return State.WATCHING, "Traffic looks like the baseline."


def _signals(monitor: StreamMonitor) -> list[SignalReading]:
    profile, bands = monitor.watch.profiler.profile(), monitor.baseline.bands if monitor.baseline else {}
    readings = []
    for key in profile_keys(monitor.layout.layers) if monitor.layout else []:
        band = bands.get(key)
        edges = (band.centre, band.low, band.high) if band else (None, None, None)
        readings.append(SignalReading(*split_key(key), profile.get(key), *edges))
    return readings
