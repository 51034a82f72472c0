"""Defines the one interface of all detectors. docs/architecture.md shows how to add one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import ClassVar

from latentwatch.apps.routing.router import Router
from latentwatch.baseline.answers import Answered
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Decisions
from latentwatch.baseline.patterns import Pattern
from latentwatch.baseline.supplement import Supplement
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim
from latentwatch.drift.coverage import Cover
from latentwatch.drift.gauges import Gauges
from latentwatch.incidents.findings import Evidence, Finding, Sighting
from latentwatch.incidents.incident import Explanation, Kind, Subject
from latentwatch.observation import Layout
from latentwatch.settings import MonitorSettings
from latentwatch.signatures.bank import Signatures
from latentwatch.util.clock import Clock, Moment

MEMORY = 256  # requests in a running mean; more are steadier, and slower to follow the traffic
Result = Finding | Claim | Answered  # for the tracker; for later detectors and for learning; for learning alone


@dataclass(frozen=True)
class Context:
    """What stays the same for as long as a detector lives."""

    settings: MonitorSettings
    layout: Layout
    clock: Clock
    executor: Executor  # for work that takes seconds


@dataclass(frozen=True)
class Normal:
    """What traffic is compared with. It is replaced whole, between batches, and detectors only read it."""

    router: Router | None = None  # with the baseline, if there is one
    is_trusted: bool = False  # the baseline is neither provisional nor outdated
    decisions: Decisions = field(default_factory=Decisions)
    supplement: Supplement = field(default_factory=Supplement)
    signatures: Signatures | None = None
    trusts_census: bool = False  # that of a provisional baseline will do for an alert, since it is only slower


class Detector(ABC):
    """Watches one stream for one or more kinds of change. It owns its running statistics, and nothing else."""

    kinds: ClassVar[tuple[Kind, ...]]

    def __init__(self, context: Context) -> None:
        self.context = context
        self.normal = Normal()
        self.scores: dict[str, float] = {}

    @abstractmethod
    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterable[Result]:
        """Reads a batch, which may be empty, and the claims of the detectors before it."""

    @property
    def router(self) -> Router | None:
        return self.normal.router

    @property
    def baseline(self) -> Baseline | None:
        return self.router.baseline if self.router else None

    def use(self, normal: Normal) -> None:
        """Compares with this from now on. Its evidence stays."""
        self.normal = normal

    def show(self, gauges: Gauges, now: float) -> None:
        gauges.scores |= self.scores

    def cover(self, apps: Sequence[str], now: float) -> Iterable[Cover]:
        """Says for each app, or once for all, what it could see or why it cannot. Without apps, they are [""].

        A kind that needs a baseline is asked only once it has one. The table knows it by its first kind.
        """
        return [Cover("")]

    def add_to(self, supplement: Supplement) -> Supplement:
        """Adds whatever it has learned of the normal by itself. It gets that back after a restart."""
        return supplement


def judge(
    subject: Subject,
    at: Moment,
    score: float,
    explain: Callable[[], Explanation],
    pattern: Pattern | None = None,
    may_alert: bool = True,
) -> Iterator[Finding]:
    """Gives the findings for a score that is also its own evidence. From 1 it opens an incident, and keeps it open."""
    yield Evidence(subject, at, score, holding=score >= 1, may_alert=may_alert)
    if score >= 1:
        yield Sighting(subject, at, explain(), pattern)
