"""Defines the incident: one thing that changed, with its kind, level, explanation and history."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Literal, NamedTuple

from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.observation import Stream

LevelName = Literal["quiet", "notice", "alert"]
UNKNOWN = "unknown"  # the label of an incident that is near no signature
BROKEN_SERVING = "broken serving"  # that of one which a `model` incident explains
VERDICTS = {"accept": "accepted", "reject": "rejected", "undo": "undone"}  # the milestone of each decision


class Kind(StrEnum):
    """The built-in kinds. `Kind("name")` makes any other, so a new detector needs no change here."""

    TRAFFIC = "traffic"
    PROFILE = "profile"
    MIX = "mix"
    FLOOD = "flood"
    MODEL = "model"
    POD = "pod"
    DEEP = "deep"
    PROMPT = "prompt"
    ATTACK = "attack"
    ANSWERS = "answers"

    @classmethod
    def _missing_(cls, value: object) -> Kind | None:
        if not (isinstance(value, str) and value.isidentifier() and value.islower()):
            return None
        kind = str.__new__(cls, value)
        kind._name_, kind._value_ = value.upper(), value
        return kind


class Level(IntEnum):
    QUIET = 0
    NOTICE = 1
    ALERT = 2


class EndReason(StrEnum):
    RECOVERED = "recovered"
    ACCEPTED = "accepted"
    SUPERSEDED = "superseded"  # another incident explains it better
    RELEARNED = "relearned"
    ROLLED_BACK = "rolled_back"
    BASELINE_REPLACED = "baseline_replaced"
    APP_GONE = "app_gone"
    STREAM_GONE = "stream_gone"
    NOT_WATCHED = "not_watched"  # its detector was turned off


@dataclass(frozen=True)
class Movement:
    signal: str
    layer: str
    direction: str  # up, down or changed
    detail: str


@dataclass(frozen=True)
class Explanation:
    summary: str
    onset: float
    share: float | None = None  # of the stream's latest distinct requests; for `model` and `pod`, of its engines
    moved: list[Movement] = field(default_factory=list)
    pods: dict[str, float] = field(default_factory=dict)  # each one's share of the incident's latest requests
    request_ids: list[str] = field(default_factory=list)  # recent ones, as their clients saw them
    share_interval: tuple[float, float] | None = None  # 95%
    last_seen: float | None = None  # the date of its latest request; an incident stays open for a while after that


@dataclass(frozen=True)
class Milestone:
    time: float
    what: str  # a level, a verdict, `broken serving`, or an end reason
    share: float | None = None


@dataclass(frozen=True)
class Caller:
    caller: str  # users' text, and perhaps personal data
    share: float  # of the incident's kept requests
    usual_share: float | None  # of its app's requests before it; of the stream's, if it has no app or a new one


@dataclass(frozen=True)
class Incident:
    id: str
    stream: Stream
    kind: Kind
    app: str  # "" where it concerns the whole stream
    label: str  # what it is: an attack shape, a topic, `new app`, an operator's name for it, or `unknown`
    level: LevelName  # `quiet` once it has ended
    since: float  # its first notice; the explanation has the onset
    explanation: Explanation
    peak_level: LevelName = "notice"
    peak_share: float | None = None
    history: tuple[Milestone, ...] = ()
    rejected: bool = False
    ended: float | None = None
    end_reason: str = ""
    app_name: str = ""  # what an operator calls the app, or else its id
    paged_as: str = ""  # the app's name when it became an alert; under a new label, Prometheus would page again
    shares: tuple[tuple[float, float], ...] = ()  # dates and shares, spread over its whole life
    caused_by: str = ""  # the id of the `model` incident that explains it
    supersedes: str = ""  # the id of the incident that it took the place of
    superseded_by: str = ""
    continues: str = ""  # the id under which it began, on an earlier revision of the model
    callers: tuple[Caller, ...] = ()  # the main ones, the largest first
    app_share: float | None = None  # of its app's distinct requests, as of its latest
    choices: tuple[str, ...] = ()  # in a reading: which of accept, reject and undo the monitor would carry out

    @property
    def lineage(self) -> str:
        return self.continues or self.id

    @property
    def verdict(self) -> str:
        """What an operator last did about it: `accepted`, `rejected`, `undone`, or nothing."""
        return next((step.what for step in reversed(self.history) if step.what in VERDICTS.values()), "")


class Change(NamedTuple):
    """An incident began, became an alert, or ended."""

    place: int
    date: float
    incident: Incident


class Subject(NamedTuple):
    """What an incident is about. A stream has at most one open incident for each."""

    kind: Kind
    app: str = WHOLE_STREAM
    key: str = ""  # whatever else its detector tells its incidents apart by
