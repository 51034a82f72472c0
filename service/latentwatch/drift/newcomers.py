"""Detects what the prompts' marks show: a new app, which is of kind `traffic`, and the kind `prompt`."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from weakref import WeakKeyDictionary

from latentwatch.apps import App
from latentwatch.apps.grouping import MIN_CONVERSATIONS
from latentwatch.apps.routing.groups import DistinctRequest
from latentwatch.apps.routing.populations import Variant
from latentwatch.baseline.patterns import AppVersion
from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim, Verdict
from latentwatch.drift.counting import upper_bound
from latentwatch.drift.coverage import Cover
from latentwatch.drift.detector import Context, Detector, Result
from latentwatch.drift.explanation import Member, Tally
from latentwatch.incidents.findings import Ended, Evidence, Sighting, Update
from latentwatch.incidents.incident import EndReason, Explanation, Kind, Subject
from latentwatch.signals.repeats import TURNS_COUNTED

# A variant is an incident once it has so many requests within so many: soon if it is large, and never if it is rare.
ARRIVALS = ((8, 200), (16, 800))
LEAST_SHARE = 0.015  # of the requests must keep coming, or its incident ends
RETURNS = ((3, 800),)  # the same, for one that was rejected


class NewcomerDetector(Detector):
    kinds = (Kind.PROMPT, Kind.TRAFFIC)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tallies: WeakKeyDictionary[Variant, Tally] = WeakKeyDictionary()  # of those that the router still has

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        if not self.router:
            return
        followed: dict[Variant, Subject] = {}
        for subject, tracked in batch.incidents.items():
            if isinstance(tracked.pattern, AppVersion):
                variant = self.router.variant(tracked.pattern.app)
                if variant and not variant.accepted:
                    followed[variant] = subject
                elif self.normal.decisions.accepted(AppVersion, subject.app):  # under another id, on another monitor
                    yield Ended(subject, EndReason.ACCEPTED)
        if not (batch.groups and (followed or any(any(group.variants) for group in batch.groups))):
            return
        routed = (zip(group.requests, group.variants, group.apps, strict=True) for group in batch.groups)
        for request, variant, app in sorted(chain(*routed), key=lambda found: found[0].serial):
            for own, subject in followed.items():
                if own is variant:
                    yield Claim(subject, [request.serial], is_wholesale=True)
                # An edit is weighed against its app's requests, and so lasts through a night without any.
                if own is variant or subject.kind != Kind.PROMPT or app == subject.app:
                    yield Evidence(subject, request.at, (own is variant) / max(LEAST_SHARE, self._usual(own)))
            if variant and not variant.accepted:
                yield from self._count(request, variant, followed)
        for variant, subject in followed.items():
            if variant in self._tallies:
                yield Update(subject, self._explain(variant, batch.distinct[-1].serial))

    def cover(self, apps: Sequence[str], now: float) -> Iterator[Cover]:
        if self.baseline and self.baseline.apps:
            yield Cover("an edit or a new app in {} of {} requests".format(*ARRIVALS[-1]))
        else:
            yield Cover("The baseline knows no apps, so a new app or an edit shows only as traffic.", "no_apps")

    def _count(self, request: DistinctRequest, variant: Variant, followed: dict[Variant, Subject]) -> Iterator[Result]:
        """Counts a variant's request, and adds it to the `followed` once it has arrived."""
        if variant not in self._tallies:
            self._tallies[variant] = Tally()
        (tally := self._tallies[variant]).add(Member.of(request, self.context.clock))
        if not variant.app:
            return
        kind, label = (Kind.PROMPT, "prompt edited") if variant.edit_of else (Kind.TRAFFIC, "new app")
        names = [one.name for one, pattern in self.normal.decisions.rejected(AppVersion) if pattern.app == variant.app]
        if names:
            yield Claim(Verdict(kind, accepted=False), [request.serial], is_wholesale=True)
        arrivals = [(max(count, int(self._usual(variant) * span)), span) for count, span in ARRIVALS]
        if variant not in followed and _has_arrived(tally, RETURNS if names else arrivals):
            subject = followed[variant] = Subject(kind, variant.app.id, _key(variant.app))
            onset = next(member.date for member in tally.members if request.serial - member.serial < ARRIVALS[-1][1])
            explanation = replace(self._explain(variant, request.serial), onset=onset)
            yield Sighting(subject, request.at, explanation, AppVersion(variant.app), names[-1] if names else label)
            yield Claim(subject, [member.serial for member in tally.members], is_wholesale=True)

    def _usual(self, variant: Variant) -> float:
        """Bounds the share that a new app may have had all along, with too few requests in the baseline to be found."""
        assert self.baseline
        requests = self.baseline.info.requests
        hidden = min(requests - sum(app.requests for app in self.baseline.apps), MIN_CONVERSATIONS * TURNS_COUNTED)
        return upper_bound(hidden, requests) if hidden > 0 and not variant.edit_of else 0.0

    def _explain(self, variant: Variant, serial: int) -> Explanation:
        what = "come from an app that the baseline does not know"
        if variant.edit_of:
            what = "come with another system prompt, template or tool list than this app had"
        return self._tallies[variant].explain(serial, what)


def _key(app: App) -> str:
    definition = (app.id, app.runs, app.named, app.sentences, *app.numbers)
    return hashlib.sha256(ascii(definition).encode()).hexdigest()[:12]


def _has_arrived(tally: Tally, arrivals: Sequence[tuple[int, int]]) -> bool:
    members = tally.members
    return any(len(members) >= count and members[-1].serial - members[-count].serial < span for count, span in arrivals)
