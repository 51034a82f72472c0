"""Makes the one table of what is watched. The page, the commands and the metrics show it, and work nothing out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from latentwatch.drift.coverage import NO_SAMPLES, OFF, Cover
from latentwatch.monitor.causes import Urgency, about
from latentwatch.monitor.readings import Reading, TapReading
from latentwatch.observation import Stream
from latentwatch.util.hub_cache import snapshot_of

THE_MONITOR = Stream("")
LEAST_HELD_BACK = 0.05  # of a tap's samples; their number varies by more than that anyway
_TAP_FAULTS = {
    "blind": "serves requests, but no usable samples arrive",
    "off": "is off",
    "dead": "has stopped sending heartbeats",
}


@dataclass(frozen=True)
class Cell:
    stream: Stream  # with no model, it is about the monitor itself
    app: str  # its name; "" is all of them
    detector: str  # "" is all of them
    state: Literal["watched", "unwatched", "off"]
    detail: str  # where it is watched, the least change that it could see
    cause: str = ""
    remedy: str = ""
    passes: bool = False  # by itself

    @classmethod
    def of(cls, stream: Stream, cover: Cover, app: str = "") -> Cell:
        if cover.cause in ("", OFF):
            return cls(stream, app, cover.detector, "off" if cover.cause else "watched", cover.detail)
        _, remedy, urgency = about(cover.cause)
        passes = urgency == Urgency.PASSES
        return cls(stream, app, cover.detector, "unwatched", cover.detail, cover.cause, f"{remedy}.", passes)


def coverage(reading: Reading) -> list[Cell]:
    cells = []
    for found in reading.streams:
        names = {app.id: app.name for app in found.apps}
        cells += [Cell.of(found.stream, cover, names.get(cover.app, cover.app)) for cover in found.covers]
    cells += [Cell.of(one.stream, Cover("The monitor has no room for it.", one.cause)) for one in reading.refused]
    for found in reading.streams:
        if snapshot_of(found.stream.model).commit and not found.stream.adapter:
            detail = "vLLM names it by a snapshot's path, so the next snapshot would not be compared with this one."
            cells.append(Cell.of(found.stream, Cover(detail, "unnamed_model", detector="model")))
    if not cells:
        cells.append(Cell.of(THE_MONITOR, NO_SAMPLES))
    living = {tap.report.source for tap in reading.taps if tap.state != "dead"}
    for tap in reading.taps:
        if tap.state != "dead" or tap.report.source not in living:  # or else its pod now serves another model
            cells += [Cell.of(Stream(tap.report.model), cover) for cover in _of_tap(tap)]
    return cells


def _of_tap(tap: TapReading) -> Iterator[Cover]:
    report = tap.report
    name, reason = f"The tap in {report.source.pod}", f" ({report.reason})" * bool(report.reason)
    if tap.state in _TAP_FAULTS:
        yield Cover(f"{name} {_TAP_FAULTS[tap.state]}{reason}.", "blind")
    elif report.mode != "full" and report.reason in ("bad_setting", "credentials"):
        yield Cover(f"{name} cannot use a setting or a file{reason}; vLLM's log names it.", "tap_degraded")
    elif report.mode != "full" and report.reason != "kernel_check":  # which costs time, and loses nothing
        yield Cover(f"{name} reads less than it was asked to{reason}.", "tap_degraded")
    if tap.state not in _TAP_FAULTS and report.held_back >= LEAST_HELD_BACK:
        yield Cover(f"{name} leaves out {report.held_back:.0%} of its samples, to save the engine's time.", "held_back")
    if tap.state == "active" and tap.is_unprobed:
        detail = f"No canary reaches the engine {report.source.engine} in {report.source.pod}."
        yield Cover(detail, "canaries_incomplete", detector="model")
    if tap.state != "dead" and "no_answer" in tap.dropping:
        yield Cover(f"{name} has passed over beam searches or transcriptions.", "not_answers")
    if tap.state != "dead" and "too_many_adapters" in tap.dropping:
        yield Cover(f"{name} has skipped requests to adapters within the last hour.", "too_many_adapters")
