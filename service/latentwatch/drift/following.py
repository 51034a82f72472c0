"""Follows one `traffic` incident by its clusters: it counts their members, and sharpens them on the first few."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from latentwatch.baseline.decisions import Cluster
from latentwatch.baseline.reference import Reference
from latentwatch.drift.clusters import fit_cone
from latentwatch.drift.explanation import SHARE_MEMBERS, Member, Tally, movements
from latentwatch.drift.incident import Explanation
from latentwatch.drift.ledger import Entry
from latentwatch.observation import Floats, Layout

MAX_CLUSTERS = 8  # in one incident: a broad shift is found piece by piece
SHARPENED_ON = 64  # members, after which a cluster is frozen; with more it is truer, and can wander further
PROTOTYPE_MEMBERS = 128
RELATED = 0.3  # the cosine at which two clusters are one incident; lower merges different things, higher pages twice
LEAST_SHARE = 0.015  # of the stream's requests must keep coming for an alert, however many requests there are
EXCESS = 2.0  # times the base rate must come on top of that; less would alert on a daily cycle, more misses growth
SHARE_MEMORY = 64  # of the app's requests


class Followed:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.tally = Tally(entry.incident.explanation.onset)
        self.app_share = 0.0  # of its app's latest requests
        self._founders: dict[int, list[Floats]] = {}  # for each cluster that is not frozen yet, its members' points
        self._unsharpened: set[int] = set()

    @property
    def clusters(self) -> tuple[Cluster, ...]:
        return self.entry.pattern.clusters

    @property
    def base_rate(self) -> float:
        return max((cluster.base_rate for cluster in self.clusters), default=0.0)

    def relation(self, direction: Floats) -> float:
        """Scores how close a direction is to this incident's; from 1, it is part of it."""
        directions = np.array([cluster.direction for cluster in self.clusters]).reshape(-1, len(direction))
        whole = directions.sum(axis=0)
        cosines = [*(directions @ direction), whole @ direction / max(float(np.linalg.norm(whole)), 1e-9)]
        return float(max(cosines)) / RELATED

    def add_cluster(self, cluster: Cluster, points: Floats) -> None:
        """Adds a piece. Beyond MAX_CLUSTERS, it takes the place of the one with the fewest members."""
        clusters = list(self.clusters)
        index = len(clusters) if len(clusters) < MAX_CLUSTERS else int(np.argmin([one.members for one in clusters]))
        clusters[index : index + 1] = [cluster]
        self._founders[index] = list(points[-SHARPENED_ON:].copy())
        self.entry.pattern = replace(self.entry.pattern, clusters=tuple(clusters))

    def add_member(self, index: int, member: Member, point: Floats, vector: Floats) -> None:
        self.tally.add(member)
        if (cluster := self.clusters[index]).members < PROTOTYPE_MEMBERS:
            prototype = cluster.prototype + (vector - cluster.prototype) / np.float32(cluster.members + 1)
            self._replace(index, replace(cluster, prototype=prototype, members=cluster.members + 1))
        if index in self._founders:
            self._founders[index].append(point.copy())
            self._unsharpened.add(index)

    def weigh(self, is_member: bool) -> float:
        """Returns the evidence of one of the app's requests, for or against the incident."""
        self.app_share += (is_member - self.app_share) / SHARE_MEMORY
        return (is_member - EXCESS * self.base_rate) / LEAST_SHARE

    def sharpen(self, others: Floats, reference: Reference) -> bool:
        """Fits the cones of young clusters again, and tells whether any has changed."""
        changed, self._unsharpened = self._unsharpened, set()
        for index in changed:
            direction, threshold, base_rate = fit_cone(np.array(self._founders[index]), others, reference.space)
            cluster = replace(self.clusters[index], direction=direction, threshold=threshold, base_rate=base_rate)
            self._replace(index, cluster)
            if len(self._founders[index]) >= SHARPENED_ON:
                del self._founders[index]
        return bool(changed)

    def explain(self, serial: int, reference: Reference, layout: Layout) -> Explanation | None:
        if not self.tally.members:
            return None
        what = "are unlike the baseline"
        if self.base_rate >= 0.005:
            what = f"are of a kind that was {self.base_rate:.1%} of this app's baseline"
        moved = movements(self.tally.last(SHARE_MEMBERS), reference.calibration, layout.layers)
        return self.tally.explain(serial, what, moved)

    def _replace(self, index: int, cluster: Cluster) -> None:
        clusters = (*self.clusters[:index], cluster, *self.clusters[index + 1 :])
        self.entry.pattern = replace(self.entry.pattern, clusters=clusters)
