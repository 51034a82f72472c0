"""Turns some rows of a window into a cluster that an incident can follow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps.routing.groups import Group
from latentwatch.baseline.features import feature_width
from latentwatch.baseline.patterns import Cluster
from latentwatch.baseline.reference import Reference
from latentwatch.drift.clusters import fit_cone
from latentwatch.drift.explanation import Member, Tally, change_point, movements
from latentwatch.drift.traffic.window import Window
from latentwatch.incidents.incident import Explanation
from latentwatch.observation import Floats, Layout
from latentwatch.signals.vectors import unit

NEAR = 0.55  # of the members' usual cosine, which another row needs to join them
FEWEST_ROWS = 3  # that are kept, wherever the onset seems to lie


class Proposal(NamedTuple):
    cluster: Cluster
    rows: NDArray[np.intp]  # of the window, since the onset
    members: list[Member]  # at those rows

    def explain(self, what: str, serial: int, reference: Reference, layout: Layout) -> Explanation:
        return Tally(self.members).explain(serial, what, movements(self.members, reference.calibration, layout.layers))


def gather(points: Floats, seeds: Floats) -> NDArray[np.intp]:
    """Grows weighted seeds into the rows of their cluster. Each row is judged by the others."""
    headings, present = unit(points), points.any(axis=1)
    weights = np.where(present, seeds + np.float32(1e-12), np.float32(0))
    weights /= weights.max()
    rows = anchor = np.array([weights.argmax()])
    for step in range(3):
        total = weights @ headings
        along = headings @ total
        cosines = (along - weights) / np.sqrt(np.maximum(total @ total - 2 * weights * along + weights**2, 0.1))
        usual = np.median(cosines[rows]) if step else np.sort(cosines)[-3:].mean()
        rows = np.flatnonzero((cosines >= NEAR * usual) & present)
        rows = rows if step and len(rows) >= 2 else np.union1d(rows, anchor)
        weights = np.isin(np.arange(len(points)), rows).astype(np.float32)
    return rows


def fading(evidence: Floats, memory: float) -> Floats:
    """Makes seeds of the requests that gave most evidence lately."""
    return (np.maximum(evidence, 0) * np.exp(-np.arange(len(evidence), dtype=np.float32)[::-1] / memory)) ** 2


def propose(window: Window, rows: NDArray[np.intp], space: str, recent: Iterable[Group], layout: Layout) -> Proposal:
    """Fits a cluster to those of the rows that came since its onset. The `recent` groups give its prototype."""
    points = window.points
    onset = change_point(np.isin(np.arange(len(points)), rows))
    rows = rows[rows >= min(onset, rows[-FEWEST_ROWS:][0])]
    cone = fit_cone(points[rows], np.delete(points, rows, axis=0))
    cosines = (unit(points[rows]) @ cone.direction).tolist()
    members = [one._replace(typicality=cosine) for one, cosine in zip(window.members_at(rows), cosines, strict=True)]
    serials, total, count = [member.serial for member in members], np.zeros(feature_width(layout), np.float32), 0
    for group in recent:
        if len(features := group.features[np.isin([request.serial for request in group.requests], serials)]):
            total, count = total + features.vectors().sum(axis=0), count + len(features)
    return Proposal(Cluster(space, *cone, total / np.float32(max(count, 1)), count), rows, members)
