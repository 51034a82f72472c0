"""Defines what a monitor shows. The status route is these records as JSON, and the metrics are made from them."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from latentwatch.baseline.baseline import BaselineInfo
from latentwatch.drift.coverage import Cover
from latentwatch.drift.gauges import SignalReading
from latentwatch.incidents.history import Action, Outage
from latentwatch.incidents.incident import Caller, Explanation, Incident, Kind
from latentwatch.monitor.causes import paging
from latentwatch.monitor.phase import Phase
from latentwatch.observation import Source, Stream

MAX_REFUSED = 256  # streams that are listed


class State(StrEnum):
    LEARNING = "learning"
    NOT_ENOUGH_DATA = "not_enough_data"
    WATCHING = "watching"
    DRIFTING = "drifting"
    NEW_REVISION = "new_revision"
    IDLE = "idle"
    BLIND = "blind"
    MISMATCH = "mismatch"


@dataclass(frozen=True)
class Event:
    """An incident began (`notice`), rose (`alert`) or ended (`quiet`)."""

    request_index: int  # among the monitor's requests, from 0; canaries do not count
    time: float
    stream: Stream
    kind: Kind
    level: str
    explanation: Explanation | None
    incident: str = ""  # its id
    app: str = ""
    label: str = ""
    end_reason: str = ""
    callers: tuple[Caller, ...] = ()


@dataclass(frozen=True)
class FindingReading:
    """The gravest of a stream's open incidents of one kind."""

    kind: Kind
    level: Literal["notice", "alert"]
    since: float
    explanation: Explanation


@dataclass(frozen=True)
class AppReading:
    id: str
    name: str  # what an operator calls it, or else its id
    state: str  # watching, drifting, edited, new, pooled (with the other small apps) idle or blind
    share: float  # of the latest distinct requests
    baseline_share: float | None
    scores: dict[str, float]
    request_ids: list[str] = field(default_factory=list)  # its latest, as their clients saw them


@dataclass(frozen=True)
class StreamReading:
    stream: Stream
    state: State
    cause: str
    requests: int
    repeats: int
    last_seen: float | None
    learned: float | None  # from 0 to 1, while learning
    baseline: BaselineInfo | None
    signals: list[SignalReading]
    entropy_minimum: float | None
    entropy_bucket_counts: list[int]
    entropy_total: float
    scores: dict[str, float]  # 1 is the threshold
    findings: list[FindingReading]
    pod_scores: dict[str, float]  # how far each pod is from its peers
    deep_signals: list[SignalReading]
    traces: dict[str, dict[str, int]]  # for each deep signal: `scored`, and each cause of going unscored
    phase: Phase = Phase.WATCHING
    covers: list[Cover] = field(default_factory=list)  # its part of the table of coverage
    apps: list[AppReading] = field(default_factory=list)
    left_out: int = 0  # requests that learning has left out, as belonging to incidents
    signatures: str = ""  # the id of those in use
    answers: dict[str, int] = field(default_factory=dict)  # whole ones so far: `sound`, or by what was wrong
    answers_unused: dict[str, float] = field(default_factory=dict)  # shares of the latest requests, by cause

    @property
    def unwatched(self) -> dict[str, str]:
        """Its causes that page, each with a sentence."""
        return paging(self.covers)


@dataclass(frozen=True)
class TapReport:
    source: Source
    model: str
    mode: str
    reason: str
    requests: int
    sampled: int
    dropped: dict[str, int]
    faults: int
    step_seconds: float
    sender_seconds: float
    held_back: float = 0.0  # the share of its usual samples that its budget of time leaves out
    server: str = ""  # the URL of its vLLM, from its own machine
    own_port: int = 0  # where each engine has one
    may_scan: bool = False  # it can score every token


@dataclass(frozen=True)
class TapReading:
    report: TapReport
    state: str  # active, idle, blind, off or dead
    last_seen: float
    dropping: tuple[str, ...] = ()  # the causes of what it has dropped within an hour
    is_unprobed: bool = False  # it serves, and no canary has reached it for long


@dataclass(frozen=True)
class Rejected:
    model: str  # "" where it is unknown
    reason: str
    count: int


@dataclass(frozen=True)
class Refused:
    """A stream that sends samples, and found no room."""

    stream: Stream
    cause: str  # too_many_streams or memory


@dataclass(frozen=True)
class Reading:
    time: float
    streams: list[StreamReading]
    taps: list[TapReading]
    rejected: list[Rejected]
    write_errors: int
    faults: int = 0  # of detectors and fits
    refused: list[Refused] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)  # the past ones by their ends, and then the open ones
    actions: list[Action] = field(default_factory=list)
    outages: list[Outage] = field(default_factory=list)

    def refusal_of(self, stream: Stream) -> str:
        """Gives the cause of there being no room for a stream, or "". Once the list is full, no other has any."""
        if listed := next((found.cause for found in self.refused if found.stream == stream), ""):
            return listed
        is_beyond = len(self.refused) >= MAX_REFUSED and all(found.stream != stream for found in self.streams)
        return self.refused[-1].cause if is_beyond else ""
