"""Defines the one interface of all detectors. docs/architecture.md shows how to add one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import ClassVar

from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.apps.routing.router import Router
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Pattern
from latentwatch.drift.batch import Batch
from latentwatch.incidents.escalation import Pace
from latentwatch.incidents.incident import UNKNOWN, Explanation, Kind, Moment
from latentwatch.incidents.tracker import Entry, Ledger
from latentwatch.observation import Layout
from latentwatch.settings import MonitorSettings
from latentwatch.signals.entropy import BUCKETS
from latentwatch.signatures.bank import Signatures
from latentwatch.util.clock import Clock


@dataclass(frozen=True)
class Context:
    """What a stream's detectors share."""

    settings: MonitorSettings
    layout: Layout
    clock: Clock
    ledger: Ledger
    executor: Executor  # for work that takes seconds
    fits: Executor  # for work that takes much memory too; it runs one at a time
    amend: Callable[[Baseline], None]  # completes an accepted decision, where this monitor may change the baseline
    signatures: Callable[[], Signatures | None] = lambda: None  # those that fit the stream now


@dataclass(frozen=True)
class SignalReading:
    name: str
    layer: str  # a number, "max", or "" for a signal of no one layer
    value: float | None
    baseline: float | None
    low: float | None
    high: float | None


@dataclass
class Gauges:
    """What a stream's detectors show beside their incidents."""

    scores: dict[str, float] = field(default_factory=dict)  # 1 is the threshold for a notice
    app_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    pod_scores: dict[str, float] = field(default_factory=dict)
    signals: list[SignalReading] = field(default_factory=list)
    deep_signals: list[SignalReading] = field(default_factory=list)
    traces: dict[str, dict[str, int]] = field(default_factory=dict)
    entropy_minimum: float | None = None
    entropy_bucket_counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    entropy_total: float = 0.0
    answers: dict[str, int] = field(default_factory=dict)  # so far, by what was wrong with them
    answers_unused: dict[str, float] = field(default_factory=dict)  # shares of the latest requests, by cause
    unwatched: dict[str, str] = field(default_factory=dict)  # what goes unjudged: a cause, and a sentence

    def add_scores(self, app: str, scores: dict[str, float]) -> None:
        """Shows one app's scores. The stream's are the highest of its apps'."""
        for name, score in scores.items():
            self.scores[name] = max(score, self.scores.get(name, score))
        self.app_scores.setdefault(app, {}).update(scores)


class Detector(ABC):
    """Watches one stream for one or more kinds of change. It and its evidence outlive a change of baseline."""

    kinds: ClassVar[tuple[Kind, ...]]
    pace: ClassVar[Pace] = Pace()

    def __init__(self, context: Context) -> None:
        self.context = context
        self.ledger = context.ledger
        self.router: Router | None = None
        self.scores: dict[str, float] = {}

    @abstractmethod
    def update(self, batch: Batch) -> None:
        """Reads a batch, which may be empty, and opens or steps incidents in the ledger."""

    @property
    def incidents(self) -> list[Entry]:
        return [entry for kind in self.kinds for entry in self.ledger.of(kind)]

    @property
    def may_alert(self) -> bool:
        """A provisional baseline gives notices only."""
        return not (self.baseline and self.baseline.info.provisional)

    @property
    def baseline(self) -> Baseline | None:
        return self.router.baseline if self.router else None

    def use(self, router: Router | None) -> None:
        """Compares with this router's baseline from now on."""
        self.router = router

    def show(self, gauges: Gauges, now: float) -> None:
        gauges.scores |= self.scores

    def acceptance(self, entry: Entry) -> Pattern | None:
        """Returns what a baseline must take in for this incident to be normal, or None if nothing would do."""
        return None

    def onset(self, date: float, app: str = WHOLE_STREAM) -> float:
        """Returns the onset of the app's open incident, or this date if there is none yet."""
        return min((entry.incident.explanation.onset for entry in self.ledger.of(self.kinds[0], app)), default=date)

    def judge(
        self,
        at: Moment,
        score: float,
        explain: Callable[[], Explanation],
        *,
        evidence: float | None = None,
        app: str = WHOLE_STREAM,
        may_alert: bool = True,
        label: Callable[[], str] = lambda: UNKNOWN,
    ) -> Entry | None:
        """Opens an incident when the score reaches 1, or steps the app's open one, and returns it.

        `evidence`, by default the score, should rest on new requests alone. `explain` is called only at a score of 1.
        """
        kind = self.kinds[0]
        if not (entries := self.ledger.of(kind, app)):
            return self.ledger.begin(kind, app, at, explain(), label()) if score >= 1 else None
        self.ledger.step(
            entries[0],
            self.pace,
            at,
            score if evidence is None else evidence,
            explain if score >= 1 else lambda: None,
            holding=score >= 1,
            may_alert=may_alert and self.may_alert,
        )
        return entries[0] if entries[0].is_open else None
