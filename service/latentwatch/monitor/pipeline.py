"""Takes one stream's samples from their arrival to the tracker. `Pipeline.run` is the whole way."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import structlog

from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM, own_name
from latentwatch.apps.routing.groups import DistinctRequest
from latentwatch.apps.routing.router import Router
from latentwatch.baseline.answers import Answered
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Decisions
from latentwatch.baseline.patterns import AppVersion, Attack, Bands, Flood, Symptoms, Topic
from latentwatch.baseline.supplement import Supplement, Version
from latentwatch.drift.batch import Batch, Round
from latentwatch.drift.claims import Claim
from latentwatch.drift.counting import Budget
from latentwatch.drift.coverage import Cover
from latentwatch.drift.detector import Context, Detector, Normal
from latentwatch.drift.gauges import Gauges
from latentwatch.drift.registry import DETECTORS, kinds_off
from latentwatch.incidents.findings import Finding
from latentwatch.incidents.incident import EndReason, Kind
from latentwatch.incidents.policies import policy
from latentwatch.incidents.tracked import Tracked
from latentwatch.incidents.tracker import Tracker
from latentwatch.monitor.refining import Refined, Refiner
from latentwatch.observation import LateAnswer, Observation
from latentwatch.signals.repeats import Deduplicator, DedupResult, RepeatedPrompt, repeats_of
from latentwatch.signatures.bank import Signatures
from latentwatch.util.clock import DAY, Moment

log = structlog.get_logger()

ENOUGH = 100  # distinct requests within an hour, before "watching" means anything


class Arrivals(NamedTuple):
    now: float
    observations: Sequence[Observation] = ()
    times: Sequence[float] = ()
    rounds: Sequence[Round] = ()
    late: Sequence[tuple[LateAnswer, Moment]] = ()


class Judged(NamedTuple):
    batch: Batch
    findings: list[Finding]
    claims: list[Claim]
    answered: list[Answered]
    faults: list[str]  # in words


class Pipeline:
    def __init__(self, context: Context, tracker: Tracker, fits: Executor, supplement: Supplement) -> None:
        self.normal = Normal(supplement=supplement)
        self.judged: deque[float] = deque(maxlen=ENOUGH)  # when the latest distinct requests met a baseline
        self._context = context
        self._tracker = tracker
        self._deduplicator = Deduplicator()
        self._budget = Budget(context.settings.false_notices_per_day)
        self._serial = 0
        self._is_renewed = False  # the normal is, since the last batch
        self._refiner = Refiner(context.layout, fits)
        self._off = kinds_off(context.settings)
        self._detectors = [self._start(one) for one in DETECTORS if not self._off.issuperset(one.kinds)]

    @property
    def router(self) -> Router | None:
        return self.normal.router

    def run(self, arrivals: Arrivals) -> Judged:
        router, tracker = self.router, self._tracker
        now, observations, times, rounds, late = arrivals
        observations = [
            one if (name := own_name(one.app)) == one.app else replace(one, app=name) for one in observations
        ]
        repeats = self._deduplicator.add(observations)
        accepted = repeats_of(self._accepted_floods(), observations, repeats)
        distinct = self._number(observations, times, repeats)
        groups = router.group(distinct) if router and distinct else []
        limits = [self._budget.add(time, one.distinct) for time, one in zip(times, repeats, strict=True)]
        parts = observations, times, repeats, accepted, distinct, groups, rounds, late
        judged = self._detect(batch := Batch(now, *parts, tracker.open, limits or [self._budget.thresholds]))
        tracker.apply(judged.findings, self.normal.is_trusted)
        self._budget.spend(sum(_was_in_vain(one) for key, one in batch.incidents.items() if key not in tracker.open))
        if router and (groups or self._is_renewed):
            gone = EndReason.BASELINE_REPLACED if self._is_renewed else EndReason.APP_GONE
            tracker.end(gone, partial(_is_orphan, router))
        self._is_renewed = False
        if groups:
            self.judged += (request.at.time for request in distinct[-ENOUGH:])
            tracker.end_unheard(now, DAY)
        return judged

    def refine(self, judged: Judged, left: float) -> list[Refined]:
        """Goes on learning the apps. New ones get their references here; those for the baseline's are returned."""
        if not (self.router and self.normal.is_trusted):
            return []
        open_now = self._tracker.open.values()
        troubled = {
            one.incident.app
            for one in open_now
            if isinstance(one.pattern, Topic | Bands) or one.incident.kind == Kind.PROMPT
        }
        if self._tracker.of(Kind.MODEL) or self._tracker.of(Kind.POD):
            troubled = {WHOLE_STREAM, OTHER_APPS, *self.router.apps()}
        ready = list(self._refiner.learn(self.router, judged.batch.groups, judged.claims, troubled, left))
        for app, reference, _ in ready:
            self.router.give_reference(app, reference)
        return [found for found in ready if not self.router.is_new(found.app)]

    def use(
        self,
        baseline: Baseline | None,
        is_trusted: bool,
        decisions: Decisions,
        signatures: Signatures | None,
        *offered: Supplement,
    ) -> None:
        """Changes what traffic is compared with. Evidence and incidents stay, but for apps that have gone."""
        supplement = self.supplement()
        for other in (*offered, _versions_of_open(self._tracker)):
            supplement = supplement.completed_by(other)
        router = Router(baseline, decisions, supplement.versions, self.router) if baseline else None
        trusts_census = bool(baseline and baseline.info.provisional and self._context.settings.refines)
        self.normal = Normal(router, is_trusted, decisions, supplement, signatures, trusts_census)
        for detector in self._detectors:
            detector.use(self.normal)
        self._is_renewed = True
        if not router:
            self.judged.clear()

    def supplement(self) -> Supplement:
        """Gathers what the router and the detectors have learned of the normal by themselves."""
        found = self.normal.supplement
        if self.router:
            found = replace(found, baseline=self.router.baseline.info.id, versions=self.router.versions())
        for detector in self._detectors:
            found = detector.add_to(found)
        return found

    def gauges(self, now: float) -> Gauges:
        gauges = Gauges()
        for detector in self._detectors:
            detector.show(gauges, now)
        return gauges

    def covers(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        for detector in self._detectors:
            if (kind := detector.kinds[0]) in self._off:
                continue
            is_counted = kind == Kind.TRAFFIC and self.normal.trusts_census
            if policy(kind).needs_baseline and not (self.normal.is_trusted or is_counted):
                if kind not in (Kind.DEEP, Kind.POD):  # which most streams have no use for
                    yield Cover("This cannot alert until the baseline is whole.", "learning", detector=kind)
            else:
                yield from (replace(cover, detector=kind) for cover in detector.cover(apps, now))

    def _accepted_floods(self) -> set[RepeatedPrompt]:
        return {prompt for _, flood in self.normal.decisions.accepted(Flood) for prompt in flood.prompts}

    def _number(
        self, seen: Sequence[Observation], times: Sequence[float], repeats: Sequence[DedupResult]
    ) -> list[DistinctRequest]:
        places = [place for place, result in enumerate(repeats) if result.distinct]
        first, self._serial = self._serial, self._serial + len(places)
        return [DistinctRequest(seen[at], Moment(at, times[at]), serial) for serial, at in enumerate(places, first)]

    def _detect(self, batch: Batch) -> Judged:
        """Has each detector read the batch, and keeps one's fault from the rest."""
        judged = Judged(batch, [], [], [], [])
        for index, detector in enumerate(self._detectors):
            try:
                results = list(detector.detect(batch, tuple(judged.claims)))
            except Exception as error:  # its windows may be half written, so it starts afresh; its incidents stay
                log.exception("detector_failed", detector=type(detector).__name__)
                judged.faults.append(f"{type(detector).__name__} failed with {type(error).__name__}.")
                self._detectors[index] = self._start(type(detector))
                continue
            for result in results:
                if isinstance(result, Claim):
                    judged.claims.append(result)
                elif isinstance(result, Answered):
                    judged.answered.append(result)
                elif result.subject.kind not in self._off:
                    judged.findings.append(result)
        return judged

    def _start(self, kind: type[Detector]) -> Detector:
        detector = kind(self._context)
        detector.use(self.normal)
        return detector


def _was_in_vain(ended: Tracked) -> bool:
    return isinstance(ended.pattern, Topic | Attack | Symptoms) and not ended.is_alert


def _versions_of_open(tracker: Tracker) -> Supplement:
    """Lists the apps and edits that open incidents are about. Those of another monitor come with no supplement."""
    found = ((one.pattern, one.incident.kind == Kind.PROMPT) for one in tracker.open.values())
    return Supplement(
        versions=tuple(Version(one.app, is_edit) for one, is_edit in found if isinstance(one, AppVersion))
    )


def _is_orphan(router: Router, tracked: Tracked) -> bool:
    """Tells whether no detector would ever weigh this incident again."""
    app, scope = tracked.incident.app, policy(tracked.incident.kind).scope
    if isinstance(tracked.pattern, AppVersion):
        return not router.variant(tracked.pattern.app)
    if scope == "population":
        return router.population(app).app != app
    apps = [*router.apps(), OTHER_APPS] if router.baseline.apps else [WHOLE_STREAM]
    return app not in apps and (scope, app) != ("stream", WHOLE_STREAM)
