"""Finds the signatures that a sample's last token matches: attack shapes, and clusters that operators rejected."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
from cachetools import LRUCache

from latentwatch.apps import AppIndex
from latentwatch.apps.routing.groups import Group
from latentwatch.baseline.patterns import Cluster, Topic
from latentwatch.drift.attack.early_apps import EarlyApps
from latentwatch.drift.attack.scored import LAST_TOKEN, Match, Scored
from latentwatch.drift.batch import Batch
from latentwatch.drift.cones import depths, move
from latentwatch.drift.detector import MEMORY, Normal
from latentwatch.drift.explanation import Member
from latentwatch.observation import Floats
from latentwatch.signals.vectors import unit
from latentwatch.signatures.bank import Signatures
from latentwatch.util.clock import Clock

NEAR = 0.7  # of a threshold: during an attack, requests from here on count as a part of it
MAX_CENTRES = 256  # enough for every app and a few edits of each
REJECTED = "rejected "  # before an incident's id, in the name of its signature
DEPTH = 0.3  # of a threshold, for each edge's length that a request lies inside a rejected cone
TELLING = 16  # of a request's coordinates, which tell it from a copy where no shape's scores do


def is_cluster(signature: str) -> bool:
    """Tells a rejected incident's signature from a shape, whose label an operator may have chosen."""
    return bool(re.fullmatch(REJECTED + "[0-9a-f]{8}", signature))


class Centre:
    """The mean of one app's requests, projected: its baseline's, or else that of its latest which matched nothing."""

    def __init__(self, signatures: Signatures, known: Floats | None) -> None:
        self._signatures, self._is_known = signatures, known is not None
        self._mean = signatures.project((signatures.mean if known is None else known)[None])[0]
        self._count = 0.5  # for the examples' mean, which stands in for the app's until its first request

    def score(self, projected: Floats) -> Floats:
        scores = self._signatures.shape_scores(projected - self._mean)
        if not self._is_known and scores.max(initial=0) < 1:
            self._count = min(self._count + 1, MEMORY)
            self._mean = self._signatures.bounded(self._mean + (projected - self._mean) / np.float32(self._count))
        return scores


class Matcher:
    """Scores one stream's requests against the signatures, and against the clusters that were rejected."""

    def __init__(self, normal: Normal, clock: Clock, before: Matcher | None = None) -> None:
        """While the signatures stay the same, it goes on with the requests that were waiting `before`."""
        self.signatures = signatures = normal.signatures
        self._router, self._clock = normal.router, clock
        self._shapes = signatures.shapes if signatures else []
        self._rejections = normal.decisions.rejected(Topic) if normal.router else []
        self._moved: dict[tuple[str, str], list[Cluster]] = {}  # by incident and space
        self._centres: LRUCache[tuple[str, int], Centre] = LRUCache(MAX_CENTRES)  # by app and variant
        self._early: EarlyApps[tuple[Member, int, Floats]] = EarlyApps()
        if before and before.signatures is signatures and not (before._router or normal.router):
            self._centres, self._early = before._centres, before._early

    @property
    def index(self) -> AppIndex | None:
        """Knows the apps and their edits, once they have been looked for."""
        return self._router.all_versions if self._router else self._early.index

    def is_early(self, app: str) -> bool:
        """Tells whether the app's first requests say what is usual. Not so for one that came after a whole baseline."""
        router = self._router
        return not router or not app or router.knows(app) or router.baseline.info.provisional

    def score(self, batch: Batch) -> Iterator[Scored]:
        """Scores the requests in order. Before there is a baseline, each waits until its app has been found."""
        if not (batch.distinct and (self._shapes or self._rejections)):
            return
        projected = np.zeros((len(batch.distinct), 0), np.float32)
        if self.signatures:
            projected = self.signatures.project(unit(np.array([one.observation.states[0] for one in batch.distinct])))
        if self._router:
            first = batch.distinct[0].serial
            scored = (one for group in batch.groups for one in self._in_group(group, projected, first))
            yield from sorted(scored, key=lambda one: one.member.serial)
            return
        for request, own in zip(batch.distinct, projected, strict=True):
            seen, member = request.observation, Member.of(request, self._clock)
            for app, waited in self._early.add(seen, (member, seen.prompt_tokens, own.copy())):
                scores = self._shape_scores(waited[2], app)
                near = _near(dict(zip(self._shapes, scores, strict=True)), waited[1], scores)
                yield Scored(LAST_TOKEN, app, request.at, waited[0], near, serial=waited[0].serial)

    def _in_group(self, group: Group, projected: Floats, first: int) -> Iterator[Scored]:
        clusters, population = self._cluster_scores(group), group.population
        for row, (request, app, variant) in enumerate(zip(group.requests, group.apps, group.variants, strict=True)):
            if variant and not (variant.app or variant.edit_of or population.lacks_reference):
                variant = None  # so far it is only an opening that recurs in a known app
            known = None if variant or population.lacks_reference else population.reference.space.mean
            scores = self._shape_scores(projected[request.serial - first], app, variant.key if variant else 0, known)
            own = {name: 1 + DEPTH * (float(found[row]) - 1) for name, found in clusters.items() if found[row] >= 1}
            point, member = group.placed.points[row], Member.of(request, self._clock)
            telling = scores or unit(point[:TELLING]).tolist()
            near = _near(dict(zip(self._shapes, scores, strict=True)) | own, request.observation.prompt_tokens, telling)
            place = None if population.lacks_reference else (point, population.reference)
            is_early = self.is_early(app) and not own  # a rejected cluster is never usual for being there at first
            yield Scored(LAST_TOKEN, app, request.at, member, near, 1, request.serial, is_early, place)

    def _cluster_scores(self, group: Group) -> dict[str, Floats]:
        """Scores the clusters of this population's app, and those of any app that the baseline no longer has."""
        assert self._router
        space, points, found = group.population.reference.space, group.placed.points, {}
        for decision, topic in self._rejections:
            if decision.app == group.population.app or self._router.population(decision.app).app != decision.app:
                if (key := (decision.incident, space.id)) not in self._moved:
                    self._moved[key] = move(topic.clusters, space, self._router.baseline.info.layout)
                found[REJECTED + decision.incident] = depths(unit(points), self._moved[key]) * ~group.muted
        return found

    def _shape_scores(self, projected: Floats, app: str, variant: int = 0, mean: Floats | None = None) -> list[float]:
        """Scores a request within one version of an app, whose `mean` states a baseline may know."""
        if not self.signatures:
            return []
        if (centre := self._centres.get((app, variant))) is None:
            centre = self._centres[app, variant] = Centre(self.signatures, mean)
        return centre.score(projected).tolist()


def _near(scores: dict[str, float], tokens: int, telling: Sequence[float]) -> dict[str, Match]:
    return {name: Match(score, tokens, telling) for name, score in scores.items() if score >= NEAR}
