"""Finds a cluster among requests, and fixes the cone by which it is recognised from then on."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from latentwatch.baseline.decisions import Cluster
from latentwatch.baseline.features import Features
from latentwatch.baseline.space import TrafficSpace
from latentwatch.observation import Floats, Layout, squared_lengths
from latentwatch.signals.vectors import unit

REACH = 0.5  # of its members' usual cosine, which a member needs; less takes in more of the shift, and more strays
LEAST_DEVIATIONS = 3.0  # of other requests' cosines, which a member needs in any case
LEAST_COSINE = 0.05


def gather(points: Floats, seeds: Floats) -> NDArray[np.intp]:
    """Grows weighted seeds into the rows that lie at least 40% of the way to the mean of the other such rows."""
    squares = squared_lengths(points)
    weights = (seeds + np.float32(1e-9)) * (squares > 0)
    for _ in range(3):
        affinity = points @ (weights @ points) - weights * squares
        members = (affinity >= min(0.4 * (weights @ affinity) / weights.sum(), affinity.max())) & (squares > 0)
        weights = members.astype(np.float32)
        if members.sum() < 2:
            members[seeds.argmax()] = True
            break
    return np.flatnonzero(members)


def fit_cone(members: Floats, others: Floats, space: TrafficSpace) -> tuple[Floats, float, float]:
    """Returns the direction, threshold and base rate of the members' cluster. `others` are recent requests."""
    headings = unit(members)
    total = headings.sum(axis=0)
    strength = float(np.median(np.einsum("nd,nd->n", headings, unit(total - headings))))  # each without itself
    direction = unit(total)
    spread, length = _scatter(direction, others, space)
    threshold = min(max(REACH * strength, LEAST_DEVIATIONS * spread, LEAST_COSINE), 0.9)
    return direction, threshold, _base_rate(direction, threshold, spread, length, space)


def move(cluster: Cluster, space: TrafficSpace, layout: Layout, others: Floats) -> Cluster:
    """Finds a cluster again in another space, from its prototype."""
    if cluster.space == space.id and cluster.direction.shape == (space.width,):
        return cluster
    centre = space.place(Features.from_vector(cluster.prototype, layout)).points[0]
    direction = unit(centre)
    spread, length = _scatter(direction, others, space)
    strength = float(np.sqrt(centre @ centre / (centre @ centre + length**2)))
    threshold = max(min(REACH * strength, cluster.threshold), LEAST_DEVIATIONS * spread, LEAST_COSINE)
    base_rate = _base_rate(direction, threshold, spread, length, space)
    return replace(cluster, space=space.id, direction=direction, threshold=min(threshold, 0.9), base_rate=base_rate)


def _scatter(direction: Floats, others: Floats, space: TrafficSpace) -> tuple[float, float]:
    """Measures how requests scatter about their nearest centroids: their cosines' spread, and their usual length."""
    others = others[-256:]
    squares = squared_lengths(others)
    others, lengths = others[squares > 0], np.sqrt(squares[squares > 0])
    if len(others) < 20:  # unrelated requests have products of variance 1, so about this many dimensions count
        return 0.05, 5.0
    along = others @ direction
    if len(space.centroids):
        along -= (space.centroids @ direction)[(others @ unit(space.centroids).T).argmax(axis=1)] / space.stretch
    low, high = np.quantile(along / lengths, [0.16, 0.84])
    return max(float(high - low) / 2, 1e-3), float(np.median(lengths))


def _base_rate(direction: Floats, threshold: float, spread: float, length: float, space: TrafficSpace) -> float:
    """Estimates the share of the baseline within the cone, as a normal scatter about each of its centroids."""
    if not len(space.centroids):
        return float(ndtr(-threshold / spread))
    centroids = space.centroids / space.stretch
    squares = squared_lengths(centroids)
    lengths = np.sqrt(np.maximum(length**2 + squares - np.median(squares), length**2))
    shares = np.ones(len(centroids)) if space.centroid_shares is None else space.centroid_shares
    return float(shares @ ndtr((centroids @ direction / lengths - threshold) / spread) / shares.sum())
