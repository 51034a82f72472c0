"""Recognises clusters of requests by their cones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentwatch.baseline.census import Census
from latentwatch.baseline.features import Features
from latentwatch.baseline.patterns import Cluster
from latentwatch.baseline.space import TrafficSpace
from latentwatch.incidents.incident import UNKNOWN
from latentwatch.observation import Floats, Layout
from latentwatch.signals.vectors import unit
from latentwatch.signatures.bank import Signatures


def move(clusters: Sequence[Cluster], space: TrafficSpace, layout: Layout) -> list[Cluster]:
    """Finds clusters again in another space, from their prototypes."""

    def moved(cluster: Cluster) -> Cluster:
        centre = space.place(Features.from_vector(cluster.prototype, layout)).points[0]
        return replace(cluster, space=space.id, direction=unit(centre))

    return [one if one.space == space.id else moved(one) for one in clusters if one.members or one.space == space.id]


def depths(headings: Floats, clusters: Sequence[Cluster]) -> Floats:
    """Says how deep each request lies in the nearest cone. From 1 it is inside."""
    if not clusters:
        return np.zeros(len(headings), np.float32)
    return np.asarray((headings @ np.array([one.direction / one.threshold for one in clusters]).T).max(axis=1))


def usual_count(clusters: Sequence[Cluster], census: Census) -> float:
    directions = np.array([cluster.direction for cluster in clusters])
    inside = census.inside(directions, [cluster.threshold for cluster in clusters]) if clusters else 0.0
    return max(inside, census.size * sum(cluster.displaced for cluster in clusters))


def label_of(clusters: Sequence[Cluster], signatures: Signatures | None, space: TrafficSpace) -> str:
    """Names the shape or topic that the members of these clusters are nearest to."""
    members = sum(cluster.members for cluster in clusters)
    if not (signatures and members):
        return UNKNOWN
    mean = sum(cluster.prototype[: space.mean.size] * np.float32(cluster.members / members) for cluster in clusters)
    return signatures.nearest(np.reshape(mean, space.mean.shape), space.mean) or UNKNOWN
