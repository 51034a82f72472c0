"""Finds the signatures that single requests match: the attack shapes, and the clusters that operators rejected."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from latentwatch.baseline.decisions import Cluster
from latentwatch.drift.batch import Batch, Group
from latentwatch.drift.clusters import move
from latentwatch.drift.detector import Context
from latentwatch.drift.early_apps import EarlyApps
from latentwatch.drift.explanation import Member
from latentwatch.drift.incident import Moment
from latentwatch.drift.routing import Router
from latentwatch.observation import Floats
from latentwatch.signals.vectors import unit
from latentwatch.signatures.bank import Signatures

NEAR = 0.7  # of a threshold: during an attack, requests from here on count as a part of it
CENTRE_MEMORY = 256  # of an app's requests; more are steadier, and slower to follow it
MOST_OFFSET = 0.75  # of a threshold, by which an app's centre may differ; more lets a sender of only attacks hide
KNOWN_CENTRE = 32  # requests that a baseline's mean counts for
MAX_CENTRES = 256
REJECTED = "rejected "  # before an incident's id, in the name of its signature


class Scored(NamedTuple):
    app: str
    at: Moment
    member: Member
    tokens: int
    near: dict[str, float]  # the signatures that it comes NEAR to, and its scores; from 1, it matches
    scores: Floats  # all of them, before centring
    group: Group | None = None  # once there is a baseline
    row: int = 0


class Centre:
    """The median scores of one app's latest requests that match nothing. A system prompt moves all of them a little."""

    def __init__(self, start: Floats, weight: int) -> None:
        self._median = np.clip(start, -MOST_OFFSET, MOST_OFFSET)
        self._scores = deque([start] * weight, maxlen=CENTRE_MEMORY)
        self._fresh = 0

    def apply(self, scores: Floats) -> Floats:
        """Measures a request's scores from the centre, and then lets them move it."""
        centred = scores - self._median
        if centred.max(initial=0) < 1:
            self._scores.append(scores)
            self._fresh += 1
        if self._fresh > len(self._scores) // 4:
            self._median, self._fresh = np.clip(np.median(self._scores, axis=0), -MOST_OFFSET, MOST_OFFSET), 0
        return centred


class Matcher:
    """Scores one stream's requests against these signatures, and against the rejections in this router's baseline."""

    def __init__(self, context: Context, signatures: Signatures | None, router: Router | None) -> None:
        self.signatures = signatures
        self._context, self._router = context, router
        self._shapes = signatures.shapes if signatures else []
        decisions = router.baseline.decisions if router else ()
        self._rejections = [found for found in decisions if not found.accepted and found.pattern.clusters]
        self._moved: dict[tuple[str, str], list[Cluster]] = {}  # by incident and space
        self._centres: dict[tuple[str, int], Centre] = {}  # by app and variant
        self._early: EarlyApps[Scored] = EarlyApps()

    def score(self, batch: Batch) -> Iterator[Scored]:
        """Scores the requests in order. Before there is a baseline, each waits until its app has been found."""
        if not (batch.distinct and (self._shapes or self._rejections)):
            return
        if self._router:
            scored = (one for group in batch.groups for one in self._in_group(group))
            yield from sorted(scored, key=lambda one: one.member.serial)
            return
        prompts = unit(np.array([request.observation.states[0] for request in batch.distinct]))
        for request, scores in zip(batch.distinct, self._shape_scores(prompts), strict=True):
            seen, at, member = request.observation, request.at, request.member(self._context.clock)
            for app, one in self._early.add(seen, Scored("", at, member, seen.prompt_tokens, {}, scores)):
                yield one._replace(app=app, at=at, near=self._near(one.scores, app))

    def _in_group(self, group: Group) -> Iterator[Scored]:
        shapes, clusters = self._shape_scores(group.features.prompt), self._cluster_scores(group)
        every = np.column_stack([shapes, *clusters.values()])
        for row, (request, app, variant) in enumerate(zip(group.requests, group.apps, group.variants, strict=True)):
            known = None if variant or group.population.borrowed else group.population.reference.space.mean
            near = self._near(shapes[row], app, variant.key if variant else 0, known)
            near |= {name: float(scores[row]) for name, scores in clusters.items() if scores[row] >= 1}
            member, tokens = request.member(self._context.clock), request.observation.prompt_tokens
            yield Scored(app, request.at, member, tokens, near, every[row], group, row)

    def _shape_scores(self, prompts: Floats) -> Floats:
        return self.signatures.shape_scores(prompts) if self.signatures else np.zeros((len(prompts), 0), np.float32)

    def _cluster_scores(self, group: Group) -> dict[str, Floats]:
        """Scores the clusters of this population's app, and those of any app that the baseline no longer has."""
        assert self._router
        space, points, found = group.population.reference.space, group.placed.points, {}
        for decision in self._rejections:
            if decision.app == group.population.app or self._router.population(decision.app).app != decision.app:
                if (key := (decision.incident, space.id)) not in self._moved:
                    clusters = decision.pattern.clusters
                    self._moved[key] = [move(one, space, self._context.layout, points[:0]) for one in clusters]
                probes = np.array([cluster.direction / cluster.threshold for cluster in self._moved[key]])
                found[REJECTED + decision.incident] = (unit(points) @ probes.T).max(axis=1) * ~group.muted
        return found

    def _near(self, scores: Floats, app: str, variant: int = 0, mean: Floats | None = None) -> dict[str, float]:
        """Centres the scores within one version of an app, whose `mean` state a baseline may know."""
        if not (centre := self._centres.pop((app, variant), None)):
            start = np.zeros_like(scores) if mean is None else self._shape_scores(mean[None])[0]
            centre = Centre(start, 1 if mean is None else KNOWN_CENTRE)
        self._centres[app, variant] = centre  # the one that was unused for longest makes room
        if len(self._centres) > MAX_CENTRES:
            del self._centres[next(iter(self._centres))]
        centred = centre.apply(scores).tolist()
        return {shape: score for shape, score in zip(self._shapes, centred, strict=True) if score >= NEAR}
