"""Divides an app's requests into a few kinds, so that people can see what it consists of. No verdict rests on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.arrays import Array
from latentwatch.baseline.census import LEAST_MEMBERS
from latentwatch.baseline.features import Features
from latentwatch.baseline.space import TrafficSpace
from latentwatch.observation import Floats, squared_lengths
from latentwatch.signals.vectors import count_sketch, unit

MAX_KINDS = 12
ROWS_PER_KIND = 25
MAX_ROWS = 3000
WIDTH = 2560  # wider joined layers are sketched
ROUNDS = 8


@dataclass(frozen=True, repr=False)
class Kinds:
    """The largest comes first."""

    origin: Array  # [width]: the app's mean, in the space that it is judged in
    directions: Array  # [kinds, width], from there
    prompts: Array  # [kinds, layers, hidden size]: their mean states, by which signatures name them
    shares: Array

    def assign(self, points: Floats) -> NDArray[np.intp]:
        return ((points - self.origin) @ self.directions.T).argmax(axis=1)


def fit_kinds(features: Features, rows: NDArray[np.intp], space: TrafficSpace) -> Kinds | None:
    """Finds the kinds in the prompts' own states, since a space whitens away what the largest differ in.

    Requests are assigned in the space, where an edit of the prompt is made up for. So are these, for their shares.
    """
    if len(rows) < ROWS_PER_KIND:
        return None
    rows = rows[:: -(-len(rows) // MAX_ROWS)]
    parts = np.array_split(rows, len(rows) // 256 + 1)
    members = _cluster(np.vstack([_sketched(features.prompt[part]) for part in parts]))
    points = np.vstack([space.place(features[part]).points for part in parts])
    origin = points.mean(axis=0)
    points = unit(points - origin)
    shares = (np.bincount(_assign_apart(points, members), minlength=len(members)) / len(rows)).astype(np.float32)
    prompts = np.array([features.prompt[rows[chosen]].mean(axis=0) for chosen in members])
    order = np.argsort(-shares, kind="stable")
    return Kinds(origin, unit(members @ points)[order], prompts[order], shares[order])


def _sketched(prompts: Floats) -> Floats:
    return count_sketch(prompts.reshape(len(prompts), -1), WIDTH)


def _cluster(states: Floats) -> NDArray[np.bool_]:
    """Runs spherical k-means, and marks each kind's members."""
    points, count = unit((states - states.mean(axis=0)) / (states.std(axis=0) + np.float32(1e-6))), len(states)
    seeds = np.random.default_rng(0).choice(count, min(MAX_KINDS, count // ROWS_PER_KIND), replace=False)
    members = _members((points @ points[seeds].T).argmax(axis=1))
    for _ in range(ROUNDS):
        members = _members(_assign_apart(points, members))
    return members


def _members(labels: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Leaves out the kinds so small that their means would come close to storing a request."""
    return labels == np.flatnonzero(np.bincount(labels) >= LEAST_MEMBERS)[:, None]


def _assign_apart(points: Floats, members: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Finds each point's nearest kind, with the point itself taken out of its own."""
    sums = members @ points
    products, own = sums @ points.T, members * squared_lengths(points)
    squares = squared_lengths(sums)[:, None] - 2 * members * products + own
    return ((products - own) / np.sqrt(np.maximum(squares, 1e-12))).argmax(axis=0)
