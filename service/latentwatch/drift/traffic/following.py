"""Follows one `traffic` incident by its clusters: it counts their members, and sharpens them on the first few."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.features import Features
from latentwatch.baseline.patterns import Cluster, Topic
from latentwatch.baseline.reference import Reference
from latentwatch.drift.clusters import Excess, fit_cone
from latentwatch.drift.explanation import SHARE_MEMBERS, Member, Tally, movements
from latentwatch.incidents.incident import Explanation
from latentwatch.observation import Floats, Layout

MAX_CLUSTERS = 8  # in one incident: a broad shift is found piece by piece
SHARPENED_ON = 64  # members, after which a cluster is frozen; with more it is truer, and can wander further
PROTOTYPE_MEMBERS = 128
RELATED = 0.3  # the cosine at which two clusters are one incident; lower merges different things, higher pages twice
LEAST_SHARE = 0.015  # of the stream's requests must keep coming for an alert, however many requests there are
SHARE_MEMORY = 64  # of the app's requests
TREND_MEMORY = 256  # of them, for a slow shift; longer is steadier, and later to see it end


class TopicWatch:
    def __init__(self, topic: Topic) -> None:
        self.clusters = list(topic.clusters)
        self.offset = topic.offset
        self.app_share = topic.share  # of its app's latest requests
        self.tally = Tally()
        self._trend: NDArray[np.float64] | None = np.array(topic.trend) if topic.trend else None
        self._founders: dict[int, list[Floats]] = {}  # for each cluster that is not frozen yet, its members' points
        self._unsharpened: set[int] = set()

    @property
    def topic(self) -> Topic:
        trend = None if self._trend is None else (float(self._trend[0]), float(self._trend[1]))
        return Topic(tuple(self.clusters), self.offset, self.app_share, trend)

    def relation(self, direction: Floats) -> float:
        """Scores how close a direction is to this incident's; from 1, it is part of it."""
        if not self.clusters:  # it has lost them, and takes the first that is found
            return np.inf
        directions = np.array([cluster.direction for cluster in self.clusters])
        whole = directions.sum(axis=0)
        cosines = [*(directions @ direction), whole @ direction / max(float(np.linalg.norm(whole)), 1e-9)]
        return float(max(cosines)) / RELATED

    def add_cluster(self, cluster: Cluster, points: Floats, members: list[Member]) -> None:
        """Adds a piece. Beyond MAX_CLUSTERS, it takes the place of the one with the fewest members."""
        clusters = self.clusters
        index = len(clusters) if len(clusters) < MAX_CLUSTERS else int(np.argmin([one.members for one in clusters]))
        clusters[index : index + 1] = [cluster]
        self._founders[index] = list(points[-SHARPENED_ON:].copy())
        self.app_share = max(self.app_share, 2 * LEAST_SHARE)
        self.tally = Tally(sorted([*self.tally.members, *members], key=lambda member: member.serial))

    def smooth(self, excess: float, member_share: float) -> None:
        """Weighs running means from now on, which begin at these: one slice is too short to measure a slow shift."""
        self._trend = np.array([excess, member_share])

    def add_member(self, index: int, member: Member, point: Floats, features: Features) -> None:
        self.tally.add(member)
        if (cluster := self.clusters[index]).members < PROTOTYPE_MEMBERS:
            prototype = cluster.prototype + (features.vectors()[0] - cluster.prototype) / np.float32(
                cluster.members + 1
            )
            self.clusters[index] = replace(cluster, prototype=prototype, members=cluster.members + 1)
        if index in self._founders:
            self._founders[index].append(point.copy())
            self._unsharpened.add(index)

    def excess(self, points: Floats, reference: Reference) -> list[float]:
        """Returns what each of these requests says of the incident's share beyond the tolerated."""
        if not self.clusters:
            return [0.0] * len(points)
        return Excess(self.clusters, reference, any(cluster.lasting for cluster in self.clusters)).of(points).tolist()

    def weigh(self, is_member: bool, excess: float) -> float:
        """Returns the evidence of one of the app's requests, for or against the incident."""
        self.app_share += (is_member - self.app_share) / SHARE_MEMORY
        if self._trend is not None:
            self._trend += ((excess, is_member) - self._trend) / TREND_MEMORY
            excess = self._trend.min()
        # The excess cannot pass for evidence without members: an offset of all requests raises it too.
        return excess / LEAST_SHARE * (self.app_share >= LEAST_SHARE / 2)

    def sharpen(self, others: Floats) -> None:
        """Fits the cones of young clusters again."""
        changed, self._unsharpened = self._unsharpened, set()
        for index in changed:
            cone = fit_cone(np.array(self._founders[index]), others)
            self.clusters[index] = replace(self.clusters[index], **cone._asdict())
            if len(self._founders[index]) >= SHARPENED_ON:
                del self._founders[index]

    def explain(self, serial: int, reference: Reference, layout: Layout) -> Explanation | None:
        if not self.tally.members:
            return None
        what = "are unlike the baseline"
        if (usual := Excess(self.clusters, reference).usual) >= 0.01:
            what = f"are of a kind that was about {usual:.0%} of this app's baseline"
        moved = movements(self.tally.last(SHARE_MEMBERS), reference.calibration, layout.layers)
        return self.tally.explain(serial, what, moved)
