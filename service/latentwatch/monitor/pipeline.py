"""Runs one stream's detectors: it makes each batch, hands it to all of them, and keeps one's fault from the rest."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import structlog

from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM, own_name
from latentwatch.apps.routing.router import Router
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Pattern
from latentwatch.drift.batch import Batch, DistinctRequest, Round
from latentwatch.drift.detector import Context, Gauges
from latentwatch.drift.registry import DETECTORS
from latentwatch.incidents.incident import EndReason, Kind, Moment
from latentwatch.incidents.tracker import Entry
from latentwatch.observation import LateAnswer, Observation
from latentwatch.signals.repeats import Deduplicator
from latentwatch.util.clock import DAY

log = structlog.get_logger()

ENOUGH = 100  # distinct requests within an hour, before "watching" means anything


class Pipeline:
    def __init__(self, context: Context) -> None:
        self.router: Router | None = None
        self.judged: deque[float] = deque(maxlen=ENOUGH)  # when the latest distinct requests met a baseline
        self._context = context
        self._deduplicator = Deduplicator()
        self._serial = 0
        self._detectors = [detector(context) for detector in DETECTORS]

    def use(self, baseline: Baseline | None) -> None:
        """Changes the baseline. Evidence and incidents stay, but for those of apps that are no longer judged."""
        ledger = self._context.ledger
        self.router = router = Router(baseline, ledger.open, self.router) if baseline else None
        for detector in self._detectors:
            detector.use(router)
        if router:
            ledger.end_all(EndReason.BASELINE_REPLACED, partial(_is_orphan, router))
        else:
            self.judged.clear()

    def run(
        self,
        now: float,
        observations: Sequence[Observation] = (),
        times: Sequence[float] = (),
        rounds: Sequence[Round] = (),
        late: Sequence[tuple[LateAnswer, Moment]] = (),
    ) -> tuple[Batch, list[str]]:
        """Judges any requests, rounds of canaries and late answers. Returns their batch, and each fault in words."""
        observations = [
            seen if (name := own_name(seen.app)) == seen.app else replace(seen, app=name) for seen in observations
        ]
        dedup = self._deduplicator.add(observations)
        places = [place for place, result in enumerate(dedup) if result.distinct]
        distinct = [
            DistinctRequest(observations[place], Moment(place, times[place]), serial)
            for serial, place in enumerate(places, self._serial)
        ]
        self._serial += len(distinct)
        groups = self.router.group(distinct) if self.router and distinct else []
        if self.router and self.router.evictions:
            self.router.evictions = 0
            self._context.ledger.end_all(EndReason.APP_GONE, partial(_is_orphan, self.router))
        batch, faults = Batch(now, observations, times, dedup, distinct, groups, rounds, late), []
        for index, detector in enumerate(self._detectors):
            try:
                detector.update(batch)
            except Exception as error:  # its windows may be half written, so it starts afresh; its incidents stay
                log.exception("detector_failed", detector=type(detector).__name__)
                faults.append(f"{type(detector).__name__} failed with {type(error).__name__}.")
                self._detectors[index] = type(detector)(self._context)
                self._detectors[index].use(self.router)
        if groups:
            self.judged += (request.at.time for request in distinct[-ENOUGH:])
            self._end_silent_apps(now)
        return batch, faults

    def gauges(self, now: float) -> Gauges:
        gauges = Gauges()
        for detector in self._detectors:
            detector.show(gauges, now)
        return gauges

    def acceptance(self, entry: Entry) -> Pattern | None:
        concerned = (detector for detector in self._detectors if entry.incident.kind in detector.kinds)
        return next((pattern for detector in concerned if (pattern := detector.acceptance(entry))), None)

    def _end_silent_apps(self, now: float) -> None:
        """Ends the incidents of an app that has had no request for a day, while the stream has."""
        for entry in list(self._context.ledger.open):
            entry.stepped = now if entry.stepped is None else entry.stepped
            if entry.incident.app and now - entry.stepped > DAY:
                self._context.ledger.end(entry, EndReason.APP_GONE)


def _is_orphan(router: Router, entry: Entry) -> bool:
    """Tells whether no detector would ever step this incident again."""
    incident = entry.incident
    if entry.pattern.app:
        return not router.variant(entry.pattern.app)
    if incident.kind == Kind.ANSWERS and not incident.app:
        return False
    if incident.kind in (Kind.ATTACK, Kind.ANSWERS):  # a small app has its own, though it is no population
        return incident.app not in ([*router.apps(), OTHER_APPS] if router.baseline.apps else [WHOLE_STREAM])
    by_app = incident.app or incident.kind in (Kind.TRAFFIC, Kind.MIX, Kind.PROFILE)
    return bool(by_app) and router.population(incident.app).app != incident.app
