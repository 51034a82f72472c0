"""From a stream's monitor to its reading. Blind is never healthy: each way of seeing nothing has its own state."""

from __future__ import annotations

from latentwatch.baseline.bands import Band
from latentwatch.baseline.deep import DeepBand
from latentwatch.drift.finding import Kind
from latentwatch.monitor.readings import SignalReading, State, StreamReading
from latentwatch.monitor.stream import StreamMonitor
from latentwatch.monitor.taps import Taps
from latentwatch.signals.profile import profile_keys, split_key

ENOUGH = 100  # distinct requests within an hour, before "watching" means anything
HOUR = 3600.0


def read_stream(monitor: StreamMonitor, taps: Taps, stale_after: float, now: float) -> StreamReading:
    watch, model_score = monitor.watch, monitor.canaries.detector.score(now)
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
        pod_scores=dict(watch.detectors.traffic.pods.scores) if watch.detectors else {},
        deep_signals=_deep_signals(monitor),
        traces={signal: dict(window.outcomes) for signal, window in watch.deep.items()},
    )


def _state(monitor: StreamMonitor, taps: Taps, stale_after: float, now: float) -> tuple[State, str]:
    if difference := monitor.refusal or monitor.misfit:
        return State.MISMATCH, f"The baseline is refused: {difference}."
    baseline, learner = monitor.baseline, monitor.learner
    settled = baseline and not baseline.info.provisional
    findings = {finding.kind: finding for finding in monitor.open_findings() if finding.kind.may_alert}
    if Kind.MODEL in findings:  # the canaries need neither traffic nor a baseline
        return State.DRIFTING, findings[Kind.MODEL].explanation.summary
    if monitor.last_seen is None or now - monitor.last_seen > stale_after:
        return taps.explain_silence(monitor.stream.model, now)
    if findings and settled:
        return State.DRIFTING, next(iter(findings.values())).explanation.summary
    if baseline and monitor.is_new_revision:
        return State.NEW_REVISION, f"It is compared with the baseline of {baseline.info.stream.revision}."
    if learner and learner.failure:
        return State.LEARNING, f"The fit failed, and will be tried again: {learner.failure}"
    if not settled:
        progress = f"{learner.lesson.progress:.0%} of a baseline" if learner else "Another monitor learns the baseline"
        return State.LEARNING, progress + ("; a provisional one gives notices meanwhile." if baseline else ".")
    seen = monitor.watch.detectors.traffic.requests_since(now - HOUR, ENOUGH) if monitor.watch.detectors else 0
    if seen < ENOUGH:
        return (
            State.NOT_ENOUGH_DATA,
            f"A verdict takes {ENOUGH} distinct requests against this baseline in an hour; it has {seen}.",
        )
    return State.WATCHING, "Traffic looks like the baseline."


def _signals(monitor: StreamMonitor) -> list[SignalReading]:
    profile, bands = monitor.watch.profiler.profile(), monitor.baseline.bands if monitor.baseline else {}
    keys = profile_keys(monitor.layout.layers) if monitor.layout else []
    return [_signal(key, profile.get(key), bands.get(key)) for key in keys]


def _deep_signals(monitor: StreamMonitor) -> list[SignalReading]:
    readings = []
    for signal, window in monitor.watch.deep.items():
        bands = monitor.baseline.deep_bands(signal, window.part) if monitor.baseline else {}
        readings += [_signal(key, mean, bands.get(key)) for key, mean in window.means().items()]
    return sorted(readings, key=lambda found: (found.name, int(found.layer or 0)))


def _signal(key: str, value: float | None, band: Band | DeepBand | None) -> SignalReading:
    edges = (band.centre, band.low, band.high) if band else (None, None, None)
    return SignalReading(*split_key(key), value, *edges)
