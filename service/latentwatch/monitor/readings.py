"""What a monitor shows. The status route is these records as JSON, and the metrics are made from them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from latentwatch.baseline.fingerprint import BaselineInfo
from latentwatch.drift.finding import Explanation, Kind
from latentwatch.observation import Source, Stream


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
    """A finding began (`notice`), rose (`alert`) or ended (`quiet`)."""

    request_index: int  # among the monitor's requests, from 0; canaries do not count
    time: float
    stream: Stream
    kind: Kind
    level: str
    explanation: Explanation | None


@dataclass(frozen=True)
class FindingReading:
    kind: Kind
    level: Literal["notice", "alert"]
    since: float
    explanation: Explanation


@dataclass(frozen=True)
class SignalReading:
    name: str
    layer: str  # a number, "max", or "" for a signal of no one layer
    value: float | None
    baseline: float | None
    low: float | None
    high: float | None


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


@dataclass(frozen=True)
class TapReading:
    report: TapReport
    state: str  # active, idle, blind, off or dead
    last_seen: float


@dataclass(frozen=True)
class Rejected:
    model: str  # "" where it is unknown
    reason: str
    count: int


@dataclass(frozen=True)
class Reading:
    time: float
    streams: list[StreamReading]
    taps: list[TapReading]
    rejected: list[Rejected]
    write_errors: int
