"""Applies the operators' decisions to one population's requests."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps.routing.populations import Population
from latentwatch.baseline.decisions import Decisions
from latentwatch.baseline.patterns import Cluster, Topic
from latentwatch.baseline.reference import Reference
from latentwatch.drift.clusters import Excess, owners_of
from latentwatch.drift.traffic.scan import KNOWN
from latentwatch.observation import Floats

SAME = 0.7  # the cosine at which a cluster is an accepted one, found a second time
COMMON = 0.2  # of a baseline: a topic that is this common in it was learned, however large it was when accepted


class Decided:
    def __init__(self, decisions: Decisions, population: Population, move: Callable[[Cluster], Cluster]) -> None:
        """`move` finds a cluster in the population's space."""
        space = population.reference.space
        self.offset: Floats = np.zeros(space.width, np.float32)
        self.accepted: list[Cluster] = []
        for _, topic in decisions.accepted(Topic, population.app):
            clusters = [move(cluster) for cluster in topic.clusters]
            if all(cluster.space == space.id for cluster in topic.clusters):
                self.accepted += clusters
                self.offset += 0 if topic.offset is None or topic.offset.shape != self.offset.shape else topic.offset
            elif not _is_learned(clusters, topic.share, population.reference):
                self.accepted += clusters
        # Those of every app: a later baseline may divide the requests into other apps.
        self._rejected = [move(cluster) for _, topic in decisions.rejected(Topic) for cluster in topic.clusters]

    def has_accepted(self, clusters: Sequence[Cluster]) -> bool:
        found = (any(cluster.direction @ other.direction >= SAME for other in self.accepted) for cluster in clusters)
        return bool(clusters) and all(found)

    def rejected_rows(self, points: Floats) -> NDArray[np.intp]:
        return np.flatnonzero(owners_of(points, self._rejected)[0] >= 0)


def _is_learned(clusters: Sequence[Cluster], share: float, reference: Reference) -> bool:
    """Tells whether a later baseline holds an accepted topic. To set its requests aside then would skew the rest."""
    return Excess(clusters, reference).usual >= min(max(share / 2, KNOWN), COMMON)
