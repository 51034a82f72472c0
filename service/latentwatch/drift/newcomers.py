"""Detects what the prompts' marks show: a new app, which is of kind `traffic`, and the kind `prompt`."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, compress

import numpy as np
import structlog

from latentwatch.apps.routing.populations import NEW_APP, Variant
from latentwatch.apps.routing.router import Router
from latentwatch.baseline.decisions import Pattern
from latentwatch.baseline.features import Features
from latentwatch.baseline.fitting import app_bands, fit_reference
from latentwatch.baseline.reference import Reference
from latentwatch.baseline.space import RANK
from latentwatch.drift.batch import Batch, DistinctRequest, Group
from latentwatch.drift.detector import Context, Detector
from latentwatch.drift.traffic.decided import owners_of
from latentwatch.drift.traffic.following import LEAST_SHARE
from latentwatch.incidents.incident import EndReason, Explanation, Kind
from latentwatch.incidents.tracker import Entry
from latentwatch.observation import Floats
from latentwatch.signals.profiler import ProfileRow, profile_rows

log = structlog.get_logger()

# A variant is an incident once it has so many requests within so many: soon if it is large, and never if it is rare.
ARRIVALS = ((8, 200), (16, 800))
RETURNS = ((3, 800),)  # the same, for one that was rejected
LEARNED_FROM = 256  # requests, of which a new app's own reference is made; more take longer, and know it better
MAX_LEARNING = 2  # new apps at once; each holds its requests' features until its fit


@dataclass(repr=False)
class _Sample:
    rows: dict[int, tuple[Features, ProfileRow, Floats]] = field(default_factory=dict)  # by serial
    latest: int = 0  # serial
    fit: Future[Reference] | None = None


class NewcomerDetector(Detector):
    """A new app also gets a reference from its first requests, so that a change within it is an incident of its own.

    That reference joins the baseline only if the app is accepted.
    """

    kinds = (Kind.PROMPT, Kind.TRAFFIC)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._samples: dict[str, _Sample] = {}

    @property
    def incidents(self) -> list[Entry]:
        return [entry for entry in super().incidents if entry.pattern.app]

    def use(self, router: Router | None) -> None:
        super().use(router)
        for entry in self.incidents if router else ():
            variant = self._variant(entry)
            if not variant or variant.accepted:
                amended = router and any(found.app for found in router.baseline.patterns(True, entry.incident.app))
                self.ledger.end(entry, EndReason.ACCEPTED if amended else EndReason.BASELINE_REPLACED)

    def update(self, batch: Batch) -> None:
        self._adopt_references()
        if self.incidents or any(any(group.variants) for group in batch.groups):
            routed = (zip(group.requests, group.variants, group.apps, strict=True) for group in batch.groups)
            for request, variant, app in sorted(chain(*routed), key=lambda found: found[0].serial):
                self._judge(batch, request, variant, app)
        attacks = (serials for entry, serials in batch.withheld if entry and entry.incident.kind == Kind.ATTACK)
        withheld = set().union(*attacks)
        for group in batch.groups:
            if group.population.recentring and self.may_alert:
                self._collect(group, withheld)

    def acceptance(self, entry: Entry) -> Pattern | None:
        return entry.pattern if entry.pattern.app else None

    def _judge(self, batch: Batch, request: DistinctRequest, variant: Variant | None, app: str) -> None:
        _, at, serial = request
        if variant and not variant.accepted:
            variant.tally.add(request.member(self.context.clock))
            if variant.app and self.baseline:
                decisions = (one for one in self.baseline.decisions if not one.accepted)
                if rejected := next((one for one in decisions if one.pattern.app == variant.app), None):
                    batch.withhold(None, [serial])
                is_open = any(entry.pattern.app == variant.app for entry in self.incidents)
                if not is_open and _has_arrived(variant, RETURNS if rejected else ARRIVALS):
                    self._begin(batch, variant, request, rejected.name if rejected else "")
                    return
        for entry in self.incidents:
            own = self._variant(entry)
            if own and own is variant:
                batch.withhold(entry, [serial])
            # An edit is weighed against its app's requests, and so lasts through a night without any.
            if own and (own is variant or entry.incident.kind != Kind.PROMPT or app == entry.incident.app):
                explain = partial(_explain, own, serial, entry.incident.explanation.onset)
                evidence = (own is variant) / LEAST_SHARE
                self.ledger.step(entry, self.pace, at, evidence, explain, may_alert=self.may_alert)

    def _begin(self, batch: Batch, variant: Variant, request: DistinctRequest, name: str) -> None:
        assert variant.app
        recent = [member for member in variant.tally.members if request.serial - member.serial < ARRIVALS[-1][1]]
        explanation = _explain(variant, request.serial, recent[0].date)
        assert explanation
        kind, label = (Kind.PROMPT, "prompt edited") if variant.edit_of else (Kind.TRAFFIC, NEW_APP)
        entry = self.ledger.begin(kind, variant.app.id, request.at, explanation, name or label)
        population = self.router.population(variant.app.id) if self.router and not variant.edit_of else None
        own = population.reference if population and not population.lacks_reference else None
        entry.pattern = Pattern(app=variant.app, reference=own)
        batch.withhold(entry, (member.serial for member in variant.tally.members))

    def _variant(self, entry: Entry) -> Variant | None:
        return self.router.variant(entry.pattern.app) if self.router and entry.pattern.app else None

    def _collect(self, group: Group, attacks: set[int]) -> None:
        app, latest = group.population.app, group.requests[-1].serial
        self._samples = {key: one for key, one in self._samples.items() if latest - one.latest < ARRIVALS[-1][1] * 4}
        if app not in self._samples and len(self._samples) >= MAX_LEARNING:
            return
        sample = self._samples.setdefault(app, _Sample())
        sample.latest = latest
        if sample.fit:
            return
        for row, profile in enumerate(profile_rows([request.observation for request in group.requests])):
            sample.rows[group.requests[row].serial] = (group.features[[row]], profile, group.placed.points[row].copy())
        for serial in attacks:
            sample.rows.pop(serial, None)
        if len(sample.rows) >= LEARNED_FROM:  # what belongs to another incident is no part of this app's normal
            space = group.population.reference.space.id
            entries = (entry for entry in (*self.ledger.open, *self.ledger.ended) if entry.incident.app == app)
            clusters = [cluster for entry in entries for cluster in entry.pattern.clusters if cluster.space == space]
            owners, _ = owners_of(np.array([point for _, _, point in sample.rows.values()]), clusters)
            sample.rows = dict(compress(sample.rows.items(), owners < 0))
        if len(sample.rows) >= LEARNED_FROM:
            parts, profiles, _ = zip(*list(sample.rows.values())[:LEARNED_FROM], strict=True)
            features, bands, sample.rows = (
                Features.join(parts),
                app_bands(profiles, self.context.layout.layers),
                {},
            )
            sample.fit = self.context.fits.submit(fit_reference, features, np.arange(LEARNED_FROM), bands, RANK)
            self._adopt_references()

    def _adopt_references(self) -> None:
        for app, sample in list(self._samples.items()):
            if not (sample.fit and sample.fit.done() and self.router):
                continue
            del self._samples[app]
            if error := sample.fit.exception():  # it is collected and tried again
                log.error("app_not_learned", app=app, exc_info=error)
                continue
            reference, baseline = sample.fit.result(), self.router.baseline
            self.router.give_reference(app, reference)
            for entry in (*self.ledger.open, *self.ledger.ended):
                if entry.incident.app == app and entry.pattern.app and entry.incident.kind == Kind.TRAFFIC:
                    entry.pattern = replace(entry.pattern, reference=reference)
            if waiting := [one for one in baseline.decisions if one.accepted and one.pattern.app and one.app == app]:
                complete = replace(waiting[0], pattern=replace(waiting[0].pattern, reference=reference))
                decisions = tuple(complete if one is waiting[0] else one for one in baseline.decisions)
                self.context.amend(baseline.amended(decisions=decisions))


def _has_arrived(variant: Variant, arrivals: Sequence[tuple[int, int]]) -> bool:
    members = variant.tally.members
    return any(len(members) >= count and members[-1].serial - members[-count].serial < span for count, span in arrivals)


def _explain(variant: Variant, serial: int, onset: float) -> Explanation | None:
    if not variant.tally.members:
        return None
    what = "come from an app that the baseline does not know"
    if variant.edit_of:
        what = "come with another system prompt, template or tool list than this app had"
    return replace(variant.tally.explain(serial, what), onset=onset)
