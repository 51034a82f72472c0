"""Fits the cone by which a cluster is recognised, and measures by how much it exceeds the baseline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.features import Features
from latentwatch.baseline.patterns import Cluster
from latentwatch.baseline.reference import Reference
from latentwatch.baseline.space import ROWS_PER_CENTROID, TrafficSpace
from latentwatch.incidents.incident import UNKNOWN
from latentwatch.observation import Floats, Layout, squared_lengths
from latentwatch.signals.vectors import unit
from latentwatch.signatures.bank import Signatures

REACH = 0.5  # of its members' usual cosine, which a member needs; less takes in more of the shift, and more strays
LEAST_DEVIATIONS = 3.3  # of other requests' cosines, which a member needs in any case
LEAST_COSINE = 0.05
LEAST_LENGTH = 0.3
# Unrelated requests have products of variance 1, which in real states comes to about these sizes.
USUAL_LENGTH = 5.5
WITHIN_CLUSTER = 0.18  # along one direction
# By how much the known kinds of request may grow before that is a shift. More is quieter, and later for a new topic.
DAILY_SWING = 1.2
LASTING_SWING = 0.15  # for what has outlasted a day, and so is no daily cycle
ERRORS = 2.5  # standard errors of the baseline's own mean, which a search for the worst direction is sure to find


class Cone(NamedTuple):
    direction: Floats
    threshold: float
    length: float


def fit_cone(members: Floats, others: Floats) -> Cone:
    """Fits a cone to a cluster's members, each judged by the rest. `others` are recent requests."""
    headings = unit(members)
    total = headings.sum(axis=0)
    cosines = np.einsum("nd,nd->n", headings, unit(total - headings)) if len(members) > 1 else np.array([0.5])
    direction, length = unit(total), float(np.mean(cosines * np.sqrt(squared_lengths(members))))
    return Cone(direction, _threshold(direction, float(np.median(cosines)), others), max(length, LEAST_LENGTH))


def move(cluster: Cluster, space: TrafficSpace, layout: Layout, others: Floats) -> Cluster:
    """Finds a cluster again in another space, from its prototype."""
    if cluster.space == space.id and cluster.direction.shape == (space.width,):
        return cluster
    centre = space.place(Features.from_vector(cluster.prototype, layout)).points[0]
    direction, length = unit(centre), max(float(np.linalg.norm(centre)), LEAST_LENGTH)
    strength = min(length / math.hypot(length, USUAL_LENGTH), cluster.threshold / REACH)
    threshold = _threshold(direction, strength, others)
    return replace(cluster, space=space.id, direction=direction, threshold=threshold, length=length)


def owners_of(points: Floats, clusters: Sequence[Cluster]) -> tuple[NDArray[np.intp], Floats]:
    """Returns for each point the nearest cluster whose cone holds it, or -1, and its cosine with that."""
    if not clusters:
        return np.full(len(points), -1), np.zeros(len(points), np.float32)
    cosines = unit(points) @ np.array([cluster.direction for cluster in clusters]).T
    cosines *= cosines >= [cluster.threshold for cluster in clusters]
    return np.where(cosines.any(axis=1), cosines.argmax(axis=1), -1), cosines.max(axis=1)


def label_of(clusters: Sequence[Cluster], signatures: Signatures | None, space: TrafficSpace) -> str:
    """Names the shape or topic that the members of these clusters are nearest to."""
    members = sum(cluster.members for cluster in clusters)
    if not (signatures and members):
        return UNKNOWN
    mean = sum(cluster.prototype[: space.mean.size] * np.float32(cluster.members / members) for cluster in clusters)
    return signatures.nearest(np.reshape(mean, space.mean.shape), space.mean) or UNKNOWN


class Excess:
    """Measures how many more of some clusters' requests there are than in the baseline, as a share of the app's.

    The baseline's requests have mean 0 in every direction, however they are spread. So the mean along the clusters'
    direction, over the distance of a member, is that share. Counting members could not tell it: that would take the
    baseline's own requests, and it holds only aggregates.
    """

    def __init__(self, cones: Sequence[Cone | Cluster], reference: Reference, lasting: bool = False) -> None:
        direction = unit(np.sum([cone.direction for cone in cones], axis=0))
        length = max(float(np.mean([cone.length * (cone.direction @ direction) for cone in cones])), LEAST_LENGTH)
        self._probe = direction / np.float32(length)
        space = reference.space
        known, shares = space.centroids @ self._probe, space.shares
        self.usual = float(shares[known > 0.5].sum())  # of the baseline, roughly, that was of this kind
        self.spread = math.sqrt(shares @ known**2 + (WITHIN_CLUSTER / length) ** 2)  # of one healthy request's value
        error = self.spread / math.sqrt(ROWS_PER_CENTROID * max(len(known), 1))  # of the baseline's mean
        swing = LASTING_SWING if lasting else DAILY_SWING
        self.tolerated = swing * float(shares @ np.maximum(known, 0)) + ERRORS * error

    def of(self, points: Floats) -> Floats:
        """Returns values whose mean is the share beyond what is tolerated. No request counts as much more than one."""
        return np.clip(points @ self._probe, -1.5, 1.5) - np.float32(self.tolerated)


def _threshold(direction: Floats, strength: float, others: Floats) -> float:
    others = others[-256:]
    cosines = unit(others[others.any(axis=1)]) @ direction
    low, middle = np.quantile(cosines, [0.1, 0.5]) if len(cosines) >= 20 else (-0.06, 0.0)
    spread = float(middle - low) / 1.28  # from the side that the cluster is not on
    return min(max(REACH * strength, LEAST_DEVIATIONS * spread, LEAST_COSINE), 0.9)
