"""Applies the operators' decisions to one population's requests."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps.routing.populations import Population
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.decisions import Cluster
from latentwatch.observation import Floats
from latentwatch.signals.vectors import unit

SAME = 0.7  # the cosine at which an accepted cluster is an open incident's, as another monitor found it


class Decided:
    def __init__(self, baseline: Baseline, population: Population, move: Callable[[Cluster], Cluster]) -> None:
        """`move` finds a cluster in the population's space."""
        accepted, width = list(baseline.patterns(True, population.app)), population.reference.space.width
        space = population.reference.space.id
        here = [one for one in accepted if all(cluster.space == space for cluster in one.clusters)]
        offsets = [one.offset for one in here if one.offset is not None and one.offset.shape == (width,)]
        self.offset: Floats = np.sum([np.zeros(width, np.float32), *offsets], axis=0)
        self.accepted = [move(cluster) for pattern in accepted for cluster in pattern.clusters]
        # Those of every app: a later baseline may divide the requests into other apps.
        self._rejected = [move(cluster) for pattern in baseline.patterns(False) for cluster in pattern.clusters]

    def has_accepted(self, clusters: Sequence[Cluster]) -> bool:
        found = (any(cluster.direction @ other.direction >= SAME for other in self.accepted) for cluster in clusters)
        return bool(clusters) and all(found)

    def rejected_rows(self, points: Floats) -> NDArray[np.intp]:
        return np.flatnonzero(owners_of(points, self._rejected)[0] >= 0)


def owners_of(points: Floats, clusters: Sequence[Cluster]) -> tuple[NDArray[np.intp], Floats]:
    """Returns for each point the nearest cluster whose cone holds it, or -1, and its cosine with that."""
    if not clusters:
        return np.full(len(points), -1), np.zeros(len(points), np.float32)
    cosines = unit(points) @ np.array([cluster.direction for cluster in clusters]).T
    cosines *= cosines >= [cluster.threshold for cluster in clusters]
    return np.where(cosines.any(axis=1), cosines.argmax(axis=1), -1), cosines.max(axis=1)
