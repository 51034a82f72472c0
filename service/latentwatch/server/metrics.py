"""The Prometheus exposition. Names and labels are a public API, pinned by a golden file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.registry import Collector

from latentwatch import __version__
from latentwatch.drift.gauges import SignalReading
from latentwatch.drift.registry import registered_kinds
from latentwatch.incidents.incident import Incident, Level
from latentwatch.monitor.causes import Urgency, about
from latentwatch.monitor.coverage import Cell
from latentwatch.monitor.readings import State, StreamReading, TapReading
from latentwatch.server.app_metrics import MAX_APPS, app_samples
from latentwatch.server.coverage import server_coverage
from latentwatch.server.ingest import Ingest
from latentwatch.server.status import ServerStatus
from latentwatch.signals.entropy import BUCKETS
from latentwatch.util.text import plain_label

PREFIX = "latentwatch_"
STREAM = ("model_name", "revision", "adapter", "role")
TAP = ("model_name", "source_pod", "engine")  # `pod` is the scrape's own label, and names the monitor
INCIDENT = (*STREAM, "incident", "kind", "app", "label")  # `app` is the operator's name for it, or else its id
APP = (*STREAM, "app", "app_id")
PICTURE = ("model_name", "adapter", "role", "app", "app_id")  # it spans the revisions
MAX_INCIDENTS = 64  # with series, on one monitor; more can page one by one, and each new id is three new series


class Definition(NamedTuple):
    type: str
    labels: tuple[str, ...]
    help: str


def _signal(name: str, unit: str, labels: tuple[str, ...], text: str) -> dict[str, Definition]:
    return {
        f"{name}{unit}": Definition("gauge", labels, f"{text}."),
        f"{name}_baseline{unit}": Definition("gauge", labels, f"{text}, in the baseline."),
        f"{name}_band{unit}": Definition("gauge", (*labels, "edge"), f"{text}: its band's `low` and `high` edge."),
    }


METRICS = {
    "drift_level": Definition("gauge", (*STREAM, "kind"), "0 quiet, 1 notice, 2 alert."),
    "drift_score": Definition("gauge", (*STREAM, "signal"), "Evidence of drift; 1 is the threshold for a notice."),
    "drift_share_ratio": Definition(
        "gauge", (*STREAM, "kind"), "The share of traffic that the gravest open incident of a kind affects."
    ),
    "incident_level": Definition("gauge", INCIDENT, f"1 notice, 2 alert, for up to {MAX_INCIDENTS} open incidents."),
    "incident_share_ratio": Definition("gauge", INCIDENT, "Its share of the stream's requests, or of its engines."),
    "incident_onset_timestamp_seconds": Definition("gauge", INCIDENT, "When its change began."),
    "incidents_left_out": Definition(
        "gauge", (*STREAM, "kind", "level"), "Open incidents beyond that limit, if any. Notices are left out first."
    ),
    "app_state": Definition("gauge", (*APP, "state"), "1 for an app's present state."),
    "app_share_ratio": Definition("gauge", APP, "An app's share of the stream's latest distinct requests."),
    "app_share_baseline_ratio": Definition("gauge", APP, "Its share of the baseline."),
    "app_score": Definition("gauge", (*APP, "signal"), "Evidence of drift within an app; 1 is the threshold."),
    "app_requests_ratio": Definition(
        "gauge",
        (*PICTURE, "kind"),
        f"Shares of an app's latest requests. This and the next five: up to 30 series each for {MAX_APPS} apps.",
    ),
    "app_requests_baseline_ratio": Definition("gauge", (*PICTURE, "kind"), "The same kinds' shares in the baseline."),
    "app_answers_ratio": Definition(
        "gauge", (*PICTURE, "outcome"), "Shares of its latest whole answers: `sound`, or what was wrong."
    ),
    "app_answer_tokens": Definition("gauge", PICTURE, "Their mean length."),
    "app_answer_entropy_nats": Definition("gauge", PICTURE, "Their mean entropy, over their first tokens."),
    "app_change_timestamp_seconds": Definition(
        "gauge", (*PICTURE, "change"), "Its last change: `prompt`, `reverted`, `rollout`, `model` or `baseline`."
    ),
    "pod_score": Definition("gauge", (*STREAM, "source_pod"), "A pod's distance from its peers; 1 is the threshold."),
    "stream_state": Definition("gauge", (*STREAM, "state"), "1 for the stream's present state."),
    "unwatched": Definition("gauge", (*STREAM, "cause"), "1 for each cause of something in a stream going unjudged."),
    "unwatched_advice": Definition("gauge", ("cause",), "1 for each of those causes that is no reason to page."),
    "coverage": Definition("gauge", (*STREAM, "detector", "state"), "Rows of `latentwatch coverage` in each state."),
    "requests_total": Definition("counter", STREAM, "Sampled requests received, without canaries."),
    "repeats_total": Definition("counter", STREAM, "Of those, duplicates and later turns of a conversation."),
    "answers_total": Definition(
        "counter", (*STREAM, "outcome"), "Whole answers of distinct requests: `sound`, or the label of what was wrong."
    ),
    "answers_unused_ratio": Definition(
        "gauge", (*STREAM, "cause"), "The share of the latest requests whose answers go unused, for each cause."
    ),
    "last_sample_timestamp_seconds": Definition("gauge", STREAM, "When the last usable sample arrived."),
    "learning_ratio": Definition("gauge", STREAM, "Progress of learning a baseline."),
    "baseline_info": Definition("gauge", (*STREAM, "baseline_id", "baseline_revision", "layers"), "The baseline."),
    "baseline_requests": Definition("gauge", STREAM, "Distinct requests in the baseline."),
    "baseline_span_seconds": Definition("gauge", STREAM, "The time that the baseline's requests span."),
    "signatures_info": Definition("gauge", (*STREAM, "signatures_id"), "The signatures that a stream uses."),
    "signature_build_ratio": Definition("gauge", ("model_name", "revision"), "Progress of building signatures."),
    "signatures_failed": Definition(
        "gauge", ("stage",), "1 while the `build` of signatures fails, or their `files` cannot be read or written."
    ),
    **_signal("entropy_floor", "_nats", STREAM, "The 10% quantile of requests' least entropy"),
    "entropy_minimum_nats": Definition("gauge", STREAM, "The least entropy in the window."),
    "request_entropy_floor_nats": Definition("histogram", STREAM, "Each distinct request's least entropy."),
    **_signal("effective_rank", "", (*STREAM, "layer"), "A layer's effective rank"),
    **_signal("effective_rank_max", "", STREAM, "The largest effective rank of any layer"),
    **_signal("participation_ratio", "", (*STREAM, "layer"), "A layer's participation ratio"),
    **_signal("participation_ratio_max", "", STREAM, "The largest participation ratio of any layer"),
    **_signal("deep_signal", "", (*STREAM, "signal", "layer"), "A deep signal's mean over 64 scored requests"),
    "traces_total": Definition("counter", (*STREAM, "signal", "outcome"), "Traces `scored`, or the cause of not."),
    "rejected_total": Definition("counter", ("model_name", "reason"), "Observations or calls that were refused."),
    "non_finite_total": Definition("counter", ("model_name",), "Observations with NaN or infinity."),
    "tap_info": Definition("gauge", (*TAP, "state", "mode", "reason"), "A tap's state, and why it is not `full`."),
    "tap_heartbeat_timestamp_seconds": Definition("gauge", TAP, "When a tap was last heard from."),
    "tap_requests_total": Definition("counter", TAP, "Requests that a tap saw."),
    "tap_sampled_total": Definition("counter", TAP, "Requests that it sampled."),
    "tap_dropped_total": Definition("counter", (*TAP, "cause"), "Sampled requests that it lost."),
    "tap_faults_total": Definition("counter", TAP, "Exceptions that it caught in itself."),
    "tap_step_seconds_total": Definition("counter", TAP, "Host time that it spent inside the engine's steps."),
    "tap_sender_seconds_total": Definition("counter", TAP, "CPU time of its background thread."),
    "tap_held_back_ratio": Definition("gauge", TAP, "The share of its samples that it leaves out to save time."),
    "errors_total": Definition("counter", ("stage",), "The monitor's own failures: `ingest`, `write` or `canary`."),
    "baseline_load_failed": Definition("gauge", (), "1 while baselines cannot be reloaded or published."),
    "restarts_total": Definition("counter", (), "Times that `latentwatch supervise` has started the monitor again."),
    "supervisor_down": Definition("gauge", ("cause",), "From the supervisor, while the monitor is down."),
    "page_info": Definition("gauge", ("url",), "Where the monitor's page is, for the links in alerts."),
    "build_info": Definition("gauge", ("version",), "The monitor's version."),
}


class _Exposition:
    def __init__(self) -> None:
        self.families = {
            name: Metric(PREFIX + name.removesuffix("_total"), definition.help, definition.type)
            for name, definition in METRICS.items()
        }

    def add(self, name: str, value: float | None, *labels: str, suffix: str = "", **extra: str) -> None:
        """An unknown value has no sample: a zero would read as a measurement."""
        if value is not None:
            named = dict(zip(METRICS[name].labels, map(plain_label, labels), strict=True))
            self.families[name].add_sample(PREFIX + name + suffix, named | extra, value)


class ServerCollector(Collector):
    def __init__(self, ingest: Ingest, status: ServerStatus) -> None:
        self._ingest = ingest
        self._status = status

    def collect(self) -> Iterator[Metric]:
        reading, out = self._ingest.reading, _Exposition()
        for stream in reading.streams:
            _add_stream(out, stream)
        _add_incidents(out, [incident for incident in reading.incidents if incident.ended is None])
        for name, value, labels in app_samples(self._ingest.app_histories(), reading):
            out.add(name, value, *labels)
        _add_coverage(out, server_coverage(reading, self._status))
        for tap in reading.taps:
            _add_tap(out, tap)
        non_finite = {stream.stream.model: 0 for stream in reading.streams}  # from 0, or increase() misses the first
        for rejected in reading.rejected:
            out.add("rejected_total", rejected.count, rejected.model, rejected.reason)
            if rejected.reason == "non_finite":
                non_finite[rejected.model] = rejected.count
        for model, count in non_finite.items():
            out.add("non_finite_total", count, model)
        out.add("errors_total", self._ingest.errors + reading.faults, "ingest")
        out.add("errors_total", reading.write_errors, "write")
        out.add("errors_total", self._status.canary_failures, "canary")
        out.add("baseline_load_failed", bool(self._status.baseline_error))
        if build := self._status.signature_build:
            out.add("signature_build_ratio", build.done / build.examples, build.model, build.revision)
        out.add("signatures_failed", bool(self._status.signature_build_error), "build")
        out.add("signatures_failed", bool(self._status.signature_file_error), "files")
        out.add("page_info", 1, self._status.external_url)
        out.add("restarts_total", self._status.restarts)
        out.add("build_info", 1, __version__)
        return iter(out.families.values())


def _add_stream(out: _Exposition, reading: StreamReading) -> None:
    stream = reading.stream
    labels = (stream.model, stream.revision, stream.adapter, stream.role)
    levels = {finding.kind: Level[finding.level.upper()] for finding in reading.findings}
    for kind in registered_kinds():
        out.add("drift_level", levels.get(kind, Level.QUIET), *labels, kind)
    for finding in reading.findings:
        out.add("drift_share_ratio", finding.explanation.share, *labels, finding.kind)
    for name, score in reading.scores.items():
        out.add("drift_score", score, *labels, name)
    for pod, score in reading.pod_scores.items():
        out.add("pod_score", score, *labels, pod)
    for state in State:
        out.add("stream_state", state == reading.state, *labels, state)
    out.add("requests_total", reading.requests, *labels)
    out.add("repeats_total", reading.repeats, *labels)
    for outcome, count in reading.answers.items():
        out.add("answers_total", count, *labels, outcome)
    for cause, share in reading.answers_unused.items():
        out.add("answers_unused_ratio", share, *labels, cause)
    out.add("last_sample_timestamp_seconds", reading.last_seen, *labels)
    out.add("learning_ratio", reading.learned, *labels)
    if (baseline := reading.baseline) and not baseline.provisional:
        layers = ",".join(map(str, baseline.layout.layers))
        out.add("baseline_info", 1, *labels, baseline.id, baseline.stream.revision, layers)
        out.add("baseline_requests", baseline.requests, *labels)
        out.add("baseline_span_seconds", baseline.span_seconds, *labels)
    if reading.signatures:
        out.add("signatures_info", 1, *labels, reading.signatures)
    for app in reading.apps:
        of_app = (*labels, app.name, app.id)
        out.add("app_state", 1, *of_app, app.state)
        out.add("app_share_ratio", app.share, *of_app)
        out.add("app_share_baseline_ratio", app.baseline_share, *of_app)
        for name, score in app.scores.items():
            out.add("app_score", score, *of_app, name)
    _add_signals(out, reading, labels)


def _add_coverage(out: _Exposition, cells: Sequence[Cell]) -> None:
    for (stream, *labels), count in Counter((one.stream, one.detector, one.state) for one in cells).items():
        out.add("coverage", count, *astuple(stream), *labels)
    for stream, cause in dict.fromkeys((one.stream, one.cause) for one in cells if one.cause):
        out.add("unwatched", 1, *astuple(stream), cause)
    for cause in sorted({one.cause for one in cells if about(one.cause).urgency != Urgency.PAGES}):
        out.add("unwatched_advice", 1, cause)


def _add_incidents(out: _Exposition, incidents: Sequence[Incident]) -> None:
    """Alerts come first, and among them the oldest, so that a new one does not push out one that has paged."""
    ranked = sorted(incidents, key=lambda one: (one.level != "alert", _alerted(one), one.id))
    for one in ranked[:MAX_INCIDENTS]:
        labels = (*astuple(one.stream), one.id, one.kind, one.paged_as or one.app_name, one.label)
        out.add("incident_level", Level[one.level.upper()], *labels)
        out.add("incident_share_ratio", one.explanation.share, *labels)
        out.add("incident_onset_timestamp_seconds", one.explanation.onset, *labels)
    for where, count in Counter((*astuple(one.stream), one.kind, one.level) for one in ranked[MAX_INCIDENTS:]).items():
        out.add("incidents_left_out", count, *where)


def _alerted(incident: Incident) -> float:
    return next((step.time for step in incident.history if step.what == "alert"), incident.since)


def _add_signals(out: _Exposition, reading: StreamReading, labels: tuple[str, ...]) -> None:
    for signal in reading.signals:
        name = f"{signal.name}_max" if signal.layer == "max" else signal.name
        unit = "" if signal.layer else "_nats"
        where = (*labels, signal.layer) if signal.layer.isdigit() else labels
        _add_banded(out, name, unit, signal, where)
    for signal in reading.deep_signals:
        _add_banded(out, "deep_signal", "", signal, (*labels, signal.name, signal.layer))
    for name, outcomes in reading.traces.items():
        for outcome, count in outcomes.items():
            out.add("traces_total", count, *labels, name, outcome)
    out.add("entropy_minimum_nats", reading.entropy_minimum, *labels)
    histogram = "request_entropy_floor_nats"
    for bound, count in zip((*map(str, BUCKETS), "+Inf"), accumulate(reading.entropy_bucket_counts), strict=True):
        out.add(histogram, count, *labels, suffix="_bucket", le=bound)
    out.add(histogram, sum(reading.entropy_bucket_counts), *labels, suffix="_count")
    out.add(histogram, reading.entropy_total, *labels, suffix="_sum")


def _add_banded(out: _Exposition, name: str, unit: str, signal: SignalReading, labels: tuple[str, ...]) -> None:
    out.add(f"{name}{unit}", signal.value, *labels)
    out.add(f"{name}_baseline{unit}", signal.baseline, *labels)
    out.add(f"{name}_band{unit}", signal.low, *labels, "low")
    out.add(f"{name}_band{unit}", signal.high, *labels, "high")


def _add_tap(out: _Exposition, reading: TapReading) -> None:
    report = reading.report
    labels = (report.model, report.source.pod, report.source.engine)
    out.add("tap_info", 1, *labels, reading.state, report.mode, report.reason)
    out.add("tap_heartbeat_timestamp_seconds", reading.last_seen, *labels)
    out.add("tap_requests_total", report.requests, *labels)
    out.add("tap_sampled_total", report.sampled, *labels)
    for cause, count in report.dropped.items():
        out.add("tap_dropped_total", count, *labels, cause)
    out.add("tap_faults_total", report.faults, *labels)
    out.add("tap_step_seconds_total", report.step_seconds, *labels)
    out.add("tap_sender_seconds_total", report.sender_seconds, *labels)
    out.add("tap_held_back_ratio", report.held_back, *labels)
